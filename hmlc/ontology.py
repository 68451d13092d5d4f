"""The ontology score, which charges a wrong label by its distance in the hierarchy from a right one."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .decisions import LabelRules
from .hierarchy import Hierarchy
from .labels import spans
from .ranking import as_indicators, as_matrix, paired, true_cells

Distances = Callable[[Any], NDArray[np.float64]]

_DISTANCES_AT_ONCE = 1 << 22


def ontology_score(
    truth: Any,
    predicted: Any,
    hierarchy: Hierarchy,
    *,
    rules: LabelRules | None = None,
    agreement: Any = None,
    alpha: float = 1.0,
) -> float:
    """The mean over rows of (1 − cost/|predicted ∪ true|)^alpha. A row with neither scores 1.

    A false label costs its cheapest path to a true one, and a missed label its cheapest path to a
    predicted one, or 1 if there is none. Edges cost half as much with each level down, and the longest
    path costs 1. A predicted label that breaks one of the `rules` costs 1. Each cost is multiplied by
    the label's entry in the (L,) `agreement`. This is not ImageCLEF's official program.
    """
    truth, predicted = (side.cpu() for side in paired(truth, as_indicators(predicted, "predicted")))
    rows, width = truth.shape
    weights = np.ones(width) if agreement is None else as_matrix(agreement, "agreement").cpu().numpy().ravel()
    if width != len(hierarchy):
        raise ValueError(f"the hierarchy has {len(hierarchy)} labels, but the truth {width} columns")
    if len(weights) != width or not ((weights >= 0) & (weights <= 1)).all():
        raise ValueError(f"agreement must hold {width} numbers from 0 to 1, one for each label")
    true_rows, true_labels = np.divmod(true_cells(truth).numpy(), width)
    given_rows, given_labels = np.divmod(true_cells(predicted).numpy(), width)
    true_starts = np.searchsorted(true_rows, np.arange(rows + 1))
    by_label = np.argsort(given_labels, kind="stable")
    given, first = np.unique(given_labels[by_label], return_index=True)
    places = np.split(by_label, first[1:])

    # Both kinds of path have a predicted label at one end, so distances are needed from those alone.
    distances_from = _path_costs(hierarchy)
    true_costs, given_costs = np.ones(len(true_rows)), np.ones(len(given_rows))
    step = max(1, _DISTANCES_AT_ONCE // width)
    for start in range(0, len(given), step):
        for distances, place in zip(
            distances_from(given[start : start + step]), places[start:], strict=False
        ):
            pairs, counts = spans(true_starts[given_rows[place]], true_starts[given_rows[place] + 1])
            costs = distances[true_labels[pairs]]
            true_costs[pairs] = np.minimum(true_costs[pairs], costs)
            np.minimum.at(given_costs, np.repeat(place, counts), costs)
    if rules is not None:
        given_costs[rules.broken(predicted, hierarchy).numpy()[given_rows, given_labels]] = 1

    cost = np.bincount(true_rows, true_costs * weights[true_labels], rows).astype(float)
    cost += np.bincount(given_rows, given_costs * weights[given_labels], rows)
    union = np.count_nonzero((truth | predicted).numpy(), axis=1)
    return float(np.mean((1 - cost / union.clip(min=1)).clip(min=0) ** alpha)) if rows else np.nan


def _path_costs(hierarchy: Hierarchy) -> Distances:
    """The function from labels to their (n, L) scaled costs. Paths may pass through the root."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import dijkstra

    root = len(hierarchy)
    tops = [label for label, parents in enumerate(hierarchy.parents) if not parents]
    edges = [*hierarchy.edges, *((root, label) for label in (*tops, *hierarchy.also_top))]
    parents, children = np.array(edges, np.int32).T
    graph = csr_array(
        (0.5 ** np.array([*hierarchy.depths, 0])[parents], (parents, children)), (root + 1,) * 2
    )
    graph = graph + graph.T

    # The longest path, without all pairs: each search bounds how far every label can be from any other.
    longest, upper, lower = 0.0, np.full(root, np.inf), np.zeros(root + 1)
    source, outer = root, False
    while upper.max() > longest * (1 + 1e-12):
        distances = dijkstra(graph, indices=source)
        reach = distances[:root].max()
        longest = max(longest, reach) if source != root else longest
        upper = np.minimum(upper, reach + distances[:root])
        lower = np.maximum(lower, np.maximum(distances, reach - distances))
        lower[source], outer = np.inf, not outer
        source = int(upper.argmax() if outer else lower.argmin())
    return lambda labels: dijkstra(graph, indices=labels)[:, :root] / (longest or 1)
