"""From bags of rows to trees: batches of trees, and the trees of other ranks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from pcanet_torch._core import ranks

from . import draws
from .bags import FIRST_PROJECTION_BAG, Bags
from .coded_data import CodedData, code_data
from .grow import Stopping, f_quantiles, grow
from .projections import Projections, fit_projections, no_projections, set_count
from .search import NOWHERE, Search
from .settings import columns_tried
from .trees import Trees, join, no_trees

_CPU_ENTRIES = 1 << 22
_GPU_ENTRIES, _GPU_BYTES_PER_ENTRY = 1 << 27, 400


@dataclass(frozen=True)
class Kind:
    """One choice among the settings of `HMLCForest` that may be blended."""

    min_samples_leaf: int
    splitter: str
    projections: bool


@dataclass(frozen=True)
class Grower:
    """Grows trees of any `Kind` on the same examples.

    Trees that split on projections share a few sets of them. A set is fitted on one bag, on which its trees
    grow too, so that a row which is out of the bag is unknown to the projections as well.
    """

    bags: Bags
    label_weights: Tensor
    by_name: Tensor
    projected: bool
    max_features: float | str | None
    max_depth: int | None
    f_test: float | None

    @cached_property
    def projections(self) -> Projections:
        """Every set of projections, fitted on first use."""
        examples = self.bags.examples
        if not self.projected:
            return no_projections(examples.nominal.device)
        sets = torch.arange(set_count(examples.features.height), device=examples.nominal.device)
        return fit_projections(
            examples,
            self.bags.of(sets + FIRST_PROJECTION_BAG),
            self.label_weights,
            self.by_name,
            self.bags.seed,
        )

    @cached_property
    def _data(self) -> CodedData:
        features, nominal, labels, _ = self.bags.examples
        features = self.projections.append(features)
        nominal = torch.nn.functional.pad(nominal, (0, features.width - len(nominal)))
        return code_data(features, nominal, labels, self.label_weights, self.bags.total, self.projected)

    @cached_property
    def _stopping(self) -> Stopping:
        if self.f_test is None or self.f_test == 1:
            return Stopping(self.max_depth, None)
        return Stopping(
            self.max_depth, f_quantiles(self.f_test, self._data.codes.height).to(self._data.device)
        )

    def _search(self, kind: Kind) -> Search:
        """Shuffle the columns that trees of this kind may try."""
        data, device = self._data, self._data.device
        own = data.codes.width - self.projections.width
        sets, extra = self.projections.projection_weights.shape[1:] if kind.projections else (1, 0)
        # Constant columns would use up a node's tries. If all are constant, the first is offered.
        varying = data.varying[:own].clone()
        varying[0] |= ~varying.any()
        columns = torch.cat([varying.nonzero()[:, 0], torch.arange(own, own + extra, device=device)])
        orders = columns[draws.column_orders(self.bags.seed, len(columns), sets, device)]
        positions = orders.new_full((len(orders), own + extra), NOWHERE, dtype=torch.int32)
        places = torch.arange(len(columns), dtype=torch.int32, device=device)
        positions.scatter_(1, orders, places.expand_as(orders))
        orders += (orders >= own) * (torch.arange(len(orders), device=device)[:, None] % sets * extra)
        tried, random = columns_tried(self.max_features, len(columns)), kind.splitter == "random"
        return Search(orders.int(), positions, tried, 0, kind.min_samples_leaf, random, sets, _budget(device))

    def grow(self, kind: Kind, numbers: range, advance: Callable[[float], None]) -> tuple[Trees, int]:
        """Grow the trees with these `numbers`, shared out among the ranks. Return all, and their depth."""
        data, search, share = self._data, self._search(kind), ranks.share(len(numbers))
        waiting, batches, depth = numbers[share.start : share.stop], [], 0
        while waiting:
            taken = waiting[: _batch_size(data, search, len(waiting))]
            trees = torch.arange(taken.start, taken.stop, taken.step, device=data.device)
            keys, sets = draws.root_keys(self.bags.seed, trees), trees % search.projection_sets
            keys += sets - keys % search.projection_sets
            bags = sets + FIRST_PROJECTION_BAG if kind.projections else trees
            try:
                batch, levels = grow(data, self.bags.of(bags), bags, keys, search, self._stopping)
            except torch.OutOfMemoryError:
                if search.budget < _CPU_ENTRIES >> 6:
                    raise
                search = search._replace(budget=search.budget // 4)
                continue
            batches.append(batch)
            waiting, depth = waiting[len(taken) :], max(depth, levels)
            advance(len(taken) * ranks.size())
        return _from_all_ranks(join(batches) if batches else no_trees(data.device)), max(ranks.gather(depth))


def _budget(device: torch.device) -> int:
    """Return how many (row, column) pairs a search may hold at once."""
    if device.type != "cuda":
        return _CPU_ENTRIES
    return min(_GPU_ENTRIES, torch.cuda.get_device_properties(device).total_memory // _GPU_BYTES_PER_ENTRY)


def _batch_size(data: CodedData, search: Search, waiting: int) -> int:
    """Return an even batch of as many trees as memory allows, but few enough to move the progress bar."""
    rows = data.codes.height
    fitting = (
        search.budget // (2 if data.device.type == "cpu" else 8) // (rows * (1 + data.categories // 128))
    )
    lively = max(16 * search.budget // (rows * (1 + search.tried * data.density)), torch.get_num_threads())
    most = max(int(min(fitting, lively)), 1)
    return -(-waiting // -(-waiting // most))


def _from_all_ranks(own: Trees) -> Trees:
    """Join the trees that each rank has grown."""
    if ranks.size() == 1:
        return own
    shares = []
    for source, shapes in enumerate(ranks.gather([part.shape for part in own])):
        parts = own if source == ranks.rank() else map(Tensor.new_empty, own, shapes)
        shares.append(Trees(*(ranks.from_rank(source, part) for part in parts)))
    return join([share for share in shares if len(share.roots)])
