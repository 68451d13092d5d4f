import pandas
import pytest

from pcanet_torch._io.tables import Table, find_header, read_rows, suggestion

CLEAN = "image,species\na.jpg,Érable\nb.jpg,01\nc.jpg,NA\n"
CELLS = [["a.jpg", "Érable"], ["b.jpg", "01"], ["c.jpg", "NA"]]
UNTIDY = {
    "clean": CLEAN,
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "case": CLEAN.replace("image,species", "Image,SPECIES"),
    "spaces": CLEAN.replace(",", " , ").replace("\n", "\u00a0\t\n"),
    "quotes": CLEAN.replace(",01", ', "01" '),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,\n  \n"),
    "title": "Survey; spring, 2020,\nby,Ann\n\n" + CLEAN,
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "pasted twice": CLEAN.replace("b.jpg", "image,species\nb.jpg"),
}


def open_table(path, known=()):
    rows = read_rows(path)
    return Table.from_rows(path, rows, find_header(path, rows, known))


def write(tmp_path, text, encoding="utf-8"):
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    return tmp_path / "t.csv"


@pytest.mark.filterwarnings("ignore:.*passed over")
@pytest.mark.parametrize("kind", UNTIDY)
def test_untidy_files_give_the_clean_result(tmp_path, kind):
    table = open_table(write(tmp_path, UNTIDY[kind]), ("image", "species"))
    assert [row.cells for row in table.rows] == CELLS
    assert (table.column("image"), table.column("species"), table.column("organ")) == (0, 1, None)


@pytest.mark.parametrize("title", ["Survey,,\n", "# Exported: May 2, 2024, noon\n", "by,Ann\n\n"])
def test_a_title_is_passed_over_with_a_warning(tmp_path, title):
    with pytest.warns(UserWarning, match="the header is on line [23]; passed over"):
        table = open_table(write(tmp_path, f"{title}a,b,c\n1,2,3\n4,5,6\n"))
    assert (table.header, len(table.rows)) == (["a", "b", "c"], 2)


def test_a_row_that_looks_like_a_header_stays_a_row(tmp_path):
    table = open_table(write(tmp_path, "file,kind\na.jpg,x\nb.jpg,label\nc.jpg,\ufffd\n"), ["image", "label"])
    assert [row.cells[1] for row in table.rows] == ["x", "label", "\ufffd"]


def test_parquet_gives_the_cells_of_the_csv(tmp_path):
    frame = pandas.DataFrame({"image": ["a", None], "plant": [7, None], "tags": [["x", "y"], []]})
    frame.to_parquet(tmp_path / "t.parquet")
    table = open_table(tmp_path / "t.parquet")
    assert [row.cells for row in table.rows] == [["a", "7", '["x", "y"]'], ["", "", "[]"]]
    assert table.where(table.rows[1]).endswith("row 2")


def test_commas_inside_a_semicolon_file_stay(tmp_path):
    rows = read_rows(write(tmp_path, 'image;species\na.jpg;Acer, L.\n\nb.jpg;"x;\ny"\nc.jpg\n'))
    assert rows[1:] == [(2, ["a.jpg", "Acer, L."]), (4, ["b.jpg", "x;\ny"]), (6, ["c.jpg"])]


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        (CLEAN, "cp1252", "line 2: not UTF-8"),
        (CLEAN, "utf-16", "line 1: not UTF-8"),
        (CLEAN.replace("01", '"01'), "utf-8", "line 3: a quote"),
        (CLEAN.replace("01", "Acer, L."), "utf-8", "line 3: 3 cells"),
        (CLEAN.replace("species", "kind"), "utf-8", "--labels names 'species', but there is no such"),
        (CLEAN.replace("species", "species,species"), "utf-8", "two columns"),
        ("image,species\n", "utf-8", "no rows"),
        ("", "utf-8", "empty"),
        pytest.param(CLEAN + "a" * 200_000, "utf-8", "line 5: a cell passes the limit", id="long"),
    ],
)
def test_faults_name_the_file_line_and_cause(tmp_path, text, encoding, message):
    with pytest.raises(ValueError, match=rf"t\.csv.*{message}"):
        open_table(write(tmp_path, text, encoding)).require("species", "--labels")


def test_suggestion():
    assert suggestion("quercus robor", ["Quercus robur", "Acer"]) == " (did you mean 'Quercus robur'?)"
    assert suggestion("zzz", ["Acer"]) == ""
