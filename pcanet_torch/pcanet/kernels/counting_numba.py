"""Block histograms of one map's codes, for the CPU twin of `hash_and_count`.

Blocks that overlap are made of whole cells. Where cells are large beside the number of bins, each is
counted once and the blocks are added up from them. Otherwise a cell is a block.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from ..._core.jit import compiled

_BYTES_PER_INCREMENT = 32  # of histograms that are added in the time that one pixel is counted


class Counting(NamedTuple):
    """How to count a map's cells, and add them up to blocks."""

    lines: np.ndarray  # each line of codes, and the row of cells that it adds to
    visits: np.ndarray  # each pixel of a line, and where its histogram starts in that row
    cells: tuple[int, int]  # of a block, down and across
    stride: tuple[int, int]  # in cells


@lru_cache(32)
def plan_counting(
    block: tuple[int, int], stride: tuple[int, int], rows: int, columns: int, bins: int
) -> tuple[Counting, tuple[tuple[int, int], type]]:
    """Return the plan for a grid of blocks, and the shape and type of the tally, whose last row is spare.

    Neighbours often share a code, so going from cell to cell keeps an increment from waiting for the last.
    """
    dtype = np.min_scalar_type(block[0] * block[1])
    cell = step = math.gcd(block[0], stride[0]), math.gcd(block[1], stride[1])
    cells, apart = (block[0] // cell[0], block[1] // cell[1]), (stride[0] // cell[0], stride[1] // cell[1])
    added = ((cells[0] + 1) * apart[1] + cells[1]) * max(bins * dtype.itemsize, 256)
    if stride[0] * stride[1] + added // _BYTES_PER_INCREMENT >= block[0] * block[1]:
        cell, step, cells, apart = block, stride, (1, 1), (1, 1)
    rows, columns = (rows - 1) * apart[0] + cells[0], (columns - 1) * apart[1] + cells[1]
    row, y = np.indices((rows, cell[0])).reshape(2, -1)
    lines = np.stack([row * step[0] + y, row], 1)
    lines = np.vstack([lines, np.tile([0, rows], (-len(lines) % 4, 1))])
    x, column = np.indices((cell[1], columns)).reshape(2, -1)
    visits = np.stack([column * step[1] + x, column * bins], 1)
    counting = Counting(lines.astype(np.uint32), visits.astype(np.uint32), cells, apart)
    return counting, ((rows + 1, columns * bins), dtype.type)


@compiled(inlined=True)
def count_blocks(codes: Any, counting: Counting, tally: Any, out: Any) -> None:
    """Fill `(block rows, block columns, bins)`."""
    (rows, columns, bins), (lines, visits, cells, stride) = out.shape, counting
    tally[:] = 0
    for first in range(0, len(lines), 4):  # four lines share the look-up of a visit
        four = lines[first:]
        a, b, c, d = codes[four[0, 0]], codes[four[1, 0]], codes[four[2, 0]], codes[four[3, 0]]
        p, q, r, s = tally[four[0, 1]], tally[four[1, 1]], tally[four[2, 1]], tally[four[3, 1]]
        for visit in range(len(visits)):
            x, histogram = visits[visit, 0], visits[visit, 1]
            p[histogram + uint64(a[x])] += 1
            q[histogram + uint64(b[x])] += 1
            r[histogram + uint64(c[x])] += 1
            s[histogram + uint64(d[x])] += 1
    # A sum takes the place of its first cell, which no later block reads.
    for row in range(rows):
        strip = tally[row * stride[0]]
        for down in range(1, cells[0]):
            _add(tally[row * stride[0] + down], strip)
        for column in range(columns):
            first = column * stride[1] * bins
            total, target = strip[first : first + bins], out[row, column]
            for across in range(1, cells[1]):
                _add(strip[first + across * bins :], total)
            for code in range(bins):
                target[code] = total[code]


@compiled(inlined=True)
def _add(counts: Any, total: Any) -> None:
    for code in range(len(total)):
        total[code] += counts[code]
