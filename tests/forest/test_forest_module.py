"""The forest as a torch module: casts, copies, files, compilers, exporters and other processes."""

import copy
import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from forest_cases import NOMINAL, TREE, assert_same_forest, problem
from torch import nn
from torch._subclasses import FakeTensorMode

import hmlc
from hmlc import HMLCForest, LabelRules

X, Y = problem(150)
SAVED = Path(__file__).parent.parent / "saved"
EXTRAS = {
    "projections": True,
    "calibrate": True,
    "thresholds": "per_label",
    "rules": LabelRules([["a0", "d"]]),
}


def fitted(**extras):
    return HMLCForest(TREE, 6, max_features=5, max_depth=4, **extras).fit(X, Y, nominal=NOMINAL)


@pytest.fixture(params=[{}, EXTRAS], ids=["plain", "extras"])
def forest(request):
    return fitted(**request.param)


def test_copies_and_files_answer_alike(forest, tmp_path):
    forest.save(tmp_path / "forest.safetensors")
    fresh = nn.Sequential(HMLCForest(TREE, rules=forest.rules))
    fresh.load_state_dict(nn.Sequential(forest).state_dict())
    for other in (
        hmlc.load(tmp_path / "forest.safetensors"),
        fresh[0],
        copy.deepcopy(forest),
        pickle.loads(pickle.dumps(forest)),
    ):
        assert_same_forest(other, forest)
        assert torch.equal(other(X), forest(X))
        assert torch.equal(other.predict(X), forest.predict(X))


def test_a_file_of_format_version_1_gives_its_answers():
    expected = json.loads((SAVED / "forest-1.json").read_text())
    forest, rows = hmlc.load(SAVED / "forest-1.safetensors"), torch.tensor(expected["rows"])
    torch.testing.assert_close(forest(rows), torch.tensor(expected["scores"]), rtol=0, atol=1e-6)
    assert forest.hierarchy.decode(forest.predict(rows)) == expected["labels"]


def test_casts_and_modes_leave_the_result(forest, device):
    expected = forest.to(device)(X)
    with torch.inference_mode(), torch.autocast(device.type):
        assert torch.equal(forest(X), expected)
    parent = nn.Sequential(forest).half()
    assert torch.equal(parent(X), expected.half())
    assert torch.equal(parent.float()(X), expected)


def test_fitting_ignores_torch_modes_and_leaves_the_generator(device):
    expected, state = HMLCForest.preset("accurate", TREE, n_estimators=8).fit(X, Y), torch.get_rng_state()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.autocast(device.type):
            forest = HMLCForest.preset("accurate", TREE, n_estimators=8).fit(X.to(device), Y)
    finally:
        torch.set_default_dtype(torch.float32)
    assert_same_forest(forest, expected)
    assert torch.equal(torch.get_rng_state(), state)


def test_threads_and_forked_workers_share_a_forest(forest):
    rows = X.repeat(20, 1)
    # Fork first: a thread that is just ending holds a lock of MKL's, which the child would wait for.
    results = list(
        torch.utils.data.DataLoader(
            [rows], None, collate_fn=forest, num_workers=1, timeout=600, multiprocessing_context="fork"
        )
    )
    with ThreadPoolExecutor(3) as pool:
        results += pool.map(forest, [rows] * 6)
    assert all(torch.equal(result, forest(rows)) for result in results)


def test_the_operators_pass_opcheck(device):
    forest, operators = fitted().to(device), torch.ops.pcanet_torch
    walk = (
        X.nan_to_num().to(device),
        None,
        None,
        forest.roots,
        forest.splits,
        forest.split_thresholds,
        forest.subsets,
        8,
        4,
    )
    torch.library.opcheck(operators.find_leaves, walk)
    stored = forest.leaf_offsets, forest.leaf_labels, forest.leaf_shares
    torch.library.opcheck(
        operators.average_leaves, (operators.find_leaves(*walk), *stored, len(TREE), len(TREE))
    )


