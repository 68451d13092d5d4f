"""Fitting forests on the HMC benchmarks, beside scikit-learn and XGBoost at equal settings."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor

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


def xgboost(forest: HMLCForest, X: Any, Y: Any) -> Any:
    """One round of parallel multi-output trees, on as many distinct rows as a bootstrap draws.

    A node's histogram has columns × bins × labels cells. Few bins and one node at a time are the fastest
    settings that we found: with the defaults, one tree on 5,000 rows and 5 labels needs gigabytes.
    In such trees, XGBoost 3.2 holds `min_child_weight` against the node that is split, not its children.
    """
    from xgboost import XGBRegressor

    return XGBRegressor(
        multi_strategy="multi_output_tree",
        n_estimators=1,
        num_parallel_tree=forest.n_estimators,
        learning_rate=1,
        reg_lambda=0,
        max_depth=0,
        min_child_weight=2 * int(forest._settings()["min_samples_leaf"]) - 1,
        subsample=0.632,
        colsample_bynode=forest.max_features,
        max_bin=32,
        grow_policy="lossguide",
        max_cached_hist_node=1,
        n_jobs=torch.get_num_threads(),
    ).fit(X, np.asarray(Y) * _scales(forest))


def peers(forest: HMLCForest, X: Any, Y: Any, with_xgboost: bool) -> dict[str, Callable[[], Any]]:
    """The fits that stand beside that of `forest`. XGBoost is too slow to join in at every size."""
    fits = {"scikit-learn": scikit_learn}
    if with_xgboost and find_spec("xgboost"):
        fits["XGBoost"] = xgboost
    return {name: partial(fit, forest, X, Y) for name, fit in fits.items()}


def scores_of(forest: HMLCForest, X: Any, model: Any) -> Any:
    """The label probabilities of `model`, which is one of ours or a peer of `forest`.

    Few trees give many tied scores. Rounding errors would break the ties, XGBoost's by the labels'
    frequencies, which it starts from. That alone raises its average precision on Enron by 0.04.
    """
    ours = isinstance(model, HMLCForest)
    scores = model(X).cpu() if ours else torch.from_numpy(model.predict(X) / _scales(forest))
    return scores.round(decimals=5)


def _megabytes(model: Any) -> float:
    if isinstance(model, HMLCForest):
        return sum(part.nbytes for part in model.state_dict().values()) / 1e6
    if hasattr(model, "get_booster"):
        return len(model.get_booster().save_raw()) / 1e6
    states = (tree.tree_.__getstate__() for tree in model.estimators_)
    return sum(state["nodes"].nbytes + state["values"].nbytes for state in states) / 1e6


def _quality(split: Split, forest: HMLCForest, model: Any) -> dict[str, float]:
    scores = scores_of(forest, split.test.X.numpy(), model)
    return {"micro AP": split.micro_ap(scores), "model MB": _megabytes(model)}


def _fit(bench: Bench, case: str, sets: dict[str, tuple[int, int]], with_xgboost: bool) -> None:
    """The peers have no nominal columns, so all sides take the five of seq_FUN as numbers."""
    for name, split in splits(bench, case, sets):
        (trees, leaf), data = sets[name], split.train
        build = partial(HMLCForest, data.hierarchy, trees, min_samples_leaf=leaf)
        contenders: dict[str, Any] = {"hmlc": partial(build().fit, data.X.to(bench.device), data.Y)}
        contenders |= peers(build(), data.X.numpy(), data.Y, with_xgboost)
        if bench.device.type != "cpu":
            build().fit(data.X[:50], data.Y[:50])  # so that compiling is not taken for a peer's time
            contenders["hmlc on the CPU"] = partial(build().fit, data.X, data.Y)
        bench.compare(case.format(name), contenders, partial(_quality, split, build()), repeats=3)


def _fit_accurate(bench: Bench, data: Any, seed: int) -> HMLCForest:
    forest = HMLCForest.preset("accurate", data.hierarchy, random_state=seed)
    return forest.fit(data.X.to(bench.device), data.Y, nominal=data.nominal)


def _over_seeds(bench: Bench, split: Split, first: HMLCForest) -> dict[str, float]:
    forests = first, *(_fit_accurate(bench, split.train, seed) for seed in (1, 2))
    mean = statistics.fmean(split.micro_ap(forest(split.test.X)) for forest in forests)
    return {"micro AP, mean of 3 seeds": mean, "model MB": _megabytes(first)}


def _accurate(bench: Bench) -> None:
    for name, split in splits(bench, "accurate preset, {}", [*SETS, "church_FUN", "pheno_FUN"]):
        contenders = {"hmlc": partial(_fit_accurate, bench, split.train, 0)}
        bench.compare(f"accurate preset, {name}", contenders, partial(_over_seeds, bench, split), repeats=0)


def run(bench: Bench) -> None:
    _fit(bench, "fit {}", SETS, False)
    _fit(bench, "fit 4 trees, {}", {"Enron": (4, 1), "ImCLEF07A": (4, 1)}, True)
    _accurate(bench)
