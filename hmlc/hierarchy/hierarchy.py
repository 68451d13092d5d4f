"""The labels of a task, and which of them imply which."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, count, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcanet_torch._io.files import PathLike
from pcanet_torch._io.tables import suggestion

from . import graphs
from .files import read_graph
from .graphs import Aliases, Edge, Parents
from .labels import Integers, LabelsLike, Links, MatrixLike, closed_keys, indicators, label_keys
from .paths import SEPARATORS, Chain, clean, level_rows, separator_of, split_cells, split_path

_AGGREGATES: dict[str, Callable[[list[float]], float]] = {
    "mean": lambda values: math.fsum(values) / len(values),
    "sum": math.fsum,
    "min": min,
    "max": max,
}


@dataclass(frozen=True, repr=False)
class Hierarchy:
    """A tree or a directed acyclic graph of labels, in which a label implies its parents.

    Build one with `from_paths`, `from_levels`, `from_edges`, `from_nested`, `flat` or `read`.

    Attributes:
        names: The labels in column order, parents before children. The root is not a label.
        parents: For each label, the indices of its parents.
        paths: Whether names are whole paths (a tree) or bare names (a graph).
        also_top: Labels that hang from the root as well as from a parent. It affects weights only.
        aliases: Pairs of another name, such as an id or a synonym, and the index of the label it means.

    Example:
        >>> h = Hierarchy.from_paths(["landscape/water/sea", "landscape/sky"])
        >>> h.names
        ('landscape', 'landscape/water', 'landscape/water/sea', 'landscape/sky')
        >>> h.encode([["sky"]]).tolist()
        [[True, False, False, True]]
    """

    names: tuple[str, ...]
    parents: Parents
    paths: bool = False
    also_top: tuple[int, ...] = ()
    aliases: Aliases = field(default=(), compare=False)

    def __post_init__(self) -> None:
        graphs.check_size(len(self.names))
        if not self.names:
            raise ValueError("a hierarchy needs at least one label")
        if not all(isinstance(name, str) and name for name in self.names):
            raise ValueError("every label of a hierarchy needs a name, as text")
        if len(self._columns) < len(self.names):
            raise ValueError(f"the label {Counter(self.names).most_common(1)[0][0]!r} is repeated")
        if len(self.parents) != len(self.names):
            raise ValueError(f"{len(self.names)} labels, but parents for {len(self.parents)}")
        for label, (name, parents) in enumerate(zip(self.names, self.parents, strict=True)):
            if not _are_indices(parents, below=label):
                raise ValueError(f"the parents of {name!r} must be earlier labels, got {parents}")
            if self.paths and not all(
                len(parents) == 1 and name.startswith(f"{self.names[p]}/") for p in parents
            ):
                raise ValueError(f"the path {name!r} does not continue that of its parent")
        if not _are_indices(self.also_top, below=len(self.names)):
            raise ValueError(f"also_top must hold indices of labels, got {self.also_top}")
        for alias in self.aliases:
            if len(alias) != 2 or not isinstance(alias[0], str) or not _are_indices(alias[1:], len(self)):
                raise ValueError(f"an alias must be a name and the index of a label, got {alias}")
        graphs.check_depth(max(self.depths))

    @classmethod
    def from_paths(cls, paths: Iterable[str | Iterable[str]], separator: str | None = None) -> Hierarchy:
        """Build a tree from paths such as "animal/bird/owl". Repeats and missing beginnings are fine.

        Args:
            paths: The paths. An entry may hold several, as a list or joined by "@".
            separator: What stands between levels. By default it is "/", "|" or ">", whichever most
                paths hold. The hierarchy's own `names` are joined by "/" in any case.

        Example:
            >>> Hierarchy.from_paths(["Audio > I/O cards", "Audio > Cables"]).short_names
            ('Audio', 'I/O cards', 'Cables')
        """
        if hasattr(paths, "columns"):
            raise TypeError("paths must be one column of a DataFrame; for a column a level use from_levels")
        cells = (
            [cell] if not isinstance(cell, Iterable) or isinstance(cell, str) else cell
            for cell in _many(paths, "paths")
        )
        texts = split_cells(list(map(clean, dict.fromkeys(chain.from_iterable(cells)))))
        separator = separator or separator_of(texts) or "/"
        return cls(*graphs.number_paths(split_path(text, separator) for text in texts))

    @classmethod
    def from_levels(cls, y: MatrixLike) -> Hierarchy:
        """Build a tree from a table with a column for each level, top first, such as hiclass's `y`.

        Args:
            y: (N, depth) names or whole numbers, as lists, an array or a DataFrame, or (N, paths, depth)
                for rows of several paths. "", None and NaN are levels that a path lacks.

        Example:
            >>> Hierarchy.from_levels([["animal", "owl"], ["plant", ""]]).names
            ('animal', 'animal/owl', 'plant')
        """
        return cls(*graphs.number_paths(dict.fromkeys(chain.from_iterable(level_rows(y)))))

    @classmethod
    def from_edges(cls, edges: Iterable[Edge] | Mapping[Any, Iterable[str]]) -> Hierarchy:
        """Build a graph, in which labels keep their bare names and may have several parents.

        Args:
            edges: (parent, child) pairs in any order, or a dict from each parent to its children. A parent
                that is None, or is called "root" and has no parent, stands for the root.

        Example:
            >>> Hierarchy.from_edges({"pet": ["cat"], "mammal": ["cat", "bat"]})
            Hierarchy(4 labels, a graph of depth 2)
        """
        return cls(*graphs.number_edges(graphs.child_edges(edges) if isinstance(edges, Mapping) else edges))

    @classmethod
    def from_nested(cls, tree: Mapping[str, Any]) -> Hierarchy:
        """Build a tree from nested dicts and lists.

        Args:
            tree: Such as `{"animal": {"bird": ["owl"], "cat": None}}`. A dict of plain lists, in which a
                child is also a key, is one of parents and children, and is read as `from_edges` reads it.
        """
        return cls(*graphs.number_nested(tree))

    @classmethod
    def flat(cls, names: Iterable[str]) -> Hierarchy:
        """Build a hierarchy in which no label implies another.

        Args:
            names: The labels, in column order. Repeats are dropped.
        """
        distinct = tuple(dict.fromkeys(map(clean, _many(names, "names"))))
        return cls(distinct, ((),) * len(distinct))

    @classmethod
    def read(cls, path: PathLike) -> Hierarchy:
        """Read a hierarchy from a file.

        Args:
            path: A file of paths, an indented outline or Lightroom keyword list, a CSV or Parquet table of
                edges or with a column for each level, an OBO ontology, JSON, or Mulan's XML. The manual's
                page on hierarchies describes each.

        Raises:
            ValueError: If the file could mean two things. The message says what settles it.
        """
        try:
            return cls(*read_graph(path))
        except ValueError as error:
            cause = str(error).removeprefix(f"{path}, ").removeprefix(f"{path}: ")
            raise ValueError(f"{path}{', ' if cause.startswith('line ') else ': '}{cause}") from None

    def to_dict(self) -> dict[str, Any]:
        """Return the hierarchy as JSON values, for `from_dict`."""
        return {
            "names": list(self.names),
            "parents": [list(parents) for parents in self.parents],
            "paths": self.paths,
            "also_top": list(self.also_top),
        } | ({"aliases": [list(alias) for alias in self.aliases]} if self.aliases else {})

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Hierarchy:
        """Rebuild a hierarchy.

        Args:
            saved: The result of `to_dict`, all of which is checked, or a dict from parents to children.
        """
        if graph := graphs.saved_graph(saved):
            return cls(*graph)
        if isinstance(saved, Mapping) and "names" not in saved and graphs.is_child_lists(saved):
            return cls.from_edges(saved)
        raise ValueError("not the result of Hierarchy.to_dict; for nested labels use from_nested")

    def __len__(self) -> int:
        return len(self.names)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and len(self._matches(name)) == 1

    def __repr__(self) -> str:
        shape = "graph" if any(len(parents) > 1 for parents in self.parents) else "tree"
        return f"Hierarchy({len(self)} labels, a {shape} of depth {max(self.depths)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Hierarchy, (self.names, self.parents, self.paths, self.also_top, self.aliases)

    @cached_property
    def depths(self) -> tuple[int, ...]:
        """Each label's longest distance from the root: 1 at the top."""
        depths: list[int] = []
        for parents in self.parents:
            depths.append(1 + max(map(depths.__getitem__, parents), default=0))
        return tuple(depths)

    @cached_property
    def leaves(self) -> tuple[int, ...]:
        """The indices of the labels that have no child."""
        inner = {parent for parents in self.parents for parent in parents}
        return tuple(label for label in range(len(self)) if label not in inner)

    @cached_property
    def short_names(self) -> tuple[str, ...]:
        """Each label's bare name where that is unique, otherwise its whole path."""
        uses = Counter(self._bare_names)
        return tuple(
            bare if uses[bare] == 1 else name for bare, name in zip(self._bare_names, self.names, strict=True)
        )

    @cached_property
    def edges(self) -> tuple[tuple[int, int], ...]:
        """All (parent, child) index pairs, ordered by child."""
        return tuple((p, child) for child, parents in enumerate(self.parents) for p in parents)

    def index(self, name: str) -> int:
        """Return the column of a label.

        Args:
            name: Its whole path, or any ending of it or alias that is unique. A whole path wins. Levels
                may be separated by "/", "|" or ">".

        Raises:
            ValueError: If no label has that name, or several have.
        """
        matches = self._matches(name)
        if len(matches) == 1:
            return matches[0]
        if matches:
            choices = " or ".join(repr(self.names[label]) for label in matches[:4])
            raise ValueError(f"the label {name!r} is ambiguous: write {choices}")
        hint = suggestion(name[:200], (*self.names, *self.short_names))
        raise ValueError(f"unknown label {name!r:.200}{hint}")

    def weights(self, w0: float = 0.75, aggregate: str = "mean") -> Tensor:
        """Return each label's weight in the distance between label sets, as (L,) float64.

        Args:
            w0: The factor from a label's parents to the label. The root weighs 1.
            aggregate: How several parents' weights combine: "mean", "sum", "min" or "max".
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

    def label_rows(self, labels: LabelsLike) -> tuple[Tensor, Tensor]:
        """Return each row's labels and their ancestors, without forming an (N, L) matrix.

        Args:
            labels: For each row a list of names, or one string of names joined by "@"; or 0/1
                indicators (N, L), dense or sparse; a DataFrame with a 0/1 column per label; or levels, as
                for `from_levels`. Lists are levels only if they cannot be read as sets of names.

        Returns:
            `offsets` (N + 1,) and `columns`, int64 on the CPU. Row i has the labels
            `columns[offsets[i]:offsets[i + 1]]`, in rising order.
        """
        keys, rows = label_keys(self, labels)
        keys = closed_keys(self, keys)
        offsets = keys.searchsorted(np.arange(rows + 1) * len(self))
        return torch.from_numpy(offsets), torch.from_numpy(keys % len(self))

    def encode(self, labels: LabelsLike) -> Tensor:
        """Return (N, L) bool indicators with ancestors set, on the CPU.

        Args:
            labels: Anything that `label_rows` takes.
        """
        return torch.from_numpy(indicators(self, *label_keys(self, labels)))

    def decode(self, indicators: LabelsLike, *, most_specific: bool = False) -> list[list[str]]:
        """Return the names in each row, in column order.

        Args:
            indicators: (N, L) zeros and ones, or anything else that `label_rows` takes.
            most_specific: Leave out the labels that another one in the row implies.
        """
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
    def _steps(self) -> list[Integers]:
        """The edges as (2, n) batches of parents and children, from the top down, no child twice in one."""
        first_edge, parents, children = self._links
        turn = np.arange(len(children)) - first_edge[children]
        step = np.array(self.depths)[children] * len(self) + turn
        order = step.argsort(kind="stable")
        cuts = np.flatnonzero(np.diff(step[order])) + 1
        return np.split(np.stack([parents, children])[:, order], cuts, axis=1) if len(order) else []

    @cached_property
    def _bare_names(self) -> tuple[str, ...]:
        """Each label's name without its parent's path. It may hold a slash of its own."""
        return tuple(
            name[len(self.names[parents[0]]) + 1 :] if self.paths and parents else name
            for name, parents in zip(self.names, self.parents, strict=True)
        )

    @cached_property
    def _chains(self) -> list[Chain]:
        """The bare names from the top down to each label. A graph's go by first parents."""
        chains: list[Chain] = []
        for name, parents in zip(self._bare_names, self.parents, strict=True):
            chains.append((*(chains[parents[0]] if parents else ()), name))
        return chains

    @cached_property
    def _namesakes(self) -> dict[str, list[int]]:
        """The labels that each bare name or alias may mean."""
        namesakes: dict[str, list[int]] = {}
        for name, label in dict.fromkeys(chain(zip(self._bare_names, count()), self.aliases)):
            namesakes.setdefault(name, []).append(label)
        return namesakes

    def _matches(self, name: str) -> list[int]:
        """Return the labels that `name` may mean: a whole name wins over the end of a path."""
        if isinstance(name, str) and name in self._columns:
            return [self._columns[name]]
        readings = dict.fromkeys(split_path(name, separator) for separator in (None, *SEPARATORS))
        for whole in map("/".join, readings):
            if whole in self._columns:
                return [self._columns[whole]]
        return next(filter(None, map(self._ending_in, readings)), [])

    def _at_levels(self, path: Chain) -> int | None:
        """Return the label that these bare names lead down to, if there is just one."""
        found = self._ending_in(path)
        found = [label for label in found if self.depths[label] == len(path)] or found
        return found[0] if len(found) == 1 else None

    def _ending_in(self, path: Chain) -> list[int]:
        """Return the labels that are reached by way of these names."""
        reached = self._namesakes.get(path[0], [])
        for name in path[1:]:
            above = set(reached)
            reached = [
                label for label in self._namesakes.get(name, []) if above.intersection(self.parents[label])
            ]
        return reached


def _many(names: Iterable[Any], argument: str) -> Iterable[Any]:
    if isinstance(names, str):
        raise TypeError(f"{argument} must be a list of strings, got the one string {names!r}")
    return names


def _are_indices(values: Sequence[object], below: int) -> bool:
    in_range = all(type(value) is int and 0 <= value < below for value in values)
    return in_range and len(set(values)) == len(values)
