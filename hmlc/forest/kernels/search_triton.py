"""The twin of `search.best_prefixes`.

A warp walks whole sweeps, 32 entries at a time, with one word for each label. The entries set their bits in
the low half of their labels' words, which tells each of them who is ahead of it among the 32. The high half
holds the label's weight in the part of the sweep that earlier rounds have covered.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..coded_data import CodedData
from ..criterion import Samples
from ..search import Search
from .criterion_triton import split_score
from .entries_triton import DEPTH_BITS
from .shared_triton import FAR, LABELS_AT_ONCE, add_to_labels, first_at_least, launchable

_LANES, _CLEARED, _COMPARED = map(tl.constexpr, (32, 128, 1024))
_MOST_WARPS = 1 << 14
_MOST_WORDS = 1 << 25


def best_prefixes(
    data: CodedData, nodes: Tensor, samples: Samples, search: Search, keys: Tensor, entries: Tensor
) -> tuple[Tensor, Tensor]:
    count, width = len(keys), data.labels.width
    warps = max(min(triton.cdiv(count, 2 * _LANES.value), _MOST_WARPS, _MOST_WORDS // width), 1)
    prefixes, bounds = keys.new_empty(count, dtype=torch.float64), keys.new_zeros(len(nodes), 2)
    labels = data.labels.offsets, data.labels.columns, data.label_weights, width, keys.new_empty(warps, width)
    _score[(warps,)](
        keys,
        entries,
        count,
        *samples,
        *labels,
        search.min_leaf,
        prefixes,
        bounds,
        num_warps=1,
        enable_fp_fusion=False,
    )
    scores, tests = prefixes.new_empty(len(nodes), 3), entries.new_empty(len(nodes), 3)
    window = search.orders, *search.orders.shape, search.tried, search.skipped
    _pick[(len(nodes),)](keys, count, prefixes, bounds, nodes, samples.totals, *window, scores, tests)
    return scores, tests


@triton.jit
def _bits_set(bits: tl.tensor) -> tl.tensor:
    bits -= (bits >> 1) & 0x55555555
    bits = (bits & 0x33333333) + ((bits >> 2) & 0x33333333)
    by_byte = (bits + (bits >> 4)) & 0x0F0F0F0F
    return (by_byte * 0x01010101) >> 24


@triton.jit
def _running(steps: tl.tensor, head: tl.tensor, carried: tl.tensor) -> tl.tensor:
    """Sums from each lane's `head` up to itself."""
    sums = tl.cumsum(steps, 0)
    return sums - tl.gather(sums - steps, head, 0) + carried


@triton.jit
def _last(values: tl.tensor) -> tl.tensor:
    return tl.sum(tl.where(tl.arange(0, _LANES) == _LANES - 1, values, 0))


@triton.jit
def _clear(words: tl.tensor, width: int) -> None:
    for done in range(0, width, _CLEARED):
        label = done + tl.arange(0, _CLEARED)
        tl.store(words + label, 0, label < width)
    tl.debug_barrier()


