"""The twin of `subsets.best_subsets`. A program takes whole nodes, and counts labels by value."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..coded_data import CodedData
from ..search import Search
from .criterion_triton import split_score
from .shared_triton import MISSING, add_to_labels, code_at, code_tensors, derive, launchable

_SLOTS, _PLACES, _NEVER = map(tl.constexpr, (64, 128, 1 << 30))
_TILE = 1024
_MOST_PROGRAMS = 4096
_MOST_CELLS, _MOST_CELLS_EACH = 1 << 26, 1 << 18


def best_subsets(data: CodedData, bag: Tensor, nodes: Tensor, search: Search) -> Any:
    gap, width = data.categories, data.labels.width
    cells = (gap + 1) * (width + 3)
    if cells > _MOST_CELLS_EACH:
        return NotImplemented
    programs = min(len(nodes), _MOST_PROGRAMS, _MOST_CELLS // cells)
    values = max(triton.next_power_of_2(gap + 1), 16)
    scores, columns = nodes.new_empty(len(nodes), dtype=torch.float64), bag.new_empty(len(nodes))
    left = nodes.new_zeros(len(nodes), gap, dtype=torch.bool)
    _search[(programs,)](
        *code_tensors(data),
        *(data.nominal, gap, data.labels.offsets, data.labels.columns, data.label_weights, width),
        *(search.orders, *search.orders.shape, search.tried, search.min_leaf, int(search.random)),
        search.first_draw,
        *(bag, nodes, len(nodes), bag.new_zeros(programs, cells), scores, columns, left),
        *(data.codes.offsets is not None, values, max(_TILE // values, 1)),
        enable_fp_fusion=False,
    )
    return scores, columns, left


@triton.jit
def _group(value: tl.tensor, gap: int, random: int, key: tl.tensor, middle: tl.tensor) -> tl.tensor:
    """A value's own group, or that of `subsets._halve_at_random`."""
    halved = (2 * derive(key, value.to(tl.int64)) > middle).to(tl.int32)
    return tl.where((random != 0) & (value != gap), halved, value)


