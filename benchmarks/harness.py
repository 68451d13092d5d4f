"""Timing contenders side by side, and keeping the results."""

import gc
import json
import os
import platform
import re
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import torch

from pcanet_torch.files import atomic_write

RESULTS = Path(__file__).with_name("results.json")
_STATUS = Path("/proc/self/status")
_SECONDS_PER_CONTENDER = 2.0


@dataclass
class Bench:
    """What a suite is handed: where to run, where the real data is, and how to report."""

    suite: str
    device: torch.device
    data: Path | None
    pattern: str
    results: Path | None

    def wants(self, case: str) -> bool:
        """Whether the command line selects `case`. Ask before preparing its inputs."""
        return re.search(self.pattern, case) is not None

    def compare(
        self,
        case: str,
        contenders: Mapping[str, Callable[[], Any]],
        quality: Callable[[Any], Mapping[str, float]] | None = None,
        repeats: int = 7,
        **figures: Any,
    ) -> None:
        """Time each contender, ours first, and record the row with any further `figures`.

        The first call is timed apart. Up to `repeats` more follow, fewer once two seconds are spent;
        with `repeats=0`, or where a peer's first call took over five seconds, that call is the figure.
        `quality` turns a contender's result into figures such as accuracy.
        """
        if not self.wants(case):
            return
        timings: dict[str, Any] = {}
        for name, contender in contenders.items():
            gc.collect()
            before = self._reset_peak()
            first, result = self._time(contender)
            peak = self._peak() - before
            scores = dict(quality(result)) if quality else {}
            del result
            times: list[float] = []
            while (
                len(times) < repeats and sum(times) < _SECONDS_PER_CONTENDER and not (timings and first > 5)
            ):
                times.append(self._time(contender)[0])
            times = times or [first]
            timings[name] = {
                "seconds": statistics.median(times),
                "spread": max(times) - min(times),
                "first_call": first,
                "peak_mb": peak / 1e6,
                "quality": scores,
            }
        self._keep(case, {"contenders": timings, "figures": figures})

    def record(self, case: str, **figures: Any) -> None:
        """Record figures that the suite measured by itself, such as accuracy or a file's size."""
        self._keep(case, {"contenders": {}, "figures": figures})

    def _time(self, contender: Callable[[], Any]) -> tuple[float, Any]:
        self._synchronize()
        start = time.perf_counter()
        result = contender()
        self._synchronize()
        return time.perf_counter() - start, result

    def _synchronize(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)

    def _reset_peak(self) -> int:
        if self.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(self.device)
        elif _STATUS.exists():
            _STATUS.with_name("clear_refs").write_text("5")
        return self._peak()

    def _peak(self) -> int:
        if self.device.type == "cuda":
            return torch.cuda.max_memory_allocated(self.device)
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", _STATUS.read_text())[0]) if _STATUS.exists() else 0

    def _keep(self, case: str, row: dict[str, Any]) -> None:
        from .tables import describe

        row = {"hardware": hardware(self.device), "suite": self.suite, "case": case} | row
        row |= {"date": date.today().isoformat(), "versions": _versions()}
        print(" | ".join(describe(row)), flush=True)
        if self.results:
            merge(self.results, [row])


def merge(path: Path, rows: list[dict[str, Any]]) -> None:
    """Put `rows` into a results file, each in place of any earlier run of its case on that hardware."""
    earlier = json.loads(path.read_text()) if path.exists() else []
    latest = {(row["hardware"], row["suite"], row["case"]): row for row in earlier + rows}
    rounded = json.loads(
        json.dumps(list(latest.values())), parse_float=lambda text: float(f"{float(text):.5g}")
    )
    with atomic_write(path) as temporary:
        temporary.write_text("[\n" + ",\n".join(map(json.dumps, rounded)) + "\n]\n")


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, {os.cpu_count()} host cores"
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    return f"{names[0] if names else platform.machine()}, {torch.get_num_threads()} threads"


def _versions() -> str:
    found = []
    for package in "torch", "triton", "numba", "scikit-learn":
        try:
            found.append(f"{package} {version(package)}")
        except PackageNotFoundError:
            continue
    return ", ".join(found)
