"""Fitting forests on the HMC benchmarks, beside scikit-learn at equal settings."""

import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.ensemble import RandomForestRegressor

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


class Split(NamedTuple):
    train: Any
    test: Any

    def micro_ap(self, scores: Any) -> float:
        kept = metrics.scored_labels(self.train.hierarchy)
        return metrics.average_precision(self.test.Y[:, kept], torch.as_tensor(scores).cpu()[:, kept])


def splits(bench: Bench, case: str, names: Any = SETS) -> Iterator[tuple[str, Split]]:
    """The sets whose `case` is wanted, with the validation rows added to the training rows."""
    for name in names:
        if bench.data and bench.wants(case.format(name)):
            files = [bench.data / "hmc" / f"{name}.{part}.arff" for part in ("train", "valid", "test")]
            train = read_arff([file for file in files[:2] if file.exists()])
            yield name, Split(train, read_arff(files[2], like=train))


def peer(forest: HMLCForest, X: Any, Y: Any) -> RandomForestRegressor:
    """scikit-learn's forest with our criterion: squared error on labels times the root of their weight."""
    return RandomForestRegressor(
        forest.n_estimators,
        max_features=forest.max_features,
        min_samples_leaf=forest.min_samples_leaf,
        n_jobs=torch.get_num_threads(),
        random_state=0,
    ).fit(X, np.asarray(Y) * np.sqrt(forest.hierarchy.weights(forest.w0).numpy()))


def _quality(split: Split, model: Any) -> dict[str, float]:
    if isinstance(model, HMLCForest):
        size, scores = sum(part.nbytes for part in model.state_dict().values()), model(split.test.X)
    else:
        states = [tree.tree_.__getstate__() for tree in model.estimators_]
        size = sum(state["nodes"].nbytes + state["values"].nbytes for state in states)
        scores = model.predict(split.test.X.numpy()) / np.sqrt(split.train.hierarchy.weights().numpy())
    return {"micro AP": split.micro_ap(scores), "model MB": size / 1e6}


def _fit(bench: Bench) -> None:
    """scikit-learn has no nominal columns, so both sides take the five of seq_FUN as numbers."""
    for name, split in splits(bench, "fit {}"):
        (trees, leaf), data = SETS[name], split.train
        build = partial(HMLCForest, data.hierarchy, trees, min_samples_leaf=leaf)
        contenders = {
            "hmlc": partial(build().fit, data.X.to(bench.device), data.Y),
            "scikit-learn": partial(peer, build(), data.X.numpy(), data.Y),
        }
        if bench.device.type != "cpu":
            build().fit(data.X[:50], data.Y[:50])  # so that compiling is not taken for a peer's time
            contenders["hmlc on the CPU"] = partial(build().fit, data.X, data.Y)
        bench.compare(f"fit {name}", contenders, partial(_quality, split), repeats=3)


def _fit_accurate(bench: Bench, data: Any, seed: int) -> HMLCForest:
    forest = HMLCForest.preset("accurate", data.hierarchy, random_state=seed)
    return forest.fit(data.X.to(bench.device), data.Y, nominal=data.nominal)


def _over_seeds(bench: Bench, split: Split, first: HMLCForest) -> dict[str, float]:
    forests = first, *(_fit_accurate(bench, split.train, seed) for seed in (1, 2))
    mean = statistics.fmean(split.micro_ap(forest(split.test.X)) for forest in forests)
    return {"micro AP, mean of 3 seeds": mean, "model MB": _quality(split, first)["model MB"]}


def _accurate(bench: Bench) -> None:
    for name, split in splits(bench, "accurate preset, {}", [*SETS, "church_FUN", "pheno_FUN"]):
        contenders = {"hmlc": partial(_fit_accurate, bench, split.train, 0)}
        bench.compare(f"accurate preset, {name}", contenders, partial(_over_seeds, bench, split), repeats=0)


def run(bench: Bench) -> None:
    _fit(bench)
    _accurate(bench)
