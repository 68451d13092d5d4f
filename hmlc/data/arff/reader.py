"""ARFF files to tensors, with columns, nominal values and labels matched by name."""

import math
import os
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pcanet_torch._core.threads import parallel_map
from pcanet_torch._io.files import PathLike
from pcanet_torch._io.tables import suggestion

from ...hierarchy.hierarchy import Hierarchy
from ...hierarchy.labels import indicators
from .classes import declared_hierarchy, label_keys
from .header import ArffFile, open_arff
from .rows import Piece, read_rows

Categories = tuple[tuple[str, ...] | None, ...]

_WIDE = 1000


@dataclass(frozen=True, repr=False)
class ArffData:
    """The rows of one or more ARFF files.

    Attributes:
        X: (N, F) float32. A missing value is NaN, and a nominal one is its position in `categories`.
            It is a sparse CSR tensor if rows are written sparse and F is over 1,000.
        Y: (N, L) bool in the order of `hierarchy.names`, with ancestors set.
        categories: For each column of X its nominal values, or None if it is numeric.
        labelled: (N,) bool, False where the labels are missing (`?`), which is not the same as none.
        sample_weight: (N,) float32, or None if no row has a weight.
        texts: The key, string and date columns, which are not in X. A missing value is "".
        key: The name of the first key column, if there is one.
    """

    X: Tensor
    Y: Tensor
    hierarchy: Hierarchy
    feature_names: tuple[str, ...]
    categories: Categories
    labelled: Tensor
    sample_weight: Tensor | None
    texts: dict[str, list[str]]
    key: str | None

    @property
    def nominal(self) -> Tensor:
        """(F,) bool: which columns of X hold codes."""
        return torch.tensor([values is not None for values in self.categories], dtype=torch.bool)

    def __repr__(self) -> str:
        return f"ArffData({self.X.shape[0]} rows, {self.X.shape[1]} features, {self.hierarchy})"


class _Matched(NamedTuple):
    """A file's rows; for each column of X, the file's column and what a sparse row means by silence."""

    file: ArffFile
    pieces: list[Piece]
    order: NDArray[np.int64]
    omitted: NDArray[np.float32]


