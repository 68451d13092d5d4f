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
    """Sum `p pᵀ` over the patches `p` that lie inside the maps, each channel less its map's mean.

    Maps are `(images, groups, maps, channels, H, W)`. The result is float64 `(groups, taps, taps)`,
    with taps ordered by channel, row and column. Products are taken in the maps' dtype.
    """
    _, groups, _, channels, height, width = maps.shape
    maps = maps - maps.mean((4, 5), keepdim=True)  # spares float32 the cancellation; filters ignore it
    runs = maps.transpose(0, 1).flatten(1, 2).unfold(4, columns, 1).permute(0, 2, 5, 3, 1, 4)
    across = channels * columns
    lines = max(rows, _VALUES_AT_ONCE // (groups * across * width))
    moment = maps.new_zeros(groups, rows, rows, across, across, dtype=torch.float64)
    for some_maps in runs.split(max(1, lines // height), 4):
        for top in range(0, height - rows + 1, lines):
            some = some_maps[:, :, :, top : top + lines + rows - 1]
            _add_row_pairs(moment, some.reshape(groups, across, some.shape[3], -1))
    moment = moment.view(groups, rows, rows, channels, columns, channels, columns)
    return moment.permute(0, 3, 1, 4, 5, 2, 6).reshape(groups, across * rows, across * rows)


def _add_row_pairs(moment: Tensor, runs: Tensor) -> None:
    """Add to `moment[:, i, j]` the products of patch rows `i` and `j`, from `(groups, tap, y, places)`.

    Rows `i + 1` and `j + 1` cover the same lines of the maps but for one at each end, so each distance
    `j - i` takes only one long product.
    """
    rows = moment.shape[1]
    lines = runs.shape[2] - rows + 1
    by_line = runs.transpose(1, 2)
    for down in range(rows):
        first = runs[:, :, :lines].flatten(2) @ runs[:, :, down : down + lines].flatten(2).mT
        entering, leaving = (
            by_line[:, top : top + rows - 1 - down] @ by_line[:, top + down : top + rows - 1].mT
            for top in (lines, 0)
        )
        pairs = torch.cat([first[:, None], entering - leaving], 1).cumsum(1, dtype=torch.float64)
        moment.diagonal(down, 1, 2).add_(pairs.movedim(1, 3))
        if down:
            moment.diagonal(-down, 1, 2).add_(pairs.mT.movedim(1, 3))


def leading_filters(moment: Tensor, count: int, channels: int) -> tuple[Tensor, bool]:
    """Return each group's `count` leading eigenvectors, `(groups, count, taps)` in float32.

    Each patch's own mean is removed here. The flag says that float32 products would have blurred the
    last of them, as in smooth maps of great range.
    """
    taps = moment.shape[1]
    # Solving among the vectors that sum to zero removes the means, and holds even where data of low rank
    # leaves some of them undetermined. The columns are Helmert's contrasts.
    steps = torch.arange(taps // channels, dtype=moment.dtype, device=moment.device)
    contrasts = (steps[:, None] < steps).to(moment.dtype) - steps.diag()
    basis = torch.block_diag(*[contrasts[:, 1:] / contrasts[:, 1:].norm(dim=0)] * channels)
    values, vectors = torch.linalg.eigh(basis.T @ moment @ basis)
    faint = bool((values[:, -count] < 1e-6 * moment.diagonal(dim1=1, dim2=2).mean(1)).any())
    filters = (basis @ vectors[:, :, -count:].flip(2)).mT
    # Symmetry ties a filter's largest entries, so signs come from a direction that has no symmetry.
    direction = torch.arange(1, taps + 1, dtype=moment.dtype, device=moment.device).square().sin()
    return torch.where((filters @ direction)[:, :, None] < 0, -filters, filters).float().contiguous(), faint
