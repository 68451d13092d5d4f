"""Predictions and figures as the `hmlc` command prints them."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from pcanet_torch.files import atomic_write
from pcanet_torch.terminal import print_table, write_csv

from .evaluation import TITLES
from .hierarchy import Hierarchy

_DECIMALS = 7


class Answers(NamedTuple):
    """(N, L) scores of the inputs `names`, each a "row" or an "image". `failures` have rows of NaN."""

    kind: str
    names: Sequence[str | int]
    scores: Tensor
    hierarchy: Hierarchy
    failures: dict[int, str]


def print_labels(answers: Answers, chosen: Tensor, style: str) -> None:
    """Print each input's chosen labels, best first. An input with none still gets its line."""
    rows = list(zip(answers.names, _ranked(answers, chosen), strict=True))
    if style == "json":
        entries = [
            {answers.kind: name, "labels": [{"label": label, "score": score} for label, score in labels]}
            for name, labels in rows
        ]
        for row, message in answers.failures.items():
            entries[row]["error"] = message
        print("[" + ",\n ".join(map(json.dumps, entries)) + "]")
        return
    lines: list[tuple[Any, ...]] = []
    for name, labels in rows:
        lines += [(name, rank, *label) for rank, label in enumerate(labels, 1)] or [(name, "", "", "")]
    (write_csv if style == "csv" else print_table)([answers.kind, "rank", "label", "score"], lines)


def write_scores(answers: Answers, path: Path) -> None:
    """Write a line for each input and a column for each label."""

    def lines() -> Iterator[list[Any]]:
        for row, (name, scores) in enumerate(zip(answers.names, answers.scores.cpu().numpy(), strict=True)):
            failed = row in answers.failures
            yield [name, *([""] * len(scores) if failed else scores.astype(float).round(_DECIMALS).tolist())]

    with atomic_write(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        write_csv([answers.kind, *answers.hierarchy.short_names], lines(), file)


def print_figures(result: dict[str, Any], as_json: bool) -> None:
    """Print the result of an evaluation: all of it as JSON, or its summary as a table."""
    if as_json:
        print(json.dumps(result, indent=1))
        return
    figures = [(TITLES.get(key, key), value) for key, value in result.items() if not isinstance(value, list)]
    print_table(["measure", "value"], [(title, "-" if value is None else value) for title, value in figures])
    if descriptors := result.get("descriptors"):
        print()
        print_table(list(descriptors[0]), [list(descriptor.values()) for descriptor in descriptors])


def _ranked(answers: Answers, chosen: Tensor) -> list[list[tuple[str, float]]]:
    rows, columns = chosen.nonzero().unbind(1)
    scores, order = answers.scores[rows, columns].sort(descending=True, stable=True)
    ranked: list[list[tuple[str, float]]] = [[] for _ in answers.names]
    for row, column, score in zip(
        rows[order].tolist(), columns[order].tolist(), scores.tolist(), strict=True
    ):
        ranked[row].append((answers.hierarchy.names[column], round(score, _DECIMALS)))
    return ranked
