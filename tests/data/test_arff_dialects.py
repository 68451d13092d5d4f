import re

import numpy as np
import pytest
import torch

from hmlc import HMLCForest, read_arff, read_table

BINARY = "".join(f"@attribute {name} {{0,1}}\n" for name in ("bark", "class", "tree", "oak"))
ROWS = "@data\n1,0,1,1\n0,1,0,0\n1,1,1,0\n"
XML = '<?xml version="1.0"?><labels xmlns="http://mulan.sourceforge.net/labels">{}</labels>'


@pytest.fixture
def write(tmp_path):
    def write(text, name="notes-train.arff"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def labels_of(data):
    return data.hierarchy.decode(data.Y)


@pytest.mark.parametrize("name", ["notes.xml", "notes-train.xml", "labels.XML"])
def test_mulans_xml_names_the_labels_and_their_hierarchy(write, name):
    write(XML.format('<label name="tree"><label name="oak"/></label>'), name)
    write("<project/>", "pom.xml")
    data = read_arff(write("@relation 'moved: -C 2'\n" + BINARY + ROWS))
    assert data.feature_names == ("bark", "class")
    assert (labels_of(data), data.hierarchy.depths) == ([["tree", "oak"], [], ["tree"]], (1, 2))


@pytest.mark.parametrize(
    ("option", "names"), [("-C 2", ("bark", "class")), ("-C -2 -split 5", ("tree", "oak"))]
)
def test_mekas_relation_counts_the_labels(write, option, names):
    data = read_arff(write(f"@relation 'notes: {option}'\n{BINARY}@data\n{{1 1,2 1}}\n{{}}\n{{1 ?,3 ?}}\n"))
    assert (data.hierarchy.names, data.X.shape) == (names, (3, 2))
    assert (data.Y.sum(1).tolist(), data.labelled.tolist()) == ([1, 0, 0], [True, True, False])


def test_mekas_targets_of_several_values_keep_their_names(write):
    header = "@relation 'r: -C 2'\n@attribute a {0,1,2}\n@attribute b {0,1}\n@attribute x real\n"
    assert labels_of(read_arff(write(header + "@data\n2,0,5\n0,1,6\n"))) == [["a=2", "b=0"], ["a=0", "b=1"]]


@pytest.mark.parametrize(
    ("relation", "xml", "message"),
    [
        ("notes", None, "any number of the last attributes .*--labels"),
        ("'n: -C 2 -weka.filters.unsupervised.attribute.Remove-R1-2'", None, "filters have moved"),
        ("'n: -C 9'", None, "more than its attributes"),
        ("notes", '<label name="oak"/><label name="elm"/>', "no attributes: elm"),
        ("notes", '<label name="oak">', "notes.xml: .*mismatched tag"),
    ],
)
def test_labels_that_cannot_be_told_are_refused_until_they_are_named(write, relation, xml, message):
    path = write(f"@relation {relation}\n{BINARY}{ROWS}")
    if xml:
        write(XML.format(xml), "notes.xml")
    with pytest.raises(ValueError, match=message):
        read_arff(path)
    assert labels_of(read_arff(path, labels=["tree", "oak"])) == [["tree", "oak"], [], ["tree"]]


def test_wekas_target_is_the_class_or_the_last_attribute_unless_another_is_named(write):
    text = "@attribute class {first,crew}\n@attribute age real\n@attribute ill {yes,no}\n@data\ncrew,3,no\n"
    assert labels_of(read_arff(write(text))) == [["crew"]]
    for data in read_arff(write(text), labels="ILL"), read_arff(write(text.replace("class", "deck"))):
        assert (labels_of(data), data.X.tolist()) == ([["no"]], [[1, 3]])


def test_a_forest_finds_its_labels_in_a_file_that_does_not_say(write):
    data = read_arff(write("@relation 'n: -C -2'\n" + BINARY + ROWS))
    forest = HMLCForest(data.hierarchy, 2)
    forest.fit(data.X, data.Y, feature_names=data.feature_names, categories=data.categories)
    assert torch.equal(read_arff(write(BINARY + ROWS), like=forest).Y, data.Y)


def test_dots_are_clus_separator_unless_they_are_parts_of_names(write):
    text = "@attribute x real\n@attribute class hierarchical a.b.c,d\n@data\n1,a.b.c\n2,d@a.b\n3,n\n"
    data = read_arff(write(text))
    assert labels_of(data) == [["a", "a/b", "a/b/c"], ["a", "a/b", "d"], []]
    assert torch.equal(read_arff(write(text), like=data).Y, data.Y)
    named = read_arff(write("@attribute x real\n@attribute class hierarchical p/v1.5\n@data\n1,p/v1.5\n"))
    assert labels_of(named) == [["p", "p/v1.5"]]


@pytest.mark.parametrize("nominal", [False, True])
def test_a_column_that_only_names_its_rows_is_left_out(write, nominal):
    ids = [f"s{n}" if nominal else str(n + 1) for n in range(30)]
    kind = f"{{{','.join(ids)}}}" if nominal else "numeric"
    rows = "".join(f"{name},{n % 7},{'pq'[n // 15]}\n" for n, name in enumerate(ids))
    path = write(f"@attribute plot {kind}\n@attribute x real\n@attribute class {{p,q}}\n@data\n{rows}")
    with pytest.warns(UserWarning, match="'plot' only names the rows"):
        data = read_arff(path)
    assert (data.feature_names, data.texts[data.key]) == (("x",), ids)
    assert read_table(path, id="").feature_names == ("plot", "x")


def test_a_file_of_text_alone_names_its_columns(write):
    with pytest.raises(ValueError, match=r"no column holds numbers.*'note' \(text\)"):
        read_arff(write("@attribute note string\n@attribute class {a}\n@data\n'x y',a\n"))


@pytest.mark.parametrize("row", ["{},a", "{{0 {},1 a}}"])
def test_long_numbers_keep_their_digits(write, row):
    rows = "\n".join(row.format(1_700_000_001 + n) for n in range(30))
    data = read_arff(write(f"@attribute t real\n@attribute class {{a}}\n@data\n{rows}"))
    assert (data.X[:, 0] - 1_700_000_001).tolist() == list(range(30))


@pytest.mark.parametrize(
    ("name", "shape", "labels", "depth"),
    [
        ("meka/Music-train", (491, 71), 6, 1),
        ("mulan/emotions-train", (391, 72), 6, 1),
        ("mulan/medical-train", (333, 1449), 45, 1),
        ("mulan/hierarchical-train", (800, 82), 364, 5),
        ("weka/contact-lenses", (24, 4), 3, 1),
        ("weka/glass", (214, 9), 7, 1),
        ("weka/weather.numeric", (14, 4), 2, 1),
    ],
)
def test_files_of_other_tools(shared_data, name, shape, labels, depth):
    path = shared_data / f"outside-files/{name}.arff"
    data = read_arff(path)
    assert (data.X.shape, len(data.hierarchy), max(data.hierarchy.depths)) == (shape, labels, depth)
    assert data.labelled.all() and data.Y.any(1).float().mean() > 0.99
    if "meka" in name or "emotions" in name or "hierarchical" in name:
        table = np.genfromtxt(path.read_text().partition("@data")[2].split(), delimiter=",", dtype=np.float32)
        header = re.findall(r"@attribute (\S+)", path.read_text())
        numeric = [
            name for name, values in zip(data.feature_names, data.categories, strict=True) if not values
        ]
        np.testing.assert_array_equal(data.X[:, ~data.nominal], table[:, list(map(header.index, numeric))])
        assert torch.equal(
            data.Y, data.hierarchy.encode(table[:, list(map(header.index, data.hierarchy.names))])
        )
    if (test := path.with_name(path.name.replace("-train", "-test"))).exists():
        assert torch.equal(read_arff(test, like=data).Y, read_arff(test).Y)


@pytest.mark.filterwarnings("ignore:.*only names the rows")
@pytest.mark.parametrize(
    ("name", "features", "labels"),
    [
        ("mulan_word_class", "bark class petal", "TAG_tree TAG_school"),
        ("meka", "pressure", "sunny windy"),
        ("weka_last_column", "sky", "yes no"),
        ("weka_class_is_a_feature", "age seasick", "first second crew"),
        ("clus_dots", "x", "a a/b a/b/c d"),
        ("id_column", "noise", "tree tree/oak tree/elm herb"),
        ("nominal_id", "x", "p q"),
    ],
)
def test_small_files_of_each_kind(shared_data, name, features, labels):
    data = read_arff(shared_data.parent / f"inputs/{name}.arff")
    assert (list(data.feature_names), list(data.hierarchy.names)) == (features.split(), labels.split())
