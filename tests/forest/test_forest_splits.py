"""Single trees against searches that share no code with them."""

import itertools

import numpy as np
import pytest
import scipy.stats
import torch
from forest_cases import GRAPH, NOMINAL, TREE, problem
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.tree import DecisionTreeRegressor

from hmlc import Hierarchy, HMLCForest, use_backend

TWO = Hierarchy.flat(["a", "b"])


def single_tree(hierarchy, **settings):
    return HMLCForest(hierarchy, 1, max_features=None, bootstrap=False, **settings)


def squares(Y, weights, label_weights):
    mean = np.average(Y, axis=0, weights=weights)
    return (weights[:, None] * label_weights * (Y - mean) ** 2).sum()


def numeric_sides(x):
    for threshold in np.unique(x[~np.isnan(x)]):
        yield x <= threshold
        yield (x <= threshold) | np.isnan(x)


def greedy_sides(x, gain):
    """Every set that greedy growth can pass through, following all ties, and whether there was no tie."""
    x = np.nan_to_num(x, nan=-1)
    values, sets, sides, clear = set(x), [frozenset()], [], True
    for _ in range(len(values) - 1):
        grown = set()
        for chosen in sets:
            gains = {value: gain(np.isin(x, [*chosen, value])) for value in values - chosen}
            grown |= {chosen | {value} for value in gains if gains[value] > max(gains.values()) - 1e-9}
        sets, clear = grown, clear and len(grown) == 1
        sides += [np.isin(x, list(chosen)) for chosen in sets]
    return sides, clear


def goes_left(forest, split, X):
    column, left, _, missing, subset = forest.splits[split].tolist()
    x = X[:, column]
    if subset < 0:
        return np.where(np.isnan(x), missing == left, x <= forest.split_thresholds[split].item())
    return np.isin(x, np.flatnonzero(np.unpackbits(forest.subsets[subset].numpy(), bitorder="little")))


@settings(max_examples=25)
@given(
    seed=st.integers(0, 10_000),
    rows=st.integers(2, 28),
    hierarchy=st.sampled_from([TREE, GRAPH]),
    aggregate=st.sampled_from(["mean", "sum", "min", "max"]),
    min_leaf=st.integers(1, 3),
    missing=st.sampled_from([0, 0.2]),
    weighted=st.booleans(),
)
def test_each_node_has_the_split_of_a_brute_force_search(
    seed, rows, hierarchy, aggregate, min_leaf, missing, weighted
):
    X, Y = (part.numpy() for part in problem(rows, seed, hierarchy, missing))
    X[:, 3] %= 5
    weights = np.random.default_rng(seed).integers(1, 5 if weighted else 2, rows)
    forest = single_tree(hierarchy, min_samples_leaf=min_leaf, aggregate=aggregate).fit(
        X, Y, weights, nominal=NOMINAL
    )
    label_weights, scores = hierarchy.weights(0.75, aggregate).numpy(), forest(X).numpy()

    def visit(link, here):
        def gain(side):
            parts = (here, here[side], here[~side])
            whole, *sides = (squares(Y[part], weights[part], label_weights) for part in parts)
            return whole - sum(sides)

        def gains(sides):
            return [gain(side) for side in sides if min(side.sum(), (~side).sum()) >= min_leaf]

        sure = [0, *gains(itertools.chain(*map(numeric_sides, X[here].T[~NOMINAL.numpy()])))]
        possible = list(sure)
        for x in X[here].T[NOMINAL.numpy()]:
            sides, clear = greedy_sides(x, gain)
            possible += gains(sides)
            sure += gains(sides) * clear
        if link < 0:
            assert max(sure) < 1e-6
            mean = np.average(Y[here], axis=0, weights=weights[here])
            np.testing.assert_allclose(scores[here], np.broadcast_to(mean, scores[here].shape), atol=1e-6)
            return
        left = goes_left(forest, link, X[here])
        assert min(left.sum(), (~left).sum()) >= min_leaf
        assert max(*sure, 2e-6) - 1e-6 < gain(left) < max(possible) + 1e-6
        visit(forest.splits[link, 1].item(), here[left])
        visit(forest.splits[link, 2].item(), here[~left])

    visit(forest.roots.item(), np.arange(rows))


