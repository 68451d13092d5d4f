"""All the figures of one evaluation, and the sections of a report that show them."""

import math
from typing import Any

import torch
from torch import Tensor

from pcanet_torch._io.report import Report

from .. import metrics
from ..hierarchy.hierarchy import Hierarchy
from ..hierarchy.matrices import as_indicators, paired
from ..ranking import rank

TITLES = {
    "rows": "rows",
    "labels": "labels scored",
    "pooled_auprc": "pooled AUPRC",
    "mean_auprc": "mean AUPRC",
    "weighted_auprc": "weighted AUPRC",
    "micro_ap": "micro average precision",
    "macro_ap": "macro average precision (mAP)",
    "mean_auc": "mean AUC",
    "mean_eer": "mean EER",
    "hierarchical_precision": "hierarchical precision",
    "hierarchical_recall": "hierarchical recall",
    "hierarchical_f1": "hierarchical F1",
    "ontology_score": "ontology score",
    "precision_at_5": "precision at 5 labels",
    "recall_at_5": "recall at 5 labels",
    "f1_at_5": "F1 at 5 labels",
}
_CURVES = 6


def evaluate(
    truth: Any, scores: Any, hierarchy: Hierarchy, predicted: Any, among: Tensor | None = None
) -> dict[str, Any]:
    """The figures named in `TITLES`, and under "concepts" those of each label that has a positive row.

    Only the (L,) bool `among` are scored: by default `metrics.scored_labels(hierarchy)`. The result can
    be written as JSON: an undefined figure is None.
    """
    truth, scores = paired(truth, scores)
    among = (metrics.scored_labels(hierarchy) if among is None else among).to(scores.device)
    predicted = as_indicators(predicted).to(scores.device)
    ontology = metrics.ontology_score(truth & among, predicted & among, hierarchy)
    if len(columns := among.nonzero()[:, 0]) < len(among):
        truth, scores, predicted = (side.index_select(1, columns) for side in (truth, scores, predicted))
    ranking = rank(truth, scores)
    each = {
        "auc": metrics.auc_of(ranking),
        "eer": metrics.eer_of(ranking),
        "ap": metrics.average_precision_of(ranking),
        "auprc": metrics.auprc_of(ranking),
    }
    figures = [
        metrics.pooled_auprc(truth, scores),
        each["auprc"].nanmean(),
        (each["auprc"] * ranking.positives).nansum() / ranking.positives.sum(),
        metrics.average_precision(truth, scores),
        *(each[name].nanmean() for name in ("ap", "auc", "eer")),
        *metrics.hierarchical_scores(truth, predicted),
        ontology,
        *metrics.scores_at_k(truth, scores, 5),
    ]
    names = [hierarchy.short_names[label] for label in columns.tolist()]
    table = zip(names, ranking.positives.tolist(), torch.stack(list(each.values()), 1).tolist(), strict=True)
    concepts = [
        {"label": name, "positives": int(positives), **dict(zip(each, map(_defined, row), strict=True))}
        for name, positives, row in table
        if positives
    ]
    return {**dict(zip(TITLES, [*truth.shape, *map(_defined, figures)], strict=True)), "concepts": concepts}


def add_sections(
    report: Report, result: dict[str, Any], truth: Any, scores: Any, hierarchy: Hierarchy
) -> None:
    """Add the summary, the curves and the table of labels for a `result` of `evaluate`."""
    from sklearn.metrics import precision_recall_curve, roc_curve

    truth, scores = (side.cpu() for side in paired(truth, scores))
    concepts = sorted(result["concepts"], key=lambda concept: -(concept["auc"] or 0))
    report.heading("Summary")
    report.table(
        ["measure", "value"], [(title, result[key]) for key, title in TITLES.items() if key in result]
    )

    # Curves of labels with a handful of rows are staircases that say little.
    drawable = [concept for concept in concepts if concept["auc"] is not None]
    drawable = [concept for concept in drawable if concept["positives"] >= 10] or drawable
    places = torch.linspace(0, len(drawable) - 1, min(_CURVES, len(drawable))).round().long().tolist()
    if places:
        report.heading("Curves")
        with report.figure("Labels from the best AUC to the worst, at even steps.", (9.5, 4.6)) as figure:
            roc, recall = figure.subplots(1, 2)
            names = [drawable[place]["label"] for place in places]
            for column in map(hierarchy.index, names):
                pair = truth[:, column].numpy(), scores[:, column].double().numpy()
                roc.plot(*roc_curve(*pair)[:2])
                recall.plot(*precision_recall_curve(*pair)[1::-1], drawstyle="steps-post")
            figure.legend(roc.lines, [name[-40:] for name in names], loc="outside lower center", ncols=3)
            roc.axline((0, 0), (1, 1), color="0.8", linestyle=":")
            roc.set(title="ROC", xlabel="false positive rate", ylabel="true positive rate")
            recall.set(title="Precision and recall", xlabel="recall", ylabel="precision")

    report.heading("Labels")
    report.paragraph("Every scored label that some row has, from the best AUC down.")
    keys = {"label": "label", "positives": "rows", "auc": "AUC", "eer": "EER", "ap": "AP", "auprc": "AUPRC"}
    report.table(list(keys.values()), [[concept[key] for key in keys] for concept in concepts])


def _defined(figure: Any) -> float | None:
    return None if math.isnan(figure) else float(figure)
