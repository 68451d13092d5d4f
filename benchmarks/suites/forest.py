"""Fitting forests on the HMC benchmarks, beside scikit-learn at equal settings."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from hmlc import HMLCForest, metrics, read_arff

from ..harness import Bench

# Each set with its number of trees and its least leaf size.
SETS = {
    "cellcycle_FUN": (100, 5),
    "cellcycle_GO": (20, 5),
    "seq_FUN": (100, 1),
    "Diatoms": (100, 1),
    "Enron": (100, 1),
    "ImCLEF07A": (100, 1),
}
_ONE_PATH = ("Diatoms", "ImCLEF07A")


class Split(NamedTuple):
    train: Any
    test: Any

    def micro_ap(self, scores: Any) -> float:
        kept = metrics.scored_labels(self.train.hierarchy)
        return metrics.average_precision(self.test.Y[:, kept], torch.as_tensor(scores).cpu()[:, kept])


def splits(bench: Bench, case: str) -> Iterator[tuple[str, Split]]:
    """The sets whose `case` is wanted, with the validation rows added to the training rows."""
    for name in SETS:
        if bench.data and bench.wants(case.format(name)):
            files = [bench.data / "hmc" / f"{name}.{part}.arff" for part in ("train", "valid", "test")]
            train = read_arff([file for file in files[:2] if file.exists()])
            yield name, Split(train, read_arff(files[2], like=train))


def _scales(forest: HMLCForest) -> Any:
    """Squared error on labels times the root of their weight is our criterion."""
    return np.sqrt(forest.hierarchy.weights(forest.w0).numpy())


def scikit_learn(forest: HMLCForest, X: Any, Y: Any) -> Any:
    return (ExtraTreesRegressor if forest.splitter == "random" else RandomForestRegressor)(
        forest.n_estimators,
        max_features=forest.max_features,
        min_samples_leaf=forest.min_samples_leaf,
        bootstrap=forest.bootstrap,
        n_jobs=torch.get_num_threads(),
        random_state=0,
    ).fit(X, np.asarray(Y) * _scales(forest))


def scores_of(forest: HMLCForest, X: Any, model: Any) -> Any:
    """The label probabilities of `model`, which is one of ours or a peer of `forest`.

    Few trees give many tied scores, and rounding errors would break the ties.
    """
    ours = isinstance(model, HMLCForest)
    scores = model(X).cpu() if ours else torch.from_numpy(model.predict(X) / _scales(forest))
    return scores.round(decimals=5)


def _megabytes(model: Any) -> float:
    if isinstance(model, HMLCForest):
        return sum(part.nbytes for part in model.state_dict().values()) / 1e6
    states = (tree.tree_.__getstate__() for tree in model.estimators_)
    return sum(state["nodes"].nbytes + state["values"].nbytes for state in states) / 1e6


def _quality(split: Split, forest: HMLCForest, model: Any) -> dict[str, float]:
    scores = scores_of(forest, split.test.X.numpy(), model)
    return {"micro AP": split.micro_ap(scores), "model MB": _megabytes(model)}


def _plain(bench: Bench) -> None:
    """scikit-learn has no nominal columns, so both sides take the five of seq_FUN as numbers."""
    for name, split in splits(bench, "fit {}"):
        (trees, leaf), data = SETS[name], split.train
        build = partial(HMLCForest, data.hierarchy, trees, min_samples_leaf=leaf)
        contenders = {
            "hmlc": partial(build().fit, data.X.to(bench.device), data.Y),
            "scikit-learn": partial(scikit_learn, build(), data.X.numpy(), data.Y),
        }
        if bench.device.type != "cpu":
            contenders["ours on the CPU"] = partial(build().fit, data.X, data.Y)
        bench.compare(f"fit {name}", contenders, partial(_quality, split, build()), repeats=2, trees=trees)
        if name == "cellcycle_GO" and bench.device.type == "cpu":
            bench.kernel_share(f"fit {name}", contenders["hmlc"], ["label_shares"])


def _accurate_quality(split: Split, model: Any) -> dict[str, float]:
    """The share of rows that are exactly right, and for a forest its micro AP and the size of its file."""
    test = split.test
    if not isinstance(model, HMLCForest):
        return {"exact": float((model.predict(test.X.numpy()) == _ends(test)).mean())}
    with TemporaryDirectory() as folder:
        model.save(path := Path(folder, "forest.safetensors"))
        figures = {"micro AP": split.micro_ap(model(test.X)), "file MB": path.stat().st_size / 1e6}
    if model.path_ends_:
        figures["exact"] = float((model.predict(test.X).cpu() == test.Y).all(1).float().mean())
    return figures


def _ends(data: Any) -> Any:
    """The last label of each row's one path."""
    return (data.Y * torch.tensor(data.hierarchy.depths)).argmax(1).numpy()


def _tuned_svm(data: Any) -> Any:
    """A flat SVM with a Gaussian kernel, tuned on a quarter of the training rows."""
    grid = {
        "svc__C": [3, 30],
        "svc__gamma": [0.25 / data.X.shape[1], 0.75 / data.X.shape[1], 2 / data.X.shape[1]],
    }
    held_out, threads = ShuffleSplit(1, test_size=0.25, random_state=0), torch.get_num_threads()
    search = GridSearchCV(make_pipeline(StandardScaler(), SVC()), grid, cv=held_out, n_jobs=threads)
    return search.fit(data.X.numpy(), _ends(data))


def _accurate(bench: Bench) -> None:
    for name, split in splits(bench, "accurate preset, {}"):
        data, forest = split.train, HMLCForest.preset("accurate", split.train.hierarchy)
        contenders = {"hmlc": partial(forest.fit, data.X.to(bench.device), data.Y, nominal=data.nominal)}
        if name in _ONE_PATH and bench.device.type == "cpu":
            contenders["tuned SVC"] = partial(_tuned_svm, data)
        bench.compare(f"accurate preset, {name}", contenders, partial(_accurate_quality, split), repeats=0)


def run(bench: Bench) -> None:
    _plain(bench)
    _accurate(bench)
