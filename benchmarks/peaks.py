"""Peak memory: of this process, of its GPU tensors, and of a child. Main memory is read on Linux only."""

import ctypes
import gc
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import torch

_LINUX = sys.platform == "linux"


def reset_peak(device: torch.device) -> int:
    """Forget earlier peaks, and return the bytes in use."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    elif _LINUX:
        ctypes.CDLL(None).malloc_trim(0)  # or the job would reuse freed memory that is still resident
        Path("/proc/self/clear_refs").write_text("5")
    return peak(device)


def peak(device: torch.device) -> int:
    return torch.cuda.max_memory_allocated(device) if device.type == "cuda" else _resident_peak("self")


def run_watched(command: list[str]) -> tuple[str, int]:
    """Return a command's standard output and its peak.

    The peak is sampled, because `wait4` reports the parent's where that was higher.
    """
    most = 0
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, encoding="utf-8") as child:
        while child.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                output, errors = child.communicate(timeout=0.02)
                break
            most = max(most, _resident_peak(str(child.pid)))
    if child.returncode:
        raise RuntimeError(f"{command} ended with status {child.returncode}:\n{errors}")
    return output, most


def _resident_peak(process: str) -> int:
    status = Path("/proc", process, "status").read_text() if _LINUX else ""
    return 1024 * sum(map(int, re.findall(r"VmHWM:\s*(\d+)", status)))
