"""The forms that X, Y and the weights may take, and the errors for those that they may not."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from forest_cases import NOMINAL, TREE, assert_same_forest, problem

import hmlc
from hmlc import Hierarchy, HMLCForest, LabelRules
from hmlc.forest.frames import Schema
from hmlc.forest.validation import feature_matrix
from pcanet_torch._core.backend import compiler_for

X, Y = problem(120)


def fit(X=X, Y=Y, *weights, **given):
    return HMLCForest(TREE, 4, max_features=4).fit(X, Y, *weights, **given)


def scrambled(dense):
    """Compressed rows with falling columns, each value in two halves, and stored zeros."""
    columns = np.tile(np.arange(dense.shape[1])[::-1], 2 * len(dense))
    values = np.tile(dense.numpy()[:, ::-1] / 2, 2).ravel()
    return scipy.sparse.csr_array(
        (values, columns, np.arange(len(dense) + 1) * 2 * dense.shape[1]), dense.shape
    )


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize(
    "form",
    [
        lambda X: X.double().numpy(),
        lambda X: X.T.contiguous().T,
        lambda X: X.repeat_interleave(2, 1)[:, ::2],
        lambda X: X.clone().requires_grad_(),
        lambda X: X.tolist(),
        lambda X: X.to_sparse_csr(),
        lambda X: X.to_sparse_csc(),
        lambda X: scipy.sparse.csc_matrix(X.numpy()),
        lambda X: scipy.sparse.coo_array(X.numpy()),
        lambda X: np.ma.array(X.nan_to_num(7).numpy(), mask=X.isnan().numpy()),
        scrambled,
    ],
)
def test_every_form_of_features_gives_the_same_forest_and_scores(form):
    forest = fit(form(X), nominal=NOMINAL)
    assert_same_forest(forest, fit(nominal=NOMINAL))
    assert torch.equal(forest(form(X)), forest(X))


def test_every_form_of_labels_gives_the_same_forest():
    for labels in (
        TREE.decode(Y, most_specific=True),
        Y.numpy().astype(int),
        scipy.sparse.csr_array(Y.numpy()),
    ):
        assert_same_forest(fit(X, labels), fit())


def test_a_million_sparse_columns_are_never_made_dense():
    rows = np.arange(20_000)
    wide = scipy.sparse.csr_array((np.ones(len(rows)), (rows, rows % 2 * 999_999)), (len(rows), 1_000_000))
    labels = [["d"] if row % 2 else ["a0"] for row in rows]
    forest = HMLCForest(TREE, 2, max_features=None).fit(wide, labels)
    assert TREE.decode(forest.predict(wide)[:2]) == [["a0"], ["d"]]


def test_data_frames_are_matched_by_name_also_after_loading(tmp_path):
    frame = pd.DataFrame(X.numpy(), columns=list("abcdefgh"))
    frame["d"] = frame["d"].map(lambda code: None if code != code else f"v{int(code):02}")
    frame["e"] = frame["e"].astype("category")
    frame["b"] = frame["b"].astype(object)
    frame["f"] = frame["f"].astype("Int8")
    fit(frame).save(tmp_path / "forest.safetensors")
    forest = hmlc.load(tmp_path / "forest.safetensors")
    expected = fit(nominal=NOMINAL)(X)
    assert torch.equal(forest(frame[list("hgfedcba")].assign(other="x")), expected)
    assert torch.equal(forest(frame[:1]), expected[:1])
    with pytest.warns(UserWarning, match="unknown values"):
        assert torch.equal(forest(frame.assign(d="new")), forest(frame.assign(d=None)))
    with pytest.raises(ValueError, match="lacks the column 'c'"):
        forest(frame.drop(columns="c"))
    with pytest.raises(TypeError, match="column 'a' of X is not numeric"):
        forest(frame.assign(a="text"))


@pytest.mark.parametrize("number", [float, Decimal])
def test_objects_that_are_numbers_make_a_numeric_column(number):
    frame = pd.DataFrame({"a": [pd.NA, *map(number, X[1:, 0].tolist())]}, dtype=object)
    plain = X[:, :1].index_fill(0, torch.tensor(0), torch.nan)
    assert torch.equal(fit(frame)(frame), fit(plain)(plain))


def test_numbers_and_text_are_not_taken_for_each_other():
    frame = pd.DataFrame({"a": ["?", *map(str, X[1:, 0].tolist())]})
    with pytest.raises(TypeError, match=r"column 'a' of X holds numbers as text beside '\?'"):
        fit(frame)
    assert len(fit(frame.astype("category")).categories[0]) == len(X)
    with pytest.raises(TypeError, match="column 'a' of X holds numbers, but"):
        fit(pd.DataFrame({"a": np.arange(len(X)) % 2}), categories=[["no", "yes"]])


def test_feature_names_pick_the_columns_of_a_frame():
    frame = pd.DataFrame({"a": np.where(X[:, 0] > 0, "p", "q"), "b": np.where(X[:, 1] > 0, "r", "s")})
    assert_same_forest(fit(frame, feature_names=["b", "a"]), fit(frame[["b", "a"]]))


def test_a_frame_of_sparse_columns_stays_sparse():
    frame = pd.get_dummies(np.arange(len(X)) % 9, sparse=True)
    assert len(feature_matrix(frame, Schema()).cells) == len(X)
    assert_same_forest(fit(frame), fit(frame.sparse.to_dense()))
    gaps = pd.DataFrame(X.numpy()).astype(pd.SparseDtype(float, np.nan))
    assert torch.equal(fit(gaps)(gaps), fit()(X))


def test_weights_that_balance_millions_of_rows_do_so():
    rare = np.arange(3_000_000) % 50 == 0
    tree = HMLCForest(Hierarchy.flat(["a"]), 1, bootstrap=False)
    tree.fit(np.zeros((len(rare), 1), np.float32), rare[:, None], np.where(rare, 0.98, 0.02))
    assert tree([[0.0]]).item() == pytest.approx(0.5, abs=0.03)


def test_whole_weights_are_repeated_rows():
    weights = torch.arange(len(X)) % 3
    trees = [HMLCForest(TREE, 1, max_features=None, bootstrap=False) for _ in "ab"]
    trees[0].fit(X, Y, weights)
    trees[1].fit(X.repeat_interleave(weights, 0), Y.repeat_interleave(weights, 0))
    assert torch.equal(trees[0](X), trees[1](X))


def test_rows_of_weight_zero_change_nothing():
    kept = torch.arange(len(X)) % 3 > 0
    forests = [HMLCForest.preset("accurate", TREE, n_estimators=16) for _ in "ab"]
    forests[0].fit(X, Y, kept), forests[1].fit(X[kept], Y[kept])
    assert torch.equal(forests[0](X), forests[1](X))
    assert torch.equal(forests[0].thresholds_, forests[1].thresholds_)


@pytest.mark.parametrize("bootstrap", [False, True])
@pytest.mark.parametrize("scale", [1e-30, 1, 1e308])
def test_weights_count_at_any_scale(bootstrap, scale):
    first = np.arange(400) % 2 == 0
    forest = HMLCForest(Hierarchy.flat(["a"]), 50, bootstrap=bootstrap)
    forest.fit(np.zeros((400, 1)), first[:, None], np.where(first, 0.3, 0.1) * scale)
    assert forest([[0.0]]).item() == pytest.approx(0.75, abs=0.01)


@pytest.mark.parametrize("preset", ["paper", "accurate"])
@pytest.mark.parametrize(
    ("features", "labels"),
    [
        (X[:1], Y[:1]),
        (X[:2], Y[:2]),
        (X * 0, Y),
        (X * torch.nan, Y),
        (X, Y & False),
        (X, Y | True),
        (X[:, :1], Y),
    ],
)
def test_degenerate_data_gives_finite_scores(backend, preset, features, labels):
    if backend.type == "cpu" and compiler_for(backend) != "numba":
        features, labels, preset = features[:6], labels[:6], "paper"
    forest = HMLCForest.preset(preset, TREE, n_estimators=2).fit(features.to(backend), labels)
    scores = forest(features[:2]).cpu()
    assert ((scores >= 0) & (scores <= 1)).all()
    assert not scores[:, ~labels.any(0)].any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit(X[0]), r"shape \(rows, columns\)"),
        (lambda: fit(X[:5]), "5 rows but Y has 120"),
        (lambda: fit(X[:0], Y[:0]), "X has 0 rows"),
        (lambda: fit(X[:, :0]), "X has 0 columns"),
        (lambda: fit(X.nan_to_num(torch.inf)), "infinity"),
        (lambda: fit(X.double() * 1e300), "too large for float32"),
        (lambda: fit(X[:1], [["nothing"]]), "unknown label 'nothing'"),
        (lambda: fit(X, Y, -torch.ones(120)), "not negative"),
        (lambda: fit(X, Y, torch.zeros(120)), "not all zero"),
        (lambda: fit(X, Y, torch.ones(3)), r"shape \(120,\)"),
        (lambda: fit(nominal=[3, 4]), "one bool for each of the 8 columns"),
        (lambda: fit(nominal=~NOMINAL), "nominal column 0 of X holds"),
        (lambda: fit((X * 1024).to_sparse(), nominal=NOMINAL), "limit of 1024"),
        (lambda: HMLCForest(TREE, projections=True).fit(X.abs() * 1e15, Y, nominal=NOMINAL), "limit of 1024"),
        (lambda: fit(pd.DataFrame(X.numpy()), categories=[None]), "categories has 1 entries"),
        (lambda: fit(feature_names=["a"]), "feature_names has 1 entries"),
        (lambda: fit()(X[:, :3]), "3 columns, but the forest was fitted on 8"),
        (lambda: fit(scipy.sparse.csr_array((120, 2**24 + 1))), "takes from 1 to 16,777,216"),
        (lambda: fit(torch.zeros(1, 1).expand(2**24, 1), []), "takes from 1 to 16,777,215"),
        (lambda: fit(scipy.sparse.csr_array(([1.0], [9], [0, 1]), (1, 8)), Y[:1]), "not a valid sparse"),
        (lambda: HMLCForest(TREE, projections=True).fit(torch.zeros(120, 2049), Y), "limit for projections"),
        (lambda: HMLCForest(TREE, 0), "n_estimators must be"),
        (lambda: HMLCForest(TREE, max_features=1.5), "max_features must be"),
        (lambda: HMLCForest(TREE, min_samples_leaf=[1, 0]), "min_samples_leaf must be"),
        (lambda: HMLCForest(TREE, bootstrap=False, oob=True), "set bootstrap=True"),
        (lambda: HMLCForest(TREE, bootstrap=False, splitter=["best", "random"]), "set bootstrap=True"),
        (lambda: HMLCForest(TREE, rules=LabelRules([["d", "e"]])), "unknown label 'e'"),
        (lambda: HMLCForest.preset("best", TREE), "unknown preset 'best'"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_an_unfitted_forest_says_so_and_a_failed_fit_keeps_the_old_one():
    with pytest.raises(RuntimeError, match="not fitted"):
        HMLCForest(TREE)(X)
    forest = fit()
    with pytest.raises(ValueError, match="nominal column"):
        forest.fit(X[:, :2], Y, nominal=[True, True])
    assert_same_forest(forest, fit())
