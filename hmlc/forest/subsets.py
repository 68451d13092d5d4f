"""The best subset test on a nominal column for each node of a level.

A subset grows greedily, one value at a time, until a single value is left outside. The best set along
the way is the test. Being missing counts as one more value. Ties go to the earlier column of the window,
the smaller set and the lower value.
"""

import torch
from torch import Tensor

from pcanet_torch._core.backend import kernel

from .coded_data import CodedData
from .codes import MISSING
from .criterion import large_enough, list_samples, split_scores
from .draws import KEYS, derive
from .search import Search
from .segments import add_by, extreme_by, first_best, offsets_of, pieces, spread


@kernel(cpu="subsets_numba", cuda="subsets_triton")
def best_subsets(
    data: CodedData, bag: Tensor, nodes: Tensor, search: Search
) -> tuple[Tensor, Tensor, Tensor]:
    """Return each node's score (-inf without a test), its column, and the values that go left.

    The last is (nodes, categories) bool. Missing values go right, along with values that the node has not
    seen. If it has seen nothing missing, the right side is the heavier one.
    """
    scores = torch.full((len(nodes),), -torch.inf, dtype=torch.float64, device=data.device)
    columns = torch.zeros_like(scores, dtype=torch.int32)
    left = torch.zeros(len(nodes), data.categories, dtype=torch.bool, device=data.device)
    nominal = data.nominal.nonzero()[:, 0]
    per_row = (1 + search.tried * len(nominal) / data.codes.width) * (
        1 + len(data.labels.cells) / data.codes.height
    )
    per_node = len(nominal) + data.labels.width / 16
    for run in pieces((nodes[:, 1] - nodes[:, 0]) * per_row + per_node, search.budget):
        places = search.place(nodes[run, 2, None], nominal).sort(dim=1).values
        owners, index = (places < search.tried).nonzero().unbind(1)
        if len(owners):
            offered = search.column(nodes[run][owners, 2], places[owners, index])
            found, sides = _grow_subsets(data, bag, nodes[run], owners, offered, search)
            scores[run], chosen = first_best(owners, found, len(places))
            valid = scores[run].isfinite()
            columns[run], left[run] = offered[chosen] * valid, sides[chosen] & valid[:, None]
    return scores, columns, left


def _grow_subsets(
    data: CodedData, bag: Tensor, nodes: Tensor, owners: Tensor, columns: Tensor, search: Search
) -> tuple[Tensor, Tensor]:
    """The score and left values of each candidate, which is a node in `owners` and one of `columns`."""
    count, gap, width = len(owners), data.categories, data.labels.width
    sizes = nodes[:, 1] - nodes[:, 0]
    samples, starts = list_samples(data, bag, nodes, int(sizes.sum())), offsets_of(sizes)
    candidates, entries = spread(starts[owners], starts[owners + 1])
    rows, weights, totals = samples.rows[entries], samples.weights[entries], samples.totals[owners]
    codes = data.codes.at(rows, columns[candidates]).long()
    values = codes.masked_fill(codes == MISSING, gap)
    merged = values
    if search.random:
        merged = _halve_at_random(
            derive(nodes[owners, 2], columns + search.first_draw), candidates, values, gap
        )

    # A group is the rows of a candidate that share a value, and a cell is a label of a group.
    groups, group = (candidates * (gap + 1) + merged).unique(return_inverse=True)
    holders, labels = data.labels.non_zeros(rows)
    cells, cell = (group[holders] * width + labels).unique(return_inverse=True)
    counts, cell_group, parent = (
        add_by(cell, weights[holders], len(cells)),
        cells // width,
        groups // (gap + 1),
    )
    weighted = counts * data.label_weights[cells % width]
    tallies, tally = (parent[cell_group] * width + cells % width).unique(return_inverse=True)
    terms = torch.stack(
        [torch.ones_like(rows), weights, torch.zeros_like(rows), samples.overlaps[entries]], 1
    )
    alone = add_by(group, terms, len(groups))
    alone[:, 2] = add_by(cell_group, weighted * counts, len(groups))

    never = int(parent.bincount().max())
    joined, side = torch.full_like(groups, never), totals.new_zeros(count, 4)
    best, last = totals.new_full((count,), -torch.inf, dtype=torch.float64), torch.zeros_like(owners)
    for step in range(never - 1):
        inside = joined < never
        shared = weighted * add_by(tally, counts * inside[cell_group], len(tallies))[tally]
        trials = side[parent] + alone
        trials[:, 2] += 2 * add_by(cell_group, shared, len(groups))
        closed = inside | (trials[:, 0] >= totals[parent, 0])
        scores, chosen = first_best(
            parent, split_scores(trials, totals[parent]).masked_fill(closed, -torch.inf), count
        )
        grew = scores.isfinite()
        joined[chosen] = torch.where(grew, step, joined[chosen])
        side = torch.where(grew[:, None], trials[chosen], side)
        better = (scores > best) & large_enough(side, totals, search.min_leaf)
        best, last = torch.where(better, scores, best), last.masked_fill(better, step)

    inside = (joined <= last[parent])[group]
    missing_inside = 2 * add_by(candidates, weights * inside, count) > totals[:, 1]
    missing_inside[candidates[values == gap]] = inside[values == gap]
    left = torch.zeros(count, gap + 1, dtype=torch.bool, device=data.device)
    left[candidates, values] = inside != missing_inside[candidates]
    return best, left[:, :gap]


def _halve_at_random(keys: Tensor, candidates: Tensor, values: Tensor, gap: int) -> Tensor:
    """Merge each candidate's values into two random groups, neither empty if that can be helped."""
    draws, present = derive(keys[candidates], values), values != gap
    low = extreme_by(candidates[present], draws[present], len(keys), "amin", KEYS)
    high = extreme_by(candidates[present], draws[present], len(keys), "amax", 0)
    return torch.where(present, 2 * draws > (low + high)[candidates], gap)
