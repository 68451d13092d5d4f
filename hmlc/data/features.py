"""Which columns are features, of what kind, and the matrix that they make."""

import math
import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pcanet_torch._core.progress import first_few
from pcanet_torch._core.threads import parallel_map
from pcanet_torch._io.tables import clean_name, spelling_key, suggestion

from .columns import MISSING, Column, Sheet, Target
from .values import date_formats, is_missing, needs_float64, read_numbers, read_times

MAX_CATEGORIES = 1024  # as many as a forest takes

_ID_NAME = re.compile(r"(?i:(.*[\s_.-])?(id|uuid)|index|key|row ?(number)?)|.*[a-z]I[dD]")
_PANDAS_INDEX = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_0__")
_QUANTITY = re.compile(r"[-+(]?[$€£]?\d[\d, ]*(\.[\d,]+)?\s?([%$€£)-]|[^\W\d]{1,4})?")
_FEW = 10  # so few distinct values may be categories, however few the rows
_WIDE = 1000  # columns from which sparse rows stay sparse
_LARGEST = float(np.finfo(np.float32).max)


class Feature(NamedTuple):
    """A column of X. `categories` is None for numbers. `time` is None unless they are seconds since 1970.

    It is then the `strptime` format of the dates in the training file, or "" if they were not text.
    """

    name: str
    categories: tuple[str, ...] | None = None
    time: str | None = None


def fold(word: str) -> str:
    """Return a word's `spelling_key`, in which a whole number has no ".0" either."""
    return re.sub(r"^(\d+)\.0$", r"\1", spelling_key(word))


def is_id_name(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(name) or _PANDAS_INDEX.fullmatch(name))


def is_id(column: Column, height: int) -> bool:
    """Tell whether a column only names or numbers its rows."""
    values, words = column.values, column.words
    if column.kind in ("key", "time", "labels") or (words is None and (np.modf(values[:100])[0] > 0).any()):
        return column.kind == "key"
    if is_id_name(column.name):
        numbered = _PANDAS_INDEX.fullmatch(column.name) and (words or ["0"])[0].isdigit()
        return bool(numbered) or 2 * len(np.unique(values)) > height
    if not len(values) == height >= 2 * _FEW:
        return False
    if words is None:  # A run of years or of times is a measurement.
        low = values.min()
        run = values.max() - low + 1 == height and low < 1e6 and not 1500 < low < 2100
        return bool(run) and np.array_equal(np.sort(values), low + np.arange(height))
    if len(words) < height or len(np.unique(values)) < height:
        return False
    return not (" " in "".join(words[:50]) or date_formats(words) or _are_numbers(words[:50], "."))


def describe(sheet: Sheet, column: Column, categorical: bool) -> Feature | str:
    """Return what kind of feature a column is, or why it is none."""
    if categorical or column.kind == "nominal":
        return Feature(column.name, ())
    if column.kind in ("key", "text", "labels"):
        return "text"
    if column.kind != "numeric" and column.missing().all():
        return "empty"
    if column.words is None:
        return Feature(column.name, time="" if column.kind == "time" else None)
    if date_formats(words := column.words):
        return Feature(column.name, time=_date_format(sheet, column, None))
    if _are_numbers(words, sheet.point):
        return Feature(column.name)
    distinct = len(set(map(fold, words[: 4 * MAX_CATEGORIES])))
    if distinct > MAX_CATEGORIES or distinct > max(_FEW, (~column.missing()).sum() / 2):
        return "text"
    return Feature(column.name, ())


def _are_numbers(words: Sequence[str], point: str) -> bool:
    """Tell whether a column is meant to be numbers, so that any other word in it is a mistake."""
    words = [word for word in words[:1000] if not is_missing(word)]
    others = [words[place] for place in read_numbers(words, point)[1]]
    quantities = [word for word in words if _QUANTITY.fullmatch(word)]
    measured = 2 * len(quantities) > len(words) and re.search(r"\d[.,]\d|[%$€£]", "\n".join(quantities))
    # "2, 3, 4, 5more" are categories.
    least = _FEW if any(word[0].isdigit() for word in others) else max(2, len(others))
    return bool(not others or measured or (len(others) <= _FEW and len(words) - len(others) > least))


