"""`hmlc predict`."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import hmlc
from pcanet_torch._core import ranks
from pcanet_torch._io.files import check_output
from pcanet_torch._io.images import list_images
from pcanet_torch._io.tables import TABLE_SUFFIXES

from .. import metrics
from ..annotation.table import listed_photos
from ..decisions import decide
from ..forest import HMLCForest
from . import listing
from .inputs import arff_files, load_model, refuse_arff, score_rows

# A table of labels can have the same header, but has no decimal points.
_SCORES = rb"(row|image),[^\n]*\n[^\n]*,([01]\.\d+|,)\n"


def predict(
    model_path: Path,
    paths: list[Path],
    top: int | None,
    threshold: float | None,
    leaves: bool,
    style: str,
    scores_path: Path | None,
    device: torch.device,
) -> None:
    if scores_path is not None:
        check_output(scores_path, "a table of scores", _SCORES)
    model = load_model(model_path, device)
    answers = (_answer_rows if isinstance(model, HMLCForest) else _answer_photos)(model, paths)
    if ranks.rank() != 0:
        return
    if scores_path is not None:
        from .score_file import write_scores

        write_scores(answers, scores_path)
    listing.print_labels(answers, _listed_labels(model, answers.scores, threshold, top, leaves), style)
    if answers.failures:
        summary = f"{len(answers.failures)} of {len(answers.names)} photos could not be read:"
        raise ValueError("\n".join([summary, *answers.failures.values()]))


def _answer_rows(forest: HMLCForest, paths: list[Path]) -> listing.Answers:
    data = hmlc.read_arff(arff_files(paths), like=forest, labels=False)
    rows = torch.arange(data.X.shape[0])
    names = range(1, len(rows) + 1) if data.key is None else data.texts[data.key]
    return listing.Answers("row", names, score_rows(forest, data.X, rows), forest.hierarchy, {})


def _answer_photos(annotator: Any, paths: list[Path]) -> listing.Answers:
    refuse_arff(paths)
    photos: list[Any] = []
    for path in paths:
        if path.suffix.lower() in TABLE_SUFFIXES:
            photos += listed_photos(path)
        else:
            photos += list_images(path)
    scores, failures = annotator.score_readable(photos)
    return listing.Answers("image", list(map(str, photos)), scores, annotator.hierarchy, failures)


def _listed_labels(
    model: Any, scores: Tensor, threshold: float | None, top: int | None, leaves: bool
) -> Tensor:
    among = torch.ones(len(model.hierarchy), dtype=torch.bool, device=scores.device)
    if leaves:
        among &= metrics.scored_labels(model.hierarchy, leaves=True).to(scores.device)
    if isinstance(model, HMLCForest):
        cutoff = model.thresholds_ if threshold is None else threshold
        return decide(scores, model.hierarchy, cutoff, top, model.rules, among) & among
    if top is None:
        return model.decide(scores, threshold) & among
    among &= model.fusion.tags  # or the list would fill with broad groups, which outscore their members
    return decide(scores, model.hierarchy, top=top, rules=model.rules, among=among) & among
