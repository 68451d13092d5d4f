"""From the bytes below `@data` to cells: numbers, nominal codes, label names and text."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pcanet_torch._core.threads import parallel_map
from pcanet_torch._io.tables import clean_name, suggestion

from . import scan
from .header import QUOTED, ArffFile, decoded, unquote

_PIECE_BYTES = 1 << 18
_LINE_END = re.compile(rb"[\r\n]")
_FIRST_ROW = re.compile(rb"[\r\n][ \t,;]*+[^\s%,;][^\r\n]*")
_FAULTS = {
    scan.TOO_FEW: "the row has fewer values than the {width} attributes",
    scan.TOO_MANY: "the row has more values than the {width} attributes; quote a value that holds a comma",
    scan.OPEN_QUOTE: "a quote is not closed",
    scan.BAD_ENTRY: "a sparse row must read {{index value, index value}}",
    scan.BAD_INDEX: "a sparse index lies outside the {width} attributes",
    scan.REPEATED_INDEX: "a sparse row has the same index twice",
    scan.BAD_WEIGHT: "a row's weight must be a number of 0 or more in braces",
}


@dataclass
class Piece:
    """Consecutive rows. `columns` is None if they are all dense, so that `values` reshapes to a matrix.

    `mentions` holds (cell, row, word) for each label, key or string. `words` are the distinct cells and
    labels that are no plain numbers, and `places` their (domain, column, byte in the file).
    """

    values: NDArray[np.float32]
    columns: NDArray[np.int32] | None
    row_ends: NDArray[np.int64]
    weights: NDArray[np.float32]
    mentions: NDArray[np.int64]
    words: list[str]
    places: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.row_ends)

    def cells(self, width: int) -> tuple[NDArray[np.int64], NDArray[Any]]:
        """The row and the column of each value."""
        rows = np.repeat(np.arange(len(self)), np.diff(self.row_ends, prepend=0))
        return rows, np.tile(np.arange(width), len(self)) if self.columns is None else self.columns

    @cached_property
    def labels(self) -> list[str]:
        """`words`, with "" for those that are not labels. A quoted one may join several."""
        domains = self.places[:, 0].tolist()
        return [
            word if domain == scan.LABELS else "" for word, domain in zip(self.words, domains, strict=True)
        ]


class _Fault(Exception):
    """Its arguments are the byte up to which a reading made sense, the attribute if any, and the cause."""


def read_rows(file: ArffFile, codes: Mapping[int, Sequence[float]]) -> list[Piece]:
    """Read a file's rows. The k-th value of nominal column c is stored as `codes[c][k]`.

    Clus counts the columns of sparse rows from 1 and Weka from 0, and neither says so. Both counts are
    tried: the right one makes every cell valid, and finds labels where the other finds none.
    """
    valid, faults = [], []
    for first_index in 0, 1:
        try:
            valid.append(_Reading(file, codes, first_index).read())
        except _Fault as fault:
            faults.append(fault.args)
        if not faults and all(piece.columns is None for piece in valid[0]):
            break
    if not valid:
        position, attribute, cause = max(faults, key=lambda fault: fault[0])
        raise ValueError(f"{file.where(position)}{attribute}: {cause}")
    if len(valid) == 1:
        return valid[0]
    labelled = [
        sum(int((p.cells(len(file.attributes))[1] == file.label_column).sum()) for p in pieces)
        for pieces in valid
    ]
    if labelled.count(sum(map(len, valid[0]))) == 1:
        return valid[labelled.index(max(labelled))]
    raise ValueError(
        f"{file.where(file.start)}: the sparse rows may count columns from 0 (Weka) or from 1 "
        f"(Clus); give one row an entry with the index 0 or {len(file.attributes)} to settle it"
    )


class _Reading:
    """One pass over a file."""

    def __init__(self, file: ArffFile, codes: Mapping[int, Sequence[float]], first_index: int) -> None:
        self.file, self.first_index, self.separator = file, first_index, _separator(file)
        kinds = {"numeric": scan.NUMBERS, "labels": scan.LABELS}
        self.domains = np.array([kinds.get(column.kind, scan.TEXT) for column in file.attributes])
        shared: dict[tuple[Any, ...], int] = {}
        self.codes: dict[int, dict[str, float]] = {}
        for column, own in codes.items():
            values = file.attributes[column].values
            self.domains[column] = domain = shared.setdefault((values, *own), scan.TEXT + 1 + len(shared))
            if domain not in self.codes:
                self.codes[domain] = dict(zip(values, own, strict=True))

    def read(self) -> list[Piece]:
        text, cuts = self.file.text, [self.file.start]
        # Each piece costs Python a look at its distinct words, so a large file gets larger pieces.
        size = max(_PIECE_BYTES, min(len(text) // 16, 4 * _PIECE_BYTES), len(self.domains))
        size = len(text) // (len(text) // size + 1)
        while len(cuts) == 1 or cuts[-1] < len(text):
            cuts.append(end.end() if (end := _LINE_END.search(text, cuts[-1] + size)) else len(text))
        faults: list[_Fault] = []

        def piece(span: tuple[int, int]) -> Any:
            try:  # pieces start in order, so all that come before a fault are read
                return None if any(fault.args[0] < span[0] for fault in faults) else self._scan(*span)
            except _Fault as fault:
                faults.append(fault)

        pieces = parallel_map(piece, list(pairwise(cuts)))
        if faults:
            raise min(faults, key=lambda fault: fault.args[0])
        return pieces

    def _scan(self, start: int, stop: int) -> Piece:
        text = b"".join((self.file.text[start:stop], b"\n")).replace(b"\r", b"\n")
        rows, cells, mentioned = scan.bounds(text, ord(self.separator))
        values, columns = np.empty(cells, np.float32), np.empty(cells, np.int32)
        weights, row_ends = np.empty(rows, np.float32), np.empty(rows, np.int64)
        # These are mostly left untouched, which costs nothing in torch's small pages. NumPy's are huge.
        words, mentions = (torch.empty(mentioned, n, dtype=torch.int64, device="cpu").numpy() for n in (4, 3))
        scratch = np.full(scan.RECENT_WORDS, -1, np.int32), np.full(len(self.domains), -1, np.int32)
        settings = ord(self.separator), self.first_index, self.domains
        fault, position, cells, rows, sparse_rows, distinct, mentioned = scan.scan(
            text, *settings, values, columns, row_ends, weights, words, mentions, *scratch
        )
        words, spelling = words[:distinct], np.empty(len(text), np.uint8)
        spelt = decoded(self.file.path, spelling[: scan.spell(text, words, spelling)].data)
        unquoted = list(map(unquote if "'" in spelt or '"' in spelt else str.strip, spelt.split("\n")[:-1]))
        places = words[:, :3] + (0, 0, start)
        meanings = self._meanings(unquoted, places)
        if fault != scan.FINE:
            raise _Fault(start + position, "", _FAULTS[fault].format(width=len(self.domains)))
        mentioned = scan.settle(mentions[:mentioned], words, meanings, values)
        return Piece(
            values[:cells],
            columns[:cells] if sparse_rows else None,
            row_ends[:rows],
            weights[:rows],
            mentions[:mentioned].copy(),
            unquoted,
            places,
        )

    def _meanings(self, words: list[str], places: NDArray[np.int64]) -> NDArray[np.float32]:
        """The number or code that each word stands for, and 0 for labels and text."""
        meanings, domains = np.zeros(len(words), np.float32), places[:, 0]
        wanted = ((domains != scan.LABELS) & (domains != scan.TEXT)).nonzero()[0]
        for word, domain in zip(wanted.tolist(), domains[wanted].tolist(), strict=True):
            try:
                if domain == scan.NUMBERS:
                    meanings[word] = _number(words[word], decimal_comma=self.separator != ",")
                else:
                    meanings[word] = _code(words[word], self.codes[domain])
            except ValueError as error:
                _, column, position = places[word].tolist()
                raise _Fault(
                    position, f", attribute {self.file.attributes[column].name[:60]!r}", error
                ) from None
        return meanings


def _separator(file: ArffFile) -> str:
    """Comma, semicolon or tab: whichever gives the first row a value for each attribute."""
    first = _FIRST_ROW.search(file.text, file.start)
    row = re.sub(QUOTED, "", first[0][1:].decode(errors="replace")).partition(" %")[0] if first else ""
    if row.lstrip().startswith("{"):
        return ";" if ";" in row.partition("}")[0] else ","
    fitting = (candidate for candidate in ";,\t" if 0 < row.count(candidate) == len(file.attributes) - 1)
    return next(fitting, max(",;\t", key=row.count))


def _number(text: str, decimal_comma: bool) -> float:
    if re.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+", text):
        raise ValueError(f"the comma in {text!r} may mark thousands or decimals; write a plain number")
    try:
        plain = text.replace("\u2212", "-").replace("_", " ")
        value = float(plain.replace(",", ".") if decimal_comma else plain) if text not in "?" else math.nan
    except ValueError:
        raise ValueError(f"{text[:60]!r} is not a number; write ? for a missing value") from None
    if abs(value) >= 2.0**128 - 2.0**103:
        raise ValueError(f"{text[:60]!r} is too large for float32; scale it, or write ? for a missing value")
    return value


def _code(text: str, codes: dict[str, float]) -> float:
    if text in codes or (text := clean_name(text)) in codes:
        return codes[text]
    if text in "?":
        return math.nan
    raise ValueError(f"{text[:60]!r} is not among its declared values{suggestion(text[:200], codes)}")