def _date_format(sheet: Sheet, column: Column, preferred: str | None) -> str | None:
    """Return the format of a column of dates, or None if it holds something else."""
    words = column.words or []
    formats = date_formats(words)
    if len(formats) > 1:
        readings = {form: read_times(words, form) for form in formats}
        fewest = min(len(faults) for _, faults in readings.values())
        formats = [form for form in formats if len(readings[form][1]) == fewest]
        first, last = readings[formats[0]][0], readings[formats[-1]][0]
        if preferred not in formats and (differ := np.abs(first - last) > 0).any():
            cause = f"in {words[differ.argmax()]!r} the day or the month may come first; write 2024-01-31"
            raise sheet.fault(column, differ[column.values], cause)
    return preferred if preferred in formats else next(iter(formats), None)


def with_categories(feature: Feature, sheets: Sequence[Sheet], columns: Sequence[Column]) -> Feature:
    """Give a nominal feature the values that any of the files declares or holds."""
    values: list[str] = []
    for sheet, column in zip(sheets, columns, strict=True):
        own = list(column.declared)
        if column.kind != "nominal":
            words = sorted({clean_name(word) for word in column.as_text(sheet.height)[1]} - set(MISSING))
            # Single letters often differ by their case alone.
            spellings = {fold(word) if len(word) > 1 else word: word for word in words[::-1]}
            own = sorted(spellings.values(), key=str.casefold)
        if values:
            own = [word for word, code in zip(own, _codes(own, values), strict=True) if math.isnan(code)]
        values += own
    if len(values) > MAX_CATEGORIES:
        raise ValueError(
            f"{sheets[0].path}: {feature.name!r} has {len(values):,} different values, past the limit "
            f"of {MAX_CATEGORIES:,} for categories; leave it out with --drop"
        )
    return feature._replace(categories=tuple(values))


def _codes(own: Sequence[str], known: Sequence[str]) -> list[float]:
    """Return each own value's place in `known`, or NaN. One that is only typed differently is found too."""
    exact = {value: code for code, value in enumerate(known)}
    if all(value in exact or value in MISSING for value in own):
        return [exact.get(value, math.nan) for value in own]
    met = set(own)
    folded = {fold(value): exact[value] for value in sorted(exact) if len(value) > 1 or value not in met}
    return [exact[value] if value in exact else folded.get(fold(value), math.nan) for value in own]


def match(sheet: Sheet, names: Sequence[str], target: Target | None) -> list[Column]:
    """Return the columns, other than labels and keys, that have these names in any case or spacing."""
    wanted = set(names)
    labels = set(target.columns if target else ()) - wanted
    usable = [c for c in sheet.columns if c.name not in labels and c.kind not in ("key", "labels")]
    found = [column for column in usable if column.name in wanted]
    if [column.name for column in found] == list(names):  # this alone tells namesakes apart
        return found
    pairs = zip(names, map(replace(sheet, columns=usable).find, names), strict=True)
    own = {name: c for name, c in pairs if c and (c.name == name or c.name not in wanted)}
    if absent := [name for name in names if name not in own]:
        hint = suggestion(absent[0], {column.name for column in usable} - wanted)
        cause = f"there is no {sheet.noun} {first_few(list(map(repr, absent)))}, which the training data has"
        raise ValueError(f"{sheet.path}: {cause}{hint}")
    return [own[name] for name in names]


def numbers_of(sheet: Sheet, column: Column, feature: Feature) -> Column:
    """Return a column as the numbers or codes of a feature."""
    if column.kind == ("nominal" if feature.categories is None else "numeric"):
        where = sheet.declaration(column)
        raise ValueError(f"{where}: {column.name!r} is {column.kind} here but not in the training data")
    if feature.categories is not None:
        return _category_codes(sheet, column, feature.categories)
    values, form = column.values, None
    if column.words is not None:
        form = _date_format(sheet, column, feature.time)
        words = column.words
        meanings, faults = read_times(words, form) if form else read_numbers(words, sheet.point)
        way_out = "" if form or sheet.relation else ", or name the column in --categorical or --drop"
        sheet.check(column, {place: cause + way_out for place, cause in faults.items()})
        values = meanings[values]
    if feature.time is not None and not form and column.kind != "time" and not np.isnan(values).all():
        raise sheet.fault(column, ~np.isnan(values), "the training data has dates here, not numbers")
    if len(values) and np.fmax.reduce(np.abs(values)) > _LARGEST:
        cause = "a number is infinite or too large for float32; scale it, or write ? for a missing value"
        raise sheet.fault(column, np.abs(values) > _LARGEST, cause)
    return Column(feature.name, values, rows=column.rows)