@triton.jit
def _shared(
    counts: tl.tensor,
    filled: tl.tensor,
    inside: tl.tensor,
    weights: tl.tensor,
    width: int,
    LABELS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """For each group, Σ w·S² and Σ w·S·T, with T the counts of the groups `inside`."""
    squares, shared = tl.zeros(filled.shape, tl.int64), tl.zeros(filled.shape, tl.int64)
    for done in range(0, width, LABELS):
        label = done + tl.arange(0, LABELS)[None, :]
        count = tl.load(counts[:, None] + label, filled[:, None] & (label < width), other=0, volatile=True)
        weighted = count * tl.load(weights + label, label < width, other=0)
        squares += tl.sum(weighted * count, 1)
        shared += tl.sum(weighted * tl.sum(tl.where(inside[:, None], count, 0), 0)[None, :], 1)
    return squares, shared


@triton.jit
def _grow(
    counts: tl.tensor, real: tl.tensor, weights: tl.tensor, width: int, min_leaf: int, LABELS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Return the best set's score, its groups, and whether it is the heavier side. Leave the counts at 0."""
    group = tl.arange(0, real.shape[0])
    rows = tl.load(counts + width, real, other=0, volatile=True)
    weight = tl.load(counts + width + 1, real, other=0, volatile=True)
    filled = rows > 0
    own, overlap = _shared(counts, filled, filled, weights, width, LABELS)
    inside, best_inside, shared = group < 0, group < 0, tl.zeros_like(own)
    best, squares = tl.full([], -float("inf"), tl.float64), tl.full([], 0, tl.int64)
    steps = tl.sum(filled.to(tl.int32)) - 1
    for step in range(steps):
        if step > 0:
            shared = _shared(counts, filled, inside, weights, width, LABELS)[1]
        trials = squares + 2 * shared + own
        near, crossed = (
            tl.sum(tl.where(inside, weight, 0)) + weight,
            tl.sum(tl.where(inside, overlap, 0)) + overlap,
        )
        scores = split_score(filled & ~inside, near, trials, crossed, tl.sum(weight), tl.sum(overlap))
        top = tl.max(scores)
        chosen = group == tl.min(tl.where(scores == top, group, _NEVER))
        inside, squares = inside | chosen, tl.sum(tl.where(chosen, trials, 0))
        size = tl.sum(tl.where(inside, rows, 0))
        better = (top > best) & (tl.minimum(size, tl.sum(rows) - size) >= min_leaf)
        best, best_inside = tl.where(better, top, best), tl.where(better, inside, best_inside)
    tl.debug_barrier()
    for done in range(0, width + 2, LABELS):
        label = done + tl.arange(0, LABELS)[None, :]
        tl.store(counts[:, None] + label, 0, filled[:, None] & (label < width + 2))
    return best, best_inside, 2 * tl.sum(tl.where(best_inside, weight, 0)) > tl.sum(weight)


@launchable
def _search(
    cells: tl.tensor,
    offsets: tl.tensor,
    columns: tl.tensor,
    height: int,
    nominal: tl.tensor,
    gap: int,
    label_offsets: tl.tensor,
    labels: tl.tensor,
    label_weights: tl.tensor,
    width: int,
    orders: tl.tensor,
    order_count: int,
    order_width: int,
    tried: int,
    min_leaf: int,
    random: int,
    first_draw: int,
    bag: tl.tensor,
    nodes: tl.tensor,
    node_count: int,
    tables: tl.tensor,
    scores: tl.tensor,
    best_columns: tl.tensor,
    left: tl.tensor,
    SPARSE: tl.constexpr,
    VALUES: tl.constexpr,
    LABELS: tl.constexpr,
) -> None:
    """A row of `scratch` has a group's label counts, its rows and its weight, then whether a value occurs."""
    stride, value = width + 3, tl.arange(0, VALUES)
    scratch = tables + tl.program_id(0).to(tl.int64) * (gap + 1) * stride
    for node in range(tl.program_id(0), node_count, tl.num_programs(0)):
        start, stop, key = (
            tl.load(nodes + 3 * node),
            tl.load(nodes + 3 * node + 1),
            tl.load(nodes + 3 * node + 2),
        )
        order, first = (
            orders + key % order_count * order_width,
            (key // order_count % order_width).to(tl.int32),
        )
        best, best_column = tl.full([], -float("inf"), tl.float64), tl.full([], 0, tl.int32)
        for done in range(0, tried, _PLACES):
            place = done + tl.arange(0, _PLACES)
            offered = tl.load(order + (first + place) % order_width)
            waiting = tl.where(tl.load(nominal + offered, place < tried, other=0) != 0, place, _NEVER)
            while tl.min(waiting) < _NEVER:
                column = tl.load(order + (first + tl.min(waiting)) % order_width)
                waiting = tl.where(waiting == tl.min(waiting), _NEVER, waiting)
                column_key, middle = derive(key, column.to(tl.int64) + first_draw), key * 0
                occurs = value < 0
                # The first pass learns which values occur, and so their groups. The second counts.
                for counting in tl.static_range(2):
                    for block in range(start, stop, _SLOTS):
                        slot = block + tl.arange(0, _SLOTS)
                        real = slot < stop
                        row, weight = (
                            tl.load(bag + 2 * slot, real, other=0),
                            tl.load(bag + 2 * slot + 1, real, other=0),
                        )
                        code = code_at(cells, offsets, columns, height, row, column, real, SPARSE)
                        code = tl.where(code == MISSING, gap, code)
                        if counting:
                            counts = scratch + _group(code, gap, random, column_key, middle) * stride
                            tl.atomic_add(counts + width, 1, real, sem="relaxed")
                            tl.atomic_add(counts + width + 1, weight, real, sem="relaxed")
                            add_to_labels(counts, label_offsets, labels, row, real, weight)
                        else:
                            tl.store(scratch + code * stride + width + 2, 1, real)
                    tl.debug_barrier()
                    if not counting:
                        occurs = (
                            tl.load(
                                scratch + value * stride + width + 2, value <= gap, other=0, volatile=True
                            )
                            > 0
                        )
                        draws, drawn = derive(column_key, value.to(tl.int64)), occurs & (value < gap)
                        middle = tl.min(tl.where(drawn, draws, 1 << 32)) + tl.max(tl.where(drawn, draws, 0))
                tl.store(scratch + value * stride + width + 2, 0, occurs)

                score, inside, heavier = _grow(
                    scratch + value * stride, value <= gap, label_weights, width, min_leaf, LABELS
                )
                if score > best:
                    best, best_column = score, column
                    within = tl.gather(inside.to(tl.int32), _group(value, gap, random, column_key, middle), 0)
                    missing = tl.max(tl.where(occurs & (value == gap), within, -1))
                    missing = tl.where(missing < 0, heavier.to(tl.int32), missing)
                    tl.store(
                        left + tl.cast(node, tl.int64) * gap + value,
                        occurs & (within != missing),
                        value < gap,
                    )
                tl.debug_barrier()
        tl.store(scores + node, best)
        tl.store(best_columns + node, best_column)
