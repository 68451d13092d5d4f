"""Linear projections of the features, fitted to the labels, as further columns for trees to split on.

Each is a ridge regression on one random ± combination of the labels, so directions that tell much about
many labels prevail. Inputs and weights are small integers, which makes every float64 product exact.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from pcanet_torch._core import ranks
from pcanet_torch._core.memory import piece_bytes

from . import draws
from .bags import FIRST_PROJECTION_BAG, Bags
from .coded_data import MAX_CATEGORIES
from .csr import Matrix
from .segments import repeatable_sums, sorted_rows, spread
from .validation import Examples

MAX_INPUTS = 2048
MAX_SPARSE_CELLS = 1 << 27

_PER_SET = 64
_UNIT, _CLIP, _INDICATOR = 64, 3, 2  # steps to a standard deviation; then two lengths in deviations
_GAP = 10  # an outlier is this many times as far from the median as the value before it
_PENALTIES = [10 ** (power / 2) for power in range(-6, 4)]
_LARGEST_WEIGHT = 4095
_ROWS_AT_ONCE = 4096


class Projections(NamedTuple):
    """Several sets of projections. Column j of set s comes after the features, at s·(size of a set) + j.

    Attributes:
        projection_columns: (inputs,) int32: the feature that each input is made of.
        projection_centres, projection_scales: (inputs,) float32: the input is (x - centre)·scale, clipped and
            rounded, or 0 if x is missing. With a scale of -1 it indicates whether x equals the centre.
            The centres are float64 if the features are.
        projection_reaches: (inputs,) float32: a value further than this from the centre counts as missing.
        projection_weights: (inputs, sets, size of a set) int16.
    """

    projection_columns: Tensor
    projection_centres: Tensor
    projection_scales: Tensor
    projection_reaches: Tensor
    projection_weights: Tensor

    @property
    def width(self) -> int:
        return self.projection_weights.shape[1] * self.projection_weights.shape[2]

    def inputs(self, X: Tensor) -> Tensor:
        """(rows, inputs) whole numbers, as float64."""
        return standardised(X, *self[:4])

    def append(self, features: Matrix) -> Matrix:
        """The features followed by the projections, if there are any."""
        if not self.width:
            return features
        X, weights = features.to_dense(), self.projection_weights.flatten(1).double()
        parts = [X] if torch.compiler.is_compiling() else X.split(_ROWS_AT_ONCE)
        joined = [torch.cat([part, (self.inputs(part) @ weights).float().to(X.dtype)], 1) for part in parts]
        return Matrix.dense(joined[0] if len(joined) == 1 else torch.cat(joined))

    def check(self, columns: int, dtype: torch.dtype) -> None:
        """Raise `ValueError` unless these are safe to apply to so many `columns` of this `dtype`."""
        models = no_projections()
        if self.projection_centres.numel():
            models = models._replace(projection_centres=models.projection_centres.to(dtype))
        for name, tensor, model in zip(self._fields, self, models, strict=True):
            if (tensor.dtype, tensor.ndim, tensor.shape[:1]) != (model.dtype, model.ndim, self[0].shape):
                raise ValueError(f"the forest is damaged: {name} has the wrong type or shape")
        if ((self.projection_columns < 0) | (self.projection_columns >= columns)).any():
            raise ValueError("the forest is damaged: a projection reads a column that does not exist")
        if self.width and not len(self.projection_columns):
            raise ValueError("the forest is damaged: its projections have no inputs")


def standardised(X: Tensor, columns: Tensor, centres: Tensor, scales: Tensor, reaches: Tensor) -> Tensor:
    """Return the (rows, inputs) whole numbers that `Projections` describes, as float64."""
    x = X.index_select(1, columns)
    scaled = ((x - centres) * scales).clamp(-_CLIP * _UNIT, _CLIP * _UNIT).round()
    scaled = torch.where(scaled.isnan() | ((x - centres).abs() > reaches), 0.0, scaled)
    return torch.where(scales < 0, (x == centres).float() * (_INDICATOR * _UNIT), scaled).double()


def no_projections(device: torch.device | None = None) -> Projections:
    columns = torch.zeros(0, dtype=torch.int32, device=device)
    return Projections(
        columns, columns.float(), columns.float(), columns.float(), columns.short().view(0, 0, 0)
    )


def can_project(examples: Examples) -> bool:
    """Return whether the features are narrow enough and, if sparse, few enough to be made dense."""
    features = examples.features
    fits = features.own.offsets is None or features.height * features.width <= MAX_SPARSE_CELLS
    return fits and features.width <= MAX_INPUTS


def fit_projections(bags: Bags, label_weights: Tensor, by_name: Tensor) -> Projections:
    """Fit 32 sets of projections, each on a bag of its own, or down to 4 where they would take much memory.

    `by_name` has the labels in the order of their names, so that their own order plays no part.
    """
    (features, nominal, labels, _), device = bags.examples, by_name.device
    sets = 1 << min(max(20 - (features.height - 1).bit_length(), 2), 5)
    drawn = bags.of(torch.arange(sets, device=device) + FIRST_PROJECTION_BAG)
    X, used = features.own.to_dense(), drawn.any(0)
    features = features._replace(own=Matrix.dense(X))
    assert labels.offsets is not None and labels.columns is not None
    inputs = choose_inputs(lambda some: features.columns(some).cells[used].T, len(used), nominal, X.dtype)
    basis = Projections(*inputs, no_projections().projection_weights)
    width = len(basis.projection_columns)
    count = min(_PER_SET, width)
    sizes = (label_weights / label_weights.max()).sqrt().mul(_UNIT).round().to(device)
    weights, penalty = [], None
    for number, bag in enumerate(drawn):
        numbers = torch.arange(count, device=device) + number * count
        mixing = sizes[:, None] * draws.signs(bags.seed, by_name.argsort()[:, None], numbers)
        moments = X.new_zeros(1 + width + count, 1 + width + count, dtype=torch.float64)
        for own in bag[features.first : features.first + len(X)].nonzero()[:, 0].split(_ROWS_AT_ONCE):
            rows = own + features.first
            holders, places = spread(labels.offsets[rows], labels.offsets[rows + 1])
            targets = mixing.new_zeros(len(rows), count).index_add_(
                0, holders, mixing[labels.columns[places]]
            )
            block = torch.cat([targets.new_ones(len(rows), 1), basis.inputs(X[own]), targets], 1)
            # The penalty is judged by a formula that takes rows to be independent, which copies are not.
            moments.addmm_((block if penalty is None else block * bag[rows, None]).T, block)
        with features.holders():
            moments = ranks.add_up(moments)
        total, means = float(moments[0, 0]), moments[0, 1:] / moments[0, 0]
        covariance = moments[1:, 1:] / total - means[:, None] * means
        if penalty is None:
            penalty = _best_penalty(covariance, width, total)
        ridge = covariance[:width, :width] + penalty * torch.eye(width, dtype=torch.float64, device=device)
        solution = torch.cholesky_solve(covariance[:width, width:], torch.linalg.cholesky(ridge))
        weights.append((solution / solution.abs().amax(0).clamp(min=1e-9) * _LARGEST_WEIGHT).round())
    return basis._replace(projection_weights=ranks.from_rank(0, torch.stack(weights, 1).short()))


def choose_inputs(
    values_of: Callable[[Tensor], Tensor], rows: int, nominal: Tensor, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Make an input of each numeric column, and of as many nominal values as fit, the most frequent first.

    `values_of` gives the (columns, rows) values of a few columns at a time. They are of `dtype`.
    """
    step, plain = 1 + piece_bytes(nominal.device) // (64 * rows), (~nominal).nonzero()[:, 0]
    numeric = torch.cat([_numeric_inputs(values_of(some), some) for some in plain.split(step)])
    coded = nominal.nonzero()[:, 0]
    counts = torch.cat([_value_counts(values_of(some)) for some in coded.split(step)])
    inputs = torch.cat([numeric, _indicators(counts, coded)[: MAX_INPUTS - len(numeric)]])
    columns, centres, scales, reaches = (inputs if len(inputs) else inputs.new_zeros(1, 4)).unbind(1)
    return columns.int(), centres.to(dtype).contiguous(), scales.float(), reaches.float()


