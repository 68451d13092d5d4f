"""One seed gives one forest: each twin against its definition, bit for bit."""

from copy import deepcopy

import pytest
import torch
from forest_cases import NOMINAL, TREE, assert_same_forest, problem

from hmlc import Hierarchy, HMLCForest, use_backend
from hmlc.forest import codes, ensemble
from hmlc.forest.csr import Matrix

CASES = {
    "dense": ({}, False, False),
    "sparse": ({"min_samples_leaf": 3}, True, False),
    "random": ({"splitter": "random"}, False, False),
    "weighted": ({"bootstrap": False, "oob": False, "n_estimators": 1}, True, True),
}


@pytest.mark.parametrize("case", CASES)
def test_every_back_end_grows_the_same_forest(backend, case):
    settings, sparse, weighted = CASES[case]
    rows, depth = (1500, None) if backend.type == "cuda" else (70, 3)
    settings = {"n_estimators": 2, "max_features": 3, "max_depth": depth, "oob": True} | settings
    X, Y = problem(rows)
    weights = X[:, 0].abs() * (X[:, 0] > -1) if weighted else None
    unseen = torch.cat([problem(9, seed=1)[0], torch.full((3, 8), 1.5), torch.full((1, 8), -torch.inf)])
    with use_backend("torch"):
        defined = HMLCForest(TREE, **settings).fit(X, Y, weights, nominal=NOMINAL)
        expected = defined(unseen)
    X, unseen = (part.to(backend).to_sparse() if sparse else part.to(backend) for part in (X, unseen))
    forest = HMLCForest(TREE, **settings).fit(X, Y, weights, nominal=NOMINAL)
    assert len(forest.splits) > 3
    assert_same_forest(forest, defined)
    assert torch.equal(forest(unseen).cpu(), expected)
    torch.testing.assert_close(
        forest.oob_scores_, defined.oob_scores_, rtol=0, atol=0, equal_nan=True, check_device=False
    )


@pytest.mark.parametrize("seed", range(8))
def test_deep_trees_on_many_rows_match_the_definition(device, seed):
    hierarchy = Hierarchy.flat(map(str, range(300 if seed == 3 else 60))) if seed % 4 == 3 else TREE
    X, Y = problem(150 + 130 * seed, seed, hierarchy, missing=0.15 * (seed % 3))
    settings = {"max_features": 1 + seed, "min_samples_leaf": 1 + seed % 2, "random_state": seed}
    settings |= {"splitter": "random" if seed in (2, 5) else "best"}
    with use_backend("torch"):
        defined = HMLCForest(hierarchy, 2, **settings).fit(X, Y, nominal=NOMINAL)
    given = X.to(device).to_sparse() if seed % 2 else X.to(device)
    assert_same_forest(HMLCForest(hierarchy, 2, **settings).fit(given, Y, nominal=NOMINAL), defined)


@pytest.mark.parametrize("labels", [3, 28, 150])
@pytest.mark.parametrize("sparse", [False, True])
def test_columns_of_few_values_and_every_number_of_labels_match_the_definition(labels, sparse):
    generator = torch.Generator().manual_seed(labels)
    X = torch.randn(60, 40, generator=generator)
    Y = (torch.rand(30, labels, generator=generator) < 0.3).repeat(2, 1)
    X[:, 4:] = (X[:, 4:] * torch.arange(1, 37) / 6).round()
    X[:, ::3][X[:, ::3] > 1.5] = torch.nan
    forest = HMLCForest(Hierarchy.flat(map(str, range(labels))), 1, max_features=30, w0=1)
    with use_backend("torch"):
        defined = deepcopy(forest.fit(X, Y))
    assert_same_forest(forest.fit(X.to_sparse() if sparse else X, Y), defined)


@pytest.mark.parametrize("sparse", [False, True])
def test_few_values_and_weighted_rows_match_the_definition(sparse):
    """Codes on both sides of 0, missing values, and labels that all rows hold or one alone."""
    generator = torch.Generator().manual_seed(0)
    X = (torch.randn(600, 6, generator=generator) * torch.arange(1, 7) / 2).round()
    X[:, 4:] *= torch.rand(600, 2, generator=generator) < 0.5
    X = torch.cat([X, torch.zeros(600, 30 * sparse).index_fill_(0, torch.tensor(0), 1)], 1)
    Y = torch.cat([X[:, :6] + torch.randn(600, 6, generator=generator) > 0, torch.eye(600, 9).bool()], 1)
    X[:, ::2][X[:, ::2] == 1], Y[:, -1] = torch.nan, True
    weights = torch.rand(600, generator=generator)
    labels = Hierarchy.flat(map(str, range(15)))
    forest = HMLCForest(labels, 1, max_features=None, min_samples_leaf=12, bootstrap=False)
    with use_backend("torch"):
        defined = deepcopy(forest.fit(X, Y, weights))
    assert_same_forest(forest.fit(X, Y, weights), defined)


