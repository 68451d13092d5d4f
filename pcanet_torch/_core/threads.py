"""Threads for kernels that release the GIL.

numba's own `parallel=True` kills forked DataLoader workers, so kernels are compiled `nogil` and run here.
They borrow torch's OpenMP threads: those spin for milliseconds after each torch operation, and threads
of our own would lose half the cores to them.
"""

import contextvars
import ctypes
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import torch

from .precision import exact_float32
from .private import openmp_function

T = TypeVar("T")
R = TypeVar("R")

_PIECES_PER_THREAD = 4
_OMP_PAUSE_SOFT = 1
_CPU = torch.device("cpu")
_nested = contextvars.ContextVar("nested", default=False)

_Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_openmp_parallel: Any = openmp_function("GOMP_parallel")

# A forked child would wait for OpenMP threads that the fork does not copy. These start again when needed.
if hasattr(os, "register_at_fork") and (_release_threads := openmp_function("omp_pause_resource_all")):
    os.register_at_fork(before=partial(_release_threads, _OMP_PAUSE_SOFT))


def _threads() -> int:
    return 1 if _nested.get() else torch.get_num_threads()


def _on_threads(workers: list[Iterator[None]]) -> None:
    """Run each generator to its end, on a thread each. This thread is one of them."""
    if _openmp_parallel:
        # No Python frame may stand between OpenMP and a worker's `try`: Ctrl-C would be lost in it.
        _openmp_parallel(_Callback(partial(next, map(next, workers))), None, len(workers), 0)
        return
    with ThreadPoolExecutor(len(workers) - 1) as pool:
        for worker in workers[1:]:
            pool.submit(next, worker, None)
        next(workers[0], None)


def parallel_map(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Return `[function(item) for item in items]`, computed on `torch.get_num_threads()` threads.

    The threads take the caller's back end and gradient mode. A call inside another runs on its own thread
    alone. After an error or Ctrl-C no further item is started.
    """
    threads = _threads()
    if threads == 1 or len(items) < 2:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    errors: list[BaseException] = []
    positions = itertools.count()
    context = contextvars.copy_context()
    context.run(_nested.set, True)
    inference, gradients = torch.is_inference_mode_enabled(), torch.is_grad_enabled()

    def work() -> Iterator[None]:
        try:
            yield
            with torch.inference_mode(inference), torch.set_grad_enabled(gradients), exact_float32(_CPU):
                while not errors and (position := next(positions)) < len(items):
                    results[position] = context.copy().run(function, items[position])
        except BaseException as error:  # it cannot travel through OpenMP's frames
            errors.append(error)

    workers = [work() for _ in range(threads)]
    for worker in workers:
        next(worker)
    _on_threads(workers)
    if errors:
        raise errors[0]
    return results


def parallel_ranges(function: Callable[[int, int], R], total: int, least: int = 1) -> list[R]:
    """Call `function(start, stop)` on pieces of `range(total)`, each of `least` items or more, in threads."""
    threads = _threads()
    pieces = min(total // max(least, 1), _PIECES_PER_THREAD * threads)
    if pieces < 2 or _nested.get():
        return [function(0, total)]
    pieces -= pieces % threads if pieces > threads else 0
    return parallel_map(lambda i: function(total * i // pieces, total * (i + 1) // pieces), range(pieces))
