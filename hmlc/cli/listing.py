"""Predicted labels, scores and figures as the commands print and write them."""

import io
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcanet_torch._core.memory import in_pieces
from pcanet_torch._io.files import atomic_write, check_output
from pcanet_torch._io.terminal import print_table, write_csv

from .. import metrics
from ..hierarchy.hierarchy import Hierarchy
from ..metrics import evaluation

_DECIMALS = 7
# Only `score_file` has this header and gives every cell seven decimals, or leaves a whole line empty.
_NAME = rb'(?:"(?:[^"]|"")*+"|[^,\n]*+)'
_SCORE_LINE, _EMPTY_LINE = _NAME + rb"(?:,[01]\.\d{7})++\n", _NAME + rb",++\n"
_SCORE_FILE = rb"(?:row|image),[^\n]*+\n(?:%b)*+(?:%b(?:%b)*+)++[^\n]*+\Z" % (
    _EMPTY_LINE,
    _SCORE_LINE,
    _EMPTY_LINE,
)


class Answers(NamedTuple):
    """(N, L) scores of the inputs `names`, each a "row" or an "image", and which labels are to be `listed`.

    `failures` has the message for each row of NaN, and `similar` each row's nearest training rows with
    their distances.
    """

    kind: str
    names: Sequence[str | int]
    scores: Tensor
    listed: Tensor
    hierarchy: Hierarchy
    failures: dict[int, str]
    similar: Sequence[Sequence[tuple[str | int, float]]] | None = None


def listable(hierarchy: Hierarchy, leaves: bool) -> Tensor:
    """Return (L,) bool: the labels that `predict` may list."""
    every = torch.ones(len(hierarchy), dtype=torch.bool)
    return metrics.scored_labels(hierarchy, leaves=True) if leaves else every


def print_labels(answers: Answers, style: str, first: bool = True) -> None:
    """Print a block of inputs' labels, best first, as a "table", "csv", or "json" that lacks its last "]".

    An input without labels keeps its line. Only the `first` block has a header.
    """
    rows, columns = answers.listed.nonzero().unbind(1)
    scores, by_score = answers.scores[rows, columns].sort(descending=True, stable=True)
    by_row = rows[by_score].argsort(stable=True)
    labels = columns[by_score[by_row]].tolist()
    values = scores[by_row].double().round(decimals=_DECIMALS).tolist()
    spans = pairwise(accumulate(rows.bincount(minlength=len(answers.names)).tolist(), initial=0))
    header, names = [answers.kind, "rank", "label", "score"], answers.hierarchy.names

    def lines(inputs: Sequence[Any], names: Sequence[str]) -> Iterator[tuple[Any, ...]]:
        for name, (start, stop) in zip(inputs, spans, strict=True):
            if start == stop:
                yield name, "", "", ""
            for at in range(start, stop):
                yield name, at - start + 1, names[labels[at]], values[at]

    if style == "table":
        print_table(header, lines(answers.names, names), titled=first)
        if answers.similar is not None:
            print()
            print_table(*_similar_table(answers))
    elif style == "csv" and answers.similar is not None:
        write_csv(*_similar_table(answers))
    elif style == "csv":
        write_csv(header if first else None, [])
        escaped = lines(_csv_cells(answers.names), _csv_cells(names))
        print("".join([f"{name},{rank},{label},{score}\n" for name, rank, label, score in escaped]), end="")
    else:
        items = [{"label": names[label], "score": value} for label, value in zip(labels, values, strict=True)]
        entries = [
            {answers.kind: name, "labels": items[start:stop]}
            for name, (start, stop) in zip(answers.names, spans, strict=True)
        ]
        for entry, near in zip(entries, answers.similar or (), strict=False):
            entry["similar"] = [{"id": name, "distance": distance} for name, distance in near]
        for row, message in answers.failures.items():
            entries[row]["error"] = message
        text = json.dumps(entries)[1:-1].replace(f', {{"{answers.kind}": ', f',\n {{"{answers.kind}": ')
        print("[" if first else ",\n ", text, sep="", end="")


def _similar_table(answers: Answers) -> tuple[list[str], list[tuple[Any, ...]]]:
    pairs = zip(answers.names, answers.similar or (), strict=True)
    lines = [(name, rank, *found) for name, near in pairs for rank, found in enumerate(near, 1)]
    return [answers.kind, "rank", "similar", "distance"], lines


def _csv_cells(names: Sequence[str | int]) -> list[str]:
    """Return each name as `write_csv` writes it, so that it is escaped once for all the lines it is on."""
    if isinstance(names, range):
        return list(map(str, names))
    cells = io.StringIO()
    write_csv(None, zip(names), cells)
    return cells.getvalue().split("\n")[:-1]


def check_scores_output(path: Path) -> None:
    check_output(path, "a table of scores", _SCORE_FILE)


@contextmanager
def score_file(path: Path, kind: str, hierarchy: Hierarchy) -> Iterator[Callable[[Answers], None]]:
    """Yield a function that adds a line for each input, with a column for each label, or empty cells."""
    # Formatting millions of numbers one by one takes longer than predicting them: each half is looked up.
    starts = np.array([b",%.3f" % (n / 1000) for n in range(1001)])
    ends = np.array([b"%04d" % n for n in range(10_000)])

    def add(answers: Answers) -> None:
        names, width = [name.encode() for name in _csv_cells(answers.names)], len(hierarchy)

        def write(rows: slice) -> None:
            digits = (
                answers.scores[rows].cpu().nan_to_num().clamp_(0, 1).double().mul_(10**_DECIMALS).round_()
            )
            high, low = np.divmod(digits.int().numpy(), 10_000)
            cells = np.empty(digits.shape, "S6,S4")
            cells["f0"], cells["f1"] = starts.take(high), ends.take(low)
            lines = cells.view(f"S{cells.itemsize * width}")[:, 0].tolist()
            for row in answers.failures.keys() & range(rows.start, rows.stop):
                lines[row - rows.start] = b"," * width
            file.write(b"\n".join([*map(bytes.__add__, names[rows], lines), b""]))

        in_pieces(write, len(names), 256 * width, torch.device("cpu"))

    with atomic_write(path) as temporary, temporary.open("wb") as file:
        file.write(",".join(_csv_cells([kind, *hierarchy.short_names])).encode() + b"\n")
        yield add


def write_sidecars(answers: Answers, failures: list[str]) -> int:
    """Add each photo's listed labels to its XMP sidecar. Return how many changed, and add to `failures`."""
    from ..annotation.xmp import write_xmp

    changed = 0
    for row, listed in enumerate(answers.listed.cpu()):
        labels = [answers.hierarchy.names[label] for label in listed.nonzero()[:, 0].tolist()]
        try:
            if row not in answers.failures:
                changed += write_xmp(str(answers.names[row]), labels, answers.hierarchy) is not None
        except ValueError as error:
            failures.append(str(error))
        except OSError as error:
            failures.append(f"{error.filename}: {error.strerror}")
    return changed


def print_figures(result: dict[str, Any], as_json: bool) -> None:
    """Print the result of an evaluation: all of it as JSON, or its summary as a table."""
    if as_json:
        print(json.dumps(result, indent=1))
        return
    titles = evaluation.TITLES
    figures = [(titles.get(key, key), value) for key, value in result.items() if not isinstance(value, list)]
    print_table(["measure", "value"], [(title, "-" if value is None else value) for title, value in figures])
    if descriptors := result.get("descriptors"):
        print()
        cells = [["-" if value is None else value for value in each.values()] for each in descriptors]
        print_table(list(descriptors[0]), cells)
