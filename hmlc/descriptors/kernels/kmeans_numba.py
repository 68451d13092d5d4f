"""The CPU twin of the search for the nearest centre: a tile of products is searched while in cache."""

import numpy as np
import torch
from torch import Tensor

from pcanet_torch._core.arrays import Array
from pcanet_torch._core.jit import compiled
from pcanet_torch._core.private import int8_product, multiplies_bytes, product
from pcanet_torch._core.threads import parallel_ranges

from ..kmeans import EXACT_WIDTH

_PRODUCTS_PER_TILE = 1 << 20
_BLOCK = 256


def nearest_bytes(points: Tensor, centers: Tensor) -> Tensor:
    in_bytes = multiplies_bytes(centers.device) and centers.shape[1] >= 32
    if not in_bytes and centers.shape[1] > EXACT_WIDTH:
        return NotImplemented
    multiply, dtype = (int8_product, torch.int8) if in_bytes else (product, torch.float32)
    signed = (centers ^ 128).view(torch.int8)
    squares, factors = signed.short().mul_(signed).sum(1, dtype=torch.int32).numpy(), signed.to(dtype)
    nearest = np.empty(len(points), np.int64)
    at_once = min(max(64, _PRODUCTS_PER_TILE // len(centers)), 2048)

    def work(start: int, stop: int) -> None:
        for first in range(start, stop, at_once):
            rows = slice(first, min(first + at_once, stop))
            products = multiply((points[rows] ^ 128).view(torch.int8).to(dtype), factors)
            nearest[rows] = _first_smallest(products.numpy(), squares)

    parallel_ranges(work, len(points), at_once)
    return torch.from_numpy(nearest)


@compiled
def _first_smallest(products: Array, squares: Array) -> Array:
    """Return the arg-min of squares − 2·products in each row: the least of each block, then its place."""
    out = np.empty(len(products), np.int64)
    for row in range(len(products)):
        best, best_start = np.int32(2**31 - 1), 0
        for start in range(0, len(squares), _BLOCK):
            part, square, least = products[row, start : start + _BLOCK], squares[start:], best
            for n in range(len(part)):
                least = min(least, np.int32(square[n] - 2 * np.int32(part[n])))
            if least < best:
                best, best_start = least, start
        part, square = products[row, best_start : best_start + _BLOCK], squares[best_start:]
        place = np.int32(len(part) - 1)
        for n in range(len(part)):
            is_best = np.int32(square[n] - 2 * np.int32(part[n])) == best
            place = min(place, np.int32(n) if is_best else np.int32(_BLOCK))
        out[row] = best_start + place
    return out
