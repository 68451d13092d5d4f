"""The split criterion of `criterion.py`, for one node at a time. All numba searches go through it.

A search loads a node, finds the `Sums` of one side of some tests, and asks for the best of them.
"""

from typing import Any, NamedTuple

import numpy as np

from pcanet_torch._core.arrays import Array
from pcanet_torch._core.jit import compiled

from ..codes import FAR
from ..search import DEPTH_BITS
from .shared_numba import Data, at, row_of, row_range
from .sorting_numba import entry_of

NO_TEST = 1 << 62
WITH_MISSING = 1 << DEPTH_BITS  # in a key

_LABEL = np.dtype([("count", "i8"), ("position", "u8")])
_LABELSET = np.dtype([(name, "i8") for name in ("number", "weight", "last")])
_PRESENT = np.dtype([("count", "i8"), ("weight", "i8")])


class Sums(NamedTuple):
    """What a score needs of some samples: their number, their weight, Σ w·S² and Σ w·S·T."""

    rows: int
    weight: int
    squares: int
    overlap: int


class Totals(NamedTuple):
    """A node's samples, weight, Σ w·T² and Σ w·T, then Σ w over the labels that all samples have.

    Last come how many distinct labels and labelsets it has, and how many labels those hold together.
    """

    rows: int
    weight: int
    squares: int
    perfect: int
    common: int
    labels: int
    labelsets: int
    held: int


class Best(NamedTuple):
    """A test's score, and its `key_of`."""

    score: float
    key: int


class Node(NamedTuple):
    """Room for the labels of any one node. Samples with the same labels share a labelset.

    Attributes:
        samples: For each sample, an entry of its weight and the position of its labelset.
        labelsets: Those of the node: each one's number in the data, its weight, and that of its last sample.
        known: For each labelset of the data, one more than its position. It is 0 between uses.
        labels: For each label of the hierarchy: its count, 0 between uses, and its position in `seen`.
        seen: The labels of the node.
        present: For each of those: its count T and its weight w.
    """

    samples: Array
    labelsets: Array
    known: Array
    labels: Array
    seen: Array
    present: Array


class Tests(NamedTuple):
    """Room for tests that are scored together: the (4, slots) `Sums` of their sides, keys and scores."""

    sums: Array
    keys: Array
    scores: Array


NO_SAMPLES, NO_BEST = Sums(0, 0, 0, 0), Best(-np.inf, 0)


def new_node(data: Data) -> Node:
    """Make room for a node of all rows."""
    sets, width = len(data.labelsets.offsets), data.labelsets.width
    labelsets = np.empty(data.height, np.int64), np.empty(sets, _LABELSET), np.zeros(sets, np.int32)
    return Node(
        *labelsets, np.zeros(width, _LABEL), np.empty(width + 1, np.uint32), np.empty(width, _PRESENT)
    )


def new_tests(slots: int) -> Tests:
    """Make room for so many tests."""
    return Tests(np.empty((4, slots), np.int64), np.empty(slots, np.int64), np.empty(slots))


@compiled(inlined=True)
def split_score(side: Sums, totals: Totals) -> float:
    """Score the split into `side` and the rest of the node, rounding as `criterion.split_scores` does."""
    near, far = float(side.weight), float(totals.weight - side.weight)
    far_squares = totals.squares - 2 * side.overlap + side.squares
    return (float(side.squares) * far + float(far_squares) * near) / (near * far)


@compiled(inlined=True)
def node_scores(totals: Totals) -> tuple[float, float]:
    """Return the score of no split, and that of a perfect one."""
    return float(totals.squares) / float(totals.weight), float(totals.perfect)


@compiled(inlined=True)
def large_enough(rows: int, totals: Totals, min_leaf: int) -> bool:
    """Return whether a side of so many `rows`, and the rest of the node, may both be leaves."""
    return min(rows, totals.rows - rows) >= min_leaf


@compiled(inlined=True)
def is_pure(totals: Totals) -> bool:
    """Return whether all samples have the same labels."""
    return totals.perfect == totals.common * totals.weight


@compiled(inlined=True)
def merged(side: Sums, part: Sums, shared: int, totals: Totals) -> Sums:
    """Join two sets of samples. `shared` is Σ w·S·S' over the labels that not all of the node have."""
    cross = shared + totals.common * side.weight * part.weight
    squares = side.squares + 2 * cross + part.squares
    return Sums(side.rows + part.rows, side.weight + part.weight, squares, side.overlap + part.overlap)


