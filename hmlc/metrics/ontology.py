"""The ontology score, which charges a wrong label by its distance in the hierarchy from a right one."""

from typing import Any

import numpy as np

from ..hierarchy.hierarchy import Hierarchy
from ..hierarchy.matrices import as_indicators, as_matrix, in_order, paired, true_cells
from ..hierarchy.rules import LabelRules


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
    from .distances import nearest_costs

    truth, predicted = (side.cpu() for side in paired(truth, predicted, as_indicators, hierarchy))
    rows, width = truth.shape
    if hasattr(agreement, "to_frame"):
        agreement = in_order(agreement.to_frame().T, hierarchy)
    weights = np.ones(width) if agreement is None else as_matrix(agreement, "agreement").cpu().numpy().ravel()
    if len(weights) != width or not ((weights >= 0) & (weights <= 1)).all():
        raise ValueError(f"agreement must hold {width} numbers from 0 to 1, one for each label")
    true_rows, true_labels = true = np.divmod(true_cells(truth).numpy(), width)
    given_rows, given_labels = given = np.divmod(true_cells(predicted).numpy(), width)
    true_costs, given_costs = nearest_costs(hierarchy, true, given, rows)
    if rules is not None:
        given_costs[rules.broken(predicted, hierarchy).numpy()[given_rows, given_labels]] = 1

    cost = np.bincount(true_rows, true_costs * weights[true_labels], rows).astype(float)
    cost += np.bincount(given_rows, given_costs * weights[given_labels], rows)
    union = np.bincount(true_rows, minlength=rows)
    union = union + np.bincount(given_rows, ~truth.numpy()[given_rows, given_labels], rows)
    return float(np.mean(np.maximum(1 - cost / np.maximum(union, 1), 0) ** alpha)) if rows else np.nan
