"""Choosing between float32 and float64 for a forest's features and thresholds.

float32 keeps about seven digits, which is enough for measurements, but not for times, dates written as
numbers, long codes or coordinates.
"""

import torch

from pcanet_torch._core import ranks

from .segments import add_by, sorted_rows
from .training_rows import TrainingRows

_EXACT_UP_TO = 1 << 24  # float32 has every whole number up to here
_SAMPLED_ROWS = 4096
_MOST_MERGED = 0.01


def narrowed(features: TrainingRows) -> TrainingRows:
    """Return the features in float32, unless that would lose digits that tell rows apart."""
    cells = features.own.cells
    if cells.dtype == torch.float32:
        return features
    rounded = cells.float()
    large = rounded.abs() >= _EXACT_UP_TO
    if any(ranks.gather(bool((cells[large] != rounded[large]).any()))) or _merges_values(features):
        return features
    return features._replace(own=features.own._replace(cells=rounded))


def _merges_values(features: TrainingRows) -> bool:
    """Return whether float32 would merge over 1% of the distinct values that a column has in a sample."""
    rows = torch.arange(
        0, features.height, 1 + features.height // _SAMPLED_ROWS, device=features.own.cells.device
    )
    cells, _, columns, width = features.take(rows)
    if columns is None:
        values = sorted_rows(cells.T).flatten()
        columns = torch.arange(width, dtype=torch.int32, device=rows.device).repeat_interleave(len(rows))
    else:
        values, by_value = cells.sort()
        columns, by_column = columns[by_value].sort(stable=True)
        values = values[by_column]
    # Zeros are passed over, so that dense and sparse input are judged alike.
    filled, rounded = values != 0, values.float()
    steps = (columns[1:] == columns[:-1]) & (values[1:] > values[:-1]) & filled[1:] & filled[:-1]
    merged = columns[1:][steps & (rounded[1:] == rounded[:-1])].bincount(minlength=width)
    return bool((merged > _MOST_MERGED * add_by(columns[1:], steps.int(), width)).any())
