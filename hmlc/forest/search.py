"""The best threshold test for each node of a level.

Only values other than 0 are walked, so a column is swept four times, always towards 0: rising through its
negative values (sweep 0) and falling through its positive ones (2), and again with the missing values in
front (1 and 3). Each prefix of a sweep is one side of a split, which `criterion` scores.

Ties go to the earlier column of the node's window, then the earlier sweep, then the shorter prefix.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from pcanet_torch._core.backend import compiler_for, kernel

from .coded_data import CodedData
from .codes import FAR, MISSING
from .criterion import Samples, large_enough, list_samples, node_scores, prefix_sums, split_scores
from .draws import KEYS, derive
from .segments import add_by, extreme_by, first_best, pieces, spread

DEPTH_BITS = FAR.bit_length()
NOWHERE = 1 << 30


class Search(NamedTuple):
    """How a node looks for its test.

    Attributes:
        orders, positions: int32 shuffles of some columns, and where each column is in them, or `NOWHERE`.
        tried: How many columns a node tries: a window of one shuffle, which its key picks.
        skipped: How many columns the window is moved on by.
        min_leaf: The fewest rows on a side.
        random: Whether a column offers one random threshold instead of all.
        first_draw: A node draws for column j at this index plus j.
        projection_sets: A node's key modulo this is its tree's set of projections, and so is the index of
            its shuffle.
        budget: About how many (row, column) pairs the definitions may hold at once.
    """

    orders: Tensor
    positions: Tensor
    tried: int
    skipped: int
    min_leaf: int
    random: bool
    first_draw: int
    projection_sets: int
    budget: int

    def column(self, keys: Tensor, places: Tensor) -> Tensor:
        """The columns at `places` in the windows of nodes with these `keys`."""
        count, width = self.orders.shape
        return self.orders[keys % count, (keys // count + self.skipped + places) % width].long()

    def place(self, keys: Tensor, columns: Tensor) -> Tensor:
        """The inverse of `column`. A place of `tried` or more is outside the window."""
        count, width = self.orders.shape
        places = self.positions[keys % count, columns] - (keys // count + self.skipped) % width
        return torch.where(places < 0, places + width, places)


@kernel(cpu="search_numba")
def best_thresholds(data: CodedData, bag: Tensor, nodes: Tensor, search: Search) -> tuple[Tensor, Tensor]:
    """Find the best test on a numeric column for each node.

    Args:
        bag: (slots, 2) int32: a row of the data and its weight.
        nodes: (nodes, 3) int64: the start and stop of a node's slots, and its random key.

    Returns:
        Scores (nodes, 3) float64: of the best split (-inf if there is none, or perhaps if the node is
        pure), of no split, and of a perfect one. Tests (nodes, 3) int32: the column, the highest code
        that goes left, and whether missing values go left.
    """
    sizes = nodes[:, 1] - nodes[:, 0]
    count, labels = int(sizes.sum()), data.labels.width
    per_row, per_node = 1 + search.tried * data.density, labels / 16
    if compiler_for(data.device) != "triton":
        per_row *= 1 + len(data.labels.cells) / data.codes.height
    if count * per_row + len(nodes) * per_node > 2 * search.budget:
        if len(runs := pieces(sizes * per_row + per_node, search.budget)) > 1 or len(nodes) > 1:
            runs = runs if len(runs) > 1 else [slice(-1), slice(-1, None)]
            scores, tests = zip(
                *(best_thresholds(data, bag, nodes[run], search) for run in runs), strict=True
            )
            return torch.cat(scores), torch.cat(tests)
        if half := search.tried // 2:
            rest = search._replace(tried=search.tried - half, skipped=search.skipped + half)
            early = best_thresholds(data, bag, nodes, search._replace(tried=half))
            late = best_thresholds(data, bag, nodes, rest)
            return late if late[0][0, 0] > early[0][0, 0] else early

    samples = list_samples(data, bag, nodes, count)
    keys, entries = list_entries(data, nodes, samples, search)
    if search.random:
        keys, entries = _cut_at_random(data, nodes, samples, search, keys, entries)
    keys, order = keys.sort()
    return best_prefixes(data, nodes, samples, search, keys, entries[order])


@kernel(cuda="entries_triton")
def list_entries(data: CodedData, nodes: Tensor, samples: Samples, search: Search) -> tuple[Tensor, Tensor]:
    """List every step of every sweep, in any order: a key that sorts it into place, and its sample.

    From the top, a key holds the candidate (node·tried + place in the window), the sweep, and the depth
    FAR - |code|, which grows along a sweep and is 0 for a missing value.
    """
    matrix, node_keys = data.codes, nodes[samples.nodes, 2]
    if matrix.offsets is None or matrix.columns is None:
        first = torch.zeros_like(samples.rows)
        entries, places = spread(first, first + search.tried)
        columns = search.column(node_keys[entries], places)
        codes = matrix.cells[samples.rows[entries], columns]
    else:
        entries, cells = spread(matrix.offsets[samples.rows], matrix.offsets[samples.rows + 1])
        places = search.place(node_keys[entries], matrix.columns[cells])
        inside = (places < search.tried).nonzero()[:, 0]
        entries, places, cells = entries[inside], places[inside], cells[inside]
        columns, codes = matrix.columns[cells], matrix.cells[cells]
    missing, positive, gaps = codes == MISSING, codes > 0, data.gaps[columns]
    negative = (codes < 0) & ~missing
    sweeps = torch.stack([negative, missing | (negative & gaps), positive, missing | (positive & gaps)], 1)
    kept, sweep = (sweeps & ~data.nominal[columns, None]).nonzero().unbind(1)
    candidates = samples.nodes[entries[kept]] * search.tried + places[kept]
    depth = FAR - codes[kept].abs()
    return ((candidates * 4 + sweep) << DEPTH_BITS) + depth, entries[kept].int()


@kernel(cuda="search_triton")
def best_prefixes(
    data: CodedData, nodes: Tensor, samples: Samples, search: Search, keys: Tensor, entries: Tensor
) -> tuple[Tensor, Tensor]:
    """Score each prefix of the sorted sweeps, and return what `best_thresholds` does."""
    owners = samples.nodes[entries]
    side, totals = prefix_sums(data, samples, entries, keys >> DEPTH_BITS), samples.totals[owners]
    ends_tie = keys != keys.roll(-1)
    ends_tie[-1:] = True
    allowed = ends_tie & large_enough(side, totals, search.min_leaf)
    scores = split_scores(side, totals).masked_fill_(~allowed, -torch.inf)
    best, chosen = first_best(owners, scores, len(nodes))

    candidates, sweep, depth = _unpacked(keys[chosen] if len(keys) else torch.zeros_like(chosen))
    column = search.column(nodes[:, 2], candidates % search.tried)
    # A rising sweep builds the left side, and a falling one the right.
    rising, with_missing = sweep < 2, sweep % 2 == 1
    cut = torch.where(rising, depth - FAR, FAR - depth - 1)
    tests = torch.stack([column, cut, with_missing == rising], 1).int()
    return torch.stack([best, *node_scores(samples.totals)], 1), tests * best.isfinite()[:, None]


def _unpacked(keys: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the candidate, the sweep and the depth in the keys of `list_entries`."""
    sweeps = keys >> DEPTH_BITS
    return sweeps // 4, sweeps % 4, keys % (1 << DEPTH_BITS)


