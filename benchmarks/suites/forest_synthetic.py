"""Forests on generated data: wide sparse features, prediction, and growth with rows and labels."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from hmlc import Hierarchy, HMLCForest, use_backend

from ..harness import Bench
from .forest import peer

_WORDS = 32_000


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


def _wide(bench: Bench) -> None:
    for density, trees_per_thread in (0.04, 5), (0.4, 2):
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
            contenders = {
                "hmlc": partial(forest.fit, matrix, Y),
                "scikit-learn": partial(peer, forest, matrix, Y),
            }
            bench.compare(case, contenders, repeats=0)


def _predict(bench: Bench) -> None:
    cases = {1: "predict one row", 100_000: "predict 100,000 rows"}
    if not any(map(bench.wants, cases.values())):
        return
    hierarchy = _taxonomy(10, 9)
    X, Y = dense_problem(103_000, hierarchy)
    seen, labels = X[-3000:], hierarchy.encode(Y)[-3000:]
    ours = HMLCForest(hierarchy).fit(seen.to(bench.device), labels)
    theirs = peer(ours, seen.numpy(), labels)
    for rows, case in cases.items():
        # One row is quicker without joblib's threads.
        theirs.set_params(n_jobs=1 if rows == 1 else torch.get_num_threads())
        contenders: dict[str, Any] = {
            "hmlc": partial(ours, X[:rows].to(bench.device)),
            "scikit-learn": partial(theirs.predict, np.array(X[:rows].numpy())),
        }
        bench.compare(case, contenders, repeats=200 if rows == 1 else 3)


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


def _plainly(function: Callable[[], Any]) -> Any:
    with use_backend("torch"):
        return function()


def _twins(bench: Bench) -> None:
    cases = "twins, fit 10 trees on 2,000 rows", "twins, predict 2,000 rows"
    if not any(map(bench.wants, cases)):
        return
    hierarchy = _taxonomy(10, 9)
    X, Y = dense_problem(2000, hierarchy)
    X = X.to(bench.device)
    forest = HMLCForest(hierarchy, 10).fit(X, Y)
    for case, call in zip(cases, (partial(forest.fit, X, Y), partial(forest, X)), strict=True):
        bench.compare(case, {"hmlc": call, "plain torch": partial(_plainly, call)}, repeats=3)


def run(bench: Bench) -> None:
    _wide(bench)
    _predict(bench)
    _growth(bench)
    _twins(bench)
