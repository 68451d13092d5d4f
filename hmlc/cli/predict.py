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
    write_xmp: bool = False,
) -> None:
    if scores_path is not None:
        listing.check_scores_output(scores_path)
    model = hmlc.load(model_path, device)
    if isinstance(model, HMLCForest):
        if write_xmp:
            raise ValueError(f"--write-xmp is for photos, but {model_path} holds a forest")
        answers = rows.predict(model, paths, columns, choice)
    else:
        answers = photos.predict(photos.checked(model, model_path), paths, columns, choice)
    if ranks.rank() != 0:
        return
    if scores_path is not None:
        listing.write_scores(answers, scores_path)
    unwritten = listing.write_sidecars(answers) if write_xmp else []
    listing.print_labels(answers, style)
    faults = {"could not be read": list(answers.failures.values()), "could not be tagged": unwritten}
    messages = [
        f"{len(cases)} of {len(answers.names)} photos {fault}:\n" + first_few(cases, "\n")
        for fault, cases in faults.items()
        if cases
    ]
    if messages:
        raise ValueError("\n".join(messages))
