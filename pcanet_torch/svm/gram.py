"""The Gram matrix of some rows, built from tiles. For bytes it is exact on every device."""

import itertools
import math

import torch
from torch import Tensor

from .._core import ranks
from .._core.backend import kernel
from .._core.memory import empty, piece_bytes
from .._core.private import int8_product, multiplies_bytes, product
from .._core.progress import track
from .._core.threads import parallel_map
from .feature_matrix import FeatureMatrix
from .products import WORTH_A_TWIN

_ALIGN = 32  # CUDA's int8 product wants every side a multiple of 8, and over 16 rows
_STRIP = 128  # rows
_GROUP = (
    4096  # rows. Two groups are read whole before any other, or a file on disk would be read for each band
)


def tile_bytes(device: torch.device) -> int:
    """Return the size of the band of columns that is multiplied at once."""
    return piece_bytes(device) * (8 if device.type == "cpu" else 2)


def gram_matrix(
    matrix: FeatureMatrix, rows: Tensor, known: tuple[Tensor, Tensor] | None, dtype: torch.dtype
) -> Tensor:
    """Return the products of `rows` with each other, multiplying in `dtype`. They are float64 or int32.

    `known` is an earlier Gram matrix and the places in it of the leading rows, whose products are copied.
    uint8 stands for exact products of bytes: in int8 where the device can, and otherwise in float32.
    """
    first = 0 if known is None else len(known[1]) // _ALIGN * _ALIGN
    gram = lower_products(matrix, rows, first, dtype)

    def finish(strip: slice) -> None:
        if known is not None and strip.start < first:
            earlier = known[0].index_select(0, known[1][strip]).to(gram.dtype)
            torch.gather(earlier, 1, known[1][:first].expand(len(earlier), -1), out=gram[strip, :first])
            return
        lower = gram[strip, : strip.stop]
        if matrix.intercept:
            lower += 1
        for above in _slices(0, strip.start, 1024 if gram.is_cpu else len(gram)):
            gram[above, strip] = lower[:, above].T

    strips = _slices(0, first, _STRIP) + _slices(first, len(rows), _STRIP)
    parallel_map(finish, strips) if gram.is_cpu else list(map(finish, strips))
    return gram


@kernel(cpu="sparse_numba", least=WORTH_A_TWIN)
def lower_products(matrix: FeatureMatrix, rows: Tensor, first: int, dtype: torch.dtype) -> Tensor:
    """Return a square in which each strip of `rows[first:]` has its products with all up to its end."""
    multiply = _int8_product if dtype == torch.uint8 else product
    if dtype == torch.uint8 and not all(ranks.gather(multiplies_bytes(matrix.device))):
        multiply, dtype = _whole_product, torch.float32
    count = len(rows)
    padded = (count // _ALIGN + 1) * _ALIGN  # at least one row of zeros follows the real ones
    like = torch.empty(0, device=matrix.device)
    gram = empty(like, (padded, padded), torch.float64).zero_()
    tall = min(max(padded // 6 // _STRIP, 1), 8 if gram.is_cpu else 16) * _STRIP
    block = 2048 if gram.is_cpu else padded  # larger temporaries would be fresh pages each time
    group = min(_GROUP, padded) if gram.is_cpu and ranks.size() == 1 else padded
    # Sums of 2**16 products of bytes fit int32; sums in float32 are kept short for their rounding.
    widest = (1 << 15 if gram.is_cpu else 1 << 16) if dtype == torch.uint8 else 1 << 12
    across = min(max(tile_bytes(matrix.device) // (group * dtype.itemsize) // 1024, 1) * 1024, widest)
    own = math.ceil(matrix.width / ranks.size())
    across = 128 * math.ceil(own / math.ceil(own / across) / 128)  # even tiles: a short one costs as much
    buffers, step = [empty(like, (group, across), dtype) for _ in range(2)], across * ranks.size()
    in_order = count == matrix.rows and ranks.size() == 1 and not first and bool((rows.diff() > 0).all())

    def band(some: slice, left: int, buffer: Tensor) -> Tensor:
        columns = slice(left, left + step)
        if in_order:  # a view will do
            tile = matrix.values[some, columns].to(matrix.device).to(dtype)
        else:
            tile = matrix.column_share(rows[some], columns, dtype)
        return _fill(buffer[: some.stop - some.start], tile)

    news = _slices(first, padded, group)
    pairs = [(new, old) for new in news for old in (*_slices(0, new.start, group), new)]
    for (new, old), left in track(
        list(itertools.product(pairs, range(0, matrix.width, step))), "Comparing rows"
    ):
        upper = band(new, left, buffers[0])
        lower, part = upper if old == new else band(old, left, buffers[1]), gram[new, old]
        for strip in _slices(0, len(upper), tall):
            for others in _slices(0, strip.stop if old == new else len(lower), block):
                part[strip, others] += multiply(upper[strip], lower[others])
    ranks.add_up(gram[first:])

    # A byte x went in as x - 128, and so did the zeros of the last row: taking that row's products
    # off again leaves those of the bytes themselves.
    offsets = gram[-1].clone()
    for strip in _slices(first, padded, _STRIP):
        gram[strip, : strip.stop].sub_(offsets[strip, None]).sub_(offsets[: strip.stop] - offsets[-1])
    return gram[:count, :count]


def _slices(start: int, stop: int, step: int) -> list[slice]:
    return [slice(top, min(top + step, stop)) for top in range(start, stop, step)]


def _fill(buffer: Tensor, tile: Tensor) -> Tensor:
    """Return `buffer` with `tile` in its corner and zeros around it. Bytes become int8, less 128."""
    rows, columns = tile.shape
    zero = 128 if buffer.dtype == torch.uint8 else 0
    if zero:
        torch.bitwise_xor(tile, zero, out=buffer[:rows, :columns])
    else:
        buffer[:rows, :columns] = tile
    buffer[rows:] = zero
    buffer[:rows, columns:] = zero
    return buffer


def _int8_product(left: Tensor, right: Tensor) -> Tensor:
    """Return `left @ right.T`, reading the bytes as int8."""
    return int8_product(left.view(torch.int8), right.view(torch.int8))


def _whole_product(left: Tensor, right: Tensor) -> Tensor:
    """Return `left @ right.T` exactly, for float32 that holds whole numbers of 0 or more.

    No partial sum passes its total, so totals below 2**24, as those of histograms are, were never rounded.
    """
    found = product(left, right)
    return found if found.max() < 1 << 24 else product(left.double(), right.double())
