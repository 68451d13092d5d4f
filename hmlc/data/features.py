"""Which columns are features, of what kind, and the matrix that they make."""

import math
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pcanet_torch._core.progress import first_few
from pcanet_torch._core.threads import parallel_map
from pcanet_torch._io.tables import clean_name, header_key, suggestion

from .columns import MISSING, Column, Sheet
from .values import date_formats, is_missing, needs_float64, read_numbers, read_times

MAX_CATEGORIES = 1024  # as many as a forest takes

_ID_NAME = re.compile(
    r"(?i:(.*[\s_.-])?(id|uuid)|index|key|row ?(number)?|unnamed: 0|__index_level_0__)|.*[a-z]I[dD]"
)
_QUANTITY = re.compile(r"[-+(]?[$€£]?\d[\d, ]*(\.\d+)? ?(?P<unit>[%$€£)-]|[^\W\d]{1,4})?")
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
    """Return what is left of a word without the differences of typing: case, spacing, a final "." or ".0"."""
    return re.sub(r"^(\d+)\.0$|\.$", r"\1", clean_name(unicodedata.normalize("NFKC", word)).casefold())


def is_id_name(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(name))


def is_id(column: Column, height: int) -> bool:
    """Tell whether a column only names or numbers its rows."""
    if column.kind == "key" or header_key(column.name) == "id":
        return column.kind in ("key", "text") or 2 * len(np.unique(column.values)) > height
    values, named = column.values, is_id_name(column.name)
    if len(values) < height or height < (2 if named else 2 * _FEW) or column.kind in ("time", "labels"):
        return False
    if column.words is not None:
        distinct = len(column.words) >= height and len(np.unique(values)) == height
        words = column.words[:50]
        measured = date_formats(words) or 2 * len(read_numbers(words, False)[1]) < len(words)
        return distinct and (named or not (measured or " " in "".join(words)))
    if not (values[:100] % 1 == 0).all():
        return False
    # A run of years or of times is a measurement.
    low, high = values.min(), values.max()
    run = high - low + 1 == height and low < 1e6 and not 1500 < low < 2100
    return bool((run or named) and (values % 1 == 0).all() and len(np.unique(values)) == height)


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
    words = [word for word in column.words if not is_missing(word)]
    if date_formats(words):
        return Feature(column.name, time=_date_format(sheet, column, None))
    if _are_numbers(words, sheet.decimal_comma):
        return Feature(column.name)
    distinct = len(set(map(fold, words[: 4 * MAX_CATEGORIES])))
    if distinct > MAX_CATEGORIES or distinct > max(_FEW, (~column.missing()).sum() / 2):
        return "text"
    return Feature(column.name, ())


def _are_numbers(words: Sequence[str], decimal_comma: bool) -> bool:
    """Tell whether a column is meant to be numbers, so that any other word in it is a mistake."""
    words = words[:1000]
    others = [words[place] for place in read_numbers(words, decimal_comma)[1]]
    quantities = [word for word in words if _QUANTITY.fullmatch(word)]
    if not others or (
        2 * len(quantities) > len(words) and re.search(r"\d[.,]\d|[%$€£]", "\n".join(quantities))
    ):
        return True
    numbers = len(words) - len(others)
    if len(others) > _FEW:
        return False
    # "2, 3, 4, 5more" are categories.
    return numbers > len(others) and (
        numbers > _FEW or (numbers > 2 and not any(w[0].isdigit() for w in others))
    )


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
            own = sorted(
                {fold(word) if len(word) > 1 else word: word for word in words[::-1]}.values(),
                key=str.casefold,
            )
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


def match(sheet: Sheet, columns: Sequence[Column], names: Sequence[str]) -> list[Column]:
    """Return those of a sheet's `columns` that have these names, in any case or spacing."""
    if [column.name for column in columns] == list(names):
        return list(columns)
    exact, folded = defaultdict(list), defaultdict(list)
    for column in columns:
        exact[column.name].append(column)
        folded[header_key(column.name)].append(column)
    found = [exact.get(name) or folded.get(header_key(name), []) for name in names]
    taken: set[int] = set()
    for name, own in zip(names, found, strict=True):
        if len(own) > 1 or (own and id(own[0]) in taken):
            raise ValueError(
                f"{sheet.declaration(own[-1])}: the name {name!r} does not single out one {sheet.noun}; "
                f"rename them, or list the {sheet.noun}s as the training data does"
            )
        taken.update(map(id, own))
    if absent := [name for name, own in zip(names, found, strict=True) if not own]:
        hint = suggestion(absent[0], exact.keys() - set(names))
        listed = first_few(list(map(repr, absent)))
        raise ValueError(
            f"{sheet.path}: there is no {sheet.noun} {listed}, which the training data has{hint}"
        )
    return [own[0] for own in found]


class Numbers(NamedTuple):
    """A file's part of a column of X. If it has `rows`, the others hold `omitted`."""

    values: NDArray[Any]
    rows: NDArray[np.int64] | None
    omitted: float = 0


