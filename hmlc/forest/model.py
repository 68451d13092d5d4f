"""The forest as a torch module."""

import itertools
import zlib
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor

from pcanet_torch._core import ranks
from pcanet_torch._core.model import Model

from ..decisions import LabelRules, cap_by_parents, choose_thresholds, decide, steps_down
from ..hierarchy.hierarchy import Hierarchy
from . import inputs
from .blend import grow_forest
from .calibration import TERMS, calibrate, fit_calibration
from .describe import describe
from .ensemble import Bags, Kind, Nursery
from .importances import genie3, permutation_importances
from .matrix import Matrix
from .predict import Predictor, predictor_of
from .projections import MAX_INPUTS, MAX_SPARSE_CELLS, Projections, can_project, no_projections
from .settings import BLENDED, PRESETS, check_settings, choices
from .trees import Trees, check_trees, depth_of, no_trees

_JUDGED_CELLS = 1 << 25  # rows times labels on which calibration and thresholds are chosen
_FEWEST_LEAVES = 16  # a blend passes over leaves of more than this part of the rows: they win by chance


class HMLCForest(Model):
    """A random forest of predictive clustering trees, each of which predicts all labels of a hierarchy.

    >>> h = Hierarchy.from_paths(["animal/cat", "animal/owl", "plant"])
    >>> forest = HMLCForest(h, bootstrap=False).fit([[0.0], [1.0], [2.0]], [["cat"], ["owl"], ["plant"]])
    >>> h.decode(forest.predict([[0.9]]))
    [['animal', 'animal/owl']]

    `min_samples_leaf`, `splitter` and `projections` each take a list as well. The forest then blends trees
    of every combination, in the proportions that do best out of bag.

    Args:
        max_features: The columns that a node tries: a fraction, a number, "sqrt", "log2" (⌊log₂⌋ + 1) or
            None for all. A node that none of them splits is a leaf.
        min_samples_leaf: The fewest distinct rows in a leaf.
        bootstrap: Whether each tree draws its rows with replacement, in proportion to `sample_weight`.
        splitter: "random" tries one random test per column, for extremely randomised trees.
        f_test: The significance level that a split must reach, if any.
        w0, aggregate: The weights of the labels: see `Hierarchy.weights`.
        projections: Whether trees may also split on linear projections that are fitted to the labels.
        calibrate: Whether scores are corrected by a small model that is fitted out of bag.
        oob: Whether `fit` leaves `oob_scores_`, (N, L) with NaN for a row that every tree has seen.
        thresholds: "global" or "per_label" has `fit` choose those of `predict` out of bag. Otherwise 0.5.
        rules: Exclusive and "none of these" labels, which `predict` settles.
        random_state: One seed gives one forest on every device, back end and number of threads.
    """

    roots: Tensor
    thresholds_: Tensor
    frequencies: Tensor
    calibration: Tensor
    _edges: Tensor

    def __init__(
        self,
        hierarchy: Hierarchy,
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
        self.projections = projections
        self.calibrate = calibrate
        self.oob = oob
        self.thresholds = thresholds
        self.rules = rules
        self.random_state = random_state
        check_settings(self)

        self.n_features_in_ = 0
        self.feature_names: Sequence[str] | None = None
        self.categories: inputs.Categories | None = None
        self.oob_scores_: Tensor | None = None
        self._seed = self._checksum = self._depth = self._longest = 0
        self._steps: list[int] = []
        for name, tensor in (no_trees()._asdict() | no_projections()._asdict()).items():
            self.register_buffer(name, tensor)
        for name in "frequencies", "calibration", "thresholds_":
            self.register_buffer(name, torch.empty(0, dtype=torch.float32))
        self.register_buffer("_edges", torch.empty(2, 0, dtype=torch.int64), persistent=False)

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
            feature_names, own_categories = inputs.describe_frame(X, feature_names)
            categories = own_categories if categories is None else categories
        features = inputs.feature_matrix(X, feature_names, categories)
        feature_names, categories = inputs.checked_names(feature_names, categories, features.width)
        self._follow(features.cells)
        examples = inputs.examples(
            features, nominal, categories, self.hierarchy, Y, sample_weight, self.device
        )
        seed = int(torch.randint(1 << 62, ()) if self.random_state is None else self.random_state)
        bags = Bags(examples, bool(self.bootstrap), ranks.gather(seed)[0])

        kinds = self._kinds(can_project(examples), bags.total)
        weights, projected = (
            self.hierarchy.weights(self.w0, self.aggregate),
            any(k.projections for k in kinds),
        )
        nursery = Nursery(bags, weights, projected, self.max_features, self.max_depth, self.f_test)
        predictor = grow_forest(nursery, kinds, int(self.n_estimators))
        chosen, scores = self._choose_out_of_bag(predictor, bags)

        # Nothing changes before this point, so a fit that fails leaves the earlier forest whole.
        for name, tensor in (predictor.trees._asdict() | predictor.projections._asdict() | chosen).items():
            setattr(self, name, tensor)
        self.n_features_in_, self.feature_names, self.categories = features.width, feature_names, categories
        self._seed, self.oob_scores_ = bags.seed, scores
        self._checksum = examples.checksum() if self.bootstrap else -1  # then no rows are out of bag
        self._prepare(predictor)
        return self

    def _kinds(self, narrow: bool, rows: int) -> list[Kind]:
        combinations = itertools.product(*(choices(getattr(self, name)) for name in BLENDED))
        kinds = [Kind(int(leaf), splitter, bool(projected)) for leaf, splitter, projected in combinations]
        largest = max(rows // _FEWEST_LEAVES, min(kind.min_samples_leaf for kind in kinds))
        kinds = [kind for kind in kinds if kind.min_samples_leaf <= largest]
        if kinds := [kind for kind in kinds if narrow or not kind.projections]:
            return kinds
        raise ValueError(
            f"X is past the limit for projections, {MAX_INPUTS:,} columns or, if it is sparse, "
            f"{MAX_SPARSE_CELLS:,} cells: set projections=False"
        )

    def _choose_out_of_bag(self, predictor: Predictor, bags: Bags) -> tuple[dict[str, Tensor], Tensor | None]:
        """Return the buffers for calibration and thresholds, and `oob_scores_`."""
        features, _, labels, _ = bags.examples
        thresholds = features.cells.new_full((labels.width,), 0.5)
        frequencies, weights, finish, scores = thresholds[:0], thresholds[:0], None, None
        if self.oob or self.calibrate or self.thresholds:
            left_out = bags.left_out(predictor.trees)
        if self.calibrate or self.thresholds:
            rows = bags.sample(max(_JUDGED_CELLS // labels.width, 1))
            truth, judged = (
                labels.take(rows).to_dense(),
                predictor.scores(features.take(rows), left_out[rows]),
            )
            if self.calibrate:
                frequencies = (truth.sum(0).cpu() / len(rows)).to(judged)
                weights = fit_calibration(truth, judged, frequencies).to(self.device)
                finish = partial(_calibrated, frequencies, weights, self.hierarchy, None)
                judged = torch.cat([finish(block) for block in judged.split(1 + (1 << 20) // labels.width)])
            if self.thresholds:
                thresholds = choose_thresholds(truth, judged, self.thresholds == "per_label").float()
        if self.oob:
            scores = predictor.scores(features, left_out, finish)
        return {"frequencies": frequencies, "calibration": weights, "thresholds_": thresholds}, scores

    def _prepare(self, predictor: Predictor) -> None:
        """Keep at hand what `forward` could not otherwise learn without waiting for the device."""
        self._depth, self._longest = predictor.depth, predictor.longest
        steps = list(map(torch.tensor, steps_down(self.hierarchy))) if len(self.calibration) else []
        self._edges = torch.cat([self._edges[:, :0].cpu(), *steps], 1).to(self.device)
        self._steps = [step.shape[1] for step in steps]

    def forward(self, X: Any) -> Tensor:
        """(N, L) probabilities in the order of `hierarchy.names`. No child scores above its parent."""
        return self._scores(X).to(self.dtype)

    def predict(self, X: Any, threshold: Any = None, *, top: int | None = None) -> Tensor:
        """(N, L) bool: the labels that reach `threshold` (default `thresholds_`), or the `top` best.

        The sets obey the hierarchy and the `rules`.
        """
        scores = self._scores(X)
        return decide(
            scores, self.hierarchy, self.thresholds_ if threshold is None else threshold, top, self.rules
        )

    @property
    def feature_importances_(self) -> Tensor:
        """(F,) Genie3 importances: each column's share of the variance that all splits remove."""
        return genie3(self._predictor(), self.n_features_in_)

    def permutation_importances(
        self, X: Any, Y: Any, sample_weight: Any = None, *, out_of_bag: bool = True
    ) -> Tensor:
        """(F,): by what fraction the trees' weighted squared error grows when a column is shuffled.

        Pass what `fit` was given, and each tree is judged on the rows that it has not seen. For other rows,
        set `out_of_bag=False`.
        """
        predictor = self._predictor()
        examples = inputs.examples(
            self._features(X), None, None, self.hierarchy, Y, sample_weight, self.device
        )
        counted = torch.ones(examples.features.height, len(self.roots), dtype=torch.bool, device=self.device)
        if out_of_bag:
            if examples.checksum() != self._checksum:
                raise ValueError(
                    "out of bag needs bootstrap=True, and the weights and training rows in their order: "
                    "pass held-out rows with out_of_bag=False"
                )
            counted = Bags(examples, True, self._seed).left_out(predictor.trees)
        weights = self.hierarchy.weights(self.w0, self.aggregate).to(self.device)
        return permutation_importances(predictor, examples, counted, weights, self._seed)

    def describe(self, tree: int = 0, max_depth: int | None = None) -> str:
        """One tree as nested rules. A leaf shows its rows and its likeliest labels."""
        predictor = self._predictor()
        if not 0 <= tree < len(self.roots):
            raise ValueError(f"tree must be from 0 to {len(self.roots) - 1}, got {tree}")
        names = self.feature_names or [f"x[{column}]" for column in range(self.n_features_in_)]
        return describe(predictor, tree, max_depth, self.hierarchy, names, self.categories)

    def _scores(self, X: Any) -> Tensor:
        predictor, finish = self._predictor(), None
        if self.calibration.shape[0]:
            steps = self._edges.split(self._steps, 1) if self._steps else []
            finish = partial(_calibrated, self.frequencies, self.calibration, self.hierarchy, steps)
        return predictor.scores(self._features(X), None, finish)

    def _parts(self) -> tuple[Trees, Projections]:
        trees = Trees(*(getattr(self, name) for name in Trees._fields))
        return trees, Projections(*(getattr(self, name) for name in Projections._fields))

    def _predictor(self) -> Predictor:
        if not self.n_features_in_:
            raise RuntimeError("this HMLCForest is not fitted: call fit, or load a saved one")
        return Predictor(*self._parts(), self.thresholds_.shape[0], self._depth, self._longest)

    def _features(self, X: Any) -> Matrix:
        features = inputs.feature_matrix(X, self.feature_names, self.categories)
        if features.width != self.n_features_in_:
            raise ValueError(
                f"X has {features.width} columns, but the forest was fitted on {self.n_features_in_}"
            )
        return features.to(self.device)

    def _settings(self) -> dict[str, Any]:
        rules = None if self.rules is None else self.rules.to_dict()
        return super()._settings() | {"hierarchy": self.hierarchy.to_dict(), "rules": rules}

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Self:
        rules = None if settings["rules"] is None else LabelRules.from_dict(settings["rules"])
        settings = settings | {"hierarchy": Hierarchy.from_dict(settings["hierarchy"]), "rules": rules}
        return cls(**settings)

    def _label_checksum(self) -> int:
        return zlib.crc32("\n".join(self.hierarchy.names).encode(errors="replace"))

    def _facts(self) -> dict[str, Any]:
        return {
            "columns": self.n_features_in_,
            "feature_names": self.feature_names,
            "categories": self.categories,
            "labels": self._label_checksum(),
            "training_rows": self._checksum,
            "seed": self._seed,
        }

    def _restore(self, facts: dict[str, Any]) -> None:
        if facts["labels"] != self._label_checksum():
            raise ValueError("the saved forest has other labels than this one's hierarchy, or another order")
        columns = int(facts["columns"])
        self.feature_names, self.categories = inputs.checked_names(
            facts["feature_names"], facts["categories"], columns
        )
        self.n_features_in_, self._checksum, self._seed = columns, facts["training_rows"], int(facts["seed"])
        self.oob_scores_ = None

    def _check(self) -> None:
        columns, self.n_features_in_ = self.n_features_in_, 0  # so that refused tensors are never followed
        (trees, projections), labels = self._parts(), len(self.hierarchy)
        if not columns and not trees.roots.numel():
            return
        if self.thresholds_.shape != (labels,):
            raise ValueError(
                f"the trees were grown for {self.thresholds_.numel()} labels, not these {labels}"
            )
        if (self.calibration.shape, self.frequencies.shape) not in (((0,), (0,)), ((TERMS,), (labels,))):
            raise ValueError("the forest is damaged: its calibration has the wrong shape")
        if {part.dtype for part in (self.calibration, self.frequencies, self.thresholds_)} != {torch.float32}:
            raise ValueError("the forest is damaged: its calibration or thresholds have the wrong type")
        in_range = ((self.frequencies >= 0) & (self.frequencies <= 1)).all()
        if not in_range or not torch.cat([self.calibration, self.thresholds_]).isfinite().all():
            raise ValueError("the forest is damaged: its calibration or thresholds are out of range")
        if not 0 < columns <= inputs.MAX_COLUMNS:
            raise ValueError(f"the forest is damaged: it claims {columns:,} columns")
        projections.check(columns)
        check_trees(trees, columns + projections.width, labels)
        self._prepare(predictor_of(trees, projections, labels, depth_of(trees)))
        self.n_features_in_ = columns


def _calibrated(
    frequencies: Tensor, weights: Tensor, hierarchy: Hierarchy, steps: Sequence[Tensor] | None, scores: Tensor
) -> Tensor:
    return cap_by_parents(calibrate(scores, frequencies, weights), hierarchy, steps)
