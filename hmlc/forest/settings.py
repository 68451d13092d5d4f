"""What the forest's parameters may be, and the presets."""

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

from ..decisions import LabelRules

MAX_TREES = 100_000
BLENDED = ("min_samples_leaf", "splitter", "projections")
_OUT_OF_BAG = ("oob", "kernel", "calibrate", "thresholds", "precision")

PRESETS: dict[str, dict[str, Any]] = {
    "paper": {"n_estimators": 100, "max_features": 0.1, "w0": 1.0},
    "accurate": {
        "n_estimators": 384,
        "max_features": "sqrt",
        "min_samples_leaf": (1, 6),
        "splitter": ("best", "random"),
        "projections": (False, True),
        "max_megabytes": 192,
        "kernel": True,
        "calibrate": True,
        "thresholds": "global",
    },
}


def _whole(value: Any, least: int, most: float = math.inf) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and least <= int(value) <= most


def _fraction(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, Integral) and 0 < float(value) <= 1


_ALLOWED: dict[str, tuple[Callable[[Any], bool], str]] = {
    "n_estimators": (lambda v: _whole(v, 1, MAX_TREES), f"a whole number from 1 to {MAX_TREES:,}"),
    "max_features": (
        lambda v: v in (None, "sqrt", "log2") or _whole(v, 1) or _fraction(v),
        'a fraction, a number of columns, "sqrt", "log2" or None for all',
    ),
    "min_samples_leaf": (lambda v: _whole(v, 1, 1 << 30), "a whole number, 1 or more"),
    "max_depth": (lambda v: v is None or _whole(v, 1), "None or a whole number, 1 or more"),
    "bootstrap": (lambda v: v in (True, False), "True or False"),
    "splitter": (lambda v: v in ("best", "random"), '"best" or "random"'),
    "f_test": (lambda v: v in (None, 1) or _fraction(v), "None or a significance level such as 0.05"),
    "oob": (lambda v: v in (True, False), "True or False"),
    "projections": (lambda v: v in (True, False), "True or False"),
    "max_megabytes": (
        lambda v: v is None or (isinstance(v, Real) and 0 < float(v) < math.inf),
        "None or a positive number",
    ),
    "kernel": (lambda v: v in (True, False), "True or False"),
    "precision": (lambda v: v in (None, 1) or _fraction(v), "None or a share such as 0.8"),
    "calibrate": (lambda v: v in (True, False), "True or False"),
    "thresholds": (lambda v: v in (None, "global", "per_label"), 'None, "global" or "per_label"'),
    "rules": (lambda v: v is None or isinstance(v, LabelRules), "None or a LabelRules"),
    "random_state": (lambda v: v is None or _whole(v, 0, 2**64 - 1), "None or a whole number, 0 or more"),
}


def choices(value: Any) -> list[Any]:
    """List the values of a parameter that can be blended."""
    return list(dict.fromkeys(value)) if isinstance(value, list | tuple) and value else [value]


def check_settings(forest: Any) -> None:
    """Raise `ValueError` unless a forest's parameters are allowed, alone and together."""
    for name, (allowed, wanted) in _ALLOWED.items():
        value = getattr(forest, name)
        if not all(map(allowed, choices(value) if name in BLENDED else [value])):
            raise ValueError(f"{name} must be {wanted}, got {value!r}")
        judged = value if name in _OUT_OF_BAG else len(choices(value)) > 1
        if judged and not forest.bootstrap:
            raise ValueError(f"{name}={value!r} needs rows that are out of bag: set bootstrap=True")
    if forest.rules is not None:
        forest.rules.check(forest.hierarchy)


def columns_tried(max_features: float | str | None, width: int) -> int:
    """Return how many of `width` columns a node tries."""
    if max_features is None:
        return width
    if isinstance(max_features, str):
        return math.isqrt(width) if max_features == "sqrt" else width.bit_length()
    return min(int(max_features), width) if _whole(max_features, 1) else max(int(max_features * width), 1)
