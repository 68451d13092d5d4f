from pcanet_torch._io.terminal import print_table


def test_columns_line_up_whatever_they_hold(capsys):
    print_table(["name", "n", "score"], iter([("松", 10, 0.5), ("a\tb", "", "")]))
    assert capsys.readouterr().out == "name  n   score\n松    10  0.5000\na\\tb\n"
