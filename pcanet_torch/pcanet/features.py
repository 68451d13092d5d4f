"""The forward pass from images to features, a few images at a time."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .._core.backend import compiler_for, operator
from .._core.memory import empty, in_pieces, side_by_side
from ..color import as_float
from .pyramid import pool
from .responses import filter_maps, hash_and_count

# A bit is set above this share of the largest input value: flat regions then give 0 despite rounding.
THRESHOLD = 1e-5


def block_grid(size: Sequence[int], block: Sequence[int], stride: Sequence[int]) -> tuple[int, int]:
    """Return how many whole blocks fit down and across."""
    return (size[0] - block[0]) // stride[0] + 1, (size[1] - block[1]) // stride[1] + 1


def count_type(block: Sequence[int]) -> torch.dtype:
    """Return the narrowest integer type that holds a block's area."""
    area = block[0] * block[1]
    return torch.uint8 if area < 2**8 else torch.int16 if area < 2**15 else torch.int32


def feature_length(groups: int, filters: Sequence[int], grid: Sequence[int], pyramid: Sequence[int]) -> int:
    """Return how many features an image with this `grid` of blocks has."""
    regions = sum([level * level for level in pyramid]) if pyramid else grid[0] * grid[1]
    return groups * math.prod(filters[:-1]) * regions * 2 ** filters[-1]


def stage_input(images: Tensor, groups: int, banks: Sequence[Tensor]) -> Tensor:
    """Return the maps that enter the stage after `banks`, in the layout of `responses`."""
    maps = as_float(images).contiguous().unflatten(1, (groups, 1, -1))
    for bank in banks:
        maps = filter_maps(maps, bank)
    return maps


def write_features(
    images: Tensor,
    banks: list[Tensor],
    block: list[int],
    stride: list[int],
    pyramid: list[int],
    normalize: str | None,
    out: Tensor,
) -> None:
    """Fill the contiguous rows `out` with the features of `images`, which may be on another device."""
    groups, filters = len(banks[0]), [bank.shape[1] for bank in banks]
    size = images.shape[2:]
    layout = groups, math.prod(filters[:-1]), *block_grid(size, block, stride), 2 ** filters[-1]
    # The kernel counts into `out` itself unless there is pooling or a cast to follow.
    direct = not pyramid and out.dtype in (torch.float32, count_type(block))

    def write(images: Tensor, out: Tensor) -> None:
        pixels = as_float((images.float() if images.dtype == torch.float64 else images).to(out.device))
        by_group = pixels.unflatten(1, (groups, -1))
        peaks = by_group.amax((2, 3, 4)).maximum(-by_group.amin((2, 3, 4)))
        zero_or_nan = (0 * peaks).sum(1, keepdim=True)  # NaN where a pixel is NaN or infinite
        counts = (
            out.view(-1, *layout) if direct else out.new_empty(out.shape[0], *layout, dtype=count_type(block))
        )
        maps = stage_input(pixels, groups, [])
        hash_and_count(maps, banks, THRESHOLD * peaks + zero_or_nan, block, stride, counts)
        if direct:
            _normalize(out, normalize, layout[-1])
            return
        counts = (pool(counts, size, block, stride, pyramid) if pyramid else counts).flatten(1)
        if not out.is_floating_point():
            out.copy_(counts)
        elif out.dtype == torch.float32:
            _normalize(out.copy_(counts).add_(zero_or_nan), normalize, layout[-1])
        else:
            out.copy_(_normalize(counts + zero_or_nan, normalize, layout[-1]))

    if torch.compiler.is_exporting():
        write(images, out)
        return
    compiler = compiler_for(out.device)
    kept = images.shape[1] * math.prod(filters[:-2]) if compiler == "numba" else groups * layout[1]  # maps
    held = 4 * kept * size[0] * size[1] + (0 if direct else math.prod(layout) + 4 * out.shape[1])
    if compiler is None:
        held = held * (filters[-1] + 4) + 12 * math.prod(layout[:-1]) * block[0] * block[1]
    walk = side_by_side if compiler == "numba" else in_pieces
    walk(lambda piece: write(images[piece], out[piece]), len(images), held, out.device)


def _blank_features(
    images: Tensor,
    banks: list[Tensor],
    block: list[int],
    stride: list[int],
    pyramid: list[int],
    normalize: str | None,
    dtype: torch.dtype,
) -> Tensor:
    """Return the unfilled output of `pcanet_features`."""
    grid = block_grid(images.shape[2:], block, stride)
    length = feature_length(banks[0].shape[0], [bank.shape[1] for bank in banks], grid, pyramid)
    return empty(banks[0], (images.shape[0], length), dtype)


@operator(_blank_features)
def pcanet_features(
    images: Tensor,
    banks: list[Tensor],
    block: list[int],
    stride: list[int],
    pyramid: list[int],
    normalize: str | None,
    dtype: torch.dtype,
) -> Tensor:
    """Return `(images, features)` of `dtype`: `count_type(block)` or a floating-point type."""
    out = _blank_features(images, banks, block, stride, pyramid, normalize, dtype)
    write_features(images, banks, block, stride, pyramid, normalize, out)
    return out


def _normalize(features: Tensor, normalize: str | None, bins: int) -> Tensor:
    """Normalise rows of histograms in place."""
    if normalize == "l2":
        # `norm` drifts over so many values, so it takes one histogram at a time.
        lengths = features.unflatten(1, (-1, bins)).norm(dim=2).square().sum(1, keepdim=True).sqrt()
        return features.div_(lengths)
    return features.sqrt_() if normalize == "sqrt" else features
