"""Fitting against Clus at equal settings. It needs Java, and the jar of the PyPI package pyclus.

Clus is charged only the induction time that it reports: not starting Java, reading or testing.
"""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import torch

from hmlc import HMLCForest, metrics, read_arff

from ..harness import Bench, SelfTimed

# Trees and the smallest leaf.
SETS = {"cellcycle_FUN": (50, 5), "ImCLEF07A": (50, 1)}

_SETTINGS = """\
[Data]
File = train.arff
TestSet = test.arff
[Hierarchical]
Type = Tree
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
        if bench.wants(case := f"fit, {name}, {trees} trees"):
            paths = sorted((bench.data / "hmc").glob(f"{name}.*.arff"))  # test, train and perhaps valid
            _compare(bench, case, jars[0], paths, trees, leaf)


def _compare(bench: Bench, case: str, jar: Path, paths: list[Path], trees: int, leaf: int) -> None:
    train = read_arff(paths[1:])
    test = read_arff(paths[0], like=train)
    tried = max(1, train.X.shape[1] // 10)
    forest = HMLCForest(train.hierarchy, trees, max_features=tried, min_samples_leaf=leaf).to(bench.device)
    threads = torch.get_num_threads()
    settings = _SETTINGS.format(leaf=leaf, trees=trees, tried=tried, threads=threads)
    # Clus takes a 0 for the end of a path, and so has only 79 of the 96 labels of ImCLEF07A.
    kept = [label for label, path in enumerate(train.hierarchy.names) if "0" not in path.split("/")]

    def quality(result: HMLCForest | float) -> dict[str, float]:
        if isinstance(result, HMLCForest):
            result = metrics.pooled_auprc(test.Y[:, kept], result(test.X)[:, kept])
        return {"pooled AUPRC": result}

    contenders: dict[str, Callable[[], object]] = {
        "hmlc": partial(forest.fit, train.X, train.Y, nominal=train.nominal),
        "Clus": partial(_run_clus, jar, settings, paths),
    }
    bench.compare(case, contenders, quality, repeats=1)


def _run_clus(jar: Path, settings: str, paths: list[Path]) -> SelfTimed:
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
    return SelfTimed(float(seconds), float(auprc))
