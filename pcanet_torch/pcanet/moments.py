"""From maps to a filter bank: the second moment of the patches, and its leading eigenvectors."""

import torch
from torch import Tensor

from ..backend import kernel

_VALUES_AT_ONCE = 1 << 22


@kernel(
    cpu="pcanet_torch.pcanet.moments_numba:patch_moment",
    cuda="pcanet_torch.pcanet.moments_triton:patch_moment",
)
def patch_moment(maps: Tensor, rows: int, columns: int) -> Tensor:
    """Sum `p pᵀ` over the patches `p` that lie inside the maps, each less its own mean per channel.

    Maps are `(images, groups, maps, channels, H, W)`. The result is float64 `(groups, taps, taps)`,
    with taps ordered by channel, row and column.
    """
    _, groups, _, channels, height, width = maps.shape
    taps = channels * rows * columns
    maps = maps - maps.mean((4, 5), keepdim=True)  # spares float32 the cancellation, and changes nothing else
    patches = maps.transpose(0, 1).flatten(1, 2).unfold(3, rows, 1).unfold(4, columns, 1)
    lines = max(1, _VALUES_AT_ONCE // (groups * taps * width))
    moment = maps.new_zeros(groups, taps, taps, dtype=torch.float64)
    for some_maps in patches.split(max(1, lines // height), 1):
        for some in some_maps.split(lines, 3):
            flat = some.permute(0, 2, 5, 6, 1, 3, 4).reshape(groups, taps, -1)
            moment += flat @ flat.mT
    return without_means(moment, channels)


def without_means(moment: Tensor, channels: int) -> Tensor:
    """Turn the moment of patches as they are into that of patches less their means."""
    area = moment.shape[1] // channels
    blocks = moment.reshape(-1, channels, area, channels, area)
    blocks = blocks - blocks.mean(2, keepdim=True)
    return (blocks - blocks.mean(4, keepdim=True)).reshape(moment.shape)


def leading_filters(moment: Tensor, count: int, channels: int) -> Tensor:
    """Return each group's `count` leading eigenvectors, `(groups, count, taps)` in float32."""
    taps = moment.shape[1]
    # Solving among the vectors that sum to zero keeps the filters there even where data of low rank
    # leaves some of them undetermined. The columns are Helmert's contrasts.
    steps = torch.arange(taps // channels, dtype=moment.dtype, device=moment.device)
    contrasts = (steps[:, None] < steps).to(moment.dtype) - steps.diag()
    basis = torch.block_diag(*[contrasts[:, 1:] / contrasts[:, 1:].norm(dim=0)] * channels)
    vectors = torch.linalg.eigh(basis.T @ moment @ basis).eigenvectors
    filters = (basis @ vectors[:, :, -count:].flip(2)).mT
    # Symmetry ties a filter's largest entries, so signs come from a direction that has no symmetry.
    direction = torch.arange(1, taps + 1, dtype=moment.dtype, device=moment.device).square().sin()
    return torch.where((filters @ direction)[:, :, None] < 0, -filters, filters).float().contiguous()
