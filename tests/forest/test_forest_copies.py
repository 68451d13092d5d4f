"""Copies of a row, and the rows of one group, stay on one side of every bag."""

import pytest
import torch
from forest_cases import NOMINAL, TREE, problem

from hmlc import Hierarchy, HMLCForest, metrics

TWO = Hierarchy.flat(["a", "b"])


def noise(rows, columns=6):
    generator = torch.Generator().manual_seed(0)
    return torch.randn(rows, columns, generator=generator), torch.rand(rows, 2, generator=generator) < 0.5


@pytest.mark.parametrize("sparse", [False, True])
def test_a_table_given_twice_grows_the_same_trees(device, sparse):
    X, Y = problem(200)
    twice = X.repeat(2, 1).to(device)
    once, both = (HMLCForest(TREE, 8, max_features=3, min_samples_leaf=3) for _ in "ab")
    held_out = once.cross_fit(X, Y, nominal=NOMINAL)
    doubled = both.cross_fit(twice.to_sparse() if sparse else twice, Y.repeat(2, 1), nominal=NOMINAL)
    assert torch.equal(both(X).cpu(), once(X))
    torch.testing.assert_close(doubled.cpu(), held_out.repeat(2, 1), equal_nan=True)
    assert both.oob_scores_ is None and not both.oob


@pytest.mark.parametrize("weighted", [False, True])
def test_near_copies_in_one_group_do_not_give_each_other_away(device, weighted):
    X, Y = noise(300)
    X, Y = (X.repeat(3, 1) + 0.01 * noise(900)[0].flip(0)).to(device), Y.repeat(3, 1)
    names, weights = [f"patient {row % 300}" for row in range(900)], X[:, 0].abs() + 1 if weighted else None
    forest = HMLCForest(TWO, 40)
    assert metrics.auc(Y, forest.cross_fit(X, Y, weights).cpu().nan_to_num(0.5)) > 0.9
    assert metrics.auc(
        Y, forest.cross_fit(X, Y, weights, groups=names).cpu().nan_to_num(0.5)
    ) == pytest.approx(0.5, abs=0.07)
    assert forest.permutation_importances(X, Y, weights, groups=names).abs().max() < 0.2
    with pytest.raises(ValueError, match="groups"):
        forest.permutation_importances(X, Y, weights)


def test_copies_join_their_groups():
    X, Y = noise(400)
    groups = torch.cat([torch.arange(400) // 2, 1000 + torch.arange(400) // 4])
    unseen = HMLCForest(TWO, 1).cross_fit(X.repeat(2, 1), Y.repeat(2, 1), groups=groups)[:, 0].isnan()
    assert torch.equal(unseen, unseen[:400:4].repeat_interleave(4).repeat(2)) and 0 < unseen.sum() < 800


def test_weights_count_within_a_group():
    first = torch.arange(400) % 2 == 0
    forest = HMLCForest(Hierarchy.flat(["a"]), 50)
    forest.fit(torch.zeros(400, 1), first[:, None], 0.1 + 0.2 * first, groups=torch.arange(400) // 4)
    assert forest([[0.0]]).item() == pytest.approx(0.75, abs=0.01)


@pytest.mark.parametrize("columns", [3, 7])
def test_rows_that_are_equal_by_chance_predict_each_other(columns):
    X = (noise(1200, columns)[0] > 0).float()
    Y = torch.stack([X.sum(1) % 2 == 0, X.sum(1) % 2 == 1], 1)
    assert metrics.auc(Y, HMLCForest(TWO, 30, max_features=None).cross_fit(X, Y).nan_to_num()) > 0.99


def test_a_common_case_with_various_labels_is_not_held_out_whole():
    X, Y = noise(400)
    X[:100], Y[:95] = 1, True
    assert HMLCForest(TWO, 30, max_features=None).cross_fit(X, Y)[:100].nanmean() > 0.9


@pytest.mark.parametrize(
    ("groups", "message"),
    [([1] * 20, "only one value"), ([1, 2], "groups has 2"), (torch.ones(20, 1), "each row")],
)
def test_unusable_groups_are_refused(groups, message):
    with pytest.raises(ValueError, match=message):
        HMLCForest(TWO).fit(*noise(20), groups=groups)
