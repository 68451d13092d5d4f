"""CPU twins of k-means: the search for the nearest centre, in tiles that stay in cache, and the sums."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pcanet_torch._core.jit import compiled
from pcanet_torch._core.private import int8_product, multiplies_bytes
from pcanet_torch._core.simd import WIDE, aligned, load, store, zeros
from pcanet_torch._core.threads import parallel_ranges

from ..kmeans import EXACT_WIDTH
from .vectors_numba import Array, copy_transposed, multiply, where_below


def nearest_bytes(points: Tensor, centers: Tensor) -> Tensor:
    if not _suits_int8(centers, 1 << 12):
        if centers.shape[1] > EXACT_WIDTH:
            return NotImplemented
        return _measured(points, centers, np.full(centers.shape[1], 128, np.float32))
    signed = (centers ^ 128).view(torch.int8)
    squares = signed.short().mul_(signed).sum(1, dtype=torch.int32).numpy()

    def search(part: Tensor, products: Tensor, out: Array) -> None:
        int8_product((part ^ 128).view(torch.int8), signed, out=products)
        _first_smallest(products.numpy(), squares, out)

    return _in_tiles(search, points, len(centers))


def nearest_floats(points: Tensor, centers: Tensor) -> Tensor:
    """Of many centres, rule most out by a bound from 8-bit copies, and measure in float32 the others."""
    exact = centers.contiguous().numpy()
    origin = exact.mean(0)
    if not _suits_int8(centers, 1 << 15):
        return _measured(points, centers, origin)
    rounded, theirs = _round(exact, origin)

    def search(part: Tensor, products: Tensor, out: Array) -> None:
        values = part.contiguous().numpy()
        own_rounded, own = _round(values, origin)
        int8_product(torch.from_numpy(own_rounded), torch.from_numpy(rounded), out=products)
        _bound_and_measure(products.numpy(), values, own, exact, theirs, out)

    return _in_tiles(search, points, len(centers))


def move_points(points: Tensor, old: Tensor, new: Tensor, sums: Tensor) -> int:
    return _move(*(part.numpy() for part in (points, old, new, sums)))


def _suits_int8(centers: Tensor, least: int) -> bool:
    """With few or short centres, the work around each int8 product costs more than it saves."""
    return multiplies_bytes(centers.device) and centers.numel() >= least and 32 <= centers.shape[1] <= 1 << 16


def _measured(points: Tensor, centers: Tensor, origin: Array) -> Tensor:
    rows, shifted = points.numpy(), centers.contiguous().numpy() - origin
    slopes = np.column_stack([-2 * shifted, np.square(shifted).sum(1)])
    nearest = np.empty(len(rows), np.int64)
    at_once = WIDE * (1 + (1 << 12) // len(origin))  # bytes are widened this many at a time

    def work(start: int, stop: int) -> None:
        for first in range(start, stop, at_once):
            part = np.ascontiguousarray(rows[first : min(first + at_once, stop)], np.float32)
            _measure_all(part, origin, slopes, nearest[first:])

    parallel_ranges(work, len(rows), max(WIDE, (1 << 22) // (shifted.size + 512)))
    return torch.from_numpy(nearest)


def _in_tiles(search: Callable[[Tensor, Tensor, Array], None], points: Tensor, centers: int) -> Tensor:
    nearest = np.empty(len(points), np.int64)
    at_once = min(max(64, (1 << 20) // centers), 2048)

    def work(start: int, stop: int) -> None:
        products = torch.empty(min(at_once, stop - start), centers, dtype=torch.int32, device="cpu")
        for first in range(start, stop, at_once):
            part = points[first : min(first + at_once, stop)]
            search(part, products[: len(part)], nearest[first:])

    parallel_ranges(work, len(points), at_once)
    return torch.from_numpy(nearest)


@compiled
def _move(points: Array, old: Array, new: Array, sums: Array) -> int:
    moved = 0
    for row in range(len(points)):
        if old[row] != new[row]:
            moved += 1
            for cluster, sign in (old[row], -1.0), (new[row], 1.0):
                for n in range(points.shape[1]):
                    sums[cluster, n] += sign * points[row, n]
                sums[cluster, -1] += sign
    return moved


@compiled
def _measure_all(points: Array, origin: Array, slopes: Array, out: Array) -> None:
    """The arg-min of `slopes` times (point − origin, 1), with a point in each lane."""
    tile, scores = aligned(len(origin) + 1, WIDE), aligned(64, WIDE)
    tile[:] = 1
    for first in range(0, len(points), WIDE):
        copy_transposed(points[first : first + WIDE], tile)
        for n in range(len(origin)):
            store(tile, n * WIDE, load(tile, n * WIDE, WIDE) - origin[n])
        least, nearest = zeros(WIDE) + np.float32(np.inf), zeros(WIDE)
        for start in range(0, len(slopes), len(scores)):
            block = slopes[start : start + len(scores)]
            multiply(block, tile, scores, False)
            for n in range(len(block)):
                score = load(scores, n * WIDE, WIDE)
                nearest = where_below(score, least, np.float32(start + n), nearest)
                least = where_below(score, least, score, least)
        store(scores, 0, nearest)
        for lane in range(min(WIDE, len(points) - first)):
            out[first + lane] = scores[0, lane]


@compiled
def _first_smallest(products: Array, squares: Array, out: Array) -> None:
    """The arg-min of squares − 2·products in each row: the least of each block, then one block's search."""
    block = 256
    for row in range(len(products)):
        best, best_start = np.int32(2**31 - 1), 0
        for start in range(0, len(squares), block):
            part, square, least = products[row, start : start + block], squares[start : start + block], best
            for n in range(len(part)):
                least = min(least, np.int32(square[n] - 2 * part[n]))
            if least < best:
                best, best_start = least, start
        part, square = products[row, best_start : best_start + block], squares[best_start:]
        place = np.int32(len(part) - 1)
        for n in range(len(part)):
            place = min(place, np.int32(n) if np.int32(square[n] - 2 * part[n]) == best else np.int32(block))
        out[row] = best_start + place


