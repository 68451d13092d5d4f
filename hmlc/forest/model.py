"""The forest as a torch module."""

import itertools
import warnings
import zlib
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor

from pcanet_torch._core import ranks
from pcanet_torch._core.arrays import ArrayLike
from pcanet_torch._core.model import Model, all_or_nothing

from ..decisions import LabelRules, cap_by_parents, choose_thresholds, decide, steps_down
from ..hierarchy.hierarchy import Hierarchy
from ..hierarchy.matrices import rows_like
from . import validation
from .bags import Bags
from .blend import grow_forest
from .calibration import TERMS, calibrate, fit_calibration
from .copies import find_groups
from .csr import Matrix
from .describe import describe
from .ensemble import Grower, Kind
from .frames import Categories, Schema, is_frame, schema_of
from .importances import genie3_importances, permutation_importances
from .precision import narrowed
from .predict import Predictor, predictor_of
from .projections import MAX_INPUTS, MAX_SPARSE_CELLS, Projections, can_project, no_projections
from .settings import BLENDED, PRESETS, check_settings, choices
from .trees import Trees, check_trees, depth_of, no_trees
from .validation import Features, Groups, Targets, Weights

_JUDGED_CELLS = 1 << 25  # rows times labels on which calibration and thresholds are chosen
_FEWEST_LEAVES = 16  # a blend passes over leaves of more than this part of the rows: they win by chance


