"""Each column's part in a row's score, as a Shapley value that is estimated by sampling."""

from collections.abc import Callable

import torch
from torch import Tensor

from . import draws
from .csr import Matrix

_ROWS_AT_ONCE = 256


def contributions(
    score: Callable[[Matrix], Tensor], rows: Matrix, background: Matrix, samples: int
) -> Tensor:
    """Return (rows, columns) float32: what each column adds on the way from a background row to each row.

    Each of the `samples` takes a row of the `background`, and changes it a column at a time in random order.
    """
    device = rows.cells.device
    donors = draws.shuffle(0, background.height, device).repeat(1 + samples // background.height)[:samples]
    result = torch.zeros(rows.height, rows.width, dtype=torch.float32, device=device)
    for row, sums in enumerate(result):
        own = rows.rows(row, row + 1).to_dense()[0]
        for seed, donor in enumerate(donors.tolist()):
            start = background.rows(donor, donor + 1).to_dense()[0]
            used = ((own != 0) | (start != 0)).nonzero()[:, 0]
            turns = draws.shuffle(seed, len(used), device)
            scores = []
            for steps in torch.arange(len(used) + 1, device=device).split(_ROWS_AT_ONCE):
                cells = torch.where(turns < steps[:, None], own[used], start[used])
                offsets = torch.arange(len(steps) + 1, device=device) * len(used)
                scores.append(
                    score(Matrix(cells.flatten(), offsets, used.int().repeat(len(steps)), rows.width))
                )
            sums[used] += torch.cat(scores).diff()[turns] / samples
    return result
