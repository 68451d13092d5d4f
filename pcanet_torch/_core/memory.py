"""How much is worked on at once, and where large outputs come from."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from .private import is_traced
from .threads import parallel_map

_HUGE_PAGES_FROM = 4 << 20


def piece_bytes(device: torch.device) -> int:
    """Return the size of intermediates to aim for: within a CPU's cache, or enough to fill a GPU."""
    return 16 << 20 if device.type == "cpu" else 1 << 30


def in_pieces(work: Callable[[slice], None], total: int, bytes_each: int, device: torch.device) -> None:
    """Call `work` on slices that cover `range(total)`, and on smaller ones if the GPU's memory runs short.

    A call that runs out of memory is repeated, so it must not have left anything half added.
    """
    start, step = 0, max(1, min(total, piece_bytes(device) // max(bytes_each, 1)))
    while start < total:
        try:
            work(slice(start, min(start + step, total)))
            start += step
        except torch.OutOfMemoryError:
            if step == 1:
                raise
            step //= 2


def side_by_side(work: Callable[[slice], None], total: int, bytes_each: int, device: torch.device) -> None:
    """`in_pieces` for the CPU, with a piece to each thread where there are enough small ones.

    A piece's intermediates then stay with one core, and no thread waits for the others between steps.
    """
    threads = torch.get_num_threads()
    pieces = 4 * total * bytes_each // piece_bytes(device) // threads * threads
    if pieces < 2 * threads or total < 4 * threads or bytes_each > piece_bytes(device):
        return in_pieces(work, total, bytes_each, device)
    pieces = min(pieces, total)
    parallel_map(work, [slice(total * i // pieces, total * (i + 1) // pieces) for i in range(pieces)])


def empty(like: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """`like.new_empty`, but large CPU tensors come from NumPy, whose huge pages are cheaper to touch."""
    if is_traced(like) or not like.is_cpu or math.prod(shape) * dtype.itemsize < _HUGE_PAGES_FROM:
        return like.new_empty(shape, dtype=dtype)
    return torch.from_numpy(np.empty(shape, f"i{dtype.itemsize}")).view(dtype)


def join(parts: list[Tensor]) -> Tensor:
    """`torch.cat` that empties `parts` as it goes, so that main memory never holds the rows twice."""
    if len(parts) == 1:
        return parts.pop()
    sizes = [len(part) for part in parts]
    joined = empty(parts[0], (sum(sizes), *parts[0].shape[1:]), parts[0].dtype)
    for rows in reversed(joined.split(sizes)):
        rows.copy_(parts.pop())
    return joined


def as_bytes(tensor: Tensor) -> Tensor:
    """Return a flat uint8 view of a contiguous tensor. `view(-1)` keeps a single element's odd stride."""
    return tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8)
