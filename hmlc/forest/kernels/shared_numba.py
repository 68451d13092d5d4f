"""What the forest's numba twins share: the data as NumPy arrays, threads, and reading codes."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pcanet_torch._core.arrays import Array
from pcanet_torch._core.jit import compiled
from pcanet_torch._core.threads import parallel_ranges

from .. import draws
from ..coded_data import CodedData
from ..csr import Matrix

R = TypeVar("R")

derive = compiled(draws.derive, inlined=True)
at: Any = np.uint64  # marks an index as not negative, which spares numba's check for counting from the end
ZERO: Any = np.int64(0)  # to start a count: given a plain 0, numba would compile each callee twice

_STEPS_PER_PIECE = 50_000


class Data(NamedTuple):
    """`CodedData` as NumPy arrays.

    `codes` are empty unless they are sparse. A row's labels are the row `labelset_of` it in `labelsets`.
    """

    codes: Any
    by_column: Any
    labelsets: Any
    labelset_of: Array
    label_weights: Array
    nominal: Array
    ranges: Array
    gaps: Array
    height: int


def matrix_arrays(matrix: Matrix) -> Any:
    """Return a `Matrix` of flat NumPy arrays. A dense one has empty indices, so that one type serves both."""
    cells: Any = matrix.cells.numpy().ravel()
    offsets: Any = np.empty(0, np.int64)
    columns: Any = np.empty(0, np.uint32)
    if matrix.offsets is not None and matrix.columns is not None:
        offsets = matrix.offsets.contiguous().numpy()
        columns = matrix.columns.contiguous().numpy().view(np.uint32)
    return Matrix(cells, offsets, columns, matrix.width)


def data_arrays(data: CodedData) -> Data:
    """View the data as NumPy arrays."""
    labelsets, labelset_of = data.labelsets
    codes = data.codes if data.codes.offsets is not None else Matrix.dense(data.codes.cells[:0])
    return Data(
        matrix_arrays(codes),
        matrix_arrays(data.by_column),
        matrix_arrays(labelsets),
        labelset_of.numpy().view(np.uint32),
        data.label_weights.numpy(),
        data.nominal.numpy(),
        data.ranges.numpy(),
        data.gaps.numpy(),
        data.codes.height,
    )


def over_nodes(work: Callable[[slice], R], nodes: Array, steps_per_row: float) -> list[R]:
    """Call `work` on runs of `nodes`, in threads if there is enough to do."""
    steps = (nodes[:, 1] - nodes[:, 0]).sum() * steps_per_row
    least = int(len(nodes) * _STEPS_PER_PIECE / (steps + 1))
    return parallel_ranges(lambda start, stop: work(slice(start, stop)), len(nodes), least)


@compiled(inlined=True)
def row_of(slots: Array, sample: int) -> Any:
    """Return the row of the data in one of a node's slots of the bag."""
    return at(np.uint32(slots[at(sample), 0]))


@compiled(inlined=True)
def row_range(matrix: Any, row: Any) -> tuple[Any, Any]:
    """Return where a compressed row starts and stops."""
    return at(matrix.offsets[row]), at(matrix.offsets[row + at(1)])


@compiled(inlined=True)
def read_codes(data: Data, slots: Array, column: int, codes: Array) -> None:
    """Put the slots' values of one column in `codes`."""
    matrix = data.codes
    if not len(matrix.offsets):
        for sample in range(len(slots)):
            codes[sample] = data.by_column.cells[at(column * data.height) + row_of(slots, sample)]
        return
    # Binary searches, which go in step so that they wait for memory together. `codes` holds their places.
    longest: Any = 0
    for sample in range(len(slots)):
        start, stop = row_range(matrix, row_of(slots, sample))
        codes[sample], longest = start, max(longest, np.int64(stop - start))
    step = 1
    while 2 * step < longest:
        step *= 2
    while step and longest:
        for sample in range(len(slots)):
            last = matrix.offsets[row_of(slots, sample) + at(1)] - 1
            trial = codes[sample] + step
            passed = (trial <= last) & (matrix.columns[at(max(min(trial, last), 0))] <= column)
            codes[sample] += step * passed
        step //= 2
    for sample in range(len(slots)):
        place, stop = at(codes[sample]), row_range(matrix, row_of(slots, sample))[1]
        codes[sample] = matrix.cells[place] if place < stop and matrix.columns[place] == column else 0
