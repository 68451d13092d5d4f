"""Growing a batch of trees together, a level at a time. The rules for stopping are all here.

The rows of every tree lie in one array, the bag, and a node is a range of its slots. A split reorders
its range, so that in the end the bag lists the leaves from left to right.

Where ranks grow a batch together, each has some of the columns, and splits the nodes whose best test it has.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcanet_torch._core import ranks

from .coded_data import CodedData
from .codes import FAR
from .draws import KEYS, derive
from .leaf_values import label_shares
from .partition import partition
from .search import NOWHERE, Search, best_thresholds
from .segments import offsets_of
from .subsets import best_subsets
from .trees import Trees, pack_subsets

_ROUNDING = 1 + 2.0**-44  # a split that scores less than this times its node's has reduced no variance


class Stopping(NamedTuple):
    """`f_quantiles[n]` is the F statistic that a node of n rows must pass."""

    max_depth: int | None
    f_quantiles: Tensor | None


class _Level(NamedTuple):
    """What the searches and `partition` found for the nodes of one level."""

    keys: Tensor
    origins: Tensor  # each node's index among the roots and the children of all earlier levels
    scores: Tensor
    tests: Tensor
    subsets: Tensor
    children: Tensor
    sides: Tensor


def f_quantiles(significance: float, rows: int) -> Tensor:
    """Return the quantiles of F(1, n - 2) for n up to `rows`. Two rows never pass."""
    from scipy.stats import f

    quantiles = np.full(rows + 1, np.inf)
    quantiles[3:] = f.isf(significance, 1, np.arange(1, rows - 1))
    return torch.from_numpy(quantiles)


def grow(
    data: CodedData, weights: Tensor, bags: Tensor, keys: Tensor, search: Search, stopping: Stopping
) -> tuple[Trees, int]:
    """Grow a tree for each row of `weights` (trees, rows), bag number and key. Return their depth too."""
    weights = weights.contiguous()
    drawn = weights.view(-1).nonzero()[:, 0]
    bag = torch.stack([drawn.int() % weights.shape[1], weights.take(drawn).int()], 1)
    bounds = offsets_of(weights.count_nonzero(1))
    nodes, origins = (
        torch.stack([bounds[:-1], bounds[1:], keys], 1),
        torch.arange(len(keys), device=data.device),
    )

    levels: list[_Level] = []
    born = len(keys)
    while len(nodes) and len(levels) != stopping.max_depth:
        scores, tests, subsets = _best_tests(data, bag, nodes, search)
        tests[:, 0].masked_fill_(_too_weak(nodes, scores, stopping), -1)
        if ranks.size() == 1:
            children, sides = partition(data, bag, nodes, tests, subsets)
        else:
            children, sides = _partition_together(data, bag, nodes, search, scores, tests, subsets)
        levels.append(_Level(nodes[:, 2], origins, scores, tests, subsets, children, sides))
        children = children.view(-1, 3)
        kept = (children[:, 1] - children[:, 0] >= 2 * search.min_leaf).nonzero()[:, 0]
        if search.projection_sets > 1:
            sets = (nodes[:, 2] % search.projection_sets).repeat_interleave(2)
            children[:, 2] += sets - children[:, 2] % search.projection_sets
        nodes, origins = children.index_select(0, kept), kept + born
        born += len(children)
    grown = _Level(*map(torch.cat, zip(*levels, strict=True)))
    depth = len(levels) - (not _is_split(levels[-1]).any())
    levels.clear()
    return _assemble(data, bag, bags, bounds, grown, search.random), depth


def _best_tests(data: CodedData, bag: Tensor, nodes: Tensor, search: Search) -> tuple[Tensor, Tensor, Tensor]:
    """Return each node's scores, test and subset. A subset test wins only with a higher score."""
    scores, tests = best_thresholds(data, bag, nodes, search)
    if not data.categories:
        return scores, tests, data.nominal[:0]
    found, columns, subsets = best_subsets(data, bag, nodes, search)
    better = found > scores[:, 0]
    scores[:, 0] = torch.maximum(found, scores[:, 0])
    return (
        scores,
        torch.where(better[:, None], torch.nn.functional.pad(columns[:, None], (0, 2)), tests),
        subsets,
    )


def _partition_together(
    data: CodedData,
    bag: Tensor,
    nodes: Tensor,
    search: Search,
    scores: Tensor,
    tests: Tensor,
    subsets: Tensor,
) -> tuple[Tensor, Tensor]:
    """`partition` by the best test of any rank. All take its score, and the others' `tests` get no column."""
    columns, best = tests[:, 0].clamp(min=0).long(), ranks.highest(scores[:, 0])
    order = data.nominal[columns] * search.tried + search.place(nodes[:, 2], columns).long()
    merit = torch.where((scores[:, 0] == best) & (tests[:, 0] >= 0), -order, -NOWHERE)
    scores[:, 0], before = best, bag.clone()
    tests[:, 0].masked_fill_(merit < ranks.highest(merit), -1)
    children, sides = partition(data, bag, nodes, tests, subsets)
    bag.copy_(ranks.add_up(bag - before) + before)
    return ranks.add_up(children * (tests[:, 0, None, None] >= 0)), sides


