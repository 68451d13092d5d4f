"""Decoding photos into a recipe's pictures, and what becomes of those that cannot be read."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from .._core import ranks
from .._core.progress import track
from .._io.images import Failure, read_ahead, unreadable
from .photos import Photo
from .recipes import Recipe


class Pictures:
    """The photos of one job, of which each rank decodes the rows that it is asked for."""

    def __init__(self, photos: Sequence[Photo], recipe: Recipe, upright: bool, batch: int) -> None:
        self.photos, self.recipe, self.upright, self.batch = photos, recipe, upright, batch
        self._failures: list[Failure] = []

    def read(self, rows: Sequence[int], activity: str) -> Iterator[tuple[int, np.ndarray]]:
        """Yield (row, picture) for those of `rows` that can be read."""
        failed: list[Failure] = []
        images = (self.photos[row].image for row in rows)
        decode = partial(self.recipe.picture, upright=self.upright)
        for position, picture in track(
            read_ahead(decode, images, failed, 2 * self.batch), activity, len(rows)
        ):
            yield rows[position], picture
        self._failures += [Failure(rows[position], message) for position, message in failed]

    def failures(self) -> list[Failure]:
        """Return the photos that any rank could not read."""
        return sorted(failure for part in ranks.gather(self._failures) for failure in part)


def readable_rows(total: int, failures: Sequence[Failure], skip_unreadable: bool) -> list[int]:
    """Return the rows that did not fail. Failures are an error, or a warning if they are to be skipped."""
    if len(failures) == total:
        raise unreadable(failures, "there is nothing else to work on")
    if failures and not skip_unreadable:
        raise unreadable(
            failures, "mend them, or go on without them by --skip-unreadable (skip_unreadable=True)"
        )
    if failures and ranks.rank() == 0:
        warnings.warn(str(unreadable(failures, "going on without them")), stacklevel=3)
    return sorted(set(range(total)) - {failure.row for failure in failures})
