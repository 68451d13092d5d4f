"""The twin of `partition.partition`. A program takes a node, and fills its slots from both ends."""

import triton.language as tl
from torch import Tensor

from ..coded_data import CodedData
from .shared_triton import FAR, MISSING, code_at, code_tensors, derive, launchable

_SLOTS = tl.constexpr(256)


def partition(
    data: CodedData, bag: Tensor, nodes: Tensor, tests: Tensor, subsets: Tensor
) -> tuple[Tensor, Tensor]:
    matrix, sparse = code_tensors(data), data.codes.offsets is not None
    children, sides = nodes.new_empty(len(nodes), 2, 3), nodes.new_empty(len(nodes), 4)
    splits = nodes, tests, data.nominal, subsets, data.categories
    _partition[(len(nodes),)](*matrix, *splits, bag.clone(), bag, children, sides, sparse, num_warps=2)
    return children, sides


@launchable
def _partition(
    cells: tl.tensor,
    offsets: tl.tensor,
    columns: tl.tensor,
    height: int,
    nodes: tl.tensor,
    tests: tl.tensor,
    nominal: tl.tensor,
    subsets: tl.tensor,
    categories: int,
    before: tl.tensor,
    bag: tl.tensor,
    children: tl.tensor,
    sides: tl.tensor,
    SPARSE: tl.constexpr,
) -> None:
    node = tl.program_id(0).to(tl.int64)
    column, cut = tl.load(tests + 3 * node), tl.load(tests + 3 * node + 1)
    missing_left = tl.load(tests + 3 * node + 2) > 0
    by_subset = tl.load(nominal + column, column >= 0, other=0) != 0
    start = tl.load(nodes + 3 * node)
    stop = tl.where(column >= 0, tl.load(nodes + 3 * node + 1), start)
    middle, lane = start, tl.arange(0, _SLOTS)
    low, high = tl.full([_SLOTS], -FAR, tl.int32), tl.full([_SLOTS], FAR, tl.int32)
    gaps, balance = tl.zeros([_SLOTS], tl.int32), tl.zeros([_SLOTS], tl.int32)
    for first in range(start, stop, _SLOTS):
        slot = first + lane
        real = slot < stop
        row, weight = tl.load(before + 2 * slot, real, other=0), tl.load(before + 2 * slot + 1, real, other=0)
        code = code_at(cells, offsets, columns, height, row, column, real, SPARSE)
        present = real & (code != MISSING)
        inside = tl.load(subsets + node * categories + code, present & by_subset, other=0) != 0
        left = tl.where(present, tl.where(by_subset, inside, code <= cut), real & missing_left)
        lefts = middle + tl.cumsum(left.to(tl.int32), 0)
        target = tl.where(left, lefts - 1, stop - 1 - (slot - lefts))
        tl.store(bag + 2 * target, row, real)
        tl.store(bag + 2 * target + 1, weight, real)
        middle += tl.sum(left.to(tl.int32))
        low = tl.maximum(low, tl.where(left, code, -FAR))
        high = tl.minimum(high, tl.where(present & ~left, code, FAR))
        gaps += (code == MISSING).to(tl.int32)
        balance += tl.where(left, weight, -weight)

    side = tl.arange(0, 2).to(tl.int64)
    tl.store(children + 6 * node + 3 * side, tl.where(side == 0, start, middle))
    tl.store(children + 6 * node + 3 * side + 1, tl.where(side == 0, middle, stop))
    tl.store(children + 6 * node + 3 * side + 2, derive(tl.load(nodes + 3 * node + 2), side))
    tl.store(sides + 4 * node, tl.max(low))
    tl.store(sides + 4 * node + 1, tl.min(high))
    tl.store(sides + 4 * node + 2, tl.sum(gaps))
    tl.store(sides + 4 * node + 3, tl.sum(balance))
