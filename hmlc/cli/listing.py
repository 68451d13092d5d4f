"""Predicted labels as a table, CSV or JSON. Each name is escaped once, however many lines it is on."""

import io
import json
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from torch import Tensor

from pcanet_torch._io.terminal import print_table, write_csv

from ..hierarchy.hierarchy import Hierarchy

DECIMALS = 7


class Answers(NamedTuple):
    """(N, L) scores of the inputs `names`, each a "row" or an "image". `failures` have rows of NaN."""

    kind: str
    names: Sequence[str | int]
    scores: Tensor
    hierarchy: Hierarchy
    failures: dict[int, str]


def print_labels(answers: Answers, chosen: Tensor, style: str) -> None:
    """Print each input's chosen labels, best first. An input with none still gets its line."""
    rows, columns = chosen.nonzero().unbind(1)
    scores, by_score = answers.scores[rows, columns].sort(descending=True, stable=True)
    by_row = rows[by_score].argsort(stable=True)
    labels, values = (
        columns[by_score[by_row]].tolist(),
        scores[by_row].double().round(decimals=DECIMALS).tolist(),
    )
    spans = pairwise(accumulate(rows.bincount(minlength=len(chosen)).tolist(), initial=0))
    header, names = [answers.kind, "rank", "label", "score"], answers.hierarchy.names

    def lines(inputs: Sequence[Any], names: Sequence[str]) -> Iterator[tuple[Any, ...]]:
        for name, (start, stop) in zip(inputs, spans, strict=True):
            if start == stop:
                yield name, "", "", ""
            for at in range(start, stop):
                yield name, at - start + 1, names[labels[at]], values[at]

    if style == "table":
        print_table(header, lines(answers.names, names))
    elif style == "csv":
        write_csv(header, [])
        escaped = lines(csv_cells(answers.names), csv_cells(names))
        print("".join([f"{name},{rank},{label},{score}\n" for name, rank, label, score in escaped]), end="")
    else:
        quoted = list(map(json.dumps, names))
        items = [
            f'{{"label": {quoted[label]}, "score": {value}}}'
            for label, value in zip(labels, values, strict=True)
        ]
        errors = {row: f', "error": {json.dumps(message)}' for row, message in answers.failures.items()}
        entries = (
            f'{{"{answers.kind}": {json.dumps(name)}, '
            f'"labels": [{", ".join(items[start:stop])}]{errors.get(row, "")}}}'
            for row, (name, (start, stop)) in enumerate(zip(answers.names, spans, strict=True))
        )
        print("[" + ",\n ".join(entries) + "]")


def csv_cells(names: Sequence[str | int]) -> list[str]:
    """Each name as `write_csv` writes it, which is on one line."""
    cells = io.StringIO()
    write_csv(None, zip(names), cells)
    return cells.getvalue().split("\n")[:-1]
