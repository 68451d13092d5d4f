"""Metrics against scikit-learn and torchmetrics, on the labels that have a positive row.

Their trapezoids do not spread false positives as Clus's do, so the values of AUPRC differ a little.
"""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from sklearn import metrics as sk
from torch import Tensor

from hmlc import Hierarchy, metrics
from hmlc.decisions import choose_thresholds

from ..ceilings import Work
from ..harness import Bench

# Rows, labels, and the share of pairs that are true.
SHAPES = {
    "200 × 5": (200, 5, 0.3),
    "1,300 × 500": (1300, 500, 0.02),
    "1,300 × 5,000": (1300, 5000, 0.01),
    "20,000 × 50, half true": (20_000, 50, 0.5),
}
# At the larger shapes the peers take seconds, and the other figures share their work with these.
AT_EVERY_SHAPE = (
    "micro average precision",
    "mean AUC",
    "pooled AUPRC",
    "hierarchical F1",
    "F1 at 5 labels",
    "ontology score",
)


def run(bench: Bench) -> None:
    for name, shape in SHAPES.items():
        truth, scores = sample(*shape)
        for title, ours, on_host, with_torchmetrics in _figures(truth, scores, bench.device):
            if truth.numel() >= 10**6 and title not in AT_EVERY_SHAPE:
                continue
            contenders = {"ours": ours} | on_host
            if with_torchmetrics and find_spec("torchmetrics"):
                contenders["torchmetrics"] = with_torchmetrics
                if truth.numel() > 10**6 and "F1" not in title:  # the slower peer at every other shape
                    del contenders["scikit-learn"]
            work = Work(bytes=truth.nbytes * (2 if title in ("hierarchical F1", "ontology score") else 5))
            bench.compare(f"{title}, {name}", contenders, lambda value: {"value": float(value)}, 1, work)


def sample(rows: int, labels: int, share: float) -> tuple[Tensor, Tensor]:
    generator = torch.Generator().manual_seed(0)
    truth = torch.rand(rows, labels, generator=generator) < share
    truth[0] = True
    return truth, (torch.randn(rows, labels, generator=generator) + truth - 3).sigmoid()


