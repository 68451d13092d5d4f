"""Distances between sets of vectors."""

import torch
from torch import Tensor


def squared_distances(rows: Tensor, others: Tensor, other_squares: Tensor | None = None) -> Tensor:
    """Return (N, M) squared distances. `other_squares` are the squared lengths of `others`, if known.

    `torch.cdist` would take roots, and exports badly.
    """
    other_squares = others.square().sum(1) if other_squares is None else other_squares
    distances = torch.addmm(other_squares, rows, others.T, alpha=-2)
    return distances.add_(rows.square().sum(1, keepdim=True)).clamp_(min=0)
