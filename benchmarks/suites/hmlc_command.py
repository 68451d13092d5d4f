"""The `hmlc` command in a fresh process, against a script with polars and scikit-learn: the paper's recipe.

The script's evaluation leaves out AUPRC by label, EER, F1 at 5 and the ontology score, which ours prints too.
"""

import json
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..harness import Bench
from .arff import write_arff

_LEAVES = [f"{a}/{b}/{c}" for a in range(4) for b in range(4) for c in range(4)]
_FEATURES = 40
# For files whose features are numeric and whose labels form a tree.
_SCRIPT = """
import json, sys, joblib, numpy, polars
from sklearn import metrics
from sklearn.ensemble import RandomForestRegressor
from sklearn.preprocessing import MultiLabelBinarizer
job, path, model, threads, output = sys.argv[1:]
skipped = next(n for n, line in enumerate(open(path), 1) if line.startswith("@DATA"))
table = polars.read_csv(path, skip_lines=skipped, has_header=False, null_values="?", infer_schema=False)
cells, X = table.drop_in_place(table.columns[-1]), table.cast(polars.Float32).to_numpy()
rows = ([name.split("/") for name in cell.split("@")] for cell in cells)
labels = ({"/".join(parts[: n + 1]) for parts in row for n in range(len(parts))} for row in rows)
if job == "train":
    binarizer = MultiLabelBinarizer()
    forest = RandomForestRegressor(100, max_features=0.1, n_jobs=int(threads))
    joblib.dump((binarizer, forest.fit(X, binarizer.fit_transform(labels))), model)
    sys.exit()
binarizer, forest = joblib.load(model)
scores, names = forest.predict(X).astype("float32"), binarizer.classes_.tolist()
if job == "evaluate":
    Y = binarizer.transform(labels)
    print(json.dumps({
        "micro_ap": metrics.average_precision_score(Y, scores, average="micro"),
        "macro_ap": metrics.average_precision_score(Y, scores),
        "mean_auc": metrics.roc_auc_score(Y, scores),
        "hierarchical": metrics.precision_recall_fscore_support(Y, scores >= 0.5, average="micro"),
    }))
    sys.exit()
if job == "scores":
    polars.DataFrame(scores, names).with_row_index("row", 1).write_csv(output)
row, column = (scores >= 0.5).nonzero()
listed = polars.DataFrame(dict(row=row + 1, label=polars.Series(names)[column], score=scores[row, column]))
listed = listed.sort("row", "score", descending=[False, True])
if job == "json":
    by_row = listed.group_by("row", maintain_order=True)
    print(by_row.agg(labels=polars.struct("label", "score")).write_json())
elif job == "table":
    with polars.Config(tbl_rows=-1, tbl_formatting="NOTHING"):
        print(listed)
else:
    print(listed.with_columns(rank=polars.int_range(1, polars.len() + 1).over("row")).write_csv())
"""


def run(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = {"200 rows": 200, "1,000 rows": 1000, "10,000 rows": 10_000, "100,000 rows": 100_000}
        jobs = {
            "predict, table": ("table", ["predict"]),
            "predict, csv": ("csv", ["predict", "--format=csv"]),
            "predict, json": ("json", ["predict", "--format=json"]),
            "predict, csv and scores": (
                "scores",
                ["predict", "--format=csv", f"--scores={folder / 'scores.csv'}"],
            ),
            "evaluate": ("evaluate", ["evaluate", "--json"]),
        }
        cases = [(job, "200 rows") for job in ("predict, table", "evaluate")]
        cases += [(job, "10,000 rows") for job in ("predict, csv", "evaluate")]
        cases += [(job, "100,000 rows") for job in jobs if job != "predict, csv"]

        def data(size: str, seed: int) -> Path:
            path = folder / f"{files[size]}.{seed}.arff"
            return path if path.exists() else _generate(path, files[size], seed)

        def contenders(job: str, path: Path, command: list[str]) -> dict[str, Any]:
            where = (
                [path, "-o", folder / "ours", "--recipe=paper"] if job == "train" else [folder / "ours", path]
            )
            lines = {"ours": ["-m", "hmlc", *command, *where, f"--device={bench.device}"]}
            if find_spec("polars"):
                script = [job, path, folder / "scikit-learn", torch.get_num_threads(), folder / "scores.csv"]
                lines["scikit-learn"] = ["-c", _SCRIPT, *script]
            return {who: partial(_run, bench, line, folder / who) for who, line in lines.items()}

        if cases := [(job, size) for job, size in cases if bench.wants(f"{job}, {size}")]:
            for train in contenders("train", data("1,000 rows", 0), ["train"]).values():
                train()
            # Untimed, so that no row pays for compiling.
            for job in "predict, csv and scores", "evaluate":
                contenders(jobs[job][0], data("200 rows", 1), jobs[job][1])["ours"]()
        for job, size in cases:
            quality = _accuracy if job == "evaluate" else None
            bench.compare(f"{job}, {size}", contenders(jobs[job][0], data(size, 1), jobs[job][1]), quality, 0)

        for size in [*files][:3] + ["ImCLEF07A", "Diatoms"] * bool(bench.data):
            if bench.wants(case := f"train, {size}"):
                path = data(size, 0) if size in files else Path(f"{bench.data}/hmc/{size}.train.arff")
                bench.compare(case, contenders("train", path, ["train"]), _size, 0)


def _generate(path: Path, rows: int, seed: int) -> Path:
    """Each row lies near its leaf's centre, which lies near those of the leaf's siblings."""
    random = np.random.default_rng(0)
    centres = sum(random.normal(size=(4**n, _FEATURES)).repeat(4 ** (3 - n), 0) for n in (1, 2, 3))
    leaves = np.arange(rows) % len(_LEAVES)
    X = np.asarray(centres)[leaves] + 2 * np.random.default_rng(seed + 1).normal(size=(rows, _FEATURES))
    line = "%.4f," * _FEATURES + "%s"
    lines = (line % (*row, _LEAVES[leaf]) for row, leaf in zip(X.tolist(), leaves, strict=True))
    return write_arff(path, ["numeric"] * _FEATURES, _LEAVES, lines)


def _run(bench: Bench, arguments: list[Any], model: Path) -> tuple[str, Path]:
    return bench.python(*arguments), model


def _accuracy(result: tuple[str, Path]) -> dict[str, float]:
    return {"micro_ap": json.loads(result[0])["micro_ap"]}


def _size(result: tuple[str, Path]) -> dict[str, float]:
    return {"model_mb": result[1].stat().st_size / 1e6}