class HMLCForest(Model):
    """A random forest of predictive clustering trees, each of which predicts all labels of a hierarchy.

    No label ever scores above its parent. The module moves, saves, compiles and exports like any other.

    `min_samples_leaf`, `splitter` and `projections` each take a list as well. The forest then blends trees
    of every combination, in the proportions that do best out of bag.

    Args:
        hierarchy: The L labels and their parents.
        n_estimators: The number of trees.
        max_features: The columns that a node tries: a fraction, a number, "sqrt", "log2" (⌊log₂⌋ + 1) or
            None for all. Constant columns do not count. A node that none of them splits is a leaf.
        min_samples_leaf: The fewest distinct rows in a leaf.
        max_depth: The most splits from a root to a leaf, or None for no limit.
        bootstrap: Whether each tree draws its rows with replacement, in proportion to `sample_weight`.
        splitter: "best" tries every test on a column. "random" tries one, for extremely randomised trees.
        f_test: The significance level that a split must reach, if any.
        w0: A label weighs this times the `aggregate` of its parents' weights: see `Hierarchy.weights`.
        aggregate: "mean", "sum", "min" or "max".
        projections: Whether trees may also split on linear projections that are fitted to the labels.
        calibrate: Whether scores are corrected by a small model that is fitted out of bag.
        oob: Whether `fit` leaves `oob_scores_`.
        thresholds: "global" or "per_label" has `fit` choose those of `predict` out of bag. Otherwise 0.5.
        rules: Exclusive and "none of these" labels, which `predict` settles.
        random_state: One seed gives one forest on every device, back end and number of threads. None draws
            a seed from torch's generator.

    Attributes:
        n_features_in_: The number F of columns of X, or 0 before `fit`.
        feature_names: The columns' names, or None.
        categories: For each column, its values in the order of their codes if it is nominal, or None.
        times: For each column, whether it holds times. None if none does.
        roles_: What `read_table` found the columns of the training file to be for, if it is set after `fit`.
        thresholds_: (L,) float32: the scores that labels must reach in `predict`.
        oob_scores_: With `oob`, (N, L) scores of the training rows from the trees that have not seen them,
            and NaN for a row that every tree has seen. They are not saved.

    Example:
        >>> h = Hierarchy.from_paths(["animal/cat", "animal/owl", "plant"])
        >>> X, Y = [[0.0], [1.0], [2.0]], [["cat"], ["owl"], ["plant"]]
        >>> forest = HMLCForest(h, bootstrap=False).fit(X, Y)
        >>> h.decode(forest.predict([[0.9]]))
        [['animal', 'animal/owl']]
    """

    roots: Tensor
    split_thresholds: Tensor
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
        self.categories: Categories | None = None
        self.times: Sequence[bool] | None = None
        self.roles_: dict[str, Any] | None = None
        self._coded_here = False  # whether the codes of `categories` were chosen by `fit`, not by the user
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
        """Return an unfitted forest with ready-made settings.

        Args:
            name: "accurate" for the best predictions, or "paper" for the annotation paper's forest.
            hierarchy: The labels.
            overrides: Any parameters of the constructor, which take the place of the preset's.

        Example:
            >>> HMLCForest.preset("accurate", Hierarchy.flat(["a", "b"]), n_estimators=50).calibrate
            True
        """
        if name not in PRESETS:
            raise ValueError(f"unknown preset {name!r}: choose {' or '.join(map(repr, PRESETS))}")
        return cls(hierarchy, **PRESETS[name] | overrides)

    @all_or_nothing
    def fit(
        self,
        X: Features,
        Y: Targets,
        sample_weight: "Weights | None" = None,
        *,
        groups: "Groups | None" = None,
        nominal: ArrayLike | None = None,
        feature_names: Sequence[str] | None = None,
        categories: Categories | None = None,
        times: Sequence[bool] | None = None,
    ) -> Self:
        """Grow the trees. A fit that fails leaves the earlier forest whole.

        Args:
            X: (N, F) dense, sparse (SciPy or torch) or a DataFrame, with NaN for missing values.
            Y: Each row's labels, as lists of names or as dense or sparse (N, L) indicators. Ancestors are
                implied. If X and Y are both from pandas, their rows are matched by index.
            sample_weight: (N,) weights that are not negative, matched as Y is.
            groups: (N,) numbers or names, matched as Y is. Rows of one value, such as those of one patient,
                are drawn together, as equal rows always are, so that out-of-bag scores hold for new groups.
            nominal: A bool for each column: whether its values 0, 1, 2, … are unordered categories.
            feature_names: Each column's name, by which later files and DataFrames are matched.
            categories: For each column, the names of its values if it is nominal, or else None.
            times: A bool for each column: whether it holds times, as seconds since 1970 in UTC.
                A DataFrame has its own names, categories and times.

        Returns:
            The forest itself, on the device of X if it was on the CPU.
        """
        check_settings(self)
        schema = Schema(feature_names, categories, times)
        if is_frame(X):
            schema = schema_of(X, schema)
        features = validation.feature_matrix(X, schema)
        self.feature_names, self.categories, self.times = schema.checked(features.width)
        self.roles_ = None
        self._coded_here = categories is None and any(self.categories or ())
        self._follow(features.cells)
        Y, sample_weight = rows_like(Y, X), rows_like(sample_weight, X)
        examples = validation.examples(
            features, nominal, self.categories, self.hierarchy, Y, sample_weight, self.device
        )
        features = narrowed(examples.features)
        examples = examples._replace(features=features)
        seed = int(torch.randint(1 << 62, ()) if self.random_state is None else self.random_state)
        codes = validation.group_codes(rows_like(groups, X, "groups"), features.height, self.device)
        grouping = find_groups(examples, codes) if self.bootstrap else None
        bags = Bags(examples, bool(self.bootstrap), ranks.gather(seed)[0], grouping)

        kinds = self._kinds(can_project(examples), int(bags.merged_weights.count_nonzero()))
        weights = self.hierarchy.weights(self.w0, self.aggregate)
        projected = any(kind.projections for kind in kinds)
        grower = Grower(bags, weights, projected, self.max_features, self.max_depth, self.f_test)
        predictor = grow_forest(grower, kinds, int(self.n_estimators))
        chosen, scores = self._choose_out_of_bag(predictor, bags)

        for name, tensor in (predictor.trees._asdict() | predictor.projections._asdict() | chosen).items():
            setattr(self, name, tensor)
        self.n_features_in_, self._seed, self.oob_scores_ = features.width, bags.seed, scores
        self._checksum = bags.checksum() if self.bootstrap else -1  # then no rows are out of bag
        self._prepare(predictor)
        return self

    def cross_fit(
        self, X: Features, Y: Targets, sample_weight: "Weights | None" = None, **options: Any
    ) -> Tensor:
        """Fit, and return each training row's scores from the members that have not seen it or its group.

        Args:
            X, Y, sample_weight, options: As for `fit`.

        Returns:
            (N, L) float32, with NaN for a row that every tree has seen. It has the rows of all ranks.
        """
        asked, self.oob = self.oob, True
        try:
            scores = self.fit(X, Y, sample_weight, **options).oob_scores_
        finally:
            self.oob = asked
        assert scores is not None
        self.oob_scores_ = None
        return scores

    def _kinds(self, narrow: bool, rows: int) -> list[Kind]:
        """List the combinations of blended settings that suit the data."""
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
        thresholds = features.cells.new_full((labels.width,), 0.5, dtype=torch.float32)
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

    def forward(self, X: Features) -> Tensor:
        """Score every label for each row.

        Args:
            X: (N, F) in any form that `fit` takes. A DataFrame's columns are matched by name, and its
                categories by value, whatever their case and spacing. Unknown values count as missing.

        Returns:
            (N, L) probabilities in the order of `hierarchy.names`. No child scores above its parent.
        """
        return self._scores(X).to(self.dtype)

    def predict(
        self, X: Features, threshold: float | ArrayLike | None = None, *, top: int | None = None
    ) -> Tensor:
        """Choose each row's labels.

        Args:
            X: (N, F), as for `forward`.
            threshold: The score that a label must reach, one or (L,). By default `thresholds_`.
            top: Keep so many of the best labels instead.

        Returns:
            (N, L) bool. The sets obey the hierarchy and the `rules`.
        """
        scores = self._scores(X)
        return decide(
            scores, self.hierarchy, self.thresholds_ if threshold is None else threshold, top, self.rules
        )

    @property
    def feature_dtype(self) -> torch.dtype:
        """The type in which X is read: float32, or float64 if the training rows needed its digits."""
        return self.split_thresholds.dtype

    @property
    def feature_importances_(self) -> Tensor:
        """(F,) Genie3 importances: each column's share of the variance that all splits remove."""
        return genie3_importances(self._predictor(), self.n_features_in_)

    def permutation_importances(
        self,
        X: Features,
        Y: Targets,
        sample_weight: "Weights | None" = None,
        *,
        groups: "Groups | None" = None,
        out_of_bag: bool = True,
    ) -> Tensor:
        """Measure how much worse the trees do when a column is shuffled.

        Args:
            X: (N, F), as for `forward`.
            Y: The rows' labels, as for `fit`.
            sample_weight, groups: As for `fit`.
            out_of_bag: Whether these are the rows, weights and groups of `fit`. Each tree is then judged on
                the rows that it has not seen.

        Returns:
            (F,) float32: the fraction by which the weighted squared error grows.
        """
        predictor = self._predictor()
        Y, sample_weight = rows_like(Y, X), rows_like(sample_weight, X)
        examples = validation.examples(
            self._features(X), None, None, self.hierarchy, Y, sample_weight, self.device
        )
        counted = torch.ones(examples.features.height, len(self.roots), dtype=torch.bool, device=self.device)
        if out_of_bag:
            codes = validation.group_codes(rows_like(groups, X, "groups"), len(counted), self.device)
            bags = Bags(examples, True, self._seed)
            if bags.checksum() != self._checksum:
                bags = Bags(examples, True, self._seed, find_groups(examples, codes))
            if bags.checksum() != self._checksum:
                raise ValueError(
                    "out of bag needs bootstrap=True, and the weights, groups and training rows in their "
                    "order: pass held-out rows with out_of_bag=False"
                )
            counted = bags.left_out(predictor.trees)
        weights = self.hierarchy.weights(self.w0, self.aggregate).to(self.device)
        return permutation_importances(predictor, examples, counted, weights, self._seed)

    def describe(self, tree: int = 0, max_depth: int | None = None) -> str:
        """Write one tree as nested rules. A leaf shows its likeliest labels and its number of rows.

        Args:
            tree: Which tree, from 0.
            max_depth: How many levels to show, or None for all.

        Example:
            >>> tree = HMLCForest(Hierarchy.flat(["cold", "hot"]), 1, bootstrap=False)
            >>> print(tree.fit([[5.0], [35.0]], [["cold"], ["hot"]], feature_names=["heat"]).describe())
            if heat <= 20.0:
                cold 1.00 (1 row)
            else:
                hot 1.00 (1 row)
        """
        predictor = self._predictor()
        if not 0 <= tree < len(self.roots):
            raise ValueError(f"tree must be from 0 to {len(self.roots) - 1}, got {tree}")
        return describe(predictor, tree, max_depth, self.hierarchy, self.n_features_in_, self._schema())

    def _schema(self) -> Schema:
        return Schema(self.feature_names, self.categories, self.times)

    def _scores(self, X: Features) -> Tensor:
        predictor, finish = self._predictor(), None
        if self.calibration.shape[0]:
            steps = self._edges.split(self._steps, 1) if self._steps else []
            finish = partial(_calibrated, self.frequencies, self.calibration, self.hierarchy, steps)
        return predictor.scores(self._features(X), None, finish)

    def _parts(self) -> tuple[Trees, Projections]:
        trees = Trees(*(getattr(self, name) for name in Trees._fields))
        return trees, Projections(*(getattr(self, name) for name in Projections._fields))

    def _predictor(self) -> Predictor:
        self._require_fitted(self.n_features_in_)
        return Predictor(*self._parts(), self.thresholds_.shape[0], self._depth, self._longest)

    def _features(self, X: Features) -> Matrix:
        """Read X as the training rows were read. A `Matrix` is taken to be coded already."""
        if not (is_frame(X) or isinstance(X, Matrix) or torch.compiler.is_compiling()):
            if self._coded_here and (not isinstance(X, Tensor) or self._schema().has_numbered_categories()):
                raise TypeError(
                    "X must be a DataFrame, as it was in fit, for its nominal columns to be read: "
                    "pass pandas.DataFrame(X, columns=forest.feature_names)"
                )
            if self.feature_dtype == torch.float64 and str(getattr(X, "dtype", "")).endswith("float32"):
                warnings.warn(
                    "X is float32, which has lost digits that this forest splits on: pass float64",
                    stacklevel=2,
                )
        features = validation.feature_matrix(X, self._schema(), self.feature_dtype)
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
            "times": self.times,
            "roles": self.roles_,
            "coded_here": self._coded_here,
            "labels": self._label_checksum(),
            "training_rows": self._checksum,
            "seed": self._seed,
        }

    def _restore(self, facts: dict[str, Any]) -> None:
        if facts["labels"] != self._label_checksum():
            raise ValueError("the saved forest has other labels than this one's hierarchy, or another order")
        columns = int(facts["columns"])
        schema = Schema(facts["feature_names"], facts["categories"], facts.get("times"))
        self.feature_names, self.categories, self.times = schema.checked(columns)
        self._coded_here, self.roles_ = bool(facts.get("coded_here")), facts.get("roles")
        self.n_features_in_, self._checksum, self._seed = columns, facts["training_rows"], int(facts["seed"])
        self.oob_scores_ = None

    def _migrate(self, state: dict[str, Tensor], prefix: str) -> None:
        if (scales := state.get(prefix + "projection_scales")) is not None:
            state.setdefault(prefix + "projection_reaches", torch.full_like(scales, torch.inf))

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
        if not 0 < columns <= validation.MAX_COLUMNS:
            raise ValueError(f"the forest is damaged: it claims {columns:,} columns")
        projections.check(columns, self.feature_dtype)
        check_trees(trees, columns + projections.width, labels)
        self._prepare(predictor_of(trees, projections, labels, depth_of(trees)))
        self.n_features_in_ = columns


def _calibrated(
    frequencies: Tensor, weights: Tensor, hierarchy: Hierarchy, steps: Sequence[Tensor] | None, scores: Tensor
) -> Tensor:
    return cap_by_parents(calibrate(scores, frequencies, weights), hierarchy, steps)
