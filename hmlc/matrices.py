"""Truth, scores and predictions as (N, L) tensors. DataFrames are matched by name, not by position."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pcanet_torch.model import as_tensor

from .hierarchy import Hierarchy
from .labels import frame_columns


def as_matrix(values: Any, name: str) -> Tensor:
    """A tensor, array or sparse matrix as a dense (N, L) tensor. A vector is one label."""
    matrix = as_tensor(values.toarray() if hasattr(values, "toarray") else values).to_dense()
    if matrix.ndim not in (1, 2):
        raise ValueError(f"{name} must have the shape (rows, labels), got {tuple(matrix.shape)}")
    return matrix[:, None] if matrix.ndim == 1 else matrix


def as_scores(values: Any) -> Tensor:
    """`as_matrix` for scores, as floats."""
    matrix = as_matrix(values, "scores")
    return matrix if matrix.is_floating_point() else matrix.double()


def as_indicators(values: Any, name: str = "predicted") -> Tensor:
    """`as_matrix` for zeros and ones, as bool."""
    matrix = as_matrix(values, name)
    indicators = matrix.bool()
    if matrix is not indicators and not torch.equal(matrix, indicators.to(matrix.dtype)):
        raise ValueError(f"{name} must hold only 0 and 1; the truth comes first, then the prediction")
    return indicators


def paired(
    truth: Any, other: Any, convert: Callable[[Any], Tensor] = as_scores, hierarchy: Hierarchy | None = None
) -> tuple[Tensor, Tensor]:
    """The truth as bool and `convert(other)`, of one shape and on one device.

    Named columns come in the order of the `hierarchy`, or else in that of `other`.
    """
    if hierarchy is not None:
        truth, other = in_order(truth, hierarchy), in_order(other, hierarchy)
    truth, other = as_indicators(_matched(truth, other, hierarchy), "truth"), convert(other)
    if truth.shape != other.shape:
        raise ValueError(f"truth has the shape {tuple(truth.shape)} but the prediction {tuple(other.shape)}")
    if hierarchy is not None:
        check_width(other, hierarchy)
    device = truth.device if other.is_cpu else other.device
    return truth.to(device), other.to(device)


def in_order(values: Any, hierarchy: Hierarchy) -> Any:
    """A DataFrame with its columns in the order of `hierarchy.names`. What needs no change is returned."""
    labels = frame_columns(hierarchy, values)
    if labels is None or labels == list(range(len(hierarchy))):
        return values
    if missing := set(range(len(hierarchy))).difference(labels):
        raise ValueError(f"the DataFrame has no column for the label {hierarchy.names[min(missing)]!r}")
    return values[[name for _, name in sorted(zip(labels, values.columns, strict=True))]]


def check_width(matrix: Tensor, hierarchy: Hierarchy) -> None:
    if matrix.ndim != 2 or matrix.shape[1] != len(hierarchy):
        raise ValueError(
            f"expected the shape (rows, {len(hierarchy)}), a column a label, got {tuple(matrix.shape)}"
        )


def has_nan(scores: Tensor) -> bool:
    return scores.numel() > 0 and math.isnan(scores.max())


def refuse_nan(scores: Tensor) -> None:
    if has_nan(scores):
        raise ValueError("the scores hold NaN; leave out the rows that have no prediction")


def true_cells(indicators: Tensor) -> Tensor:
    """The flat positions of the True cells. On the CPU NumPy finds them faster than torch."""
    flat = indicators.reshape(-1)
    return torch.from_numpy(flat.numpy().nonzero()[0]) if flat.is_cpu else flat.nonzero()[:, 0]


def _matched(truth: Any, other: Any, hierarchy: Hierarchy | None) -> Any:
    """Of two DataFrames, the truth with its rows and columns in the order of the other's."""
    if hasattr(truth, "iloc") and hasattr(other, "iloc") and not truth.index.equals(other.index):
        own, wanted = list(truth.index), list(other.index)
        if _is_permutation(own, wanted) and not _is_count(own) and not _is_count(wanted):
            truth = truth.loc[other.index]
    if not (hasattr(truth, "columns") and hasattr(other, "columns")):
        return truth
    own, wanted = list(truth.columns), list(other.columns)
    if _is_permutation(own, wanted):
        return truth[wanted]
    if own == wanted or hierarchy is not None or _is_count(own) or _is_count(wanted):
        return truth
    odd = min(set(own) ^ set(wanted) or (name for name in own if own.count(name) > 1), key=str, default="")
    raise ValueError(
        f"the truth and the prediction must name the same columns once each, but differ in {odd!r}: "
        "rename them, or pass .to_numpy() to match them by position"
    )


def _is_permutation(names: list[Any], others: list[Any]) -> bool:
    return len(names) == len(others) == len(set(names)) and set(names) == set(others)


def _is_count(names: list[Any]) -> bool:
    """Whether these are the numbers that pandas gives to what has no names."""
    return names == list(range(len(names)))
