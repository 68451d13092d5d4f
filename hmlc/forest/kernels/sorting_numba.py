"""Entries, which are a code and an index in one int64, and sorting them by code.

Neither of the two sorts has a branch that depends on the codes: wrong guesses would cost more than they do.
"""

from typing import Any, NamedTuple

import numpy as np

from pcanet_torch._core.arrays import Array
from pcanet_torch._core.jit import compiled
from pcanet_torch._core.simd import count_below

from .shared_numba import at

_LANES, _FEW = 16, 64
_MOST_DIGIT_BITS = 12
_UNUSED = (1 << 31) - 1


class Sorter(NamedTuple):
    """The `entries` to sort, as much `spare` room, and int32 `buckets`."""

    entries: Array
    spare: Array
    buckets: Array


def new_sorter(size: int) -> Sorter:
    """Make room for `size` entries, and for one more that a loop without branches may write."""
    entries, spare = np.empty((2, size + 1), np.int64)
    return Sorter(entries, spare, np.empty(1 << _MOST_DIGIT_BITS, np.int32))


@compiled(inlined=True)
def entry_of(code: int, index: int) -> Any:
    """Pack a code within ±2²⁴ and an index below 2³²."""
    return (np.int64(code) << 32) | np.int64(index)


@compiled(inlined=True)
def code_of(entry: int) -> int:
    return entry >> 32


@compiled(inlined=True)
def index_of(entry: int) -> int:
    return entry & 0xFFFFFFFF


@compiled(inlined=True)
def sort_entries(sorter: Sorter, count: int) -> tuple[Array, Array]:
    """Sort the first `count` entries. Return the sorter's array that holds them, and then its other one."""
    entries, spare, buckets = sorter
    low = high = code_of(entries[0])
    for i in range(count):
        low, high = min(low, code_of(entries[i])), max(high, code_of(entries[i]))
    if low == high:
        return entries, spare
    if count <= _FEW:
        _sort_by_ranks(entries, spare, count, buckets)
        return spare, entries
    bits = _bit_length(high - low)
    widest = min(_bit_length(count) + 1, _MOST_DIGIT_BITS)
    passes = (bits + widest - 1) // widest
    digit_bits = (bits + passes - 1) // passes
    for done in range(passes):
        _sort_by_digit(entries, spare, count, buckets, low, done * digit_bits, digit_bits)
        entries, spare = spare, entries
    return entries, spare


@compiled(inlined=True)
def _sort_by_ranks(entries: Array, target: Array, count: int, keys: Array) -> None:
    """Put each of a few entries after as many as are below it. Its position makes its key unique."""
    for i in range(_FEW):
        keys[i] = _UNUSED
    for i in range(count):
        keys[i] = code_of(entries[i]) * _FEW + i
    for i in range(count):
        rank = count_below(keys, 0, keys[i])
        if count > _LANES:
            for start in range(_LANES, _FEW, _LANES):
                rank += count_below(keys, start, keys[i])
        target[at(rank)] = entries[i]


@compiled(inlined=True)
def _sort_by_digit(
    entries: Array, target: Array, count: int, buckets: Array, low: int, shift: int, bits: int
) -> None:
    """Do one pass of a radix sort, on so many `bits` of the codes less `low`, from the bit `shift` up."""
    mask = (1 << bits) - 1
    for digit in range(mask + 1):
        buckets[digit] = 0
    for i in range(count):
        buckets[at(((code_of(entries[i]) - low) >> shift) & mask)] += 1
    total = 0
    for digit in range(mask + 1):
        buckets[digit], total = total, total + buckets[digit]
    for i in range(count):
        entry = entries[i]
        digit = ((code_of(entry) - low) >> shift) & mask
        place = buckets[at(digit)]
        buckets[at(digit)] = place + 1
        target[at(place)] = entry


@compiled(inlined=True)
def _bit_length(value: int) -> int:
    bits = 0
    while value >> bits:
        bits += 1
    return bits
