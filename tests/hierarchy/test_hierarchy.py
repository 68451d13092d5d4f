import json
import pickle

import networkx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st

from hmlc import Hierarchy
from hmlc.hierarchy.cells import labels_from_levels, labels_from_paths

SCENE = Hierarchy.from_paths(["landscape/water/sea", "landscape/sky"])
DIAMOND = Hierarchy.from_edges([("b", "d"), ("root", "a"), ("a", "b"), ("root", "c"), ("c", "d")])

edge_lists = st.lists(st.tuples(st.integers(0, 12), st.integers(0, 12)), min_size=1, max_size=25).map(
    lambda pairs: [(f"n{min(pair)}", f"n{max(pair) + 1}") for pair in pairs]
)


def test_a_tree_has_whole_paths_and_a_graph_bare_names():
    assert SCENE.names == ("landscape", "landscape/water", "landscape/water/sea", "landscape/sky")
    assert SCENE.parents == ((), (0,), (1,), (0,))
    assert (SCENE.depths, SCENE.leaves) == ((1, 2, 3, 2), (2, 3))
    assert sorted(DIAMOND.names) == ["a", "b", "c", "d"]
    assert Hierarchy.from_nested({"landscape": {"water": ["sea"], "sky": None}}) == SCENE


@pytest.mark.parametrize(
    ("aggregate", "d"), [("mean", 0.1875), ("sum", 0.375), ("min", 0.125), ("max", 0.25)]
)
def test_weights(aggregate, d):
    weights = dict(zip(DIAMOND.names, DIAMOND.weights(0.5, aggregate).tolist(), strict=True))
    assert weights == {"a": 0.5, "b": 0.25, "c": 0.5, "d": d}


def test_the_root_counts_among_a_labels_parents():
    h = Hierarchy.from_edges([("root", "a"), ("a", "b"), ("root", "b")])
    assert h.weights(0.5).tolist() == [0.5, 0.375]


def test_root_is_a_label_when_it_has_a_parent():
    assert Hierarchy.from_edges([("plant", "root"), ("root", "tuber")]).names == ("plant", "root", "tuber")


def test_every_form_of_labels_gives_the_same_rows():
    bare = np.array([[0, 0, 1, 0], [0, 0, 0, 0], [0, 1, 0, 1]])
    for labels in (
        [["sea"], [], ["sky", "landscape/water"]],
        ["water/sea", "", "sky @ water"],
        pd.Series([{"sea"}, set(), {"sky", "water"}]),
        pd.DataFrame({"sky": bare[:, 3], "sea": bare[:, 2], "water": bare[:, 1]}),
        bare,
        bare.tolist(),
        np.asfortranarray(bare.astype(bool)),
        scipy.sparse.csc_array(bare),
        torch.tensor(bare, dtype=torch.bfloat16),
        torch.tensor(bare).to_sparse(),
    ):
        offsets, columns = SCENE.label_rows(labels)
        assert (offsets.tolist(), columns.tolist()) == ([0, 3, 3, 6], [0, 1, 2, 0, 1, 3])
    assert SCENE.decode(bare, most_specific=True)[2] == ["landscape/water", "landscape/sky"]
    assert SCENE.encode([]).shape == (0, 4)


@given(edge_lists, st.randoms(use_true_random=False))
def test_encoding_sets_exactly_the_ancestors(edges, random):
    h, graph = Hierarchy.from_edges(edges), networkx.DiGraph(edges)
    rows = [random.choices(h.names, k=random.randrange(4)) for _ in range(5)]
    expected = [set(row).union(*(networkx.ancestors(graph, name) for name in row)) for row in rows]
    assert [set(row) for row in h.decode(h.encode(rows))] == expected
    assert {(h.names[p], h.names[c]) for p, c in h.edges} == set(edges)
    assert Hierarchy.from_dict(json.loads(json.dumps(h.to_dict()))) == pickle.loads(pickle.dumps(h)) == h


def test_many_rows_are_closed():
    leaves = np.random.default_rng(0).random((100_000, 4)) < [0, 0, 0.5, 0.5]
    sea, sky = leaves[:, 2], leaves[:, 3]
    assert np.array_equal(SCENE.encode(leaves), np.stack([sea | sky, sea, sea, sky], 1))


def test_paths_take_three_separators_and_names_keep_the_others():
    for paths in (["a|b", "a|I/O", "c|d"], ["a > b", "a > I/O", "c>d"], [["a->b", "a -> I/O"], "c -> d"]):
        h = Hierarchy.from_paths(paths)
        assert (h.short_names, h.depths) == (("a", "b", "I/O", "c", "d"), (1, 2, 2, 1, 2))
        assert {h.index(name) for name in ("I/O", "a/I/O", "a|I/O", "a > I/O")} == {2}
    assert Hierarchy.from_paths(["<=50K", ">50K"]).names == ("<=50K", ">50K")
    assert Hierarchy.from_paths(["a.b"], separator=".").names == ("a", "a/b")


@pytest.mark.parametrize("joiner", "@;|")
def test_a_cell_may_hold_several_paths(joiner):
    cells = [f"a/b{joiner}c/d", "c/e"]
    h = Hierarchy.from_paths(cells)
    assert h.decode(cells, most_specific=True) == [["a/b", "c/d"], ["c/e"]]
    assert Hierarchy.from_paths(["mail/me@home"]).short_names == ("mail", "me@home")


