import json
import warnings

import pandas as pd
import pytest

from hmlc import Hierarchy

pytestmark = pytest.mark.filterwarnings("ignore:.*(no label has a parent|passed over|joined to no others)")

NATURE = {("tree", "oak"), ("tree", "ash"), ("oak", "cork oak"), ("bird", "owl")}
NESTED = {"tree": {"oak": ["cork oak"], "ash": None}, "bird": ["owl"]}
RECORDS = [
    (1, None, "tree"),
    (2, 1, "oak"),
    (3, 2, "cork oak"),
    (4, 1, "ash"),
    (5, None, "bird"),
    (6, 5, "owl"),
]
TAXA = pd.DataFrame(RECORDS, columns=["id", "parent_id", "name"])


def edges(h):
    return {(h.short_names[parent], h.short_names[child]) for parent, child in h.edges}


def nodes(tree):
    tree = dict.fromkeys(tree or ()) if not isinstance(tree, dict) else tree
    return [{"name": name, "children": nodes(below)} for name, below in tree.items()]


@pytest.fixture
def read(tmp_path):
    def read(text, name="h.txt"):
        (tmp_path / name).write_bytes(text.encode())
        return Hierarchy.read(tmp_path / name)

    return read


FORMS = {
    "slashes": "tree/oak/cork oak\ntree/ash\nbird/owl",
    "bars": "tree|oak|cork oak\ntree|ash\nbird|owl",
    "arrows": "# Version: 3\ntree\ntree > oak > cork oak\ntree > ash\nbird > owl",
    "arrows and ids": "1 - tree\n3 - tree > oak > cork oak\n4 - tree > ash\n6 - bird > owl",
    "a column of paths": "id,path\n3,tree > oak > cork oak\n4,tree > ash\n6,bird > owl",
    "spaces": "tree\n  oak\n    cork oak\n  ash\n\nbird\n  owl",
    "tabs": "[tree]\n\toak\n\t\t{Quercus}\n\t\tcork oak\n\t ash\nbird\n\towl",
    "bullets": "- tree\n  - oak\n    * cork oak\n  - ash\n- bird\n  - owl",
    "bullets under names": "tree:\n- oak\n-- cork oak\n- ash\nbird:\n- owl",
    "a drawing": "tree\n├── oak\n│   └── cork oak\n└── ash\nbird\n└── owl",
    "tree's output": ".\n├── tree/\n│   ├── oak/\n│   │   └── cork oak\n│   └── ash\n└── bird/\n    └── owl\n"
    "\n3 directories, 3 files",
    "Windows' tree": "Folder PATH listing\nC:.\n+---tree\n|   +---oak\n|   |   \\---cork oak\n|   \\---ash\n"
    "\\---bird\n    \\---owl",
    "find's output": ".\n./tree\n./tree/oak/cork oak\n./tree/ash\n./bird/owl",
    "headings": "# tree\n## oak\n### cork oak\n## ash\n# bird\n## owl",
    "headings and bullets": "# Title\n\n## tree\n\n- oak\n  - cork oak\n- ash\n\n## bird\n\n- owl",
    "a staircase": "tree,,\n,oak,\n,,cork oak\n,ash,\nbird,,\n,owl,",
    "edges": "tree,oak\ntree,ash\noak,cork oak\nbird,owl",
    "quoted edges": '"tree","oak"\n"tree","ash"\n"oak","cork oak"\n"bird","owl"',
    "indented paths": "tree\n  tree/oak\n    tree/oak/cork oak\n  tree/ash\n bird/owl",
    "ancestry": "taxon_id,ancestry,name\n1,,tree\n2,1,oak\n3,1/2,cork oak\n4,1,ash\n5,,bird\n6,5,owl",
    "edges with spaces": 'parent child\ntree oak\ntree ash\noak "cork oak"\nbird owl',
    "Markdown": "| child | parent |\n|---|---|\n|oak|tree|\n|ash|tree|\n|cork oak|oak|\n|owl|bird|",
    "names and parents": "Name;Parent\ntree;NULL\noak;tree\nash;tree\ncork oak;oak\nowl;bird",
    "ids and parents": "id,parent_id\noak,tree\nash,tree\ncork oak,oak\nowl,bird",
    "ids and names": TAXA.to_csv(),
    "parents by name": "id,name,parent\n2,oak,tree\n4,ash,tree\n3,cork oak,oak\n6,owl,bird",
    "columns like links": TAXA.assign(child_count=1, target="x", is_parent=1).iloc[:, ::-1].to_csv(),
    "ids and names of both": "child_id,child_name,parent_name,parent_id\n2,oak,tree,1\n3,cork oak,oak,2\n"
    "4,ash,tree,1\n6,owl,bird,5",
    "psql": " name | parent\n------+------\n oak|tree\n ash|tree\n cork oak|oak\n owl|bird\n(4 rows)",
    "NumPy's header": "# child,parent\noak,tree\nash,tree\ncork oak,oak\nowl,bird",
    "Darwin Core": TAXA.set_axis(["taxonID", "parentNameUsageID", "scientificName"], axis=1).to_csv(sep="\t"),
    "NCBI's names": TAXA.fillna({"parent_id": TAXA.id})
    .set_axis(["tax_id", "parent_tax_id", "name"], axis=1)
    .to_csv(),
    "children": "Root\ttree\tbird\ntree\toak\tash\noak\tcork oak\nbird\towl",
    "children in a cell": 'parent,children\ntree,"oak, ash"\noak,cork oak\nbird,owl',
    "ranks": "species,genus,family,country\ncork oak,oak,tree,\n,ash,tree,tall\nNA,owl,bird,",
    "levels": "Level 1,Level 2,Level 3\ntree,oak,cork oak\ntree,ash\nbird,owl,",
    "levels in the file's order": "type,category,subcategory\ntree,oak,cork oak\ntree,ash,\nbird,owl,",
    "nested JSON": json.dumps(NESTED, indent=1),
    "JSON of children": json.dumps({"tree": ["oak", "ash"], "oak": ["cork oak"], "bird": ["owl"]}),
    "JSON nodes": json.dumps(nodes(NESTED)),
    "JSON records": TAXA.to_json(orient="records"),
    "JSON records with no children": TAXA.assign(children=None).to_json(orient="records"),
    "JSON ids": json.dumps(
        [{"id": i, "name": n, "child_ids": [c for c, p, _ in RECORDS if p == i]} for i, _, n in RECORDS]
    ),
    "JSON paths": json.dumps(["tree/oak/cork oak", "tree/ash", "bird/owl"]),
    "to_dict": json.dumps(Hierarchy.from_nested(NESTED).to_dict()),
    "Mulan": '<labels><label name="tree"><label name="oak"><label name="cork oak"/></label>'
    '<label name="ash"/></label><label name="bird"><label name="owl"/></label></labels>',
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_one_hierarchy(read, form):
    for text in FORMS[form], "\ufeff" + FORMS[form].replace("\n", " \r\n") + "\r\n\r\n":
        with warnings.catch_warnings(action="error"):
            h = read(text)
        assert (edges(h), len(h)) == (NATURE, 6)


def test_parquet(tmp_path):
    TAXA.to_parquet(tmp_path / "h.parquet")
    assert edges(Hierarchy.read(tmp_path / "h.parquet")) == NATURE


def test_ids_and_synonyms_name_their_labels_also_after_saving(read):
    for form, alias, name in (
        ("tabs", "Quercus", "oak"),
        ("ids and names", "4", "ash"),
        ("arrows and ids", "6", "owl"),
    ):
        h = Hierarchy.from_dict(json.loads(json.dumps(read(FORMS[form]).to_dict())))
        assert h.index(alias) == h.index(name)


def test_namesakes_stay_apart(read):
    assert len(read("tree|other\nbird|other")) == 4
    h = read("id,parent,name\n1,0,plants\n2,0,birds\n3,1,Morus\n4,2,Morus")
    assert edges(h) == {("plants", "Morus (3)"), ("birds", "Morus (4)")}
    with pytest.raises(ValueError, match="ambiguous"):
        h.index("Morus")


def test_names_keep_their_commas_and_slashes(read):
    for text in (
        "Food, Drink\nFood, Drink > Salt/Pepper\n",
        "Food, Drink\n\tSalt/Pepper\nToys",
        "gid://shop/f   : Food, Drink\ngid://shop/f-1 : Food, Drink > Salt/Pepper",
    ):
        assert ("Food, Drink", "Salt/Pepper") in edges(read(text))
    assert edges(read("[Flora/Fauna]\n\toak")) == {("Flora/Fauna", "oak")}
    assert edges(read("people\n\tLee, Ann\n\tDoe, Jo")) == {("people", "Lee, Ann"), ("people", "Doe, Jo")}


def test_levels_run_from_the_column_that_the_other_divides(read):
    for text in "group,category\ntree,oak\ntree,ash", "category,group\noak,tree\nash,tree":
        assert read(text).names == ("tree", "tree/oak", "tree/ash")


def test_ids_with_names_alone_are_no_edges(read):
    h = read("id,name\n1,oak\n2,ash")
    assert (h.names, h.index("2")) == (("oak", "ash"), 1)


def test_a_parent_is_found_in_either_unicode_form(read):
    assert edges(read("name,parent\nmocha,caf\u00e9\nlatte,cafe\u0301")) == {
        ("café", "mocha"),
        ("café", "latte"),
    }


def test_obo(read):
    terms = [
        "id: X:1\nname: cell",
        "id: X:2\nname: wall\nalt_id: X:20\nrelationship: part_of X:1 ! cell\nrelationship: regulates X:3",
        'id: X:3\nis_a: X:20 {source="a"} ! wall\nis_a: X:1',
        "id: X:4\nis_obsolete: true\nreplaced_by: X:3",
        "id: X:5\nis_obsolete: true",
    ]
    h = read("".join(f"[Term]\n{term}\n\n" for term in terms) + "[Typedef]\nid: part_of\n")
    assert edges(h) == {("X:1", "X:2"), ("X:2", "X:3"), ("X:1", "X:3")}
    assert [h.names[h.index(name)] for name in ("X:20", "wall", "X:4")] == ["X:2", "X:2", "X:3"]
    assert len(h) == 3


@pytest.mark.parametrize(
    "text",
    [
        "n1 n2\nn1 n3\nn2 n3\n",
        "parent: None  child: Root  child-description: -\nparent: Root child: n1\nparent: n1 child: n2\n"
        "parent: n1 child: n3\nparent: n2 child: n3",
        "id,parents\nn2,n1\nn3,n1|n2",
        '{"LabelName": "n1", "Subcategory": [{"LabelName": "n3"}, '
        '{"LabelName": "n2", "Subcategory": [{"LabelName": "n3"}], "Part": [{"LabelName": "n1"}]}]}',
    ],
)
def test_graphs_of_ids(read, text):
    h = read(text)
    assert (edges(h), len(h)) == ({("n1", "n2"), ("n1", "n3"), ("n2", "n3")}, 3)


def test_ncbi_nodes(read):
    assert edges(read("1\t|\t1\t|\tno rank\t|\n2\t|\t1\t|\tgenus\t|\n", "nodes.dmp")) == {("1", "2")}


def test_lines_that_look_like_a_header_count(read):
    assert ("parents", "children") in edges(read("kin,parents\nparents,children\npet,cat"))
    assert ("group", "family") in edges(read("group,family\ngroup,team"))
    assert ("Places", "Country") in edges(read("Places|Country|City\nPlaces|Country|Town"))
    assert read("sun\npath\nsea/wave").names == ("sun", "path", "sea", "sea/wave")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Quercus robur\nQuercus alba", "no label has a parent"),
        ("My concepts\na/b\na/c", "line 1: 'My concepts' is read as labels"),
        ("oben,unten\na,b\na,c", "line 1: 'oben,unten' is read as labels"),
        ("oben,unten\na,b\na,c\nd,e", "line 1: 'oben,unten' is read as labels"),
        ("Trees\nparent,child\na,b", "passed over 'Trees'"),
        ("id,parent,name\n1,9,a\n2,1,b", "no entry of their own.*: 9"),
    ],
)
def test_doubts_are_voiced(read, text, message):
    with pytest.warns(UserWarning, match=message):
        read(text)


