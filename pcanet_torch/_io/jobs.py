"""Where a command's work runs: on which device, and under torchrun on which ranks."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Literal

from .._core.progress import show_progress

if TYPE_CHECKING:
    import torch

# Roughly what a CPU gets through in the second or two that it takes to start CUDA and load its kernels.
_WORTH_A_CARD = {"photos": 100, "values to learn": 100_000, "rows to score": 20_000}
_named: ContextVar[str | None] = ContextVar("device", default=None)


@contextmanager
def job(device: str | None) -> Iterator[None]:
    """Run a block with progress shown and `--device` checked, and under torchrun `across_ranks`."""
    import torch
    import torch.distributed as dist

    from .._core import ranks

    with ExitStack() as stack:
        _check_present(device)
        if int(os.environ.get("WORLD_SIZE", 1)) > 1 and dist.is_torchelastic_launched():
            on_cards = device != "cpu" and torch.cuda.is_available()
            device = f"cuda:{os.environ['LOCAL_RANK']}" if on_cards else "cpu"
            _check_present(device)
            if on_cards:
                torch.cuda.set_device(device)
            dist.init_process_group("cpu:gloo,cuda:nccl" if on_cards else "gloo")
            stack.callback(dist.destroy_process_group)
            stack.enter_context(ranks.across_ranks())
        stack.callback(_named.reset, _named.set(device))
        if ranks.rank() == 0:
            stack.enter_context(show_progress())
        try:
            yield
        except torch.OutOfMemoryError as error:
            raise MemoryError("the GPU ran out of memory: free some, or use --device cpu") from error
        except RuntimeError as error:
            if "DefaultCPUAllocator" not in str(error):  # torch has no class for main memory running out
                raise
            raise MemoryError from error


def device_for(count: int, unit: Literal["photos", "values to learn", "rows to score"]) -> "torch.device":
    """Return the device that the `job` named, or else a card if there is one and the work repays it."""
    import torch

    on_card = count >= _WORTH_A_CARD[unit] and not _named.get() and torch.cuda.is_available()
    return torch.device("cuda" if on_card else _named.get() or "cpu")


def _check_present(name: str | None) -> None:
    import torch

    if name in (None, "cpu"):
        return
    cards = torch.cuda.device_count() if torch.cuda.is_available() else 0
    present = ["cpu", *["cuda"][:cards], *(f"cuda:{index}" for index in range(cards))]
    if name not in present:
        raise ValueError(f"--device {name}: this machine has {', '.join(present)}")
