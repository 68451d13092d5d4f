"""The CPU twin of `rank_columns`.

NumPy's vectorised sort is many times faster than one that carries indices. So each label's scores, and
those of its positives, are sorted as bare values, and one walk merges the two.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcanet_torch._core.jit import compiled
from pcanet_torch._core.threads import parallel_ranges

from ..ranking import Ranking

_CELLS_PER_THREAD = 1 << 16
_TILE = 16


def rank_columns(truth: Tensor, scores: Tensor) -> Ranking:
    length, labels = scores.shape
    hits, values = np.ascontiguousarray(truth.numpy()), np.ascontiguousarray(scores.numpy())
    positives = np.zeros(labels, np.int64)
    if labels == 1:
        positives[0] = np.count_nonzero(hits)
    else:
        _count(hits, positives)
    starts = np.concatenate([[0], positives.cumsum()])
    label, places = np.empty(starts[-1], np.int64), np.empty((2, starts[-1]), values.dtype)
    counts = np.empty((4, starts[-1]))

    def rank_labels(first: int, stop: int) -> tuple[int, int]:
        present = positives[first:stop].nonzero()[0] + first
        ranked, true = _by_label(hits, values, present, positives)
        ranked.sort()
        true.sort()
        return starts[first], _merge(ranked, true, present, positives, starts[first], label, places, counts)

    filled = parallel_ranges(rank_labels, labels, 1 + _CELLS_PER_THREAD // (1 + length))
    size = filled[0][1]
    for start, stop in filled[1:]:  # ties leave gaps between the threads' entries
        for field in (label, places, counts) if size < start else ():
            field[..., size : size + stop - start] = field[..., start:stop]
        size += stop - start
    fields = label[:size], *places[:, :size], *counts[:, :size], positives * 1.0, float(length) - positives
    return Ranking(*map(torch.from_numpy, fields))


@compiled
def _count(hits: Any, positives: Any) -> None:
    for row in range(len(hits)):
        for label in range(len(positives)):
            positives[label] += hits[row, label]


@compiled
def _fill(hits: Any, values: Any, present: Any, ranked: Any, true: Any) -> None:
    found = np.zeros(len(present), np.uint64)
    for top in range(0, len(values), _TILE):
        for line, label in enumerate(present):
            size = found[line]
            for row in range(np.uint64(top), np.uint64(min(top + _TILE, len(values)))):
                ranked[line, row] = true[line, size] = values[row, label]
                size += np.uint64(hits[row, label])
            true[line, size], found[line] = np.inf, size


def _by_label(hits: Any, values: Any, present: Any, positives: Any) -> tuple[Any, Any]:
    """A line for each label in `present`: all its scores, and its positives' followed by infinities."""
    ranked = np.empty((len(present), len(values)), values.dtype)
    true = np.full((len(present), 1 + positives[present].max(initial=0)), np.inf, values.dtype)
    _fill(hits, values, present, ranked, true)
    return ranked, true


@compiled
def _merge(
    ranked: Any, true: Any, present: Any, positives: Any, entry: int, label: Any, places: Any, counts: Any
) -> int:
    """Write the fields of `Ranking` from `entry` on, and return where they end."""
    length = ranked.shape[1]
    for line, column in enumerate(present):
        start = met = 0
        while met < positives[column]:
            score, before = true[line, met], met
            while met < positives[column] and true[line, met] == score:
                met += 1
            while start + 8 < length and ranked[line, start + 8] < score:
                start += 8
            below = 0  # counted, because a branch here could not be predicted
            for place in range(start, min(start + 8, length)):
                below += ranked[line, np.uint64(place)] < score
            start += below
            end = start + met - before
            while end < length and ranked[line, end] == score:
                end += 1
            true_above, true_at = positives[column] - met, met - before
            label[entry] = column
            places[0, entry], places[1, entry] = score, ranked[line, max(start - 1, 0)]
            counts[0, entry], counts[1, entry] = true_above, true_at
            counts[2, entry], counts[3, entry] = length - end - true_above, end - start - true_at
            entry, start = entry + 1, end
    return entry
