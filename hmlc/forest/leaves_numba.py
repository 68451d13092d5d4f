"""The twin of `leaves.label_shares`."""

import numpy as np
import torch
from torch import Tensor

from pcanet_torch.threads import parallel_ranges

from .loops_numba import BUCKETS, LOW, Array, Labels, at, kept, label_arrays, label_range, loop, sort_keys
from .members_numba import WEIGHT, Node, load_node, node_space, unload_node
from .table import Table
from .trees import WHOLE
from .vectors_numba import prefetch

_LEAVES_PER_PIECE = 2048
_AHEAD = 16


def label_shares(table: Table, bag: Tensor, leaves: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    labels, slots, spans = kept(label_arrays, table), bag.numpy(), leaves.numpy()
    width, lengths = len(table.label_weights), np.empty(len(spans), np.int32)

    def work(start: int, stop: int) -> Array:
        cells = np.empty((2, _cell_count(labels, slots[spans[start, 0] : spans[stop - 1, 1]])), np.int32)
        spaces = node_space(table), *np.empty((2, width), np.int64), np.empty(BUCKETS, np.int32)
        return cells[:, : _shares(labels, slots, spans[start:stop], lengths[start:stop], cells, *spaces)]

    cells = torch.from_numpy(np.concatenate(parallel_ranges(work, len(spans), _LEAVES_PER_PIECE), axis=1))
    return torch.from_numpy(lengths), cells[0], cells[1]


@loop
def _cell_count(labels: Labels, slots: Array) -> int:
    count = 0
    for slot in range(len(slots)):
        start, stop = label_range(labels.spans[np.uint32(slots[slot, 0])])
        count += stop - start
    return count


@loop
def _shares(
    labels: Labels,
    bag: Array,
    leaves: Array,
    lengths: Array,
    cells: Array,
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
            cells[0, at(filled + i)], cells[1, at(filled + i)] = ordered[i] >> 32, ordered[i] & LOW
        lengths[leaf], filled = totals.labels, filled + totals.labels
    return filled
