"""What the forest's numba twins share: compiler settings, array views, threads and a sort."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pcanet_torch._core.jit import compiled
from pcanet_torch._core.threads import parallel_map

from .. import draws
from ..coded_data import CodedData
from .vectors_numba import LANES, count_below, keep_loops_rolled, take_turn

Array = NDArray[Any]
R = TypeVar("R")

# The loops allocate nothing, so they can do without counting references, which would cost more than they do.
loop = compiled(allocates=False)
inner = numba.njit(error_model="numpy", forceinline=True, _nrt=False, no_cpython_wrapper=True)
derive = inner(draws.derive)
at: Any = np.uint64  # an index that is not checked for being negative

LOW = (1 << 32) - 1
BUCKETS = 1 << 11
_UNUSED = (1 << 31) - 1
_LENGTH_BITS = 26
_STEPS_PER_THREAD = 10_000

_kept: WeakKeyDictionary[CodedData, dict[Any, Any]] = WeakKeyDictionary()


class Codes(NamedTuple):
    """A data's codes. Dense `cells` are flat, column after column, and have no `offsets` or `columns`."""

    cells: Array
    offsets: Array
    columns: Array
    height: int


class Labels(NamedTuple):
    """A data's labels. A row with the same labels as the one before it has the same span."""

    spans: Array
    labels: Array
    weights: Array


def kept(make: Callable[[CodedData], R], data: CodedData, thread: int = 0) -> R:
    """`make(data)`, made once for each thread and kept as long as the data."""
    made = _kept.setdefault(data, {})
    if (make, thread) not in made:
        made[make, thread] = make(data)
    return made[make, thread]


