"""The twin of `search.list_entries`. A program takes a block of samples."""

import triton
import triton.language as tl
from torch import Tensor

from .. import search as definition
from ..coded_data import CodedData
from ..criterion import Samples
from ..search import Search
from .shared_triton import FAR, MISSING, code_tensors, launchable

DEPTH_BITS = tl.constexpr(definition.DEPTH_BITS)


def list_entries(data: CodedData, nodes: Tensor, samples: Samples, search: Search) -> tuple[Tensor, Tensor]:
    sparse, count = data.codes.offsets is not None, len(samples.rows)
    block = (8, 64) if sparse else (64, 8)
    shuffles = search.positions if sparse else search.orders
    columns = search.orders.shape[1], data.gaps, data.nominal
    window = shuffles, *shuffles.shape, search.tried, search.skipped
    given = *code_tensors(data), *columns, nodes, samples.nodes, samples.rows, count, *window
    room = int(2 * count * search.tried * data.density) + 1024
    while True:  # twice at most: a pass that runs out of room still counts
        keys, entries, listed = nodes.new_empty(room), search.orders.new_empty(room), nodes.new_zeros(1)
        _emit[(triton.cdiv(count, block[0]),)](*given, keys, entries, listed, room, sparse, *block)
        if (needed := int(listed)) <= room:
            return keys[:needed], entries[:needed]
        room = needed


@launchable
def _emit(
    cells: tl.tensor,
    offsets: tl.tensor,
    columns: tl.tensor,
    height: int,
    width: int,
    gaps: tl.tensor,
    nominal: tl.tensor,
    nodes: tl.tensor,
    owners: tl.tensor,
    rows: tl.tensor,
    count: int,
    shuffles: tl.tensor,
    shuffle_count: int,
    shuffle_stride: int,
    tried: int,
    skipped: int,
    keys: tl.tensor,
    entries: tl.tensor,
    listed: tl.tensor,
    room: int,
    SPARSE: tl.constexpr,
    SAMPLES: tl.constexpr,
    CELLS: tl.constexpr,
) -> None:
    """`shuffles` are the positions for sparse codes and the orders for dense ones."""
    sample = (tl.program_id(0).to(tl.int64) * SAMPLES + tl.arange(0, SAMPLES))[:, None]
    real = sample < count
    node, row = tl.load(owners + sample, real, other=0), tl.load(rows + sample, real, other=0)
    key = tl.load(nodes + 3 * node + 2)
    shuffle = shuffles + key % shuffle_count * shuffle_stride
    first = ((key // shuffle_count + skipped) % width).to(tl.int32)
    if SPARSE:
        start = tl.load(offsets + row)
        length = tl.where(real, tl.load(offsets + row + 1) - start, 0).to(tl.int32)
    else:
        length = tl.where(real, tried, 0)
    for done in range(0, tl.max(length), CELLS):
        index = done + tl.arange(0, CELLS)[None, :]
        held = index < length
        if SPARSE:
            column = tl.load(columns + start + index, held, other=0)
            place = tl.load(shuffle + column, held, other=0) - first
            place += tl.where(place < 0, width, 0)
            code = tl.load(cells + start + index, held & (place < tried), other=0)
        else:
            place = index
            column = tl.load(
                shuffle + first + place - tl.where(first + place < width, 0, width), held, other=0
            )
            code = tl.load(cells + column.to(tl.int64) * height + row, held, other=0)
        once = (code != 0) & (tl.load(nominal + column, code != 0, other=0) == 0)
        twice = tl.load(gaps + column, once, other=0) != 0
        copies = once.to(tl.int32) + twice.to(tl.int32)
        sums = tl.sum(copies, 1)
        base = tl.atomic_add(listed, tl.sum(sums).to(tl.int64), sem="relaxed")
        target = base + ((tl.cumsum(sums, 0) - sums)[:, None] + tl.cumsum(copies, 1) - copies)
        sweep = tl.where(code == MISSING, 1, tl.where(code < 0, 0, 2))
        entry = (((node * tried + place) * 4 + sweep) << DEPTH_BITS) + (FAR - tl.abs(code))
        for copy in tl.static_range(2):
            fits = (copies > copy) & (target + copy < room)
            tl.store(
                keys + target + copy, entry + ((copy * tl.where(code == MISSING, 2, 1)) << DEPTH_BITS), fits
            )
            tl.store(entries + target + copy, sample, fits)
