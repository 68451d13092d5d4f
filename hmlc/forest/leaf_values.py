"""What the leaves predict: the share of their rows that has each label."""

import torch
from torch import Tensor

from pcanet_torch._core.backend import kernel

from .coded_data import CodedData
from .segments import add_by, spread
from .trees import WHOLE


@kernel(cpu="leaf_values_numba")
def label_shares(data: CodedData, bag: Tensor, leaves: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return how many labels each leaf has, those labels in rising order, and their shares, all int32.

    `leaves` are (leaves, 2) ranges of slots that follow each other. Shares are parts of `WHOLE`, rounded up.
    """
    owners, slots = spread(leaves[:, 0], leaves[:, 1])
    rows, weights = bag[slots].long().unbind(1)
    holders, labels = data.labels.non_zeros(rows)
    width = data.labels.width
    cells, cell = (owners[holders] * width + labels).unique(return_inverse=True)
    leaf = cells // width
    totals = add_by(owners, weights, len(leaves))[leaf]
    shares = (add_by(cell, weights[holders], len(cells)) * WHOLE + totals - 1) // totals
    return add_by(leaf, torch.ones_like(leaf), len(leaves)).int(), (cells % width).int(), shares.int()
