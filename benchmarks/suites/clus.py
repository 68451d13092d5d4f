"""Fitting against Clus at equal settings. It needs Java, and the jar of the PyPI package pyclus.

Clus is charged only the induction time that it reports: not starting Java, reading or testing.
"""

import re
import shutil
import statistics
import subprocess
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from hmlc import HMLCForest, metrics, read_arff

from ..ceilings import timed
from ..harness import Bench
from ..peaks import peak, reset_peak

# Trees and the smallest leaf.
SETS = {"cellcycle_FUN": (100, 5), "cellcycle_GO": (20, 5), "ImCLEF07A": (100, 1), "church_FUN": (100, 5)}

_SETTINGS = """\
[Data]
File = train.arff
TestSet = test.arff
[Hierarchical]
Type = {shape}
WType = ExpAvgParentWeight
WParam = 0.75
HSeparator = /
[Tree]
FTest = 1.0
[Model]
MinimalWeight = {leaf}
[Ensemble]
EnsembleMethod = RForest
Iterations = {trees}
SelectRandomSubspaces = {tried}
NumberOfThreads = {threads}
[Output]
TrainErrors = No
WritePerBagModelFile = No
WriteOOBFile = No
"""


def run(bench: Bench) -> None:
    package = find_spec("clus")
    jars = (
        [Path(folder, "clus.jar") for folder in package.submodule_search_locations or ()] if package else []
    )
    if not (bench.data and jars and shutil.which("java")):
        print("clus: skipped; it needs --data, Java and `pip install pyclus`")
        return
    for name, (trees, leaf) in SETS.items():
        if not bench.wants(case := f"fit, {name}, {trees} trees"):
            continue
        paths = sorted((bench.data / "hmc").glob(f"{name}.*.arff"))  # test, train and perhaps valid
        train = read_arff(paths[1:])
        test = read_arff(paths[0], like=train)
        tried = max(1, train.X.shape[1] // 10)
        forest = HMLCForest(train.hierarchy, trees, max_features=tried, min_samples_leaf=leaf).to(
            bench.device
        )
        fit = partial(forest.fit, train.X, train.Y, nominal=train.nominal)
        before = reset_peak(bench.device)
        times = [timed(fit, bench.device)[0] for _ in range(4)]
        most = peak(bench.device) - before
        shape = "Tree" if train.hierarchy.paths else "DAG"
        settings = _SETTINGS.format(
            shape=shape, leaf=leaf, trees=trees, tried=tried, threads=torch.get_num_threads()
        )
        seconds, auprc = _run_clus(jars[0], settings, paths)
        # Clus takes a 0 for the end of a path, and so has only 79 of the 96 labels of ImCLEF07A.
        kept = [label for label, path in enumerate(train.hierarchy.names) if "0" not in path.split("/")]
        ours = _timing(times, metrics.pooled_auprc(test.Y[:, kept], forest(test.X)[:, kept]))
        ours["peak_mb"] = most / 1e6
        # `compare` would charge Clus with all that its process does.
        bench._keep(case, {"contenders": {"hmlc": ours, "Clus": _timing([seconds], auprc)}, "figures": {}})


def _timing(times: list[float], auprc: float) -> dict[str, Any]:
    later = times[1:] or times
    timing = {"seconds": statistics.median(later), "spread": max(later) - min(later), "first_call": times[0]}
    return timing | {"quality": {"pooled AUPRC": auprc}}


def _run_clus(jar: Path, settings: str, paths: list[Path]) -> tuple[float, float]:
    """Clus's induction time and its pooled AUPRC over all classes."""
    test, first, *others = (path.read_text() for path in paths)
    opens = [
        f"--add-opens=java.base/java.{part}=ALL-UNNAMED" for part in ("util", "lang", "io", "util.concurrent")
    ]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.arff").write_text(first + "".join(text.partition("@DATA")[2] for text in others))
        Path(folder, "test.arff").write_text(test)
        Path(folder, "run.s").write_text(settings)
        subprocess.run(
            ["java", *opens, "-jar", jar, "-forest", "run.s"], cwd=folder, check=True, capture_output=True
        )
        output = Path(folder, "run.out").read_text()
    seconds, auprc = (
        re.findall(rf"{title}:\s+(\S+)", output)[-1] for title in ("Induction Time", "Pooled AUPRC")
    )
    return float(seconds), float(auprc)
