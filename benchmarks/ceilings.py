"""The most that this machine does in a second, and how near a job comes to it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
from torch.nn.functional import conv2d

from pcanet_torch._core.precision import exact_float32
from pcanet_torch._core.private import multiplies_bytes


@dataclass(frozen=True)
class Work:
    """The least that a job needs by our method. A multiply-add is two operations."""

    flops: float = 0
    byte_ops: float = 0  # int8; where the device has no such product they count as `flops`
    bytes: float = 0  # to be read or written once


def floor(work: Work, device: torch.device) -> tuple[float, str]:
    """Return the seconds that `work` would take at the ceilings, and which ceiling decides that."""
    rates = ceilings(device)
    arithmetic = work.flops / rates.flops + work.byte_ops / rates.byte_ops
    return max((arithmetic, "arithmetic"), (work.bytes / rates.bytes, "bandwidth"))


@cache
def ceilings(device: torch.device) -> Work:
    """Return the work of one second in torch's fastest routines, each on a problem that suits it."""
    side = 1024 if device.type == "cpu" else 8192
    square = torch.ones(side, side, device=device)
    maps = torch.ones(side // 128, 128, 32, 32, device=device).to(memory_format=torch.channels_last)
    bank = torch.ones(128, 128, 3, 3, device=device).to(memory_format=torch.channels_last)
    with exact_float32(device):
        flops = 2 * side**3 / _least_seconds(lambda: square @ square, device)
        if device.type == "cpu":  # oneDNN convolves faster than MKL multiplies; cuDNN may skip products
            products = 2 * len(maps) * 30 * 30 * bank.numel()
            flops = max(flops, products / _least_seconds(lambda: conv2d(maps, bank), device))
    byte_ops = flops
    if multiplies_bytes(device):
        narrow = torch.ones(2 * side, side, dtype=torch.int8, device=device)
        byte_ops = 8 * side**3 / _least_seconds(lambda: torch._int_mm(narrow, narrow.T), device)
    source, target = torch.ones(2, 64 << 20, device=device)
    copied = 2 * source.nbytes / _least_seconds(lambda: target.copy_(source), device)
    return Work(flops, byte_ops, max(copied, source.nbytes / _least_seconds(source.sum, device)))


def timed(job: Callable[[], object], device: torch.device) -> tuple[float, object]:
    """Return the seconds until `job` and all that it queued on the device are done, and its result."""
    synchronize = torch.get_device_module(device).synchronize
    synchronize(device)
    start = time.perf_counter()
    result = job()
    synchronize(device)
    return time.perf_counter() - start, result


def _least_seconds(job: Callable[[], object], device: torch.device) -> float:
    return min(timed(job, device)[0] for _ in range(12))
