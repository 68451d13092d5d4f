"""The HTML report on an annotator: what a photo librarian acts on first, then the usual figures."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from pcanet_torch._io.files import PathLike
from pcanet_torch._io.images import ImageSource, image_name
from pcanet_torch._io.report import Report

from ..metrics.evaluation import add_sections
from .annotator import ImageAnnotator

PER_LABEL = {
    "mean_auc": "mean AUC",
    "mean_eer": "mean EER",
    "macro_ap": "mAP",
    "precision_at_5": "precision at 5",
    "recall_at_5": "recall at 5",
    "f1_at_5": "F1 at 5",
}
_EXAMPLES = 5
_MISTAKES = 10
_MOST_LACKING = 200
_SEEMS_LACKING = 0.6  # the probability from which a tag that a photo lacks is listed


class Judged(NamedTuple):
    """N photos with their (N, L) labels, scores and the labels that they were given, on the CPU."""

    photos: Sequence[ImageSource]
    truth: Tensor
    scores: Tensor
    given: Tensor


def write_report(
    folder: PathLike, annotator: ImageAnnotator, judged: Judged, result: dict[str, Any], training: bool
) -> None:
    """Write the page for a `result` of `evaluate_photos`, on `training` photos held out or on new ones."""
    tags, names = annotator.fusion.tags.cpu(), annotator.hierarchy.short_names
    page = Report(f"Annotation of {len(judged.photos):,} {'training ' * training}photos")
    if training:
        page.paragraph("Each photo is scored by a fit that saw neither it nor the relatives found for it.")
    _add_tags(page, judged, annotator.thresholds_.tolist(), names)
    _add_mistakes(page, judged, tags, names)
    _add_lacking(page, judged, tags, names, "training photos" if training else "these photos")
    _add_examples(page, judged, tags, names)
    _add_members(page, result)
    add_sections(page, result, judged.truth, judged.scores, annotator.hierarchy)
    page.save(folder)


def _add_tags(page: Report, judged: Judged, thresholds: list[float], names: Sequence[str]) -> None:
    _, truth, _, given = judged
    have, got, right = (each.sum(0) for each in (truth, given, truth & given))
    columns = names, have.tolist(), thresholds, got.tolist(), (right / got).tolist(), (right / have).tolist()
    rows = sorted((row for row in zip(*columns, strict=True) if row[1] or row[3]), key=lambda row: -row[1])
    page.heading("Precision and recall of each tag")
    page.paragraph(
        "At the thresholds in use, commonest first. Precision is the share of the photos given a tag that "
        "have it, and recall the share of those that have it that are given it."
    )
    page.table(["tag", "photos", "threshold", "given to", "precision", "recall"], rows)


def _add_mistakes(page: Report, judged: Judged, tags: Tensor, names: Sequence[str]) -> None:
    photos, truth, scores, given = judged
    learnt = given.any(0)  # or the misses would all be of tags that one photo has
    page.heading("The surest mistakes")
    kinds = {
        "Tags given to photos that do not have them.": (given & ~truth & tags, scores),
        "Tags that photos have and were not given.": (truth & ~given & tags & learnt, -scores),
    }
    for title, (wrong, sureness) in kinds.items():
        if cells := _surest(wrong, sureness, _MISTAKES):
            page.paragraph(title)
            page.thumbnails(
                (photos[row], f"{_file_name(photos, row)}\n{names[tag]} {scores[row, tag]:.2f}")
                for row, tag in cells
            )


def _add_lacking(page: Report, judged: Judged, tags: Tensor, names: Sequence[str], whose: str) -> None:
    photos, truth, scores, _ = judged
    cells = _surest(~truth & tags & (scores >= _SEEMS_LACKING), scores, _MOST_LACKING)
    page.heading(f"Tags that {whose} seem to lack")
    page.paragraph("Add those that are right, and train again." if cells else "None was found.")
    rows = [
        [image_name(photos[row], row), names[tag], float(scores[row, tag]), _joined(truth[row] & tags, names)]
        for row, tag in cells
    ]
    if rows:
        page.table(["photo", "tag", "score", "its tags"], rows)


def _add_examples(page: Report, judged: Judged, tags: Tensor, names: Sequence[str]) -> None:
    """Add the best, middling and worst answers, by F1 of the tags given and then by the scores' error."""
    photos, scores = judged.photos, judged.scores
    truth, given = judged.truth & tags, judged.given & tags
    labelled = truth.any(1).nonzero()[:, 0]
    f1 = 2 * (truth & given).sum(1) / (truth.sum(1) + given.sum(1))
    order = labelled[((scores - truth.float()) * tags).square().sum(1)[labelled].argsort(stable=True)]
    order = order[f1[order].argsort(descending=True, stable=True)]

    def caption(row: int) -> str:
        best = sorted(given[row].nonzero()[:, 0].tolist(), key=lambda tag: -scores[row, tag])
        lines = [f"{'✓' if truth[row, tag] else '✗'} {names[tag]} {scores[row, tag]:.2f}" for tag in best]
        missed = _joined(truth[row] & ~given[row], names)
        return "\n".join([_file_name(photos, row), *lines, *[f"missed: {missed}"] * bool(missed)])

    page.heading("Examples")
    titles = "The best third", "The middle third", "The worst third"
    for title, third in zip(titles, order.tensor_split(3), strict=True):
        if shown := third[:: max(1, len(third) // _EXAMPLES)][:_EXAMPLES].tolist():
            page.paragraph(f"{title}: the tags given, ticked where the photo has them.")
            page.thumbnails((photos[row], caption(row)) for row in shown)


def _add_members(page: Report, result: dict[str, Any]) -> None:
    titles = {"descriptor": "member", "weight": "weight", "kernel_share": "share of the kernel"} | PER_LABEL
    rows = [
        *result["descriptors"],
        result | {"descriptor": "all, fused", "weight": 1.0, "kernel_share": None},
    ]
    page.heading("Descriptors")
    page.paragraph("Each member in use, by itself. A set without figures serves only the kernel member.")
    page.table(list(titles.values()), [[row[key] for key in titles] for row in rows])


def _surest(cells: Tensor, sureness: Tensor, most: int) -> list[list[int]]:
    """Return the (row, label) of the `most` true `cells` with the highest `sureness`."""
    return cells.nonzero()[sureness[cells].argsort(descending=True, stable=True)[:most]].tolist()


def _joined(labels: Tensor, names: Sequence[str]) -> str:
    return ", ".join(names[label] for label in labels.nonzero()[:, 0].tolist())


def _file_name(photos: Sequence[ImageSource], row: int) -> str:
    return os.path.basename(image_name(photos[row], row))
