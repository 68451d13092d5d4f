"""The SVM under its default settings, on features and labels as people have them."""

from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.svm import LinearSVC

from pcanet_torch import LinearSVM, load
from pcanet_torch.estimators import LinearSVMClassifier

both = pytest.mark.parametrize("kind", [LinearSVM, LinearSVMClassifier])
NOISE = np.random.default_rng(0).standard_normal((600, 3))
EVENLY = np.random.default_rng(1).random(600)


def accuracy(model, features, labels):
    """Fit to the first 400 rows, and score the others."""
    return np.mean(
        np.asarray(model.fit(features[:400], labels[:400]).predict(features[400:])) == labels[400:]
    )


@both
def test_a_feature_need_not_be_centred(kind):
    assert accuracy(kind(), 5 + NOISE[:, :1], NOISE[:, 0] > 0) > 0.97


@both
@pytest.mark.parametrize("mean", [0, 5])
def test_tiny_features_are_scaled_up_with_a_warning(kind, mean):
    with pytest.warns(RuntimeWarning, match="multiplied by"):
        assert accuracy(kind(), 1e-6 * (mean + NOISE), (NOISE + np.array([1, 0, 0])).argmax(1)) > 0.94


@pytest.mark.parametrize(
    "times",
    [1.7e9 + 3600 * EVENLY, 1.4e9 + 3e8 * EVENLY, (1.7e18 + 1e13 * EVENLY).astype(int), 1990 + 30 * EVENLY],
    ids=["an hour", "a decade", "nanoseconds", "years"],
)
@pytest.mark.parametrize("telling", [True, False])
def test_a_column_of_times_is_used_if_it_tells_and_harmless_if_not(times, telling):
    width = 500 if times[0] > 1e18 else 3
    features = np.column_stack([times, NOISE, np.zeros((600, width - 3))])
    assert accuracy(LinearSVM(compact=True), features, EVENLY > 0.4 if telling else NOISE[:, 0] > 0.3) > 0.96


def test_shifted_columns_survive_saving_and_show_in_the_coefficients(tmp_path):
    features, labels = np.column_stack([1.7e9 + 3600 * EVENLY, NOISE]), EVENLY > 0.4
    estimator = LinearSVMClassifier(class_weight={True: 2}).fit(features, labels)
    expected = features @ estimator.coef_[0] + estimator.intercept_
    np.testing.assert_allclose(estimator.decision_function(features), expected, atol=1e-3)
    estimator.svm_.save(tmp_path / "svm")
    loaded = load(tmp_path / "svm")
    assert torch.equal(loaded(features), estimator.svm_(features)) and loaded.class_weight == {0: 1, 1: 2}


@both
def test_a_fit_no_better_than_a_constant_warns(kind):
    with pytest.warns(RuntimeWarning, match="no better than a constant.*fit_intercept"):
        kind(fit_intercept=False).fit(5 + NOISE[:, :1], NOISE[:, 0] > 0)


@both
@pytest.mark.parametrize("class_weight", ["balanced", {"rare": 9}])
def test_class_weights_are_liblinears(kind, class_weight):
    labels = np.where(NOISE[:, 0] + 2 * EVENLY > 2.5, "rare", "usual")
    ours = kind(class_weight=class_weight).fit(NOISE, labels, EVENLY)
    peer = LinearSVC(class_weight=class_weight, tol=1e-9).fit(NOISE, labels, EVENLY)
    np.testing.assert_allclose(np.asarray(ours.coef_)[-1], peer.coef_[0], atol=2e-3)
    assert ours.score(NOISE, labels, EVENLY) == pytest.approx(peer.score(NOISE, labels, EVENLY), abs=0.005)


@both
@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_a_regression_target_is_refused(kind, whole):
    prices = 1e6 * np.random.default_rng(0).random(20_000)
    with pytest.raises(ValueError, match="continuous"):
        kind().fit(prices[:, None], prices.astype(int) if whole else prices)


def test_a_few_fractions_are_classes():
    assert LinearSVM().fit(torch.eye(3), [0.5, 1.5, 2.5]).predict(torch.eye(3)).tolist() == [0.5, 1.5, 2.5]


@pytest.mark.parametrize(
    ("settings", "weights", "cause"),
    [
        ({}, [1, -1], "folds="),
        ({}, [0, 0], "weight of zero"),
        ({}, [1, np.nan], "none missing"),
        ({"class_weight": {"0": 2}}, None, "names '0'"),
        ({"class_weight": "even"}, None, "'balanced' or a dict"),
    ],
)
def test_bad_weights_name_their_cause(settings, weights, cause):
    with pytest.raises(ValueError, match=cause):
        LinearSVM(**settings).fit(torch.eye(2), [0, 1], weights)


def test_weights_that_overflow_are_refused_and_the_earlier_fit_stays():
    svm = LinearSVM(C=1e100, fit_intercept=False).fit(torch.eye(2), [0, 1])
    with pytest.raises(ValueError, match="overflow"):
        svm.fit(1e-45 * np.eye(3), [3, 4, 5])
    assert svm.predict(torch.eye(2)).tolist() == [0, 1]


def test_a_saved_svm_of_format_2_gives_its_answers():
    svm = load(Path(__file__).parent.parent / "saved" / "svm-2.safetensors")
    assert svm.class_weight == {"late": 2.0}
    assert svm.predict([[1.7e9 + 1000, 0], [1.7e9 + 2000, 0]]).tolist() == ["early", "late"]
