"""The twin of `leaves.label_shares`."""

import numpy as np
import torch
from torch import Tensor

from .loops_numba import BUCKETS, Array, at, label_arrays, loop, most_cells, over_nodes, sort_keys
from .members_numba import tally_labels
from .table import Table
from .trees import WHOLE


def label_shares(table: Table, bag: Tensor, leaves: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    labels, slots, spans = label_arrays(table), bag.numpy(), leaves.numpy()
    width, lengths = len(table.label_weights), np.empty(len(spans), np.int32)

    def work(run: slice) -> Array:
        whole = np.array([[spans[run][0, 0], spans[run][-1, 1]]])
        cells = np.empty((2, most_cells(labels[0], slots, whole)[1]), np.int32)
        tallies, seen = np.zeros((width, 3), np.int64), np.empty(width + 1, np.uint32)
        sorting = *np.empty((2, width), np.int64), np.empty(BUCKETS, np.int32)
        return cells[:, : _shares(labels, slots, spans[run], lengths[run], cells, tallies, seen, *sorting)]

    cells = torch.from_numpy(np.concatenate(over_nodes(work, spans, 2), axis=1))
    return torch.from_numpy(lengths), cells[0], cells[1]


@loop
def _shares(
    labels: tuple[Array, Array, Array],
    bag: Array,
    leaves: Array,
    lengths: Array,
    cells: Array,
    tallies: Array,
    seen: Array,
    keys: Array,
    spare: Array,
    buckets: Array,
) -> int:
    filled = 0
    for leaf in range(len(leaves)):
        count, total = tally_labels(labels, bag, leaves[leaf, 0], leaves[leaf, 1], tallies, seen)
        lengths[leaf], rising = count, True
        for i in range(count):
            label, weight = seen[i], tallies[seen[i], 0]
            keys[i] = np.int64(label) << 32 | (
                WHOLE if weight == total else (weight * WHOLE + total - 1) // total
            )
            rising &= label >= seen[max(i - 1, 0)]
            tallies[label, 0] = tallies[label, 1] = 0
        ordered = keys if rising else sort_keys(keys, spare, count, buckets)[0]
        for i in range(count):
            cells[0, at(filled + i)], cells[1, at(filled + i)] = ordered[i] >> 32, ordered[i] & 0xFFFFFFFF
        filled += count
    return filled