def _odd_problem(seed):
    """A table whose size, values, gaps, zeros, weights and twin labels all follow from the seed."""
    generator = torch.Generator().manual_seed(seed)

    def pick(*options):
        return options[torch.randint(len(options), (), generator=generator)]

    rows, columns, labels = pick(9, 70, 300), pick(3, 20, 280), pick(2, 12, 90)
    X = (torch.randn(rows, columns, generator=generator) * pick(1, 4, 30, 1000)).round()
    X *= torch.rand(X.shape, generator=generator) < pick(1, 0.5, 0.08)
    if seed % 3:
        X[torch.rand(X.shape, generator=generator) < pick(0, 0.02, 0.3)] = torch.nan
    else:  # binary columns, of either sign
        X = (
            (X > 0)
            * torch.randn(columns, generator=generator)
            * (torch.rand(X.shape, generator=generator) < 0.3)
        )
    Y = (torch.rand(rows, labels, generator=generator) < pick(0.03, 0.4))[:, torch.arange(labels) * 2 // 3]
    weights = torch.randint(1, pick(2, 4, 33, 60), (rows,), generator=generator).float()
    settings = {"splitter": pick("best", "best", "random"), "min_samples_leaf": pick(1, 1, 4), "max_depth": 7}
    settings |= {"max_features": pick(None, 0.3), "bootstrap": pick(False, True)}
    return (
        HMLCForest(Hierarchy.flat(map(str, range(labels))), 1, **settings),
        pick(X, X.to_sparse()),
        Y,
        weights,
    )


@pytest.mark.parametrize("seed", range(24))
def test_bitsets_and_sweeps_match_the_definition(seed):
    forest, *examples = _odd_problem(seed)
    with use_backend("torch"):
        defined = deepcopy(forest.fit(*examples))
    assert_same_forest(forest.fit(*examples), defined)


@pytest.mark.parametrize("splitter", ["best", "random"])
def test_large_nodes_and_many_labels_match_the_definition(splitter):
    """Several passes of the radix sort, and sides whose counters are cleared one by one."""
    generator = torch.Generator().manual_seed(0)
    X = torch.randn(9000, 30, generator=generator)
    X[:, 2:] *= torch.rand(9000, 28, generator=generator) < 0.0005
    Y = torch.rand(9000, 400, generator=generator) < 0.005
    labels = Hierarchy.flat(map(str, range(400)))
    forest = HMLCForest(labels, 1, max_features=None, max_depth=2, bootstrap=False, splitter=splitter)
    with use_backend("torch"):
        defined = deepcopy(forest.fit(X, Y))
    assert_same_forest(forest.fit(X, Y), defined)


def test_a_column_is_ranked_from_zero_in_either_precision():
    nan, tiny = torch.nan, 1e-45
    columns = [[0, -0.0, 0], [nan, -nan, nan], [2, 2, 2], [2, nan, 2], [-1, -1, -3], [tiny, -tiny, 5]]
    for dtype in torch.float32, torch.float64:
        ranks, facts = codes.rank_columns(Matrix.dense(torch.tensor(columns, dtype=dtype).T))
        gap = codes.MISSING
        assert ranks.T.tolist() == [[0, 0, 0], [gap] * 3, [1, 1, 1], [1, gap, 1], [-1, -1, -2], [1, -1, 2]]
        assert facts.ranges.tolist() == [[0, 0], [0, 0], [0, 1], [0, 1], [-2, 0], [-1, 2]]
        assert facts.varying.tolist() == [False, False, False, True, True, True]


def test_the_accurate_preset_is_the_same_everywhere(device):
    X, Y = problem(200)
    forests = [
        HMLCForest.preset("accurate", TREE, n_estimators=16, max_depth=3, splitter="best") for _ in "ab"
    ]
    with use_backend("torch"):
        defined = forests[0].fit(X, Y, nominal=NOMINAL)
    forest = forests[1].fit(X.to(device).to_sparse(), Y, nominal=NOMINAL)
    assert forest.projection_weights.any()
    assert_same_forest(forest, defined)
    torch.testing.assert_close(forest(X).cpu(), defined(X), rtol=0, atol=1e-3)


@pytest.mark.parametrize("sparse", [False, True])
def test_ranking_columns_in_pieces_does_not_change_the_forest(monkeypatch, sparse):
    X, Y = problem(100)
    whole = HMLCForest(TREE, 3, max_features=4).fit(X, Y)
    monkeypatch.setattr(codes, "piece_bytes", lambda device: 5000)
    assert_same_forest(HMLCForest(TREE, 3, max_features=4).fit(X.to_sparse() if sparse else X, Y), whole)


def test_threads_do_not_change_the_forest():
    X, Y = problem(3000)
    forests, before = [], torch.get_num_threads()
    try:
        for threads in 1, 3:
            torch.set_num_threads(threads)
            forests.append(HMLCForest(TREE, 12, max_features=4).fit(X, Y, nominal=NOMINAL))
    finally:
        torch.set_num_threads(before)
    assert_same_forest(*forests)


@pytest.mark.parametrize("name", ["torch", "auto"])
def test_little_memory_does_not_change_the_forest(monkeypatch, device, name):
    X, Y = problem(150)
    forest = HMLCForest(TREE, 3, max_features=5, max_depth=5)
    whole = HMLCForest(TREE, 3, max_features=5, max_depth=5).fit(X, Y, nominal=NOMINAL)
    monkeypatch.setattr(ensemble, "_budget", lambda device: 150)
    with use_backend(name):
        assert_same_forest(forest.fit(X.to(device), Y, nominal=NOMINAL), whole)


def test_running_out_of_memory_leads_to_smaller_batches(monkeypatch):
    X, Y = problem(2000)
    whole, grow, batches = HMLCForest(TREE, 400, max_depth=2).fit(X, Y), ensemble.grow, []

    def cramped(table, weights, *others):
        batches.append(len(weights))
        if len(weights) > 100:
            raise torch.OutOfMemoryError
        return grow(table, weights, *others)

    monkeypatch.setattr(ensemble, "grow", cramped)
    assert_same_forest(HMLCForest(TREE, 400, max_depth=2).fit(X, Y), whole)
    assert batches[0] == 400
