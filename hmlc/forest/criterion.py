"""The split criterion: how far a split reduces the weighted variance of the labels.

With S the label counts of a side, n its weight and w the label weights, a split scores
Σ w·S_left²/n_left + Σ w·S_right²/n_right: the variance reduction plus a constant of the node.

With T the label counts of the node, four whole numbers about one side are enough for that, its sums:
its rows, its weight, Σ w·S² (the squares) and Σ w·S·T (the overlap). The searches only add up sums and call
`split_scores`, whose twins are in `kernels/criterion_numba.py` and `kernels/criterion_triton.py`.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from pcanet_torch._core.backend import kernel

from .coded_data import CodedData
from .segments import add_by, running_sums, spread


class Samples(NamedTuple):
    """The rows of some nodes laid end to end, and what a score needs of them. All are int64.

    Attributes:
        nodes, rows, weights: Each sample's node, its row in the data and its weight m.
        overlaps: m·Σ w·T over the sample's labels, T being the label counts of its node.
        totals: (nodes, 4): rows, weight, Σ w·T² and Σ w·T.
    """

    nodes: Tensor
    rows: Tensor
    weights: Tensor
    overlaps: Tensor
    totals: Tensor


def split_scores(side: Tensor, totals: Tensor) -> Tensor:
    """Score splits, given one side's (splits, 4) sums and the node's `Samples.totals`. Higher is better.

    The twins round in this same order, with no fused multiply-add.
    """
    _, weight, squares, overlap = side.unbind(1)
    near, far = weight.double(), (totals[:, 1] - weight).double()
    far_squares = totals[:, 2] - 2 * overlap + squares
    return (squares.double() * far + far_squares.double() * near) / (near * far)


def node_scores(totals: Tensor) -> tuple[Tensor, Tensor]:
    """Return each node's score if it is not split, and that of a perfect split."""
    _, weight, squares, perfect = totals.double().unbind(1)
    return squares / weight, perfect


def large_enough(side: Tensor, totals: Tensor, min_leaf: int) -> Tensor:
    """Return whether a side and the rest of its node both have `min_leaf` rows."""
    return torch.minimum(side[:, 0], totals[:, 0] - side[:, 0]) >= min_leaf


@kernel(cuda="criterion_triton")
def list_samples(data: CodedData, bag: Tensor, nodes: Tensor, count: int) -> Samples:
    """List the `count` rows of `nodes`, and sum their labels."""
    owners, slots = spread(nodes[:, 0], nodes[:, 1])
    rows, weights = bag[slots].long().unbind(1)
    holders, labels = data.labels.non_zeros(rows)
    tallies, tally = (owners[holders] * data.labels.width + labels).unique(return_inverse=True)
    amounts = weights[holders] * data.label_weights[labels]
    overlaps = add_by(holders, amounts * add_by(tally, weights[holders], len(tallies))[tally], count)
    terms = torch.stack([torch.ones_like(rows), weights, overlaps, add_by(holders, amounts, count)], 1)
    return Samples(owners, rows, weights, overlaps, add_by(owners, terms, len(nodes)))


def prefix_sums(data: CodedData, samples: Samples, order: Tensor, runs: Tensor) -> Tensor:
    """Return the (len(order), 4) sums of every prefix of the samples in `order`, anew for each of `runs`.

    A sample of weight m adds w·m·(2r + m) to the squares for each of its labels, r being the weight of the
    earlier samples with that label.
    """
    weights = samples.weights[order]
    holders, labels = data.labels.non_zeros(samples.rows[order])
    run = runs.unique_consecutive(return_inverse=True)[1]
    tallies, by_tally = (run[holders] * data.labels.width + labels).sort(stable=True)
    holders, labels = holders[by_tally], labels[by_tally]
    moved = weights[holders]
    growth = data.label_weights[labels] * moved * (2 * running_sums(moved, tallies) - moved)
    steps = [torch.ones_like(weights), weights, add_by(holders, growth, len(order)), samples.overlaps[order]]
    return running_sums(torch.stack(steps, 1), runs)
