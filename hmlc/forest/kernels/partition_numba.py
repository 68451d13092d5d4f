"""The twin of `partition.partition`."""

import numpy as np
import torch
from torch import Tensor

from pcanet_torch._core.arrays import Array
from pcanet_torch._core.jit import compiled

from ..coded_data import CodedData
from ..codes import FAR, MISSING
from .shared_numba import Data, at, data_arrays, derive, over_nodes, read_codes


def partition(
    data: CodedData, bag: Tensor, nodes: Tensor, tests: Tensor, subsets: Tensor
) -> tuple[Tensor, Tensor]:
    arrays, slots, spans, splits = data_arrays(data), bag.numpy(), nodes.numpy(), tests.numpy()
    sets = subsets.numpy().reshape(len(spans), data.categories)
    pairs = slots.view(np.int64).ravel()  # each slot as one number
    children, sides = np.empty((len(spans), 2, 3), np.int64), np.empty((len(spans), 4), np.int64)

    def work(run: slice) -> None:
        room = np.empty(arrays.height, np.int64), np.empty(arrays.height, np.int64)
        _partition(arrays, slots, pairs, spans[run], splits[run], sets[run], children[run], sides[run], *room)

    over_nodes(work, spans, 2 if data.codes.offsets is None else 8)
    return torch.from_numpy(children), torch.from_numpy(sides)


@compiled(allocates=False)
def _partition(
    data: Data,
    bag: Array,
    pairs: Array,
    nodes: Array,
    tests: Array,
    subsets: Array,
    children: Array,
    sides: Array,
    codes: Array,
    right: Array,
) -> None:
    for node in range(len(nodes)):
        column, cut, missing_left = tests[node, 0], tests[node, 1], tests[node, 2] > 0
        start = nodes[node, 0]
        stop = nodes[node, 1] if column >= 0 else start
        slots, by_subset = bag[start:stop], column >= 0 and data.nominal[at(column)]
        read_codes(data, slots, column, codes)
        lefts, low, high, missing, balance = 0, -FAR, FAR, 0, 0
        for i in range(len(slots)):
            weight, code = slots[i, 1], codes[i]
            absent = code == MISSING
            passes = subsets[node, at(max(code, 0))] if by_subset else code <= cut
            left = (passes & ~absent) | (missing_left & absent)
            # Nothing here branches on the side: a code of the other one is moved out of reach,
            low = max(low, code - 2 * FAR * ~left)
            high = min(high, code + 2 * FAR * (left | absent))
            missing, balance = missing + absent, balance + (2 * left - 1) * weight
            # and the slot is written to both sides but kept in one. Rows stay in rising order.
            pairs[at(start + lefts)] = right[at(i - lefts)] = pairs[at(start + i)]
            lefts += left
        for i in range(len(slots) - lefts):
            pairs[at(start + lefts + i)] = right[i]
        for side in range(2):
            children[node, side, 0] = start + lefts if side else start
            children[node, side, 1] = stop if side else start + lefts
            children[node, side, 2] = derive(nodes[node, 2], side)
        sides[node, 0], sides[node, 1], sides[node, 2], sides[node, 3] = low, high, missing, balance
