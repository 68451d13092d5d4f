"""Cheapest paths between labels, up and down the edges of a hierarchy and through its root.

Edges are listed with parents before children, so a sweep up and a sweep down settle a tree, and a few
more a graph. Each sweep serves many sources at once.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..hierarchy.hierarchy import Hierarchy
from ..hierarchy.labels import Integers
from ..hierarchy.loops import loop

Floats = NDArray[np.float64]

_SOURCES_AT_ONCE = 32


class _Graph(NamedTuple):
    """Edges with their costs. The root is the node after the last label."""

    parents: Integers
    children: Integers
    costs: Floats
    root: int

    def distances(self, sources: Any) -> Floats:
        """(L + 1, sources)."""
        distances = np.full((self.root + 1, len(sources)), np.inf)
        distances[sources, np.arange(len(sources))] = 0
        _sweep(distances, self.parents, self.children, self.costs)
        return distances

    def longest(self) -> float:
        """The longest path between labels. Each search bounds how far every label can be from any other."""
        longest, upper, lower = 0.0, np.full(self.root, np.inf), np.zeros(self.root + 1)
        source, outer = self.root, False
        while upper.max() > longest * (1 + 1e-12):
            distances = self.distances([source])[:, 0]
            reach = distances[:-1].max()
            longest = max(longest, reach) if source != self.root else longest
            upper = np.minimum(upper, reach + distances[:-1])
            lower = np.maximum(lower, np.maximum(distances, reach - distances))
            lower[source], outer = np.inf, not outer
            source = int(upper.argmax() if outer else lower.argmin())
        return longest


def nearest_costs(
    hierarchy: Hierarchy, true: tuple[Integers, Integers], given: tuple[Integers, Integers], rows: int
) -> tuple[Floats, Floats]:
    """For each (row, label) of either side, its cheapest path to the other side's labels in that row.

    Rows are in rising order. The longest path costs 1, and so does having none.
    """
    links, root = hierarchy._links, len(hierarchy)
    tops = np.array([*np.flatnonzero(np.diff(links.first_edge) == 0), *hierarchy.also_top])
    parents = np.concatenate([np.full(len(tops), root), links.parents])
    costs = np.ldexp(1.0, -np.array([*hierarchy.depths, 0]))[parents]
    graph = _Graph(parents, np.concatenate([tops, links.children]), costs, root)
    longest = graph.longest() or 1

    # Both kinds of path have a given label at one end, so distances are needed from those alone.
    true_starts = np.searchsorted(true[0], np.arange(rows + 1))
    true_costs, given_costs = np.full(len(true[0]), float(longest)), np.full(len(given[0]), float(longest))
    present = np.bincount(given[1], minlength=root) > 0
    sources, (batches, slots) = np.flatnonzero(present), np.divmod(present.cumsum() - 1, _SOURCES_AT_ONCE)
    batch_of, slot_of = batches.astype(np.uint16)[given[1]], slots[given[1]]
    batched = np.split(np.argsort(batch_of, kind="stable"), np.bincount(batch_of).cumsum())
    for start, entries in zip(range(0, len(sources), _SOURCES_AT_ONCE), batched, strict=False):
        distances = graph.distances(sources[start : start + _SOURCES_AT_ONCE])
        _lower(distances, entries, given[0], slot_of, true_starts, true[1], true_costs, given_costs)
    return true_costs / longest, given_costs / longest


@loop
def _relax(distances: Any, source: int, target: int, cost: float) -> bool:
    changed = False
    for slot in range(distances.shape[1]):
        known, offered = distances[np.uint64(target), slot], distances[np.uint64(source), slot] + cost
        distances[np.uint64(target), slot] = offered if offered < known else known
        changed |= offered < known
    return changed


@loop
def _sweep(distances: Any, parents: Any, children: Any, costs: Any) -> None:
    """A sweep settles every edge in its own direction, so the first that changes nothing is the last."""
    changed, turn = True, 0
    while changed or turn < 2:
        changed, turn = False, turn + 1
        for step in range(len(costs)):
            if turn % 2:
                changed |= _relax(distances, children[-1 - step], parents[-1 - step], costs[-1 - step])
            else:
                changed |= _relax(distances, parents[step], children[step], costs[step])


@loop
def _lower(
    distances: Any,
    entries: Any,
    rows: Any,
    slots: Any,
    true_starts: Any,
    true_labels: Any,
    true_costs: Any,
    given_costs: Any,
) -> None:
    for entry in entries:
        least, slot = given_costs[entry], np.uint64(slots[entry])
        for true in range(np.uint64(true_starts[rows[entry]]), np.uint64(true_starts[rows[entry] + 1])):
            cost = distances[np.uint64(true_labels[true]), slot]
            true_costs[true], least = min(true_costs[true], cost), min(least, cost)
        given_costs[entry] = least
