"""CPU twin of `masked_sums`, which widens four rows at a time."""

from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._core.jit import compiled
from ..._core.memory import piece_bytes
from ..._core.threads import parallel_map

_BLOCK_BYTES = 1 << 18  # of rows, which stay in the cache while every problem visits them
_REORDER = {"reassoc", "contract"}
_TYPES = torch.uint8, torch.int32, torch.float32, torch.float64


def _covered(values: Tensor, other: Tensor) -> bool:
    """Return whether the loops can read these tensors."""
    in_rows = isinstance(values, Tensor) and values.stride(1) == 1
    return in_rows and values.dtype in _TYPES and values.is_cpu and other.is_cpu


def _flat(values: Tensor) -> tuple[np.ndarray, int, int]:
    """Return the rows' memory, how far apart they start, and their width."""
    (rows, width), stride = values.shape, values.stride(0)
    return values.as_strided([(rows - 1) * stride + width], [1]).numpy(), stride, width


def _shares(rows: int, count: int) -> list[tuple[int, int]]:
    return [(rows * share // count, rows * (share + 1) // count) for share in range(count)]


def masked_sums(values: Tensor, factors: Tensor, along: Tensor | None) -> Tensor:
    """Return `factors @ values`, visiting only the rows with a factor and the problems with weights."""
    if not _covered(values, factors) or not len(factors):
        return NotImplemented
    vectors = None if along is None else along.contiguous().numpy()
    problems = np.arange(len(factors)) if vectors is None else np.flatnonzero(vectors.any(1))
    arrays, width = (_flat(values), factors.contiguous().numpy(), vectors), values.shape[1]
    block = min(max(_BLOCK_BYTES // (width * values.itemsize), 128), 1024)
    # Each share of the rows needs sums of its own. Where those are large, threads share the problems out.
    threads, padded = torch.get_num_threads(), width // 16 * 16 + 16  # so that each starts on a cache line
    parts = min(max(piece_bytes(values.device) // (8 * len(factors) * padded), 1), threads)
    totals = (factors if along is None else along).new_zeros(parts, len(factors), padded).numpy()
    groups = -(-threads // parts)
    tasks = [
        (problems[first::groups].copy(), total, share, block)
        for total, share in zip(totals, _shares(len(values), parts), strict=True)
        for first in range(groups)
    ]
    parallel_map(lambda task: _add_rows(*arrays, *task), tasks)
    return torch.from_numpy(reduce(np.add, totals)[:, : width + 1])


@compiled(fastmath=_REORDER)
def _add_rows(
    values: Any, factors: Any, along: Any, problems: Any, totals: Any, share: Any, block: int
) -> None:
    """Add a `share` of the rows, times their factors, to the `totals` of some `problems`."""
    (start, stop), width, real = share, values[2], totals.dtype.type
    rows, scales = np.empty(block + 3, np.int64), np.empty(block + 3, totals.dtype)
    for top in range(start, stop, block):
        for problem in problems:
            count, total = 0, totals[problem]
            for row in range(top, min(top + block, stop)):
                rows[count], scales[count] = row, factors[problem, row]
                count += factors[problem, row] != 0
            for spare in range(count, count + 3):
                rows[spare], scales[spare] = rows[0], 0
            for at in range(0, count, 4):
                a, b = _row(values, rows[at]), _row(values, rows[at + 1])
                c, d = _row(values, rows[at + 2]), _row(values, rows[at + 3])
                p, q, r, s = scales[at], scales[at + 1], scales[at + 2], scales[at + 3]
                if along is not None:
                    outputs = _four_outputs((a, b, c, d), along[problem])
                    p, q, r, s = p * outputs[0], q * outputs[1], r * outputs[2], s * outputs[3]
                for x in range(width):
                    total[x] += p * real(a[x]) + q * real(b[x]) + r * real(c[x]) + s * real(d[x])
                total[width] += p + q + r + s


@compiled(inline="always")  # with `inlined`, a function cannot return a view
def _row(values: Any, row: int) -> Any:
    memory, stride, width = values
    return memory[row * stride : row * stride + width]


@compiled(inlined=True, fastmath=_REORDER)
def _four_outputs(rows: Any, weights: Any) -> Any:
    """Return the outputs of four rows. A weight past their end is an intercept."""
    (a, b, c, d), real = rows, weights.dtype.type
    p = q = r = s = weights[len(a)] if len(weights) > len(a) else real(0)
    for x in range(len(a)):
        weight = weights[x]
        p, q = p + weight * real(a[x]), q + weight * real(b[x])
        r, s = r + weight * real(c[x]), s + weight * real(d[x])
    return p, q, r, s
