import contextlib
import math
import os

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hmlc import Hierarchy, read_arff

HEADER = """@relation leaves
@attribute length numeric
@attribute edge {smooth,'saw toothed',NA}
@attribute width real
@attribute class hierarchical 01,01/02,café,01/03
@data
"""
ROWS = "1.5,'saw toothed',0,01/02@café\n?,smooth,-2e3,01\n0,?,.25,01/03\n"
X = [[1.5, 1, 0], [math.nan, 0, -2000], [0, math.nan, 0.25]]
LABELS = [["01", "01/02", "café"], ["01"], ["01", "01/03"]]


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arff")

    def write(text, name="a.arff"):
        (folder / name).write_bytes(text.encode())
        return folder / name

    return write


def check(data, values=X, labels=LABELS):
    np.testing.assert_array_equal(data.X.to_dense().numpy(), np.array(values, np.float32), strict=True)
    assert data.hierarchy.decode(data.Y) == labels


@pytest.mark.parametrize(
    "text",
    [
        HEADER + ROWS,
        "\ufeff" + (HEADER + ROWS).replace("\n", "\r\n").rstrip(),
        (HEADER + ROWS).replace("\n", "\r"),
        "My leaves, 2024\n\n" + HEADER.replace("@attribute", "  @Attribute\t").replace("real", "REAL") + ROWS,
        (HEADER + ROWS).replace("\n", " % it's a remark, {really}\n%\n\n"),
        (HEADER + ROWS).replace(",", " , ").replace("02@", "02 @ "),
        (HEADER + ROWS).replace(",", ";").replace("1.5", "1,5"),
        (HEADER + ROWS).replace(",", "\t"),
        HEADER.replace(",", ",\n  ") + ROWS.replace("\n", ",,\n,,,\n").replace("?", ""),
        HEADER + ROWS.replace("é", "e\u0301").replace("-", "\u2212"),
        HEADER + '"1.5","saw toothed","0","01/02@café"\nNaN,smooth,-2000.,\'01\'\n+0,"?",25E-2,01/03\n',
        HEADER + "{0 1.5,1 'saw toothed',3 01/02@café}\n{0 ?, 2 -2e3, 3 01}\n{3 01/03,1 ?,2 .25}\n",
        HEADER + "{1 1.5,2 'saw toothed',4 01/02@café}\n?,smooth,-2e3,01\n{2:?,3:.25,4:01/03}\n",
    ],
)
def test_files_as_people_save_them(write, text):
    data = read_arff(write(text))
    check(data)
    assert data.feature_names == ("length", "edge", "width")
    assert data.categories == (None, ("smooth", "saw toothed", "NA"), None)
    assert data.nominal.tolist() == [False, True, False]


def test_keys_strings_weights_and_missing_labels(write):
    header = (
        "@attribute id key\n@attribute 'gc %' numeric\n@attribute note string\n@attribute day date 'y-M'\n"
    )
    body = "007,1,'it\\'s, 5% {x}',2024-1,a/b,{2.5}\n008,2,don't,?,?\n009,3,?,?,none\n"
    data = read_arff(write(f"{header}@attribute class hierarchical\n@data\n{body}"))
    check(data, [[1], [2], [3]], [["a", "a/b"], [], []])
    assert (data.key, data.texts["id"], data.feature_names) == ("id", ["007", "008", "009"], ("gc %",))
    assert data.texts["note"] == ["it's, 5% {x}", "don't", ""]
    assert (data.labelled.tolist(), data.sample_weight.tolist()) == ([True, False, True], [2.5, 1, 1])


@pytest.mark.parametrize(
    ("declared", "written", "expected"),
    [
        ("root/a,a/b,root/c,c/b", "b", {"a", "b", "c"}),
        ("a/b,b/c", "c", {"a", "b", "c"}),
        ("a/b,b/c", "b/c", {"b", "b/c"}),
        ("0/1,0,1/2,1,0/1", "1", {"1"}),
        ("root/a,root/a/b", "root/a", {"root", "root/a"}),
    ],
)
def test_rows_settle_whether_entries_are_paths_or_edges(write, declared, written, expected):
    data = read_arff(write(f"@attribute x real\n@attribute c hierarchical {declared}\n@data\n1,{written}\n"))
    assert set(data.hierarchy.decode(data.Y)[0]) == expected


def test_a_weka_class_with_a_hierarchy_of_its_own(write):
    path = write("@attribute x real\n@attribute Class {owl,cat}\n@data\n1,cat\n")
    check(read_arff(path), [[1]], [["cat"]])
    h = Hierarchy.from_paths(["bird/owl", "mammal/cat"])
    check(read_arff(path, hierarchy=h), [[1]], [["mammal", "mammal/cat"]])


