"""The kernel member, single paths, a wanted precision, explanations and the size of a forest."""

import functools
import json
from pathlib import Path

import pytest
import torch
from forest_cases import NOMINAL, TREE, assert_same_forest, problem
from torch._subclasses import FakeTensorMode

import hmlc
from hmlc import Hierarchy, HMLCForest, metrics
from hmlc.forest import calibration, kernel_member, packing

SAVED = Path(__file__).parent.parent / "saved"


def one_path(rows, words=False):
    """Rows near the centre of one of TREE's leaves, or sparse counts of words that the leaf favours."""
    generator = torch.Generator().manual_seed(0)
    leaves = torch.randint(len(TREE.leaves), (rows,), generator=generator)
    centres = torch.randn(len(TREE.leaves), 3000 if words else 40, generator=generator)
    if words:
        X = (torch.rand(rows, 3000, generator=generator) < 0.003 * centres[leaves].exp()).float()
    else:
        X = 0.45 * centres[leaves] + torch.randn(rows, 40, generator=generator)
    return X, TREE.encode([[TREE.names[TREE.leaves[leaf]]] for leaf in leaves])


@functools.cache
def fitted(kind, kernel=True):
    X, Y = problem(800) if kind == "mixed" else one_path(800, kind == "words")
    forest = HMLCForest(TREE, 24, max_features="sqrt", max_depth=8, kernel=kernel, calibrate=True, oob=True)
    return forest.fit(X[:400], Y[:400], nominal=NOMINAL if kind == "mixed" else None), X, Y


KINDS = pytest.mark.parametrize("kind", ["mixed", "embeddings", "words"])


@KINDS
def test_the_kernel_helps_and_its_held_out_scores_hold_for_new_rows(kind):
    (forest, X, Y), trees = fitted(kind), fitted(kind, False)[0]
    new = metrics.average_precision(Y[400:], forest(X[400:]))
    assert torch.equal(forest.splits, trees.splits)
    assert new > metrics.average_precision(Y[400:], trees(X[400:])) + (0.005 if kind == "mixed" else 0.1)
    assert metrics.average_precision(Y[:400], forest.oob_scores_) == pytest.approx(new, abs=0.08)
    torch.testing.assert_close(forest(X.to_sparse()), forest(X))


def test_the_kernel_is_left_out_where_it_does_not_pay():
    X = torch.randn(400, 3, generator=torch.Generator().manual_seed(0))
    labels, Y = Hierarchy.flat(["a", "b", "c"]), X > 0
    forest, trees = (HMLCForest(labels, 24, max_features=None, kernel=k).fit(X, Y) for k in (True, False))
    assert forest.kernel_.share == 0 and torch.equal(forest(X), trees(X))


@pytest.mark.parametrize("landmarks", [100, 400])
def test_groups_and_weights_reach_the_kernel(monkeypatch, device, landmarks):
    monkeypatch.setattr(kernel_member, "_OPERATIONS", 1)
    monkeypatch.setattr(kernel_member, "_FEWEST_LANDMARKS", landmarks)
    X, Y = problem(200, missing=0)
    near = torch.cat([X, X * 1.001]).to(device)
    forest = HMLCForest(TREE, 24, max_features=3, kernel=True, calibrate=True)
    held_out = forest.cross_fit(near, Y.repeat(2, 1), near[:, 0].sigmoid() + 2, groups=[*range(200)] * 2)
    assert len(forest.kernel_.coefficients) == landmarks
    once = HMLCForest._from_settings(forest._settings()).cross_fit(X, Y)
    honest = metrics.average_precision(Y, once)
    assert metrics.average_precision(Y, held_out[:200].cpu()) == pytest.approx(honest, abs=0.03)


def test_a_table_given_twice_gives_the_same_answers():
    forest, X, Y = fitted("embeddings")
    twice = HMLCForest._from_settings(forest._settings()).fit(X[:400].repeat(2, 1), Y[:400].repeat(2, 1))
    assert torch.equal(twice.kernel_.cells, forest.kernel_.cells)
    assert (twice(X[400:]) - forest(X[400:])).abs().mean() < 0.005


@KINDS
def test_the_kernel_is_saved_moved_compiled_and_exported(monkeypatch, tmp_path, device, kind):
    forest, X, _ = fitted(kind)
    monkeypatch.setattr(packing, "_LEAST_BYTES", 1)
    forest.save(tmp_path / "forest.safetensors")
    moved, rows = hmlc.load(tmp_path / "forest.safetensors", device), X[:50].to(device)
    assert_same_forest(moved, forest)
    exported = torch.export.export(
        moved, (rows[:5],), dynamic_shapes=[{0: torch.export.Dim("rows")}]
    ).module()
    for module in moved, exported, torch.compile(moved, fullgraph=True, backend="eager"):
        torch.testing.assert_close(module(rows).cpu(), forest(X[:50]), rtol=0, atol=1e-4)
    with torch.autocast(device.type):
        torch.testing.assert_close(moved(rows).cpu(), forest(X[:50]), rtol=0, atol=1e-4)
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        assert moved(mode.from_tensor(rows)).shape == (50, len(TREE))


def test_onnx_runs_a_kernel_of_sparse_rows_and_the_paths(tmp_path):
    runtime, (forest, X, _) = pytest.importorskip("onnxruntime"), fitted("words")
    assert forest.kernel_.share and len(forest.kernel_.offsets) and forest.path_ends_
    assert forest.export(tmp_path / "forest.onnx") < 1e-4
    (scores,) = runtime.InferenceSession(tmp_path / "forest.onnx").run(None, {"X": X[350:450].numpy()})
    torch.testing.assert_close(torch.from_numpy(scores), forest(X[350:450]), rtol=0, atol=1e-4)


