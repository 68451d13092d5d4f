"""What a fitted forest holds, how that scores rows, and how it is checked on loading."""

import warnings
import zlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pcanet_torch._core.model import Model

from ..decisions import steps_down
from ..hierarchy.hierarchy import Hierarchy
from . import packing, validation
from .calibration import KERNEL_TERMS, PATH_TERMS, TERMS, Paths
from .csr import Matrix
from .frames import Categories, Schema, is_frame
from .kernel_member import KernelMember
from .predict import Predictor, predictor_of
from .projections import Projections, no_projections
from .scoring import Scoring, paths_to
from .trees import Trees, check_trees, depth_of, no_trees
from .validation import Features


class FittedForest(Model):
    """The tensors and columns of an `HMLCForest`, which describes them and adds the settings and `fit`."""

    roots: Tensor
    splits: Tensor
    subsets: Tensor
    split_thresholds: Tensor
    thresholds_: Tensor
    frequencies: Tensor
    calibration: Tensor
    kernel_: KernelMember | None
    _edges: Tensor
    _path_labels: Tensor
    _parents: Tensor

    def __init__(self, hierarchy: Hierarchy) -> None:
        super().__init__()
        if not isinstance(hierarchy, Hierarchy):
            raise TypeError(
                f"hierarchy must be a Hierarchy, got {type(hierarchy).__name__}: see Hierarchy.from_paths"
            )
        self.hierarchy = hierarchy
        self.n_features_in_ = 0
        self.feature_names: Sequence[str] | None = None
        self.categories: Categories | None = None
        self.times: Sequence[bool] | None = None
        self.roles_: dict[str, Any] | None = None
        self.training_: dict[str, Any] | None = None
        self.path_ends_: list[int] = []
        self._coded_here = False  # whether the codes of `categories` were chosen by `fit`, not by the user
        self.oob_scores_: Tensor | None = None
        self._seed = self._depth = self._longest = 0
        self._steps: list[int] = []
        for name, tensor in (no_trees()._asdict() | no_projections()._asdict()).items():
            self.register_buffer(name, tensor)
        for name in "frequencies", "calibration", "thresholds_":
            self.register_buffer(name, torch.empty(0, dtype=torch.float32))
        for name in "_edges", "_path_labels", "_parents":
            self.register_buffer(name, torch.empty(2, 0, dtype=torch.int64), persistent=False)
        self.register_module("kernel_", None)

    def forward(self, X: Features) -> Tensor:
        """Score every label for each row.

        Args:
            X: (N, F) in any form that `fit` takes. A DataFrame's columns are matched by name, and its
                categories by value, whatever their case and spacing. Unknown values count as missing.

        Returns:
            (N, L) probabilities in the order of `hierarchy.names`. No child scores above its parent.
        """
        return self._scores(X).to(self.dtype)

    @property
    def feature_dtype(self) -> torch.dtype:
        """The type in which X is read: float32, or float64 if the training rows needed its digits."""
        return self.split_thresholds.dtype

    def _schema(self) -> Schema:
        return Schema(self.feature_names, self.categories, self.times)

    def _scores(self, X: Features) -> Tensor:
        predictor, steps = self._predictor(), self._edges.split(self._steps, 1) if self._steps else []
        paths = Paths(self._path_labels, self._parents) if self.path_ends_ else None
        scoring = Scoring(self.hierarchy, self.kernel_, self.frequencies, self.calibration, paths, steps)
        return predictor.scores(self._features(X), None, scoring.of_new_rows)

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

    def _prepare(self, predictor: Predictor) -> None:
        """Keep at hand what `forward` could not otherwise learn without waiting for the device."""
        self._depth, self._longest = predictor.depth, predictor.longest
        is_capped = len(self.calibration) or self.kernel_ is not None
        steps = list(map(torch.tensor, steps_down(self.hierarchy))) if is_capped else []
        self._edges = torch.cat([torch.empty(2, 0, dtype=torch.int64), *steps], 1).to(self.device)
        self._steps = [step.shape[1] for step in steps]
        if self.path_ends_:
            self._path_labels, self._parents = paths_to(self.path_ends_, self.hierarchy, self.device)

    def _label_checksum(self) -> int:
        return zlib.crc32("\n".join(self.hierarchy.names).encode(errors="replace"))

    def _facts(self) -> dict[str, Any]:
        return {
            "columns": self.n_features_in_,
            "feature_names": self.feature_names,
            "categories": self.categories,
            "times": self.times,
            "roles": self.roles_,
            "training": self.training_,
            "path_ends": [self.hierarchy.names[end] for end in self.path_ends_],
            "kernel": self.kernel_ is not None,
            "coded_here": self._coded_here,
            "labels": self._label_checksum(),
            "seed": self._seed,
        }

    def _restore(self, facts: dict[str, Any]) -> None:
        if facts["labels"] != self._label_checksum():
            raise ValueError("the saved forest has other labels than this one's hierarchy, or another order")
        columns = int(facts["columns"])
        schema = Schema(facts["feature_names"], facts["categories"], facts.get("times"))
        self.feature_names, self.categories, self.times = schema.checked(columns)
        self._coded_here, self.roles_ = bool(facts.get("coded_here")), facts.get("roles")
        self.n_features_in_, self._seed = columns, int(facts["seed"])
        self.path_ends_ = list(map(self.hierarchy.index, facts.get("path_ends", ())))
        self.kernel_ = KernelMember() if facts.get("kernel") else None
        self.training_, self.oob_scores_ = facts.get("training"), None

    def _migrate(self, state: dict[str, Tensor], prefix: str) -> None:
        packing.unpack(state, prefix)
        scales, weights = state.get(prefix + "projection_scales"), state.get(prefix + "calibration")
        if scales is not None and weights is not None and prefix + "projection_reaches" not in state:
            state[prefix + "projection_reaches"] = torch.full_like(scales, torch.inf)
            if len(weights):  # format 1 has the first six terms
                state[prefix + "calibration"] = torch.nn.functional.pad(weights, (0, TERMS - 6))

    def _check(self) -> None:
        columns, self.n_features_in_ = self.n_features_in_, 0  # so that refused tensors are never followed
        (trees, projections), labels = self._parts(), len(self.hierarchy)
        if not columns and not trees.roots.numel():
            return
        if self.thresholds_.shape != (labels,):
            raise ValueError(
                f"the trees were grown for {self.thresholds_.numel()} labels, not these {labels}"
            )
        terms = (
            PATH_TERMS if self.path_ends_ else KERNEL_TERMS if self.kernel_ and self.kernel_.share else TERMS
        )
        if (self.calibration.shape, self.frequencies.shape) not in (((0,), (0,)), ((terms,), (labels,))):
            raise ValueError("the forest is damaged: its calibration has the wrong shape")
        if {part.dtype for part in (self.calibration, self.frequencies, self.thresholds_)} != {torch.float32}:
            raise ValueError("the forest is damaged: its calibration or thresholds have the wrong type")
        in_range = ((self.frequencies >= 0) & (self.frequencies <= 1)).all()
        if not in_range or not torch.cat([self.calibration, self.thresholds_]).isfinite().all():
            raise ValueError("the forest is damaged: its calibration or thresholds are out of range")
        if not 0 < columns <= validation.MAX_COLUMNS:
            raise ValueError(f"the forest is damaged: it claims {columns:,} columns")
        projections.check(columns, self.feature_dtype)
        if self.kernel_ is not None:
            self.kernel_.check(columns, labels)
        check_trees(trees, columns + projections.width, labels)
        self._prepare(predictor_of(trees, projections, labels, depth_of(trees)))
        self.n_features_in_ = columns
