"""The LinearSVM module."""

import math
import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from .._core import ranks
from .._core.arrays import Array, ArrayLike, DeviceLike, as_tensor
from .._core.backend import has_float64, operator
from .._core.model import Model, all_or_nothing
from .._core.precision import exact_float32
from .feature_matrix import FeatureMatrix, is_tall
from .objective import Problems, Solution
from .products import products
from .rescaling import find_rescaling, rescaled, rescaled_copy
from .solver import solve, solver_bytes
from .sparse import Matrix, SparseRows, is_sparse
from .targets import ClassWeight, encode, fold_numbers, refuse_measurements, row_weights, signed_targets


class LinearSVM(Model):
    """One linear SVM per class against the rest, with the objective of LIBLINEAR and `LinearSVC`.

    Each minimises ½‖w‖² + ½b² + C·Σ weight·max(0, 1 − y·(wᵀx + b))². Columns on which that would learn
    nothing, such as Unix times or features of 1e-6, are shifted and scaled first.

    Args:
        C: The cost of a margin error. Lower values regularise more.
        fit_intercept: Learn the intercept b. The PCANet paper has none.
        class_weight: A weight for the rows of each class, as `{label: weight}`, or "balanced" to give all
            classes the same total weight.
        tol: `fit` ends when each class's duality gap is below this share of its objective.
        max_iter: The most Newton steps. If they do not reach `tol`, `fit` warns.
        compact: Keep the weights in float16 with a scale per class, at half the memory.

    Attributes:
        classes_: The sorted labels, as a NumPy array.
        gap_: The relative duality gap that was reached, before the weights were rounded for keeping.
        n_iter_: The Newton steps taken.
        held_out_: After `fit` with `folds`, what `cross_fit` returns. Otherwise None.

    Example:
        >>> features = torch.tensor([[9, 0], [8, 1], [0, 7], [2, 9]], dtype=torch.uint8)
        >>> LinearSVM().fit(features, ["oak", "oak", "elm", "elm"]).predict(features[1:3]).tolist()
        ['oak', 'elm']
    """

    weight: Tensor
    scale: Tensor
    bias: Tensor
    rescaling: Tensor

    def __init__(
        self,
        C: float = 1.0,
        *,
        fit_intercept: bool = True,
        class_weight: ClassWeight = None,
        tol: float = 1e-6,
        max_iter: int = 1000,
        compact: bool = False,
    ) -> None:
        super().__init__()
        for name, value in ("C", C), ("tol", tol), ("max_iter", max_iter):
            if not 0 < value < math.inf:
                raise ValueError(f"{name} must be a finite number above 0, got {value}")
        if isinstance(class_weight, Mapping) and all(0 <= w < math.inf for w in class_weight.values()):
            class_weight = {np.asarray(label).item(): float(w) for label, w in class_weight.items()}
        elif not (class_weight is None or (isinstance(class_weight, str) and class_weight == "balanced")):
            raise ValueError(
                f"class_weight must be 'balanced' or a dict of weights of 0 or more, got {class_weight!r}"
            )
        self.C, self.tol, self.max_iter = float(C), float(tol), int(max_iter)
        self.fit_intercept, self.class_weight, self.compact = bool(fit_intercept), class_weight, bool(compact)
        self.classes_: Array = np.empty(0)
        self.gap_, self.n_iter_ = math.inf, 0
        self.held_out_: Tensor | None = None
        for name in "weight", "scale", "bias", "rescaling":
            self.register_buffer(name, torch.empty(0, dtype=torch.float32))

    @property
    def converged_(self) -> bool:
        """Whether `gap_` is within `tol`."""
        return self.gap_ <= self.tol

    @property
    def coef_(self) -> Tensor:
        """The weights of the features as they were given, `(classes, D)` in float32."""
        weights = self.weight * self.scale[:, None]
        return weights * self.rescaling[1].to(weights) if self.rescaling.numel() else weights

    @property
    def intercept_(self) -> Tensor:
        """The intercepts that go with `coef_`, `(classes,)`: `bias`, or float64 if columns were shifted."""
        if not self.rescaling.numel():
            return self.bias
        device = self.rescaling.device
        return self.bias.to(device) - self.coef_.to(device).double() @ self.rescaling[0]

    @all_or_nothing
    def fit(
        self,
        features: ArrayLike,
        labels: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        folds: ArrayLike | None = None,
    ) -> Self:
        """Learn the weights. It warns if it does not converge, or does no better than a constant.

        Args:
            features: `(N, D)` of any real type, dense or sparse. They are read in tiles, so they may be
                memory-mapped, or stay on the CPU while the module is on a GPU.
            labels: `(N,)` numbers or strings.
            sample_weight: `(N,)`. A row of weight 2 counts as two rows.
            folds: As for `cross_fit`, whose result is then kept in `held_out_`.

        Returns:
            The module.
        """
        held_out = self._fit(_as_matrix(features), labels, sample_weight, folds)
        self.held_out_ = None if folds is None else held_out
        return self

    @all_or_nothing
    def cross_fit(
        self,
        features: ArrayLike,
        labels: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        folds: ArrayLike,
    ) -> Tensor:
        """Fit to all the rows, and return each row's decision values from a fit without its fold.

        The folds share one Gram matrix, so on wide features they add little time.

        Args:
            features: As for `fit`.
            labels: As for `fit`.
            sample_weight: As for `fit`.
            folds: `(N,)` fold numbers. A row with a negative one is never left out.

        Returns:
            `(N, classes)` in float32.
        """
        self.held_out_ = None
        return self._fit(_as_matrix(features), labels, sample_weight, folds)

    def forward(self, features: ArrayLike) -> Tensor:
        """Return the decision values of `(N, D)` features: `(N, classes)`, in the order of `classes_`."""
        return self._scores(features).to(self.dtype)

    def predict(self, features: ArrayLike) -> Tensor | Array:
        """Return the label of each row of `(N, D)` features: a tensor for numbers, an array for strings."""
        best = finite_scores(self._scores(features)).argmax(1)
        if self.classes_.dtype.kind == "U":
            return self.classes_[best.cpu().numpy()]
        classes = as_tensor(self.classes_)
        if classes.is_floating_point() and not has_float64(self.device):
            classes = classes.float()
        return classes.to(self.device)[best]

    def score(self, features: ArrayLike, labels: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the share of rows whose label is predicted.

        Args:
            features: `(N, D)`.
            labels: `(N,)` true labels.
            sample_weight: `(N,)`, how much each row counts.
        """
        from sklearn.metrics import accuracy_score

        truth, predicted, weights = (
            each.numpy(force=True) if isinstance(each, Tensor) else each
            for each in (labels, self.predict(features), sample_weight)
        )
        return float(accuracy_score(truth, predicted, sample_weight=weights))

    @staticmethod
    def memory_needed(rows: int, features: int, classes: int, device: DeviceLike = "cpu") -> int:
        """Estimate the bytes that `fit` takes beside the features.

        Args:
            rows: N.
            features: D.
            classes: How many there are. With folds, multiply by one more than their number.
            device: Where the fit runs.
        """
        return solver_bytes(rows, features, classes, torch.device(device))

    def _fit(
        self, features: Matrix, labels: ArrayLike, sample_weight: ArrayLike | None, folds: ArrayLike | None
    ) -> Tensor:
        """Fit, and return the decision values of this rank's rows, held out if there are `folds`."""
        if isinstance(features, Tensor):
            self._follow(features)
        classes, codes = encode("labels", labels, len(features))
        refuse_measurements(classes, len(codes))
        if len(classes) < 2 or not features.shape[1]:
            raise ValueError(
                f"an SVM needs at least two classes and one feature, got {len(classes)} class(es) "
                f"and features of shape {tuple(features.shape)}"
            )
        weights = row_weights(sample_weight, self.class_weight, classes, codes, len(features))
        fold = None if folds is None else fold_numbers(folds, len(features))

        device = self.device if has_float64(self.device) else torch.device("cpu")
        C = self.C if weights is None else self.C * float(weights.mean())
        with exact_float32(device):
            matrix = self._rescaled_matrix(features, C, device)
            targets = signed_targets(len(classes), codes, weights, fold, matrix.mine).to(device)
            problems = Problems(targets, 1 if len(classes) == 2 else len(classes), C, self.tol, self.max_iter)
            solution = solve(matrix, problems)
        self._keep(solution, problems.kept)
        self.classes_, self.gap_, self.n_iter_ = classes, solution.gap, solution.steps

        by_fit = solution.outputs.unflatten(0, (-1, problems.kept))
        outputs = _both_signs(by_fit[0])
        self._warn_of_failure(ranks.gather_rows(outputs.max(0).indices).cpu(), codes, weights)
        if fold is not None:
            fits = fold[matrix.mine].to(device).expand(1, problems.kept, -1)
            outputs = _both_signs(by_fit.gather(0, fits)[0])
        return outputs.T.float().to(self.device)

    def _rescaled_matrix(self, features: Matrix, C: float, device: torch.device) -> FeatureMatrix:
        """Set `rescaling`, and return the features as the solvers will see them."""
        matrix = FeatureMatrix(features, device, self.fit_intercept)
        self.rescaling = self.bias.new_empty(0)
        tall = is_tall(matrix.rows, matrix.width)
        if matrix.bounds is None or not len(
            found := find_rescaling(matrix.bounds, C, self.fit_intercept, tall)
        ):
            return matrix
        if (factor := float(found[1].max())) > 1:
            _warn(
                f"features are so small that at C={self.C:g} the fit would be no better than a constant, so "
                f"they were multiplied by {factor:.2g}. To choose for yourself, scale them or raise C",
            )
        self.rescaling = found.to(device)
        return FeatureMatrix(rescaled_copy(matrix.values, found), device, self.fit_intercept)

    def _keep(self, solution: Solution, problems: int) -> None:
        """Store the weights and intercepts of the leading `problems`."""
        weight = _both_signs(solution.weights[:problems])
        if not math.isfinite(weight.sum().float()):
            raise ValueError(
                f"the weights overflow at C={self.C:g}: lower C, and bring the features nearer to 1"
            )
        scale = weight.new_ones(len(weight), dtype=torch.float32)
        if self.compact:
            # A power of two costs no digits, and this one keeps the small weights clear of underflow.
            largest = weight.amax(1).maximum(-weight.amin(1)).float()
            scale = torch.ldexp(scale, (torch.frexp(largest).exponent - 14).clamp(min=-100))
            weight = weight.div_(scale[:, None])
        self.weight = weight.to(torch.float16 if self.compact else torch.float32).contiguous().to(self.device)
        self.scale = scale.to(self.device)
        self.bias = _both_signs(solution.biases[:problems]).float().to(self.device)

    def _warn_of_failure(self, predicted: Tensor, codes: Tensor, weights: Tensor | None) -> None:
        """Warn if the gap is open, or if naming the commonest class gets as many training rows right."""
        weights = torch.ones_like(codes, dtype=torch.float64) if weights is None else weights
        right, commonest = codes.bincount(weights * (predicted == codes)).sum(), codes.bincount(weights).max()
        if not self.converged_:
            cure = "Raise max_iter" if self.n_iter_ >= self.max_iter else "Rounding stops it: lower C"
            _warn(
                f"LinearSVM did not converge: after {self.n_iter_} steps the relative duality gap is "
                f"{self.gap_:.2g} and tol is {self.tol:g}. {cure}, or bring the features to a like scale",
            )
        elif right <= commonest < weights.sum():
            cure = "Standardise the features, raise C" if self.fit_intercept else "Set fit_intercept=True"
            _warn(
                f"LinearSVM is no better than a constant: {right / weights.sum():.0%} of the training rows "
                f"are right. {cure}, or for a rare class set class_weight='balanced'",
            )

    def _scores(self, given: ArrayLike) -> Tensor:
        """Return the decision values in float32, whatever the module's `dtype`."""
        features = _as_matrix(given)
        self._require_fitted(self.weight.numel())
        if features.shape[1] != self.weight.shape[1]:
            raise ValueError(
                f"features has {features.shape[1]} columns, but the SVM was fitted to {self.weight.shape[1]}"
            )
        if self.rescaling.numel():
            features = rescaled(features[:, :], self.rescaling)
        if isinstance(features, SparseRows):  # an operator takes only tensors
            return products(features, self.weight, torch.float32).mul_(self.scale).add_(self.bias)
        return svm_scores(features, self.weight, self.scale, self.bias)

    def _settings(self) -> dict[str, Any]:
        settings = super()._settings()
        if isinstance(self.class_weight, Mapping):  # JSON would turn its keys into strings
            settings["class_weight"] = list(self.class_weight.items())
        return settings

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Self:
        if isinstance(pairs := settings.get("class_weight"), list):
            settings = settings | {"class_weight": dict(pairs)}
        return cls(**settings)

    def _facts(self) -> dict[str, Any]:
        if not len(self.classes_):
            return {}
        return {"classes": self.classes_.tolist(), "gap": self.gap_, "steps": self.n_iter_}

    def _restore(self, facts: dict[str, Any]) -> None:
        self.classes_, self.gap_, self.n_iter_ = np.array(facts["classes"]), facts["gap"], facts["steps"]

    def _migrate(self, state: dict[str, Tensor], prefix: str) -> None:
        if prefix + "bias" in state:
            state.setdefault(prefix + "rescaling", state[prefix + "bias"].new_empty(0))

    def _check(self) -> None:
        classes, width = len(self.classes_), self.weight.shape[-1]
        shapes = [tuple(tensor.shape) for tensor in (self.weight, self.scale, self.bias)]
        if shapes != [(classes, width) if classes else (0,), (classes,), (classes,)]:
            raise ValueError(f"weights, scales and biases of shapes {shapes} do not suit {classes} classes")
        if self.rescaling.shape not in ((0,), (2, width)):
            raise ValueError(
                f"a rescaling of shape {tuple(self.rescaling.shape)} does not suit {width} columns"
            )


@operator(lambda features, weight, scale, bias: bias.new_empty(features.shape[0], bias.shape[0]))
def svm_scores(features: Tensor, weight: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    """Return `features @ weight.T * scale + bias` in float32."""
    if torch.compiler.is_exporting():
        return features.float() @ weight.float().T * scale + bias
    return products(features, weight, torch.float32).mul_(scale).add_(bias)


def finite_scores(scores: Tensor) -> Tensor:
    """Return decision values, unless they show that the features were not all finite."""
    if not math.isfinite(scores.sum()) and (unusable := ~scores.isfinite().all(1)).any():
        raise ValueError(f"row {int(unusable.byte().argmax())} of features has NaN or infinite values")
    return scores


def _as_matrix(features: ArrayLike) -> Matrix:
    matrix: Any = features if is_sparse(features) else as_tensor(features)
    if matrix.ndim != 2:
        cure = "turn images into rows with PCANet.counts" if matrix.ndim > 2 else "reshape one row to (1, -1)"
        raise ValueError(f"features must be an (N, D) matrix, got shape {tuple(matrix.shape)}: {cure}")
    return SparseRows(matrix) if is_sparse(matrix) else matrix


def _both_signs(per_problem: Tensor) -> Tensor:
    """Return a row for each class, where the one problem of two classes has only the second's."""
    return torch.cat([-per_problem, per_problem]) if len(per_problem) == 1 else per_problem


def _warn(message: str) -> None:
    """Warn in the name of the caller of `fit`, from a method that `_fit` calls."""
    warnings.warn(message, RuntimeWarning, stacklevel=6)
