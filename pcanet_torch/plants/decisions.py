"""Answering as exactly as the scores allow: with a species, a genus, a family or "unknown"."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from torch import Tensor

from .fusion import number
from .photos import name_key


class Decision(NamedTuple):
    """The most exact answer that is sure enough.

    Attributes:
        level: "species", "genus", "family" or "unknown".
        name: The name at that level, or "" for "unknown".
        score: The summed score of its species. For "unknown", that of the best species.
    """

    level: str
    name: str
    score: float


def decide(scores: Tensor, levels: Mapping[str, Sequence[str]], confidence: float) -> list[Decision]:
    """Return a decision for each row of `(N, species)` scores.

    `levels` gives each species' name at every level, most exact first, with "" where it is not known.
    """
    if not 0 < confidence <= 1:
        raise ValueError(f"confidence must be above 0 and at most 1, got {confidence}")
    scores = scores.cpu().double()
    decisions = [Decision("unknown", "", score) for score in scores.amax(1).tolist()]
    for level, names in reversed(list(levels.items())):
        groups = number([name_key(name) for name in names])
        named = dict(zip(groups.tolist(), names, strict=True))
        known = scores * scores.new_tensor([bool(name) for name in names])
        best = scores.new_zeros(len(scores), len(named)).index_add_(1, groups, known).max(1)
        for row, (score, group) in enumerate(zip(best.values.tolist(), best.indices.tolist(), strict=True)):
            if score >= confidence:
                decisions[row] = Decision(level, named[group], min(score, 1.0))
    return decisions
