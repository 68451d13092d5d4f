"""Metrics against scikit-learn and torchmetrics, on the labels that have a positive row."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from sklearn.metrics import average_precision_score, roc_auc_score

from hmlc import metrics

from ..harness import Bench

# Rows, labels, and the share of pairs that are true.
SHAPES = {
    "200 × 5": (200, 5, 0.3),
    "1,300 × 500": (1300, 500, 0.02),
    "1,300 × 5,000": (1300, 5000, 0.01),
    "20,000 × 50, half true": (20_000, 50, 0.5),
}


def run(bench: Bench) -> None:
    for name, (rows, labels, share) in SHAPES.items():
        generator = torch.Generator().manual_seed(0)
        truth = torch.rand(rows, labels, generator=generator) < share
        truth[0] = True
        scores = (torch.randn(rows, labels, generator=generator) + truth - 3).sigmoid()
        here = truth.to(bench.device), scores.to(bench.device)
        for title, ours, theirs, average in (
            ("micro average precision", metrics.average_precision, average_precision_score, "micro"),
            ("mean AUC", metrics.auc, roc_auc_score, "macro"),
        ):
            contenders: dict[str, Callable[[], Any]] = {
                "ours": partial(ours, *here, average=average),
                "scikit-learn": partial(theirs, truth.numpy(), scores.numpy(), average=average),
            }
            if find_spec("torchmetrics"):
                from torchmetrics.functional import classification

                peer: Any = classification.multilabel_auroc
                peer = classification.multilabel_average_precision if average == "micro" else peer
                contenders["torchmetrics"] = partial(
                    peer, here[1], here[0].long(), labels, average=average, validate_args=False
                )
            bench.compare(f"{title}, {name}", contenders, lambda value: {"value": float(value)}, repeats=3)