def test_levels():
    rows = [["a", "other", "1"], ["b", "other", ""], ["a", None, 2.0]]
    names = ("a", "a/other", "a/other/1", "b", "b/other", "a/2")
    for y in (
        rows,
        np.array(rows, object),
        pd.DataFrame(rows).convert_dtypes(),
        [rows[:2], [rows[2], [""] * 3]],
    ):
        h = Hierarchy.from_levels(y)
        assert h.names == names and np.array_equal(h.encode(y).any(0), [True] * 6)
    assert h.decode(rows, most_specific=True) == [["a/other/1"], ["b/other"], ["a/2"]]
    codes = np.array([["1", "2"], ["2", "1"]])
    assert Hierarchy.from_levels(codes).decode(codes) == [["1", "1/2"], ["2", "2/1"]]
    with pytest.raises(ValueError, match=r"row 1 .* no top level"):
        Hierarchy.from_levels([["a", "b"], ["", "c"]])


@pytest.mark.parametrize("build", [Hierarchy.from_edges, Hierarchy.from_nested, Hierarchy.from_dict])
def test_a_dict_of_parents_and_children(build):
    h = build({"root": ["a", "c"], "a": ["b"], "b": ["d"], "c": {"d"}, "d": []})
    assert dict(zip(h.names, h.depths, strict=True)) == {"a": 1, "c": 1, "b": 2, "d": 3}
    assert h.also_top == () and len(h.edges) == 3


def test_cells_give_a_hierarchy_and_its_rows():
    h, rows = labels_from_paths([["Plants|Oak", "Animals | Owl"], [], ["Plants"]])
    assert h.names == ("Animals", "Animals/Owl", "Plants", "Plants/Oak")
    assert rows == [["Plants/Oak", "Animals/Owl"], [], ["Plants"]]
    assert labels_from_paths([["oak", "animals > owl"]], h)[1] == rows[:1]
    assert labels_from_levels([["Plants", "Oak"], ["Animals", "Owl"]]) == (
        h,
        [["Plants/Oak"], ["Animals/Owl"]],
    )
    assert labels_from_levels([["a", "b", "d"], ["c", "", ""]], DIAMOND)[1] == [["d"], ["c"]]
    assert labels_from_paths([["b"], ["a"]])[0] == Hierarchy.flat(["a", "b"])
    with pytest.raises(ValueError, match=r"row 1: unknown label 'Oaks'.*'Elm'"):
        labels_from_paths([["Oak"], ["Oaks"], ["Elm"]], h)
    for lists in (["Action|Comedy"], ["Comedy|Drama"]), (["a/b|c/d"],):
        with pytest.raises(ValueError, match="--separator"):
            labels_from_paths(lists)


def test_names_from_an_array_become_plain_strings():
    assert set(map(type, Hierarchy.from_edges(np.array([["a", "b"]])).names)) == {str}


def test_a_dataframes_columns():
    frame = pd.DataFrame({"parent": [None, 1], "child": [1, 2]})
    assert Hierarchy.from_edges(frame.to_numpy()) == Hierarchy.from_edges([("1", "2")])
    with pytest.raises(TypeError, match="from_levels"):
        Hierarchy.from_paths(frame)


def test_a_whole_name_wins_over_a_bare_one():
    h = Hierarchy.from_paths(["1/2", "2/3", "4/3", "4/5"])
    assert h.names[h.index("2")] == "2"
    assert h.short_names == ("1", "1/2", "2", "2/3", "4", "4/3", "5")
    with pytest.raises(ValueError, match="ambiguous: write '2/3' or '4/3'"):
        h.index("3")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: SCENE.encode([["sea"], ["skye"]]), "row 1.*unknown label 'skye'.*did you mean 'sky'"),
        (lambda: SCENE.encode([["sky/sea"]]), "unknown label"),
        (lambda: SCENE.encode(np.zeros((2, 3))), r"shape \(rows, 4\)"),
        (lambda: SCENE.encode(np.array([[0, 0, np.nan, 0]])), "0 or 1, got nan in row 0, column 2"),
        (lambda: SCENE.weights(0.0), "w0"),
        (lambda: SCENE.weights(0.5, "median"), "aggregate"),
        (lambda: Hierarchy.from_edges([("a", "b"), ("b", "c"), ("c", "a")]), "cycle: 'a' > 'b' > 'c' > 'a'"),
        (lambda: Hierarchy.from_edges([("root", "root")]), "cycle"),
        (lambda: Hierarchy.from_edges({"oak": "tree", "elm": "tree"}), "'oak' must hold a list"),
        (lambda: Hierarchy.from_nested({"name": "a", "children": [{"name": "b"}]}), "Hierarchy.read"),
        (lambda: Hierarchy.from_paths(["a//b"]), "empty part"),
        (lambda: Hierarchy.from_paths([]), "at least one"),
        (lambda: Hierarchy.from_paths(["a/" * 100_000]), "deeper than the limit"),
        (lambda: Hierarchy.from_edges((str(n), str(n + 1)) for n in range(5000)), "deeper than the limit"),
        (lambda: Hierarchy(("a",) * 1_000_001, ()), "more labels than the limit"),
        (lambda: Hierarchy.from_dict(SCENE.to_dict() | {"parents": [[], [0], [7], [0]]}), "earlier labels"),
        (
            lambda: Hierarchy.from_dict(SCENE.to_dict() | {"parents": [[], [0], [1], [1]]}),
            "does not continue",
        ),
        (lambda: Hierarchy.from_dict({"animal": {"cat": {}}}), "from_nested"),
    ],
)
def test_errors_name_the_cause(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_rows_that_can_be_read_only_once_keep_every_label():
    assert SCENE.encode([map(str.strip, ["sea ", "sky"])]).all()
