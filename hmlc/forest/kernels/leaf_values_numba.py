"""The twin of `leaves.label_shares`."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from pcanet_torch._core.threads import parallel_map, parallel_ranges

from ..coded_data import CodedData
from ..trees import WHOLE
from .loops_numba import BUCKETS, LOW, Array, Labels, at, kept, label_arrays, label_range, loop, sort_keys
from .members_numba import WEIGHT, Node, load_node, node_space, unload_node
from .vectors_numba import prefetch

_LEAVES_PER_PIECE = 2048
_AHEAD = 16


def label_shares(data: CodedData, bag: Tensor, leaves: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    labels, slots, spans = kept(label_arrays, data), bag.numpy(), leaves.numpy()
    width, lengths = len(data.label_weights), np.empty(len(spans), np.int32)

    # Each piece fills its own part of one list, and the gaps are closed afterwards.
    parts = parallel_ranges(partial(_room, labels, slots, spans), len(spans), _LEAVES_PER_PIECE)
    firsts = np.cumsum([0, *(room for _, _, room in parts)])
    held, shares = np.empty(firsts[-1], np.int32), np.empty(firsts[-1], np.int32)

    def work(part: int) -> int:
        run, first = slice(*parts[part][:2]), firsts[part]
        spaces = node_space(data), *np.empty((2, width), np.int64), np.empty(BUCKETS, np.int32)
        return _shares(labels, slots, spans[run], lengths[run], held[first:], shares[first:], *spaces)

    counts = parallel_map(work, range(len(parts)))
    for cells in held, shares:
        for first, count, end in zip(firsts, counts, np.cumsum(counts), strict=False):
            cells[end - count : end] = cells[first : first + count]
        cells.resize(sum(counts), refcheck=False)
    return torch.from_numpy(lengths), torch.from_numpy(held), torch.from_numpy(shares)


@loop
def _room(labels: Labels, bag: Array, leaves: Array, start: int, stop: int) -> tuple[int, int, int]:
    """Return `start`, `stop`, and the most labels that those leaves can list."""
    room = 0
    for leaf in range(start, stop):
        cells, last = 0, -1
        for slot in range(leaves[leaf, 0], leaves[leaf, 1]):
            span = labels.spans[np.uint32(bag[at(slot), 0])]
            first, end = label_range(span)
            cells, last = cells + (end - first) * (span != last), span
        room += min(cells, len(labels.weights))
    return start, stop, room


@loop
def _shares(
    labels: Labels,
    bag: Array,
    leaves: Array,
    lengths: Array,
    held: Array,
    shares: Array,
    node: Node,
    keys: Array,
    spare: Array,
    buckets: Array,
) -> int:
    filled, last = 0, len(bag) - 1
    for leaf in range(len(leaves)):
        slots = bag[leaves[leaf, 0] : leaves[leaf, 1]]
        prefetch(labels.spans, bag[min(leaves[leaf, 0] + 2 * _AHEAD, last), 0])
        prefetch(labels.labels, label_range(labels.spans[bag[min(leaves[leaf, 0] + _AHEAD, last), 0]])[0])
        totals = load_node(labels, slots, node)
        for i in range(totals.labels):
            weight, total = node.tallies[node.seen[i], WEIGHT], totals.weight
            share = WHOLE if weight == total else (weight * WHOLE + total - 1) // total
            keys[i] = np.int64(node.seen[i]) << 32 | share
        unload_node(node, totals)
        unsorted = totals.labels if totals.sets > 1 else 0
        ordered = sort_keys(keys, spare, unsorted, buckets)[0]
        for i in range(totals.labels):
            held[at(filled + i)], shares[at(filled + i)] = ordered[i] >> 32, ordered[i] & LOW
        lengths[leaf], filled = totals.labels, filled + totals.labels
    return filled
