"""Pooling block histograms over the cells of a spatial pyramid."""

from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor


def pool(
    counts: Tensor, size: Sequence[int], block: Sequence[int], stride: Sequence[int], pyramid: Sequence[int]
) -> Tensor:
    """Take each bin's maximum over the blocks whose centres lie in a cell of an image of `size`.

    `counts` is `(images, groups, maps, rows, columns, bins)`; the result has cells in place of
    rows and columns. A cell with no block gives zeros.
    """
    pooled: dict[int, Tensor] = {}
    for level in sorted(pyramid, reverse=True):
        # Cells of a finer level that nest in these save going over the blocks again.
        finer = min([other for other in pooled if other % level == 0], default=0)
        source = pooled.get(finer, counts)
        for axis in 0, 1:
            if finer:
                places = [place * level // finer for place in range(finer)]
            else:
                starts = range(0, size[axis] - block[axis] + 1, stride[axis])
                places = [(2 * start + block[axis]) * level // (2 * size[axis]) for start in starts]
            source = _along(source, 3 + axis, places, level)
        pooled[level] = source
    return torch.cat([pooled[level].flatten(3, 4) for level in pyramid], 3)


def _along(counts: Tensor, dim: int, cells: list[int], level: int) -> Tensor:
    """Return the maxima of `level` runs along `dim`, given the cell of each place."""
    runs = counts.split([cells.count(cell) for cell in range(level)], dim)
    # On bytes, maximum is several times faster than amax.
    maxima = [
        reduce(torch.maximum, run.unbind(dim)) if run.shape[dim] else torch.zeros_like(counts.select(dim, 0))
        for run in runs
    ]
    return torch.stack(maxima, dim)
