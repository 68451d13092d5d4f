"""The forest as a torch module."""

import math
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from pcanet_torch._core import modelfile, ranks
from pcanet_torch._core.arrays import ArrayLike, as_tensor
from pcanet_torch._core.model import all_or_nothing
from pcanet_torch._io.files import PathLike

from .. import decisions
from ..decisions import LabelRules, choose_thresholds, decide
from ..hierarchy.hierarchy import Hierarchy
from ..hierarchy.matrices import rows_like
from ..metrics import scored_labels
from . import packing, validation
from .bags import Bags
from .blend import grow_forest, suitable_kinds
from .contributions import contributions
from .copies import find_groups
from .describe import describe
from .ensemble import Grower
from .export import export_forest
from .fitted import FittedForest
from .frames import Categories, Schema, is_frame, schema_of
from .importances import genie3_importances, permutation_importances
from .precision import narrowed
from .predict import Predictor
from .projections import fit_projections, no_projections
from .scoring import OutOfBag, path_ends, paths_to
from .settings import PRESETS, check_settings, choices
from .validation import Features, Groups, Targets, Weights


class HMLCForest(FittedForest):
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
        max_megabytes: The memory that the trees may take, or None for no limit. Fewer trees are grown to
            stay near it, and where under 32 would fit their leaves are larger.
        kernel: Whether kernel ridge regression is blended in, if it pays out of bag. The forest then keeps
            its training rows, rounded, and so does its file.
        calibrate: Whether scores are corrected by a small model that is fitted out of bag.
        oob: Whether `fit` leaves `oob_scores_`.
        thresholds: "global" or "per_label" has `fit` choose those of `predict` out of bag. Otherwise 0.5.
        precision: The share of predicted labels that should be right. Thresholds are then chosen for it,
            and not for the best F1.
        rules: Exclusive and "none of these" labels, which `predict` settles.
        random_state: One seed gives one forest on every device, back end and number of threads. None draws
            a seed from torch's generator.

    Attributes:
        n_features_in_: The number F of columns of X, or 0 before `fit`.
        feature_names: The columns' names, or None.
        categories: For each column, its values in the order of their codes if it is nominal, or None.
        times: For each column, whether it holds times. None if none does.
        roles_: What `read_table` found the columns of the training file to be for, if it is set after `fit`.
        training_: What `hmlc train` noted of its rows, as JSON values: `files`, `rows`, their `ids`, and
            the `held_out` figures beside those of `guessing` by frequency. None after `fit`.
        path_ends_: The labels at which the training rows' paths end, if each has exactly one. Else empty.
        thresholds_: (L,) float32: the scores that labels must reach in `predict`.
        oob_scores_: With `oob`, (N, L) scores of the training rows from the members that have not seen
            them, and NaN for a row that every tree has seen. They are not saved.

    Example:
        >>> h = Hierarchy.from_paths(["animal/cat", "animal/owl", "plant"])
        >>> X, Y = [[0.0], [1.0], [2.0]], [["cat"], ["owl"], ["plant"]]
        >>> forest = HMLCForest(h, bootstrap=False).fit(X, Y)
        >>> h.decode(forest.predict([[0.9]]))
        [['animal', 'animal/owl']]
    """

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
        max_megabytes: float | None = None,
        kernel: bool = False,
        calibrate: bool = False,
        oob: bool = False,
        thresholds: str | None = None,
        precision: float | None = None,
        rules: LabelRules | None = None,
        random_state: int | None = 0,
    ) -> None:
        super().__init__(hierarchy)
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
        self.max_megabytes = max_megabytes
        self.kernel = kernel
        self.calibrate = calibrate
        self.oob = oob
        self.thresholds = thresholds
        self.precision = precision
        self.rules = rules
        self.random_state = random_state
        check_settings(self)
        hierarchy.weights(w0, aggregate)  # which checks these two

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
        weights = self.hierarchy.weights(self.w0, self.aggregate)
        schema = Schema(feature_names, categories, times)
        if is_frame(X):
            schema = schema_of(X, schema)
        features = validation.feature_matrix(X, schema)
        self.feature_names, self.categories, self.times = schema.checked(features.width)
        self.roles_ = self.training_ = None
        self._coded_here = categories is None and any(self.categories or ())
        self._follow(features.cells)
        Y, sample_weight = rows_like(Y, X), rows_like(sample_weight, X)
        examples = validation.examples(
            features, nominal, self.categories, self.hierarchy, Y, sample_weight, self.device, may_share=True
        )
        examples = examples._replace(features=narrowed(examples.features))
        seed = int(torch.randint(1 << 62, ()) if self.random_state is None else self.random_state)
        codes = validation.group_codes(rows_like(groups, X, "groups"), examples.features.height, self.device)
        grouping = find_groups(examples, codes) if self.bootstrap else None
        bags = Bags(examples, bool(self.bootstrap), ranks.gather(seed)[0], grouping)

        room = math.inf if self.max_megabytes is None else 1e6 * self.max_megabytes
        blended = choices(self.min_samples_leaf), choices(self.splitter), choices(self.projections)
        kinds, names = suitable_kinds(bags, *blended, room), self.hierarchy.names
        by_name = torch.tensor(sorted(range(len(names)), key=names.__getitem__), device=self.device)
        projected = any(kind.projections for kind in kinds)
        projections = fit_projections(bags, weights, by_name) if projected else no_projections(self.device)
        grower = Grower(bags, weights, projections, self.max_features, self.max_depth, self.f_test)
        predictor = grow_forest(grower, kinds, int(self.n_estimators), room)

        for name, tensor in (predictor.trees._asdict() | predictor.projections._asdict()).items():
            setattr(self, name, tensor)
        self.n_features_in_, self._seed = features.width, bags.seed
        self.path_ends_ = path_ends(bags, self.hierarchy)
        self._choose_out_of_bag(predictor, bags, by_name)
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

    def _choose_out_of_bag(self, predictor: Predictor, bags: Bags, by_name: Tensor) -> None:
        """Set the kernel member, the calibration, the thresholds and `oob_scores_`."""
        self.thresholds_ = torch.full((len(self.hierarchy),), 0.5, dtype=torch.float32, device=self.device)
        self.frequencies, self.calibration = self.thresholds_[:0], self.thresholds_[:0]
        self.kernel_ = self.oob_scores_ = None
        if not (self.oob or self.kernel or self.calibrate or self.thresholds or self.precision):
            return
        paths = paths_to(self.path_ends_, self.hierarchy, self.device) if self.path_ends_ else None
        unseen = OutOfBag(predictor, bags, self.hierarchy, paths)
        if self.kernel:
            unseen.add_kernel(by_name, self.calibrate)
        if self.calibrate:
            unseen.add_calibration()
        _, self.kernel_, self.frequencies, self.calibration, *_ = unseen.scoring
        if self.oob:
            self.oob_scores_ = unseen.scores(torch.arange(bags.examples.features.height, device=self.device))
        if self.thresholds or self.precision:
            rows, among = unseen.judged, scored_labels(self.hierarchy) if self.precision else None
            scores = unseen.scores(rows) if self.oob_scores_ is None else self.oob_scores_[rows]
            self.thresholds_ = choose_thresholds(
                unseen.truth(rows),
                scores,
                self.thresholds == "per_label",
                precision=self.precision,
                among=among,
            ).float()

    def predict(
        self,
        X: Features,
        threshold: float | ArrayLike | None = None,
        *,
        top: int | None = None,
        single_path: bool | None = None,
        confidence: float | None = None,
    ) -> Tensor:
        """Choose each row's labels.

        Args:
            X: (N, F), as for `forward`.
            threshold: The score that a label must reach, one or (L,). By default `thresholds_`.
            top: Keep so many of the best labels instead.
            single_path: Give each row one label and its ancestors instead. That is the default if every
                training row had one path, unless the forest has a `precision` or thresholds for each label.
            confidence: End the one path at the deepest label whose score reaches this, which may be none.

        Returns:
            (N, L) bool. The sets obey the hierarchy and the `rules`.

        Example:
            >>> h = Hierarchy.from_paths(["bird/owl", "bird/tit"])
            >>> tree = HMLCForest(h, 1, bootstrap=False).fit([[0.0]] * 3, [["owl"], ["owl"], ["tit"]])
            >>> h.decode(tree.predict([[0.0]])), h.decode(tree.predict([[0.0]], confidence=0.8))
            ([['bird', 'bird/owl']], [['bird']])
        """
        return self._decide(self._scores(X), threshold, top, single_path, confidence)

    def _decide(
        self,
        scores: Tensor,
        threshold: float | ArrayLike | None = None,
        top: int | None = None,
        single_path: bool | None = None,
        confidence: float | None = None,
        among: Tensor | None = None,
    ) -> Tensor:
        """Do what `predict` does with these `scores`. `top` picks from `among`."""
        by_score = threshold is not None or top is not None
        if single_path is None:
            single_path = confidence is not None or (self._gives_one_path() and not by_score)
        if by_score if single_path else confidence is not None:
            raise ValueError("a single path and its confidence go with neither a threshold nor top: give one")
        if not single_path:
            threshold = self.thresholds_ if threshold is None else threshold
            return decide(scores, self.hierarchy, threshold, top, self.rules, among)
        if self.path_ends_:
            ends = torch.zeros_like(self._parents, dtype=torch.bool).index_fill(
                0, self._path_labels[:, 0], True
            )
        else:  # children may add up to more than their parent, so that a row's best leaf is the safer end
            ends = scored_labels(self.hierarchy, leaves=True)
        return decisions.single_path(scores, self.hierarchy, confidence, among=ends, rules=self.rules)

    def _gives_one_path(self) -> bool:
        return bool(self.path_ends_) and not (self.precision or self.thresholds == "per_label")

    def export(self, path: PathLike) -> float:
        """Write the forest as an ONNX file, checked in onnxruntime.

        Its input `X` is (N, F) of the `feature_dtype`, and its output `scores` is (N, L) float32. The labels,
        thresholds and columns are in the metadata. With a kernel member it holds the training rows.

        Args:
            path: The file. It is written only if its scores are within 10⁻⁴ of this forest's.

        Returns:
            The largest difference in a score that the check found.

        Raises:
            ValueError: If the forest is too large for an ONNX file, or the check fails.
        """
        self._require_fitted(self.n_features_in_)
        ends = self.path_ends_ if self._gives_one_path() else []
        return export_forest(self, path, {"path_ends": ends, "rules": self._settings()["rules"]})

    def similar(self, X: Features, k: int = 5) -> tuple[Tensor, Tensor]:
        """Find the training rows that are nearest to each row. It needs `kernel=True`.

        Args:
            X: (N, F), as for `forward`.
            k: How many to find. Of a training row's copies only the first is kept.

        Returns:
            (N, k) distances from 0 to 2, nearest first, and the rows' positions in the X of `fit`.
        """
        self._require_fitted(self.n_features_in_)
        if self.kernel_ is None:
            raise ValueError(
                "this forest keeps no training rows: fit it with kernel=True, as the default recipe does"
            )
        if k < 1:
            raise ValueError(f"k must be 1 or more, got {k}")
        return self.kernel_.nearest(self._features(X), k)

    def contributions(self, X: Features, label: str, background: Features, samples: int = 64) -> Tensor:
        """Estimate what each column adds to a label's score, as a Shapley value.

        Args:
            X: (N, F) rows to explain. Each takes `samples` predictions for each column that is not 0.
            label: The label's name.
            background: Rows that show what is usual, such as the training rows.
            samples: How many of them each row is set against.

        Returns:
            (N, F) float32. A row's sum is its score less the mean score of the sampled background.
        """
        column, usual = self.hierarchy.index(label), self._features(background)
        if samples < 1 or not usual.height:
            raise ValueError("contributions need a background of one row or more, and samples of 1 or more")
        return contributions(lambda rows: self._scores(rows)[:, column], self._features(X), usual, samples)

    def by_column(self, values: ArrayLike | None = None) -> dict[str, float]:
        """Name a value for each column, and put the largest in size first.

        Args:
            values: (F,) importances, or one row's contributions. By default `feature_importances_`.

        Example:
            >>> tree = HMLCForest(Hierarchy.flat(["hot"]), 1, bootstrap=False)
            >>> tree.fit([[1.0, 5.0], [1.0, 35.0]], [[], ["hot"]], feature_names=["wind", "heat"]).by_column()
            {'heat': 1.0, 'wind': 0.0}
        """
        values = self.feature_importances_ if values is None else as_tensor(values)
        if values.shape != (self.n_features_in_,):
            raise ValueError(
                f"values must have the shape ({self.n_features_in_},), got {tuple(values.shape)}"
            )
        names = self.feature_names or [f"x[{column}]" for column in range(len(values))]
        return dict(sorted(zip(names, values.tolist(), strict=True), key=lambda pair: -abs(pair[1])))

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
            bags, leaves = Bags(examples, True, self._seed), predictor.leaves(examples.features.own)
            if not bags.grew(predictor.trees, leaves):
                bags = Bags(examples, True, self._seed, find_groups(examples, codes))
            if not bags.grew(predictor.trees, leaves):
                raise ValueError(
                    "out of bag needs bootstrap=True, and the weights, groups and training rows in their "
                    "order, with their labels: pass held-out rows with out_of_bag=False"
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

    def save(self, path: PathLike) -> None:
        """Write the forest to one safetensors file, compressed, which `hmlc.load` opens.

        Args:
            path: The file. A kill or a full disk leaves whatever was there before.
        """
        modelfile.write(path, "HMLCForest", self._settings(), packing.packed(self.state_dict()))

    def _settings(self) -> dict[str, Any]:
        rules = None if self.rules is None else self.rules.to_dict()
        return super()._settings() | {"hierarchy": self.hierarchy.to_dict(), "rules": rules}

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Self:
        rules = None if settings["rules"] is None else LabelRules.from_dict(settings["rules"])
        settings = settings | {"hierarchy": Hierarchy.from_dict(settings["hierarchy"]), "rules": rules}
        return cls(**settings)
