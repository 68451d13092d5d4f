"""CPU twins of `products` for bytes, which are widened in registers."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..jit import compiled
from ..simd import HALF, WIDE, add_lanes, load, multiply_add, store, zeros
from ..threads import parallel_map, parallel_ranges

_COLUMNS = 2048  # of a tile; sums over no more than these are kept in float32
_ROWS = 64


def _covered(values: Tensor, other: Tensor, dtype: torch.dtype) -> bool:
    bytes_in_rows = values.dtype == torch.uint8 and values.is_contiguous() and values.shape[1] >= 4 * WIDE
    return bytes_in_rows and values.is_cpu and other.is_cpu and dtype == torch.float32


def products(values: Tensor, weights: Tensor, dtype: torch.dtype, rows: Tensor | None = None) -> Tensor:
    if not _covered(values, weights, dtype):
        return NotImplemented
    chosen = np.arange(len(values)) if rows is None else rows.contiguous().numpy()
    features, width = values.numpy(), values.shape[1]
    total = np.zeros((len(chosen), len(weights)))

    def add(task: tuple[slice, slice]) -> None:
        some, problems = task
        for left in range(0, width, 16 * _COLUMNS):
            part = weights[problems, left : left + 16 * _COLUMNS].to(dtype).contiguous()
            _add_products(features, chosen[some], left, part.numpy(), total[some], problems.start)

    row_shares = [slice(top, top + 4 * _ROWS) for top in range(0, len(chosen), 4 * _ROWS)]
    parallel_map(
        add, [(some, slice(first, first + 16)) for some in row_shares for first in range(0, len(weights), 16)]
    )
    return torch.from_numpy(total)


@compiled
def _add_products(values: Any, rows: Any, offset: int, weights: Any, total: Any, first: int) -> None:
    """Add the products of `values[rows, offset:]` with `weights`, two rows by four problems at a time."""
    problems, width = weights.shape
    whole = width // HALF * HALF
    for top in range(0, len(rows), _ROWS):
        for left in range(0, whole, _COLUMNS):
            for row in range(top, min(top + _ROWS, len(rows)), 2):
                upper = rows[row] * values.shape[1] + offset
                lower = rows[min(row + 1, len(rows) - 1)] * values.shape[1] + offset
                for problem in range(0, problems, 4):
                    a, b = problem * width, min(problem + 1, problems - 1) * width
                    c, d = min(problem + 2, problems - 1) * width, min(problem + 3, problems - 1) * width
                    sums = (zeros(HALF), zeros(HALF), zeros(HALF), zeros(HALF))
                    below = sums
                    for x in range(left, min(left + _COLUMNS, whole), HALF):
                        four = (
                            load(weights, a + x, HALF),
                            load(weights, b + x, HALF),
                            load(weights, c + x, HALF),
                            load(weights, d + x, HALF),
                        )
                        sums = _add_four(load(values, upper + x, HALF), four, sums)
                        below = _add_four(load(values, lower + x, HALF), four, below)
                    _settle(sums, total, row, first + problem, problems - problem)
                    if row + 1 < len(rows):
                        _settle(below, total, row + 1, first + problem, problems - problem)
    for x in range(whole, width):
        for row in range(len(rows)):
            for problem in range(problems):
                total[row, first + problem] += values[rows[row], offset + x] * weights[problem, x]


@compiled(inline="always")
def _add_four(vector: Any, factors: Any, sums: Any) -> Any:
    return (
        multiply_add(vector, factors[0], sums[0]),
        multiply_add(vector, factors[1], sums[1]),
        multiply_add(vector, factors[2], sums[2]),
        multiply_add(vector, factors[3], sums[3]),
    )


@compiled(inline="always")
def _settle(sums: Any, total: Any, row: int, problem: int, remaining: int) -> None:
    numbers = add_lanes(sums[0]), add_lanes(sums[1]), add_lanes(sums[2]), add_lanes(sums[3])
    for member in range(min(4, remaining)):
        total[row, problem + member] += numbers[member]


def row_sums(values: Tensor, factors: Tensor, rows: Tensor) -> Tensor:
    """Most rows are no support vector of a given problem, so only the non-zero factors are visited."""
    if not _covered(values, factors, factors.dtype):
        return NotImplemented
    problems, places = factors.nonzero(as_tuple=True)
    ends = np.searchsorted(problems.numpy(), np.arange(len(factors) + 1))
    total = np.empty((len(factors), values.shape[1]), np.float32)
    arrays = values.numpy(), rows[places].numpy(), factors[problems, places].numpy(), ends, total
    # No piece is narrower than a strip, so the last strip of each can be moved left to end with it.
    parallel_ranges(lambda start, stop: _sum_rows(*arrays, start, stop), values.shape[1], _COLUMNS)
    return torch.from_numpy(total)


@compiled
def _sum_rows(values: Any, rows: Any, factors: Any, ends: Any, total: Any, start: int, stop: int) -> None:
    width = values.shape[1]
    for strip in range(start, stop, 4 * WIDE):
        left = min(strip, stop - 4 * WIDE)
        for problem in range(len(total)):
            first, second, third, fourth = zeros(WIDE), zeros(WIDE), zeros(WIDE), zeros(WIDE)
            for entry in range(ends[problem], ends[problem + 1]):
                place, factor = rows[entry] * width + left, factors[entry]
                first = multiply_add(load(values, place, WIDE), factor, first)
                second = multiply_add(load(values, place + WIDE, WIDE), factor, second)
                third = multiply_add(load(values, place + 2 * WIDE, WIDE), factor, third)
                fourth = multiply_add(load(values, place + 3 * WIDE, WIDE), factor, fourth)
            store(total, problem * width + left, first)
            store(total, problem * width + left + WIDE, second)
            store(total, problem * width + left + 2 * WIDE, third)
            store(total, problem * width + left + 3 * WIDE, fourth)
