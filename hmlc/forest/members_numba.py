"""One node's rows and labels in the compact form that the numba searches walk many times."""

from typing import NamedTuple

import numpy as np

from .loops_numba import Array, at, inner, most_cells

WEIGHT, OVERLAP, OWN, FIRST, STOP = range(5)
GROUP = 4


class Node(NamedTuple):
    """Space for any one of some nodes.

    A label that all rows have, or one alone, needs no counter. The others are numbered from `GROUP` up, and
    each member lists them, padded to whole groups with counters that stay 0, so that loops end predictably.

    Attributes:
        members: (rows, 5): weight m, overlap, m²·Σ w, and the range of its entries in the next two.
        slots, amounts: A counter, and the m·w that the member adds to it.
        counters: w·S for the side being built. All 0 between uses.
        tallies: (labels, 3): a label's weight in the node, its rows and its counter. All 0 between uses.
        seen: The labels of the node.
    """

    members: Array
    slots: Array
    amounts: Array
    counters: Array
    tallies: Array
    seen: Array


class Totals(NamedTuple):
    """`Members.totals`, then Σ w over the labels that all rows have, and the number of counters in use."""

    rows: int
    weight: int
    squares: int
    perfect: int
    common: int
    counters: int


def node_space(labels: tuple[Array, Array, Array], bag: Array, nodes: Array) -> Node:
    offsets, _, weights = labels
    rows, cells = most_cells(offsets, bag, nodes)
    cells += GROUP * rows
    return Node(
        np.empty((rows, 5), np.int64),
        np.empty(cells + GROUP, np.uint32),
        np.empty(cells + GROUP, np.int64),
        np.zeros(len(weights) + GROUP, np.int64),
        np.zeros((len(weights), 3), np.int64),
        np.empty(len(weights) + 1, np.uint32),
    )


@inner
def tally_labels(
    labels: tuple[Array, Array, Array], bag: Array, start: int, stop: int, tallies: Array, seen: Array
) -> tuple[int, int]:
    """Add the slots start:stop to `tallies`. Return the number of labels in `seen`, and the total weight."""
    offsets, row_labels, _ = labels
    count = total = 0
    for slot in range(start, stop):
        row, weight = at(bag[at(slot), 0]), bag[at(slot), 1]
        total += weight
        for place in range(offsets[row], offsets[row + at(1)]):
            label = row_labels[at(place)]
            seen[at(count)] = label
            count += tallies[label, 1] == 0
            tallies[label, 0] += weight
            tallies[label, 1] += 1
    return count, total


@inner
def load_node(labels: tuple[Array, Array, Array], bag: Array, start: int, stop: int, node: Node) -> Totals:
    """Fill `node` with the slots start:stop. The members of a pure node are left out."""
    offsets, row_labels, weights = labels
    members, slots, amounts, _, tallies, seen = node
    count, total = tally_labels(labels, bag, start, stop, tallies, seen)
    size, squares, perfect, common, used = stop - start, 0, 0, 0, GROUP
    for i in range(count):
        label = seen[i]
        weighted, holders = weights[label] * tallies[label, 0], tallies[label, 1]
        squares += weighted * tallies[label, 0]
        perfect += weighted
        common += weights[label] * (holders == size)
        counted = (holders > 1) & (holders < size)
        tallies[label, 2] = used * counted
        used += counted

    filled = 0
    for member in range(size if perfect != common * total else 0):
        row, weight = at(bag[at(start + member), 0]), bag[at(start + member), 1]
        first, overlap, own = filled, 0, 0
        for place in range(offsets[row], offsets[row + at(1)]):
            label = row_labels[at(place)]
            amount = weights[label] * weight
            overlap += amount * tallies[label, 0]
            own += amount * weight
            slots[at(filled)], amounts[at(filled)] = tallies[label, 2], amount
            filled += tallies[label, 2] > 0
        for spare in range(GROUP):
            slots[at(filled + spare)], amounts[at(filled + spare)] = spare, 0
        filled = max(filled + GROUP - 1 & -GROUP, first + GROUP)
        members[member, WEIGHT], members[member, OVERLAP], members[member, OWN] = weight, overlap, own
        members[member, FIRST], members[member, STOP] = first, filled
    for i in range(count):
        tallies[seen[i], 0] = tallies[seen[i], 1] = 0
    return Totals(size, total, squares, perfect, common, used)


@inner
def move_member(node: Node, member: int, common: int, weight: int) -> int:
    """Add a member to a side of `weight`, and return by how much that raises the side's Σ w·S²."""
    members, slots, amounts, counters = node.members, node.slots, node.amounts, node.counters
    shared, place, stop = common * weight, members[at(member), FIRST], members[at(member), STOP]
    while True:
        for i in range(GROUP):
            slot = slots[at(place + i)]
            held = counters[slot]
            counters[slot] = held + amounts[at(place + i)]
            shared += held
        place += GROUP
        if place >= stop:
            return members[at(member), OWN] + 2 * members[at(member), WEIGHT] * shared


@inner
def clear_counters(node: Node, totals: Totals, keys: Array, first: int, stop: int) -> None:
    """Undo the moves of the members in the lower 32 bits of keys[first:stop]."""
    if totals.counters < 24 * (stop - first):
        for slot in range(totals.counters):
            node.counters[slot] = 0
        return
    for i in range(first, stop):
        member = at(keys[at(i)] & 0xFFFFFFFF)
        for place in range(node.members[member, FIRST], node.members[member, STOP]):
            node.counters[node.slots[at(place)]] = 0


@inner
def score_fraction(totals: Totals, weight: int, squares: int, overlap: int) -> tuple[float, float]:
    """The numerator and denominator of `split_scores`."""
    near, far = float(weight), float(totals.weight - weight)
    return float(squares) * far + float(totals.squares - 2 * overlap + squares) * near, near * far
