"""Truth, scores and predictions as (N, L) tensors. DataFrames are matched by name where they can be."""

import math
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from pcanet_torch._core.arrays import as_tensor

from .hierarchy import Hierarchy

T = TypeVar("T")


def as_matrix(values: Any, name: str) -> Tensor:
    """Return a tensor, array or sparse matrix as a dense (N, L) tensor. A vector is one label."""
    if not isinstance(values, Tensor):
        values = as_tensor(values.toarray() if hasattr(values, "toarray") else values)
    matrix = values if values.layout == torch.strided else values.to_dense()
    if matrix.ndim not in (1, 2):
        raise ValueError(f"{name} must have the shape (rows, labels), got {tuple(matrix.shape)}")
    return matrix[:, None] if matrix.ndim == 1 else matrix


def label_matrix(values: Any, hierarchy: Hierarchy) -> Tensor:
    """Return `as_matrix` of values that have a column for each label, in the hierarchy's order."""
    check_width(matrix := as_matrix(in_order(values, hierarchy), "scores"), hierarchy)
    return matrix


def as_scores(values: Any) -> Tensor:
    """Return `as_matrix` of scores, as floats."""
    matrix = as_matrix(values, "scores").detach()
    return matrix if matrix.is_floating_point() else matrix.double()


def as_indicators(values: Any, name: str = "predicted") -> Tensor:
    """Return `as_matrix` of zeros and ones, as bool."""
    matrix = as_matrix(values, name)
    indicators = matrix.bool()
    if matrix is not indicators and not torch.equal(matrix, indicators.to(matrix.dtype)):
        raise ValueError(f"{name} must hold only 0 and 1; the truth comes first, then the prediction")
    return indicators


def paired(
    truth: Any, other: Any, convert: Callable[[Any], Tensor] = as_scores, hierarchy: Hierarchy | None = None
) -> tuple[Tensor, Tensor]:
    """Return the truth as bool and `convert(other)`, of one shape and on one device.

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


def rows_like(values: T, like: object, name: str = "Y", like_name: str = "X") -> T:
    """Return `values` with its rows in the order of those of `like`: the one rule for pairing rows.

    Two pandas objects whose indexes hold the same names are paired by name. Anything else is paired by
    position, unless that would set a name which both have against another.

    Args:
        values: Labels, weights or anything else with a row for each row of `like`.
        like: What sets the order.
        name, like_name: What messages call them.
    """
    frame: Any = values
    other: Any = like
    if not (hasattr(frame, "iloc") and hasattr(other, "iloc")):
        return values
    if len(frame) != len(other) or frame.index.equals(other.index):
        return values
    own, wanted = list(frame.index), list(other.index)
    numbered = _is_count(own) or _is_count(wanted)
    by_position = "pass .to_numpy() to pair the rows by position"
    if _is_permutation(own, wanted):
        if numbered:  # it may be the index that was shuffled, or a fresh one
            message = f"the rows of {name} and {like_name} are paired by index, which runs in another order"
            warnings.warn(f"{message}; if one index is new, {by_position}", stacklevel=2)
        return frame.iloc[frame.index.get_indexer(other.index)]
    if not numbered and (row := _first_clash(own, wanted)) is not None:
        raise ValueError(
            f"row {row} of {name} is {own[row]!r} but that of {like_name} is {wanted[row]!r}: give both "
            f"the same index, with each name once, or {by_position}"
        )
    return values


def in_order(values: Any, hierarchy: Hierarchy) -> Any:
    """Return a DataFrame with its columns in the order of the labels, unless none is out of place."""
    names = list(getattr(values, "columns", ()))
    labels = [hierarchy.index(name) if name in hierarchy else None for name in names]
    if all(label in (column, None) for column, label in enumerate(labels)):
        return values
    if missing := set(range(len(hierarchy))).difference(labels):
        raise ValueError(f"the DataFrame has no column for the label {hierarchy.names[min(missing)]!r}")
    if len(names) > len(hierarchy):
        raise ValueError(f"the DataFrame has {len(names)} columns for {len(hierarchy)} labels: keep one each")
    return values[[name for _, name in sorted(zip(labels, names, strict=True))]]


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
    """Return the flat positions of the True cells. On the CPU NumPy finds them faster than torch."""
    flat = indicators.reshape(-1)
    return torch.from_numpy(flat.numpy().nonzero()[0]) if flat.is_cpu else flat.nonzero()[:, 0]


def _matched(truth: Any, other: Any, hierarchy: Hierarchy | None) -> Any:
    """Return, of two DataFrames, the truth with its rows and columns in the order of the other's."""
    truth = rows_like(truth, other, "the truth", "the prediction")
    if not (hasattr(truth, "columns") and hasattr(other, "columns")):
        return truth
    own, wanted = list(truth.columns), list(other.columns)
    if _is_permutation(own, wanted):
        return truth[wanted]
    if hierarchy is None and not _is_count(own) and not _is_count(wanted):
        own, wanted = ([str(name).rpartition("/")[2].casefold() for name in side] for side in (own, wanted))
        if (at := _first_clash(own, wanted)) is not None:
            raise ValueError(
                f"the truth has the column {own[at]!r} where the prediction has {wanted[at]!r}: give both "
                "the same names, once each, or pass .to_numpy() to match them by position"
            )
    return truth


def _first_clash(names: list[Any], others: list[Any]) -> int | None:
    """Return the first place at which a name that both lists hold stands against another."""
    shared, pairs = set(names) & set(others), enumerate(zip(names, others, strict=False))
    return next((at for at, pair in pairs if pair[0] != pair[1] and not shared.isdisjoint(pair)), None)


def _is_permutation(names: list[Any], others: list[Any]) -> bool:
    return len(names) == len(others) == len(set(names)) and set(names) == set(others)


def _is_count(names: list[Any]) -> bool:
    """Return whether these are the numbers that pandas gives to what has no names."""
    return names == list(range(len(names)))
