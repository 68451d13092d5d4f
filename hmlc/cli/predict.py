"""`hmlc predict`."""

from pathlib import Path

import torch

import hmlc
from pcanet_torch._core import ranks
from pcanet_torch._core.progress import first_few

from ..forest import HMLCForest
from . import listing, photos, rows
from .options import Choice, Columns


def predict(
    model_path: Path,
    paths: list[Path],
    columns: Columns,
    choice: Choice,
    style: str,
    scores_path: Path | None,
    device: torch.device,
) -> None:
    if scores_path is not None:
        listing.check_scores_output(scores_path)
    model = hmlc.load(model_path, device)
    if isinstance(model, HMLCForest):
        answers = rows.predict(model, paths, columns, choice)
    else:
        answers = photos.predict(photos.checked(model, model_path), paths, columns, choice)
    if ranks.rank() != 0:
        return
    if scores_path is not None:
        listing.write_scores(answers, scores_path)
    listing.print_labels(answers, style)
    if answers.failures:
        cases = first_few(list(answers.failures.values()), "\n")
        raise ValueError(
            f"{len(answers.failures)} of {len(answers.names)} photos could not be read:\n{cases}"
        )
