"""What a new process pays before its first answer, and saving and loading a large model."""

import os
import statistics
import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch

from pcanet_torch import LinearSVM, load

from ..ceilings import Work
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
    "first PCANet fit and features": (
        "from pcanet_torch import PCANet",
        "PCANet().fit(images)(images).sum().item()",
    ),
    "first forest fit and prediction": (
        "from hmlc import Hierarchy, HMLCForest; labels = [['a'], ['b']] * 25",
        "HMLCForest(Hierarchy.from_paths(['a', 'b'])).fit(rows, labels)(rows).sum().item()",
    ),
}


def run(bench: Bench) -> None:
    for step, (before, timed) in _STEPS.items():
        script = _TIMED.format(device=bench.device, before=before, timed=timed)
        if bench.wants(case := f"{step}, kernels cached" if before else step):
            seconds = [float(bench.python("-c", script)) for _ in range(4)]
            bench.record(case, seconds=statistics.median(seconds[1:]))
        if before and bench.wants(case := f"{step}, once after installing"):
            with tempfile.TemporaryDirectory() as cache:
                with patch.dict(os.environ, NUMBA_CACHE_DIR=cache, TRITON_CACHE_DIR=cache):
                    compiling = float(bench.python("-c", script))
                bench.record(case, seconds=compiling)
    for package in "pcanet_torch", "hmlc":
        bench.compare(f"python -m {package} --help", {"ours": partial(bench.python, "-m", package, "--help")})
    for classes, width in (10, 1000), (100, 552_960), (1000, 552_960):
        if bench.wants(case := f"save and load an SVM of {classes:,} × {width:,} weights"):
            _save_and_load(bench, case, classes, width)


def _save_and_load(bench: Bench, case: str, classes: int, width: int) -> None:
    features = torch.randint(0, 9, (classes, width), dtype=torch.uint8, device=bench.device)
    svm = LinearSVM().fit(features, range(classes))
    del features
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")

        def ours() -> None:
            svm.save(path)
            load(path, bench.device)

        def pickled() -> None:
            torch.save(svm.state_dict(), path.with_suffix(".pt"))
            torch.load(path.with_suffix(".pt"))

        contenders = {"ours": ours, "torch.save, which does not sync to disk": pickled}
        bench.compare(case, contenders, work=Work(bytes=4 * svm.coef_.nbytes))
