"""Ranks grow the forest of one process, whether each has all the rows or they share them out."""

import pytest
import torch
from forest_cases import NOMINAL, TREE, assert_same_forest, problem

import hmlc
from hmlc import HMLCForest
from hmlc.forest import ensemble, training_rows

X, Y = problem(150)
RANKS = 3


def on_landmarks(X, Y, weights):
    """Fit a kernel member as for many rows."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hmlc.forest.kernel_member._OPERATIONS", 1)
        patch.setattr("hmlc.forest.kernel_member._FEWEST_LANDMARKS", 64)
        patch.setattr("hmlc.forest.kernel_ridge._ROWS_AT_ONCE", 32)
        forest = HMLCForest(TREE, 12, max_depth=1, kernel=True, calibrate=True).fit(X, Y, weights)
    assert len(forest.kernel_.coefficients) == 64
    return forest


def forests(rank=None):
    """Fit on a rank's rows, or on all. The second rank has none.

    Most trees are shallow, because the ranks wait for each other at every level.
    """
    rows = slice(None) if rank is None else slice(*[0, 40, 40, 150][rank : rank + 2])
    x, y, twice = X[rows], Y[rows], torch.arange(150)[rows] % 110
    seconds = torch.cat([x.double(), 1e9 + torch.arange(150.0).double()[rows, None]], 1)
    small = {"n_estimators": 16, "max_depth": 3, "min_samples_leaf": 6}
    return [
        HMLCForest(TREE, 5, max_features=4).fit(x, y, x[:, 0].abs(), nominal=NOMINAL),
        HMLCForest(TREE, 1, max_features=None).fit(x.to_sparse() if rank else x, y, nominal=NOMINAL),
        HMLCForest(TREE, 4, max_features=3, splitter="random", f_test=0.2).fit(x, y, nominal=NOMINAL),
        HMLCForest(TREE, 3, max_features=None).fit((x[:, [0, 0, 1, 1]] > 0.5).float().to_sparse(), y),
        HMLCForest(TREE, 2, max_depth=3).fit(x[:, :1], y),
        HMLCForest(TREE, 2, max_features=None, max_depth=4).fit(seconds, y),
        HMLCForest(TREE, 6, max_depth=3, oob=True).fit(X[twice], Y[twice]),
        HMLCForest.preset("accurate", TREE, **small).fit(x, y, nominal=NOMINAL),
        on_landmarks(x, y, twice % 25 > 0),
    ]


def grow_on_a_rank(rank, folder):
    torch.set_num_threads(1)
    meeting = f"file://{folder}/meeting"
    torch.distributed.init_process_group("gloo", init_method=meeting, rank=rank, world_size=RANKS)
    coded, code_data = [], ensemble.code_data
    ensemble.code_data = lambda features, *rest: coded.append(features.width) or code_data(features, *rest)
    with hmlc.across_ranks():
        copied = forests(rank)
        training_rows._MOST_COPIED = 0
        shared = forests(rank)
        for bad, message in (torch.inf, "infinity"), (0.5, "nominal column 0 of X holds 0.5"):
            with pytest.raises(ValueError, match=message):  # on every rank, though one alone has the value
                HMLCForest(TREE).fit([[bad if rank == 2 else 1.0]], Y[:1], nominal=[True])
    torch.save((copied, shared, coded), folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()


def test_ranks_grow_the_forest_of_one_process(tmp_path):
    alone = forests()
    torch.multiprocessing.spawn(grow_on_a_rank, (tmp_path,), nprocs=RANKS)
    for rank in range(RANKS):
        copied, shared, coded = torch.load(tmp_path / f"{rank}.pt", weights_only=False)
        assert coded[0] == 8 and coded[len(alone)] <= 4
        for forest, expected in zip(copied + shared, 2 * alone, strict=True):
            assert_same_forest(forest, expected)
            rounding = 1e-3 if forest.kernel else 0  # its regression is solved in float32
            torch.testing.assert_close(
                forest.oob_scores_, expected.oob_scores_, atol=0, rtol=0, equal_nan=True
            )
            if forest.n_features_in_ == 8:
                torch.testing.assert_close(forest(X), expected(X), atol=rounding, rtol=0)