def test_a_sparse_row_that_omits_a_weka_class_has_its_first_value(write):
    data = read_arff(write("@attribute x real\n@attribute class {owl,cat}\n@data\n{0 1}\n{1 cat}\n{1 ?}\n"))
    check(data, [[1], [0], [0]], [["owl"], ["cat"], []])


OTHER = """@attribute class hierarchical café,01/03,04,01/02
@attribute WIDTH numeric
@attribute edge {lobed,'saw toothed',smooth}
@attribute length numeric
@data
café@01/02,0,'saw toothed',1.5
01,-2000,smooth,?
{0 01/03,1 .25}
"""


def test_a_test_file_is_matched_by_name(write):
    train = read_arff(write(HEADER + ROWS))
    check(read_arff(write(OTHER), like=train))
    unknown = write(OTHER.replace("{0 01/03", "{0 04"))
    with pytest.raises(ValueError, match="line 8: unknown label '04'"):
        read_arff(unknown, like=train)
    check(read_arff(unknown, like=train, labels=False), labels=[[], [], []])


def test_several_files_pool_their_values_and_classes(write):
    data = read_arff([write(HEADER + ROWS), write(OTHER, "b.arff")])
    check(data, [*X, *X[:2], [0, 3, 0.25]], LABELS * 2)
    assert "04" in data.hierarchy


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (OTHER.replace("length", "lenght"), "no attribute 'length'.*did you mean 'lenght'"),
        (OTHER.replace("WIDTH numeric", "width {0,-2000,.25}"), "line 2: 'width' is nominal here"),
        (OTHER.replace("WIDTH", "length"), "line 4: the name 'length' does not single out"),
        (OTHER.replace(",04,", ",02,").replace("{0 01/03", "{0 02"), "line 8: the label '02' is not known"),
    ],
)
def test_a_test_file_that_does_not_match_is_refused(write, text, message):
    train = read_arff(write(HEADER + ROWS))
    with pytest.raises(ValueError, match=message):
        read_arff(write(text), like=train)


def test_wide_sparse_rows_stay_sparse(write):
    def text(values):
        columns = "".join(f"@attribute w{n} numeric\n" for n in range(5000))
        return f"{columns}@attribute v {values}\n@attribute c hierarchical a\n@data\n"

    train = read_arff(write(text("{p,q}") + "{9 2,7 ?,3 0,5002 a}\n{5001 q,5002 a}\n"))
    assert train.X.layout == torch.sparse_csr
    assert (train.X.crow_indices().tolist(), train.X.col_indices().tolist()) == ([0, 2, 3], [6, 8, 5000])
    test = read_arff(write(text("{q,p}") + "{5002 a}\n{5001 p,5002 a}\n"), like=train)
    assert test.X.to_dense()[:, 5000].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + ROWS + "1,NA,2\n", "line 10: .*fewer values"),
        (HEADER + ROWS + "1,NA,2,01,01\n", "line 10: .*more values"),
        (HEADER + "1,'NA,2,01\n", "line 7: a quote is not closed"),
        (HEADER + "1,smoth,2,01\n", "line 7, attribute 'edge': 'smoth'.*did you mean 'smooth'"),
        (HEADER + "1,NA,2cm,01\n", "line 7, attribute 'width': '2cm' is not a number"),
        (HEADER + "1,NA,5%,01\n", "'5%' is not a number"),
        (HEADER + "1,NA,1e39,01\n", "too large"),
        (HEADER + "1,NA,-inf,01\n", "too large"),
        (HEADER + "1,234;NA;1;01\n", "thousands or decimals"),
        (HEADER + "1,NA,2,cafe\n", "line 7: unknown label 'cafe'.*did you mean 'café'"),
        (HEADER + "1,NA,2,01,{-1}\n", "line 7: .*weight"),
        (HEADER + "{0 1}\n{4 01}\n", "line 8: .*outside the 4 attributes"),
        (HEADER + "{0 1,0 2}\n", "line 7: .*same index twice"),
        (HEADER + "{0 1\n", "line 7: a sparse row must read"),
        (HEADER + "{2 ?}\n", "from 0 .* or from 1"),
        (HEADER.replace("width", "leaf width"), "line 4: .*quotes round a name"),
        (HEADER.replace("@data\n", ROWS), "no @data line"),
        (HEADER.replace("01,01/02,café,01/03", "root/a,a/b,b/a"), "line 5: .*cycle"),
        (HEADER.replace("class hierarchical", "kind string"), "no attribute holds labels"),
    ],
)
def test_errors_name_file_line_and_cause(write, text, message):
    with pytest.raises(ValueError, match=f"a.arff.*{message}"):
        read_arff(write(text))


