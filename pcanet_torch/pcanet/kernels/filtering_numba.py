"""Filtering one map with few products, for the CPU twins of `responses`.

Down the columns, a band of eight rows of responses to eight rows of taps takes 21 products, not 64:

- By Toom and Cook, four rows of responses to four rows of taps take seven. Seven planes, each a mix of
  seven rows of the map, are filtered by mixes of the taps, and the responses are mixes of the results.
- By Karatsuba, the band takes three such parts instead of four. With the halves g and h of the taps, and
  the rows A, B and C that start four apart, the upper half gA + hB is (g + h)B + g(A − B), and the lower
  half gB + hC is (g + h)B + h(C − B).

More rows at once would bring float32's error up to the hash's threshold.

In a plane, a run of zeros parts each band from the next. Every tap is then a fixed offset, and vectors run
straight across the ends of the bands at any width.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import float32, uint64

from ..._core.jit import compiled
from ..._core.simd import REGISTER, WIDE, load, load_inside, multiply_add, store, zeros

BAND = 8
_PLANES, _PARTS = 7, 3
_LONGEST_STRIP = 256  # values in a plane, unless one band has more: the planes stay in the first-level cache
_RUN = 32  # taps that are added in one chain; over many channels, a longer one gathers too much rounding

_SLOT = 4 * WIDE  # sums of four filters; there is a slot for each plane of each half of a band
_SHARED = 2 * _PLANES * _SLOT  # and one for the part that the halves share

_POINTS = np.array([0, 1, -1, 2, -2, 0.5])  # and infinity
_SCALES = (_POINTS[:, None] - _POINTS + np.eye(6)).prod(1)[:, None]  # that `_store_planes` leaves out
_TOOM = np.vstack([np.vander(_POINTS, 4, increasing=True) / _SCALES, [0, 0, 0, 1]])
_TAP_MIXES = np.kron([[1, 1], [1, 0], [0, 1]], _TOOM)  # (part and plane, row of taps)


class Layout(NamedTuple):
    """Where a strip of a few bands lies in the planes, and the order of the work."""

    channels: int
    top: int  # rows of zeros above the map
    left: int
    pitch: int  # from one band to the next
    length: int  # of a plane
    steps: np.ndarray  # the first row of a strip, and the position of `WIDE` responses in it
    offsets: np.ndarray  # of each tap in the planes
    ends: np.ndarray  # of the chains of taps, by run, plane and part, after a first 0


def mix_taps(bank: np.ndarray, height: int, width: int) -> tuple[Layout, np.ndarray]:
    """Return the layout for `height` × `width` responses, and the taps as `(groups, quads, taps · 4)`.

    Filters go four at a time, and the spare ones are zero.
    """
    (groups, filters), (layout, mixes, order) = bank.shape[:2], _plan(*bank.shape[2:], height, width)
    taps = np.zeros((groups, -(-filters // 4) * 4, len(order)), np.float32)
    taps[:, :filters] = (mixes @ bank).reshape(groups, filters, -1)[:, :, order]
    return layout, taps.reshape(groups, -1, 4, len(order)).swapaxes(2, 3).reshape(groups, -1, 4 * len(order))


@lru_cache(32)
def _plan(channels: int, rows: int, columns: int, height: int, width: int) -> tuple[Layout, Any, Any]:
    """Return the layout, the mixes of a filter's rows, and the order of the mixed taps that are not zero."""
    bands, pitch = rows // BAND + 1, whole_registers(width + columns // 2)
    strips = range(1, max(_LONGEST_STRIP // pitch, 1) + 1)
    steps = np.array(min((_steps(strip * BAND, pitch, height, width) for strip in strips), key=len))
    length = whole_registers(int(steps[:, 1].max()) + WIDE + (bands - 1) * pitch + columns - 1)
    mixes = np.kron(np.eye(bands), _TAP_MIXES)[:, :rows]

    shape = channels, bands, _PARTS, _PLANES, columns
    channel, band, part, plane, column = np.indices(shape).reshape(len(shape), -1)
    offsets = ((channel * _PARTS + part) * _PLANES + plane) * length + band * pitch + column
    run = ((channel * bands + band) * columns + column) // _RUN
    chain = (run * _PLANES + plane) * _PARTS + part
    used = np.flatnonzero(np.count_nonzero(mixes, 1)[(band * _PARTS + part) * _PLANES + plane])
    order = used[chain[used].argsort(kind="stable")]
    ends = np.searchsorted(chain[order], np.arange(chain.max() + 2)).astype(uint64)
    return Layout(channels, rows // 2, columns // 2, pitch, length, steps, offsets[order], ends), mixes, order


def _steps(strip: int, pitch: int, height: int, width: int) -> list[tuple[int, int]]:
    """Return the steps that cover a map in strips of that many rows."""
    return [
        (top, position)
        for top in range(0, height, strip)
        for position in range(0, (min(strip, height - top) - 1) // BAND * pitch + width, WIDE)
    ]


def whole_registers(length: int) -> int:
    """Return `length`, rounded up to whole registers."""
    return -(-length // REGISTER) * REGISTER


def make_room(layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    """Return the planes and the sums. torch starts them on a cache line: a store across two costs double."""
    like = torch.empty(0, dtype=torch.float32, device="cpu")
    planes = like.new_empty(layout.channels, _PARTS * _PLANES, layout.length)
    return planes.numpy(), like.new_empty(_SHARED + _SLOT).numpy()


@compiled(inlined=True)
def mix_rows(pixels: Any, top: int, layout: Layout, planes: Any) -> None:
    """Fill the planes for the strip of responses that starts at row `top`."""
    length, pitch = layout.length, layout.pitch
    for channel in range(len(pixels)):
        source, target = pixels[channel], planes[channel]
        for start in range(0, length, pitch):
            y = top - layout.top + start // pitch * BAND
            for to in range(start, min(start + pitch, length), REGISTER):
                x = to - start - layout.left
                first, second = four_rows(source, y, x), four_rows(source, y + 4, x)
                third, fourth = four_rows(source, y + 8, x), four_rows(source, y + 12, x)
                _store_planes(second, third, target, to)
                _store_planes(_minus(first, second), _minus(second, third), target, to + _PLANES * length)
                _store_planes(_minus(third, second), _minus(fourth, third), target, to + 2 * _PLANES * length)


@compiled(inlined=True)
def four_rows(matrix: Any, y: int, x: int) -> Any:
    """Return a register's values from each of four rows, with zeros outside the matrix."""
    upper = load_inside(matrix, y, x), load_inside(matrix, y + 1, x)
    return (*upper, load_inside(matrix, y + 2, x), load_inside(matrix, y + 3, x))


@compiled(inlined=True)
def _minus(rows: Any, others: Any) -> Any:
    return rows[0] - others[0], rows[1] - others[1], rows[2] - others[2], rows[3] - others[3]


@compiled(inlined=True)
def _store_planes(upper: Any, lower: Any, planes: Any, to: int) -> None:
    """Mix seven rows. A point's weights are the coefficients of the polynomial whose roots are the others."""
    (r0, r1, r2, r3), (r4, r5, r6, _), length = upper, lower, planes.shape[1]
    half, two, four, five = float32(0.5), float32(2), float32(4), float32(5)
    e0, e1, e2 = r1 - r0 * half, r2 - r1 * half, r3 - r2 * half  # all but one have the root 1/2
    e3, e4, e5 = r4 - r3 * half, r5 - r4 * half, r6 - r5 * half
    even_one, odd_one, even_two, odd_two = e4 - e2 * four, e3 - e1 * four, e4 - e2, (e3 - e1) * two
    store(planes, to, e4 - e2 * five + e0 * four)
    store(planes, to + length, even_one + odd_one)
    store(planes, to + 2 * length, even_one - odd_one)
    store(planes, to + 3 * length, even_two + odd_two)
    store(planes, to + 4 * length, even_two - odd_two)
    store(planes, to + 5 * length, r5 - r3 * five + r1 * four)
    store(planes, to + 6 * length, e5 - e3 * five + e1 * four)


@compiled(inlined=True)
def filter_planes(planes: Any, position: int, layout: Layout, taps: Any, members: int, sums: Any) -> None:
    """Fill `sums` with the results of up to four filters, whose `taps` alternate."""
    nothing = zeros(WIDE), zeros(WIDE), zeros(WIDE), zeros(WIDE)
    for run in range(len(layout.ends) // (_PLANES * _PARTS)):
        for plane in range(_PLANES):
            chain = (run * _PLANES + plane) * _PARTS
            shared = _add_chain(planes, position, layout, chain, taps, members, nothing)
            _keep(shared, sums, _SHARED, False)  # left to spill, they would straddle cache lines
            upper = _add_chain(planes, position, layout, chain + 1, taps, members, shared)
            _keep(upper, sums, plane * _SLOT, run > 0)
            lower = _add_chain(planes, position, layout, chain + 2, taps, members, _four_sums(sums, _SHARED))
            _keep(lower, sums, (_PLANES + plane) * _SLOT, run > 0)


@compiled(inlined=True)
def _add_chain(
    planes: Any, position: int, layout: Layout, chain: int, taps: Any, members: int, sums: Any
) -> Any:
    a, b, c, d = sums
    for tap in range(layout.ends[uint64(chain)], layout.ends[uint64(chain + 1)]):
        pixels, at = load(planes, position + layout.offsets[tap], WIDE), 4 * np.int64(tap)
        a = multiply_add(pixels, taps[uint64(at)], a)
        b = multiply_add(pixels, taps[uint64(at + 1)], b)
        if members > 2:
            c = multiply_add(pixels, taps[uint64(at + 2)], c)
            d = multiply_add(pixels, taps[uint64(at + 3)], d)
    return a, b, c, d


@compiled(inlined=True)
def _keep(totals: Any, sums: Any, at: int, add: bool) -> None:
    for member in range(4):
        place = at + member * WIDE
        store(sums, place, totals[member] + load(sums, place, WIDE) if add else totals[member])


@compiled(inlined=True)
def _four_sums(sums: Any, at: int) -> Any:
    pair = load(sums, at, WIDE), load(sums, at + WIDE, WIDE)
    return (*pair, load(sums, at + 2 * WIDE, WIDE), load(sums, at + 3 * WIDE, WIDE))


@compiled(inlined=True)
def four_responses(sums: Any, member: int, half: int, lane: int, bias: float) -> Any:
    """Return half a band of responses, plus `bias`. Row i weighs each plane by its point to the power i."""
    at = half * _PLANES * _SLOT + member * WIDE + lane
    one, minus_one = load(sums, at + _SLOT, REGISTER) + bias, load(sums, at + 2 * _SLOT, REGISTER)
    two, minus_two = load(sums, at + 3 * _SLOT, REGISTER), load(sums, at + 4 * _SLOT, REGISTER)
    one_half, infinity = load(sums, at + 5 * _SLOT, REGISTER), load(sums, at + 6 * _SLOT, REGISTER)
    even_one, odd_one, even_two, odd_two = one + minus_one, one - minus_one, two + minus_two, two - minus_two
    return (
        load(sums, at, REGISTER) + one_half + (even_one + even_two),
        multiply_add(one_half, 0.5, multiply_add(odd_two, 2, odd_one)),
        multiply_add(one_half, 0.25, multiply_add(even_two, 4, even_one)),
        multiply_add(one_half, 0.125, infinity) + multiply_add(odd_two, 8, odd_one),
    )
