"""From a DataFrame to numbers: columns are matched by name, categories by value, and times become seconds."""

import re
import warnings
from collections.abc import Sequence
from numbers import Number
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pcanet_torch._core import ranks
from pcanet_torch._core.arrays import Array
from pcanet_torch._core.progress import first_few

from .coded_data import MAX_CATEGORIES

if TYPE_CHECKING:
    from pandas import DataFrame, Series
    from scipy.sparse import spmatrix

_NUMBER = re.compile(r"\s*[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?\s*")
_FEW_NUMBERS = 10
_MUCH_UNKNOWN = 0.2

Categories = Sequence[Sequence[str] | None]


class Schema(NamedTuple):
    """What is known of the columns of X. Each field is None or has an entry for every column.

    Attributes:
        names: The columns' names.
        categories: The values of a nominal column in the order of their codes, or None for another column.
        times: Whether a column holds points in time, as seconds since 1970 in UTC.
    """

    names: Sequence[str] | None = None
    categories: Categories | None = None
    times: Sequence[bool] | None = None

    def checked(self, width: int) -> "Schema":
        """Return a copy in tuples, or raise `ValueError` unless this describes `width` columns."""
        for argument, given in zip(("feature_names", "categories", "times"), self, strict=True):
            if given is not None and len(given) != width:
                raise ValueError(f"{argument} has {len(given):,} entries, but X has {width:,} columns")
        names, categories, times = self
        if categories is not None:
            categories = tuple(None if values is None else tuple(map(_text, values)) for values in categories)
        return Schema(
            None if names is None else tuple(map(str, names)),
            categories,
            tuple(map(bool, times)) if times is not None and any(times) else None,
        )

    def has_numbered_categories(self) -> bool:
        """Return whether a nominal column has values that could be taken for its codes."""
        return any(_NUMBER.fullmatch(value) for values in self.categories or () for value in values or ())


def is_frame(X: object) -> bool:
    """Return whether X is a pandas DataFrame, without importing pandas."""
    return hasattr(X, "iloc") and hasattr(X, "columns")


def schema_of(frame: "DataFrame", given: Schema) -> Schema:
    """Fill in what is not `given` from a DataFrame, or from its columns of the given names."""
    frame = _by_name(frame, given.names)
    columns = list(frame.infer_objects().items())
    times = [_is_time(column) for _, column in columns] if given.times is None else given.times
    names, categories = [str(name) for name, _ in columns], given.categories
    if categories is None:
        shares = ranks.gather([_values_of(str(name), column) for name, column in columns])
        categories = list(map(_joined, names, zip(*shares, strict=True)))
    return Schema(names, categories, times)


def frame_values(frame: "DataFrame", schema: Schema) -> "Array | spmatrix":
    """Return the schema's columns as numbers, in float64 unless float32 holds all of their types."""
    frame = _by_name(frame, schema.names)
    _, categories, times = schema.checked(frame.shape[1])
    sparse = all(_text(getattr(dtype, "fill_value", None)) in ("0", "False") for dtype in frame.dtypes)
    if sparse and frame.shape[1] and all(known is None for known in categories or ()):
        return frame.sparse.to_coo()
    narrow = all(isinstance(dtype, np.dtype) and np.can_cast(dtype, np.float32) for dtype in frame.dtypes)
    values = np.empty(frame.shape[::-1], np.float32 if narrow else np.float64)
    for index, (name, column) in enumerate(frame.infer_objects().items()):
        if categories and (known := categories[index]) is not None:
            values[index] = _codes(str(name), column, known)
        elif times and times[index]:
            values[index] = _seconds(str(name), column)
        elif column.dtype.kind == "m":
            values[index] = column.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
        elif _is_numeric(column):
            values[index] = column.to_numpy(values.dtype, na_value=np.nan)
        elif column.isna().all():
            values[index] = np.nan
        else:
            raise TypeError(f"column {name!r} of X is not numeric, but it was when the forest was fitted")
    return values.T


