"""The LinearSVM module."""

import math
import warnings
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from .._core import ranks
from .._core.arrays import as_tensor
from .._core.backend import exact_float32, operator
from .._core.memory import piece_bytes
from .._core.model import Model
from .._core.private import multiplies_bytes
from .dual import MOST_ROUGH_ROWS, MOST_ROWS, first_working_size, solve_dual
from .gram import tile_bytes
from .hessians import MOST_DIRECT_COLUMNS, spare_bytes
from .matrix import FeatureMatrix
from .objective import Problems, Solution
from .primal import solve_primal
from .products import products
from .sparse import SparseMatrix, is_sparse

_MOST_SPARSE_STEPS = 20  # features that need more are ill-conditioned, which a Gram matrix does not mind


class LinearSVM(Model):
    """One linear SVM per class against the rest, with LIBLINEAR's objective ½‖w‖² + C·Σ max(0, 1 − y·wᵀx)².

    Args:
        C: the cost of a margin error.
        fit_intercept: add a constant feature of 1, whose weight is penalised like the others.
        tol: `fit` ends when each class's duality gap is below this share of its objective.
        max_iter: the most Newton steps. If they do not reach `tol`, `fit` warns.
        compact: keep the weights in float16 with a scale per class, at half the memory.

    After `fit`, `classes_` holds the sorted labels, `gap_` the share reached before the weights were
    rounded for keeping, and `n_iter_` the steps taken.

    >>> features = torch.tensor([[9, 0], [8, 1], [0, 7], [2, 9]], dtype=torch.uint8)
    >>> LinearSVM().fit(features, ["oak", "oak", "elm", "elm"]).predict(features[1:3]).tolist()
    ['oak', 'elm']
    """

    weight: Tensor
    scale: Tensor
    bias: Tensor

    def __init__(
        self,
        C: float = 1.0,
        *,
        fit_intercept: bool = False,
        tol: float = 1e-6,
        max_iter: int = 1000,
        compact: bool = False,
    ) -> None:
        super().__init__()
        for name, value in ("C", C), ("tol", tol), ("max_iter", max_iter):
            if not 0 < value < math.inf:
                raise ValueError(f"{name} must be a finite number above 0, got {value}")
        self.C, self.tol, self.max_iter = float(C), float(tol), int(max_iter)
        self.fit_intercept, self.compact = bool(fit_intercept), bool(compact)
        self.classes_ = np.empty(0)
        self.gap_, self.n_iter_ = math.inf, 0
        self.held_out_: Tensor | None = None
        for name in "weight", "scale", "bias":
            self.register_buffer(name, torch.empty(0, dtype=torch.float32))

    @property
    def converged_(self) -> bool:
        return self.gap_ <= self.tol

    @property
    def coef_(self) -> Tensor:
        """The weights, `(classes, features)` in float32."""
        return self.weight * self.scale[:, None]

    def fit(self, features: Any, labels: Any, folds: Any = None) -> Self:
        """Fit to `(N, D)` features of any real type, which are read in tiles unless they are few.

        `folds` gives each row a fold number, or a negative one if it is never to be left out. Then
        `held_out_` `(N, classes)` holds each row's decision values from a fit without its fold.
        """
        features = _as_matrix(features)
        self._follow(features)
        classes, codes = _encode("labels", labels, len(features))
        if len(classes) < 2 or not features.shape[1]:
            raise ValueError(
                f"an SVM needs at least two classes and one feature, got {len(classes)} class(es) "
                f"and features of shape {tuple(features.shape)}"
            )
        # Two classes pose the same problem, with the signs exchanged.
        solved = torch.arange(1 if len(classes) == 2 else 0, len(classes), device="cpu")
        targets = 2 * (codes == solved[:, None]).char() - 1
        if folds is not None:
            names, fold = _encode("folds", folds, len(features))
            if names.dtype.kind == "U":
                raise ValueError("folds must be numbers, not strings")
            numbers = torch.from_numpy(np.flatnonzero(names >= 0))
            targets = torch.cat([targets, *(targets * (fold != number) for number in numbers)])

        with exact_float32(self.device):
            matrix = FeatureMatrix(_brought(features, self.device), self.device, self.fit_intercept)
            solution = _solve(
                matrix, Problems(targets.to(self.device), len(solved), self.C, self.tol, self.max_iter)
            )
        if not math.isfinite(solution.weights.sum()):
            raise ValueError(
                f"the weights overflow at C={self.C:g}: lower C, and bring the features nearer to 1"
            )
        self._keep(_both_signs(solution.weights[: len(solved)]), features.shape[1])
        self.classes_, self.gap_, self.n_iter_, self.held_out_ = classes, solution.gap, solution.steps, None
        if folds is not None:
            # Fit 0 is the one on every row, which is all that a row in no fold has.
            fit = (fold + 1 - (len(names) - len(numbers))).clamp(min=0).to(self.device)
            outputs = solution.outputs.unflatten(0, (-1, len(solved))).gather(
                0, fit.expand(1, len(solved), -1)
            )[0]
            self.held_out_ = _both_signs(outputs).T[matrix.first : matrix.first + len(features)].float()
        if not self.converged_:
            cure = "Raise max_iter" if self.n_iter_ >= self.max_iter else "Rounding stops it: lower C"
            warnings.warn(
                f"LinearSVM did not converge: after {self.n_iter_} steps the relative duality gap is "
                f"{self.gap_:.2g} and tol is {self.tol:g}. {cure}, or bring the features to a like scale",
                RuntimeWarning,
                stacklevel=2,
            )
        return self

    def forward(self, features: Any) -> Tensor:
        """Return the decision values, `(N, classes)` in the order of `classes_`."""
        return self._scores(features).to(self.dtype)

    def _scores(self, features: Any) -> Tensor:
        features = _as_matrix(features)
        if not self.weight.numel():
            raise RuntimeError(
                "this LinearSVM is not fitted: call fit(features, labels), or load a saved one"
            )
        if features.shape[1] != self.weight.shape[1]:
            raise ValueError(
                f"features has {features.shape[1]} columns, but the SVM was fitted to {self.weight.shape[1]}"
            )
        return svm_scores(features, self.weight, self.scale, self.bias)

    def predict(self, features: Any) -> Any:
        """Return each row's label: a tensor on the module's device for numbers, a NumPy array for text."""
        best = finite_scores(self._scores(features)).argmax(1)
        if self.classes_.dtype.kind == "U":
            return self.classes_[best.cpu().numpy()]
        return as_tensor(self.classes_).to(self.device)[best]

    @staticmethod
    def memory_needed(rows: int, features: int, classes: int, device: torch.device | str = "cpu") -> int:
        """Estimate the bytes that `fit` takes beside the features. With `folds`, allow for more classes."""
        device = torch.device(device)
        tables = 80 * rows * classes + 2 * tile_bytes(device) + 4 * piece_bytes(device)
        if _is_tall(rows, features):
            spare = spare_bytes(device)
            copies = min(8 * features**2 * classes, spare) + min(8 * rows * features, spare)
            return tables + copies + 48 * features * classes + 100 * features**2
        complete = first_working_size(rows, classes) == rows
        gram = 8 * min(rows, MOST_ROWS) ** 2
        rough = 4 * min(rows, MOST_ROUGH_ROWS) ** 2 if device.type == "cpu" else 0
        return tables + rough + (gram * 9 // 8 if complete else 2 * gram) + 6 * features * classes

    def _keep(self, weights: Tensor, width: int) -> None:
        weight = weights[:, :width]
        self.bias = weights[:, width:].sum(1).float()
        self.scale = torch.ones_like(self.bias)
        if self.compact:
            # A power of two costs no digits, and this one keeps the small weights clear of underflow.
            largest = weight.amax(1).maximum(-weight.amin(1)).float()
            self.scale = torch.ldexp(self.scale, (torch.frexp(largest).exponent - 14).clamp(min=-100))
            weight = weight.div_(self.scale[:, None])
        self.weight = weight.to(torch.float16 if self.compact else torch.float32).contiguous()

    def _facts(self) -> dict[str, Any]:
        if not len(self.classes_):
            return {}
        return {"classes": self.classes_.tolist(), "gap": self.gap_, "steps": self.n_iter_}

    def _restore(self, facts: dict[str, Any]) -> None:
        self.classes_, self.gap_, self.n_iter_ = np.array(facts["classes"]), facts["gap"], facts["steps"]

    def _check(self) -> None:
        classes = len(self.classes_)
        shapes = [tuple(tensor.shape) for tensor in (self.weight, self.scale, self.bias)]
        if shapes != [(classes, self.weight.shape[-1]) if classes else (0,), (classes,), (classes,)]:
            raise ValueError(f"weights, scales and biases of shapes {shapes} do not suit {classes} classes")


@operator(lambda features, weight, scale, bias: bias.new_empty(features.shape[0], bias.shape[0]))
def svm_scores(features: Tensor, weight: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    if torch.compiler.is_exporting():
        return features.float() @ weight.float().T * scale + bias
    return products(features, weight).mul_(scale).add_(bias).float()


def finite_scores(scores: Tensor) -> Tensor:
    """Return decision values, unless they show that the features were not all finite."""
    if not math.isfinite(scores.sum()) and (unusable := ~scores.isfinite().all(1)).any():
        raise ValueError(f"row {int(unusable.byte().argmax())} of features has NaN or infinite values")
    return scores


def _is_tall(rows: int, columns: int) -> bool:
    return columns < rows and columns <= MOST_DIRECT_COLUMNS


def _solve(matrix: FeatureMatrix, problems: Problems) -> Solution:
    """Take the cheapest route first, and the surer ones only while the gap stays open."""
    if _is_tall(matrix.rows, matrix.columns):
        if matrix.device.type == "cpu":
            matrix.lay_out(spare_bytes(matrix.device))
        return solve_primal(matrix, problems)
    exact = matrix.holds_bytes and all(ranks.gather(multiplies_bytes(matrix.device)))
    if matrix.columns > MOST_DIRECT_COLUMNS and is_sparse(matrix, len(problems.targets), exact):
        solution = solve_primal(
            SparseMatrix(matrix), problems._replace(max_iter=min(problems.max_iter, _MOST_SPARSE_STEPS))
        )
        if solution.gap <= problems.tol:
            return solution
    solution = solve_dual(matrix, problems, torch.uint8 if exact else torch.float32)
    if solution.gap <= problems.tol or (solution.steps >= problems.max_iter and exact):
        return solution
    if matrix.rows > MOST_ROWS:
        return solve_primal(matrix, problems, solution.weights)
    return solution if exact else solve_dual(matrix, problems, torch.float64)


def _as_matrix(features: Any) -> Tensor:
    features = as_tensor(features)
    if features.ndim != 2 or features.layout != torch.strided:
        raise ValueError(f"features must be a dense (N, D) matrix, got shape {tuple(features.shape)}")
    return features


def _brought(features: Tensor, device: torch.device) -> Tensor:
    """Copy features to a GPU that has room to spare. Otherwise each pass brings them in tiles."""
    roomy = device.type == "cuda" and 3 * features.nbytes < torch.cuda.mem_get_info(device)[0]
    return features.to(device) if roomy else features


def _encode(name: str, values: Any, rows: int) -> tuple[np.ndarray, Tensor]:
    """Return the sorted distinct values of all ranks, and every row's place among them."""
    array = values.detach().cpu().numpy() if isinstance(values, Tensor) else np.asarray(values)
    if array.dtype.kind not in "biuf" and array.ndim == 1:
        listed = list(values)  # NumPy would turn NaN or a number among strings into a string
        mixed = len({isinstance(value, str) for value in listed}) > 1
        array = np.array(listed, dtype=object if mixed else None)
    if array.shape != (rows,):
        raise ValueError(f"{name} must hold one value for each of the {rows} rows, got shape {array.shape}")
    if array.dtype.kind not in "biufU" or (array.dtype.kind == "f" and not np.isfinite(array).all()):
        raise ValueError(f"{name} must be all numbers or all strings, with none missing")
    parts = [part for part in ranks.gather(array) if len(part)] or [array]
    distinct, codes = np.unique(np.concatenate(parts), return_inverse=True)
    return np.array(distinct.tolist()), torch.from_numpy(codes)  # of the type that a saved model gives back


def _both_signs(per_problem: Tensor) -> Tensor:
    return torch.cat([-per_problem, per_problem]) if len(per_problem) == 1 else per_problem
