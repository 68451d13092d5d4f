"""An annotator's figures on labelled photos, and their report."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pcanet_torch._core import ranks
from pcanet_torch._io.files import PathLike
from pcanet_torch._io.images import Failure, unreadable
from pcanet_torch._io.report import Report

from .. import metrics
from ..decisions import top_labels
from ..metrics.evaluation import add_sections, evaluate
from .annotator import ImageAnnotator
from .tagged import TaggedPhotos

_PER_CONCEPT = ("mean_auc", "mean_eer", "macro_ap", "precision_at_5", "recall_at_5", "f1_at_5")
_EXAMPLES = 5


def evaluate_photos(
    annotator: ImageAnnotator, photos: TaggedPhotos, leaves: bool = False, report: PathLike | None = None
) -> dict[str, Any]:
    """Return the figures of `hmlc evaluate`, with lists of those of the "concepts" and "descriptors".

    Means over concepts, and the five labels that each photo is given, are of the labels found both in
    the training photos and in these, as is usual for Corel5k. `report` is a folder for an HTML page.
    """
    hierarchy = annotator.hierarchy
    if photos.hierarchy != hierarchy:
        raise ValueError("the photos have another hierarchy: use read_photos(file, annotator.hierarchy)")
    everything, failures = annotator.score_readable(photos.paths, members=True)
    if failures:
        raise unreadable([Failure(*pair) for pair in failures.items()], "mend them or take out their rows")
    scores, *members = everything.float().unbind(1)
    truth, frequencies = photos.Y.to(scores.device), annotator.fusion.frequencies
    among = metrics.scored_labels(hierarchy, leaves).to(scores.device)
    common = among & truth.any(0) & (frequencies > 0)
    if not common.any():
        raise ValueError("none of these photos has a scored label that the annotator was trained on")

    def per_concept(values: Tensor) -> dict[str, float | None]:
        pair = truth[:, common], values[:, common]
        figures = metrics.auc(*pair), metrics.eer(*pair), metrics.average_precision(*pair, "macro")
        named = zip(_PER_CONCEPT, (*figures, *metrics.scores_at_k(*pair, 5)), strict=True)
        return {name: figure if figure == figure else None for name, figure in named}

    result = evaluate(truth, scores, hierarchy, annotator.decide(scores), among) | per_concept(scores)
    answered = ~everything[:, 1:, 0].isnan()
    weights = annotator.fusion.weights[:, common] * answered.float().mean(0)[:, None]
    shares = (weights / weights.sum(0).clamp(min=1e-9)).mean(1).tolist()
    result["descriptors"] = [
        {"descriptor": name, "weight": share} | per_concept(torch.where(values.isnan(), frequencies, values))
        for name, share, values in zip(annotator.member_names, shares, members, strict=True)
        if not values.isnan().all()
    ]
    if report is not None and ranks.rank() == 0:
        page = Report(f"Annotation of {len(truth):,} photos")
        page.paragraph(f"Means over labels are of the {int(common.sum())} that training photos had too.")
        _add_contributions(page, result)
        _add_examples(page, annotator, photos, scores)
        add_sections(page, result, truth, scores, hierarchy)
        page.save(report)
    return result


def _add_contributions(page: Report, result: dict[str, Any]) -> None:
    rows: list[dict[str, Any]] = [
        *result["descriptors"],
        result | {"descriptor": "all, fused", "weight": 1.0},
    ]
    page.heading("Descriptors")
    charts = {"mean_auc": "mean AUC", "macro_ap": "mAP", "weight": "weight"}
    places, colors = range(len(rows)), ["C0"] * (len(rows) - 1) + ["C1"]
    caption = "Each member by itself, and its mean share of the fusion."
    with page.figure(caption, (9.5, 1 + len(rows) / 4)) as figure:
        for axes, (key, title) in zip(figure.subplots(1, 3, sharey=True), charts.items(), strict=True):
            axes.barh(places, [row[key] or 0 for row in rows], color=colors)
            axes.set(title=title, xlim=(0.5, 1) if key == "mean_auc" else (0, None))
            axes.set(ylim=(len(rows) - 0.4, -0.6), yticks=places)
            axes.set_yticklabels([row["descriptor"][-30:] for row in rows])
    keys = "descriptor", "weight", *_PER_CONCEPT
    titles = "member", "weight", "mean AUC", "mean EER", "mAP", "precision at 5", "recall at 5", "F1 at 5"
    page.table(titles, [[row[key] for key in keys] for row in rows])


def _add_examples(page: Report, annotator: ImageAnnotator, photos: TaggedPhotos, scores: Tensor) -> None:
    """The best, middling and worst answers, by the share of a photo's own labels among its first five."""
    tags, names = annotator.fusion.tags.cpu(), annotator.hierarchy.short_names
    truth = photos.Y & tags
    values, given = top_labels(scores.cpu(), 5, tags)
    right = truth.gather(1, given)
    labelled = truth.any(1).nonzero()[:, 0]
    order = labelled[(right.sum(1) / (truth.sum(1) + 1))[labelled].argsort(descending=True, stable=True)]

    def caption(row: int) -> str:
        answers = zip(given[row].tolist(), values[row].tolist(), right[row].tolist(), strict=True)
        lines = [f"{'✓' if hit else '·'} {names[label]} {value:.2f}" for label, value, hit in answers]
        missed = [names[label] for label in truth[row].nonzero()[:, 0].tolist() if label not in given[row]]
        return "\n".join(
            [Path(photos.paths[row]).name, *lines, *([f"missed: {', '.join(missed)}"] * bool(missed))]
        )

    page.heading("Examples")
    titles = "The best third", "The middle third", "The worst third"
    for title, third in zip(titles, order.tensor_split(3), strict=True):
        shown = third[:: max(1, len(third) // _EXAMPLES)][:_EXAMPLES].tolist()
        if shown:
            page.paragraph(f"{title}: the five best labels, ticked where the photo has them.")
            page.thumbnails((photos.paths[row], caption(row)) for row in shown)
