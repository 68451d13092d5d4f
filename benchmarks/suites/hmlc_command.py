"""The `hmlc` command in a fresh process, against a script with polars and scikit-learn: the paper's recipe.

The script's evaluation leaves out AUPRC by label, EER, F1 at 5 and the ontology score, which ours prints too.
Reading alone is timed against pyarrow, which makes neither a matrix nor labels.
"""

import json
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pyarrow import csv

import hmlc

from ..harness import Bench

_LEAVES = [f"{a}/{b}/{c}" for a in range(4) for b in range(4) for c in range(4)]
_FEATURES = 40
# For files whose features are numeric and whose labels form a tree.
_SCRIPT = """
import json, sys, joblib, numpy, polars
from sklearn import metrics
from sklearn.ensemble import RandomForestRegressor
from sklearn.preprocessing import MultiLabelBinarizer
job, path, model, threads, output = sys.argv[1:]
skipped = 1 if path.endswith(".csv") else next(n for n, line in enumerate(open(path), 1) if "@DATA" in line)
table = polars.read_csv(path, skip_lines=skipped, has_header=False, null_values="?")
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
else:
    print(listed.with_columns(rank=polars.int_range(1, polars.len() + 1).over("row")).write_csv())
"""


def run(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        options = {
            "train": ["train"],
            "json": ["predict", "--format=json"],
            "scores": ["predict", "--format=csv", f"--scores={folder / 'scores.csv'}"],
            "evaluate": ["evaluate", "--json"],
        }

        def contenders(job: str, path: Path) -> dict[str, Any]:
            ours, theirs = folder / "ours", folder / "scikit-learn"
            where = [path, "-o", ours, "--recipe=paper"] if job == "train" else [ours, path]
            lines = {"ours": ["-m", "hmlc", *options[job], *where, f"--device={bench.device}"]}
            if find_spec("polars"):
                script = [job, path, theirs, torch.get_num_threads(), folder / "polars.csv"]
                lines["scikit-learn"] = ["-c", _SCRIPT, *script]
            return {who: partial(_run, bench, line, folder / who) for who, line in lines.items()}

        cases = {
            "predict as JSON, 200 rows of CSV": ("json", 200, "csv"),
            "predict as JSON, 100,000 rows of ARFF": ("json", 100_000, "arff"),
            "predict with all scores, 100,000 rows of CSV": ("scores", 100_000, "csv"),
            "evaluate, 100,000 rows of CSV": ("evaluate", 100_000, "csv"),
        }
        if wanted := list(filter(bench.wants, cases)):
            for train in contenders("train", _generate(folder, 1000, "csv")).values():
                train()
        for case in wanted:
            job, rows, form = cases[case]
            quality = _accuracy if job == "evaluate" else None
            bench.compare(case, contenders(job, _generate(folder, rows, form)), quality, repeats=1)

        if bench.data and bench.wants(case := "train a plain forest, ImCLEF07A"):
            bench.compare(
                case, contenders("train", bench.data / "hmc/ImCLEF07A.train.arff"), _size, repeats=1
            )
        # scikit-learn's forest would take 5 GB here.
        if bench.wants(case := "train a plain forest, 100,000 rows of CSV"):
            ours = contenders("train", _generate(folder, 100_000, "csv"))["ours"]
            bench.compare(case, {"ours": ours}, _size, repeats=0)
        if bench.wants(case := "train by the default recipe, 100,000 rows of CSV"):
            path, model = _generate(folder, 100_000, "csv"), folder / "default"
            line = ["-m", "hmlc", "train", path, "-o", model, f"--device={bench.device}"]
            bench.compare(case, {"ours": partial(_run, bench, line, model)}, _size, repeats=0)
        if bench.device.type == "cpu" and bench.wants(case := "read, 1,000,000 rows of CSV"):
            header, _, body = _generate(folder, 100_000, "csv").read_bytes().partition(b"\n")
            (path := folder / "million.csv").write_bytes(header + b"\n" + body * 10)
            readers = {"ours": partial(hmlc.read_table, path), "pyarrow.csv": partial(csv.read_csv, path)}
            bench.compare(case, readers, repeats=1, megabytes=path.stat().st_size / 1e6)


def _generate(folder: Path, rows: int, form: str) -> Path:
    """Write rows that each lie near their leaf's centre, which lies near those of the leaf's siblings."""
    if (path := folder / f"{rows}.{form}").exists():
        return path
    random = np.random.default_rng(0)
    centres = sum(random.normal(size=(4**n, _FEATURES)).repeat(4 ** (3 - n), 0) for n in (1, 2, 3))
    leaves = np.arange(rows) % len(_LEAVES)
    X = np.asarray(centres)[leaves] + 2 * np.random.default_rng(rows).normal(size=(rows, _FEATURES))
    names = [f"x{n}" for n in range(_FEATURES)]
    header = [",".join([*names, "class"])]
    if form == "arff":
        header = [f"@ATTRIBUTE {name} numeric" for name in names]
        header += [f"@ATTRIBUTE class hierarchical {','.join(_LEAVES)}", "@DATA"]
    line = "%.4f," * _FEATURES + "%s"
    lines = (line % (*row, _LEAVES[leaf]) for row, leaf in zip(X.tolist(), leaves, strict=True))
    path.write_text("\n".join([*header, *lines, ""]))
    return path


def _run(bench: Bench, arguments: list[Any], model: Path) -> tuple[str, Path]:
    return bench.python(*arguments), model


def _accuracy(result: tuple[str, Path]) -> dict[str, float]:
    return {"micro_ap": json.loads(result[0])["micro_ap"]}


def _size(result: tuple[str, Path]) -> dict[str, float]:
    return {"model_mb": result[1].stat().st_size / 1e6}