def _cut_at_random(
    data: CodedData, nodes: Tensor, samples: Samples, search: Search, keys: Tensor, entries: Tensor
) -> tuple[Tensor, Tensor]:
    """Draw a threshold in each candidate's range. Keep the entries beyond it, as one tie, and the missing."""
    offered, sweep, depth = _unpacked(keys)
    candidates, candidate = offered.unique(return_inverse=True)
    count, owners = len(candidates), candidates // search.tried
    columns = search.column(nodes[owners, 2], candidates % search.tried)
    present = depth > 0
    codes = torch.where(sweep < 2, depth - FAR, FAR - depth) * present
    values = data.values[data.zeros[columns][candidate] + codes].double()

    listed = add_by(candidate, torch.where(present, sweep % 2 == 0, sweep == 1).long(), count)
    has_zero = listed < samples.totals[owners, 0]
    low = extreme_by(candidate[present], values[present], count, "amin", torch.inf)
    high = extreme_by(candidate[present], values[present], count, "amax", -torch.inf)
    low, high = low.where(~has_zero, low.clamp(max=0)), high.where(~has_zero, high.clamp(min=0))
    cut = (low + derive(nodes[owners, 2], columns + search.first_draw).double() / KEYS * (high - low))[
        candidate
    ]

    beyond = present & torch.where(cut < 0, values <= cut, values > cut)
    innermost = extreme_by(candidate[beyond], depth[beyond], count, "amax", 0)
    kept = beyond | ~present
    return (keys + (innermost[candidate] - depth) * present)[kept], entries[kept]
