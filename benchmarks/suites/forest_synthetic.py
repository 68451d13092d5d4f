"""Forests on generated data: fits of many shapes, growth, prediction, importances and files."""

import pickle
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import scipy.sparse
import torch
from sklearn.inspection import permutation_importance
from torch import Tensor

import hmlc
from hmlc import Hierarchy, HMLCForest, metrics

from ..ceilings import Work
from ..harness import Bench
from .forest import peers, scikit_learn, scores_of

_WORDS = 32_000
_HELD_OUT = 1000


class Shape(NamedTuple):
    """A problem, and the forest for it. `cells` names an entry of `_CELLS`."""

    rows: int
    columns: int = 50
    labels: int = 100
    trees: int = 100
    cells: str = "real"
    settings: tuple[tuple[str, Any], ...] = ()
    with_xgboost: bool = False

    def __str__(self) -> str:
        settings = "".join(f", {name}={value}" for name, value in self.settings)
        cells = f"{self.rows:,} × {self.columns:,} {self.cells}"
        return f"{self.trees} trees on {cells}, {self.labels:,} labels{settings}"


def _with_gaps(X: Tensor) -> Tensor:
    return X.masked_fill(torch.rand(X.shape, generator=torch.Generator().manual_seed(1)) < 0.1, torch.nan)


# What becomes of columns that have a deviation of 1. The peers take nominal values for numbers.
_CELLS: dict[str, Callable[[Tensor], Any]] = {
    "real": lambda X: X.numpy(),
    "with gaps": lambda X: _with_gaps(X).numpy(),
    "ordinal": lambda X: (2 * X).round().numpy(),
    "nominal": lambda X: (2 * X + 4).round().clamp(0, 7).numpy(),
    "sparse real": lambda X: scipy.sparse.csr_matrix((X * (X > 1.65)).numpy()),
    "sparse binary": lambda X: scipy.sparse.csr_matrix((X > 2).float().numpy()),
}
_HALF = (("max_features", 0.5),)
_FITS = [
    Shape(100, labels=5),
    Shape(100),
    Shape(500),
    Shape(5000, labels=5, trees=10, with_xgboost=True),
    Shape(2000, labels=5000, trees=4),
    Shape(5000, labels=5, trees=1, settings=(("max_features", None), ("bootstrap", False))),
    Shape(100_000, 4, 5, 4, settings=_HALF),
    Shape(200_000, 20, 5, 10, settings=(("min_samples_leaf", 100),), with_xgboost=True),
    Shape(5000, labels=5, trees=50, settings=(("splitter", "random"), ("bootstrap", False))),
    Shape(5000, labels=5, trees=50, cells="with gaps"),
    Shape(5000, labels=5, trees=50, cells="ordinal"),
    Shape(5000, labels=5, trees=50, cells="nominal"),
    Shape(5000, 2000, 5, 10, "sparse real"),
    Shape(5000, 2000, 5, 10, "sparse binary"),
]
# Each forest with the numbers of rows that it predicts.
_USES = {
    Shape(3000): (1, 1000, 100_000),
    Shape(3000, labels=5): (1, 100, 10_000, 100_000),
    Shape(1000, labels=5000, trees=10): (1000,),
    Shape(3000, 2000, 5, 20, "sparse binary"): (10_000,),
}


def _taxonomy(groups: int, size: int) -> Hierarchy:
    return Hierarchy.from_paths(f"{group}/{label}" for group in range(groups) for label in range(size))


def bags_of_words(rows: int, density: float, device: torch.device) -> tuple[Hierarchy, Tensor, Tensor]:
    """53 labels, about 12 to a row, and normalised counts of words that each favour one label."""
    hierarchy = Hierarchy.from_paths([f"{label % 8}/{label}" for label in range(45)])
    generator = torch.Generator(device).manual_seed(0)
    uniform = partial(torch.rand, generator=generator, device=device)
    Y = hierarchy.encode(uniform(rows, 53) < 0.4 * uniform(53) ** 2).to(device)
    favoured, popularity = (uniform(_WORDS) * 53).long(), 0.5 + uniform(_WORDS)
    blocks = []
    for labels in Y.split(250):
        chance = popularity * (1 + 0.5 * labels[:, favoured])
        counts = (uniform(chance.shape) < chance * (density / chance.mean())) * (
            1 + 3 * uniform(chance.shape) ** 3
        ).floor()
        blocks.append((counts / counts.sum(1, keepdim=True)).to_sparse_csr())
    lengths = torch.cat([block.crow_indices().diff() for block in blocks])
    offsets = torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).int()
    columns = torch.cat([block.col_indices().int() for block in blocks])
    values = torch.cat([block.values() for block in blocks])
    return (
        hierarchy,
        torch.sparse_csr_tensor(offsets, columns, values, (rows, _WORDS), check_invariants=False),
        Y,
    )


