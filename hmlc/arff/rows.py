"""From the bytes below `@data` to cells: numbers, nominal codes, label names and text."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from pcanet_torch.tables import clean_name, suggestion
from pcanet_torch.threads import parallel_map

from . import scan
from .header import QUOTED, ArffFile, unquote

_PIECE_BYTES = 1 << 18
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

    `mentions` holds (cell, row, word) for each label, key or string.
    """

    values: NDArray[np.float32]
    columns: NDArray[np.int32] | None
    row_ends: NDArray[np.int64]
    weights: NDArray[np.float32]
    mentions: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.row_ends)

    def cells(self, width: int) -> tuple[NDArray[np.int64], NDArray[Any]]:
        """The row and the column of each value."""
        rows = np.repeat(np.arange(len(self)), np.diff(self.row_ends, prepend=0))
        return rows, np.tile(np.arange(width), len(self)) if self.columns is None else self.columns


class Word(NamedTuple):
    """A distinct cell or label that is no plain number, and the byte at which it first stands."""

    domain: int
    text: str
    position: int


class Rows(NamedTuple):
    pieces: list[Piece]
    words: list[Word]


def read_rows(file: ArffFile, codes: Mapping[int, Sequence[float]]) -> Rows:
    """Read a file's rows. The k-th value of nominal column c is stored as `codes[c][k]`.

    Clus counts the columns of sparse rows from 1 and Weka from 0, and neither says so. Both counts are
    tried: the right one makes every cell valid, and finds labels where the other finds none.
    """
    if file.text.find(b"{", file.start) < 0:
        return _Reading(file, codes, 0).read()
    readings = [_Reading(file, codes, first_index) for first_index in (0, 1)]
    valid, errors = [], []
    for reading in readings:
        try:
            valid.append(reading.read())
        except ValueError as error:
            errors.append((reading.reached, error))
        if valid and all(piece.columns is None for piece in valid[0].pieces):
            break
    if not valid:
        raise max(errors, key=lambda entry: entry[0])[1]
    if len(valid) == 1:
        return valid[0]
    labelled = [
        sum(int((p.cells(len(file.attributes))[1] == file.label_column).sum()) for p in pieces)
        for pieces, _ in valid
    ]
    if labelled.count(sum(map(len, valid[0].pieces))) == 1:
        return valid[labelled.index(max(labelled))]
    raise ValueError(
        f"{file.where(file.start)}: the sparse rows may count columns from 0 (Weka) or from 1 "
        f"(Clus); give one row an entry with the index 0 or {len(file.attributes)} to settle it"
    )


class _Reading:
    """One pass over a file. After an error, `reached` tells how far it made sense."""

    def __init__(self, file: ArffFile, codes: Mapping[int, Sequence[float]], first_index: int) -> None:
        self.file, self.first_index, self.reached = file, first_index, 0
        self.separator = _separator(file)
        self.words: list[Word] = []
        self.known: dict[tuple[int, bytes], tuple[int, float]] = {}
        kinds = {"numeric": scan.NUMBERS, "labels": scan.LABELS}
        self.domains = np.array([kinds.get(column.kind, scan.TEXT) for column in file.attributes])
        shared: dict[tuple[Any, ...], int] = {}
        self.codes: dict[int, dict[str, float]] = {}
        for column, own in codes.items():
            values = file.attributes[column].values
            self.domains[column] = domain = shared.setdefault((values, *own), scan.TEXT + 1 + len(shared))
            if domain not in self.codes:
                self.codes[domain] = dict(zip(values, own, strict=True))

    def read(self) -> Rows:
        body, ranges, start = self.file.text, [], self.file.start
        # Each piece costs Python a look at its distinct words, so a large file gets larger pieces.
        size = max(_PIECE_BYTES, min(len(body) // 16, 8 * _PIECE_BYTES), len(self.domains))
        while start < len(body):
            stop = body.find(b"\n", start + size) + 1 or len(body)
            ranges.append((start, stop))
            start = stop
        pieces = []
        # A few at a time, so that a wrong guess or a bad file is given up early.
        batch = 4 * torch.get_num_threads()
        for first in range(0, len(ranges), batch):
            for piece, words, fault, position in parallel_map(self._scan, ranges[first : first + batch]):
                self._read_words(piece, words)
                if fault != scan.FINE:
                    self.reached = position
                    cause = _FAULTS[fault].format(width=len(self.domains))
                    raise ValueError(f"{self.file.where(position)}: {cause}")
                pieces.append(piece)
        return Rows(pieces, self.words)

    def _scan(self, span: tuple[int, int]) -> tuple[Piece, list[list[int]], int, int]:
        room = span[1] - span[0]  # a cell or a label takes a byte at least; untouched pages cost nothing
        values, weights = np.empty((2, room), np.float32)
        columns, row_ends = np.empty(room, np.int32), np.empty(room, np.int64)
        words, mentions = np.empty((room, 4), np.int64), np.empty((room, 3), np.int64)
        scratch = np.full(scan.RECENT_WORDS, -1, np.int32), np.full(len(self.domains), -1, np.int32)
        settings = ord(self.separator), self.first_index, self.domains
        fault, position, cells, rows, sparse_rows, distinct, mentioned = scan.scan(
            self.file.text, *span, *settings, values, columns, row_ends, weights, words, mentions, *scratch
        )
        piece = Piece(
            values[:cells].copy(),
            columns[:cells].copy() if sparse_rows else None,
            row_ends[:rows].copy(),
            weights[:rows].copy(),
            mentions[:mentioned].copy(),
        )
        return piece, words[:distinct].T.tolist(), fault, position

    def _read_words(self, piece: Piece, words: list[list[int]]) -> None:
        """Give the piece's words their values, and the numbers that they have in the whole file."""
        body, known = self.file.text, self.known
        found = [
            known.get((domain, body[start:stop])) or self._new_word(domain, column, start, stop)
            for domain, column, start, stop in zip(*words, strict=True)
        ]
        if found:
            numbers, values = map(np.array, zip(*found, strict=True))
            cells, _, own = piece.mentions.T
            piece.values[cells] = values[own]
            own[:] = numbers[own]
            piece.mentions = piece.mentions if numbers.min() >= 0 else piece.mentions[own >= 0]

    def _new_word(self, domain: int, column: int, start: int, stop: int) -> tuple[int, float]:
        """A word's number, or -1 if its value says all, and its value."""
        written = self.file.text[start:stop]
        text = unquote(written.decode())
        try:
            if domain == scan.NUMBERS:
                meaning = -1, _number(text, decimal_comma=self.separator != ",")
            elif domain in self.codes:
                meaning = -1, _code(text, self.codes[domain])
            else:
                meaning = len(self.words), 0.0
                self.words.append(Word(domain, text, start))
        except ValueError as error:
            self.reached, name = start, self.file.attributes[column].name
            raise ValueError(f"{self.file.where(start)}, attribute {name[:60]!r}: {error}") from None
        if domain != scan.NUMBERS:  # quoted numbers seldom repeat
            self.known[domain, written] = meaning
        return meaning


def _separator(file: ArffFile) -> str:
    """Comma, semicolon or tab: whichever gives the first row a value for each attribute."""
    first = re.compile(rb"^[ \t,;]*+[^\s%,;].*", re.MULTILINE).search(file.text, file.start)
    row = re.sub(QUOTED, "", first[0].decode()).partition(" %")[0] if first else ""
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
    text = clean_name(text)
    if text in codes:
        return codes[text]
    if text in "?":
        return math.nan
    raise ValueError(f"{text[:60]!r} is not among its declared values{suggestion(text[:200], codes)}")
