"""Answers as the `pcanet` command prints them."""

import json
import os
from collections import defaultdict
from collections.abc import Sequence

from torch import Tensor

from .._core.progress import first_few
from .._io.terminal import print_table, write_csv
from ..plants.identifier import PlantIdentifier
from ..plants.photos import Photo


def observations(photos: Sequence[Photo]) -> list[str]:
    """Where some photos name an observation, each of the others is its own. Otherwise a folder is one."""
    if any(photo.observation for photo in photos):
        return [photo.observation or str(photo.image) for photo in photos]
    return [os.path.dirname(str(photo.image)) or "." for photo in photos]


def check_run_names(photos: Sequence[Photo]) -> None:
    """Raise if two files have one name, since a LifeCLEF run file lists names without their folders."""
    paths = defaultdict(set)
    for photo in photos:
        paths[os.path.basename(str(photo.image))].add(os.path.abspath(str(photo.image)))
    if clashes := [" and ".join(sorted(same)[:2]) for same in paths.values() if len(same) > 1]:
        raise ValueError(
            "a LifeCLEF run file names images without their folders, so it cannot tell apart "
            f"{first_few(clashes, '; ')}: rename them, or use --format csv"
        )


def print_answers(
    model: PlantIdentifier, names: Sequence[str], scores: Tensor, top: int, unit: str, style: str
) -> None:
    """Print the `top` species of each "image" or "observation" as a table, csv, json or lifeclef run."""
    answers = list(zip(names, model.ranked(scores, top), strict=True))
    if style == "json":
        listed = [{unit: name, "candidates": [c._asdict() for c in found]} for name, found in answers]
        print(json.dumps(listed, indent=2))
        return
    header = [unit, "rank", "species", "score"]
    rows = [
        (name, rank, species, float(f"{score:.6g}"))
        for name, candidates in answers
        for rank, (species, score) in enumerate(candidates, 1)
    ]
    if style == "table":
        print_table(header, [(name if rank == 1 else "", rank, *rest) for name, rank, *rest in rows])
    elif style == "csv":
        write_csv(header, rows)
    else:
        class_ids = dict(zip(model.species_, model.class_ids_, strict=True))
        shorten = os.path.basename if unit == "image" else str
        lines = [(shorten(name), class_ids[species], rank, score) for name, rank, species, score in rows]
        write_csv(None, lines, delimiter=";")