@launchable
def _score(
    keys: tl.tensor,
    entries: tl.tensor,
    count: int,
    owners: tl.tensor,
    rows: tl.tensor,
    weights: tl.tensor,
    overlaps: tl.tensor,
    totals: tl.tensor,
    offsets: tl.tensor,
    labels: tl.tensor,
    label_weights: tl.tensor,
    width: int,
    words: tl.tensor,
    min_leaf: int,
    prefixes: tl.tensor,
    bounds: tl.tensor,
) -> None:
    """Score every prefix. Note where a node's entries lie, as (count - start, stop) so that 0 is neutral."""
    warp, end = tl.program_id(0).to(tl.int64), tl.arange(0, 2)
    share = (warp + end) * count // tl.num_programs(0)
    last_sweep = tl.load(keys + share - 1, share > 0, other=-1) >> DEPTH_BITS
    following = (last_sweep + 1) << DEPTH_BITS
    share = first_at_least(keys, share, tl.zeros_like(share) + count, following)
    start, stop = tl.min(share), tl.max(share)
    words += warp * width
    if start < stop:
        _clear(words, width)

    lane = tl.arange(0, _LANES)
    bit = tl.full([_LANES], 1, tl.uint32) << lane.to(tl.uint32)
    size, near, squares, overlap = start * 0, start * 0, start * 0, start * 0
    for first in range(start, stop, _LANES):
        place = first + lane
        real = place < stop
        key, sample = tl.load(keys + place, real, other=-1), tl.load(entries + place, real, other=0)
        before = tl.load(keys + place - 1, real & (place > start), other=-1)
        after = tl.load(keys + place + 1, place + 1 < stop, other=-1)
        node, row = tl.load(owners + sample), tl.load(rows + sample)
        weight = tl.load(weights + sample, real, other=0)
        own_labels = labels + tl.load(offsets + row)
        length = tl.where(real, tl.load(offsets + row + 1) - tl.load(offsets + row), 0).to(tl.int32)

        opens = (key >> DEPTH_BITS) != (before >> DEPTH_BITS)
        openings = tl.sum(tl.where(opens, bit, 0)).to(tl.uint32)
        others = openings & (bit | (bit - 1))
        carries = (others == 0).to(tl.int64)
        for shift in tl.static_range(5):
            others |= others >> (1 << shift)
        ahead, head = (bit - 1) ^ (others >> 1), _bits_set(others >> 1).to(tl.int32)

        add_to_labels(words + lane * 0, offsets, labels, row, real, bit.to(tl.int64))
        tl.debug_barrier()
        growth, heaviest = tl.zeros_like(weight), tl.max(weight)
        for done in range(0, tl.max(length), LABELS_AT_ONCE):
            index = done + tl.arange(0, LABELS_AT_ONCE)[None, :]
            held = index < length[:, None]
            label = tl.load(own_labels[:, None] + index, held, other=0)
            word = tl.load(words + label, held, other=0, volatile=True)
            sharing, earlier = (
                word.to(tl.uint32) & ahead[:, None],
                (word >> 32).to(tl.uint32) * carries[:, None].to(tl.uint32),
            )
            power = 1
            while power <= heaviest:
                having = tl.sum(tl.where((weight & power) != 0, bit, 0)).to(tl.uint32)
                earlier += _bits_set(sharing & having) * tl.cast(power, tl.uint32)
                power *= 2
            factor = 2 * earlier.to(tl.int64) + weight[:, None]
            growth += tl.sum(tl.load(label_weights + label, held, other=0) * factor, 1)
        tl.debug_barrier()
        if openings != 0:
            _clear(words, width)
        in_last = (openings >> lane.to(tl.uint32)) <= 1
        settled = (weight << 32) - tl.where(openings == 0, bit.to(tl.int64), 0)
        add_to_labels(words + lane * 0, offsets, labels, row, real & in_last, settled)
        tl.debug_barrier()

        sizes = lane + 1 - head + size * carries
        nears = _running(weight, head, near * carries)
        all_squares = _running(growth * weight, head, squares * carries)
        all_overlaps = _running(tl.load(overlaps + sample), head, overlap * carries)
        size, near, squares, overlap = _last(sizes), _last(nears), _last(all_squares), _last(all_overlaps)

        allowed = (key != after) & (tl.minimum(sizes, tl.load(totals + 4 * node) - sizes) >= min_leaf)
        node_weight, node_squares = tl.load(totals + 4 * node + 1), tl.load(totals + 4 * node + 2)
        tl.store(
            prefixes + place,
            split_score(allowed, nears, all_squares, all_overlaps, node_weight, node_squares),
            real,
        )
        closes = real & ((key >> DEPTH_BITS) != (after >> DEPTH_BITS))
        tl.atomic_max(bounds + 2 * node, count - place, opens, sem="relaxed")
        tl.atomic_max(bounds + 2 * node + 1, place + 1, closes, sem="relaxed")


@launchable
def _pick(
    keys: tl.tensor,
    count: int,
    prefixes: tl.tensor,
    bounds: tl.tensor,
    nodes: tl.tensor,
    totals: tl.tensor,
    orders: tl.tensor,
    order_count: int,
    width: int,
    tried: int,
    skipped: int,
    scores: tl.tensor,
    tests: tl.tensor,
) -> None:
    node = tl.program_id(0).to(tl.int64)
    start, stop = count - tl.load(bounds + 2 * node), tl.load(bounds + 2 * node + 1)
    highest, places = tl.full([_COMPARED], -float("inf"), tl.float64), tl.zeros([_COMPARED], tl.int64)
    for first in range(start, stop, _COMPARED):
        place = first + tl.arange(0, _COMPARED)
        score = tl.load(prefixes + place, place < stop, other=-float("inf"))
        highest, places = tl.maximum(highest, score), tl.where(score > highest, place, places)
    best = tl.max(highest)
    found = best > -float("inf")
    key = tl.load(keys + tl.min(tl.where(highest == best, places, count)), found, other=0)

    sweeps = key >> DEPTH_BITS
    candidate, sweep, size = sweeps >> 2, sweeps & 3, FAR - (key - (sweeps << DEPTH_BITS))
    node_key = tl.load(nodes + 3 * node + 2)
    position = (node_key // order_count + skipped + candidate % tried) % width
    tl.store(tests + 3 * node, tl.load(orders + node_key % order_count * width + position, found, other=0))
    tl.store(tests + 3 * node + 1, tl.where(found, tl.where(sweep < 2, -size, size - 1), 0))
    tl.store(tests + 3 * node + 2, ((sweep == 1) | (sweep == 2)).to(tl.int32))
    weight = tl.load(totals + 4 * node + 1).to(tl.float64)
    tl.store(scores + 3 * node, best)
    tl.store(scores + 3 * node + 1, tl.load(totals + 4 * node + 2).to(tl.float64) / weight)
    tl.store(scores + 3 * node + 2, tl.load(totals + 4 * node + 3).to(tl.float64))
