"""The best threshold test for each node of a level.

With S the label counts of a side, n its weight and w the label weights, a split scores
Σ w·S_left²/n_left + Σ w·S_right²/n_right: the variance reduction plus a constant of the node.

Only values other than 0 are walked, so a column is swept four times, always towards 0: through its
negative values (sweep 0) and through its positive ones (2), and again with the missing values in
front (1 and 3). Each prefix of a sweep is one side of a split. Moving a row of weight m to that side adds
w·m·(2r + m) per label of the row, r being the weight of earlier rows with that label.

Ties go to the earlier column of the node's window, then the earlier sweep, then the shorter prefix.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from pcanet_torch._core.backend import compiler_for, kernel

from .coded_data import CodedData
from .codes import FAR, MISSING
from .draws import KEYS, derive
from .segments import add_by, extreme_by, first_best, pieces, running_sums, spread

PLACE_BITS = FAR.bit_length()
NOWHERE = 1 << 30


class Search(NamedTuple):
    """How a node looks for its test.

    Attributes:
        orders, positions: int32 shuffles of some columns, and where each column is in them, or `NOWHERE`.
        tried: How many columns a node tries: a window of one shuffle, which its key picks.
        skipped: How many columns the window is moved on by.
        min_leaf: The fewest rows on a side.
        random: Whether a column offers one random threshold instead of all.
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
    count, labels = int(sizes.sum()), len(data.label_weights)
    per_row, per_node = 1 + search.tried * data.density, labels / 16
    if compiler_for(data.device) != "triton":
        per_row *= 1 + len(data.labels) / data.codes.height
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


@kernel(cuda="samples_triton")
def list_samples(data: CodedData, bag: Tensor, nodes: Tensor, count: int) -> Samples:
    """List the `count` rows of `nodes`, and sum their labels."""
    owners, slots = spread(nodes[:, 0], nodes[:, 1])
    rows, weights = bag[slots].long().unbind(1)
    holders, labels = labels_of(data, rows)
    tallies, tally = (owners[holders] * len(data.label_weights) + labels).unique(return_inverse=True)
    amounts = weights[holders] * data.label_weights[labels]
    overlaps = add_by(holders, amounts * add_by(tally, weights[holders], len(tallies))[tally], count)
    terms = torch.stack([torch.ones_like(rows), weights, overlaps, add_by(holders, amounts, count)], 1)
    return Samples(owners, rows, weights, overlaps, add_by(owners, terms, len(nodes)))


@kernel(cuda="samples_triton")
def list_entries(data: CodedData, nodes: Tensor, samples: Samples, search: Search) -> tuple[Tensor, Tensor]:
    """List every step of every sweep, in any order: a key that sorts it into place, and its sample.

    From the top, a key holds the candidate (node·tried + place in the window), the sweep, and FAR - |code|.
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
    sweeps = torch.stack([negative, missing | negative & gaps, positive, missing | positive & gaps], 1)
    kept, sweep = (sweeps & ~data.nominal[columns, None]).nonzero().unbind(1)
    candidates = samples.nodes[entries[kept]] * search.tried + places[kept]
    return (candidates * 4 + sweep << PLACE_BITS) + FAR - codes[kept].abs(), entries[kept].int()


@kernel(cuda="search_triton")
def best_prefixes(
    data: CodedData, nodes: Tensor, samples: Samples, search: Search, keys: Tensor, entries: Tensor
) -> tuple[Tensor, Tensor]:
    """Score each prefix of the sorted sweeps, and return what `best_thresholds` does."""
    sweeps, weights, owners = keys >> PLACE_BITS, samples.weights[entries], samples.nodes[entries]
    holders, labels = labels_of(data, samples.rows[entries])
    run = sweeps.unique_consecutive(return_inverse=True)[1]
    tallies, order = (run[holders] * len(data.label_weights) + labels).sort(stable=True)
    holders, labels = holders[order], labels[order]
    moved = weights[holders]
    growth = data.label_weights[labels] * moved * (2 * running_sums(moved, tallies) - moved)
    steps = [torch.ones_like(weights), weights, add_by(holders, growth, len(keys)), samples.overlaps[entries]]
    side, totals = running_sums(torch.stack(steps, 1), sweeps), samples.totals[owners]
    allowed = (keys != keys.roll(-1)) & large_enough(side, totals, search.min_leaf)
    allowed[-1:] = large_enough(side[-1:], totals[-1:], search.min_leaf)
    best, chosen = first_best(
        owners, split_scores(side, totals).masked_fill_(~allowed, -torch.inf), len(nodes)
    )

    key = keys[chosen] if len(keys) else torch.zeros_like(chosen)
    sweep, size = key >> PLACE_BITS & 3, FAR - key % (1 << PLACE_BITS)
    column = search.column(nodes[:, 2], (key >> PLACE_BITS + 2) % search.tried)
    tests = torch.stack([column, torch.where(sweep < 2, -size, size - 1), (sweep == 1) | (sweep == 2)], 1)
    _, weight, squares, perfect = samples.totals.double().unbind(1)
    return torch.stack([best, squares / weight, perfect], 1), tests.int() * best.isfinite()[:, None]


def labels_of(data: CodedData, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Every label of every row: the index in `rows` that has it, and the label."""
    holders, places = spread(data.label_offsets[rows], data.label_offsets[rows + 1])
    return holders, data.labels[places].long()


def split_scores(side: Tensor, totals: Tensor) -> Tensor:
    """Score splits given one side's (rows, weight, Σ w·S², Σ w·S·T) and the node's `Samples.totals`.

    The twins round in this same order, with no fused multiply-add.
    """
    _, weight, squares, overlap = side.unbind(1)
    near, far = weight.double(), (totals[:, 1] - weight).double()
    far_squares = totals[:, 2] - 2 * overlap + squares
    return (squares.double() * far + far_squares.double() * near) / (near * far)


def large_enough(side: Tensor, totals: Tensor, min_leaf: int) -> Tensor:
    return torch.minimum(side[:, 0], totals[:, 0] - side[:, 0]) >= min_leaf


def _cut_at_random(
    data: CodedData, nodes: Tensor, samples: Samples, search: Search, keys: Tensor, entries: Tensor
) -> tuple[Tensor, Tensor]:
    """Draw a threshold in each candidate's range. Keep the entries beyond it, as one tie, and the missing."""
    candidates, candidate = (keys >> PLACE_BITS + 2).unique(return_inverse=True)
    count, owners = len(candidates), candidates // search.tried
    columns = search.column(nodes[owners, 2], candidates % search.tried)
    sweep, place = keys >> PLACE_BITS & 3, keys % (1 << PLACE_BITS)
    present = place > 0
    codes = torch.where(sweep < 2, place - FAR, FAR - place) * present
    values = data.values[data.zeros[columns][candidate] + codes].double()

    listed = add_by(candidate, torch.where(present, sweep % 2 == 0, sweep == 1).long(), count)
    has_zero = listed < samples.totals[owners, 0]
    low = extreme_by(candidate[present], values[present], count, "amin", torch.inf)
    high = extreme_by(candidate[present], values[present], count, "amax", -torch.inf)
    low, high = low.where(~has_zero, low.clamp(max=0)), high.where(~has_zero, high.clamp(min=0))
    cut = (low + derive(nodes[owners, 2], columns + 2).double() / KEYS * (high - low))[candidate]

    beyond = present & torch.where(cut < 0, values <= cut, values > cut)
    innermost = extreme_by(candidate[beyond], place[beyond], count, "amax", 0)
    kept = beyond | ~present
    return (keys + (innermost[candidate] - place) * present)[kept], entries[kept]
