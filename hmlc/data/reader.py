"""Tables and ARFF files to tensors, with columns, categories and labels matched by name."""

import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from pcanet_torch._core.progress import first_few
from pcanet_torch._io.files import PathLike
from pcanet_torch._io.tables import header_key

from ..hierarchy.hierarchy import Hierarchy
from . import features, roles
from .columns import MISSING, Column, Sheet
from .formats import open_sheet
from .labels import read_labels
from .options import Columns, name_list
from .roles import Plan

if TYPE_CHECKING:
    from ..forest import HMLCForest

Names = str | Sequence[str]

_UNASKED = ("id", "text", "empty")  # the reasons for leaving a column out that the user may not expect


@dataclass(frozen=True, repr=False)
class TableData:
    """The rows of one or more tables or ARFF files.

    Attributes:
        X: (N, F) float32, or float64 where float32 would blur a column. A missing value is NaN, a category
            is its place in `categories`, and a date is seconds since 1970. It is a sparse CSR tensor if
            rows are written sparse and F is over 1,000.
        Y: (N, L) bool in the order of `hierarchy.names`, with ancestors set.
        hierarchy: The labels.
        feature_names: The name of each column of X.
        categories: For each column of X its categories, or None if it holds numbers.
        times: For each column of X, whether it holds dates.
        labelled: (N,) bool, False where the labels are unknown (`?`), which is not the same as none.
        sample_weight: (N,) float32, or None if no row has a weight.
        groups: (N,) int64, equal where the `group` column is, or None if there is no such column.
        texts: The id and text columns, which are not in X. A missing value is "".
        key: The name of the id column, if there is one.
        unused: The columns that are neither features nor labels, each with the reason.
        roles_: Which columns hold labels, ids and dates, as JSON values. Copy it to the fitted forest, and
            `like=forest` needs no other option.
    """

    X: Tensor
    Y: Tensor
    hierarchy: Hierarchy
    feature_names: tuple[str, ...]
    categories: tuple[tuple[str, ...] | None, ...]
    times: tuple[bool, ...]
    labelled: Tensor
    sample_weight: Tensor | None
    groups: Tensor | None
    texts: dict[str, list[str]]
    key: str | None
    unused: dict[str, str]
    roles_: dict[str, Any]

    @property
    def nominal(self) -> Tensor:
        """(F,) bool: which columns of X hold categories."""
        return torch.tensor([values is not None for values in self.categories], dtype=torch.bool)

    def __repr__(self) -> str:
        return f"TableData({self.X.shape[0]} rows, {self.X.shape[1]} features, {self.hierarchy})"


def read_table(
    paths: PathLike | Iterable[PathLike],
    like: "TableData | HMLCForest | None" = None,
    *,
    labels: Names | bool = True,
    levels: Names = (),
    id: str | None = None,
    group: str | None = None,
    drop: Names = (),
    categorical: Names = (),
    separator: str | None = None,
    hierarchy: Hierarchy | None = None,
) -> TableData:
    """Read a CSV, TSV, Parquet or ARFF file of features and labels, or several, one below the other.

    Columns of numbers, dates and categories are features. Ids, free text and empty columns are left out,
    with a warning. Columns are named as in the header, in any case, or by a pattern such as "tag_*".
    Several are a list, or one string with commas.

    Args:
        paths: The file or files.
        like: Training data from this function, or a forest fitted on it. The result has its columns,
            categories and labels, found by name. A category that it lacks is read as missing.
        labels: The column of names or paths, or the 0/1 column of each label. True takes those of `like`,
            those that an ARFF file declares, or one called labels, label, tags, classes, class or target.
            False passes over the labels, for rows that are only to be predicted.
        levels: Instead of `labels`, a column for each level of the hierarchy, from the top down.
        id: The column that names the rows. By default it is found, and "" says that there is none.
        group: The column that tells which rows belong together, such as those of one patient.
        drop: Columns to leave out.
        categorical: Columns that are categories, even if they look like numbers or text.
        separator: What stands between the labels of one cell. By default "@", ";" or ",".
        hierarchy: The labels' hierarchy, in place of the one that the files declare or imply.

    Returns:
        The features `X`, the labels `Y`, and what their columns are.

    Raises:
        ValueError: If a file is damaged, or could mean two things. The message names the line and the cause.

    Example:
        >>> _ = open("leaves.csv", "w").write("length,edge,kind\\n7.5,smooth,tree/oak\\n3,saw,herb\\n")
        >>> from hmlc import read_table
        >>> data = read_table("leaves.csv", labels="kind")
        >>> data.X.tolist(), data.categories, data.hierarchy.names
        ([[7.5, 1.0], [3.0, 0.0]], (None, ('saw', 'smooth')), ('herb', 'tree', 'tree/oak'))
    """
    named, levels, drop, categorical = map(name_list, (labels, levels, drop, categorical))
    options = Columns(named, levels, drop, categorical, id, group, separator)
    data = read_files(paths, like, options, hierarchy, with_labels=labels is not False)
    if unasked := [f"{name!r} ({why})" for name, why in data.unused.items() if why in _UNASKED]:
        warnings.warn(f"these columns are not features: {first_few(unasked)}", stacklevel=2)
    return data


