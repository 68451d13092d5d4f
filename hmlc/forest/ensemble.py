"""From bags of rows to trees: batches of trees, and the trees of other ranks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from pcanet_torch._core import ranks

from . import draws
from .bags import FIRST_PROJECTION_BAG, Bags
from .coded_data import CodedData, code_data
from .csr import marked_or_first
from .grow import Stopping, f_quantiles, grow
from .projections import Projections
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
    projections: Projections
    max_features: float | str | None
    max_depth: int | None
    f_test: float | None

    @cached_property
    def _kept(self) -> Tensor:
        """The columns that trees may split on. Without projections, those of zeros alone are left out."""
        features = self.bags.examples.features
        if self.projections.width:
            return torch.arange(features.width + self.projections.width, device=features.own.cells.device)
        with features.holders():
            return marked_or_first(ranks.add_up(features.own.filled_columns().int()) > 0)

    @cached_property
    def _data(self) -> CodedData:
        """The kept columns. Of shared rows, only this rank's, and one of zeros that stands for the others."""
        features, nominal, labels, _ = self.bags.examples
        features = features._replace(own=self.projections.append(features.own))
        nominal, spare = functional.pad(nominal, (0, self.projections.width)), int(features.shared)
        with features.holders():
            for rank, share in enumerate(ranks.shares(len(self._kept))):
                part = features.columns(self._kept[share.start : share.stop], len(share) + spare)
                if rank == ranks.rank():
                    own, sources = part, self._kept[share.start : share.stop]
                del part
        sources, nominal = (functional.pad(each, (0, spare)) for each in (sources, nominal[sources]))
        keep_dense = self.projections.width > 0
        return code_data(own, sources, nominal, labels, self.label_weights, self.bags.total, keep_dense)

    @cached_property
    def _stopping(self) -> Stopping:
        if self.f_test is None or self.f_test == 1:
            return Stopping(self.max_depth, None)
        return Stopping(
            self.max_depth, f_quantiles(self.f_test, self._data.codes.height).to(self._data.device)
        )

    def _search(self, kind: Kind) -> Search:
        """Shuffle the columns that trees of this kind may try."""
        data, device, share = self._data, self._data.device, ranks.share(len(self._kept))
        plain = len(self._kept) - self.projections.width
        sets, extra = self.projections.projection_weights.shape[1:] if kind.projections else (1, 0)
        # Constant columns would use up a node's tries.
        varying = marked_or_first(ranks.gather_rows(data.varying[: len(share)].byte())[:plain] > 0)
        columns = torch.cat([varying, torch.arange(plain, plain + extra, device=device)])
        orders = columns[draws.column_orders(self.bags.seed, len(columns), sets, device)]
        orders += (orders >= plain) * (torch.arange(len(orders), device=device)[:, None] % sets * extra)
        orders = (orders - share.start).where((orders >= share.start) & (orders < share.stop), len(share))
        positions = orders.new_full((len(orders), len(share) + 1), NOWHERE, dtype=torch.int32)
        places = torch.arange(len(columns), dtype=torch.int32, device=device)
        positions.scatter_(1, orders, places.expand_as(orders))[:, -1] = NOWHERE
        tried, random = columns_tried(self.max_features, len(columns)), kind.splitter == "random"
        limits = kind.min_samples_leaf, random, share.start + 2, sets, _budget(device)
        return Search(orders.int(), positions, tried, 0, *limits)

    def grow(self, kind: Kind, numbers: range, advance: Callable[[float], None]) -> tuple[Trees, int]:
        """Grow the trees with these `numbers`, and return them and their depth.

        Ranks that each have all rows share out the trees. Otherwise they grow every tree together.
        """
        features = self.bags.examples.features
        if features.shared:
            return self._grow(kind, numbers, advance)
        share, count = ranks.share(len(numbers)), ranks.size()
        with features.holders():
            trees, depth = self._grow(
                kind, numbers[share.start : share.stop], lambda done: advance(done * count)
            )
        return _from_all_ranks(trees), max(ranks.gather(depth))

    def _grow(self, kind: Kind, waiting: range, advance: Callable[[float], None]) -> tuple[Trees, int]:
        data, search, batches, depth = self._data, self._search(kind), [], 0
        while waiting:
            taken = waiting[: min(ranks.gather(_batch_size(data, search, len(waiting))))]
            trees = torch.arange(taken.start, taken.stop, taken.step, device=data.device)
            keys, sets = draws.root_keys(self.bags.seed, trees), trees % search.projection_sets
            keys += sets - keys % search.projection_sets
            bags = sets + FIRST_PROJECTION_BAG if kind.projections else trees
            try:
                batch, levels = grow(data, self.bags.of(bags), bags, keys, search, self._stopping)
            except torch.OutOfMemoryError:
                if search.budget < _CPU_ENTRIES >> 6 or ranks.size() > 1:  # the others cannot start again
                    raise
                search = search._replace(budget=search.budget // 4)
                continue
            batches.append(batch)
            waiting, depth = waiting[len(taken) :], max(depth, levels)
            advance(len(taken))
        return join(batches) if batches else no_trees(data.device), depth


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
    for source, kinds in enumerate(ranks.gather([(part.shape, part.dtype) for part in own])):
        empty = (own.roots.new_empty(shape, dtype=dtype) for shape, dtype in kinds)
        parts = own if source == ranks.rank() else empty
        shares.append(Trees(*(ranks.from_rank(source, part) for part in parts)))
    return join([share for share in shares if len(share.roots)])