def _category_codes(sheet: Sheet, column: Column, categories: tuple[str, ...]) -> Column:
    if column.words is None:
        codes, words = column.as_text(sheet.height)
        column = replace(column, values=codes, words=words, rows=None)
    words = column.words or []
    meanings = np.array(_codes(words, categories), np.float32)
    new = np.isnan(meanings) & np.array([not is_missing(word) for word in words], bool)
    if new.any() and 5 * new[column.values].sum() > sheet.height:
        listed = first_few([repr(words[place]) for place in np.unique(column.values[new[column.values]])])
        cause = f"values of {column.name!r} that training lacked are read as missing"
        warnings.warn(f"{sheet.path}: {cause}: {listed}", stacklevel=2)
    # An omitted value is the file's first, whose code is not 0 if the files' orders differ.
    column = column.dense(sheet.height) if meanings[0] else column
    return Column(column.name, meanings[column.values], rows=column.rows)


def refuse_totals(sheet: Sheet, columns: Sequence[Column], features: Sequence[Feature]) -> None:
    """Raise if a table's last row has a gap in its text, and holds the sums of the numbers above."""
    if sheet.relation is not None or sheet.height < 4:
        return
    if not any(c.words and c.words[c.values[-1]].casefold() in ("", "total") for c in sheet.columns):
        return
    numbers = [c.values for c, feature in zip(columns, features, strict=True) if feature == Feature(c.name)]
    sums = [(values[-1], np.nansum(values[:-1], dtype=float)) for values in numbers if abs(values[-1]) > 1]
    if sums and all(math.isclose(last, total, rel_tol=1e-6) for last, total in sums):
        raise ValueError(f"{sheet.where(sheet.height - 1)}: this row holds the others' totals; delete it")


def feature_matrix(parts: Sequence[Sequence[Column]], heights: Sequence[int], float64: bool) -> Tensor:
    """Stack each file's columns. The result is float32 unless that would blur a column, or `float64`."""
    float64 = float64 or any(needs_float64(column.values) for columns in parts for column in columns)
    dtype, shape = np.float64 if float64 else np.float32, (sum(heights), len(parts[0]))
    if shape[1] > _WIDE and any(column.rows is not None for columns in parts for column in columns):
        return _sparse_matrix(parts, heights, dtype)
    X, step = np.empty(shape, dtype), max(256, (1 << 18) // shape[1])
    for columns, part in zip(parts, np.split(X, np.cumsum(heights)[:-1]), strict=True):
        dense = [column.dense(len(part)).values for column in columns]
        parallel_map(partial(_fill, part, dense), [slice(n, n + step) for n in range(0, len(part), step)])
    return torch.from_numpy(X)


def _fill(X: NDArray[Any], columns: Sequence[NDArray[Any]], rows: slice) -> None:
    X[rows] = np.array([values[rows] for values in columns], X.dtype).T


def _sparse_matrix(parts: Sequence[Sequence[Column]], heights: Sequence[int], dtype: Any) -> Tensor:
    from scipy import sparse

    blocks = []
    for columns, height in zip(parts, heights, strict=True):
        rows = [np.arange(height) if column.rows is None else column.rows for column in columns]
        values = np.concatenate([column.values for column in columns], dtype=dtype)
        entries = values, np.concatenate(rows), np.cumsum([0, *map(len, rows)])
        blocks.append(sparse.csc_array(entries, (height, len(columns))).tocsr())
    X = sparse.vstack(blocks, "csr")
    X.eliminate_zeros()
    arrays = X.indptr.astype(np.int64), X.indices.astype(np.int64), X.data
    offsets, indices, cells = map(torch.from_numpy, arrays)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        return torch.sparse_csr_tensor(offsets, indices, cells, X.shape, check_invariants=False)
