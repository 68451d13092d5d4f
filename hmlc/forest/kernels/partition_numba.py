"""The twin of `partition.partition`."""

import numpy as np
import torch
from torch import Tensor

from ..coded_data import CodedData
from ..codes import FAR, MISSING
from .loops_numba import Array, Codes, at, code_arrays, derive, kept, look_up, loop, next_node, over_nodes
from .vectors_numba import keep_loops_rolled, prefetch

_BLOCK, _AHEAD = 64, 4


def partition(
    data: CodedData, bag: Tensor, nodes: Tensor, tests: Tensor, subsets: Tensor
) -> tuple[Tensor, Tensor]:
    spans, splits = nodes.numpy(), tests.numpy()
    sets = subsets.numpy().reshape(len(spans), data.categories)
    children, sides = np.empty((len(spans), 2, 3), np.int64), np.empty((len(spans), 4), np.int64)
    slots = bag.numpy(), bag.numpy().view(np.int64).ravel()
    given = kept(code_arrays, data), data.nominal.numpy(), *slots, spans, splits, sets, children, sides

    def work(thread: int, queue: Array) -> None:
        _partition(*given, *kept(_space, data, thread), queue)

    over_nodes(work, spans, 0.25 if data.codes.offsets is None else 1)
    return torch.from_numpy(children), torch.from_numpy(sides)


def _space(data: CodedData) -> tuple[Array, Array]:
    return np.empty(data.codes.height, np.int64), np.empty((2, _BLOCK), np.int64)


@loop
def _partition(
    codes: Codes,
    nominal: Array,
    bag: Array,
    pairs: Array,
    nodes: Array,
    tests: Array,
    subsets: Array,
    children: Array,
    sides: Array,
    right: Array,
    found: Array,
    queue: Array,
) -> None:
    keep_loops_rolled()
    node = next_node(queue, -1)
    while node < len(nodes):
        column, cut, missing_left = tests[node, 0], tests[node, 1], tests[node, 2] > 0
        start = middle = nodes[node, 0]
        stop = nodes[node, 1] if column >= 0 else start
        low, high, missing, balance = -FAR, FAR, 0, 0
        ahead = min(node + _AHEAD, len(nodes) - 1)
        if not len(codes.offsets):  # small nodes would each wait for memory in turn
            for i in range(nodes[ahead, 0], min(nodes[ahead, 1], nodes[ahead, 0] + 8)):
                prefetch(codes.cells, tests[ahead, 0] * codes.height + bag[at(i), 0])
        by_subset = column >= 0 and nominal[at(column)]
        for first in range(start, stop, _BLOCK):
            count = min(_BLOCK, stop - first)
            look_up(codes, bag[first : first + count], column, found)
            for i in range(count):
                slot, code = pairs[at(first + i)], found[0, i]
                absent, left = code == MISSING, code <= cut
                if by_subset:
                    left = subsets[node, at(max(code, 0))]
                left = (left & ~absent) | (missing_left & absent)
                low, high = max(low, code - (not left) * 2 * FAR), min(high, code + (left | absent) * 2 * FAR)
                missing, balance = missing + absent, balance + (2 * left - 1) * bag[at(first + i), 1]
                # Writing to both sides, and moving on in one, needs no branch. Rows stay in rising order.
                pairs[at(middle)] = right[at(first + i - middle)] = slot
                middle += left
        for i in range(stop - middle):
            pairs[at(middle + i)] = right[i]
        for side in range(2):
            children[node, side, 0] = middle if side else start
            children[node, side, 1] = stop if side else middle
            children[node, side, 2] = derive(nodes[node, 2], side)
        sides[node, 0], sides[node, 1], sides[node, 2], sides[node, 3] = low, high, missing, balance
        node = next_node(queue, node)
