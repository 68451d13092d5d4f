"""A file's columns as arrays, whatever its format.

pyarrow imports pandas as soon as a Python or NumPy value goes in or an array comes out, which would add a
quarter of a second to every command. Its buffers are therefore read directly.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pcanet_torch._core.threads import parallel_map
from pcanet_torch._io.files import PathLike
from pcanet_torch._io.tables import cell_text, header_key

from ..hierarchy.hierarchy import Hierarchy

Kind = Literal["numeric", "nominal", "time", "labels", "key", "text"]

MISSING = ("", "?")


@dataclass
class Column:
    """A column of numbers, with NaN for missing ones, or of text, as places in a list of distinct `words`.

    Attributes:
        kind: What the file says that it holds, if anything.
        declared: The values of a nominal attribute, which start its `words`, or a hierarchy's entries.
        rows: For a sparse column, the rows that `values` are of. The others have the value 0.
        line: The line that declares an attribute.
    """

    name: str
    values: NDArray[Any]
    words: list[str] | None = None
    kind: Kind | None = None
    declared: tuple[str, ...] = ()
    rows: NDArray[np.int64] | None = None
    line: int = 0

    def missing(self) -> NDArray[np.bool_]:
        if self.words is None:
            return np.isnan(self.values)
        return np.array([word in MISSING for word in self.words], bool)[self.values]

    def dense(self, height: int) -> "Column":
        if self.rows is None:
            return self
        values = np.zeros(height, self.values.dtype)
        values[self.rows] = self.values
        return replace(self, values=values, rows=None)

    def as_text(self, height: int) -> tuple[NDArray[Any], list[str]]:
        """Return every row's place in a list of words, and the list. Numbers are spelt out."""
        values = self.dense(height).values
        if self.words is not None:
            return values, self.words
        numbers, codes = np.unique(values, return_inverse=True)
        return codes, ["" if np.isnan(number) else str(number).removesuffix(".0") for number in numbers]


class Target(NamedTuple):
    """The columns that hold labels: as "names", as the "levels" of a path, or as a 0/1 "flags" column each.

    `hierarchy` is one that came with the file.
    """

    form: str
    columns: Sequence[str]
    hierarchy: Hierarchy | None = None


@dataclass
class Sheet:
    """One file's columns.

    Attributes:
        where: Gives "file, line n" for a row.
        point: The decimal mark of its numbers, or "" if it may be either.
        relation: An ARFF file's `@relation`, and None for other files.
    """

    path: PathLike
    columns: list[Column]
    height: int
    where: Callable[[int], str]
    weights: NDArray[np.float32] | None = None
    point: str = "."
    relation: str | None = None

    @property
    def header(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def noun(self) -> str:
        return "column" if self.relation is None else "attribute"

    @cached_property
    def _alike(self) -> dict[str, list[Column]]:
        alike: dict[str, list[Column]] = {}
        for column in self.columns:
            alike.setdefault(header_key(column.name), []).append(column)
        return alike

    def find(self, name: str) -> Column | None:
        """Return the column of this name, or else of this name in another case or spacing."""
        alike = self._alike.get(header_key(name), [])
        if len(found := [column for column in alike if column.name == name] or alike) > 1:
            cause = f"the name {name!r} does not single out one {self.noun}; rename them"
            raise ValueError(f"{self.declaration(found[-1])}: {cause}")
        return found[0] if found else None

    def declaration(self, column: Column) -> str:
        """Return the start of a message about a whole column."""
        return f"{self.path}, line {column.line}" if column.line else str(self.path)

    def fault(self, column: Column, wrong: NDArray[np.bool_], cause: str) -> ValueError:
        """Return the error for the first of a column's values that is marked `wrong`."""
        at = int(wrong.argmax())
        row = at if column.rows is None else int(column.rows[at])
        return ValueError(f"{self.where(row)}, {self.noun} {column.name[:60]!r}: {cause}")

    def check(self, column: Column, faults: Mapping[int, str]) -> None:
        """Raise at the first row whose word is among `faults`, which has the cause for each."""
        if faults and (wrong := np.isin(column.values, list(faults))).any():
            raise self.fault(column, wrong, faults[int(column.values[wrong.argmax()])])


def from_arrow(names: Sequence[str], arrays: list[pa.ChunkedArray]) -> list[Column]:
    """Convert the columns of a pyarrow table, emptying `arrays` so that no column is held twice."""
    waiting = dict(enumerate(arrays))
    arrays.clear()
    return parallel_map(lambda place: _column(names[place], waiting.pop(place)), range(len(names)))


def _column(name: str, chunks: pa.ChunkedArray) -> Column:
    array, kinds = chunks.combine_chunks(), pa.types
    if kinds.is_date(array.type):
        array = array.cast(pa.timestamp("ms"))
    if (dated := kinds.is_timestamp(array.type)) or kinds.is_duration(array.type):
        ticks = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[array.type.unit]
        return Column(name, _values(array, np.int64, np.nan) / ticks, kind="time" if dated else None)
    if array.type == pa.float32():
        return Column(name, _values(array, np.float32, np.nan))
    if kinds.is_floating(array.type) or kinds.is_integer(array.type) or kinds.is_decimal(array.type):
        array = array if array.type == pa.float64() else array.cast(pa.float64(), safe=False)
        return Column(name, _values(array, np.float64, np.nan))
    if kinds.is_nested(array.type) or kinds.is_null(array.type):
        cells = ["?" if cell is None else cell_text(cell) for cell in array.to_pylist()]
        distinct, codes = np.unique(np.array(cells, object), return_inverse=True)
        return Column(name, codes, distinct.tolist())
    kind: Kind | None = "text" if kinds.is_binary(array.type) else None
    array = array if kinds.is_dictionary(array.type) else array.dictionary_encode()
    words = array.dictionary.to_pylist()
    if array.type.value_type != pa.string():
        words = list(map(cell_text, words))
    codes = _values(array.indices, f"i{array.type.index_type.byte_width}", np.int32(len(words)))
    return Column(name, codes, [*words, ""], kind)


def _values(array: pa.Array, dtype: Any, missing: Any) -> NDArray[Any]:
    present, data = array.buffers()
    rows = slice(array.offset, array.offset + len(array))
    values = np.frombuffer(data or b"", dtype, rows.stop)[rows]
    if not array.null_count:
        return values
    return np.where(np.unpackbits(np.frombuffer(present, np.uint8), bitorder="little")[rows], values, missing)
