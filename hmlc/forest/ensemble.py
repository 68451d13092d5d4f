"""From examples to trees: bags of rows, batches of trees, and the trees of other ranks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from pcanet_torch._core import ranks

from . import draws
from .grow import Stopping, f_quantiles, grow
from .inputs import Examples
from .projections import Projections, fit_projections, no_projections, stand_count
from .search import NOWHERE, Search
from .settings import columns_tried
from .table import Table, build_table, fixed_row_weights
from .trees import Trees, join, no_trees

_CPU_ENTRIES = 1 << 22
_GPU_ENTRIES, _GPU_BYTES_PER_ENTRY = 1 << 27, 400
_FIRST_STAND_BAG = 1 << 30


@dataclass(frozen=True)
class Bags:
    """The weight of each row in each bag. Any bag can be drawn again from its number and the seed."""

    examples: Examples
    bootstrap: bool
    seed: int

    @cached_property
    def weights(self) -> Tensor:
        features, given = self.examples.features, self.examples.weights
        if given is None:
            return torch.ones(features.height, dtype=torch.int64, device=features.cells.device)
        return fixed_row_weights(given, self.bootstrap).to(features.cells.device)

    @property
    def total(self) -> int:
        """The weight of one bag."""
        return int(self.weights.count_nonzero() if self.bootstrap else self.weights.sum())

    def of(self, numbers: Tensor) -> Tensor:
        """(bags, rows) integer weights."""
        if self.bootstrap:
            return draws.bootstrap_counts(self.seed, numbers.long(), self.weights)
        return self.weights.expand(len(numbers), -1)

    def left_out(self, trees: Trees) -> Tensor:
        """(rows, trees) bool: whether a tree has not seen a row."""
        return torch.cat(
            [self.of(some) == 0 for some in trees.bags.split(1 + _CPU_ENTRIES // len(self.weights))]
        ).T

    def sample(self, most: int) -> Tensor:
        """At most `most` rows on which to choose settings, repeated in proportion to their weights."""
        counts = self.weights
        if (counts[counts > 0] != counts.max()).any():
            counts = self.of(counts.new_full((1,), _FIRST_STAND_BAG - 1))[0]
        else:
            counts = counts.sign()
        rows = torch.repeat_interleave(counts.long())
        return rows if len(rows) <= most else rows[draws.shuffle(self.seed, len(rows), rows.device)[:most]]


@dataclass(frozen=True)
class Kind:
    """One choice among the settings of `HMLCForest` that may be blended."""

    min_samples_leaf: int
    splitter: str
    projections: bool


@dataclass(frozen=True)
class Nursery:
    """Grows trees of any `Kind` on the same examples.

    Trees that split on projections grow in stands, each with one bag and the projections fitted on it,
    so that a row which is out of the bag is unknown to the projections too.
    """

    bags: Bags
    label_weights: Tensor
    projected: bool
    max_features: float | str | None
    max_depth: int | None
    f_test: float | None

    @cached_property
    def projections(self) -> Projections:
        examples = self.bags.examples
        if not self.projected:
            return no_projections(examples.nominal.device)
        stands = torch.arange(stand_count(examples.features.height), device=examples.nominal.device)
        return fit_projections(
            examples, self.bags.of(stands + _FIRST_STAND_BAG), self.label_weights, self.bags.seed
        )

    @cached_property
    def _table(self) -> Table:
        features, nominal, labels, _ = self.bags.examples
        features = self.projections.append(features)
        nominal = torch.nn.functional.pad(nominal, (0, features.width - len(nominal)))
        return build_table(features, nominal, labels, self.label_weights, self.bags.total, self.projected)

    @cached_property
    def _stopping(self) -> Stopping:
        if self.f_test is None or self.f_test == 1:
            return Stopping(self.max_depth, None)
        return Stopping(
            self.max_depth, f_quantiles(self.f_test, self._table.codes.height).to(self._table.device)
        )

    def _search(self, kind: Kind) -> Search:
        own, device = self.bags.examples.features.width, self._table.device
        stands, extra = self.projections.projection_weights.shape[1:] if kind.projections else (1, 0)
        # Constant columns would use up a node's tries. If all are constant, the first stands in.
        varying = self._table.varying[:own].clone()
        varying[0] |= ~varying.any()
        columns = torch.cat([varying.nonzero()[:, 0], torch.arange(own, own + extra, device=device)])
        orders = columns[draws.column_orders(self.bags.seed, len(columns), stands, device)]
        positions = orders.new_full((len(orders), own + extra), NOWHERE)
        positions.scatter_(1, orders, torch.arange(len(columns), device=device).expand_as(orders))
        orders += (orders >= own) * (torch.arange(len(orders), device=device)[:, None] % stands * extra)
        tried, random = columns_tried(self.max_features, len(columns)), kind.splitter == "random"
        return Search(
            orders.int(), positions.int(), tried, 0, kind.min_samples_leaf, random, stands, _budget(device)
        )

    def grow(self, kind: Kind, numbers: range, advance: Callable[[float], None]) -> tuple[Trees, int]:
        """Grow the trees with these `numbers`, shared out among the ranks. Return all, and their depth."""
        table, search, share = self._table, self._search(kind), ranks.share(len(numbers))
        waiting, batches, depth = numbers[share.start : share.stop], [], 0
        while waiting:
            taken = waiting[: _batch_size(table, search, len(waiting))]
            trees = torch.arange(taken.start, taken.stop, taken.step, device=table.device)
            keys, stands = draws.root_keys(self.bags.seed, trees), trees % search.stands
            keys += stands - keys % search.stands
            bags = stands + _FIRST_STAND_BAG if kind.projections else trees
            try:
                batch, levels = grow(table, self.bags.of(bags), bags, keys, search, self._stopping)
            except torch.OutOfMemoryError:
                if search.budget < _CPU_ENTRIES >> 6:
                    raise
                search = search._replace(budget=search.budget // 4)
                continue
            batches.append(batch)
            waiting, depth = waiting[len(taken) :], max(depth, levels)
            advance(len(taken) * ranks.size())
        return _from_all_ranks(join(batches) if batches else no_trees(table.device)), max(ranks.gather(depth))


def _budget(device: torch.device) -> int:
    if device.type != "cuda":
        return _CPU_ENTRIES
    return min(_GPU_ENTRIES, torch.cuda.get_device_properties(device).total_memory // _GPU_BYTES_PER_ENTRY)


def _batch_size(table: Table, search: Search, waiting: int) -> int:
    """As many trees as memory allows, but few enough for the progress bar to move. Batches come out even."""
    rows = table.codes.height
    fitting = (
        search.budget // (2 if table.device.type == "cpu" else 8) // (rows * (1 + table.categories // 128))
    )
    lively = max(16 * search.budget // (rows * (1 + search.tried * table.density)), torch.get_num_threads())
    most = max(int(min(fitting, lively)), 1)
    return -(-waiting // -(-waiting // most))


def _from_all_ranks(own: Trees) -> Trees:
    if ranks.size() == 1:
        return own
    shares = []
    for source, shapes in enumerate(ranks.gather([part.shape for part in own])):
        parts = own if source == ranks.rank() else map(Tensor.new_empty, own, shapes)
        shares.append(Trees(*(ranks.from_rank(source, part) for part in parts)))
    return join([share for share in shares if len(share.roots)])
