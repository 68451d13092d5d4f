"""Small tables that are built once for each device, and not sent to the GPU on every call."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pcanet_torch._core.private import is_traced


def constant(make: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Turn `make(*args)`, which builds a small tensor, into `f(*args, device)`, which keeps it.

    Tracers get a tensor of their own, because theirs and real ones must not meet.
    """

    def placed(*args: Any) -> Tensor:
        return make(*args[:-1]).to(args[-1])

    @functools.lru_cache(256)
    def kept(*args: Any) -> Tensor:
        with torch.device("cpu"):  # whatever the default device is
            return placed(*args)

    def fetch(*args: Any) -> Tensor:
        return placed(*args) if is_traced() else kept(*args)

    return fetch