@compiled(inlined=True)
def with_label(squares: Any, overlap: Any, count: Any, weight: int, whole: int) -> tuple[Any, Any]:
    """Add the terms of a label with this `count` on a side, or a vector of sides, and in the `whole` node."""
    weighted = count * weight
    return squares + weighted * count, overlap + weighted * whole


@compiled(inlined=True)
def key_of(place: int, code: int) -> int:
    """Return the key of `search.list_entries` for a prefix that ends at `code`. The lower key wins a tie."""
    return ((place * 4 + 2 * (code > 0)) << DEPTH_BITS) + FAR - abs(code)


@compiled(inlined=True)
def sums_at(tests: Tests, slot: int) -> Sums:
    return Sums(tests.sums[0, slot], tests.sums[1, slot], tests.sums[2, slot], tests.sums[3, slot])


@compiled(inlined=True)
def put_sums(tests: Tests, slot: int, side: Sums) -> None:
    tests.sums[0, slot], tests.sums[1, slot], tests.sums[2, slot], tests.sums[3, slot] = side


@compiled(inlined=True)
def best_test(tests: Tests, count: int, totals: Totals, min_leaf: int, best: Best) -> Best:
    """Improve on `best` with the first `count` tests. Those whose key is `NO_TEST` are passed over."""
    top: Any = 0
    key = NO_TEST
    for slot in range(count):
        side = sums_at(tests, slot)
        allowed = large_enough(side.rows, totals, min_leaf) & (tests.keys[slot] < NO_TEST)
        score = split_score(side, totals)
        tests.scores[slot] = score = score if allowed else 0.0
        top = max(top, np.float64(score).view(np.int64))  # as an integer, so that LLVM compares vectors
    score = np.int64(top).view(np.float64)
    if not top or score < best.score:
        return best
    for slot in range(count):
        key = min(key, tests.keys[slot] | NO_TEST * (tests.scores[slot] != score))
    return Best(score, key) if score > best.score or key < best.key else best


@compiled(inlined=True)
def _find_labelsets(data: Data, slots: Array, node: Node) -> int:
    """Fill in `node.samples` and `node.labelsets`, and return how many labelsets there are."""
    count = 0
    for sample in range(len(slots)):
        number, weight = data.labelset_of[row_of(slots, sample)], slots[sample, 1]
        is_new = node.known[number] == 0
        count += is_new
        node.known[number] = after = node.known[number] + count * is_new
        labelset = node.labelsets[at(after - 1)]
        labelset.number, labelset.weight, labelset.last = number, labelset.weight * ~is_new + weight, weight
        node.samples[sample] = entry_of(weight, after - 1)
    return count


@compiled(inlined=True)
def count_labels(data: Data, slots: Array, node: Node) -> tuple[int, int, int, int]:
    """Count the slots' labels in `node.labels`.

    Return their weight, how many labels are `seen`, how many labelsets, and the labels that those hold.
    """
    labelsets, total, distinct = _find_labelsets(data, slots, node), 0, 0
    held: Any = 0
    for labelset in node.labelsets[:labelsets]:
        weight, (place, stop) = labelset.weight, row_range(data.labelsets, at(labelset.number))
        total, held, node.known[at(labelset.number)] = total + weight, held + np.int64(stop - place), 0
        while place < stop:
            number = data.labelsets.columns[place]
            label = node.labels[number]
            node.seen[at(distinct)] = number
            distinct += label.count == 0
            label.count += weight
            place += at(1)
    return total, distinct, labelsets, held


@compiled(inlined=True)
def load_node(data: Data, slots: Array, node: Node) -> Totals:
    """Count the labels in some slots of the bag, number them, and return their totals."""
    weight, distinct, labelsets, held = count_labels(data, slots, node)
    squares = perfect = common = 0
    for position in range(distinct):
        label, present = node.labels[node.seen[position]], node.present[position]
        count, label_weight = label.count, data.label_weights[node.seen[position]]
        label.count, label.position, present.count, present.weight = 0, position, count, label_weight
        squares += label_weight * count * count
        perfect += label_weight * count
        common += label_weight * (count == weight)
    return Totals(len(slots), weight, squares, perfect, common, distinct, labelsets, held)