def dense_problem(rows: int, hierarchy: Hierarchy, columns: int = 50) -> tuple[Tensor, Tensor]:
    """Each row has three leaves with their parents, and lies near the sum of their centres."""
    generator = torch.Generator().manual_seed(0)
    leaves = torch.tensor(hierarchy.leaves)
    chosen = leaves[torch.randint(len(leaves), (rows, 3), generator=generator)]
    centres = torch.randn(len(hierarchy), columns, generator=generator)
    parents = torch.tensor([(*parents, 0)[0] for parents in hierarchy.parents])
    X = (centres[chosen] + centres[parents[chosen]]).sum(1) + torch.randn(rows, columns, generator=generator)
    places = torch.stack([torch.arange(rows).repeat_interleave(3), chosen.flatten()])
    Y = torch.sparse_coo_tensor(places, torch.ones(3 * rows), (rows, len(hierarchy)), check_invariants=False)
    return X, Y.coalesce().bool()


def _problem(shape: Shape, unseen: int) -> tuple[HMLCForest, Any, Tensor, Any, Tensor]:
    """An unfitted forest, X and Y for it, and X and Y of `unseen` more rows."""
    groups = max(int(shape.labels**0.5) // 10 * 10 if shape.labels < 1000 else shape.labels // 25, 1)
    hierarchy = _taxonomy(groups, shape.labels // groups - 1)
    X, labels = dense_problem(shape.rows + unseen, hierarchy, shape.columns)
    X, Y = _CELLS[shape.cells]((X - X.mean(0)) / X.std(0)), hierarchy.encode(labels)
    forest = HMLCForest(hierarchy, shape.trees, **dict(shape.settings))
    return forest, X[: shape.rows], Y[: shape.rows], X[shape.rows :], Y[shape.rows :]


def _on(bench: Bench, X: Any) -> Any:
    return X if scipy.sparse.issparse(X) else torch.from_numpy(X).to(bench.device)


def _micro_ap(forest: HMLCForest, X: Any, Y: Tensor, model: Any) -> dict[str, float]:
    return {"micro AP": metrics.average_precision(Y, scores_of(forest, X, model))}


def _fits(bench: Bench) -> None:
    for shape in _FITS:
        if bench.wants(case := f"fit {shape}"):
            forest, X, Y, *unseen = _problem(shape, _HELD_OUT)
            nominal = torch.full((shape.columns,), shape.cells == "nominal")
            contenders = {"hmlc": partial(forest.to(bench.device).fit, _on(bench, X), Y, nominal=nominal)}
            rivals = peers(forest, X, Y, shape.with_xgboost)
            bench.compare(case, contenders | rivals, partial(_micro_ap, forest, *unseen), repeats=3)


def _wide(bench: Bench) -> None:
    for density, trees_per_thread in (0.04, 5), (0.4, 1):
        if bench.device.type != "cpu":
            case = f"fit 100 trees on 8,000 × 32,000, {density:.0%} non-zero"
            if bench.wants(case):
                hierarchy, X, Y = bags_of_words(8000, density, bench.device)
                bench.compare(case, {"hmlc": partial(HMLCForest(hierarchy).fit, X, Y)}, repeats=0)
            continue
        # scikit-learn needs so long that both sides grow only a few trees.
        trees = trees_per_thread * torch.get_num_threads()
        case = f"fit {trees} trees on 4,500 × 32,000, {density:.0%} non-zero"
        if bench.wants(case):
            hierarchy, X, Y = bags_of_words(4500, density, bench.device)
            parts = X.values().numpy(), X.col_indices().numpy(), X.crow_indices().numpy()
            matrix, forest = scipy.sparse.csr_matrix(parts, X.shape), HMLCForest(hierarchy, trees)
            HMLCForest(hierarchy, 1).fit(matrix[:20], Y[:20])
            contenders = {"hmlc": partial(forest.fit, matrix, Y)} | peers(forest, matrix, Y, False)
            bench.compare(case, contenders, repeats=0)


def _uses(bench: Bench) -> None:
    for shape, sizes in _USES.items():
        predictions = {f"predict {rows:,} row{'s' * (rows > 1)}, {shape}": rows for rows in sizes}
        others = {f"{verb}, {shape}": use for verb, use in _OTHER_USES.items() if len(sizes) > 1}
        if not any(map(bench.wants, predictions | others)):
            continue
        ours, X, Y, unseen, truth = _problem(shape, max(sizes))
        theirs = scikit_learn(ours.to(bench.device).fit(X, Y), X, Y)
        for case, rows in predictions.items():
            # Few rows are quicker without joblib's threads.
            theirs.set_params(n_jobs=1 if rows <= 1000 else torch.get_num_threads())
            some = unseen[:rows]
            contenders = {
                "hmlc": partial(ours, _on(bench, some)),
                "scikit-learn": partial(theirs.predict, some),
            }
            bench.compare(case, contenders, repeats=3, work=Work(bytes=4 * (some.size + rows * shape.labels)))
        for case, use in others.items():
            if bench.wants(case):
                with tempfile.TemporaryDirectory() as folder:
                    bench.compare(case, use(ours, theirs, unseen, truth, Path(folder)), repeats=3)


def _gains(ours: HMLCForest, theirs: Any, *_: Any) -> dict[str, Any]:
    theirs.set_params(n_jobs=1)
    return {"hmlc": lambda: ours.feature_importances_, "scikit-learn": lambda: theirs.feature_importances_}


def _shuffles(ours: HMLCForest, theirs: Any, X: Any, Y: Any, _: Path) -> dict[str, Any]:
    theirs.set_params(n_jobs=torch.get_num_threads())
    X, Y = X[:2000], Y[:2000].numpy()
    return {
        "hmlc": partial(ours.permutation_importances, X, Y, out_of_bag=False),
        "scikit-learn": partial(permutation_importance, theirs, X, Y, n_repeats=1),
    }


def _pickle(model: Any, path: Path) -> None:
    with path.open("wb") as file:
        pickle.dump(model, file, protocol=5)


def _unpickle(path: Path) -> Any:
    with path.open("rb") as file:
        return pickle.load(file)


def _saves(ours: HMLCForest, theirs: Any, _: Any, __: Any, folder: Path) -> dict[str, Any]:
    return {
        "hmlc": partial(ours.save, folder / "ours"),
        "scikit-learn, pickle": partial(_pickle, theirs, folder / "pickle"),
        "scikit-learn, joblib": partial(joblib.dump, theirs, folder / "joblib"),
    }


def _loads(ours: HMLCForest, theirs: Any, _: Any, __: Any, folder: Path) -> dict[str, Any]:
    for save in _saves(ours, theirs, _, __, folder).values():
        save()
    return {
        "hmlc": partial(hmlc.load, folder / "ours", ours.device),
        "scikit-learn, pickle": partial(_unpickle, folder / "pickle"),
        "scikit-learn, joblib": partial(joblib.load, folder / "joblib"),
    }


_OTHER_USES: dict[str, Callable[..., dict[str, Any]]] = {
    "importances by gain": _gains,
    "importances by shuffling 2,000 rows": _shuffles,
    "save": _saves,
    "load": _loads,
}


def _growth(bench: Bench) -> None:
    """The second contender is the same forest on the larger input."""
    sizes = {
        "growth with ten times the rows": [(10_000, 10, 9), (100_000, 10, 9)],
        "growth with ten times the labels": [(10_000, 20, 24), (10_000, 200, 24)],
    }
    for case, pair in sizes.items():
        if bench.wants(case):
            contenders = {}
            for rows, *shape in pair:
                hierarchy = _taxonomy(*shape)
                X, Y = dense_problem(rows, hierarchy)
                fit = partial(HMLCForest(hierarchy, 20).fit, X.to(bench.device), Y)
                contenders[f"ours on {rows:,} rows, {len(hierarchy):,} labels"] = fit
            bench.compare(case, contenders, repeats=3)


def run(bench: Bench) -> None:
    _fits(bench)
    _wide(bench)
    _growth(bench)
    _uses(bench)