def numbers_of(sheet: Sheet, column: Column, feature: Feature) -> Numbers:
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
        meanings, faults = read_times(words, form) if form else read_numbers(words, sheet.decimal_comma)
        way_out = "" if form or sheet.relation else ", or name the column in --categorical or --drop"
        sheet.check(column, {place: cause + way_out for place, cause in faults.items()})
        values = meanings[values]
    if feature.time is not None and not form and column.kind != "time" and not np.isnan(values).all():
        raise sheet.fault(column, ~np.isnan(values), "the training data has dates here, not numbers")
    if len(values) and np.fmax.reduce(np.abs(values)) > _LARGEST:
        cause = "a number is infinite or too large for float32; scale it, or write ? for a missing value"
        raise sheet.fault(column, np.abs(values) > _LARGEST, cause)
    return Numbers(values, column.rows)


def _category_codes(sheet: Sheet, column: Column, categories: tuple[str, ...]) -> Numbers:
    if column.words is None:
        codes, words = column.as_text(sheet.height)
        column = replace(column, values=codes, words=words, rows=None)
    words = column.words or []
    meanings = np.array(_codes(words, categories), np.float32)
    new = np.isnan(meanings) & np.array([not is_missing(word) for word in words], bool)
    if new.any() and 5 * new[column.values].sum() > sheet.height:
        listed = first_few([repr(words[place]) for place in np.unique(column.values[new[column.values]])])
        message = (
            f"{sheet.path}: values of {column.name!r} that training lacked are read as missing: {listed}"
        )
        warnings.warn(message, stacklevel=2)
    return Numbers(meanings[column.values], column.rows, float(meanings[0]))


def refuse_totals(sheet: Sheet, columns: Sequence[Numbers], features: Sequence[Feature]) -> None:
    """Raise if a table's last row has a gap in its text, and holds the sums of the numbers above."""
    if sheet.relation is not None or sheet.height < 3:
        return
    if not any(c.words and c.words[c.values[-1]].casefold() in ("", "total") for c in sheet.columns):
        return
    numbers = [
        own.values for own, feature in zip(columns, features, strict=True) if feature[1:] == (None, None)
    ]
    sums = [(values[-1], np.nansum(values[:-1], dtype=float)) for values in numbers if abs(values[-1]) > 1]
    if sums and all(math.isclose(last, total, rel_tol=1e-6) for last, total in sums):
        raise ValueError(
            f"{sheet.where(sheet.height - 1)}: this row holds the totals of the others; delete it"
        )


def feature_matrix(parts: Sequence[Sequence[Numbers]], heights: Sequence[int], float64: bool) -> Tensor:
    """Stack each file's columns. The result is float32 unless that would blur a column, or `float64`."""
    float64 = float64 or any(needs_float64(column.values) for columns in parts for column in columns)
    dtype, shape = np.float64 if float64 else np.float32, (sum(heights), len(parts[0]))
    starts = np.cumsum([0, *heights]).tolist()
    if shape[1] > _WIDE and any(columns[0].rows is not None for columns in parts):
        return _sparse_matrix(parts, starts, dtype)
    X = np.empty(shape, dtype)
    step = max(256, (1 << 18) // shape[1])

    def fill(block: tuple[NDArray[Any], list[NDArray[Any]], int]) -> None:
        target, columns, start = block
        target[start : start + step] = np.array([values[start : start + step] for values in columns], dtype).T

    for columns, start, height in zip(parts, starts, heights, strict=False):
        dense = [_dense(column, height) for column in columns]
        parallel_map(fill, [(X[start : start + height], dense, row) for row in range(0, height, step)])
    return torch.from_numpy(X)


def _dense(column: Numbers, height: int) -> NDArray[Any]:
    if column.rows is None:
        return column.values
    values = np.full(height, column.omitted, column.values.dtype)
    values[column.rows] = column.values
    return values


def _sparse_matrix(parts: Sequence[Sequence[Numbers]], starts: Sequence[int], dtype: Any) -> Tensor:
    from scipy import sparse

    blocks = []
    for columns, height in zip(parts, np.diff(starts).tolist(), strict=True):
        # An omitted nominal value is the file's first, whose code is not 0 if the files' orders differ.
        own = [
            Numbers(_dense(column, height), np.arange(height))
            if column.rows is None or column.omitted
            else column
            for column in columns
        ]
        values, rows, _ = zip(*own, strict=True)
        entries = np.concatenate(values, dtype=dtype), np.concatenate(rows), np.cumsum([0, *map(len, rows)])
        blocks.append(sparse.csc_array(entries, (height, len(own))).tocsr())
    X = sparse.vstack(blocks, "csr")
    X.eliminate_zeros()
    offsets, indices, cells = map(
        torch.from_numpy, (X.indptr.astype(np.int64), X.indices.astype(np.int64), X.data)
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        return torch.sparse_csr_tensor(offsets, indices, cells, X.shape, check_invariants=False)
