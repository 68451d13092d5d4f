"""The forest as a scikit-learn estimator, and the metrics as scorers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import average_precision_score
from sklearn.pipeline import Pipeline
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data
from torch import Tensor

from pcanet_torch.estimators import module_settings, on_host

from . import metrics
from .forest import HMLCForest
from .hierarchy.hierarchy import Hierarchy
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
    "f1_at_5": lambda truth, scores: metrics.scores_at_k(truth, scores).f1,
}
_OF_SETS: dict[str, Callable[..., float]] = {
    "hierarchical_precision": lambda truth, sets, _: metrics.hierarchical_scores(truth, sets).precision,
    "hierarchical_recall": lambda truth, sets, _: metrics.hierarchical_scores(truth, sets).recall,
    "hierarchical_f1": lambda truth, sets, _: metrics.hierarchical_scores(truth, sets).f1,
    "ontology_score": metrics.ontology_score,
}


class HMLCForestClassifier(ClassifierMixin, BaseEstimator):
    """`HMLCForest`, whose parameters these are. The fitted module is `forest_`.

    `y` is either (N, L) indicators in the order of `hierarchy.names`, dense or sparse, or one class for
    each row. Without a `hierarchy` the labels are flat.

    Args:
        nominal: A bool for each column of X: whether it holds codes. A DataFrame's types say so already.
    """

    def __init__(
        self,
        hierarchy: Hierarchy | None = None,
        n_estimators: int = 100,
        *,
        max_features: float | str | None = 0.1,
        min_samples_leaf: int | Sequence[int] = 1,
        max_depth: int | None = None,
        bootstrap: bool = True,
        splitter: str | Sequence[str] = "best",
        f_test: float | None = None,
        w0: float = 0.75,
        aggregate: str = "mean",
        projections: bool | Sequence[bool] = False,
        calibrate: bool = False,
        oob: bool = False,
        thresholds: str | None = None,
        rules: LabelRules | None = None,
        random_state: Any = 0,
        nominal: Any = None,
        device: torch.device | str = "cpu",
    ) -> None:
        self.hierarchy = hierarchy
        self.n_estimators = n_estimators
        self.max_features = max_features
        self.min_samples_leaf = min_samples_leaf
        self.max_depth = max_depth
        self.bootstrap = bootstrap
        self.splitter = splitter
        self.f_test = f_test
        self.w0 = w0
        self.aggregate = aggregate
        self.projections = projections
        self.calibrate = calibrate
        self.oob = oob
        self.thresholds = thresholds
        self.rules = rules
        self.random_state = random_state
        self.nominal = nominal
        self.device = device

    @classmethod
    def preset(cls, name: str, hierarchy: Hierarchy | None = None, **overrides: Any) -> Self:
        """An estimator with the parameters of `HMLCForest.preset`."""
        settings = HMLCForest.preset(name, Hierarchy.flat(["any"]))._settings()
        settings.update(overrides, hierarchy=hierarchy)
        return cls(**settings)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if y is None:
            raise ValueError("HMLCForestClassifier requires y to be passed, but the target y is None")
        X, y = self._features(X, reset=True), on_host(y)
        y = np.asarray(y) if hasattr(y, "__array__") and not hasattr(y, "shape") else y
        self.multilabel_ = _is_multilabel(y, self.hierarchy)
        if self.multilabel_:
            hierarchy = self.hierarchy or _flat_hierarchy(y)
            self.classes_ = np.arange(len(hierarchy))
        else:
            y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
            check_classification_targets(y)
            self.classes_ = np.unique(y)
            hierarchy = self.hierarchy or Hierarchy.flat(map(str, self.classes_))
            _check_distinct(self.classes_, hierarchy)
        settings = module_settings(self, without="nominal")
        settings["hierarchy"] = hierarchy
        if isinstance(self.random_state, np.random.RandomState | None):
            settings["random_state"] = check_random_state(self.random_state).randint(2**31 - 1)
        forest = HMLCForest(**settings).to(self.device)
        self.forest_ = forest.fit(X, self._labels(y), sample_weight, nominal=self.nominal)
        return self

    @property
    def feature_importances_(self) -> NDArray[np.float32]:
        return self.forest_.feature_importances_.cpu().numpy()

    def predict_proba(self, X: Any) -> NDArray[Any]:
        """(N, L) for indicators. For classes (N, classes), summing to 1."""
        X = self._features(X)
        scores = self.forest_(X).cpu().numpy()
        if self.multilabel_:
            return scores
        hierarchy, names = self.forest_.hierarchy, self._labels(self.classes_)
        columns = [hierarchy.index(name) for (name,) in names]
        scores = scores[:, columns].astype(np.float64)
        if not set(columns) <= set(hierarchy.leaves):  # a class's score includes those of classes below it
            scores = np.linalg.solve(hierarchy.encode(names)[:, columns].double().T.numpy(), scores.T).T
        scores = scores.clip(min=np.finfo(np.float64).tiny)
        return scores / scores.sum(1, keepdims=True)

    def predict(self, X: Any) -> NDArray[Any]:
        """(N, L) zeros and ones that obey the hierarchy, or each row's likeliest class."""
        check_is_fitted(self, "forest_")
        if self.multilabel_:
            return self.forest_.predict(self._features(X)).long().cpu().numpy()
        return self.classes_[self.predict_proba(X).argmax(1)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy for classes. For indicators, where whole rows are seldom right, the pooled AUPRC.

        That has no weighted form, so with `sample_weight` it is the micro average precision.
        """
        check_is_fitted(self, "forest_")
        if not self.multilabel_:
            return super().score(X, y, sample_weight)
        if sample_weight is None:
            return scorer("pooled_auprc")(self, X, y)
        hierarchy = self.forest_.hierarchy
        among = metrics.scored_labels(hierarchy).numpy()
        truth, scores = hierarchy.encode(y).numpy()[:, among], self.predict_proba(X)[:, among]
        weights = np.repeat(on_host(sample_weight), truth.shape[1])
        return float(average_precision_score(truth.ravel(), scores.ravel(), sample_weight=weights))

    def _features(self, X: Any, reset: bool = False) -> Any:
        if not reset:
            check_is_fitted(self, "forest_")
            if not hasattr(X, "iloc") and any(self.forest_.categories or ()):
                raise TypeError("X must be a DataFrame, as it was in fit, for its nominal columns to be read")
        as_it_is = hasattr(X, "iloc") or isinstance(X, Tensor)
        if as_it_is and X.ndim == 2:
            return validate_data(self, X, reset=reset, skip_check_array=True)
        return validate_data(self, X, reset=reset, accept_sparse="csr", ensure_all_finite="allow-nan")

    def _labels(self, y: Any) -> Any:
        """`y` in a form that a hierarchy reads."""
        return y if self.multilabel_ else [[str(name)] for name in np.ravel(on_host(y))]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.classifier_tags.multi_label = True
        return tags


@dataclass(frozen=True)
class Scorer:
    """See `scorer`."""

    name: str
    leaves: bool

    def __call__(self, estimator: Any, X: Any, y: Any) -> float:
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
        truth = forest.hierarchy.encode(estimator._labels(y))
        among = metrics.scored_labels(forest.hierarchy, self.leaves)
        if self.name in _OF_SCORES:
            return _OF_SCORES[self.name](truth[:, among], forest(X)[:, among])
        return _OF_SETS[self.name](truth & among, forest.predict(X).cpu() & among, forest.hierarchy)

    def _accept_sample_weight(self) -> bool:
        """A search that is fitted with weights asks this of each of several scorers."""
        return False


def scorer(name: str = "pooled_auprc", leaves: bool = False) -> Scorer:
    """A `scoring` for an `HMLCForestClassifier`, or a pipeline that ends in one. Higher is better.

    It sets the ancestors in `y`, and scores the labels of `metrics.scored_labels(hierarchy, leaves)`.
    """
    if name not in (known := [*_OF_SCORES, *_OF_SETS]):
        raise ValueError(f"unknown scorer {name!r}: choose from {', '.join(known)}")
    return Scorer(name, leaves)


def _is_multilabel(y: Any, hierarchy: Hierarchy | None) -> bool:
    """Whether rows of `y` are sets of labels. One column is classes, unless it is the hierarchy's width."""
    if len(getattr(y, "shape", ())) == 2:
        return y.shape[1] > 1 or (hierarchy is not None and len(hierarchy) == 1)
    return isinstance(next(iter(y), None), list | tuple | set | frozenset | np.ndarray)


def _check_distinct(classes: NDArray[Any], hierarchy: Hierarchy) -> None:
    seen: dict[int, str] = {}
    for name in map(str, classes):
        if (other := seen.setdefault(hierarchy.index(name), name)) != name:
            raise ValueError(f"the classes {other!r} and {name!r} of y are one label: write it in one way")


def _flat_hierarchy(y: Any) -> Hierarchy:
    if hasattr(y, "columns"):
        return Hierarchy.flat(map(str, y.columns))
    names = (
        set() if len(getattr(y, "shape", ())) == 2 else {n for row in y for n in row if isinstance(n, str)}
    )
    return Hierarchy.flat(sorted(names) or map(str, range(np.shape(y)[1])))