def _values_of(name: str, column: "Series") -> set[str] | None:
    """Return the values of a nominal column, or None for numbers, times and durations."""
    if _is_numeric(column) or _is_time(column) or column.dtype.kind == "m":
        return None
    values = {_text(value) for value in column.dropna().unique()}
    words = sorted(value for value in values if not _NUMBER.fullmatch(value))
    if column.dtype.name != "category" and len(values) - len(words) > max(_FEW_NUMBERS, 10 * len(words)):
        raise TypeError(
            f"column {name!r} of X holds numbers as text{f' beside {words[0]!r}' if words else ''}: "
            'use pandas.to_numeric(column, errors="coerce"), or astype("category") if they are codes'
        )
    return values


def _joined(name: str, shares: Sequence[set[str] | None]) -> list[str] | None:
    """Sort the values that all ranks have found in a column."""
    if all(share is None for share in shares):
        return None
    values = sorted({value for share in shares for value in share or ()})
    if len(values) > MAX_CATEGORIES:
        raise ValueError(
            f"column {name!r} of X has {len(values):,} different values, past "
            f"the limit of {MAX_CATEGORIES:,} for a nominal column: drop it, or make it numeric"
        )
    return values


def _codes(name: str, column: "Series", known: Sequence[str]) -> Array:
    """Find each value among the `known` ones: as it is, or else in any case and spacing. Others are NaN."""
    which, distinct = column.factorize()
    if column.dtype.kind in "uif" and len(distinct) and known and not any(map(_NUMBER.fullmatch, known)):
        raise TypeError(f"column {name!r} of X holds numbers, but its values should be text")
    codes: dict[str, float] = {}
    for code, value in enumerate(known):
        codes[_folded(value)] = np.nan if _folded(value) in codes else code
    exact, texts = {value: code for code, value in enumerate(known)}, list(map(_text, distinct))
    found = np.array([exact.get(text, codes.get(_folded(text), np.nan)) for text in texts] + [np.nan])
    unknown = np.isnan(found[:-1]) & np.array([bool(text.strip()) for text in texts], bool)
    present = which[which >= 0]
    if known and (rows := int(unknown[present].sum())) > _MUCH_UNKNOWN * len(present):
        strangers = first_few([repr(texts[index]) for index in np.flatnonzero(unknown)])
        warnings.warn(
            f"column {name!r} of X has unknown values in {rows:,} of {len(column):,} rows, which are read "
            f"as missing: {strangers}. The forest knows {first_few(list(map(repr, known)))}",
            stacklevel=2,
        )
    return found[which]


def _seconds(name: str, column: "Series") -> Array:
    """Return times as seconds since 1970. Those without a time zone are read as UTC."""
    import pandas

    if not _is_time(column) and not column.isna().all():
        raise TypeError(f"column {name!r} of X should hold times, as it did in fit: use pandas.to_datetime")
    if isinstance(column.dtype, pandas.PeriodDtype):
        column = column.dt.to_timestamp()
    elapsed = pandas.to_datetime(column, utc=True) - pandas.Timestamp(0, unit="s", tz="UTC")
    return elapsed.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)


def _text(value: object) -> str:
    """Write a category as text. A column of whole numbers turns into floats once a value is missing."""
    return str(int(value) if isinstance(value, float | np.floating) and float(value).is_integer() else value)


def _folded(text: str) -> str:
    """Drop what people vary in typing one value: case, spacing, and ".0" after a whole number."""
    return re.sub(r"^(-?\d+)\.0*$", r"\1", " ".join(text.split()).casefold())


def _is_time(column: "Series") -> bool:
    from pandas.api.types import infer_dtype

    return infer_dtype(column) in ("datetime64", "datetime", "date", "period")


def _is_numeric(column: "Series") -> bool:
    if column.dtype != object:
        return column.dtype.kind in "buif"
    present = column.dropna()
    return len(present) > 0 and all(isinstance(value, Number | np.bool_) for value in present)


def _by_name(frame: "DataFrame", names: Sequence[str] | None) -> "DataFrame":
    """Return the columns of these `names`, in their order."""
    given = [str(name) for name in frame.columns]
    if names is not None and list(names) != given:
        places = {name: index for index, name in enumerate(given)}
        if len(places) < len(given) or len(set(names)) < len(names):
            raise ValueError("the columns of X cannot be matched by name, because some share a name")
        if absent := [name for name in names if name not in places]:
            raise ValueError(f"X lacks the column {absent[0]!r}, which the forest was fitted on")
        frame = frame.iloc[:, [places[name] for name in names]]
    return frame