def read_arff(
    paths: PathLike | Iterable[PathLike],
    like: Any = None,
    *,
    hierarchy: Hierarchy | None = None,
    labels: bool = True,
) -> ArffData:
    """Read an ARFF file as Clus or Weka writes it, or several, one below the other.

    Args:
        like: Training data from this function, or a forest fitted on it. The result has its columns,
            codes and labels, found by name. A nominal value that it lacks is read as missing.
        hierarchy: The labels' hierarchy, in place of the one that the files declare.
        labels: False passes over the rows' labels, for data that is only to be predicted.
    """
    files = [open_arff(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    if not files:
        raise ValueError("read_arff needs at least one file")
    names, categories = _union_of_columns(files) if like is None else _columns_of(like)
    matched = [_match(file, names, categories, extra_allowed=like is not None) for file in files]
    hierarchy = hierarchy or (None if like is None else like.hierarchy)
    Y, hierarchy = _labels(matched, hierarchy, labels)
    pieces = [(source, piece) for source in matched for piece in source.pieces]
    starts = np.cumsum([0, *(len(piece) for _, piece in pieces)]).tolist()
    sparse = len(names) > _WIDE and any(piece.columns is not None for _, piece in pieces)
    weights = np.concatenate([piece.weights for _, piece in pieces])
    labelled = np.concatenate([_labelled(source.file, piece) & labels for source, piece in pieces])
    return ArffData(
        X=(_sparse_matrix if sparse else _dense_matrix)(pieces, starts, len(names)),
        Y=torch.from_numpy(Y),
        hierarchy=hierarchy,
        feature_names=names,
        categories=categories,
        labelled=torch.from_numpy(labelled),
        sample_weight=None if (weights == 1).all() else torch.from_numpy(weights),
        texts=_texts(pieces, starts),
        key=next((column.name for column in files[0].attributes if column.kind == "key"), None),
    )


def _columns_of(like: Any) -> tuple[tuple[str, ...], Categories]:
    if getattr(like, "feature_names", None) is None:
        raise ValueError(
            f"this {type(like).__name__} has no column names to match an ARFF file with: "
            "fit it with feature_names=data.feature_names and categories=data.categories"
        )
    categories = like.categories or [None] * len(like.feature_names)
    return tuple(like.feature_names), tuple(None if c is None else tuple(map(str, c)) for c in categories)


def _union_of_columns(files: Sequence[ArffFile]) -> tuple[tuple[str, ...], Categories]:
    """The first file's columns, with the nominal values that any of the files declares."""
    first = [files[0].attributes[column] for column in files[0].features]
    names = tuple(column.name for column in first)
    categories = [column.values if column.kind == "nominal" else None for column in first]
    for file in files[1:]:
        for n, column in enumerate(_find_columns(file, names, extra_allowed=False)):
            if (values := categories[n]) is not None:
                own = file.attributes[column].values
                categories[n] = values + tuple(compress(own, map(math.isnan, _codes(own, values))))
    return names, tuple(categories)


def _find_columns(file: ArffFile, names: tuple[str, ...], extra_allowed: bool) -> list[int]:
    features = file.features
    own = [file.attributes[column].name for column in features]
    if tuple(own) == names:
        return features
    exact, folded = defaultdict(list), defaultdict(list)
    for column, name in zip(features, own, strict=True):
        exact[name].append(column)
        folded[name.casefold()].append(column)
    order: dict[int, None] = {}
    for name in names:
        found = exact.get(name) or folded.get(name.casefold())
        if not found:
            hint = suggestion(name, set(own) - set(names))
            raise ValueError(
                f"{file.path}: there is no attribute {name!r}, which the training data has{hint}"
            )
        if len(found) > 1 or found[0] in order:
            raise ValueError(
                f"{file.path}, line {file.attributes[found[-1]].line}: the name {name!r} does not single out "
                "one attribute; rename them, or list the attributes as the training data does"
            )
        order[found[0]] = None
    if not extra_allowed and len(order) < len(features):
        extra = next(file.attributes[column] for column in features if column not in order)
        raise ValueError(f"{file.path}, line {extra.line}: the first file has no attribute {extra.name!r}")
    return list(order)


def _match(file: ArffFile, names: tuple[str, ...], categories: Categories, extra_allowed: bool) -> _Matched:
    order = _find_columns(file, names, extra_allowed)
    codes: dict[int, Sequence[float]] = {}
    omitted = np.zeros(len(names), np.float32)
    for n, (column, values) in enumerate(zip(order, categories, strict=True)):
        own = file.attributes[column]
        if (own.kind == "numeric") != (values is None):
            raise ValueError(
                f"{file.path}, line {own.line}: {own.name!r} is {own.kind} here but not in the training data"
            )
        if values is not None:
            codes[column] = _codes(own.values, values)
            omitted[n] = codes[column][0] if own.values else math.nan
    return _Matched(file, read_rows(file, codes), np.array(order, np.int64), omitted)


def _codes(own: Sequence[str], known: Sequence[str]) -> list[float]:
    """Each own value's place in `known`, or NaN. One that this file spells in another case is found too."""
    exact = {value: code for code, value in enumerate(known)}
    unmet = {value.casefold(): exact[value] for value in sorted(exact.keys() - set(own))}
    return [exact.get(value, unmet.get(value.casefold(), math.nan)) for value in own]


def _labels(
    matched: Sequence[_Matched], hierarchy: Hierarchy | None, wanted: bool
) -> tuple[NDArray[np.bool_], Hierarchy]:
    files = [source.file for source in matched]
    if hierarchy is None:
        for file in files:
            if file.label_column is None:
                raise ValueError(
                    f"{file.path}: no attribute holds labels; make one hierarchical, or name it class"
                )
        union = declared_hierarchy(files, [piece for source in matched for piece in source.pieces])
    target = hierarchy or union
    keys, rows = [np.empty(0, np.int64)], 0
    for file, pieces, _, _ in matched:
        if wanted and file.label_column is not None:
            listed = hierarchy is not None and file.attributes[file.label_column].values
            own = declared_hierarchy([file], pieces) if listed else target
            keys.append(label_keys(file, pieces, own, target) + rows * len(target))
        rows += sum(map(len, pieces))
    return indicators(target, np.concatenate(keys), rows), target


def _labelled(file: ArffFile, piece: Piece) -> NDArray[np.bool_]:
    column, width = file.label_column, len(file.attributes)
    labelled = np.full(len(piece), column is not None)
    if piece.columns is not None:
        rows, columns = piece.cells(width)
        labelled[rows[(columns == column) & np.isnan(piece.values)]] = False
    elif column is not None:
        labelled = ~np.isnan(piece.values[column::width])
    return labelled


def _entries(source: _Matched, piece: Piece) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[Any]]:
    """The (row, column, value) triples of X that the piece writes out."""
    targets = np.full(len(source.file.attributes), -1)
    targets[source.order] = np.arange(len(source.order))
    rows, columns = piece.cells(len(targets))
    columns = targets[columns]
    kept = columns >= 0
    return rows[kept], columns[kept], piece.values[kept]


def _dense_matrix(pieces: Sequence[tuple[_Matched, Piece]], starts: list[int], width: int) -> Tensor:
    X = np.empty((starts[-1], width), np.float32)

    def fill(n: int) -> None:
        (source, piece), block = pieces[n], X[starts[n] : starts[n + 1]]
        if piece.columns is None:
            table = piece.values.reshape(len(piece), len(source.file.attributes))
            np.take(table, source.order, axis=1, out=block, mode="clip")
        else:
            rows, columns, values = _entries(source, piece)
            block[:] = source.omitted
            block[rows, columns] = values

    parallel_map(fill, range(len(pieces)))
    return torch.from_numpy(X)


def _sparse_matrix(pieces: Sequence[tuple[_Matched, Piece]], starts: list[int], width: int) -> Tensor:
    def packed(n: int) -> tuple[NDArray[Any], ...]:
        source, piece = pieces[n]
        rows, columns, values = _entries(source, piece)
        keys = rows * width + columns
        # Silence means a nominal column's first value, whose code is not 0 if the files' orders differ.
        if len(recoded := np.flatnonzero(source.omitted)):
            silent = np.setdiff1d(np.add.outer(np.arange(len(piece)) * width, recoded), keys)
            keys, values = np.append(keys, silent), np.append(values, source.omitted[silent % width])
        kept = np.flatnonzero(values != 0)
        kept = kept[np.argsort(keys[kept], kind="stable")]
        rows, columns = np.divmod(keys[kept], width)
        return np.bincount(rows, minlength=len(piece)), columns, values[kept]

    counts, columns, values = map(np.concatenate, zip(*parallel_map(packed, range(len(pieces))), strict=True))
    offsets, indices, cells = map(torch.from_numpy, (np.append(0, np.cumsum(counts)), columns, values))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        return torch.sparse_csr_tensor(offsets, indices, cells, (starts[-1], width), check_invariants=False)


def _texts(pieces: Sequence[tuple[_Matched, Piece]], starts: list[int]) -> dict[str, list[str]]:
    attributes = pieces[0][0].file.attributes
    texts = {column.name: [""] * starts[-1] for column in attributes if column.kind in ("key", "text")}
    for (source, piece), start in zip(pieces if texts else (), starts, strict=False):
        cells, rows, words = piece.mentions.T
        columns = cells % len(source.file.attributes) if piece.columns is None else piece.columns[cells]
        for row, column, word in zip(rows.tolist(), columns.tolist(), words.tolist(), strict=True):
            if (name := source.file.attributes[column].name) in texts:
                texts[name][start + row] = piece.words[word]
    return texts
