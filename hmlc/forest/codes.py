"""Replacing each value by its rank in its column, counted from the value 0, so that zeros stay zeros."""

from typing import NamedTuple

import torch
from torch import Tensor

from pcanet_torch._core.memory import empty, piece_bytes

from .csr import Matrix
from .segments import pieces

MAX_ROWS = (1 << 24) - 1
FAR = MAX_ROWS + 1  # beyond every code
MISSING = -FAR

_BYTES_PER_CELL = 32


class Ranked(NamedTuple):
    """What ranking finds out about some columns: the fields of these names in a `CodedData`."""

    values: Tensor
    zeros: Tensor
    ranges: Tensor
    gaps: Tensor
    varying: Tensor


def rank_columns(features: Matrix) -> tuple[Tensor, Ranked]:
    """Return a code for each cell. Columns go a few at a time, which bounds the memory for sorting."""
    cells, _, columns, width = features
    if columns is None:
        lengths = torch.full((width,), features.height, device=cells.device)
        codes = empty(cells, cells.T.shape, torch.int32)
    else:
        lengths, codes = columns.bincount(minlength=width), torch.empty_like(columns)
    runs = pieces(lengths + 1, piece_bytes(cells.device) // _BYTES_PER_CELL)
    places = None if columns is None else _cells_by_run(columns, lengths, runs)

    ranked, known = [], 0
    for index, run in enumerate(runs):
        if columns is None or places is None:
            owners = torch.arange(run.stop - run.start, device=cells.device)[:, None]
            codes[run], part = _rank(cells.T[run].contiguous(), owners, len(owners), features.height)
        else:
            owners = columns[places[index]].long() - run.start
            codes[places[index]], part = _rank(
                cells[places[index]], owners, run.stop - run.start, features.height
            )
        ranked.append(part._replace(zeros=part.zeros + known))
        known += len(part.values)
    return codes.T if columns is None else codes, Ranked(*map(torch.cat, zip(*ranked, strict=True)))


def _cells_by_run(columns: Tensor, lengths: Tensor, runs: list[slice]) -> list[Tensor] | list[slice]:
    """Return the indices of the sparse cells in each run of columns."""
    if len(runs) == 1:
        return [slice(None)]
    sizes = torch.tensor([run.stop - run.start for run in runs], device=columns.device)
    run_of = torch.repeat_interleave(sizes).to(torch.uint8 if len(runs) < 256 else torch.int32)
    keys = run_of.index_select(0, columns)
    # NumPy sorts bytes five times as fast.
    order = (
        torch.from_numpy(keys.numpy().argsort(kind="stable")) if keys.is_cpu else keys.argsort(stable=True)
    )
    return list(order.split([int(lengths[run].sum()) for run in runs]))


def _rank(cells: Tensor, owners: Tensor, width: int, height: int) -> tuple[Tensor, Ranked]:
    """Sort keys of column and value, with a 0 added to each column. `owners` broadcast against `cells`."""
    every = torch.arange(width, device=cells.device)
    missing = cells.isnan()
    present = cells.masked_fill(missing, 0)
    if cells.dtype == torch.float64:  # too wide for a key: number the magnitudes first
        magnitudes, sizes = torch.cat([present.new_zeros(1), present.abs().flatten()]).unique(
            return_inverse=True
        )
        sizes = sizes[1:].view(cells.shape)
    else:
        magnitudes, sizes = None, present.abs().view(torch.int32)
    ordered = torch.where(present < 0, -sizes, sizes)
    keys = torch.cat([every << 32, ((owners << 32) + ordered).flatten()])
    keys, ranks, counts = keys.unique(return_inverse=True, return_counts=True)
    zeros = ranks[:width].clone()
    codes = (ranks[width:].view(cells.shape) - zeros[owners]).int().masked_fill_(missing, MISSING)
    ordered = keys.int()
    values = ordered.abs().view(torch.float32) if magnitudes is None else magnitudes[ordered.abs()]
    values = values.copysign(ordered)

    gaps = owners.expand(cells.shape)[missing].bincount(minlength=width)
    # Columns in which one value other than 0 fills every row.
    filled = (keys[counts.index_fill_(0, zeros, 0) == height] + (1 << 31)) >> 32
    starts = torch.searchsorted(keys, (torch.arange(width + 1, device=keys.device) << 32) - (1 << 31))
    ranges = torch.stack([starts[:-1] - zeros, starts[1:] - 1 - zeros], 1)
    varying = ((starts.diff() > 1) | ((gaps > 0) & (gaps < height))).index_fill_(0, filled, False)
    return codes, Ranked(values, zeros, ranges, gaps > 0, varying)
