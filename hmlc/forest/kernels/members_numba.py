"""One node's rows and labels, in the compact form that the numba searches walk many times.

The data keeps rows with the same labels together, so labels are read once for each such run, a set.
"""

from typing import Any, NamedTuple

import numpy as np

from ..coded_data import CodedData
from .loops_numba import LOW, Array, Labels, at, blocks, inner, label_range
from .vectors_numba import floats, prefetch

SPAN, SAMPLES_END, WEIGHT_END, PAIRS_END = range(4)
WEIGHT, HOLDERS, COUNTER = range(3)


class Node(NamedTuple):
    """Space for any one node.

    Attributes:
        sets: (sets + 1, 4): a set's span of labels, and where its samples, weight and pairs end. Row 0 is 0.
        set_of: Each sample's set, counted from 1.
        pairs: set << 32 | label, for each label of each set.
        tallies: (labels, 3): a label's weight and rows in the node, both 0 between nodes, and its counter.
        seen: The labels of the node.
    """

    sets: Array
    set_of: Array
    pairs: Array
    tallies: Array
    seen: Array


class Totals(NamedTuple):
    """`Samples.totals`, Σ w over the labels that all rows have, and how much of its `Node` is filled."""

    rows: int
    weight: int
    squares: int
    perfect: int
    common: int
    sets: int
    pairs: int
    labels: int


def node_space(data: CodedData) -> Node:
    rows, width = data.codes.height, len(data.label_weights)
    sets = np.empty((rows + 1, 4), np.int64)
    sets[0] = 0
    tallies, seen = np.zeros((width, 3), np.int64), np.empty(width + 1, np.uint32)
    return Node(sets, np.empty(rows, np.uint32), blocks(len(data.labels)), tallies, seen)


@inner
def load_node(labels: Labels, slots: Array, node: Node) -> Totals:
    """Fill `node` with some slots of the bag. `unload_node` must follow."""
    sets, set_of, pairs, tallies, seen = node
    count, total, last = 0, 0, -1
    for sample in range(len(slots)):
        span = labels.spans[np.uint32(slots[sample, 0])]
        prefetch(labels.labels, label_range(span)[0])
        count, total, last = count + (span != last), total + slots[sample, 1], span
        set_of[sample] = count
        sets[at(count), SPAN], sets[at(count), SAMPLES_END], sets[at(count), WEIGHT_END] = (
            span,
            sample + 1,
            total,
        )

    filled = distinct = 0
    for index in range(1, count + 1):
        weight = sets[index, WEIGHT_END] - sets[index - 1, WEIGHT_END]
        holders = sets[index, SAMPLES_END] - sets[index - 1, SAMPLES_END]
        place, stop = label_range(sets[index, SPAN])
        while place < stop:
            label = labels.labels[at(place)]
            seen[at(distinct)], pairs[at(filled)] = label, index << 32 | np.int64(label)
            place, filled, distinct = place + 1, filled + 1, distinct + (tallies[label, HOLDERS] == 0)
            tallies[label, WEIGHT] += weight
            tallies[label, HOLDERS] += holders
        sets[index, PAIRS_END] = filled

    squares = perfect = common = 0
    for i in range(distinct):
        label = seen[i]
        weighted = labels.weights[label] * tallies[label, WEIGHT]
        squares += weighted * tallies[label, WEIGHT]
        perfect += weighted
        common += labels.weights[label] * (tallies[label, HOLDERS] == len(slots))
    return Totals(len(slots), total, squares, perfect, common, count, filled, distinct)


@inner
def unload_node(node: Node, totals: Totals) -> None:
    for i in range(totals.labels):
        node.tallies[node.seen[i], WEIGHT] = node.tallies[node.seen[i], HOLDERS] = 0


@inner
def is_pure(totals: Totals) -> bool:
    return totals.perfect == totals.common * totals.weight


@inner
def label_of(node: Node, pair: int) -> Any:
    return at(node.pairs[at(pair)] & LOW)


@inner
def split_scores(totals: Totals, weight: Any, squares: Any, overlap: Any) -> Any:
    """`search.split_scores`, for numbers or blocks."""
    near, far = floats(weight), floats(weight * -1 + totals.weight)
    return (floats(squares) * far + floats(squares - overlap * 2 + totals.squares) * near) / (near * far)
