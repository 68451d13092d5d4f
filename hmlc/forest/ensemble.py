"""From examples to a forest: bags of rows, batches of trees, and the trees of other ranks."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from pcanet_torch import ranks
from pcanet_torch.progress import task

from . import draws
from .grow import Stopping, f_quantiles, grow
from .inputs import Examples
from .search import Search
from .table import Table, build_table, fixed_row_weights
from .trees import Trees, join, no_trees

_CPU_ENTRIES = 1 << 22
_GPU_ENTRIES, _GPU_BYTES_PER_ENTRY = 1 << 27, 400


@dataclass(frozen=True)
class Bags:
    """The weight of each row in each tree. Any tree's can be drawn again from the seed."""

    examples: Examples
    bootstrap: bool
    seed: int

    @cached_property
    def _weights(self) -> Tensor:
        features, given = self.examples.features, self.examples.weights
        if given is None:
            return torch.ones(features.height, dtype=torch.int64, device=features.cells.device)
        return fixed_row_weights(given, self.bootstrap).to(features.cells.device)

    @property
    def total(self) -> int:
        """The weight of one tree's rows."""
        return int(self._weights.count_nonzero() if self.bootstrap else self._weights.sum())

    def of(self, trees: Tensor) -> Tensor:
        """(trees, rows) integer weights."""
        if self.bootstrap:
            return draws.bootstrap_counts(self.seed, trees, self._weights)
        return self._weights.expand(len(trees), -1)

    def left_out(self, count: int) -> Tensor:
        """(rows, trees) bool: whether each of the first `count` trees has not seen each row."""
        trees = torch.arange(count, device=self._weights.device)
        return torch.cat(
            [self.of(some) == 0 for some in trees.split(1 + _CPU_ENTRIES // len(self._weights))]
        ).T


@dataclass(frozen=True)
class Growth:
    """The settings of `HMLCForest` that shape a tree, with the number of columns `tried` per node."""

    tried: int
    min_leaf: int
    max_depth: int | None
    random: bool
    f_test: float | None


def grow_forest(bags: Bags, label_weights: Tensor, growth: Growth, count: int) -> tuple[Trees, int]:
    """Grow `count` trees, shared out among the ranks. Return them all, and their depth."""
    features, nominal, labels, _ = bags.examples
    table = build_table(features, nominal, labels, label_weights, bags.total)
    orders = draws.column_orders(bags.seed, features.width, table.device)
    positions = torch.empty_like(orders).scatter_(1, orders, orders.new_ones(orders.shape).cumsum(1) - 1)
    budget = _budget(table.device)
    search = Search(orders.int(), positions.int(), growth.tried, 0, growth.min_leaf, growth.random, budget)
    quantiles = (
        None if growth.f_test is None else f_quantiles(growth.f_test, features.height).to(table.device)
    )

    waiting, batches, depth = ranks.share(count), [], 0
    with task("Growing trees", len(waiting)) as advance:
        while waiting:
            taken = waiting[: _batch_size(table, search, len(waiting))]
            trees = torch.arange(taken.start, taken.stop, device=table.device)
            keys = draws.root_keys(bags.seed, trees)
            try:
                batch, levels = grow(
                    table, bags.of(trees), keys, search, Stopping(growth.max_depth, quantiles)
                )
            except torch.OutOfMemoryError:
                if search.budget < _CPU_ENTRIES >> 6:
                    raise
                search = search._replace(budget=search.budget // 4)
                continue
            batches.append(batch)
            waiting, depth = waiting[len(taken) :], max(depth, levels)
            advance(len(taken))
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
