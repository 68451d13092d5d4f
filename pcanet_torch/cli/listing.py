"""Answers as the `pcanet` command prints them."""

import json
import os
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from .._core.progress import first_few
from .._io.terminal import print_table, write_csv
from ..plants import Candidate, Decision, Neighbour, Photo


def observations(photos: Sequence[Photo]) -> list[str]:
    """Return each photo's plant: its observation, itself if only others name one, or else its folder."""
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


def print_run(
    unit: str, names: Sequence[str], answers: Sequence[list[Candidate]], class_ids: dict[str, str]
) -> None:
    """Print a LifeCLEF run file for each "image" or "observation"."""
    short = list(map(os.path.basename, names)) if unit == "image" else names
    lines = [
        (name, class_ids[species], rank, score) for name, rank, species, score in _ranked(short, answers)
    ]
    write_csv(None, lines, delimiter=";")


def print_answers(
    unit: str,
    names: Sequence[str],
    answers: Sequence[Any],
    style: str,
    decided: bool = False,
    similar: Sequence[list[Neighbour]] | None = None,
) -> None:
    """Print each "image" or "observation" with its answers, as a "table", "csv" or "json".

    Each answer is a list of `Candidate`, or if `decided` a `Decision`.
    The `similar` photos go into the JSON, or into a second table, which in CSV is the only one.
    """
    if style == "json":
        entries = [
            {unit: name}
            | (
                answer._asdict()
                if isinstance(answer, Decision)
                else {"candidates": [c._asdict() for c in answer]}
            )
            | ({} if similar is None else {"similar": [neighbour._asdict() for neighbour in similar[row]]})
            for row, (name, answer) in enumerate(zip(names, answers, strict=True))
        ]
        print(json.dumps(entries, indent=2))
        return
    if decided:
        rows = [_rounded(name, *answer) for name, answer in zip(names, answers, strict=True)]
        tables = [([unit, *Decision._fields], rows)]
    else:
        tables = [([unit, "rank", *Candidate._fields], _ranked(names, answers))]
    if similar is not None:
        tables.append(([unit, "rank", "similar", "species", "distance"], _ranked(names, similar)))
    if style == "csv":
        write_csv(*tables[-1])
        return
    for number, (header, rows) in enumerate(tables):
        print(end="\n" * bool(number))
        print_table(
            header, [("" if header[1] == "rank" and row[1] != 1 else row[0], *row[1:]) for row in rows]
        )


def _ranked(names: Sequence[str], lists: Sequence[Sequence[Any]]) -> list[tuple[Any, ...]]:
    return [
        _rounded(name, rank, *entry)
        for name, entries in zip(names, lists, strict=True)
        for rank, entry in enumerate(entries, 1)
    ]


def _rounded(*cells: Any) -> tuple[Any, ...]:
    return *cells[:-1], float(f"{cells[-1]:.6g}")
