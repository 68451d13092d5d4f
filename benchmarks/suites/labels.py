"""Hierarchies, encoding and decisions. The peers are given each label's ancestors, worked out beforehand."""

from collections.abc import Callable
from graphlib import TopologicalSorter
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from sklearn.preprocessing import MultiLabelBinarizer

from hmlc import Hierarchy
from hmlc.decisions import cap_by_parents, decide, top_labels

from ..ceilings import Work
from ..harness import Bench
from .metrics import sample, tree_edges

SHAPES = ((200, 5), (2000, 500), (20_000, 500), (2000, 5000))


def run(bench: Bench) -> None:
    if bench.device.type == "cpu":
        for labels in 5, 5000, 50_000:
            _build(bench, labels)
    for rows, labels in SHAPES:
        hierarchy, shape = Hierarchy.from_edges(tree_edges(labels)), f"{rows:,} × {labels:,}"
        implied = hierarchy.encode([[name] for name in hierarchy.names])
        if bench.device.type == "cpu":
            _encode(bench, shape, hierarchy, implied, rows)
        _decide(bench, shape, hierarchy, implied, sample(rows, labels, 0.01)[1].to(bench.device))


def _build(bench: Bench, labels: int) -> None:
    """From edges in any order to columns with parents first, refusing a cycle."""
    edges = tree_edges(labels)
    edges = [edges[n] for n in np.random.default_rng(0).permutation(labels)]

    def with_graphlib() -> Any:
        sorter = TopologicalSorter[str]()
        for parent, child in edges:
            sorter.add(child, parent)
        return list(sorter.static_order())[1:]

    def with_networkx() -> Any:
        import networkx

        return list(networkx.topological_sort(networkx.DiGraph(edges)))[1:]

    contenders = {"ours": lambda: Hierarchy.from_edges(edges), "graphlib": with_graphlib}
    if find_spec("networkx"):
        contenders["networkx"] = with_networkx
    bench.compare(f"build, {labels:,} labels", contenders, lambda built: {"labels": len(built)}, 3)


def _encode(bench: Bench, shape: str, hierarchy: Hierarchy, implied: Any, rows: int) -> None:
    names = np.random.default_rng(0).choice(hierarchy.names, (rows, 3)).tolist()
    ancestors = dict(zip(hierarchy.names, hierarchy.decode(implied), strict=True))
    binarizer = MultiLabelBinarizer(classes=hierarchy.names, sparse_output=True).fit([])
    closure, Y = csr_array(implied.numpy()), hierarchy.encode(names)
    encoders: dict[str, Callable[[], Any]] = {
        "ours": lambda: hierarchy.encode(names),
        "MultiLabelBinarizer": lambda: (
            binarizer.transform([[above for name in row for above in ancestors[name]] for row in names])
            .astype(bool)
            .toarray()
        ),
        "MultiLabelBinarizer, sparse product": lambda: (
            binarizer.transform(names).astype(bool) @ closure
        ).toarray(),
    }
    bench.compare(f"encode, {shape}", encoders, _count, 3, Work(bytes=Y.nbytes))
    decoders = {
        "ours": lambda: hierarchy.decode(Y),
        "MultiLabelBinarizer": lambda: binarizer.inverse_transform(csr_array(Y.numpy())),
    }
    bench.compare(
        f"decode, {shape}",
        decoders,
        lambda rows: {"labels_set": sum(map(len, rows))},
        3,
        Work(bytes=Y.nbytes),
    )


def _decide(bench: Bench, shape: str, hierarchy: Hierarchy, implied: Any, scores: torch.Tensor) -> None:
    closure, dense = csr_array(implied.numpy()), implied.float().to(scores.device)
    on_host = scores.cpu().numpy()
    deciders: dict[str, Callable[[], Any]] = {
        "ours": lambda: decide(scores, hierarchy, 0.4),
        "SciPy sparse product": lambda: (csr_array(on_host >= 0.4) @ closure).toarray(),
        "torch.matmul": lambda: (scores >= 0.4).float() @ dense > 0,
    }
    bench.compare(f"decide, {shape}", deciders, _count, 3, Work(bytes=1.25 * scores.nbytes))

    def cap_with_numpy() -> Any:
        by_label = on_host.T.copy()
        for parent, child in hierarchy.edges:
            np.minimum(by_label[child], by_label[parent], out=by_label[child])
        return by_label.T

    def total(values: Any) -> dict[str, float]:
        return {"sum": float(values.sum())}

    cappers = {"ours": lambda: cap_by_parents(scores, hierarchy), "NumPy, edge by edge": cap_with_numpy}
    bench.compare(f"cap by parents, {shape}", cappers, total, 3, Work(bytes=2 * scores.nbytes))
    choosers = {"ours": lambda: top_labels(scores, 5)[0], "torch.topk": lambda: scores.topk(5)[0]}
    bench.compare(f"top 5 labels, {shape}", choosers, total, 3, Work(bytes=scores.nbytes))


def _count(indicators: Any) -> dict[str, float]:
    return {"labels_set": int(torch.as_tensor(indicators).count_nonzero())}
