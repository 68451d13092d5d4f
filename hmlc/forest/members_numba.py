"""One node's rows and labels in the compact form that the numba searches walk many times."""

from typing import NamedTuple

import numpy as np

from .loops_numba import Array, at, inner, most_cells
from .vectors_numba import LANES, add_masked

WEIGHT, OVERLAP, OWN, FIRST, STOP, MASK, FIELDS = range(7)
GROUP = 4


class Node(NamedTuple):
    """Space for any one of some nodes.

    A label that all rows have, or one alone, needs no counter. The others are numbered from `GROUP` up, and
    each member lists them, padded to whole groups with counters that stay 0, so that loops end predictably.

    Attributes:
        members: `FIELDS` for each row: weight m, overlap, m²·Σ w, its range in `slots`, and those as bits.
        slots: The counters of each member.
        counters: Pairs of w·S for the side being built, which is 0 between uses, and w.
        lanes: The first 2·`LANES` counters again, laid out for `add_masked`.
        tallies: (labels, 3): a label's weight in the node, its rows and its counter. All 0 between uses.
        seen: The labels of the node.
    """

    members: Array
    slots: Array
    counters: Array
    lanes: Array
    tallies: Array
    seen: Array


class Totals(NamedTuple):
    """`Members.totals`, then Σ w over the labels that all rows have, and the number of counters in use.

    A node is `masked` if its counters fit the lanes, and its members have enough of them for that to pay.
    """

    rows: int
    weight: int
    squares: int
    perfect: int
    common: int
    counters: int
    masked: bool


def node_space(labels: tuple[Array, Array, Array], bag: Array, nodes: Array) -> Node:
    offsets, _, weights = labels
    rows, cells = most_cells(offsets, bag, nodes)
    cells = 3 * cells + 2 * GROUP * rows
    lanes = np.zeros(4 * LANES + 8, np.int64)  # with room to start on a cache line
    return Node(
        np.empty(FIELDS * rows, np.int64),
        np.empty(cells + GROUP, np.uint32),
        np.zeros(2 * (len(weights) + GROUP + 1), np.int64),
        lanes[-lanes.ctypes.data % 64 // 8 :],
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
    members, slots, counters, lanes, tallies, seen = node
    count, total = tally_labels(labels, bag, start, stop, tallies, seen)
    size, squares, perfect, common, used, listed = stop - start, 0, 0, 0, GROUP, 0
    for i in range(count):
        label = seen[i]
        weighted, holders = weights[label] * tallies[label, 0], tallies[label, 1]
        squares += weighted * tallies[label, 0]
        perfect += weighted
        common += weights[label] * (holders == size)
        counted = (holders > 1) & (holders < size)
        tallies[label, 2], counters[at(2 * used + 1)] = 2 * used * counted, weights[label]
        used, listed = used + counted, listed + holders * counted
    least = max(listed * 9 // (8 * size) + GROUP - 1 & -GROUP, GROUP)  # most members are padded to this
    masked = least > GROUP and used - GROUP <= 2 * LANES
    for lane in range(used - GROUP if masked else 0):
        lanes[at(lane + LANES * (1 + lane // LANES))] = counters[at(2 * (lane + GROUP) + 1)]

    filled = 0
    for member in range(size if perfect != common * total else 0):
        row, weight = at(bag[at(start + member), 0]), bag[at(start + member), 1]
        first, overlap, own, mask = filled, 0, 0, 0
        for place in range(offsets[row], offsets[row + at(1)]):
            label = row_labels[at(place)]
            amount = weights[label] * weight
            overlap += amount * tallies[label, 0]
            own += amount * weight
            slots[at(filled)] = tallies[label, 2]
            filled += tallies[label, 2] > 0
        for place in range(first, filled if masked else first):
            mask |= 1 << (slots[at(place)] >> 1) - GROUP
        end = max(filled + GROUP - 1 & -GROUP, first + least)
        for spare in range(filled, end):
            slots[at(spare)] = 2 * (spare % GROUP)
        filled = end
        record = members[FIELDS * member :]
        record[WEIGHT], record[OVERLAP], record[OWN] = weight, overlap, own
        record[FIRST], record[STOP], record[MASK] = first, filled, mask
    for i in range(count):
        tallies[seen[i], 0] = tallies[seen[i], 1] = 0
    return Totals(size, total, squares, perfect, common, used, masked)


@inner
def field(node: Node, member: int, name: int) -> int:
    return node.members[at(FIELDS * member + name)]


@inner
def add_member(node: Node, member: int) -> int:
    """Add a member to the counters, and return the sum of those that it found."""
    shared, weight, place = 0, field(node, member, WEIGHT), field(node, member, FIRST)
    stop = field(node, member, STOP)
    while True:
        for i in range(GROUP):
            slot = at(node.slots[at(place + i)])
            held = node.counters[slot]
            node.counters[slot] = held + node.counters[slot + at(1)] * weight
            shared += held
        place += GROUP
        if place >= stop:
            return shared


@inner
def add_to_lanes(node: Node, totals: Totals, member: int) -> int:
    """`add_member` for a node that is `masked`."""
    mask, weight = field(node, member, MASK), field(node, member, WEIGHT)
    shared = add_masked(node.lanes, 0, mask, weight)
    if totals.counters - GROUP > LANES:
        shared += add_masked(node.lanes, 2 * LANES, mask >> LANES, weight)
    return shared


@inner
def clear_lanes(node: Node) -> None:
    for lane in range(LANES):
        node.lanes[lane] = node.lanes[2 * LANES + lane] = 0


@inner
def growth(node: Node, totals: Totals, member: int, shared: int, weight: int) -> int:
    """By how much a member raises Σ w·S² of a side of `weight`, given what `add_member` returned."""
    return field(node, member, OWN) + 2 * field(node, member, WEIGHT) * (shared + totals.common * weight)


@inner
def clear_counters(node: Node, totals: Totals, keys: Array, first: int, stop: int) -> None:
    """Undo the moves of the members in the lower 32 bits of keys[first:stop]."""
    if totals.counters < 24 * (stop - first):
        for slot in range(totals.counters):
            node.counters[2 * slot] = 0
        return
    for i in range(first, stop):
        member = keys[at(i)] & 0xFFFFFFFF
        for place in range(field(node, member, FIRST), field(node, member, STOP)):
            node.counters[node.slots[at(place)]] = 0


@inner
def score_fraction(totals: Totals, weight: int, squares: int, overlap: int) -> tuple[float, float]:
    """The numerator and denominator of `split_scores`."""
    near, far = float(weight), float(totals.weight - weight)
    return float(squares) * far + float(totals.squares - 2 * overlap + squares) * near, near * far
