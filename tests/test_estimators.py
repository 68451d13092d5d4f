import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from sklearn.datasets import load_digits
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import check_estimator

from hmlc import Hierarchy, HMLCForest, metrics
from hmlc.estimators import HMLCForestClassifier, scorer
from pcanet_torch import LinearSVM, PCANet
from pcanet_torch.estimators import LinearSVMClassifier, PCANetTransformer

X, DIGITS = (part[:300] for part in load_digits(return_X_y=True))
PARITY = Hierarchy.from_paths(f"{('even', 'odd')[digit % 2]}/{digit}" for digit in range(10))
Y = PARITY.encode(DIGITS.astype(str)).numpy()
SMALL_NET = {"filters": (4, 4), "kernel_size": 3, "block_size": 4}


class Tiled(PCANetTransformer):
    """scikit-learn's checks pass rows of a few numbers, which are too small to be images."""

    def _images(self, X, reset):
        return np.tile(super()._images(X, reset), (4, 4))


ZERO_IS_A_SCORE = {"check_classifiers_multilabel_output_format_predict_proba"}
WEIGHTS_ARE_DRAWN = {f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("estimator", "excused"),
    [
        (Tiled((1, -1), **SMALL_NET), set()),
        (LinearSVMClassifier(), set()),
        (HMLCForestClassifier(n_estimators=20), ZERO_IS_A_SCORE | WEIGHTS_ARE_DRAWN),
        (HMLCForestClassifier(n_estimators=20, bootstrap=False), ZERO_IS_A_SCORE),
    ],
)
def test_check_estimator(estimator, excused):
    results = [r for r in check_estimator(estimator, on_fail=None) if r["check_name"] not in excused]
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []
    assert len(results) > 40


@pytest.mark.parametrize(
    ("estimator", "module"),
    [(PCANetTransformer, PCANet), (LinearSVMClassifier, LinearSVM), (HMLCForestClassifier, HMLCForest)],
)
def test_parameters_and_defaults_are_the_modules(estimator, module):
    expected = {name: p.default for name, p in inspect.signature(module).parameters.items()}
    expected.pop("in_channels", None), expected.pop("hierarchy", None)
    assert expected.items() <= estimator().get_params().items()


def test_the_transformer_takes_images_in_any_shape():
    images = X.reshape(-1, 1, 8, 8)
    expected = PCANet(1, **SMALL_NET).fit(images).counts(images).numpy()
    for given in X, images, images[:, 0], torch.tensor(images):
        np.testing.assert_array_equal(
            PCANetTransformer(**SMALL_NET).fit_transform(given), expected, strict=True
        )
    with pytest.raises(ValueError, match="set image_shape"):
        PCANetTransformer(**SMALL_NET).fit(X[:, :60])


def test_a_grid_search_over_pcanet_and_the_svm(device):
    pipeline = make_pipeline(
        PCANetTransformer(**SMALL_NET, device=device), LinearSVMClassifier(device=device)
    )
    search = GridSearchCV(
        pipeline, {"pcanettransformer__filters": [(1, 1), (4, 4)]}, cv=2, error_score="raise"
    )
    assert search.fit(X, DIGITS).best_params_ == {"pcanettransformer__filters": (4, 4)}
    assert pickle.loads(pickle.dumps(search)).score(X, DIGITS) > 0.99


def test_two_classes_have_one_row_of_weights_as_in_liblinear():
    ours, theirs = (
        kind(fit_intercept=True, tol=1e-8).fit(X / 16, DIGITS % 2)
        for kind in (LinearSVMClassifier, LinearSVC)
    )
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=5e-3)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=5e-3)


def test_the_forest_estimator_is_the_module(device):
    expected = HMLCForest(PARITY, 10).fit(X, Y)(X).numpy()
    for features, labels in (
        (X, Y),
        (scipy.sparse.csr_array(X), scipy.sparse.csr_array(Y)),
        (X, PARITY.decode(Y)),
    ):
        estimator = HMLCForestClassifier(PARITY, 10, device=device).fit(features, labels)
        np.testing.assert_allclose(estimator.predict_proba(features), expected, atol=1e-6)


def test_a_preset_is_the_modules():
    estimator = HMLCForestClassifier.preset("accurate", PARITY, n_estimators=16).fit(X, Y)
    assert estimator.forest_._settings() == HMLCForest.preset("accurate", PARITY, n_estimators=16)._settings()


def test_a_class_may_lie_above_another():
    frame = pd.DataFrame({"colour": ["red"] * 4 + ["blue"] * 2})
    estimator = HMLCForestClassifier(PARITY, 1, bootstrap=False).fit(frame, ["odd", "1", "1", "1", "2", "2"])
    assert estimator.classes_.tolist() == ["1", "2", "odd"]
    np.testing.assert_allclose(estimator.predict_proba(frame[3:5]), [[0.75, 0, 0.25], [0, 1, 0]], atol=1e-4)


def test_scorers_see_through_pipelines_and_searches():
    pipeline = make_pipeline(StandardScaler(), HMLCForestClassifier(PARITY, 10))
    plain = cross_val_score(
        pipeline, X, Y, cv=2, scoring=make_scorer(metrics.pooled_auprc, response_method="predict_proba")
    )
    leaves_only = Y & metrics.scored_labels(PARITY, leaves=True).numpy()
    np.testing.assert_allclose(cross_val_score(pipeline, X, leaves_only, cv=2, scoring=scorer()), plain)
    np.testing.assert_allclose(cross_val_score(pipeline, X, Y, cv=2), plain)
    scoring = {name: scorer(name) for name in ("neg_mean_eer", "hierarchical_f1", "ontology_score")}
    grid = {"hmlcforestclassifier__max_depth": [1, None]}
    search = GridSearchCV(pipeline, grid, scoring=scoring, refit="ontology_score", cv=2).fit(X, DIGITS)
    assert [search.cv_results_[f"rank_test_{name}"].tolist() for name in scoring] == [[2, 1]] * 3
    assert scorer("macro_ap", leaves=True)(search, X, DIGITS) > 0.95