def test_compile_and_export_take_any_batch(forest, device):
    forest, rows = forest.to(device), X.to(device)
    exported = torch.export.export(
        forest, (rows[:5],), dynamic_shapes=[{0: torch.export.Dim("rows")}]
    ).module()
    compiled = torch.compile(
        forest, fullgraph=True, dynamic=True, backend="inductor" if rows.is_cuda else "aot_eager"
    )
    for module in exported, compiled:
        for batch in rows[:7], rows:
            torch.testing.assert_close(module(batch), forest(batch), rtol=0, atol=1e-6)


def test_forward_reads_no_value_back(forest):
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        assert forest(mode.from_tensor(X)).shape == (len(X), len(TREE))


@pytest.mark.cuda
def test_forward_can_be_captured_in_a_cuda_graph(forest):
    rows, graph = X.cuda(), torch.cuda.CUDAGraph()
    expected = forest.cuda()(rows)
    with torch.cuda.graph(graph):
        scores = forest(rows)
    rows.copy_(rows.flip(0))
    graph.replay()
    assert torch.equal(scores, expected.flip(0))


@pytest.mark.cuda
def test_more_than_two_billion_scores_are_right():
    labels = hmlc.Hierarchy.flat(map(str, range(4096)))
    forest = HMLCForest(labels, 2).fit(X.cuda(), [[str(27 * row)] for row in range(len(X))])
    scores = forest(X.cuda().repeat(3600, 1))
    assert scores.numel() > 2**31
    assert torch.equal(scores[-len(X) :], forest(X))


@pytest.mark.parametrize(
    ("name", "place", "value", "message"),
    [
        ("splits", (0, 0), 10_000, "column that does not exist"),
        ("splits", (0, 0), -1, "column that does not exist"),
        ("splits", (0, slice(1, 4)), 10**6, "leads nowhere"),
        ("splits", (0, slice(1, 4)), 0, "do not form trees"),
        ("splits", (0, 3), 10**6, "neither child"),
        ("splits", (0, 4), 10**6, "subset that does not exist"),
        ("roots", 0, -(2**31), "leads nowhere"),
        ("leaf_offsets", -1, 10**9, "outside the list"),
        ("leaf_offsets", 2, 0, "overlap"),
        ("leaf_labels", 0, len(TREE), "label that does not exist"),
        ("leaf_labels", slice(None), 0, "repeat"),
        ("calibration", 0, torch.nan, "out of range"),
        ("frequencies", 0, -1, "out of range"),
        ("leaf_shares", 0, -1, "probability"),
        ("projection_columns", 0, 8, "column that does not exist"),
    ],
)
def test_bad_indices_are_refused_on_loading(tmp_path, name, place, value, message):
    forest = fitted(**EXTRAS)
    getattr(forest, name)[place] = value
    forest.save(tmp_path / "forest.safetensors")
    with pytest.raises(ValueError, match=message):
        hmlc.load(tmp_path / "forest.safetensors")
    refused = HMLCForest(TREE)
    with pytest.raises(ValueError, match=message):
        refused.load_state_dict(forest.state_dict())
    with pytest.raises(RuntimeError, match="not fitted"):
        refused(X)


def test_any_tensor_of_another_type_or_length_is_refused():
    state = fitted(**EXTRAS).state_dict()
    for name in state.keys() - {"facts"}:
        for changed in state[name][:-1], state[name].double():
            with pytest.raises(ValueError, match=r"damaged|labels"):
                HMLCForest(TREE).load_state_dict(state | {name: changed})


def test_the_state_of_a_forest_with_other_labels_is_refused():
    with pytest.raises(ValueError, match="other labels"):
        HMLCForest(hmlc.Hierarchy.from_paths(reversed(TREE.names))).load_state_dict(fitted().state_dict())


def test_a_state_knows_that_it_has_no_rows_out_of_bag():
    fresh = HMLCForest(TREE)
    fresh.load_state_dict(fitted(bootstrap=False).state_dict())
    with pytest.raises(ValueError, match="needs bootstrap=True"):
        fresh.permutation_importances(X, Y)
