"""Forests on generated data: fits of wide and tall tables, prediction, and what each fused kernel saves."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import scipy.sparse
import torch
from torch import Tensor

from hmlc import Hierarchy, HMLCForest, metrics

from ..ceilings import Work
from ..harness import Bench
from .forest import scikit_learn, scores_of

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

    def __str__(self) -> str:
        settings = "".join(f", {name}={value}" for name, value in self.settings)
        cells = f"{self.rows:,} × {self.columns:,} {self.cells}"
        return f"{self.trees} trees on {cells}, {self.labels:,} labels{settings}"


# What becomes of columns that have a deviation of 1. scikit-learn takes nominal values for numbers.
_CELLS: dict[str, Callable[[Tensor], Any]] = {
    "real": lambda X: X.numpy(),
    "nominal": lambda X: (2 * X + 4).round().clamp(0, 7).numpy(),
    "sparse binary": lambda X: scipy.sparse.csr_matrix((X > 2).float().numpy()),
}
_FITS = [
    Shape(100_000, 20, 5, 4),
    Shape(5000, labels=5, trees=50, settings=(("splitter", "random"), ("bootstrap", False))),
    Shape(5000, labels=5, trees=50, cells="nominal"),
    Shape(5000, 2000, 5, 10, "sparse binary"),
]
# Each forest with the numbers of rows that it predicts.
_PREDICTIONS = {Shape(3000): (1, 100_000), Shape(3000, labels=5): (20_000,)}
_FITTING_TWINS = {
    Shape(1500, trees=30): ["best_thresholds", "partition"],
    Shape(1500, trees=10, cells="nominal"): ["best_subsets"],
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


def _fit(bench: Bench, shape: Shape, forest: HMLCForest, X: Any, Y: Tensor) -> Callable[[], HMLCForest]:
    nominal = torch.full((shape.columns,), shape.cells == "nominal")
    return partial(forest.to(bench.device).fit, _on(bench, X), Y, nominal=nominal)


def _fits(bench: Bench) -> None:
    for shape in _FITS:
        if bench.wants(case := f"fit {shape}"):
            forest, X, Y, *unseen = _problem(shape, _HELD_OUT)
            ours, theirs = _fit(bench, shape, forest, X, Y), partial(scikit_learn, forest, X, Y)
            quality = partial(_micro_ap, forest, *unseen)
            bench.compare(case, {"hmlc": ours, "scikit-learn": theirs}, quality, repeats=2)


def _wide(bench: Bench) -> None:
    if bench.device.type != "cpu":
        for density in 0.04, 0.4:
            if bench.wants(case := f"fit 100 trees on 8,000 × 32,000, {density:.0%} non-zero"):
                hierarchy, X, Y = bags_of_words(8000, density, bench.device)
                bench.compare(case, {"hmlc": partial(HMLCForest(hierarchy).fit, X, Y)}, repeats=0)
        return
    trees = torch.get_num_threads()  # scikit-learn needs so long that each thread grows only one
    if bench.wants(case := f"fit {trees} trees on 4,500 × 32,000, 4% non-zero"):
        hierarchy, X, Y = bags_of_words(4500, 0.04, bench.device)
        parts = X.values().numpy(), X.col_indices().numpy(), X.crow_indices().numpy()
        matrix, forest = scipy.sparse.csr_matrix(parts, X.shape), HMLCForest(hierarchy, trees)
        HMLCForest(hierarchy, 1).fit(matrix[:20], Y[:20])
        ours, theirs = partial(forest.fit, matrix, Y), partial(scikit_learn, forest, matrix, Y)
        bench.compare(case, {"hmlc": ours, "scikit-learn": theirs}, repeats=0)


def _predictions(bench: Bench) -> None:
    for shape, sizes in _PREDICTIONS.items():
        cases = {f"predict {rows:,} row{'s' * (rows > 1)}, {shape}": rows for rows in sizes}
        if not any(map(bench.wants, cases)):
            continue
        ours, X, Y, unseen, _ = _problem(shape, max(sizes))
        theirs = scikit_learn(ours.to(bench.device).fit(X, Y), X, Y)
        for case, rows in cases.items():
            # Few rows are quicker without joblib's threads.
            theirs.set_params(n_jobs=1 if rows <= 1000 else torch.get_num_threads())
            some = unseen[:rows]
            contenders = {
                "hmlc": partial(ours, _on(bench, some)),
                "scikit-learn": partial(theirs.predict, some),
            }
            bench.compare(case, contenders, repeats=2, work=Work(bytes=4 * (some.size + rows * shape.labels)))


def _kernel_shares(bench: Bench) -> None:
    for shape, twins in _FITTING_TWINS.items():
        forest, X, Y, _, _ = _problem(shape, 0)
        bench.kernel_share(f"fit {shape}", _fit(bench, shape, forest, X, Y), twins)
    shape, twins = Shape(1500), ["find_leaves", "average_leaves"]
    job = f"predict 5,000 rows, {shape}"
    if any(bench.wants(f"{twin}: {job}") for twin in twins):
        forest, X, Y, unseen, _ = _problem(shape, 5000)
        bench.kernel_share(job, partial(_fit(bench, shape, forest, X, Y)(), _on(bench, unseen)), twins)


def run(bench: Bench) -> None:
    _fits(bench)
    _wide(bench)
    _predictions(bench)
    if bench.device.type == "cpu":
        _kernel_shares(bench)
