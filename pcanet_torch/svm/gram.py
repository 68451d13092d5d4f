"""The Gram matrix of some rows, built from tiles. For bytes it is exact on every device."""

import itertools
import math

import torch
from torch import Tensor

from .._core import ranks
from .._core.memory import empty, piece_bytes
from .._core.private import int8_product, multiplies_bytes, product
from .._core.progress import track
from .feature_matrix import FeatureMatrix

_ALIGN = 32  # CUDA's int8 product wants every side a multiple of 8, and over 16 rows
_GROUP = (
    4096  # rows. Two groups are read whole before any other, or a file on disk would be read for each band
)


def tile_bytes(device: torch.device) -> int:
    """Return the size of the band of columns that is multiplied at once."""
    return piece_bytes(device) * (8 if device.type == "cpu" else 2)


def gram_matrix(
    matrix: FeatureMatrix, rows: Tensor | None, known: tuple[Tensor, Tensor] | None, dtype: torch.dtype
) -> Tensor:
    """Return the float64 products of `rows` (None: all) with each other, multiplying in `dtype`.

    `known` is an earlier Gram matrix and the places in it of the leading rows, whose products are copied.
    uint8 stands for exact products of bytes: in int8 where the device can, and otherwise in float32.
    """
    multiply = _int8_product if dtype == torch.uint8 else product
    if dtype == torch.uint8 and not all(ranks.gather(multiplies_bytes(matrix.device))):
        multiply, dtype = _whole_product, torch.float32
    count = matrix.rows if rows is None else len(rows)
    first = 0 if known is None else len(known[1]) // _ALIGN * _ALIGN
    padded = (count // _ALIGN + 1) * _ALIGN  # at least one row of zeros follows the real ones
    like = torch.empty(0, device=matrix.device)
    gram = empty(like, (padded, padded), torch.float64).zero_()
    # Only the lower triangle is multiplied, in strips.
    tall = min(max(padded // 6 // _ALIGN, 4), 32 if gram.is_cpu else 64) * _ALIGN
    block = 2048 if gram.is_cpu else padded  # larger temporaries would be fresh pages each time
    group = min(_GROUP, padded) if gram.is_cpu and ranks.size() == 1 else padded
    # Sums of 2**16 products of bytes fit int32; sums in float32 are kept short for their rounding.
    widest = (1 << 15 if gram.is_cpu else 1 << 16) if dtype == torch.uint8 else 1 << 12
    across = min(max(tile_bytes(matrix.device) // (group * dtype.itemsize) // 1024, 1) * 1024, widest)
    own = math.ceil(matrix.width / ranks.size())
    across = 128 * math.ceil(own / math.ceil(own / across) / 128)  # even tiles: a short one costs as much
    buffers, step = [empty(like, (group, across), dtype) for _ in range(2)], across * ranks.size()
    if rows is None and ranks.size() > 1:
        rows = torch.arange(count, device=matrix.device)

    def band(some: slice, left: int, buffer: Tensor) -> Tensor:
        tile = matrix.column_share(some if rows is None else rows[some], slice(left, left + step), dtype)
        return _fill(buffer[: some.stop - some.start], tile)

    groups = _slices(0, padded, group)
    pairs = [
        (new, old) for place, new in enumerate(groups) if new.stop > first for old in groups[: place + 1]
    ]
    for (new, old), left in track(
        list(itertools.product(pairs, range(0, matrix.width, step))), "Comparing rows"
    ):
        news = band(new, left, buffers[0])
        olds, part = news if old == new else band(old, left, buffers[1]), gram[new, old]
        for strip in _slices(max(first - new.start, 0), len(news), tall):
            for others in _slices(0, strip.stop if old == new else len(olds), block):
                part[strip, others] += multiply(news[strip], olds[others])
    ranks.add_up(gram[first:])

    # A byte x went in as x - 128, and so did the zeros of the last row: taking that row's products
    # off again leaves those of the bytes themselves.
    offsets = gram[-1].clone()
    for strip in [strip for some in groups for strip in _slices(max(first, some.start), some.stop, tall)]:
        lower = gram[strip, : strip.stop]
        lower.sub_(offsets[strip, None]).sub_(offsets[: strip.stop] - offsets[-1] - int(matrix.intercept))
        gram[: strip.start, strip] = lower[:, : strip.start].T
    if known is not None:
        earlier, places = known[0], known[1][:first]
        for some, copy in zip(places.split(128), gram[:first, :first].split(128), strict=True):
            torch.gather(earlier.index_select(0, some), 1, places.expand(len(some), -1), out=copy)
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