@pytest.mark.filterwarnings("ignore:.*no entry of their own")
@pytest.mark.parametrize(
    ("file", "size", "label", "ancestor"),
    [
        ("hierarchies/goslim_generic.obo", 149, "GO:0007148", "GO:0048856"),
        ("hierarchies/inaturalist-taxa.csv", 1683, "Aramus guarauna", "Aves"),
        ("hierarchies/lightroom-places.txt", 116, "Iceberg Graveyard", "Iceland"),
        ("hierarchies/rcv1.taxonomy", 103, "C1511", "CCAT"),
        ("hierarchies/taxonomy.en-US.txt", 5795, "FireWire Cards", "I/O Cards & Adapters"),
    ],
)
def test_files_of_other_tools(shared_data, file, size, label, ancestor):
    h = Hierarchy.read(shared_data / "outside-files" / file)
    assert len(h) == size and h.encode([[label]])[0, h.index(ancestor)]


def test_small_inputs(shared_data):
    folder, two = shared_data.parent / "inputs", {("Plants", "Oak"), ("Plants", "Elm"), ("Animals", "Owl")}
    ranks = {("Quercus", "Quercus robur"), ("Ulmus", "Ulmus minor")}
    alike = "name_parent id_parent_id outline_spaces outline_dashes outline_tabs_2 paths_arrows"
    for stem, expected in (
        dict.fromkeys(alike.split(), two)
        | {
            "outline_tabs_3": two | {("NATURE", "Plants"), ("NATURE", "Animals")},
            "paths_bars_3": two | {("Nature", "Plants"), ("Nature", "Animals")},
            "paths_bars_2": two - {("Plants", "Elm")}
            | {(top, f"{top}/Other") for top in ("Plants", "Animals")},
            "parent_and_children": two,
            "ranks_2": ranks,
            "ranks_3": ranks | {("Fagaceae", "Quercus"), ("Ulmaceae", "Ulmus")},
            "edge_like_a_header": {
                ("people", "adults"),
                ("people", "parents"),
                ("parents", "children"),
                ("animal", "cat"),
            },
            "tiny": {("T:1", "T:2")},
            "nested": {("Plants", "Oak")},
        }
    ).items():
        assert edges(Hierarchy.read(next(folder.glob(f"{stem}.*")))) == expected, stem
    assert len(Hierarchy.read(folder / "label_like_a_header.txt")) == 5
    with pytest.raises(ValueError, match="parent child"):
        Hierarchy.read(folder / "edges_spaces.txt")