def tree_edges(labels: int) -> list[tuple[str, str]]:
    """A random tree whose depth grows with the logarithm of its size, as that of an ontology does."""
    parents = np.random.default_rng(0).integers(-1, np.arange(labels) // 2 + (np.arange(labels) > 0))
    return [(f"n{parent}" if parent >= 0 else "root", f"n{child}") for child, parent in enumerate(parents)]


def _figures(
    truth: Tensor, scores: Tensor, device: torch.device
) -> Iterator[tuple[str, Callable[[], Any], dict[str, Callable[[], Any]], Callable[[], Any] | None]]:
    """Each figure's name, our call, those of the peers that run on the host, and torchmetrics'."""
    hierarchy, width = Hierarchy.from_edges(tree_edges(truth.shape[1])), truth.shape[1]
    T, S, P = truth.numpy(), scores.numpy(), scores.numpy() >= 0.3
    truth, scores = truth.to(device), scores.to(device)
    target, predicted = truth.long(), scores >= 0.3
    flat = scores.flatten(), target.flatten()

    def call(name: str, *arguments: Any, **options: Any) -> Any:
        from torchmetrics.functional import classification

        return getattr(classification, name)(*arguments, validate_args=False, **options)

    def area(precision: Any, recall: Any, _: Any) -> Any:
        return ((precision[1:] + precision[:-1]) * (recall[:-1] - recall[1:])).sum() / 2

    def best_threshold(precision: Any, recall: Any, thresholds: Any) -> Any:
        return thresholds[(precision * recall / (precision + recall + 1e-12))[:-1].argmax()]

    def equal_error(false: Any, true: Any, _: Any) -> Any:
        return np.interp(1, false + true, false)

    def f1_at_5(figures: Callable[[Tensor], Any], scores: Tensor) -> Any:
        precision, recall = figures(
            torch.zeros_like(scores, dtype=torch.bool).scatter_(1, scores.topk(5)[1], 1)
        )
        return 2 * precision * recall / (precision + recall)

    def by_counts(given: Tensor) -> Any:
        hits, false, _, missed, _ = call("multilabel_stat_scores", given, truth, width, average=None).T
        return (hits / (hits + false).clamp(min=1)).mean(), (hits / (hits + missed)).mean()

    def by_scikit_learn(given: Tensor) -> Any:
        return sk.precision_recall_fscore_support(T, given.numpy(), average="macro", zero_division=0)[:2]

    pooled_curve = partial(sk.precision_recall_curve, T.ravel(), S.ravel())
    curves = partial(call, "multilabel_precision_recall_curve", scores, target, width)
    figures = {
        "micro average precision": (
            lambda: metrics.average_precision(truth, scores),
            lambda: sk.average_precision_score(T, S, average="micro"),
            lambda: call("multilabel_average_precision", scores, target, width, average="micro"),
        ),
        "mean AUC": (
            lambda: metrics.auc(truth, scores),
            lambda: sk.roc_auc_score(T, S),
            lambda: call("multilabel_auroc", scores, target, width),
        ),
        "pooled AUPRC": (
            lambda: metrics.pooled_auprc(truth, scores),
            lambda: area(*pooled_curve()),
            lambda: area(*call("binary_precision_recall_curve", *flat)),
        ),
        "mean AUPRC": (
            lambda: metrics.mean_auprc(truth, scores),
            lambda: np.mean([area(*sk.precision_recall_curve(*pair)) for pair in zip(T.T, S.T, strict=True)]),
            lambda: torch.stack(list(map(area, *curves()))).mean(),
        ),
        "mean EER": (
            lambda: metrics.eer(truth, scores),
            lambda: np.mean([equal_error(*sk.roc_curve(*pair)) for pair in zip(T.T, S.T, strict=True)]),
            lambda: call("multilabel_eer", scores, target, width).mean(),
        ),
        "hierarchical F1": (
            lambda: metrics.hierarchical_scores(truth, predicted).f1,
            lambda: sk.f1_score(T, P, average="micro"),
            lambda: call("multilabel_f1_score", predicted, truth, width, average="micro"),
        ),
        "F1 at 5 labels": (
            lambda: metrics.scores_at_k(truth, scores).f1,
            lambda: f1_at_5(by_scikit_learn, torch.from_numpy(S)),
            lambda: f1_at_5(by_counts, scores),
        ),
        "threshold of the best F1": (
            lambda: choose_thresholds(truth, scores)[0],
            lambda: best_threshold(*pooled_curve()),
            lambda: best_threshold(*call("binary_precision_recall_curve", *flat)),
        ),
    }
    for title, (ours, scikit_learn, torchmetrics) in figures.items():
        yield title, ours, {"scikit-learn": scikit_learn}, torchmetrics
    script: Any = {"SciPy and NumPy": partial(_ontology_score, T, P, hierarchy)}
    yield "ontology score", partial(metrics.ontology_score, truth, predicted, hierarchy), script, None


def _ontology_score(truth: Any, predicted: Any, tree: Hierarchy) -> float:
    """No library has it. This is the short way: all cheapest paths, then a look-up for each row."""
    root = len(tree)
    parents = np.array([own[0] if own else root for own in tree.parents])
    edges = csr_array(
        (0.5 ** np.array([*tree.depths, 0])[parents], (parents, np.arange(root))), (root + 1,) * 2
    )
    costs = dijkstra(edges, directed=False)[:root, :root]
    costs /= costs.max()
    total = 0.0
    for true, given in zip(truth, predicted, strict=True):
        between = costs[np.ix_(true, given)]
        paid = between.min(0, initial=1).sum() + between.min(1, initial=1).sum()
        total += 1 - paid / max(np.count_nonzero(true | given), 1)
    return total / len(truth)
