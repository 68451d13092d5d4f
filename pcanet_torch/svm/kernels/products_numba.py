"""CPU twins of `products` for bytes, which are widened in registers."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._core.jit import compiled
from ..._core.simd import HALF, WIDE, add_lanes, load, multiply_add, store, zeros
from ..._core.threads import parallel_map, parallel_ranges
from ..sparse import Matrix, SparseRows
from . import sparse_numba

_COLUMNS = 2048  # of a tile; sums over no more than these are kept in float32
_ROWS = 64
_BLOCK = 2048  # rows


def _covered(values: Tensor, other: Tensor) -> bool:
    bytes_in_rows = values.dtype == torch.uint8 and values.is_contiguous() and values.shape[1] >= 4 * WIDE
    return bytes_in_rows and values.is_cpu and other.is_cpu and other.dtype in (torch.float32, torch.float16)


def products(values: Matrix, weights: Tensor, dtype: torch.dtype) -> Tensor:
    """Return `values @ weights.T`, with blocks of rows and of problems shared among the threads."""
    if isinstance(values, SparseRows):
        return sparse_numba.products(values, weights, dtype) if weights.is_cpu else NotImplemented
    if not _covered(values, weights):
        return NotImplemented
    halves = weights.dtype == torch.float16  # numba knows them only by their bits
    features, factors = (
        values.numpy(),
        weights.contiguous().view(torch.int16 if halves else torch.float32).numpy(),
    )
    total = np.zeros((len(values), len(weights)))

    def add(task: tuple[slice, int]) -> None:
        some, first = task
        _add_products(features[some], factors[first : first + step], total[some], first)

    row_shares = [slice(top, top + 4 * _ROWS) for top in range(0, len(values), 4 * _ROWS)]
    step = 4 * min(4, math.ceil(len(weights) * len(row_shares) / (4 * torch.get_num_threads())))
    parallel_map(add, [(some, first) for some in row_shares for first in range(0, len(weights), step)])
    if rest := values.shape[1] % HALF:
        total += (values[:, -rest:].double() @ weights[:, -rest:].double().T).numpy()
    return torch.from_numpy(total).to(dtype)


@compiled
def _add_products(values: Any, weights: Any, total: Any, first: int) -> None:
    """Add `values @ weights.T` up to the last whole vector, two rows by four problems at a time."""
    rows, (problems, width) = len(values), weights.shape
    whole = width // HALF * HALF
    for top in range(0, rows, _ROWS):
        for left in range(0, whole, _COLUMNS):
            for problem in range(0, problems, 4):
                a, b = problem * width, min(problem + 1, problems - 1) * width
                c, d = min(problem + 2, problems - 1) * width, min(problem + 3, problems - 1) * width
                for row in range(top, min(top + _ROWS, rows), 2):
                    upper, lower = row * width, min(row + 1, rows - 1) * width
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
                    if row + 1 < rows:
                        _settle(below, total, row + 1, first + problem, problems - problem)


@compiled(inlined=True)
def _add_four(vector: Any, factors: Any, sums: Any) -> Any:
    return (
        multiply_add(vector, factors[0], sums[0]),
        multiply_add(vector, factors[1], sums[1]),
        multiply_add(vector, factors[2], sums[2]),
        multiply_add(vector, factors[3], sums[3]),
    )


@compiled(inlined=True)
def _settle(sums: Any, total: Any, row: int, problem: int, remaining: int) -> None:
    numbers = add_lanes(sums[0]), add_lanes(sums[1]), add_lanes(sums[2]), add_lanes(sums[3])
    for member in range(min(4, remaining)):
        total[row, problem + member] += numbers[member]


def row_sums(values: Matrix, factors: Tensor, rows: Tensor) -> Tensor:
    """Return `factors @ values[rows]`, visiting only the non-zero factors: a problem's support vectors."""
    if isinstance(values, SparseRows):
        return sparse_numba.row_sums(values, factors, rows) if factors.is_cpu else NotImplemented
    if not _covered(values, factors):
        return NotImplemented
    total = np.zeros((len(factors), values.shape[1]), np.float32)
    # One block of rows is finished before the next: its strips stay in the cache, and a file is read once.
    for some, block in zip(rows.split(_BLOCK), factors.split(_BLOCK, 1), strict=True):
        problems, places = block.nonzero(as_tuple=True)
        ends = np.searchsorted(problems.numpy(), np.arange(len(factors) + 1))
        arrays = values.numpy(), some[places].numpy(), block[problems, places].numpy(), ends, total
        parallel_ranges(partial(_sum_rows, *arrays), values.shape[1] // (4 * WIDE), _COLUMNS // (4 * WIDE))
    if rest := values.shape[1] % (4 * WIDE):
        total[:, -rest:] = (factors.double() @ values[rows, -rest:].double()).numpy()
    return torch.from_numpy(total)


@compiled
def _sum_rows(values: Any, rows: Any, factors: Any, ends: Any, total: Any, start: int, stop: int) -> None:
    width = values.shape[1]
    for left in range(start * 4 * WIDE, stop * 4 * WIDE, 4 * WIDE):
        for problem in range(len(total)):
            at = problem * width + left
            first, second = load(total, at, WIDE), load(total, at + WIDE, WIDE)
            third, fourth = load(total, at + 2 * WIDE, WIDE), load(total, at + 3 * WIDE, WIDE)
            for entry in range(ends[problem], ends[problem + 1]):
                place, factor = rows[entry] * width + left, factors[entry]
                first = multiply_add(load(values, place, WIDE), factor, first)
                second = multiply_add(load(values, place + WIDE, WIDE), factor, second)
                third = multiply_add(load(values, place + 2 * WIDE, WIDE), factor, third)
                fourth = multiply_add(load(values, place + 3 * WIDE, WIDE), factor, fourth)
            store(total, at, first)
            store(total, at + WIDE, second)
            store(total, at + 2 * WIDE, third)
            store(total, at + 3 * WIDE, fourth)
