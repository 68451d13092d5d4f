"""From the labels, weights and folds that a user passes to one value for each row of all ranks."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._core import ranks
from .._core.arrays import Array, ArrayLike

ClassWeight = Mapping[Any, float] | str | None

_MOST_FRACTIONAL_CLASSES = 10
_MOST_LONE_CLASSES = 1000


def encode(name: str, values: ArrayLike, rows: int) -> tuple[Array, Tensor]:
    """Return the sorted distinct values of all ranks, and every row's place among them."""
    distinct, codes = np.unique(_of_all_ranks(name, values, rows), return_inverse=True)
    return np.array(distinct.tolist()), torch.from_numpy(codes)  # of the type that a saved model gives back


def refuse_measurements(classes: Array, rows: int) -> None:
    """Raise if the sorted labels are a regression target: many fractions, or scattered numbers seen once."""
    if classes.dtype.kind not in "iuf" or len(classes) <= _MOST_FRACTIONAL_CLASSES:
        return
    consecutive = classes[-1] - classes[0] + 1 == len(classes)
    if (classes % 1).any() or (len(classes) > max(_MOST_LONE_CLASSES, rows / 2) and not consecutive):
        raise ValueError(
            f"labels has {len(classes):,} distinct numbers in {rows:,} rows, such as {classes[1]:g}: that is "
            "a continuous target for regression, and an SVM classifies. "
            "Bin the values, or pass them as strings if each is a class"
        )


def row_weights(
    sample_weight: ArrayLike | None, class_weight: ClassWeight, classes: Array, codes: Tensor, rows: int
) -> Tensor | None:
    """Return each row's own weight times its class's, or None if neither is given."""
    if sample_weight is None and class_weight is None:
        return None
    weights = torch.ones_like(codes, dtype=torch.float64)
    if sample_weight is not None:
        given = _of_all_ranks("sample_weight", sample_weight, rows)
        if given.dtype.kind == "U" or (given < 0).any():
            raise ValueError("sample_weight must be numbers of 0 or more. Fold numbers go in folds=")
        weights = torch.from_numpy(given.astype(np.float64))
    if class_weight == "balanced":
        totals = codes.bincount(weights)
        weights = weights * (totals.sum() / totals.count_nonzero() / totals).nan_to_num(0, 0)[codes]
    elif isinstance(class_weight, Mapping):
        weights = weights * weights.new_tensor(weights_of_classes(class_weight, classes))[codes]
    if not weights.any():
        raise ValueError("every row has a weight of zero: check sample_weight and class_weight")
    return weights


def weights_of_classes(class_weight: Mapping[Any, float], classes: Array) -> list[float]:
    """Return the weight of each of `classes`, which is 1 for those that `class_weight` lacks."""
    labels = classes.tolist()
    strangers = class_weight.keys() - set(labels)
    if strangers and set(labels) - class_weight.keys():  # a fold may lack a class, but then none is left over
        raise ValueError(
            f"class_weight names {min(strangers, key=str)!r}, which is no label. They look like {labels[0]!r}"
        )
    return [class_weight.get(label, 1.0) for label in labels]


def fold_numbers(folds: ArrayLike, rows: int) -> Tensor:
    """Return each row's fold counted from 1, and 0 for the rows whose fold is negative."""
    names, codes = encode("folds", folds, rows)
    if names.dtype.kind == "U":
        raise ValueError("folds must be numbers, not strings")
    return (codes + 1 - int((names < 0).sum())).clamp(min=0)


def signed_targets(
    classes: int, codes: Tensor, weights: Tensor | None, fold: Tensor | None, mine: slice
) -> Tensor:
    """Return the targets of the rows `mine` for each class, then the same without each fold in turn."""
    # Two classes pose one problem, with the signs exchanged.
    solved = torch.arange(1 if classes == 2 else 0, classes, device="cpu")
    targets = (codes[mine] == solved[:, None]).char().mul_(2).sub_(1)
    if weights is not None:
        targets = targets * (weights[mine] / weights.mean()).sqrt()
    if fold is None:
        return targets
    return torch.cat([targets, *(targets * (fold[mine] != 1 + left) for left in range(int(fold.max())))])


def _of_all_ranks(name: str, values: ArrayLike, rows: int) -> Array:
    """Return every rank's `values`, having checked that this one has a number or a string for each row."""
    array = values.numpy(force=True) if isinstance(values, Tensor) else np.asarray(values)
    if array.dtype.kind not in "biuf" and array.ndim == 1:
        listed = list(values)  # NumPy would turn NaN or a number among strings into a string
        mixed = len({isinstance(value, str) for value in listed}) > 1
        array = np.array(listed, dtype=object if mixed else None)
    if array.shape != (rows,):
        raise ValueError(f"{name} must hold one value for each of the {rows} rows, got shape {array.shape}")
    if array.dtype.kind not in "biufU" or (array.dtype.kind == "f" and not np.isfinite(array).all()):
        raise ValueError(f"{name} must be all numbers or all strings, with none missing")
    return np.concatenate([part for part in ranks.gather(array) if len(part)] or [array])
