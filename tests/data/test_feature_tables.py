import math
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas
import pytest
import torch

from hmlc import Hierarchy, HMLCForest, read_arff, read_table
from hmlc.data import delimited

pytestmark = pytest.mark.filterwarnings("ignore:.*(not features|passed over)")

CLEAN = """id,length,edge,seen,labels
007,1.5,smooth,2024-01-31,tree/oak@herb
008,,saw toothed,2024-02-01,tree/elm
009,-2000,,?,?
010,0.25,smooth,2024-02-02,
"""
DAY, JANUARY_31 = 86_400, 1_706_659_200
X = [
    [1.5, 1, JANUARY_31],
    [math.nan, 0, JANUARY_31 + DAY],
    [-2000, math.nan, math.nan],
    [0.25, 1, JANUARY_31 + 2 * DAY],
]
LABELS = [["herb", "tree", "tree/oak"], ["tree", "tree/elm"], [], []]
UNTIDY = {
    "clean": CLEAN,
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "decimal commas": "sep=;\n" + CLEAN.replace(",", ";").replace(".", ",").replace("2000", "2.000,0"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , ").replace(" saw toothed ", ' "saw toothed" '),
    "title": "Survey\n# by: Ann\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n,,,,\n\n"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "short row": CLEAN.replace("02,\n", "02\n"),
    "pasted twice": CLEAN.replace("009", CLEAN.split("\n")[0] + "\n009"),
    "words for missing": CLEAN.replace("008,", "008,NA").replace("?,?", "N/A,?"),
    "typed numbers": CLEAN.replace("-2000", '"\u22122,000"'),
    "case": CLEAN.replace("0.25,smooth", "0.25,Smooth"),
    "day first": CLEAN.replace("2024-01-31", "31/1/2024")
    .replace("2024-02-01", "1/2/2024")
    .replace("2024-02-02", "2/2/2024"),
    "zones": CLEAN.replace("01-31", "01-31T05:30+05:30").replace("02-01", "02-01 12:00:00 AM"),
    "lists": CLEAN.replace("tree/oak@herb", "\"['tree > oak', 'herb']\"").replace("tree/elm", "tree > elm"),
}


@pytest.fixture
def write(tmp_path):
    def write(text, name="t.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write


def check(data):
    np.testing.assert_array_equal(data.X.numpy(), X)
    assert (data.hierarchy.decode(data.Y), data.labelled.tolist()) == (LABELS, [True, True, False, True])
    assert (data.feature_names, data.times) == (("length", "edge", "seen"), (False, False, True))
    assert data.texts[data.key] == ["007", "008", "009", "010"]


@pytest.mark.parametrize("kind", UNTIDY)
def test_untidy_tables_give_the_clean_result(write, kind):
    data = read_table(write(UNTIDY[kind]))
    check(data)
    check(read_table(write(UNTIDY[kind]), like=read_table(write(CLEAN, "clean.csv"))))


def test_parquet_gives_what_csv_does(write, tmp_path):
    frame = pandas.read_csv(write(CLEAN), dtype={"id": str, "edge": "category"})
    frame["seen"] = pandas.to_datetime(frame["seen"], errors="coerce")
    frame["labels"] = [["tree/oak", "herb"], ["tree/elm"], None, []]
    frame.to_parquet(tmp_path / "t.parquet")
    check(read_table(tmp_path / "t.parquet"))


def test_new_rows_are_matched_by_name(write):
    train = read_table(write(CLEAN))
    with pytest.warns(UserWarning, match="'Edge' that training lacked .*'lobed'"):
        new = read_table(
            write("SEEN,more,Edge,length,ID\n31.01.2024,x,SMOOTH,2,a\n,x,lobed,3,b\n"), like=train
        )
    np.testing.assert_array_equal(new.X, [[2, 1, JANUARY_31], [3, math.nan, math.nan]])
    assert (new.texts[new.key], new.labelled.any()) == (["a", "b"], False)
    with pytest.raises(ValueError, match=r"no column 'length', .*did you mean 'lenght'"):
        read_table(write(CLEAN.replace("length", "lenght")), like=train)
    with pytest.raises(ValueError, match="line 2, column 'seen': the training data has dates"):
        read_table(write("length,edge,seen\n1,smooth,45322\n"), like=train)
    with pytest.warns(UserWarning, match="lacks are not scored: 'tree/ash'"):
        assert train.hierarchy.decode(read_table(write(CLEAN.replace("elm", "ash")), like=train).Y)[1] == [
            "tree"
        ]


def test_the_order_of_day_and_month_is_remembered(write):
    train = read_table(write("day,class\n1/2/2024,a\n1/31/2024,b\n"))
    assert read_table(write("day\n2/1/2024\n"), like=train).X.item() == JANUARY_31 + DAY


def test_levels_and_flags(write):
    path = write("x,order,family,is_a,is_b\n1,A,Other,1,no\n2,B,Other,0,yes\n3,B,,0,\n5,?,?,?,no\n")
    levels = read_table(path, levels=["order", "family"], drop="is_*")
    assert levels.hierarchy.decode(levels.Y) == [["A", "A/Other"], ["B", "B/Other"], ["B"], []]
    flags = read_table(path, labels="is_*", group="order", drop="family")
    assert flags.hierarchy.decode(flags.Y) == [["is_a"], ["is_b"], [], []]
    assert (flags.groups.tolist(), flags.feature_names) == ([0, 1, 1, 2], ("x",))
    for data in levels, flags:
        assert data.labelled.tolist() == [True, True, True, False]
        assert torch.equal(read_table(path, like=data).Y, data.Y)


@pytest.mark.parametrize(
    ("yes", "no", "gap"), [("TRUE", "FALSE", "NA"), ("Y", "N", "?"), ("1.0", "0.0", ""), ("x", "", "?")]
)
def test_flags_with_a_row_of_gaps(write, yes, no, gap):
    data = read_table(write(f"x,a,b\n1,{yes},{no}\n2,{gap},{gap}\n3,{no},{yes}\n"), labels="a,b")
    assert (data.hierarchy.decode(data.Y), data.labelled.tolist()) == ([["a"], [], ["b"]], [1, 0, 1])


def test_columns_of_names_are_pooled_unless_their_values_are_their_own(write):
    tags = read_table(write("x,a,b\n1,oak,bark\n2,bark,\n"), labels="a,b")
    assert tags.hierarchy.decode(tags.Y) == [["bark", "oak"], ["bark"]]
    grades = read_table(write("x,a,b\n1,low,mid\n2,high,high\n"), labels="a,b")
    later = read_table(write("x,a,b\n1,low,high\n"), like=grades)
    assert later.hierarchy.decode(later.Y) == [["a=low", "b=high"]]
    with pytest.raises(ValueError, match="line 2, column 'a': 'WAHR' is not 0 or 1"):
        read_table(write("x;a;b\n1;WAHR;FALSCH\n2;FALSCH;WAHR\n"), labels="a,b")


def test_rs_missing_value_is_no_label(write):
    text = '"","x","top","low"\n"1",1.5,"A","p"\n"2",NA,"B",NA\n"4",2,"A",NA\n'
    assert read_table(write(text), labels="low").labelled.tolist() == [True, False, False]
    assert read_table(write(text.replace(",NA\n", ',"NA"\n')), labels="low").hierarchy.names == ("NA", "p")
    for own in text, text.replace('"', ""):
        assert read_table(write(own), levels="top,low").hierarchy.names == ("A", "A/p", "B")
    assert "NA/US" in read_table(write("x,top,low\n1,NA,US\n2,EU,FR\n"), levels="top,low").hierarchy


@pytest.mark.parametrize(
    "text",
    [
        "x;n;day;class\n1,5;1.234;31.01.24;a\n2;987;n/a;b\n",
        'x,n,day,class\n1.5,"1,234",2024-01-31,a\n2,987,,b\n',
    ],
)
def test_other_columns_settle_a_thousands_mark(write, text):
    np.testing.assert_array_equal(read_table(write(text)).X, [[1.5, 1234, JANUARY_31], [2, 987, math.nan]])


def test_row_numbers_of_joined_and_resaved_frames_are_no_features(tmp_path):
    frame = pandas.DataFrame({"x": [0.5, 1.5], "class": ["a", "b"]})
    joined = pandas.concat([frame] * 3).assign(sample_id=[7, 7, 19, 30, 41, 52])
    joined.to_csv(path := tmp_path / "t.csv")
    pandas.read_csv(path).to_csv(path)
    data = read_table(path)
    assert (data.feature_names, data.key) == (("x",), "sample_id")


def test_parquets_decimals_durations_and_zones(tmp_path):
    times = pandas.to_datetime([JANUARY_31] * 2, unit="s", utc=True).tz_convert("Asia/Tokyo")
    columns = {"d": [Decimal("1.25"), None], "wait": pandas.to_timedelta([90, 5], "s"), "at": times}
    pandas.DataFrame(columns | {"class": ["a", "b"]}).to_parquet(tmp_path / "t.parquet")
    data = read_table(tmp_path / "t.parquet")
    np.testing.assert_array_equal(data.X, [[1.25, 90, JANUARY_31], [math.nan, 5, JANUARY_31]])


def test_booleans_are_numbers_and_mixed_codes_are_text(write):
    rows = "".join(f"{n % 2 == 0},{'A/' * (n % 3 == 0)}{n // 2},{n % 2},{n % 3 == 0}\n" for n in range(90))
    data = read_table(write("wet,ticket,a,b\n" + rows), labels="a, b")
    assert (data.X[:2].tolist(), data.unused) == ([[1], [0]], {"ticket": "text"})


@pytest.mark.parametrize("gap", ["N/A", "n/a", "#N/A"])
def test_not_available_is_no_label_unless_the_hierarchy_has_it(write, gap):
    path = write(f"x,top,low\n1.5,a,p\n2,a,{gap}\n4,b,q\n")
    data = read_table(path, labels="low")
    assert (data.hierarchy.names, data.labelled.tolist()) == (("p", "q"), [True, False, True])
    assert read_table(path, levels="top,low").hierarchy.names == ("a", "a/p", "b", "b/q")
    assert read_table(path, labels="low", hierarchy=Hierarchy.flat(["p", gap, "q"])).Y.diagonal().all()


def test_a_blank_among_classes_is_unknown(write):
    assert read_table(write("x,class\n1,a\n2,\n4,b\n")).labelled.tolist() == [True, False, True]


def test_several_files_pool_their_categories_and_labels(write):
    data = read_table([write("c,class\nx,01\n", "a.csv"), write("Class;C\n02;07\n01;X\n")])
    assert (data.categories, data.X[:, 0].tolist(), data.hierarchy.names) == (
        (("x", "07"),),
        [0, 1, 0],
        ("01", "02"),
    )


def test_every_file_needs_the_group_column(write):
    with pytest.raises(ValueError, match=r"t\.csv: --group names 'ward'"):
        read_table([write("x,ward,class\n1,p,a\n", "a.csv"), write("x,class\n2,b\n")], group="ward")


def test_ids_and_text_are_left_out_but_times_and_codes_are_kept_exactly(tmp_path):
    rows = np.arange(60)
    kept = {
        "unix": 1_700_000_000 + rows,
        "day": 20240101 + rows % 9,
        "code": 4_006_381_333_931 + rows,
        "year": 1960 + rows,
    }
    kept |= {"site_id": rows % 5, "latitude": 52.52 + rows * 1e-7}
    left = {
        "no": rows[::-1] + 1,
        "name": [f"s{n}" for n in rows],
        "note": [f"seen {n} times" for n in rows],
        "gap": None,
    }
    frame = pandas.DataFrame(kept | left | {"plantId": rows * 7, "class": rows % 2})
    frame.to_csv(tmp_path / "t.csv")
    frame.to_parquet(tmp_path / "t.parquet")
    for name in "t.csv", "t.parquet":
        with pytest.warns(UserWarning, match=r"'no' \(id\), 'name' \(id\), 'note' \(text\), 'gap' \(empty\)"):
            data = read_table(tmp_path / name)
        assert (data.feature_names, data.key, data.hierarchy.names) == (tuple(kept), "plantId", ("0", "1"))
        np.testing.assert_array_equal(data.X, frame[list(kept)])
    assert read_table(tmp_path / "t.csv", categorical="site_id").categories[4] == tuple("01234")


@pytest.mark.parametrize(("late", "dtype"), [(5, torch.float32), (16_777_217, torch.float64)])
def test_a_large_file_is_float32_unless_a_late_row_needs_more(write, monkeypatch, late, dtype):
    monkeypatch.setattr(delimited, "_FLOAT64_BYTES", 0)
    data = read_table(write("x,class\n" + "0.5,a\n" * 2000 + f"{late},b\n"))
    assert (data.X.dtype, data.X[-1].item()) == (dtype, late)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("0.25", "0.25 cm"), "line 5, column 'length': '0.25 cm' is not a number"),
        ("x,class\n" + "1,a\n\n" * 2000 + "2,a\n3,a\noops,b\n", "line 4004, column 'x': 'oops'"),
        ("x,class\n5%,a\n7%,b\n", "line 2, column 'x': '5%' .*--categorical"),
        (CLEAN.replace("0.25", "inf"), "line 5, column 'length': .*infinite"),
        ('x,class\n"1,234",a\n', "line 2, .*thousands or decimals"),
        ("x;class\n1.234;a\n987;b\n", "line 2, .*thousands or decimals"),
        ("x;class\n1.234,50 €;a\n9,00 €;b\n", "line 2, .*not a number"),
        ("x,class\n1/2/2024,a\n", "line 2, .*the day or the month"),
        (CLEAN.replace("02-02", "02-30"), "line 5, column 'seen': .*not a date"),
        (CLEAN.replace("tree/elm", '"tree/elm'), "line 3: a quote is not closed"),
        (CLEAN.replace("saw toothed", "saw,toothed"), "line 3: 6 cells under a header of 5"),
        (CLEAN + "Total,-1998.25,,,\n", "line 6: .*totals"),
        (CLEAN.replace("tree/elm", "Tree/elm"), "'tree' is also written 'Tree'"),
        (CLEAN.replace("labels", "kind"), "pass --labels or --levels"),
        ("x,class\n1,oak\n2,oak bark\n3,elm bark\n", "--separator"),
        ("x,target\n" + "".join(f"{n % 3},{n}.5\n" for n in range(30)), "measurements, not labels"),
        ("x,class\n", "no rows"),
        ("PK\x03\x04\0", "a workbook or archive"),
    ],
    ids=lambda value: value[-30:],
)
def test_faults_name_the_file_line_and_cause(write, text, message):
    with pytest.raises(ValueError, match=rf"t\.csv.*{message}"):
        read_table(write(text))


def test_reading_does_not_import_pandas(write, tmp_path):
    pandas.read_csv(write(CLEAN)).to_parquet(tmp_path / "t.parquet")
    code = "import hmlc, sys; [*map(hmlc.read_table, sys.argv[1:])]; sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, write(CLEAN), tmp_path / "t.parquet"]).returncode == 0


def test_one_data_set_as_arff_csv_and_parquet_gives_one_forest(shared_data, tmp_path):
    data = read_arff(shared_data / "hmc/ImCLEF07A.test.arff")
    frame = pandas.DataFrame(data.X.numpy(), columns=data.feature_names)
    frame["class"] = list(map("@".join, data.hierarchy.decode(data.Y, most_specific=True)))
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.to_parquet(tmp_path / "t.parquet")

    def scores_of(rows):
        forest = HMLCForest.preset("accurate", rows.hierarchy, n_estimators=3)
        return forest.fit(rows.X, rows.Y)(rows.X)

    scores = scores_of(data)
    for own in map(read_table, (tmp_path / "t.csv", tmp_path / "t.parquet")):
        columns = list(map(data.hierarchy.index, own.hierarchy.names))
        torch.testing.assert_close(scores_of(own), scores[:, columns])
