"""Choosing between float32 and float64 for a forest's features and thresholds.

float32 keeps about seven digits, which is enough for measurements, but not for times, dates written as
numbers, long codes or coordinates.
"""

import numpy as np
import torch

from .csr import Matrix

_EXACT_UP_TO = 1 << 24  # float32 has every whole number up to here
_SAMPLED_ROWS = 4096
_MOST_MERGED = 0.01


def narrowed(features: Matrix) -> Matrix:
    """Return the features in float32, unless that would lose digits that tell rows apart."""
    cells = features.cells
    if cells.dtype == torch.float32:
        return features
    rounded = cells.float()
    large = rounded.abs() >= _EXACT_UP_TO
    if (cells[large] != rounded[large]).any() or _merges_values(features):
        return features
    return features._replace(cells=rounded)


def _merges_values(features: Matrix) -> bool:
    """Return whether float32 would merge over 1% of the distinct values that a column has in a sample."""
    rows = torch.arange(0, features.height, 1 + features.height // _SAMPLED_ROWS)
    cells, _, indices, width = features.take(rows.to(features.cells.device)).to(torch.device("cpu"))
    if indices is None:
        values, columns = np.sort(cells.numpy().T.copy()).ravel(), np.arange(width).repeat(len(rows))
    else:
        order = np.lexsort([cells.numpy(), indices.numpy()])
        values, columns = cells.numpy()[order], indices.numpy()[order]
    # Zeros are passed over, so that dense and sparse input are judged alike.
    steps = (
        (columns[1:] == columns[:-1]) & (values[1:] > values[:-1]) & (values[1:] != 0) & (values[:-1] != 0)
    )
    merged = np.bincount(columns[1:][steps & (np.diff(values.astype(np.float32)) == 0)])
    distinct = np.bincount(columns[1:][steps])[: len(merged)]
    return bool((merged > _MOST_MERGED * distinct).any())
