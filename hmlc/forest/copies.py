"""Finding the rows that must stay on one side of every bag: copies, and the rows of one group.

A tree that has seen a row's copy knows the row, which would fool every choice that is made out of bag. But
where columns have few values, rows are equal by chance, and new rows will be too. Those are left apart.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from pcanet_torch._core import ranks
from pcanet_torch._core.memory import in_pieces

from .csr import Matrix
from .segments import add_by, extreme_by
from .training_rows import TrainingRows
from .validation import Examples

_MOST_COPIES, _MOST_UNEVEN_COPIES = 16, 4
_TELLING_SHARE = 0.1
_SAMPLED_ROWS = 4096
_GOLDEN = 0x61C8864680B583EB


class Grouping(NamedTuple):
    """For each row, the first row of its group, and the first that it copies in features and labels."""

    leaders: Tensor
    originals: Tensor


def find_groups(examples: Examples, given: Tensor | None) -> Grouping | None:
    """Join equal rows, and those of one `given` code. Return None if no two rows belong together."""
    features, _, labels, weights = examples
    everyone = torch.arange(features.height, device=labels.cells.device)
    rows = everyone if weights is None else weights.nonzero()[:, 0]
    leaders = originals = torch.arange(len(rows), device=rows.device)
    with features.holders():
        keys = ranks.gather_rows(_row_hashes(features.own))[rows]
    if features.width > 1 and _may_have_copies(keys.unique(return_counts=True)[1]):
        equal, label_keys = _firsts(keys), _row_hashes(labels)[rows]
        same_labels = _firsts(label_keys)
        expected, copied = _expected_twins(features, rows, equal), _firsts(keys * _GOLDEN + label_keys)
        # Related columns make a case commoner than that. Many rows of it with various labels show as much.
        sizes = equal.bincount()[equal]
        common = (sizes > _MOST_COPIES) & (copied.bincount()[copied] < sizes)
        expected = torch.where(common, sizes, expected)
        rare = expected < 1
        # Common features with rare labels are copies only in a table whose rare rows show that it has some.
        has_copies = (copied != originals)[rare].float().mean() >= _TELLING_SHARE
        unlikely = expected * same_labels.bincount()[same_labels] < len(rows)
        originals = torch.where(rare | unlikely & has_copies, copied, originals)
        leaders = torch.where(rare, equal, originals)
    if given is not None:
        groups = _firsts(given[rows])
        if not groups.any():
            raise ValueError("groups has only one value, so no row can be held out: pass groups=None")
        leaders = connected(groups, torch.stack([groups, leaders], 1))
        if 2 * leaders.bincount().max() > len(rows):  # a few shared rows have chained the groups into one
            leaders, originals = groups, _firsts(originals * len(rows) + groups)
    if torch.equal(rows[leaders], rows):
        return None
    return Grouping(*(everyone.index_put((rows,), rows[firsts]) for firsts in (leaders, originals)))


def _may_have_copies(counts: Tensor) -> bool:
    """Tell, from how often each distinct row occurs, repeated rows from a table of a few recurring cases."""
    is_even = 2 * counts.bincount().max() > len(counts)  # as when a file is given several times
    return len(counts) < int(counts.sum()) < len(counts) * (_MOST_COPIES if is_even else _MOST_UNEVEN_COPIES)


def _cell_hashes(cells: Tensor, columns: Tensor) -> Tensor:
    """Hash values with their columns. Zeros give 0, so that sums are the same for dense and sparse rows."""
    bits = (cells.double() + 0.0).nan_to_num_(torch.inf).view(torch.int64)
    bits = (bits ^ (bits >> 32) & 0xFFFFFFFF) * ((2 * columns.long() + 1) * _GOLDEN)
    return bits ^ (bits >> 29)


def _row_hashes(matrix: Matrix) -> Tensor:
    hashes = matrix.cells.new_empty(matrix.height, dtype=torch.int64)

    def work(rows: slice) -> None:
        cells, offsets, columns, width = matrix.rows(rows.start, rows.stop)
        if offsets is None or columns is None:
            hashes[rows] = _cell_hashes(cells, torch.arange(width, device=cells.device)).sum(1)
        else:
            own = slice(int(offsets[0]), int(offsets[-1]))
            owners = torch.repeat_interleave(offsets.diff())
            hashes[rows] = add_by(owners, _cell_hashes(cells[own], columns[own]), len(offsets) - 1)

    in_pieces(work, matrix.height, 128 * matrix.cells.numel() // max(matrix.height, 1), hashes.device)
    return hashes


def _firsts(keys: Tensor) -> Tensor:
    """Return, for each position, the first that has the same key."""
    codes, places = keys.unique(return_inverse=True)[1], torch.arange(len(keys), device=keys.device)
    return extreme_by(codes, places, len(keys), "amin", len(keys))[codes]


def _expected_twins(features: TrainingRows, rows: Tensor, equal: Tensor) -> Tensor:
    """Return how many rows would equal each of `rows` by chance, if the columns were independent.

    `equal` has each one's first equal. A row that has no equal gets 0.
    """
    counts = equal.bincount(minlength=len(rows))
    repeated = (counts > 1).nonzero()[:, 0]
    sampled = rows[:: 1 + len(rows) // _SAMPLED_ROWS]
    places, own = features.share_of(rows[repeated])
    sample, own, repeated = features.take(sampled).compressed(), own.compressed(), repeated[places]
    assert sample.columns is not None and own.columns is not None and own.offsets is not None
    known, wanted = _cell_hashes(sample.cells, sample.columns).sort()[0], _cell_hashes(own.cells, own.columns)
    owners = torch.repeat_interleave(own.offsets.diff())
    matches = (torch.searchsorted(known, wanted, right=True) - torch.searchsorted(known, wanted)).double()
    own_shares = counts[repeated].double()[owners] / len(rows)
    shares = (matches / sample.height - own_shares) / (1 - own_shares)  # among the other rows
    zeros = add_by(sample.columns, (sample.cells != 0).double(), own.width)
    zeros.div_(-sample.height).clamp_(min=1e-9 - 1).log1p_()  # the log of each column's share of zeros
    ratios = shares.clamp(min=1e-30).log() - zeros[own.columns]
    chances = (add_by(owners, ratios * (own.cells != 0), own.height) + zeros.sum()).exp()
    # Rounding hides the order in which a device has added.
    expected = (chances * max(int(counts.count_nonzero()), len(rows) / 2)).float()
    return ranks.add_up(expected.new_zeros(len(rows)).index_put_((repeated,), expected))[equal]


def connected(groups: Tensor, pairs: Tensor) -> Tensor:
    """Return for each row the lowest one that `groups`, which are such rows too, and `pairs` link it to."""
    starts, ends = groups[torch.cat([pairs, pairs.flip(1)])].unbind(1)
    lowest = groups
    while True:
        lower = lowest.scatter_reduce(0, lowest[starts], lowest[ends], "amin")[lowest]
        if torch.equal(lower, lowest):
            return lowest[groups]
        lowest = lower
