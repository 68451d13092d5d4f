"""What a forest offers beyond its trees: out-of-bag scores, choices made on them, importances and rules."""

import pytest
import torch
from forest_cases import GRAPH, NOMINAL, TREE, problem

from hmlc import Hierarchy, HMLCForest, LabelRules, metrics, read_arff
from hmlc.forest import calibration, draws, predict

TWO = Hierarchy.flat(["a", "b"])


@pytest.mark.parametrize("preset", ["paper", "accurate"])
@pytest.mark.parametrize("hierarchy", [TREE, GRAPH])
def test_no_child_outscores_its_parent_and_batches_do_not_matter(monkeypatch, device, preset, hierarchy):
    X, Y = problem(500, hierarchy=hierarchy)
    forest = HMLCForest.preset(preset, hierarchy, n_estimators=24).fit(
        X[:300].to(device), Y[:300], nominal=NOMINAL
    )
    scores = forest(X)
    parents, children = torch.tensor(hierarchy.edges).T
    assert (scores[:, children] <= scores[:, parents]).all()
    assert metrics.auc(Y[300:], scores[300:].cpu(), "micro") > 0.75
    monkeypatch.setattr(predict, "piece_bytes", lambda device: 8 * 1000)
    rounding = 1e-5 * forest.kernel
    torch.testing.assert_close(forest(X.flip(0).to_sparse()).flip(0), scores, rtol=0, atol=rounding)
    assert forest(X[:0]).shape == forest.predict(X[:0]).shape == (0, len(hierarchy))


def test_a_bootstrap_draws_as_many_rows_as_there_are_and_misses_a_third():
    counts = draws.bootstrap_counts(3, torch.arange(200), torch.ones(500, dtype=torch.int64))
    assert (counts.sum(1) == 500).all()
    assert (counts == 0).float().mean() == pytest.approx(0.368, abs=0.005)
    assert counts.float().corrcoef().triu(1).abs().max() < 0.25


def test_seeds_differ():
    X, Y = problem(100)
    scores = [HMLCForest(TREE, 3, random_state=seed).fit(X, Y)(X) for seed in (0, 1, 2**32, None, None)]
    assert len(torch.stack(scores).unique(dim=0)) == 5


@pytest.mark.parametrize("projections", [False, True])
def test_out_of_bag_scores_have_not_seen_their_labels(projections):
    generator = torch.Generator().manual_seed(0)
    X, Y = torch.randn(400, 150, generator=generator), torch.rand(400, 2, generator=generator) < 0.5
    forest = HMLCForest(TWO, 64, oob=True, projections=projections).fit(X, Y)
    assert metrics.auc(Y, forest(X)) > 0.95
    assert metrics.auc(Y, forest.oob_scores_) == pytest.approx(0.5, abs=0.07)


def test_one_tree_leaves_its_own_rows_without_out_of_bag_scores():
    X, Y = problem(300)
    forest = HMLCForest(TREE, 1, oob=True).fit(X, Y)
    unseen = ~forest.oob_scores_.isnan().any(1)
    assert unseen.sum() == 300 - forest.leaf_rows.sum()
    assert torch.equal(forest.oob_scores_[unseen], forest(X)[unseen])


def test_the_blend_takes_up_projections_where_they_help():
    X = torch.randn(1500, 30, generator=torch.Generator().manual_seed(0))
    Y = torch.stack([X.sum(1) > 0, X[:, ::2].sum(1) > X[:, 1::2].sum(1)], 1)
    plain, blend = (HMLCForest(TWO, 48, projections=p).fit(X[:700], Y[:700]) for p in (False, [False, True]))
    assert len(blend.roots) == 48
    assert metrics.auc(Y[700:], plain(X[700:])) < 0.94 < 0.98 < metrics.auc(Y[700:], blend(X[700:]))


@pytest.mark.parametrize(("classes", "each"), [(2, 1), (4, 1), (3, 5), (3, 7)])
@pytest.mark.parametrize("seed", range(3))
def test_the_accurate_preset_learns_from_a_few_rows(classes, each, seed):
    Y = torch.eye(classes).repeat(each, 1)
    X = Y.repeat(1, 3) + 0.05 * torch.randn(
        len(Y), 3 * classes, generator=torch.Generator().manual_seed(seed)
    )
    forest = HMLCForest.preset("accurate", Hierarchy.flat("abcd"[i] for i in range(classes))).fit(X, Y)
    assert torch.equal(forest.predict(X), Y.bool())


def test_calibration_lowers_the_error_on_new_rows():
    X, Y = problem(2500, missing=0)
    plain, fitted = (
        HMLCForest(TREE, 40, min_samples_leaf=20, calibrate=c).fit(X[:1000], Y[:1000]) for c in (False, True)
    )
    errors = [(forest(X[1000:]) - Y[1000:].float()).square().mean() for forest in (plain, fitted)]
    assert errors[1] < 0.95 * errors[0]


def test_calibration_recovers_from_scores_that_are_sure_and_wrong():
    truth = torch.rand(3000, 2, generator=torch.Generator().manual_seed(0)) < 0.3
    scores, frequencies = (
        calibration.Evidence(torch.ones(3000, 2), torch.ones(3000, 2)),
        torch.full((2,), 0.3),
    )
    weights = calibration.fit_calibration(truth, scores, frequencies, None)
    assert calibration.calibrate(scores, frequencies, weights, None)[0].tolist() == pytest.approx(
        [0.3] * 2, abs=0.02
    )