def test_scores_do_not_jump_where_the_kernel_lifts_them_from_zero():
    zeros, ridge = torch.zeros(1, 3), torch.tensor([[0, 1e-7, 0.5]])
    evidence = calibration.Evidence(ridge, zeros, kernel_member.Answer(ridge, zeros, zeros[:, :1]))
    scores = calibration.calibrate(evidence, zeros[0] + 0.1, torch.eye(calibration.KERNEL_TERMS)[0], None)
    assert scores[0].tolist() == pytest.approx([0, 0, 0.5], abs=1e-6)


@pytest.mark.parametrize("name", ["sources", "numbers", "columns", "offsets", "labels", "coefficients"])
def test_a_damaged_kernel_member_is_refused(name):
    state = fitted("words")[0].state_dict()
    own = state[f"kernel_.{name}"]
    with pytest.raises(ValueError, match="damaged"):
        changed = own[:, 1:] if name == "coefficients" else own[1:] if name == "numbers" else own + 10**6
        HMLCForest(TREE).load_state_dict(state | {f"kernel_.{name}": changed})


def test_a_file_with_a_kernel_member_gives_its_answers():
    expected = json.loads((SAVED / "forest-2.json").read_text())
    forest, rows = hmlc.load(SAVED / "forest-2.safetensors"), torch.tensor(expected["rows"])
    torch.testing.assert_close(forest(rows), torch.tensor(expected["scores"]), rtol=0, atol=1e-4)


@pytest.mark.parametrize("kernel", [False, True])
def test_rows_of_one_path_get_one_path_whose_children_add_up(kernel):
    forest, X, Y = fitted("embeddings", kernel)
    scores, leaves = forest(X[400:]), list(TREE.leaves)
    torch.testing.assert_close(hmlc.decisions.cap_sums_by_parents(scores, TREE), scores)
    assert (forest.predict(X[400:])[:, leaves].sum(1) == 1).all()
    assert (forest.predict(X[400:], single_path=False)[:, leaves].sum(1) != 1).any()
    sure = forest.predict(X[400:], confidence=0.8)
    assert torch.equal(sure, scores >= 0.8) and Y[400:][sure].float().mean() > 0.8
    with pytest.raises(ValueError, match="neither a threshold nor top"):
        forest.predict(X, 0.5, single_path=True)


def test_rows_of_several_paths_get_one_only_on_request():
    forest, X, _ = fitted("mixed")
    counts = [
        set(map(len, TREE.decode(forest.predict(X, single_path=s), most_specific=True))) for s in (None, True)
    ]
    assert max(counts[0]) > 1 and counts[1] == {1}


@pytest.mark.parametrize("precision", [0.7, 0.9])
def test_thresholds_give_the_wanted_precision_on_new_rows(precision):
    X, Y = problem(3000)
    forest = HMLCForest(TREE, 60, max_features=3, min_samples_leaf=3, precision=precision).fit(
        X[:1500], Y[:1500]
    )
    assert Y[1500:][forest.predict(X[1500:])].float().mean() == pytest.approx(precision + 0.01, abs=0.03)


@KINDS
def test_a_training_row_is_its_own_nearest(kind):
    forest, X, _ = fitted(kind)
    distances, rows = forest.similar(X[:400], 3)
    assert (rows[:, 0] == torch.arange(400)).float().mean() > 0.98
    assert distances[:, 0].max() < 1e-5 and (distances.diff() >= 0).all()
    with pytest.raises(ValueError, match="kernel=True"):
        fitted(kind, False)[0].similar(X)


def test_contributions_add_up_and_name_the_columns_that_matter():
    X = torch.randn(300, 4, generator=torch.Generator().manual_seed(0))
    forest = HMLCForest(Hierarchy.flat(["a"]), 24, max_features=2)
    forest.fit(X, (X[:, 1:2] > 0) & (X[:, 3:] < 1), feature_names=list("pqrs"))
    rows = torch.tensor([[0.5, 1, 0, -1], [0.5, 1, 0, 2]])
    parts = forest.contributions(rows, "a", X[:32], samples=32)
    torch.testing.assert_close(parts.sum(1), forest(rows)[:, 0] - forest(X[:32]).mean())
    assert [next(iter(forest.by_column(values))) for values in (*parts, None)] == ["q", "s", "q"]
    assert parts[0, 1] > 0.2 > -0.2 > parts[1, 3]


@pytest.mark.parametrize("rows", [500, 4000])
def test_the_trees_stay_within_their_size(rows):
    X, Y = problem(rows)
    forest = HMLCForest(TREE, 300, max_features=3, max_megabytes=2).fit(X, Y)
    assert 1.5e6 < sum(part.nbytes for part in forest.state_dict().values()) < 2.2e6
    assert 20 < len(forest.roots) < 300


def test_a_file_is_far_smaller_than_the_forest_in_memory(tmp_path):
    forest = HMLCForest(TREE, 60).fit(*problem(2000))
    forest.save(tmp_path / "forest.safetensors")
    assert_same_forest(hmlc.load(tmp_path / "forest.safetensors"), forest)
    in_memory = sum(part.nbytes for part in forest.state_dict().values())
    assert (tmp_path / "forest.safetensors").stat().st_size < in_memory / 2
