"""Drawing the rows that each tree grows on, a whole group at a time."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from . import draws
from .coded_data import fixed_row_weights
from .copies import Grouping
from .segments import add_by, extreme_by, spread
from .trees import Trees
from .validation import Examples

FIRST_PROJECTION_BAG = 1 << 30

_ENTRIES_AT_ONCE = 1 << 22
_SPARE_DRAWS = 8


@dataclass(frozen=True)
class Bags:
    """The weight of each row in each bag. Any bag can be drawn again from its number and the seed.

    With a `grouping`, a group's chance of being drawn is the weight of its heaviest row, and each row then
    counts in proportion to its own. A row stands for its later copies, so that a leaf counts them once.
    """

    examples: Examples
    bootstrap: bool
    seed: int
    grouping: Grouping | None = None

    @cached_property
    def weights(self) -> Tensor:
        """(rows,) int64: the sample weights as whole numbers."""
        features, given = self.examples.features, self.examples.weights
        if given is None:
            return torch.ones(features.height, dtype=torch.int64, device=features.own.cells.device)
        return fixed_row_weights(given, self.bootstrap)

    @cached_property
    def merged_weights(self) -> Tensor:
        """(rows,) int64: the weights, with those of copies given to their originals."""
        if self.grouping is None:
            return self.weights
        return add_by(self.grouping.originals, self.weights, len(self.weights))

    @cached_property
    def _chances(self) -> Tensor:
        if self.grouping is None:
            return self.weights
        return extreme_by(self.grouping.leaders, self.weights, len(self.weights), "amax", 0)

    @cached_property
    def _most_draws(self) -> Tensor:
        """(rows,) a limit on how often each row's group is drawn, which chance alone does not reach."""
        assert self.grouping is not None
        expected = self._chances * self._chances.count_nonzero() // self._chances.sum()
        return (2 * expected + _SPARE_DRAWS)[self.grouping.leaders]

    @property
    def total(self) -> int:
        """The weight of one bag, or with groups the most that it can be."""
        if self.grouping is not None:
            return int(self._most_draws[self.weights > 0].sum())
        return int(self.weights.count_nonzero() if self.bootstrap else self.weights.sum())

    def of(self, numbers: Tensor) -> Tensor:
        """Return (bags, rows) integer weights."""
        if not self.bootstrap:
            return self.weights.expand(len(numbers), -1)
        counts = self._draws(numbers)
        if self.grouping is None:
            return counts
        counts = torch.minimum(counts, self._most_draws) * self.merged_weights
        if self.examples.weights is not None:  # a fraction of a draw is rounded at random
            chances = self._chances[self.grouping.leaders].clamp(min=1)
            rows = torch.arange(len(chances), device=chances.device)
            keys = draws.derive(draws.root_keys(self.seed, numbers.long())[:, None], ~rows)
            counts = (counts + keys * chances // draws.KEYS) // chances
        return counts.int()

    def _draws(self, numbers: Tensor) -> Tensor:
        counts = draws.bootstrap_counts(self.seed, numbers.long(), self._chances)
        return counts if self.grouping is None else counts[:, self.grouping.leaders]

    def left_out(self, trees: Trees) -> Tensor:
        """Return (rows, trees) bool: whether a tree has seen neither a row nor its group."""
        return torch.cat([self._draws(some) == 0 for some in self._batches(trees)]).T

    def sample(self, most: int) -> Tensor:
        """Return at most `most` rows on which to choose settings, repeated in proportion to their weights."""
        counts = self.weights
        if (counts[counts > 0] != counts.max()).any():
            counts = draws.bootstrap_counts(
                self.seed, counts.new_full((1,), FIRST_PROJECTION_BAG - 1), counts
            )[0]
        else:
            counts = counts.sign()
        rows = torch.repeat_interleave(counts.long())
        return rows if len(rows) <= most else rows[draws.shuffle(self.seed, len(rows), rows.device)[:most]]

    def grew(self, trees: Trees, leaves: Tensor) -> bool:
        """Return whether the trees grew on these bags, given the (rows, trees) leaves that the rows reach.

        Each leaf must have as many rows as it was grown with, and in the first tree the same labels.
        """
        drawn = torch.cat([self.of(some) > 0 for some in self._batches(trees)]).T
        if not torch.equal(leaves[drawn].bincount(minlength=len(trees.leaf_rows)).int(), trees.leaf_rows):
            return False
        rows, width = drawn[:, 0].nonzero()[:, 0], self.examples.labels.width
        reached, (holders, labels) = leaves[rows, 0].long(), self.examples.labels.non_zeros(rows)
        distinct, offsets = reached.unique(), trees.leaf_offsets
        owners, places = spread(offsets[distinct], offsets[distinct + 1])
        stored = distinct[owners] * width + trees.leaf_labels[places]
        return torch.equal((reached[holders] * width + labels).unique(), stored.unique())

    def _batches(self, trees: Trees) -> tuple[Tensor, ...]:
        return trees.bags.split(1 + _ENTRIES_AT_ONCE // len(self.weights))
