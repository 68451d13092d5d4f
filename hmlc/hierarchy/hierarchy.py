"""The labels of a task, and which of them imply which."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcanet_torch._io.files import PathLike
from pcanet_torch._io.tables import suggestion

from .graphs import Parents, check_depth, check_size, clean, clean_all, number_edges, number_paths
from .labels import Integers, closed_rows, dense_rows

_AGGREGATES: dict[str, Callable[[list[float]], float]] = {
    "mean": lambda values: math.fsum(values) / len(values),
    "sum": math.fsum,
    "min": min,
    "max": max,
}


class Links(NamedTuple):
    """The edges as arrays, ordered by child. Those of label i are `first_edge[i]:first_edge[i + 1]`."""

    first_edge: Integers
    parents: Integers
    children: Integers


@dataclass(frozen=True, repr=False)
class Hierarchy:
    """A tree or a directed acyclic graph of labels, in which a label implies its parents.

    Build one with `from_paths`, `from_edges`, `from_nested`, `flat` or `read`.

    >>> h = Hierarchy.from_paths(["landscape/water/sea", "landscape/sky"])
    >>> h.names
    ('landscape', 'landscape/water', 'landscape/water/sea', 'landscape/sky')
    >>> h.encode([["sky"]]).tolist()
    [[True, False, False, True]]

    Attributes:
        names: The labels in column order, parents before children. The root is not a label.
        parents: For each label, the indices of its parents.
        paths: Whether names are whole paths (a tree) or bare names (a graph).
        also_top: Labels that hang from the root as well as from a parent. It affects weights only.
    """

    names: tuple[str, ...]
    parents: Parents
    paths: bool = False
    also_top: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        _check_count(len(self.names))
        if not all(isinstance(name, str) and name for name in self.names):
            raise ValueError("every label of a hierarchy needs a name, as text")
        if len(self._columns) < len(self.names):
            raise ValueError(f"the label {Counter(self.names).most_common(1)[0][0]!r} is repeated")
        if len(self.parents) != len(self.names):
            raise ValueError(f"{len(self.names)} labels, but parents for {len(self.parents)}")
        for label, (name, parents) in enumerate(zip(self.names, self.parents, strict=True)):
            if not _are_indices(parents, below=label):
                raise ValueError(f"the parents of {name!r} must be earlier labels, got {parents}")
            if self.paths and "/".join(self.names[p] for p in parents) != name.rpartition("/")[0]:
                raise ValueError(f"the path {name!r} does not continue that of its parent")
        if not _are_indices(self.also_top, below=len(self.names)):
            raise ValueError(f"also_top must hold indices of labels, got {self.also_top}")
        check_depth(max(self.depths))

    @classmethod
    def from_paths(cls, paths: Iterable[str]) -> Hierarchy:
        """A tree from paths such as "animal/bird/owl". Repeats and missing prefixes are fine."""
        columns, parents = number_paths(_many(paths, "paths"))
        return cls._built(columns, parents, True, ())

    @classmethod
    def from_edges(cls, edges: Iterable[tuple[str | None, str]]) -> Hierarchy:
        """A graph from (parent, child) pairs in any order. Labels keep their bare names.

        A parent that is None, or is called "root" and has no parent, stands for the root.
        """
        names, parents, also_top = number_edges(edges)
        hierarchy = cls._built(names, parents, False, also_top)
        check_depth(max(hierarchy.depths))
        return hierarchy

    @classmethod
    def from_nested(cls, tree: Mapping[str, Any]) -> Hierarchy:
        """A tree from nested dicts and lists: `{"animal": {"bird": ["owl"], "cat": None}}`."""

        def walk(node: Any, above: tuple[str, ...], nesting: int) -> Iterable[str]:
            check_depth(nesting // 2)
            if isinstance(node, Mapping):
                for name, below in node.items():
                    yield from walk(name, above, nesting)
                    yield from walk(below, (*above, name), nesting + 1)
            elif isinstance(node, list | tuple | set | frozenset):
                for item in node if isinstance(node, Sequence) else sorted(node):
                    yield from walk(item, above, nesting + 1)
            elif node is not None:
                if "/" in clean(node):
                    raise ValueError(f"the name {node!r} holds a '/': rename it or use from_edges")
                yield "/".join((*above, node))

        return cls.from_paths(walk(tree, (), 0))

    @classmethod
    def flat(cls, names: Iterable[str]) -> Hierarchy:
        """Labels that imply nothing about each other."""
        distinct = tuple(dict.fromkeys(clean_all(list(_many(names, "names")))))
        return cls(distinct, ((),) * len(distinct))

    @classmethod
    def _built(cls, names: Iterable[str], parents: Parents, paths: bool, top: tuple[int, ...]) -> Hierarchy:
        """From parts that are right by construction. Checking them takes longer than making them."""
        _check_count(len(parents))
        hierarchy = cls.__new__(cls)
        vars(hierarchy).update(names=tuple(names), parents=parents, paths=paths, also_top=top)
        return hierarchy

    @classmethod
    def read(cls, path: PathLike) -> Hierarchy:
        """Read a file of one path per line, or of `parent,child` rows."""
        from .files import read_hierarchy

        return read_hierarchy(path)

    def to_dict(self) -> dict[str, Any]:
        """The hierarchy as JSON values, for `from_dict`."""
        return {
            "names": list(self.names),
            "parents": [list(parents) for parents in self.parents],
            "paths": self.paths,
            "also_top": list(self.also_top),
        }

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Hierarchy:
        """The inverse of `to_dict`. Everything in `saved` is checked."""
        match saved:
            case {"names": [*names], "parents": [*parents], "paths": bool(), "also_top": [*top]}:
                if all(isinstance(entry, list | tuple) for entry in parents):
                    return cls(tuple(names), tuple(map(tuple, parents)), saved["paths"], tuple(top))
        raise ValueError("not the result of Hierarchy.to_dict; for nested labels use from_nested")

    def __len__(self) -> int:
        return len(self.names)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and len(self._matches(name)) == 1

    def __repr__(self) -> str:
        shape = "graph" if any(len(parents) > 1 for parents in self.parents) else "tree"
        return f"Hierarchy({len(self)} labels, a {shape} of depth {max(self.depths)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Hierarchy, (self.names, self.parents, self.paths, self.also_top)

    @cached_property
    def depths(self) -> tuple[int, ...]:
        """Each label's longest distance from the root: 1 at the top."""
        depths: list[int] = []
        for parents in self.parents:
            above = 0
            for parent in parents:
                if depths[parent] > above:
                    above = depths[parent]
            depths.append(above + 1)
        return tuple(depths)

    @cached_property
    def leaves(self) -> tuple[int, ...]:
        """The indices of the labels that have no child."""
        inner = {parent for parents in self.parents for parent in parents}
        return tuple(label for label in range(len(self)) if label not in inner)

    @cached_property
    def short_names(self) -> tuple[str, ...]:
        """Each label's bare name where that is unique, otherwise its whole path."""
        short = list(self.names)
        for bare, labels in self._namesakes.items():
            if len(labels) == 1:
                short[labels[0]] = bare
        return tuple(short)

    @cached_property
    def edges(self) -> tuple[tuple[int, int], ...]:
        """All (parent, child) index pairs, ordered by child."""
        return tuple((p, child) for child, parents in enumerate(self.parents) for p in parents)

    def index(self, name: str) -> int:
        """The column of a label, given its whole path or a bare name that is unique."""
        matches = self._matches(name)
        if len(matches) == 1:
            return matches[0]
        if matches:
            choices = " or ".join(repr(self.names[label]) for label in matches[:4])
            raise ValueError(f"the label {name!r} is ambiguous: write {choices}")
        hint = suggestion(name[:200], (*self.names, *self.short_names))
        raise ValueError(f"unknown label {name!r:.200}{hint}")

    def weights(self, w0: float = 0.75, aggregate: str = "mean") -> Tensor:
        """(L,) float64: `w0` times the mean, sum, min or max of the parents' weights.

        The root weighs 1.
        """
        if aggregate not in _AGGREGATES:
            raise ValueError(f"aggregate must be one of {list(_AGGREGATES)}, got {aggregate!r}")
        if not 0 < w0 < math.inf:
            raise ValueError(f"w0 must be a positive number, usually at most 1, got {w0!r}")
        combine, also_top = _AGGREGATES[aggregate], set(self.also_top)
        weights: list[float] = []
        for label, parents in enumerate(self.parents):
            root = [1.0] if label in also_top or not parents else []
            weights.append(w0 * combine([weights[p] for p in parents] + root))
        return torch.tensor(weights, dtype=torch.float64, device="cpu")

    def label_rows(self, labels: Any) -> tuple[Tensor, Tensor]:
        """Each row's labels and their ancestors, without forming an (N, L) matrix.

        Args:
            labels: For each row a list of names, or one string of names joined by "@"; or 0/1
                indicators (N, L), dense or sparse; or a DataFrame with a 0/1 column per label.

        Returns:
            `offsets` (N + 1,) and `columns`, int64 on the CPU. Row i has the labels
            `columns[offsets[i]:offsets[i + 1]]`, in rising order.
        """
        offsets, columns = closed_rows(self, labels)
        return torch.from_numpy(offsets), torch.from_numpy(columns)

    def encode(self, labels: Any) -> Tensor:
        """(N, L) bool indicators with ancestors set, from anything that `label_rows` takes."""
        return torch.from_numpy(dense_rows(self, labels))

    def decode(self, indicators: Any, *, most_specific: bool = False) -> list[list[str]]:
        """The names in each row; with `most_specific`, only those that no other one implies."""
        offsets, columns = (part.tolist() for part in self.label_rows(indicators))
        names, rows = list(map(self.names.__getitem__, columns)), []
        for start, stop in pairwise(offsets):
            row = names[start:stop]
            if most_specific:
                implied = {self.names[p] for label in columns[start:stop] for p in self.parents[label]}
                row = [name for name in row if name not in implied]
            rows.append(row)
        return rows

    @cached_property
    def _columns(self) -> dict[str, int]:
        return dict(zip(self.names, count()))

    @cached_property
    def _links(self) -> Links:
        counts = np.fromiter(map(len, self.parents), np.int64, len(self))
        parents = np.fromiter(chain.from_iterable(self.parents), np.int64)
        return Links(np.concatenate([[0], counts.cumsum()]), parents, np.arange(len(self)).repeat(counts))

    @cached_property
    def _names_hold_joiner(self) -> bool:
        return "@" in "".join(self.names)

    @cached_property
    def _namesakes(self) -> dict[str, list[int]]:
        namesakes: dict[str, list[int]] = {}
        for label in range(len(self)):
            namesakes.setdefault(self._bare_name(label), []).append(label)
        return namesakes

    def _bare_name(self, label: int) -> str:
        return self.names[label].rpartition("/")[2] if self.paths else self.names[label]

    def _matches(self, name: str) -> list[int]:
        """The labels that `name` may mean: a whole name wins over the end of a path."""
        if isinstance(name, str) and name in self._columns:
            return [self._columns[name]]
        parts = [part.strip() for part in clean(name).strip("/").split("/")]
        for whole in (clean(name), "/".join(parts)):
            if whole in self._columns:
                return [self._columns[whole]]
        namesakes = self._namesakes.get(parts[-1], [])
        return [label for label in namesakes if self._lies_below(label, parts[:-1])]

    def _lies_below(self, label: int, path: list[str]) -> bool:
        reached = {label}
        for part in reversed(path):
            reached = {p for below in reached for p in self.parents[below] if self._bare_name(p) == part}
        return bool(reached)


def _many(names: Iterable[str], argument: str) -> Iterable[str]:
    if isinstance(names, str):
        raise TypeError(f"{argument} must be a list of strings, got the one string {names!r}")
    return names


def _are_indices(values: tuple[int, ...], below: int) -> bool:
    in_range = all(type(value) is int and 0 <= value < below for value in values)
    return in_range and len(set(values)) == len(values)


def _check_count(labels: int) -> None:
    check_size(labels)
    if not labels:
        raise ValueError("a hierarchy needs at least one label")
