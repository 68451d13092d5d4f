"""How much memory a job may take: the machine's, a container's, a batch job's or a card's."""

import os
from collections.abc import Iterator
from pathlib import Path

import torch

_GROUPS = Path("/sys/fs/cgroup")
_OWN_GROUPS = Path("/proc/self/cgroup")
_SHARE = 0.75  # of the limit; the rest is for the system and for what the estimates miss
_ASSUMED_BYTES = 16 * 10**9  # where the system does not say, as on Windows


def memory_budget(gigabytes: float | None = None) -> float:
    """Return the bytes of main memory that this process may plan with.

    That is `gigabytes` if given. Otherwise it is three quarters of the lowest limit that the machine,
    a control group or SLURM sets, divided among the ranks that torchrun started on this machine.
    """
    if gigabytes:
        return gigabytes * 1e9
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else None
    limit = min([machine or _ASSUMED_BYTES, *_group_limits(), *_slurm_limits()])
    return _SHARE * limit / int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def card_budget(device: torch.device) -> int:
    """Return the bytes that torch can still allocate on a CUDA device, counting its idle cache."""
    idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + idle


def _group_limits() -> Iterator[int]:
    """Yield the limits of this process's control group and of those above it, in cgroup v1 and v2."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        own = Path(group.lstrip("/"))
        # A container sees its own group at the top, whatever the path says.
        for folder in own, *own.parents:
            file = _GROUPS / controllers / folder / name
            if os.access(file, os.R_OK) and (limit := file.read_text().strip()).isdigit():
                yield int(limit)


def _slurm_limits() -> Iterator[int]:
    """Yield what SLURM allotted on this node. Some clusters enforce it without a control group."""
    per_node, per_core, cores = (
        int(value) if (value := os.environ.get(f"SLURM_{name}", "")).isdigit() else 0
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    if megabytes := per_node or per_core * cores:  # 0 means the whole node
        yield megabytes << 20
