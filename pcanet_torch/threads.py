"""Threads for kernels that release the GIL.

numba's own `parallel=True` kills forked DataLoader workers, so kernels are compiled `nogil` and run here.
"""

import contextvars
import itertools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any, TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")

_PIECES_PER_THREAD = 4


@cache
def _pool(workers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(workers, thread_name_prefix="pcanet_torch")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a forked child inherits no threads


def parallel_map(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Return `[function(item) for item in items]`, computed on `torch.get_num_threads()` threads.

    The caller is one of them, so calls may nest. After an error or Ctrl-C no further item is started.
    """
    threads = torch.get_num_threads()
    results: list[Any] = [None] * len(items)
    positions = itertools.count()
    stopped = False

    def work() -> None:
        nonlocal stopped
        try:
            while not stopped and (position := next(positions)) < len(items):
                results[position] = function(items[position])
        finally:
            stopped = True

    others = [
        _pool(threads - 1).submit(contextvars.copy_context().run, work)
        for _ in range(min(threads, len(items)) - 1)
    ]
    try:
        work()
    finally:
        started = [other for other in others if not other.cancel()]
        wait(started)
    for other in started:
        other.result()
    return results


def parallel_ranges(function: Callable[[int, int], R], total: int, least: int = 1) -> list[R]:
    """Call `function(start, stop)` on pieces of `range(total)`, each of `least` items or more, in threads."""
    pieces = max(1, min(total // max(least, 1), _PIECES_PER_THREAD * torch.get_num_threads()))
    return parallel_map(lambda i: function(total * i // pieces, total * (i + 1) // pieces), range(pieces))
