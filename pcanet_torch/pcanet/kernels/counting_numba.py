"""Block histograms of one map's codes, for the CPU twin of `hash_and_count`.

Blocks that overlap are made of whole cells. Where cells are large beside the number of bins, each is
counted once and the blocks are added up from them. Otherwise a cell is a block.
"""

import math
from typing import Any

import numpy as np
from numpy import uint64

from ..._core.jit import compiled

_BYTES_PER_INCREMENT = 32  # of histograms that are added in the time that one pixel is counted


@compiled
def plan_counting(block: tuple[int, int], stride: tuple[int, int], out: Any) -> tuple[Any, Any, Any]:
    """Return a cell's size, the visits to one line of a row of cells, and room for a block's rows of cells.

    A visit is a pixel and its histogram. Neighbours often share a code, so going from cell to cell keeps
    each increment from waiting for the one before.
    """
    columns, bins = out.shape[2:]
    cell = math.gcd(block[0], stride[0]), math.gcd(block[1], stride[1])
    down, across = block[0] // cell[0], block[1] // cell[1]
    added = ((down + 1) * (stride[1] // cell[1]) + across) * max(bins * out.itemsize, 256)
    if stride[0] * stride[1] + added // _BYTES_PER_INCREMENT < block[0] * block[1]:
        step, columns = cell[1], (columns - 1) * stride[1] // cell[1] + across
    else:
        cell, step, down = block, stride[1], -1
    visits = np.empty((cell[1] * columns, 2), np.uint32)
    for visit in range(len(visits)):
        x, column = divmod(visit, columns)
        visits[visit, 0], visits[visit, 1] = column * step + x, column * bins
    return cell, visits, np.empty((down + 1, columns * bins), out.dtype)


@compiled(inlined=True)
def count_blocks(
    codes: Any, pitch: int, block: tuple[int, int], stride: tuple[int, int], plan: Any, out: Any
) -> None:
    """Fill `(block rows, block columns, bins)`. Line `y` starts at `codes[y % 4, y // 4 * pitch]`."""
    cell, visits, cells = plan
    rows, columns, bins = out.shape
    tallies, down, counted = out.reshape(rows, columns * bins), len(cells) - 1, 0
    for row in range(rows):
        if not len(cells):
            _count_cells(codes, pitch, row * stride[0], block[0], visits, tallies[row])
            continue
        while counted * cell[0] < row * stride[0] + block[0]:
            _count_cells(codes, pitch, counted * cell[0], cell[0], visits, cells[counted % down])
            counted += 1
        strip = cells[down]
        strip.fill(0)
        for line in range(down):
            _add(cells[line], strip)
        tallies[row].fill(0)
        for across, column in np.ndindex(block[1] // cell[1], columns):
            _add(strip[(column * stride[1] // cell[1] + across) * bins :], out[row, column])


@compiled(inlined=True)
def _count_cells(codes: Any, pitch: int, top: int, lines: int, visits: Any, tally: Any) -> None:
    tally.fill(0)
    one = tally.dtype.type(1)
    for y in range(top, top + lines):
        line = codes[y % 4, y // 4 * pitch :]
        for visit in range(len(visits)):
            tally[visits[visit, 1] + uint64(line[visits[visit, 0]])] += one


@compiled(inlined=True)
def _add(counts: Any, total: Any) -> None:
    for code in range(len(total)):
        total[code] += counts[code]