@compiled(fastmath=True)
def _round(rows: Array, origin: Array) -> tuple[Array, Array]:
    """Rows less `origin` as int8, and for each its step, its length and the length of its rounding error."""
    rounded, facts = np.empty(rows.shape, np.int8), np.empty((3, len(rows)), np.float32)
    for row in range(len(rows)):
        largest, squares, errors = np.float32(1e-30), np.float32(0), np.float32(0)
        for n in range(len(origin)):
            value = abs(rows[row, n] - origin[n])
            largest = value if value > largest else largest
        step = largest / np.float32(127)
        per_step = np.float32(1) / step
        for n in range(len(origin)):
            value = rows[row, n] - origin[n]
            whole = np.rint(value * per_step)
            rounded[row, n] = np.int32(whole)
            squares += value * value
            errors += (value - whole * step) * (value - whole * step)
        length = np.sqrt(squares)
        facts[0, row], facts[1, row], facts[2, row] = step, length, np.sqrt(errors) + 1e-5 * length
    return rounded, facts


@compiled(fastmath=True)
def _bound_and_measure(
    products: Array, points: Array, own: Array, centers: Array, theirs: Array, out: Array
) -> None:
    """By Cauchy-Schwarz, x·c exceeds its rounded form by at most ‖x − x̂‖·‖c‖ + ‖x̂‖·‖c − ĉ‖."""
    block, count = 128, len(centers)
    steps, lengths, errors = theirs[0], theirs[1], theirs[2]
    bounds = np.empty(count, np.float32)
    keys, least = bounds.view(np.int32), np.empty((count + block - 1) // block, np.int32)
    for row in range(len(products)):
        step, length, error = own[0, row] + own[0, row], own[1, row], own[2, row] + own[2, row]
        reach, square = length + length + error, length * length
        for n in range(count):
            closeness = step * steps[n] * np.float32(products[row, n]) + reach * errors[n]
            bounds[n] = square + lengths[n] * (lengths[n] - error) - closeness
        for index in range(len(least)):  # positive floats sort as their bits do, and negative ones below
            part, lowest = keys[index * block : (index + 1) * block], np.int32(2**31 - 1)
            for n in range(len(part)):
                lowest = min(lowest, part[n])
            least[index] = lowest
        likeliest = int(least.argmin()) * block
        likeliest += int(keys[likeliest : likeliest + block].argmin())
        nearest, best = likeliest, _distance(points[row], centers[likeliest])
        for index in range(len(least)):
            if least[index] <= np.float32(best).view(np.int32):
                for center in range(index * block, min((index + 1) * block, count)):
                    if bounds[center] <= best and center != likeliest:
                        distance = _distance(points[row], centers[center])
                        if distance < best or (distance == best and center < nearest):
                            nearest, best = center, distance
        out[row] = nearest


@compiled(fastmath=True)
def _distance(point: Array, center: Array) -> np.float32:
    total = np.float32(0)
    for n in range(len(point)):
        total += (point[n] - center[n]) * (point[n] - center[n])
    return total
