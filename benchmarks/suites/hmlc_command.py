"""From an ARFF file to a saved forest in a fresh process, against a script with pandas and scikit-learn."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch

from ..harness import Bench

# The paper's recipe, for files whose features are numeric and whose labels form a tree.
_SCRIPT = """
import sys, joblib, pandas
from sklearn.ensemble import RandomForestRegressor
from sklearn.preprocessing import MultiLabelBinarizer
path, output, threads = sys.argv[1:]
skipped = next(n for n, line in enumerate(open(path), 1) if line.startswith("@DATA"))
table = pandas.read_csv(path, skiprows=skipped, header=None, na_values="?")
rows = [[name.split("/") for name in cell.split("@")] for cell in table.pop(table.columns[-1])]
Y = MultiLabelBinarizer().fit_transform(
    {"/".join(parts[: n + 1]) for parts in row for n in range(len(parts))} for row in rows
)
joblib.dump(RandomForestRegressor(100, max_features=0.1, n_jobs=int(threads)).fit(table, Y), output)
"""


def run(bench: Bench) -> None:
    for name in ("ImCLEF07A", "Diatoms") if bench.data else ():
        path = f"{bench.data}/hmc/{name}.train.arff"
        with tempfile.TemporaryDirectory() as folder:
            model = Path(folder, "model")
            commands = {
                "ours": [
                    "-m",
                    "hmlc",
                    "train",
                    path,
                    "-o",
                    model,
                    "--recipe=paper",
                    f"--device={bench.device}",
                ],
                "scikit-learn": ["-c", _SCRIPT, path, model, torch.get_num_threads()],
            }
            contenders = {who: partial(_megabytes, model, line) for who, line in commands.items()}
            bench.compare(f"train, {name}", contenders, lambda size: {"model_mb": size}, repeats=1)


def _megabytes(model: Path, arguments: list[object]) -> float:
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
    return model.stat().st_size / 1e6
