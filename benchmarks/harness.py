"""Timing contenders side by side, and keeping the results."""

import json
import os
import platform
import re
import statistics
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import date
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from pcanet_torch._core import backend
from pcanet_torch._io.files import atomic_write

from .ceilings import Work, ceilings, floor, timed
from .peaks import peak, reset_peak, run_watched
from .tables import describe

Quality = Callable[[Any], Mapping[str, float]]

RESULTS = Path(__file__).with_name("results.json")
_LEAST_SECONDS, _MOST_SECONDS = 0.1, 2.0  # of one contender's repeats


@dataclass
class SelfTimed:
    """What a contender returns to be charged only the `seconds` that it measured itself."""

    seconds: float
    result: Any = None


@dataclass
class Bench:
    """What a suite is handed: where to run, where the real data is, and how to report."""

    suite: str
    device: torch.device
    data: Path | None
    pattern: str
    results: Path | None
    _child_peak: int = 0

    def wants(self, case: str) -> bool:
        """Whether the command line selects `case`. Ask before preparing its inputs."""
        return re.search(self.pattern, case) is not None

    def compare(
        self,
        case: str,
        contenders: Mapping[str, Callable[[], Any]],
        quality: Quality | None = None,
        repeats: int = 7,
        work: Work | None = None,
        **figures: Any,
    ) -> None:
        """Time each contender, ours first, and record the row with any further `figures`.

        The first call is timed apart. `repeats` more follow: fewer once two seconds are spent, and more
        until a tenth of a second is. With `repeats=0`, or where another contender's first call took
        over five seconds, that call is the figure. `quality` turns a contender's result into figures such as
        accuracy, and `work` gives our share of the machine's ceiling. A contender whose name starts
        with "ours" is no peer, and one that returns `SelfTimed` is not timed from outside.
        """
        if not self.wants(case):
            return
        threads = torch.get_num_threads()
        # All the first calls come first, or ours alone would pay for memory that the machine has yet to map.
        timings = {name: self._first_call(contender, quality) for name, contender in contenders.items()}
        for place, (name, timing) in enumerate(timings.items()):
            once = not repeats or (place and timing["first_call"] > 5)
            times = [timing["first_call"]] if once else self._repeat(contenders[name], repeats)
            timing |= {"seconds": statistics.median(times), "spread": max(times) - min(times)}
        if torch.get_num_threads() != threads:
            raise RuntimeError(f"a contender in {case!r} changed the number of threads")
        row = {"contenders": timings, "figures": figures}
        if work:
            seconds, bound = floor(work, self.device)
            row["floor"] = {"seconds": seconds, "bound": bound, "ceilings": asdict(ceilings(self.device))}
        self._keep(case, row)

    def kernel_share(self, job_name: str, job: Callable[[], Any], twins: Sequence[str]) -> None:
        """Record, for each of the fused `twins`, the share of `job` that it saves against its definition."""
        for twin in twins:
            contenders: dict[str, Callable[[], Any]] = {
                "ours": job,
                "ours without it": partial(_without, twin, job),
            }
            self.compare(f"{twin}: {job_name}", contenders, repeats=3, twin=twin)

    def record(self, case: str, **figures: Any) -> None:
        """Record figures that the suite measured by itself, such as accuracy or a file's size."""
        self._keep(case, {"contenders": {}, "figures": figures})

    def python(self, *arguments: object) -> str:
        """Run a new interpreter and return its output. Inside a contender, its peak is the contender's."""
        output, most = run_watched([sys.executable, *map(str, arguments)])
        self._child_peak = max(self._child_peak, most)
        return output

    def _timed(self, contender: Callable[[], Any]) -> tuple[float, Any]:
        seconds, result = timed(contender, self.device)
        return (result.seconds, result.result) if isinstance(result, SelfTimed) else (seconds, result)

    def _first_call(self, contender: Callable[[], Any], quality: Quality | None) -> dict[str, Any]:
        self._child_peak, before = 0, reset_peak(self.device)
        seconds, result = self._timed(contender)
        most = self._child_peak or peak(self.device) - before
        return {
            "first_call": seconds,
            "peak_mb": most / 1e6,
            "quality": dict(quality(result)) if quality else {},
        }

    def _repeat(self, contender: Callable[[], Any], repeats: int) -> list[float]:
        times: list[float] = []
        spent = 0.0
        while spent < (_MOST_SECONDS if len(times) < repeats else _LEAST_SECONDS):
            times.append(self._timed(contender)[0])
            spent += times[-1]
        return times

    def _keep(self, case: str, row: dict[str, Any]) -> None:
        row = {"hardware": hardware(self.device), "suite": self.suite, "case": case} | row
        row |= {"date": date.today().isoformat(), "versions": _versions()}
        print(" | ".join(describe(row)), flush=True)
        if self.results:
            merge(self.results, [row])


def _without(twin: str, job: Callable[[], Any]) -> None:
    """Run `job` with the definition in place of the fused kernel named `twin`."""
    import_twin, refused = backend.import_twin, set()

    def replaced(address: str) -> Callable[..., Any]:
        if not address.endswith(f":{twin}"):
            return import_twin(address)
        refused.add(address)
        return lambda *args, **kwargs: NotImplemented

    with patch.object(backend, "import_twin", replaced):
        job()
    if not refused:
        print(f"{twin} has no twin that this job calls on this device", file=sys.stderr)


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