@pytest.mark.parametrize("thresholds", ["global", "per_label"])
def test_chosen_thresholds_beat_one_half_on_new_rows(thresholds):
    X, Y = problem(2000)
    forest = HMLCForest(TREE, 40, min_samples_leaf=10, thresholds=thresholds).fit(X[:1000], Y[:1000])

    def f1(chosen):
        return 2 * (chosen & Y[1000:]).sum() / (chosen.sum() + Y[1000:].sum())

    assert f1(forest.predict(X[1000:])) > f1(forest.predict(X[1000:], 0.5)) + 0.02
    assert (len(forest.thresholds_.unique()) > 1) == (thresholds == "per_label")


def test_rules_are_settled_in_predict():
    hierarchy = Hierarchy.flat(["in", "out", "nowhere"])
    rules = LabelRules(exclusive=[["in", "out"]], none_of={"nowhere": ["in", "out"]})
    labels = [["in", "out"], ["in"], [], []]
    forest = HMLCForest(hierarchy, 1, bootstrap=False, rules=rules).fit([[0.0], [0.0], [1.0], [1.0]], labels)
    assert hierarchy.decode(forest.predict([[0.0], [1.0]])) == [["in"], ["nowhere"]]


@pytest.mark.parametrize("projections", [False, True])
def test_importances_find_the_columns_that_matter(device, projections):
    X = torch.randn(600, 6, generator=torch.Generator().manual_seed(0)).to(device)
    Y = X[:, [1, 4]] > 0
    forest = HMLCForest(TWO, 32, max_features=3, projections=projections).fit(X, Y)
    assert forest.feature_importances_.sum().item() == pytest.approx(1)
    for importances in forest.feature_importances_, forest.permutation_importances(X, Y):
        assert importances[[1, 4]].min() > 10 * importances[[0, 2, 3, 5]].abs().max()
    with pytest.raises(ValueError, match="training rows in their order"):
        forest.permutation_importances(X.flip(0), Y.flip(0))


@pytest.mark.parametrize("few_columns", [0, 8])
@pytest.mark.parametrize(("sparse", "leaf"), [(False, 2), (True, 2), (False, 60)])
def test_permutation_importances_are_those_of_shuffling_each_column(monkeypatch, sparse, leaf, few_columns):
    monkeypatch.setattr("hmlc.forest.importances._FEW_COLUMNS", few_columns)
    X, Y = problem(400)
    tree = HMLCForest(TREE, 1, max_features=4, min_samples_leaf=leaf).fit(X[:200], Y[:200], nominal=NOMINAL)
    X, Y = X[200:], Y[200:]
    if leaf > 2:  # the leaves have so many more labels than the rows that they are searched
        Y[20:] = False

    def error(column):
        shuffled = X.clone()
        shuffled[:, column] = X[draws.shuffle(0, 200, X.device)][:, column]
        return (TREE.weights() * (tree(shuffled) - Y.double()) ** 2).sum()

    expected = torch.stack([error([column]) / error([]) - 1 for column in range(8)])
    found = tree.permutation_importances(X.to_sparse() if sparse else X, Y, out_of_bag=False)
    torch.testing.assert_close(found, expected.float())


@pytest.mark.parametrize("repeats", [1, 2])
def test_out_of_bag_importances_refuse_other_labels(repeats):
    X, Y = (torch.cat([part] * repeats) for part in problem(200))
    forest = HMLCForest(TREE, 5).fit(X, Y, nominal=NOMINAL)
    assert forest.permutation_importances(X, Y).isfinite().all()
    with pytest.raises(ValueError, match="with their labels"):
        forest.permutation_importances(X, Y.flip(0))


def test_a_tree_reads_as_rules():
    hierarchy = Hierarchy.from_paths(["animal/cat", "animal/owl", "plant"])
    X = [[1, 0], [1, 2], [1, 1], [1, 1], [4, 0], [4, 1], [torch.nan, 1]]
    labels = [["cat"], ["cat"], ["owl"], ["cat", "owl"], ["plant"], ["plant"], ["plant"]]
    names = {"feature_names": ["height\x1b", "coat"], "categories": [None, ["fur", "down", "wool"]]}
    tree = HMLCForest(hierarchy, 1, max_features=None, bootstrap=False).fit(X, labels, **names)
    assert tree.describe().splitlines() == [
        "if height\\x1b <= 2.5:",
        "    if coat in {down}:",
        "        owl 1.00, cat 0.50 (2 rows)",
        "    else:",
        "        cat 1.00 (2 rows)",
        "else:",
        "    plant 1.00 (3 rows)",
    ]
    assert tree.describe(max_depth=1).splitlines()[1] == "    …"


def test_enron_scores_as_well_as_with_scikit_learn(shared_data):
    train = read_arff(shared_data / "hmc" / "Enron.train.arff")
    test = read_arff(shared_data / "hmc" / "Enron.test.arff", like=train)
    forest = HMLCForest(train.hierarchy).fit(train.X, train.Y)
    assert metrics.average_precision(test.Y, forest(test.X)) == pytest.approx(0.737, abs=0.01)
