"""The twin of `leaf_values.label_shares`."""

import numpy as np
import torch
from torch import Tensor

from pcanet_torch._core.arrays import Array
from pcanet_torch._core.jit import compiled

from ..coded_data import CodedData
from ..trees import WHOLE
from .criterion_numba import Node, count_labels, new_node
from .shared_numba import Data, at, data_arrays, over_nodes, row_of
from .sorting_numba import Sorter, code_of, entry_of, index_of, new_sorter, sort_entries


def label_shares(data: CodedData, bag: Tensor, leaves: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    arrays, slots, spans = data_arrays(data), bag.numpy(), leaves.numpy()
    lengths = np.empty(len(spans), np.int32)

    def work(run: slice) -> Array:
        listed = np.empty((2, _most_labels(arrays, slots, spans[run])), np.int32)
        room = new_node(arrays), new_sorter(data.labels.width)
        return listed[:, : _list_shares(arrays, slots, spans[run], lengths[run], *listed, *room)]

    labels, shares = (np.concatenate(parts) for parts in zip(*over_nodes(work, spans, 4), strict=True))
    return torch.from_numpy(lengths), torch.from_numpy(labels), torch.from_numpy(shares)


@compiled(allocates=False)
def _most_labels(data: Data, bag: Array, leaves: Array) -> int:
    """Return a bound on the labels that the leaves list together."""
    most = 0
    for leaf in range(len(leaves)):
        held = 0
        for slot in range(leaves[leaf, 0], leaves[leaf, 1]):
            labelset = at(data.labelset_of[row_of(bag, slot)])
            held += data.labelsets.offsets[labelset + at(1)] - data.labelsets.offsets[labelset]
        most += min(held, data.labelsets.width)
    return most


@compiled(allocates=False)
def _list_shares(
    data: Data,
    bag: Array,
    leaves: Array,
    lengths: Array,
    labels: Array,
    shares: Array,
    node: Node,
    sorter: Sorter,
) -> int:
    """Fill in the leaves' `lengths`, `labels` and `shares`, and return how many labels that makes."""
    end = 0
    for leaf in range(len(leaves)):
        slots = bag[leaves[leaf, 0] : leaves[leaf, 1]]
        weight, distinct, _, _ = count_labels(data, slots, node)
        for i in range(distinct):
            label = node.labels[node.seen[i]]
            count, label.count = label.count, 0
            share = WHOLE if count == weight else (count * WHOLE + weight - 1) // weight
            sorter.entries[i] = entry_of(node.seen[i], share)
        rising = sort_entries(sorter, distinct if len(slots) > 1 else 0)[0]
        for i in range(distinct):
            labels[at(end + i)], shares[at(end + i)] = code_of(rising[i]), index_of(rising[i])
        lengths[leaf], end = distinct, end + distinct
    return end