def read_arff(
    paths: PathLike | Iterable[PathLike],
    like: "TableData | HMLCForest | None" = None,
    *,
    hierarchy: Hierarchy | None = None,
    labels: Names | bool = True,
) -> TableData:
    """Read an ARFF file as Clus, Mulan, MEKA or Weka writes it, or several, whatever their names end in.

    `read_table` reads them too, and has more options.

    Args:
        paths: The file or files.
        like: Training data, or a forest fitted on it, whose columns, categories and labels to match by name.
        hierarchy: The labels' hierarchy, in place of the one that the files declare.
        labels: The attributes that hold labels. True takes those that the file declares, and False
            passes over them, for rows that are only to be predicted.

    Returns:
        The features `X`, the labels `Y`, and what their columns are.

    Example:
        >>> text = "@attribute x numeric\\n@attribute class hierarchical tree/oak\\n@data\\n2,tree/oak\\n"
        >>> _ = open("one.arff", "w").write(text)
        >>> from hmlc import read_arff
        >>> read_arff("one.arff").Y.tolist()
        [[True, True]]
    """
    data = read_files(paths, like, Columns(name_list(labels)), hierarchy, labels is not False, arff=True)
    if data.unused.get(data.key or "") == "id":
        warnings.warn(f"the attribute {data.key!r} only names the rows, and is no feature", stacklevel=2)
    return data


def read_files(
    paths: PathLike | Iterable[PathLike],
    like: Any,
    options: Columns,
    hierarchy: Hierarchy | None = None,
    with_labels: bool = True,
    arff: bool = False,
) -> TableData:
    """Do as `read_table`, without its warning."""
    files = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not files:
        raise ValueError("there must be at least one file to read")
    if options.labels and options.levels:
        raise ValueError("give --labels or --levels, not both")
    plan = Plan() if like is None else roles.plan_of(like)
    first = open_sheet(files[0], roles.wanted(options, plan), arff)
    if like is None:
        plan = roles.plan_for(first, options, hierarchy)
    sheets = [first, *(open_sheet(path, roles.wanted(options, plan), arff) for path in files[1:])]
    heights = [sheet.height for sheet in sheets]

    targets = [plan.target] if like is None else []
    for sheet in sheets[len(targets) :]:
        targets.append(roles.find_target(sheet, options, plan, like) if with_labels or like is None else None)
    given, separator = hierarchy or getattr(like, "hierarchy", None), options.separator or plan.separator
    lenient = like is not None and hierarchy is None
    Y, hierarchy, labelled = read_labels(sheets, targets, given, separator, lenient)

    names = [feature.name for feature in plan.features]
    columns = [features.match(sheet, names, target) for sheet, target in zip(sheets, targets, strict=True)]
    if like is None:
        for sheet in sheets[1:]:
            _refuse_extra(first, sheet)
        plan.features = [
            feature if feature.categories is None else features.with_categories(feature, sheets, own)
            for feature, *own in zip(plan.features, *columns, strict=True)
        ]
    parts = [
        [features.numbers_of(sheet, *pair) for pair in zip(own, plan.features, strict=True)]
        for sheet, own in zip(sheets, columns, strict=True)
    ]
    for sheet, own in zip(sheets, parts, strict=True):
        features.refuse_totals(sheet, own, plan.features)
    X = features.feature_matrix(parts, heights, plan.float64)

    key = plan.id if like is None else roles.find_id(first, options, plan)
    grouping = [roles.named_columns(sheet, [options.group], "--group") for sheet in sheets if options.group]
    worded = [c.name for c in first.columns if c.kind in ("key", "text") or plan.unused.get(c.name) == "text"]
    weights = [np.ones(s.height, np.float32) if s.weights is None else s.weights for s in sheets]
    weighted = any(sheet.weights is not None for sheet in sheets)
    return TableData(
        X=X,
        Y=torch.from_numpy(Y if with_labels else np.zeros(Y.shape, bool)),
        hierarchy=hierarchy,
        feature_names=tuple(names),
        categories=tuple(feature.categories for feature in plan.features),
        times=tuple(feature.time is not None for feature in plan.features),
        labelled=torch.from_numpy(labelled & with_labels),
        sample_weight=torch.from_numpy(np.concatenate(weights)) if weighted else None,
        groups=_groups(_texts(sheets, grouping[0][0])) if grouping else None,
        texts={name: _texts(sheets, name) for name in dict.fromkeys([*worded, key]) if name},
        key=key,
        unused=plan.unused,
        roles_=plan.roles(),
    )


def _refuse_extra(first: Sheet, sheet: Sheet) -> None:
    """Raise if a later training file has a column that the first lacks, which would be lost."""
    known = set(map(header_key, first.header))
    for column in sheet.columns:
        if header_key(column.name) not in known and column.kind not in ("key", "text", "labels"):
            raise ValueError(
                f"{sheet.declaration(column)}: the first file has no {sheet.noun} {column.name!r}"
            )


def _texts(sheets: Sequence[Sheet], name: str) -> list[str]:
    """Return a column of all the files as text, with "" where a file lacks it."""
    texts = []
    for sheet in sheets:
        codes, words = (sheet.find(name) or Column(name, np.full(sheet.height, np.nan))).as_text(sheet.height)
        texts += np.array(["" if word in MISSING else word for word in words], object)[codes].tolist()
    return texts


def _groups(names: Sequence[str]) -> Tensor:
    """Return a number for each name. A row without one is a group of its own."""
    numbers: dict[object, int] = {}
    return torch.tensor([numbers.setdefault(name or row, len(numbers)) for row, name in enumerate(names)])