def blocks(size: int) -> Array:
    """Empty int64 that start on a cache line, with a block to spare."""
    room = np.empty(size + 2 * LANES, np.int64)
    return room[-room.__array_interface__["data"][0] // 8 % LANES :][: size + LANES]


def compressed_rows(offsets: Tensor | None, columns: Tensor | None) -> tuple[Array, Array]:
    """The index arrays of a `Matrix`, which are empty if it is dense."""
    if offsets is None or columns is None:
        return np.empty(0, np.int64), np.empty(0, np.uint32)
    return offsets.contiguous().numpy(), columns.contiguous().numpy().view(np.uint32)


def code_arrays(data: CodedData) -> Codes:
    cells = data.codes.cells.numpy().T.ravel()
    return Codes(cells, *compressed_rows(data.codes.offsets, data.codes.columns), data.codes.height)


def label_arrays(data: CodedData) -> Labels:
    labels, spans = data.labels.numpy().view(np.uint32), np.empty(data.codes.height, np.int64)
    _share_spans(data.label_offsets.numpy(), labels, spans)
    return Labels(spans, labels, data.label_weights.numpy())


@loop
def _share_spans(offsets: Array, labels: Array, spans: Array) -> None:
    start = stop = 0
    for row in range(len(spans)):
        same = offsets[row + 1] - offsets[row] == stop - start
        for i in range(stop - start if same else 0):
            same &= labels[start + i] == labels[offsets[row] + i]
        if not same:
            start, stop = offsets[row], offsets[row + 1]
        spans[row] = span_of(start, stop)


@inner
def span_of(start: int, stop: int) -> int:
    return start << _LENGTH_BITS | stop - start


@inner
def label_range(span: int) -> tuple[int, int]:
    return span >> _LENGTH_BITS, (span >> _LENGTH_BITS) + (span & (1 << _LENGTH_BITS) - 1)


def over_nodes(function: Callable[[int, Array], None], nodes: Array, steps_per_row: float) -> None:
    """Call `function(thread, queue)` in as many threads as pay. They share the nodes out by `next_node`."""
    steps = (
        nodes[-1, 1] - nodes[0, 0] if len(nodes) > 4096 else (nodes[:, 1] - nodes[:, 0]).sum()
    ) * steps_per_row
    threads = max(min(int((steps / _STEPS_PER_THREAD) ** 0.5) + 1, torch.get_num_threads(), len(nodes)), 1)
    queue = np.array([0, max((len(nodes) // (16 * threads)).bit_length() - 1, 0)])
    parallel_map(lambda thread: function(thread, queue), range(threads))


@inner
def next_node(queue: Array, index: int) -> int:
    """This thread's node after `index`, or after -1. `queue` is the next run and log₂ of its size."""
    return index + 1 if index + 1 & (1 << queue[1]) - 1 else take_turn(queue) << queue[1]


@inner
def window_of(orders: Array, key: int, skipped: int) -> tuple[Any, Any]:
    """A node's shuffle, and where its window starts in it."""
    turns = np.int64(np.uint32(key) // np.uint32(len(orders)))
    return key - turns * len(orders), np.int64(at(turns + skipped) % at(orders.shape[1]))


@inner
def column_at(orders: Array, order: int, position: int) -> Any:
    return np.int64(orders[at(order), at(position - orders.shape[1] * (position >= orders.shape[1]))])


@inner
def look_up(codes: Codes, slots: Array, column: int, found: Array) -> None:
    """Put the slots' codes in `found[0]`. Their binary searches go in step, to wait for memory together."""
    keep_loops_rolled()
    cells, offsets, columns, height = codes
    if not len(offsets):
        for i in range(len(slots)):
            found[0, i] = cells[at(column * height) + np.uint32(slots[i, 0])]
        return
    firsts, lengths, longest = found[0], found[1], 0
    for i in range(len(slots)):
        row = at(slots[i, 0])
        lengths[i] = offsets[row + at(1)] - offsets[row]
        firsts[i], longest = offsets[row] if lengths[i] else 0, max(longest, lengths[i])
    while longest > 1:
        for i in range(len(slots)):
            half = lengths[i] >> 1
            firsts[i] += half & (columns[at(firsts[i] + half)] - column - 1) >> 32
            lengths[i] -= half
        longest -= longest >> 1
    for i in range(len(slots)):
        found[0, i] = cells[at(firsts[i])] if lengths[i] and columns[at(firsts[i])] == column else 0


@inner
def bit_length(value: int) -> int:
    bits = 0
    while value >> bits:
        bits += 1
    return bits


@inner
def sort_keys(keys: Array, spare: Array, count: int, buckets: Array) -> tuple[Array, Array]:
    """Sort the first `count` keys by their upper 32 bits, which lie within ±2^24.

    Returns the array that now holds them, then the other one. `buckets` is int32, with room for `BUCKETS`.
    Neither method has a branch that depends on the keys: mispredictions would cost more than the sort.
    """
    if count < 2:
        return keys, spare
    if count <= 64:
        for i in range(64):
            buckets[i] = _UNUSED
        for i in range(count):
            buckets[i] = (keys[i] >> 32) * 64 + i
        for i in range(count):
            own = buckets[i]
            rank = count_below(buckets, 0, own)
            if count > 16:
                rank += (
                    count_below(buckets, 16, own)
                    + count_below(buckets, 32, own)
                    + count_below(buckets, 48, own)
                )
            spare[at(rank)] = keys[i]
        return spare, keys

    low = high = keys[0]
    for i in range(count):
        low, high = min(low, keys[i]), max(high, keys[i])
    low = low >> 32 << 32
    bits, widest = bit_length(high - low >> 32), min(bit_length(count) + 1, 11)
    passes = (bits + widest - 1) // widest
    digit = (bits + passes - 1) // max(passes, 1)
    mask = (1 << digit) - 1
    for done in range(passes):
        shift = 32 + done * digit
        for bucket in range(mask + 1):
            buckets[bucket] = 0
        for i in range(count):
            buckets[at(keys[i] - low >> shift & mask)] += 1
        total = 0
        for bucket in range(mask + 1):
            buckets[bucket], total = total, total + buckets[bucket]
        for i in range(count):
            key = keys[i]
            slot = at(key - low >> shift & mask)
            place = buckets[slot]
            buckets[slot] = place + 1
            spare[at(place)] = key
        keys, spare = spare, keys
    return keys, spare
