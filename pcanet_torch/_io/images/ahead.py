"""Reading many pictures on threads, and reporting those that fail."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import torch

Source = TypeVar("Source")
Result = TypeVar("Result")


class Failure(NamedTuple):
    """A picture that could not be read: its position in the input, and "name: reason"."""

    row: int
    message: str


def unreadable(failures: Sequence[Failure], way_out: str) -> ValueError:
    """The error that lists every failure, for the caller to raise."""
    count = "1 image" if len(failures) == 1 else f"{len(failures)} images"
    lines = "".join(f"\n  {failure.message}" for failure in sorted(failures))
    return ValueError(f"{count} cannot be read; {way_out}:{lines}")


def read_ahead(
    read: Callable[[Source], Result],
    sources: Iterable[Source],
    failures: list[Failure] | None = None,
    ahead: int = 64,
) -> Iterator[tuple[int, Result]]:
    """Yield (position, read(source)) in order, while threads work on up to `ahead` further sources.

    A source whose `read` raises ValueError or OSError is left out and added to `failures`; without
    that list the error is raised.
    """
    # Sources are handed over in blocks: waking a thread for each would cost more than a small photo does.
    numbered, helpers = enumerate(sources), torch.get_num_threads() - 1
    outcomes: dict[int, Any] = {}

    def work(queue: deque[tuple[int, Source]]) -> None:
        while True:
            try:
                row, source = queue.popleft()
            except IndexError:
                return
            try:
                outcomes[row] = read(source)
            except (ValueError, OSError) as error:
                outcomes[row] = error

    def start_block() -> tuple[list[int], deque[tuple[int, Source]], list[Any]]:
        queue = deque(islice(numbered, max(1, ahead // 2)))
        rows = [row for row, _ in queue]
        return rows, queue, [pool.submit(work, queue) for _ in rows[1 : 1 + helpers]]

    pool = ThreadPoolExecutor(max(1, helpers), thread_name_prefix="decode")
    blocks = deque([start_block()])
    try:
        while blocks[0][0]:
            blocks.append(start_block())
            rows, queue, jobs = blocks[0]
            work(queue)
            for job in jobs:
                job.result()
            blocks.popleft()
            for row in rows:
                if not isinstance(outcome := outcomes.pop(row), Exception):
                    yield row, outcome
                elif failures is None:
                    raise outcome
                else:
                    failures.append(Failure(row, str(outcome)))
    finally:
        for _, queue, _ in blocks:
            queue.clear()
        pool.shutdown(wait=False)
