"""The table of every label's score. It can hold a billion numbers, so a compiled loop spells them."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from pcanet_torch._core.threads import parallel_map
from pcanet_torch._io.files import atomic_write
from pcanet_torch._io.terminal import write_csv

from ..hierarchy.loops import loop
from .listing import DECIMALS, Answers

_COMMA, _POINT, _ZERO, _NEWLINE = b",.0\n"
_UNIT = 10**DECIMALS
_WIDEST = DECIMALS + 3
_CELLS_AT_ONCE = 1 << 18
_BLOCKS_AT_ONCE = 16


def write_scores(answers: Answers, path: Path) -> None:
    """Write a line for each input and a column for each label. NaN is an empty cell."""
    scores, heads = answers.scores.float().cpu().numpy(), io.StringIO()
    write_csv([answers.kind, *answers.hierarchy.short_names], ([name] for name in answers.names), heads)
    text = np.frombuffer(heads.getvalue().encode(), np.uint8).copy()
    starts = np.flatnonzero(text == _NEWLINE) + 1  # a newline within a name has been spelt out
    step = 1 + _CELLS_AT_ONCE // scores.shape[1]

    def lines(first: int) -> memoryview:
        block, own = np.ascontiguousarray(scores[first : first + step]), starts[first : first + step + 1]
        out = np.empty(own[-1] - own[0] + _WIDEST * block.size, np.uint8)
        return out[: _spell_rows(block, text, own, out)].data

    with atomic_write(path) as temporary, temporary.open("wb") as file:
        file.write(text[: starts[0]].data)
        blocks = range(0, len(scores), step)
        for first in range(0, len(blocks), _BLOCKS_AT_ONCE):
            file.writelines(parallel_map(lines, blocks[first : first + _BLOCKS_AT_ONCE]))


@loop
def _spell(score: float, out: Any, at: int) -> int:
    """Write a score from 0 to 1 without trailing zeros, and return its end."""
    if not 0 <= score < 2:
        return at
    digits, end = np.uint32(score * _UNIT + 0.5), at + 3
    for place in range(at + 1 + DECIMALS, at + 1, -1):
        digit, digits = digits % np.uint32(10), digits // np.uint32(10)
        out[np.uint64(place)] = _ZERO + digit
        end = max(end, (place + 1) * (digit != 0))
    out[np.uint64(at)], out[np.uint64(at + 1)] = _ZERO + digits, _POINT
    return end


@loop
def _spell_rows(scores: Any, heads: Any, starts: Any, out: Any) -> int:
    at = 0
    for row in range(len(scores)):
        for place in range(starts[row], starts[row + 1] - 1):
            out[at] = heads[place]
            at += 1
        for column in range(scores.shape[1]):
            out[at] = _COMMA
            at = _spell(np.float64(scores[row, column]), out, at + 1)
        out[at] = _NEWLINE
        at += 1
    return at
