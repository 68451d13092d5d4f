"""An annotator's figures on labelled photos: new ones, or its training photos held out."""

from typing import Any

import torch
from torch import Tensor

from pcanet_torch._core import ranks
from pcanet_torch._io.files import PathLike
from pcanet_torch._io.images import Failure, unreadable

from .. import metrics
from ..metrics.evaluation import evaluate
from .annotator import ImageAnnotator
from .report import PER_LABEL, Judged, write_report
from .tagged import TaggedPhotos
from .training import HeldOut

_USUAL_TEST_PHOTOS = 500
_MOST_PARTS = 10


def evaluate_photos(
    annotator: ImageAnnotator,
    photos: TaggedPhotos,
    leaves: bool = False,
    report: PathLike | None = None,
    *,
    held_out: HeldOut | None = None,
) -> dict[str, Any]:
    """Return the figures of `hmlc evaluate`, with lists of those of the "concepts" and "descriptors".

    Means over labels, and the five labels that each photo is given, are of the labels found both in the
    training photos and in these, as is usual for Corel5k. Such means fall as a test set grows and takes in
    rarer labels, so with `held_out` they are averaged over up to ten parts of about 500 photos.

    Args:
        annotator: A fitted annotator.
        photos: From `read_photos`, with the annotator's hierarchy.
        leaves: Score only the labels that have no children.
        report: A folder for an HTML page.
        held_out: What `annotator.cross_fit` returned for these photos, to judge in place of new scores.

    Example:
        >>> from hmlc import Hierarchy, ImageAnnotator
        >>> from hmlc.annotation import TaggedPhotos, evaluate_photos
        >>> pictures = list(torch.rand(12, 3, 32, 32) * torch.tensor([1, 0.3]).repeat(6).view(12, 1, 1, 1))
        >>> annotator = ImageAnnotator(h := Hierarchy.flat(["day", "night"]), ["rgb"])
        >>> photos = TaggedPhotos(pictures, h.encode([["day"], ["night"]] * 6), h)
        >>> held_out = annotator.cross_fit(photos.paths, photos.Y)
        >>> evaluate_photos(annotator, photos, held_out=held_out)["mean_auc"]
        1.0
    """
    hierarchy, fusion = annotator.hierarchy, annotator.fusion
    if photos.hierarchy != hierarchy:
        raise ValueError("the photos have another hierarchy: use read_photos(file, annotator.hierarchy)")
    rows, scores, members = held_out or _new_scores(annotator, photos)
    truth, given = photos.Y[rows].to(scores.device), annotator.decide(scores)
    among = metrics.scored_labels(hierarchy, leaves).to(scores.device)
    common = among & truth.any(0) & (fusion.frequencies > 0)
    if not common.any():
        raise ValueError("none of these photos has a scored label that the annotator was trained on")
    parts = [(slice(None), common)]
    if held_out is not None:
        testable = common & annotator._testable.to(common.device)
        parts = _parts(truth, testable if testable.any() else common)

    def per_label(values: Tensor) -> dict[str, float | None]:
        return _mean_figures(truth, values, fusion.merits(values), parts)

    result = evaluate(truth, scores, hierarchy, given, among) | per_label(scores)
    result["descriptors"] = [
        {"descriptor": name, "weight": weight, "kernel_share": share}
        | (
            per_label(torch.where(members[name].isnan(), fusion.frequencies, members[name]))
            if name in members
            else dict.fromkeys(PER_LABEL)
        )
        for name, (weight, share) in _contributions(annotator, members, common).items()
        if share or name in members
    ]
    if report is not None and ranks.rank() == 0:
        judged = Judged([photos.paths[row] for row in rows], truth.cpu(), scores.cpu(), given.cpu())
        write_report(report, annotator, judged, result, held_out is not None)
    return result


def _new_scores(annotator: ImageAnnotator, photos: TaggedPhotos) -> HeldOut:
    everything, failures = annotator.score_readable(photos.paths, members=True)
    if failures:
        raise unreadable([Failure(*pair) for pair in failures.items()], "mend them or take out their rows")
    scores, *members = everything.float().unbind(1)
    named = zip(annotator.member_names, members, strict=True)
    return HeldOut(
        list(range(len(scores))), scores, {name: own for name, own in named if not own.isnan().all()}
    )


def _parts(truth: Tensor, labels: Tensor) -> list[tuple[slice, Tensor]]:
    """Return the rows of each part, and those of the (L,) `labels` that its photos have."""
    count = max(1, round(len(truth) / _USUAL_TEST_PHOTOS))
    parts = [slice(start, None, count) for start in range(min(count, _MOST_PARTS))]
    return [(rows, labels & truth[rows].any(0)) for rows in parts]


def _mean_figures(
    truth: Tensor, scores: Tensor, merits: Tensor, parts: list[tuple[slice, Tensor]]
) -> dict[str, float | None]:
    """Return the figures of `PER_LABEL`, averaged over the parts. The five labels go by `merits`."""
    figures = [[torch.nan] * len(PER_LABEL)]
    for rows, labels in parts:
        if labels.any():
            own, ranked = truth[rows][:, labels], scores[rows][:, labels]
            at_five = metrics.scores_at_k(own, merits[rows][:, labels], 5)
            ap = metrics.average_precision(own, ranked, "macro")
            figures.append([metrics.auc(own, ranked), metrics.eer(own, ranked), ap, *at_five])
    means = torch.tensor(figures, dtype=torch.float64, device="cpu").nanmean(0).tolist()
    return {name: mean if mean == mean else None for name, mean in zip(PER_LABEL, means, strict=True)}


def _contributions(
    annotator: ImageAnnotator, members: dict[str, Tensor], labels: Tensor
) -> dict[str, tuple[float, float]]:
    """Return, by name, each member's mean share of the fusion, and its set's share of the kernel."""
    names, weights = annotator._all_names(), annotator.fusion.weights[:, labels]
    answered = [
        float((~members[name][:, 0].isnan()).float().mean()) if name in members else 0 for name in names
    ]
    weights = weights * weights.new_tensor(answered)[:, None]
    shares = (weights / weights.sum(0).clamp(min=1e-9)).mean(1).tolist()
    return dict(zip(names, zip(shares, annotator._kernel_shares(), strict=True), strict=True))
