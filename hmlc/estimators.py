"""The forest as a scikit-learn estimator, and the metrics as scorers."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import average_precision_score
from sklearn.pipeline import Pipeline
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data
from torch import Tensor
from torch.nn.functional import pad

from pcanet_torch._core.arrays import Array, ArrayLike, DeviceLike
from pcanet_torch.estimators import module_settings, on_host

from . import metrics
from .forest import HMLCForest
from .hierarchy import targets
from .hierarchy.hierarchy import Hierarchy
from .hierarchy.labels import LabelsLike, MatrixLike, holds_text
from .hierarchy.matrices import rows_like
from .hierarchy.paths import level_rows
from .hierarchy.rules import LabelRules

__all__ = ["HMLCForestClassifier", "scorer"]

_OF_SCORES: dict[str, Callable[..., float]] = {
    "pooled_auprc": metrics.pooled_auprc,
    "mean_auprc": metrics.mean_auprc,
    "weighted_auprc": metrics.weighted_auprc,
    "micro_ap": metrics.average_precision,
    "macro_ap": lambda truth, scores: metrics.average_precision(truth, scores, "macro"),
    "mean_auc": metrics.auc,
    "neg_mean_eer": lambda truth, scores: -metrics.eer(truth, scores),
    "fmax": metrics.fmax,
    "f1_at_5": lambda truth, scores: metrics.scores_at_k(truth, scores).f1,
}
_OF_SETS: dict[str, Callable[..., float]] = {
    "hierarchical_precision": lambda truth, sets, _: metrics.hierarchical_scores(truth, sets).precision,
    "hierarchical_recall": lambda truth, sets, _: metrics.hierarchical_scores(truth, sets).recall,
    "hierarchical_f1": lambda truth, sets, _: metrics.hierarchical_scores(truth, sets).f1,
    "ontology_score": metrics.ontology_score,
}


@dataclass(eq=False, repr=False)
class HMLCForestClassifier(ClassifierMixin, BaseEstimator):
    """A random forest of predictive clustering trees: `HMLCForest` as a scikit-learn classifier.

    `min_samples_leaf`, `splitter` and `projections` each take a list as well. The forest then blends trees
    of every combination, in the proportions that do best out of bag.

    Args:
        hierarchy: The L labels. By default levels or paths in `y` make a tree, and other labels are flat.
        n_estimators: The number of trees.
        max_features: The columns that a node tries: a fraction, a number, "sqrt", "log2" or None for all.
        min_samples_leaf: The fewest distinct rows in a leaf.
        max_depth: The most splits from a root to a leaf, or None for no limit.
        bootstrap: Whether each tree draws its rows with replacement, in proportion to `sample_weight`.
        splitter: "best" tries every test on a column. "random" tries one, for extremely randomised trees.
        f_test: The significance level that a split must reach, if any.
        w0: A label weighs this times the `aggregate` of its parents' weights.
        aggregate: "mean", "sum", "min" or "max".
        projections: Whether trees may also split on linear projections that are fitted to the labels.
        max_megabytes: The memory that the trees may take, or None for no limit. Fewer trees are grown to
            stay near it, and where under 32 would fit their leaves are larger.
        kernel: Whether kernel ridge regression is blended in, if it pays out of bag. The forest then keeps
            its training rows, rounded, and so does its file.
        calibrate: Whether scores are corrected by a small model that is fitted out of bag.
        oob: Whether `fit` leaves `forest_.oob_scores_`.
        thresholds: "global" or "per_label" has `fit` choose those of `predict` out of bag. Otherwise 0.5.
        precision: The share of predicted labels that should be right. Thresholds are then chosen for it,
            and not for the best F1.
        rules: Exclusive and "none of these" labels, which `predict` settles for sets of labels.
        random_state: A seed, a `RandomState`, or None for NumPy's global one.
        nominal: A bool for each column of X: whether it holds codes. A DataFrame's types say so already.
        levels: Whether a row of names in `y` is a path from the top down, or a set. By default it is a path
            if all rows are paths of the `hierarchy`. Without one, it is in an array or DataFrame, and in
            lists that are padded with "" or keep each name to one place.
        device: Where the forest is fitted and kept.

    Attributes:
        forest_: The fitted `HMLCForest`, whose `hierarchy` names the labels.
        classes_: What the columns of `predict_proba` stand for: the classes, the distinct paths of levels
            joined by "/", or for sets of labels the numbers 0 to L − 1.
        multilabel_: Whether rows have sets of labels.
        feature_importances_: (F,) each column's share of the variance that all splits remove.
        n_features_in_: The number F of columns of X.
        feature_names_in_: Their names, if X was a DataFrame.

    Example:
        >>> X, y = [[0], [1], [2]], [["animal", "cat"], ["animal", "owl"], ["plant", ""]]
        >>> HMLCForestClassifier(bootstrap=False).fit(X, y).predict([[0.9], [2.1]]).tolist()
        [['animal', 'owl'], ['plant', '']]
    """

    hierarchy: Hierarchy | None = None
    n_estimators: int = 100
    _: KW_ONLY
    max_features: float | str | None = 0.1
    min_samples_leaf: int | Sequence[int] = 1
    max_depth: int | None = None
    bootstrap: bool = True
    splitter: str | Sequence[str] = "best"
    f_test: float | None = None
    w0: float = 0.75
    aggregate: str = "mean"
    projections: bool | Sequence[bool] = False
    max_megabytes: float | None = None
    kernel: bool = False
    calibrate: bool = False
    oob: bool = False
    thresholds: str | None = None
    precision: float | None = None
    rules: LabelRules | None = None
    random_state: int | np.random.RandomState | None = 0
    nominal: ArrayLike | None = None
    levels: bool | None = None
    device: DeviceLike = "cpu"

    @classmethod
    def preset(cls, name: str, hierarchy: Hierarchy | None = None, **overrides: Any) -> Self:
        """Return an estimator with the parameters of `HMLCForest.preset`.

        Args:
            name: "accurate" or "paper".
            hierarchy: The labels.
            overrides: Any parameters of the constructor, which take the place of the preset's.
        """
        settings = HMLCForest.preset(name, Hierarchy.flat(["any"]))._settings()
        settings.update(overrides, hierarchy=hierarchy)
        return cls(**settings)

    def fit(
        self,
        X: MatrixLike,
        y: LabelsLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Grow the trees.

        Args:
            X: (N, F) dense with NaN for missing values, sparse, or a DataFrame.
            y: One class a row; (N, depth) levels or (N, paths, depth), as hiclass has them; or sets of
                labels, as (N, L) indicators or lists of names. pandas' rows are matched to X's by index.
            sample_weight: (N,) weights that are not negative.
            groups: (N,) numbers or names. Rows of one value are in a bag together or not at all.
        """
        if y is None:
            raise ValueError("HMLCForestClassifier requires y to be passed, but the target y is None")
        given: Any = _as_target(y, X)
        sample_weight = rows_like(sample_weight, X, "sample_weight")
        groups = rows_like(groups, X, "groups")
        kind = targets.kind_of(given, self.hierarchy, self.levels)
        if kind == "classes":
            given = check_array(column_or_1d(given, warn=True), ensure_2d=False, dtype=None, input_name="y")
            check_classification_targets(given)
        hierarchy, labels = targets.labels_of(given, kind, self.hierarchy)
        if kind == "levels" and not all(labels):
            raise ValueError(f"row {labels.index([])} of y has no level filled in: leave it out")
        settings = module_settings(self, without="nominal")
        settings["hierarchy"] = hierarchy
        del settings["levels"]
        if isinstance(self.random_state, np.random.RandomState | None):
            settings["random_state"] = check_random_state(self.random_state).randint(2**31 - 1)
        forest = HMLCForest(**settings).to(self.device)
        # A copy takes note of the columns first, so that a failed fit leaves the earlier one whole.
        forest.fit(
            copy(self)._features(X, reset=True), labels, sample_weight, groups=groups, nominal=self.nominal
        )
        validate_data(self, X, skip_check_array=True)

        self.forest_, self._kind, self.multilabel_ = forest, kind, kind in ("sets", "paths")
        if self.multilabel_:
            self.classes_ = np.arange(len(hierarchy))
        else:
            self.classes_, first = np.unique(given if kind == "classes" else labels, return_index=True)
            self._columns = [hierarchy.index(labels[row][0]) for row in first]
            self._answers = self.classes_ if kind == "classes" else targets.padded_levels(given)[first]
        return self

    @property
    def feature_importances_(self) -> Array:
        """(F,) each column's share of the variance that all splits remove."""
        return self.forest_.feature_importances_.cpu().numpy()

    def predict_proba(self, X: MatrixLike) -> Array:
        """Return (N, L) probabilities for sets of labels, and otherwise (N, classes) that sum to 1.

        Args:
            X: (N, F), with the columns that `fit` was given.
        """
        X = self._features(X)
        scores = self.forest_(X).cpu().numpy()
        if self.multilabel_:
            return scores
        hierarchy, columns = self.forest_.hierarchy, self._columns
        scores = scores[:, columns].astype(np.float64)
        if not set(columns) <= set(hierarchy.leaves):  # a class's score includes those of classes below it
            implied = hierarchy.encode([[hierarchy.names[column]] for column in columns])[:, columns]
            scores = np.linalg.solve(implied.double().T.numpy(), scores.T).T
        scores = scores.clip(min=np.finfo(np.float64).tiny)
        return scores / scores.sum(1, keepdims=True)

    def predict(self, X: MatrixLike) -> Array:
        """Return labels in the form of `y`: each row's likeliest class or path, or sets as zeros and ones.

        Args:
            X: (N, F), with the columns that `fit` was given.
        """
        check_is_fitted(self, "forest_")
        if not self.multilabel_:
            return self._answers[self.predict_proba(X).argmax(1)]
        chosen = self.forest_.predict(self._features(X)).cpu()
        if self._kind == "paths":
            return targets.as_paths(chosen, self.forest_.hierarchy)
        return chosen.long().numpy()

    def score(self, X: MatrixLike, y: LabelsLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the share of right classes or whole paths, or for sets of labels the pooled AUPRC.

        Args:
            X: (N, F), with the columns that `fit` was given.
            y: The truth, in the form that `fit` was given.
            sample_weight: (N,). The pooled AUPRC has no weighted form, so sets then get the micro average
                precision.
        """
        check_is_fitted(self, "forest_")
        y, weights = _as_target(y, X), on_host(rows_like(sample_weight, X, "sample_weight"))
        if self._kind == "classes":
            return super().score(X, y, weights)
        if self._kind == "levels":
            pairs = zip(level_rows(y), level_rows(self.predict(X)), strict=True)
            return float(np.average([true == given for true, given in pairs], weights=weights))
        if weights is None:
            return scorer("pooled_auprc")(self, X, y)
        hierarchy, truth = self._truth(y)
        among = metrics.scored_labels(hierarchy)
        scores = _widened(torch.from_numpy(self.predict_proba(X)), hierarchy)[:, among]
        weights = np.repeat(weights, scores.shape[1])
        return float(average_precision_score(truth[:, among].ravel(), scores.ravel(), sample_weight=weights))

    def _truth(self, y: Any) -> tuple[Hierarchy, Tensor]:
        """Return the forest's labels, followed by any that only this `y` has, and `y` as their indicators."""
        hierarchy = self.forest_.hierarchy
        if self.hierarchy is None and (self._kind != "sets" or holds_text(y)):
            own, y = targets.labels_of(y, self._kind, None)
            hierarchy = targets.extended(hierarchy, own)
            return hierarchy, hierarchy.encode(y)
        return hierarchy, hierarchy.encode(targets.labels_of(y, self._kind, hierarchy)[1])

    def _features(self, X: Any, reset: bool = False) -> Any:
        if not reset:
            check_is_fitted(self, "forest_")
            if not hasattr(X, "iloc") and any(self.forest_.categories or ()):
                raise TypeError("X must be a DataFrame, as it was in fit, for its nominal columns to be read")
        as_it_is = hasattr(X, "iloc") or isinstance(X, Tensor)
        if as_it_is and X.ndim == 2:
            return validate_data(self, X, reset=reset, skip_check_array=True)
        return validate_data(self, X, reset=reset, accept_sparse="csr", ensure_all_finite="allow-nan")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.classifier_tags.multi_label = True
        return tags


@dataclass(frozen=True)
class Scorer:
    """A metric as scikit-learn's `scoring` calls it: see `scorer`."""

    name: str
    leaves: bool

    def __call__(self, estimator: Any, X: Any, y: Any) -> float:
        y = _as_target(y, X)
        while not isinstance(estimator, HMLCForestClassifier):
            if isinstance(estimator, Pipeline):
                X = estimator[:-1].transform(X) if len(estimator) > 1 else X
                estimator = estimator[-1]
            elif hasattr(estimator, "best_estimator_"):
                estimator = estimator.best_estimator_
            else:
                raise TypeError(
                    f"this scorer needs an HMLCForestClassifier, got {type(estimator).__name__}: "
                    "for other estimators give a function of hmlc.metrics to make_scorer"
                )
        X, forest = estimator._features(X), estimator.forest_
        hierarchy, truth = estimator._truth(y)
        among = metrics.scored_labels(hierarchy, self.leaves)
        if self.name in _OF_SCORES:
            return _OF_SCORES[self.name](truth[:, among], _widened(forest(X), hierarchy)[:, among])
        if estimator.multilabel_:
            chosen = forest.predict(X).cpu()
        else:
            chosen = estimator._truth(estimator.predict(X))[1]
        return _OF_SETS[self.name](truth & among, _widened(chosen, hierarchy) & among, hierarchy)

    def _accept_sample_weight(self) -> bool:
        """Tell a search that is fitted with weights not to pass them on."""
        return False


def scorer(name: str = "pooled_auprc", leaves: bool = False) -> Scorer:
    """Return a `scoring` for an `HMLCForestClassifier`, or a pipeline that ends in one. Higher is better.

    It sets the ancestors in `y`, and leaves out the Gene Ontology's roots.

    Args:
        name: "pooled_auprc", "mean_auprc", "weighted_auprc", "micro_ap", "macro_ap", "mean_auc",
            "neg_mean_eer", "fmax", "f1_at_5", "hierarchical_precision", "hierarchical_recall",
            "hierarchical_f1" or "ontology_score".
        leaves: Score only the labels that have no child.

    Example:
        >>> X, y = [[0], [1]], ["bird/owl", "bird/tit"]
        >>> scorer("hierarchical_f1")(HMLCForestClassifier(bootstrap=False).fit(X, y), X, y[::-1])
        0.5
    """
    if name not in (known := [*_OF_SCORES, *_OF_SETS]):
        raise ValueError(f"unknown scorer {name!r}: choose from {', '.join(known)}")
    return Scorer(name, leaves)


def _as_target(y: Any, X: Any) -> Any:
    """Return `y` on the host, with its rows in the order of X's."""
    y = on_host(rows_like(y, X, "y"))
    return np.asarray(y) if hasattr(y, "__array__") and not hasattr(y, "shape") else y


def _widened(matrix: Tensor, hierarchy: Hierarchy) -> Tensor:
    """Return scores or indicators with zeros for the labels that the forest has never seen."""
    return pad(matrix, (0, len(hierarchy) - matrix.shape[1]))