@pytest.mark.parametrize("weighted", [False, True])
def test_a_tree_equals_that_of_scikit_learn(weighted):
    X, Y = problem(1500)
    X, unseen = X[:, :3].nan_to_num(), problem(300, seed=1)[0][:, :3].nan_to_num()
    weights = np.random.default_rng(0).uniform(0.1, 3, len(X)) if weighted else None
    scale = TREE.weights().sqrt().numpy()
    theirs = DecisionTreeRegressor(max_depth=4, min_samples_leaf=30).fit(X, Y.numpy() * scale, weights)
    ours = single_tree(TREE, max_depth=4, min_samples_leaf=30).fit(X, Y, weights)
    np.testing.assert_allclose(ours(unseen), theirs.predict(unseen) / scale, atol=2e-4)
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-3)


def test_the_f_test_accepts_what_analysis_of_variance_does():
    x = np.repeat([0.0, 1.0], 20)
    y = np.arange(40) % 20 < np.where(x, 13, 7)
    chance = scipy.stats.f_oneway(y[:20] * 1.0, y[20:] * 1.0).pvalue
    fitted = [
        single_tree(TWO, f_test=level).fit(x[:, None], np.stack([y, ~y], 1))
        for level in (chance * 0.99, chance * 1.01)
    ]
    assert [len(tree.splits) for tree in fitted] == [0, 1]


@pytest.mark.parametrize("nominal", [False, True])
@pytest.mark.parametrize("larger", [0, 1])
def test_what_a_split_has_not_seen_goes_to_its_larger_side(nominal, larger):
    x = torch.tensor([0, 1, larger])
    tree = single_tree(TWO).fit(x[:, None] * 2, torch.eye(2)[x], nominal=[nominal])
    strange = [torch.nan, 1, 7, 5000, -2, 0.5, 2.5] if nominal else [torch.nan]
    assert tree(torch.tensor(strange)[:, None]).argmax(1).tolist() == [larger] * len(strange)


def test_being_missing_is_a_split_of_its_own():
    tree = single_tree(TWO).fit([[torch.nan], [-1.0], [0.0], [2.0]], [["a"], ["b"], ["b"], ["b"]])
    assert len(tree.splits) == 1
    assert tree([[torch.nan], [-1e30], [1e30]]).argmax(1).tolist() == [0, 1, 1]


def test_neighbouring_and_extreme_floats_are_told_apart():
    one, most = np.float32(1), np.finfo(np.float32).max
    x = np.array([-most, -1e-45, 0, 1e-45, np.nextafter(one, 0), one, np.nextafter(one, 2), most], np.float32)
    Y = torch.eye(2)[torch.arange(8) % 2]
    for splitter in "best", "random":
        assert torch.equal(single_tree(TWO, splitter=splitter).fit(x[:, None], Y)(x[:, None]), Y)


def test_random_thresholds_are_uniform_over_the_range():
    x = torch.tensor([-2.0, -1.5, 0.0, 0.1, 6.0])
    forest = HMLCForest(
        Hierarchy.flat(list("abcde")),
        20_000,
        splitter="random",
        bootstrap=False,
        max_depth=1,
    )
    thresholds = forest.fit(x[:, None], torch.eye(5)).split_thresholds
    assert scipy.stats.kstest(thresholds, "uniform", (-2, 8)).pvalue > 0.01


@pytest.mark.parametrize(
    ("max_features", "tried"), [(0.1, 4), ("sqrt", 6), ("log2", 6), (20, 20), (None, 40)]
)
def test_a_node_tries_the_stated_share_of_columns(max_features, tried):
    X = torch.tensor([[0.0], [1.0], [0.0], [1.0]]).repeat(1, 40)
    X[:, 17] = torch.tensor([0, 0, 1, 1])
    forest = HMLCForest(TWO, 4000, max_features=max_features, bootstrap=False).fit(
        X, torch.eye(2)[[0, 0, 1, 1]]
    )
    assert len(forest.splits) / 4000 == pytest.approx(tried / 40, abs=0.02)


@pytest.mark.parametrize("sparse", [False, True])
def test_constant_columns_change_nothing(backend, sparse):
    X, Y = problem(20)
    padded = torch.cat([torch.tensor([0, 3, torch.nan]).repeat(20, 5), X], 1).to(backend)
    forests = [HMLCForest(TREE, 1, max_features=0.3, max_depth=2) for _ in "ab"]
    assert len(forests[0].fit(padded.to_sparse() if sparse else padded, Y).splits) > 1
    with use_backend("torch"):
        assert torch.equal(forests[0](padded).cpu(), forests[1].fit(X, Y)(X))
