"""The few collective steps that fitting needs. Outside `across_ranks` they do nothing."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import torch.distributed as dist
from torch import Tensor

from .memory import as_bytes

T = TypeVar("T")

_group: ContextVar[Any] = ContextVar("group", default=None)


def across_ranks(group: "dist.ProcessGroup | None" = None) -> AbstractContextManager[None]:
    """Make every `fit` inside the block a joint one of the ranks in `group` (default: all of them).

    Each rank passes its own rows and ends with the same model. It has to be asked for, because a job
    that fits on one rank alone would otherwise wait for the others for ever.

    Args:
        group: A `torch.distributed` process group.

    Raises:
        RuntimeError: If `torch.distributed.init_process_group` has not been called.
    """
    if not dist.is_initialized():
        raise RuntimeError(
            "across_ranks needs a process group: call torch.distributed.init_process_group first"
        )
    return _using(dist.group.WORLD if group is None else group)


def alone() -> AbstractContextManager[None]:
    """Step out of `across_ranks` for work that this rank does by itself."""
    return _using(None)


@contextmanager
def _using(group: Any) -> Iterator[None]:
    token = _group.set(group)
    try:
        yield
    finally:
        _group.reset(token)


def rank() -> int:
    """Return this process's number in the joint fit, or 0."""
    return 0 if _group.get() is None else dist.get_rank(_group.get())


def size() -> int:
    """Return how many processes share the fit."""
    return 1 if _group.get() is None else dist.get_world_size(_group.get())


def shares(total: int) -> list[range]:
    """Return each rank's part of `range(total)`. The parts follow each other in rank order."""
    return [range(total * each // size(), total * (each + 1) // size()) for each in range(size())]


def share(total: int) -> range:
    """Return this rank's part of `range(total)`."""
    return shares(total)[rank()]


def add_up(tensor: Tensor) -> Tensor:
    """Return the sum of `tensor` over the ranks. A contiguous tensor is overwritten with it."""
    if size() > 1:
        tensor = tensor.contiguous()
        dist.all_reduce(tensor, group=_group.get())
    return tensor


def highest(tensor: Tensor) -> Tensor:
    """Return the highest of each value of `tensor` over the ranks."""
    if size() > 1:
        tensor = tensor.contiguous().clone()
        dist.all_reduce(tensor, dist.ReduceOp.MAX, group=_group.get())
    return tensor


def from_rank(source: int, tensor: Tensor) -> Tensor:
    """Return the `tensor` of rank `source`. The others pass one of the same shape, to be overwritten."""
    if size() > 1:
        tensor = tensor.contiguous()
        if tensor.numel():  # sent as bytes, because gloo and NCCL each lack some integer types
            dist.broadcast(as_bytes(tensor), group=_group.get(), group_src=source)
    return tensor


def gather(value: T) -> list[T]:
    """Return every rank's small, picklable `value`, in rank order."""
    values = [value] * size()
    if size() > 1:
        dist.all_gather_object(values, value, group=_group.get())
    return values


def gather_rows(rows: Tensor) -> Tensor:
    """Join every rank's `rows` in rank order. Their numbers may differ."""
    if size() == 1:
        return rows
    counts = gather(len(rows))
    joined = rows.new_empty(sum(counts), *rows.shape[1:])
    for source, part in enumerate(joined.split(counts)):
        from_rank(source, part.copy_(rows) if source == rank() else part)
    return joined