@given(st.lists(st.floats(-3e38, 3e38), min_size=1), st.sampled_from(["{!r}", "{:.3e}", "{:.30f}", "{:+G}"]))
def test_numbers_are_read_as_python_reads_them(write, numbers, form):
    texts = [form.format(number) for number in numbers]
    data = read_arff(write("@attribute x real\n@attribute class {a}\n@data\n" + ",a\n".join(texts) + ",a"))
    assert torch.equal(data.X[:, 0], torch.tensor(list(map(float, texts)), dtype=data.X.dtype))


names = st.text("ab é'\"\\,;%{}\t?", min_size=1, max_size=6).map(lambda text: f"x{text}x")


@given(
    st.lists(names, min_size=1, unique_by=lambda name: " ".join(name.split())),
    st.randoms(use_true_random=False),
)
def test_quoted_values_come_back_from_dense_and_sparse_rows(write, values, random):
    quoted = ["'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'" for value in values]
    codes, base = [random.randrange(len(values)) for _ in range(9)], random.randrange(2)
    forms = ["{0},{1},a\n", "{{{2} {0},{3} {1},{4} a}}\n"]
    body = "".join(random.choice(forms).format(quoted[c], c, base, base + 1, base + 2) for c in codes)
    header = (
        f"@attribute {quoted[0]} {{{','.join(quoted)}}}\n@attribute n real\n@attribute c hierarchical a\n"
    )
    check(read_arff(write(f"{header}@data\n{body}")), [[c, c] for c in codes], [["a"]] * 9)


@given(
    st.lists(
        st.tuples(st.integers(0, 300), st.integers(0, 3), st.text(",;\t\n {}'\"\\%?@/.-e019", max_size=3))
    )
)
def test_a_damaged_file_is_read_or_refused(write, edits):
    text = HEADER + ROWS + "{0 1,1 'NA',3 01},{2}\n" * 3
    for at, length, insert in edits:
        text = text[:at] + insert + text[at + length :]
    with contextlib.suppress(ValueError):
        data = read_arff(write(text))
        assert len(data.X) == len(data.Y) == len(data.labelled)


@pytest.mark.parametrize(("name", "labels"), [("Diatoms", 398), ("church_FUN", 499), ("cellcycle_GO", 4125)])
def test_benchmark_files_against_a_plain_split(shared_data, name, labels):
    path = shared_data / f"hmc/{name}.test.arff"
    data = read_arff(path)
    table = [line.split(",") for line in path.read_text().partition("@DATA")[2].split()]
    expected = [
        [
            math.nan if c == "?" else v.index(c) if v else float(c)
            for c, v in zip(row, data.categories, strict=False)
        ]
        for row in table
    ]
    np.testing.assert_array_equal(data.X, np.array(expected, np.float32))
    assert torch.equal(data.Y, data.hierarchy.encode([row[-1] for row in table]))
    assert len(data.hierarchy) == labels


def test_nominal_values_in_another_case_are_matched(tmp_path):
    for name, values, used in ("a", "yes,no,x,X", ["no"]), ("b", "No,YES,X,new", ["YES", "No", "X", "new"]):
        header = f"@attribute c {{{values}}}\n@attribute class hierarchical k\n@data\n"
        (tmp_path / name).write_text(header + "".join(f"{row},k\n" for row in used))
    test = read_arff(tmp_path / "b", like=read_arff(tmp_path / "a"))
    assert test.X.nan_to_num(-1)[:, 0].tolist() == [0, 1, 3, -1]
    assert read_arff([tmp_path / "a", tmp_path / "b"]).X[:, 0].tolist() == [1, 0, 1, 3, 4]


def test_lines_are_counted_whatever_their_ends(write):
    text = HEADER + ROWS * 8 + "\n" * 3 + "1,NA,x,01\n" + ROWS
    with pytest.raises(ValueError, match="line 34, attribute 'width'"):
        read_arff(write(text.replace("\n", "\r\n")))


@pytest.mark.parametrize(("encoding", "line"), [("utf-16", 1), ("latin-1", 7)])
def test_other_encodings_are_refused(tmp_path, encoding, line):
    (tmp_path / "a").write_text(HEADER.replace("é", "e") + ROWS, encoding)
    with pytest.raises(ValueError, match=f"line {line}: not UTF-8"):
        read_arff(tmp_path / "a")


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="needs /dev/fd")
def test_a_pipe_is_read():
    source, sink = os.pipe()
    with open(source, "rb"):
        with open(sink, "wb") as file:
            file.write((HEADER + ROWS).encode())
        check(read_arff(f"/dev/fd/{source}"))
