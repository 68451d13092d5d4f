"""What a new process pays before its first answer, and saving and loading a large model."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from pcanet_torch import LinearSVM, load

from ..harness import Bench

_TIMED = """
import time, torch
device = torch.device("{device}")
images, rows = torch.rand(4, 3, 128, 128).to(device), torch.rand(50, 8).to(device)
{before}
start = time.perf_counter()
{timed}
print(time.perf_counter() - start)
"""
_STEPS = {
    "import PCANet and LinearSVM, after torch": ("", "from pcanet_torch import LinearSVM, PCANet"),
    "import Hierarchy and HMLCForest, after torch": ("", "from hmlc import Hierarchy, HMLCForest"),
    "first PCANet fit and features, kernels cached": (
        "from pcanet_torch import PCANet",
        "PCANet().fit(images)(images).sum().item()",
    ),
    "first forest fit and prediction, kernels cached": (
        "from hmlc import Hierarchy, HMLCForest; labels = [['a'], ['b']] * 25",
        "HMLCForest(Hierarchy.from_paths(['a', 'b'])).fit(rows, labels)(rows).sum().item()",
    ),
}


def run(bench: Bench) -> None:
    for case, (before, timed) in _STEPS.items():
        if bench.wants(case):
            script = _TIMED.format(device=bench.device, before=before, timed=timed)
            seconds = [float(_python("-c", script)) for _ in range(4)]
            bench.record(case, seconds=statistics.median(seconds[1:]))
    for package in "pcanet_torch", "hmlc":
        if bench.wants(case := f"python -m {package} --help"):
            start = time.perf_counter()
            _python("-m", package, "--help")
            bench.record(case, seconds=time.perf_counter() - start)
    if bench.wants(case := "save and load an SVM of 100 × 552,960 weights"):
        _save_and_load(bench, case)


def _python(*arguments: str) -> str:
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True).stdout


def _save_and_load(bench: Bench, case: str) -> None:
    features = torch.randint(0, 9, (100, 552_960), dtype=torch.uint8, device=bench.device)
    svm = LinearSVM().fit(features, range(100))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")

        def ours() -> None:
            svm.save(path)
            load(path, bench.device)

        def pickled() -> None:
            torch.save(svm.state_dict(), path.with_suffix(".pt"))
            torch.load(path.with_suffix(".pt"))

        bench.compare(case, {"ours": ours, "torch.save, which does not sync to disk": pickled})
