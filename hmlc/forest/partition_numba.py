"""The twin of `partition.partition`."""

import numpy as np
import torch
from torch import Tensor

from .codes import FAR, MISSING
from .loops_numba import Array, at, code_arrays, derive, inner, loop, over_nodes
from .table import Table

_BLOCK = 32


def partition(
    table: Table, bag: Tensor, nodes: Tensor, tests: Tensor, subsets: Tensor
) -> tuple[Tensor, Tensor]:
    spans, splits = nodes.numpy(), tests.numpy()
    sets = subsets.numpy().reshape(len(spans), table.categories)
    children, sides = np.empty((len(spans), 2, 3), np.int64), np.empty((len(spans), 4), np.int64)
    codes, nominal, slots = code_arrays(table), table.nominal.numpy(), bag.numpy()

    def work(run: slice) -> None:
        right = np.empty(((spans[run, 1] - spans[run, 0]).max(), 2), np.int32)
        parts = spans[run], splits[run], sets[run], children[run], sides[run]
        _partition(codes, nominal, slots, *parts, right, np.empty((2, _BLOCK), np.int64))

    over_nodes(work, spans, 1 if len(codes[1]) else 0.25)
    return torch.from_numpy(children), torch.from_numpy(sides)


@loop
def _partition(
    codes: tuple[Array, Array, Array, int],
    nominal: Array,
    bag: Array,
    nodes: Array,
    tests: Array,
    subsets: Array,
    children: Array,
    sides: Array,
    right: Array,
    found: Array,
) -> None:
    for node in range(len(nodes)):
        column, cut, missing_left = tests[node, 0], tests[node, 1], tests[node, 2] > 0
        start = middle = nodes[node, 0]
        stop = nodes[node, 1] if column >= 0 else start
        low, high, missing, balance = -FAR, FAR, 0, 0
        for slot in range(start, stop):
            turn = (slot - start) & _BLOCK - 1
            if turn == 0:
                _look_up(codes, bag[slot : min(slot + _BLOCK, stop)], column, found)
            row, weight, code = bag[at(slot), 0], bag[at(slot), 1], found[0, turn]
            if code == MISSING:
                left = missing_left
                missing += 1
            else:
                left = subsets[node, at(code)] if nominal[at(column)] else code <= cut
                low, high = max(low, code - (not left) * 2 * FAR), min(high, code + left * 2 * FAR)
            balance += (2 * left - 1) * weight
            # Writing to both sides, and moving on in one, needs no branch. Rows stay in rising order.
            bag[at(middle), 0], bag[at(middle), 1] = row, weight
            right[at(slot - middle), 0], right[at(slot - middle), 1] = row, weight
            middle += left
        for i in range(stop - middle):
            bag[at(middle + i), 0], bag[at(middle + i), 1] = right[i, 0], right[i, 1]
        for side in range(2):
            children[node, side, 0] = middle if side else start
            children[node, side, 1] = stop if side else middle
            children[node, side, 2] = derive(nodes[node, 2], side)
        sides[node, 0], sides[node, 1], sides[node, 2], sides[node, 3] = low, high, missing, balance


@inner
def _look_up(codes: tuple[Array, Array, Array, int], slots: Array, column: int, found: Array) -> None:
    """Put the slots' codes in `found[0]`. Their binary searches go in step, to wait for memory together."""
    cells, offsets, columns, height = codes
    if not len(offsets):
        for i in range(len(slots)):
            found[0, i] = cells[at(column * height + slots[i, 0])]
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
