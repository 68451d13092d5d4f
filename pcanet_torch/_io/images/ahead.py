"""Reading many pictures on threads, and reporting those that fail."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TypeVar

import torch

from ..._core.progress import first_few
from ..._core.threads import parallel_map

Source = TypeVar("Source")
Result = TypeVar("Result")


class Failure(NamedTuple):
    """A picture that could not be read: its position in the input, and "name: reason"."""

    row: int
    message: str


def unreadable(failures: Sequence[Failure], way_out: str) -> ValueError:
    """Return the error that lists the first failures and counts the rest, for the caller to raise."""
    count = "1 image" if len(failures) == 1 else f"{len(failures):,} images"
    listing = first_few([failure.message for failure in sorted(failures)], "\n  ")
    return ValueError(f"{count} cannot be read; {way_out}:\n  {listing}")


def read_ahead(
    read: Callable[[Source], Result],
    sources: Iterable[Source],
    failures: list[Failure] | None = None,
    ahead: int = 64,
) -> Iterator[tuple[int, Result]]:
    """Yield (position, read(source)) in order, reading `ahead` sources at a time on torch's threads.

    A source whose `read` raises ValueError or OSError is left out and added to `failures`; without
    that list the error is raised.
    """

    def attempt(source: Source) -> Result | Exception:
        try:
            return read(source)
        except (ValueError, OSError) as error:
            return error

    numbered = enumerate(sources)
    while block := dict(islice(numbered, max(ahead, torch.get_num_threads()))):
        for row, outcome in zip(block, parallel_map(attempt, list(block.values())), strict=True):
            if not isinstance(outcome, Exception):
                yield row, outcome
            elif failures is None:
                raise outcome
            else:
                failures.append(Failure(row, str(outcome)))