def _numeric_inputs(values: Tensor, columns: Tensor) -> Tensor:
    """Return a row of column, centre, scale and reach for each of the `columns` whose `values` vary."""
    values, reaches = _without_outliers(sorted_rows(values).double())
    counts, lowest = (~values.isnan()).sum(1, keepdim=True), values.nan_to_num(torch.inf).amin(1, True)
    centres = lowest + repeatable_sums(values - lowest) / counts
    deviations = (repeatable_sums((values - centres).square()) / counts).sqrt()
    inputs = torch.cat([columns[:, None].double(), centres, _UNIT / deviations, reaches], 1)
    return inputs[deviations[:, 0] > 1e-30]


def _without_outliers(values: Tensor) -> tuple[Tensor, Tensor]:
    """Blank a minority that a wide gap parts from the rest of its sorted row, such as -9999 for "unknown".

    A long tail stays. Return the values, and for each row a distance that falls in the gap, or infinity.
    """
    values = functional.pad(values, (0, 1), value=torch.nan)
    present = ~values.isnan()
    is_new = present & (values != values.roll(1, 1))
    distinct = is_new.sum(1, keepdim=True)
    middles = torch.searchsorted(is_new.cumsum(1), torch.cat([distinct - 1, distinct], 1) // 2 + 1)
    distances = (values - values.gather(1, middles * (distinct > 0)).mean(1, keepdim=True)).abs()
    rising = sorted_rows(distances.where(is_new, torch.nan))
    is_outer = torch.arange(values.shape[1] - 1, device=values.device) >= distinct // 2
    has_gap, gaps = ((rising[:, 1:] > _GAP * rising[:, :-1]) & is_outer).max(1, keepdim=True)
    usual = distances <= rising.gather(1, gaps)
    parted = has_gap & (2 * usual.sum(1, keepdim=True) > present.sum(1, keepdim=True))
    return values.where(usual | ~parted, torch.nan), (rising.gather(1, gaps + 1) / 2).where(parted, torch.inf)


def _value_counts(values: Tensor) -> Tensor:
    """Count the values of each nominal column, but not the commoner one of only two, which adds nothing."""
    counts = values.new_zeros(len(values), MAX_CATEGORIES, dtype=torch.int64)
    counts.scatter_add_(1, values.nan_to_num().long(), (~values.isnan()).long())
    is_binary = (counts.sum(1) == values.shape[1]) & (counts.count_nonzero(1) <= 2)
    counts[is_binary, counts.argmax(1)[is_binary]] = 0
    return counts


def _indicators(counts: Tensor, columns: Tensor) -> Tensor:
    """Return rows as `_numeric_inputs` does for the values of nominal `columns`, the most frequent first."""
    which, value = counts.nonzero()[counts[counts > 0].argsort(descending=True, stable=True)].unbind(1)
    ones = torch.ones_like(value, dtype=torch.float64)
    return torch.stack([columns[which].double(), value.double(), -ones, torch.inf * ones], 1)


def _best_penalty(covariance: Tensor, width: int, rows: float) -> float:
    """Choose the ridge by generalised cross-validation. `covariance` is of the inputs, then the targets."""
    spectrum, directions = torch.linalg.eigh(covariance[:width, :width])
    power = (directions.T @ covariance[:width, width:]).square().sum(1)
    penalties = spectrum.new_tensor(_PENALTIES)[:, None] * _UNIT**2
    explained = (power * (spectrum + 2 * penalties) / (spectrum + penalties) ** 2).sum(1)
    freedom = (rows - 1 - (spectrum / (spectrum + penalties)).sum(1)).clamp(min=1e-3)
    return float(penalties[((covariance[width:, width:].trace() - explained) / freedom**2).argmin()])