@pytest.mark.parametrize(
    "text",
    [
        "01/NA\n01/cafe\u0301\n",
        "\ufeff 01 / NA \r\n\r\n01\\café\r\n",
        "# My concepts\n\n01/NA\n01/café",
        "# two leaves\n01/NA;;\n01/café;;\n",
    ],
)
def test_path_files(tmp_path, text):
    (tmp_path / "h.txt").write_bytes(text.encode())
    assert Hierarchy.read(tmp_path / "h.txt").names == ("01", "01/NA", "01/café")


@pytest.mark.parametrize(
    "text",
    [
        "a,b\na,c\n",
        "root;a\na; b\na;c\n",
        "Title\nPARENT\tChild\n\ta\na\tb\na\tc",
        "child,parent\na,\nb,a\nc,a",
        "child_id,Parent ID\nb,a\nc,a",
    ],
)
def test_edge_files(tmp_path, text):
    (tmp_path / "h.csv").write_text(text)
    assert Hierarchy.read(tmp_path / "h.csv") == Hierarchy.from_edges([("a", "b"), ("a", "c")])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a/b\na/c, d\n", "h.txt, line 2: .* not clearly a path"),
        ("a/b\n\na//c\n", "h.txt, line 3: .* empty part"),
        ("bird/owl\nBird/tit\n", "h.txt, line 2: 'Bird' is also written 'bird'"),
        ("bird,owl\nbird.,tit\n", "line 2: 'bird.' is also written 'bird'"),
        ("a/bird/owl\na/\uff42ird/tit\n", "line 2: .* is also written 'a/bird'"),
        ("My concepts\nby Ann\n\na/b\n", "h.txt, line 1: 'My concepts' may be a title or a label"),
        ("black and white\n\na,b\n", "h.txt, line 1: .* may be a title or a label"),
        ("Leaves of Kew\n=====\noak\nelm\n", "may be a title"),
        ("My concepts, May\n\nPath\na/b", "may be a title"),
        ("Saved 1/2/24\npath\na/b\n", "may be a title"),
        ("Our labels, May\nid,parent\nb,a\n", "line 2: .* may be a header or labels"),
        ("Plants Oak\nPlants Elm\n", "may be a label or an edge.* parent child"),
        ("a -> b\nb -> c\n", "line 1: .* may be a path or an edge"),
        ("oak,tree\nelm,tree\nowl,bird\n", "may be child,parent"),
        ("x,y,z\na,b,c\na,b,d\n", "line 1: .* level1,level2"),
        ("1,,a\n2,1,b\n", "not clearly"),
        ("1,a > b\n2,a > c\n", "not clearly"),
        ("tree: oak, elm\nbird: owl, tit\n", "not clearly"),
        ("family,genus\na,b\n,c\n", "line 3: the top level is empty"),
        ("id,parent_id,name\n1,,a\n1,,b\n", "'1' is the id of both 'a' and 'b'"),
        ("a\n    b\n  c\n", "line 3: 'c' is not indented as far"),
        ("a\n\tb\n    c\n", "line 3: .* by spaces, and other lines by tabs"),
        ("a\n b\nc\n", "line 2: 'b' is indented by one space"),
        ('{"oak": "tree"}', "'oak' holds 'tree', not its children"),
        ('{"a": {"children": {"b": {"children": {}}}}}', "'children' holds"),
        ('[{"id": 1, "name": "a", "children": [{"id": 1.0, "name": "b"}]}]', "'1' is the id of both"),
        ('a/b\n"a/c\nd"', "line 2: the quote .* is not closed"),
        ('{"a": ["b"], "a": ["c"]}', "'a' stands twice"),
        ('{"a": ["b",]}', "line 1: not valid JSON"),
        ('{"a":' * 5000, "nested too deeply"),
        ('<?xml version="1.0"?><rdf><class/></rdf>', "use its OBO file"),
        ("a,b\nb,a\n", "h.txt: .* cycle"),
        ("\n", "h.txt: .* at least one"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_files(tmp_path, text, message):
    (tmp_path / "h.txt").write_text(text)
    with pytest.raises(ValueError, match=message):
        Hierarchy.read(tmp_path / "h.txt")


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("Labels\nsea\npath\n", ("sea", "path")),
        ("still life\nsea\n", ("still life", "sea")),
        ("still life\n\nstill life/fruit\n", ("still life", "still life/fruit")),
        ("still life\nsea/wave\n", ("still life", "sea", "sea/wave")),
        ("Paris 2024\nsea,wave\n", ("Paris 2024", "sea", "wave")),
        ("people\n\nsea/wave\nsea\n", ("people", "sea", "sea/wave")),
        ("Wine labels/red\nsea\n", ("Wine labels", "Wine labels/red", "sea")),
        ("+\n+++\n-----\n*****\n", ("+", "+++", "*****")),
        ("rite,Mass\nMass,low\nstate,Mass.\n", ("rite", "Mass", "low", "state", "Mass.")),
        ("a\n\nb\n\nc/d\n", ("a", "b", "c", "c/d")),
        ("Still life\nBlack bear\n", ("Still life", "Black bear")),
        ("path\nStill life\na/b\n", ("Still life", "a", "a/b")),
        ("a/b\npath\nc/d\n", ("a", "a/b", "path", "c", "c/d")),
        ("label,brand\n", ("label", "brand")),
    ],
)
def test_first_lines(tmp_path, text, names):
    (tmp_path / "h.txt").write_text(text)
    assert Hierarchy.read(tmp_path / "h.txt").names == names
