"""Pooling block histograms over the cells of a spatial pyramid."""

from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor


def cells_of_blocks(
    size: Sequence[int], block: Sequence[int], stride: Sequence[int], grid: Sequence[int], level: int
) -> list[list[int]]:
    """Return the row of cells that holds each row of blocks' centres, and the same for columns."""
    return [
        [(2 * place * stride[axis] + block[axis]) * level // (2 * size[axis]) for place in range(grid[axis])]
        for axis in (0, 1)
    ]


def pool(counts: Tensor, cells: list[list[list[int]]], pyramid: list[int]) -> Tensor:
    """Take each bin's maximum over a cell's blocks, given each level's `cells_of_blocks`.

    `counts` is `(images, groups, maps, rows, columns, bins)`; the result has cells in place of
    rows and columns. A cell with no block gives zeros.
    """
    pooled: dict[int, Tensor] = {}
    for level, own in sorted(zip(pyramid, cells, strict=True), reverse=True):
        # Cells of a finer level that nest in these save going over the blocks again.
        finer = min([other for other in pooled if other % level == 0], default=0)
        source = pooled.get(finer, counts)
        for axis in 0, 1:
            places = [place * level // finer for place in range(finer)] if finer else own[axis]
            source = _along(source, 3 + axis, places, level)
        pooled[level] = source
    return torch.cat([pooled[level].flatten(3, 4) for level in pyramid], 3)


def _along(counts: Tensor, dim: int, cells: list[int], level: int) -> Tensor:
    runs = counts.split([cells.count(cell) for cell in range(level)], dim)
    # On bytes, maximum is several times faster than amax.
    maxima = [
        reduce(torch.maximum, run.unbind(dim)) if run.shape[dim] else torch.zeros_like(counts.select(dim, 0))
        for run in runs
    ]
    return torch.stack(maxima, dim)