def _too_weak(nodes: Tensor, scores: Tensor, stopping: Stopping) -> Tensor:
    """Mark the nodes whose best split removes no variance, or fails the F-test."""
    best, unsplit, perfect = scores.unbind(1)
    weak = best <= unsplit * _ROUNDING
    if stopping.f_quantiles is not None:
        rows = nodes[:, 1] - nodes[:, 0]
        weak |= ~((rows - 2) * (best - unsplit) > stopping.f_quantiles[rows] * (perfect - best).clamp(min=0))
    return weak


def _is_split(level: _Level) -> Tensor:
    return level.children[:, 0, 1] > level.children[:, 0, 0]


def _assemble(
    data: CodedData, bag: Tensor, bags: Tensor, bounds: Tensor, grown: _Level, random: bool
) -> Trees:
    """Number splits and leaves from left to right, which does not depend on how trees were batched."""
    split = _is_split(grown).nonzero()[:, 0]
    middles = grown.children[:, 0, 1].index_select(0, split)
    marks = torch.zeros(len(bag) + 1, dtype=torch.bool, device=data.device).index_fill_(0, middles, True)
    numbers = marks.cumsum(0, dtype=torch.int32).index_select(0, middles) - 1
    edges = marks.index_fill_(0, bounds, True).nonzero()[:, 0]
    leaf_at = marks.cumsum(0, dtype=torch.int32).neg_()

    # Every child and root is the leaf at its first slot, unless it was split.
    links = leaf_at.index_select(0, torch.cat([bounds[:-1], grown.children[:, :, 0].flatten()]))
    links.scatter_(0, grown.origins.index_select(0, split), numbers)
    roots, children = links[: len(bags)].clone(), links[len(bags) :].view(-1, 2)
    split = torch.empty_like(split).scatter_(0, numbers.long(), split)

    left, right = children.index_select(0, split).unbind(1)
    sources, missing_left, nominal, thresholds, subsets = _tests_of(data, grown, split, random)
    subset = (nominal.cumsum(0, dtype=torch.int32) * nominal).sub_(1)
    lengths, labels, shares = label_shares(data, bag, torch.stack([edges[:-1], edges[1:]], 1))
    return Trees(
        roots,
        bags.int(),
        torch.stack([sources, left, right, torch.where(missing_left > 0, left, right), subset], 1),
        thresholds,
        (grown.scores[:, 0] - grown.scores[:, 1]).float().index_select(0, split),
        pack_subsets(subsets),
        edges.diff().int(),
        offsets_of(lengths),
        labels,
        shares,
    )


def _tests_of(data: CodedData, grown: _Level, split: Tensor, random: bool) -> tuple[Tensor, ...]:
    """Return what the `split` nodes test, from whichever rank has split each.

    That is the column of X, whether missing values go left, whether it is nominal and the threshold, and
    then the subset of each nominal one.
    """
    columns, _, missing_left = grown.tests.index_select(0, split).unbind(1)
    low, high, missing, balance = grown.sides.index_select(0, split).unbind(1)
    own, columns = columns >= 0, columns.clamp(min=0)
    nominal = data.nominal.index_select(0, columns)
    # A threshold that was drawn from the whole range is uniform within the gap where it fell.
    fraction = derive(grown.keys.index_select(0, split), 1 << 30).double() / KEYS if random else 0.5
    thresholds = _between(data, columns, low * ~nominal, high * ~nominal, fraction)
    found = data.sources.index_select(0, columns), torch.where(missing > 0, missing_left, balance), nominal
    sources, missing_left, nominal = (ranks.add_up(part.int() * own) for part in found)
    chosen = nominal.nonzero()[:, 0]
    subsets = own.new_zeros(len(chosen), max(ranks.gather(data.categories)), dtype=torch.uint8)
    if data.categories:
        subsets[:, : data.categories] = grown.subsets[split[chosen]] & own[chosen, None]
    return sources, missing_left, nominal, ranks.add_up(thresholds.where(own, 0)), ranks.add_up(subsets)


def _between(data: CodedData, columns: Tensor, low: Tensor, high: Tensor, fraction: Tensor | float) -> Tensor:
    """Return a threshold from the value of code `low` to just below that of `high`; ±inf beyond all."""
    zeros, no_left, no_right = data.zeros.index_select(0, columns), low == -FAR, high == FAR
    below = data.values.take(zeros + low.masked_fill(no_left, 0))
    above = data.values.take(zeros + high.masked_fill(no_right, 0))
    thresholds = (below.double() + fraction * (above.double() - below.double())).to(below.dtype)
    thresholds = torch.where(thresholds < above, thresholds, below)
    return thresholds.masked_fill_(no_left, -torch.inf).masked_fill_(no_right, torch.inf)
