"""The ontology score, which charges a wrong label by its distance in the hierarchy from a right one."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..hierarchy.hierarchy import Hierarchy
from ..hierarchy.labels import Integers, MatrixLike, spans
from ..hierarchy.matrices import as_indicators, as_scores, in_order, paired, true_cells
from ..hierarchy.rules import LabelRules

Floats = NDArray[np.float64]
Cells = tuple[Integers, Integers]  # rows in rising order, and labels


def ontology_score(
    truth: MatrixLike,
    predicted: MatrixLike,
    hierarchy: Hierarchy,
    *,
    rules: LabelRules | None = None,
    agreement: MatrixLike | None = None,
    alpha: float = 1.0,
) -> float:
    """Return the mean over rows of (1 − cost/|predicted ∪ true|)^alpha. A row with neither scores 1.

    A false label costs its cheapest path to a true one, and a missed label its cheapest path to a
    predicted one, or 1 if there is none. Edges cost half as much with each level down, and the longest
    path costs 1. This is not ImageCLEF's official program.

    Args:
        truth: (N, L) zeros and ones.
        predicted: (N, L) zeros and ones.
        hierarchy: The labels.
        rules: A predicted label that breaks one of them costs 1.
        agreement: (L,) factors from 0 to 1 on each label's cost.
        alpha: The exponent. A greater one is stricter.

    Example:
        >>> h = Hierarchy.from_paths(["bird/owl", "bird/tit", "fish"])
        >>> round(ontology_score(h.encode(["owl"]), h.encode(["tit"]), h), 3)
        0.867
    """
    truth, predicted = (side.cpu() for side in paired(truth, predicted, as_indicators, hierarchy))
    rows, width = truth.shape
    if agreement is not None and hasattr(agreement, "to_frame"):
        agreement = in_order(agreement.to_frame().T, hierarchy)
    weights = np.ones(width) if agreement is None else as_scores(agreement).cpu().numpy().ravel()
    if len(weights) != width or not ((weights >= 0) & (weights <= 1)).all():
        raise ValueError(f"agreement must hold {width} numbers from 0 to 1, one for each label")
    true_rows, true_labels = true = np.divmod(true_cells(truth).numpy(), width)
    given_rows, given_labels = given = np.divmod(true_cells(predicted).numpy(), width)
    true_costs, given_costs = _nearest_costs(hierarchy, true, given, rows)
    if rules is not None:
        given_costs[rules.broken(predicted, hierarchy).numpy()[given_rows, given_labels]] = 1

    cost = np.bincount(true_rows, true_costs * weights[true_labels], rows).astype(float)
    cost += np.bincount(given_rows, given_costs * weights[given_labels], rows)
    union = np.bincount(true_rows, minlength=rows)
    union = union + np.bincount(given_rows, ~truth.numpy()[given_rows, given_labels], rows)
    return float(np.mean(np.maximum(1 - cost / np.maximum(union, 1), 0) ** alpha)) if rows else np.nan


def _nearest_costs(hierarchy: Hierarchy, true: Cells, given: Cells, rows: int) -> tuple[Floats, Floats]:
    """Return, for each cell of either side, its cheapest path to the other side's labels in that row."""
    distances_from = _distances(hierarchy)
    longest = _longest_path(distances_from, len(hierarchy)) or 1
    true_costs, given_costs = np.ones(len(true[0])), np.ones(len(given[0]))
    starts = true[0].searchsorted(np.arange(rows + 1))
    counts = np.diff(starts)
    judged = np.flatnonzero(counts[given[0]])
    judged = judged[given[1][judged].argsort(kind="stable")]
    # Both kinds of path have a given label at one end, so distances are needed from those alone.
    for cells in np.split(judged, np.flatnonzero(np.diff(given[1][judged])) + 1) if len(judged) else ():
        sizes = counts[given[0][cells]]
        partners = spans(starts[given[0][cells]], sizes)
        costs = (distances_from(given[1][cells[0]]) / longest)[true[1][partners]]
        true_costs[partners] = np.minimum(true_costs[partners], costs)
        given_costs[cells] = np.minimum.reduceat(costs, sizes.cumsum() - sizes)
    return true_costs, given_costs


def _distances(hierarchy: Hierarchy) -> Callable[[Any], Floats]:
    """Return the function from a node to its cheapest paths to all. The root follows the last label."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import dijkstra

    links, root = hierarchy._links, len(hierarchy)
    tops = np.array([*np.flatnonzero(np.diff(links.first_edge) == 0), *hierarchy.also_top])
    parents = np.concatenate([np.full(len(tops), root), links.parents]).astype(np.int32)
    children = np.concatenate([tops, links.children]).astype(np.int32)
    costs = np.ldexp(1.0, -np.array([*hierarchy.depths, 0]))[parents]
    down = csr_array((costs, (parents, children)), shape=(root + 1, root + 1))
    both_ways = down + down.T
    return lambda node: dijkstra(both_ways, indices=node)


def _longest_path(distances_from: Callable[[Any], Floats], root: int) -> float:
    """Return the longest path between labels. Each search bounds how far every label can be from any other.

    Searches start by turns from the node that may be the most central and the most remote.
    """
    longest, upper, lower = 0.0, np.full(root, np.inf), np.zeros(root + 1)
    source, remote = root, False
    while upper.max() > longest * (1 + 1e-12):
        distances = distances_from(source)
        reach = distances[:-1].max()
        longest = max(longest, reach) if source != root else longest
        upper = np.minimum(upper, reach + distances[:-1])
        lower = np.maximum(lower, np.maximum(distances, reach - distances))
        lower[source], remote = np.inf, not remote
        source = int(upper.argmax() if remote else lower.argmin())
    return longest
