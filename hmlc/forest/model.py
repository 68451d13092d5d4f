"""The forest as a torch module."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from pcanet_torch import ranks
from pcanet_torch.model import Model

from ..decisions import LabelRules, choose_thresholds, decide
from ..hierarchy import Hierarchy
from . import inputs
from .ensemble import Bags, Growth, grow_forest
from .matrix import Matrix, add_by
from .predict import Predictor
from .settings import PRESETS, check_settings, columns_tried
from .trees import COLUMN, Trees, check_trees, depth_of, no_trees


class HMLCForest(Model):
    """A random forest of predictive clustering trees, each of which predicts all labels of a hierarchy.

    >>> h = Hierarchy.from_paths(["animal/cat", "animal/owl", "plant"])
    >>> forest = HMLCForest(h, bootstrap=False).fit([[0.0], [1.0], [2.0]], [["cat"], ["owl"], ["plant"]])
    >>> h.decode(forest.predict([[0.9]]))
    [['animal', 'animal/owl']]

    Args:
        max_features: The columns that a node tries: a fraction, a number, "sqrt", "log2" (⌊log₂⌋ + 1) or
            None for all. A node that none of them splits is a leaf.
        min_samples_leaf: The fewest distinct rows in a leaf.
        bootstrap: Whether each tree draws its rows with replacement, in proportion to `sample_weight`.
        splitter: "random" tries one random test per column, for extremely randomised trees.
        f_test: The significance level that a split must reach, if any.
        w0, aggregate: The weights of the labels: see `Hierarchy.weights`.
        oob: Whether `fit` leaves `oob_scores_`, (N, L) with NaN for a row that every tree has seen.
        thresholds: "global" or "per_label" has `fit` choose those of `predict` out of bag. Otherwise 0.5.
        rules: Exclusive and "none of these" labels, which `predict` settles.
        random_state: One seed gives one forest on every device, back end and number of threads.
    """

    thresholds_: Tensor

    def __init__(
        self,
        hierarchy: Hierarchy,
        n_estimators: int = 100,
        *,
        max_features: float | str | None = 0.1,
        min_samples_leaf: int = 1,
        max_depth: int | None = None,
        bootstrap: bool = True,
        splitter: str = "best",
        f_test: float | None = None,
        w0: float = 0.75,
        aggregate: str = "mean",
        oob: bool = False,
        thresholds: str | None = None,
        rules: LabelRules | None = None,
        random_state: int | None = 0,
    ) -> None:
        super().__init__()
        if not isinstance(hierarchy, Hierarchy):
            raise TypeError(
                f"hierarchy must be a Hierarchy, got {type(hierarchy).__name__}: see Hierarchy.from_paths"
            )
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
        self.oob = oob
        self.thresholds = thresholds
        self.rules = rules
        self.random_state = random_state
        check_settings(self)

        self.n_features_in_ = 0
        self.feature_names: Sequence[str] | None = None
        self.categories: inputs.Categories | None = None
        self.oob_scores_: Tensor | None = None
        self._seed = self._rows = self._depth = self._longest = 0
        for name, tensor in no_trees()._asdict().items():
            self.register_buffer(name, tensor)
        self.register_buffer("thresholds_", torch.empty(0, dtype=torch.float32))

    @classmethod
    def preset(cls, name: str, hierarchy: Hierarchy, **overrides: Any) -> Self:
        """The "accurate" forest or that of the "paper". Any parameter can be overridden."""
        if name not in PRESETS:
            raise ValueError(f"unknown preset {name!r}: choose {' or '.join(map(repr, PRESETS))}")
        return cls(hierarchy, **PRESETS[name] | overrides)

    def fit(
        self,
        X: Any,
        Y: Any,
        sample_weight: Any = None,
        *,
        nominal: Any = None,
        feature_names: Sequence[str] | None = None,
        categories: inputs.Categories | None = None,
    ) -> Self:
        """Grow the trees.

        Args:
            X: (N, F) dense, sparse (SciPy or torch) or a DataFrame, with NaN for missing values.
            Y: Each row's labels, as lists of names or as dense or sparse (N, L) indicators.
            nominal: A bool for each column: whether its values 0, 1, 2, … are unordered categories.
            feature_names, categories: Each column's name, and the names of its values if it is nominal or
                else None. They let later files and DataFrames be matched by name. A DataFrame has its own.
        """
        check_settings(self)
        if inputs.is_frame(X):
            own_names, own_categories = inputs.describe_frame(X)
            feature_names = own_names if feature_names is None else feature_names
            categories = own_categories if categories is None else categories
        features = inputs.feature_matrix(X, feature_names, categories)
        feature_names, categories = inputs.checked_names(feature_names, categories, features.width)
        self.follow(features.cells)
        examples = inputs.examples(
            features, nominal, categories, self.hierarchy, Y, sample_weight, self.device
        )
        seed = int(torch.randint(1 << 62, ()) if self.random_state is None else self.random_state)
        bags = Bags(examples, bool(self.bootstrap), ranks.gather(seed)[0])

        tried = columns_tried(self.max_features, features.width)
        growth = Growth(
            tried, int(self.min_samples_leaf), self.max_depth, self.splitter == "random", self.f_test
        )
        weights = self.hierarchy.weights(self.w0, self.aggregate)
        trees, depth = grow_forest(bags, weights, growth, int(self.n_estimators))
        predictor = Predictor(trees, len(self.hierarchy), depth, int(trees.leaf_offsets.diff().max()))

        scores, thresholds = (
            None,
            torch.full((len(self.hierarchy),), 0.5, dtype=torch.float32, device=self.device),
        )
        if self.oob or self.thresholds:
            scores = predictor.scores(examples.features, bags.left_out(len(trees.roots)))
        if self.thresholds:
            thresholds = choose_thresholds(examples.labels.to_dense(), scores, self.thresholds == "per_label")

        # Nothing changes before this point, so a fit that fails leaves the earlier forest whole.
        for name, tensor in trees._asdict().items():
            setattr(self, name, tensor)
        self.thresholds_, self.oob_scores_ = thresholds.float(), scores if self.oob else None
        self.n_features_in_, self.feature_names, self.categories = features.width, feature_names, categories
        self._seed, self._rows = bags.seed, examples.features.height
        self._depth, self._longest = predictor.depth, predictor.longest
        return self

    def forward(self, X: Any) -> Tensor:
        """(N, L) probabilities in the order of `hierarchy.names`. No child scores above its parent."""
        return self._predictor().scores(self._features(X)).to(self.dtype)

    def predict(self, X: Any, threshold: Any = None, *, top: int | None = None) -> Tensor:
        """(N, L) bool: the labels that reach `threshold` (default `thresholds_`), or the `top` best.

        The sets obey the hierarchy and the `rules`.
        """
        scores = self._predictor().scores(self._features(X))
        return decide(
            scores, self.hierarchy, self.thresholds_ if threshold is None else threshold, top, self.rules
        )

    @property
    def feature_importances_(self) -> Tensor:
        """(F,) Genie3 importances: each column's share of the variance that all splits remove."""
        trees = self._predictor().trees
        gains = add_by(trees.splits[:, COLUMN], trees.split_gains.double(), self.n_features_in_)
        return (gains / gains.sum()).nan_to_num().float()

    def _trees(self) -> Trees:
        return Trees(*(getattr(self, name) for name in Trees._fields))

    def _predictor(self) -> Predictor:
        if not self.n_features_in_:
            raise RuntimeError("this HMLCForest is not fitted: call fit, or load a saved one")
        return Predictor(self._trees(), len(self.hierarchy), self._depth, self._longest)

    def _features(self, X: Any) -> Matrix:
        features = inputs.feature_matrix(X, self.feature_names, self.categories)
        if features.width != self.n_features_in_:
            raise ValueError(
                f"X has {features.width} columns, but the forest was fitted on {self.n_features_in_}"
            )
        return features.to(self.device)

    def settings(self) -> dict[str, Any]:
        rules = None if self.rules is None else self.rules.to_dict()
        return super().settings() | {"hierarchy": self.hierarchy.to_dict(), "rules": rules}

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> Self:
        rules = None if settings["rules"] is None else LabelRules.from_dict(settings["rules"])
        return cls(**settings | {"hierarchy": Hierarchy.from_dict(settings["hierarchy"]), "rules": rules})

    def facts(self) -> dict[str, Any]:
        return {
            "columns": self.n_features_in_,
            "feature_names": self.feature_names,
            "categories": self.categories,
            "rows": self._rows,
            "seed": self._seed,
        }

    def restore(self, facts: dict[str, Any]) -> None:
        self.n_features_in_, self._rows, self._seed = (
            int(facts[name]) for name in ("columns", "rows", "seed")
        )
        self.feature_names, self.categories = inputs.checked_names(
            facts["feature_names"], facts["categories"], self.n_features_in_
        )
        self.oob_scores_ = None

    def check(self) -> None:
        columns, self.n_features_in_ = self.n_features_in_, 0  # so that refused tensors are never followed
        trees, labels = self._trees(), len(self.hierarchy)
        if not columns and not trees.roots.numel():
            return
        if self.thresholds_.shape != (labels,):
            raise ValueError(
                f"the trees were grown for {self.thresholds_.numel()} labels, not these {labels}"
            )
        check_trees(trees, columns, labels)
        self._depth, self._longest = depth_of(trees), int(trees.leaf_offsets.diff().max())
        self.n_features_in_ = columns
