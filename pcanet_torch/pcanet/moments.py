"""From maps to a filter bank: the second moment of the patches, and its leading eigenvectors."""

from functools import lru_cache

import torch
from torch import Tensor

from .._core.backend import kernel

_VALUES_AT_ONCE = 1 << 22  # on any device: longer sums in float32 would round too much


@kernel(cpu="moments_numba", cuda="moments_triton")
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
    area = moment.shape[1] // channels
    contrasts, direction = _bases(area, channels, moment.device)

    def centred(matrix: Tensor) -> Tensor:
        return (matrix.unflatten(2, (channels, area)) @ contrasts).flatten(2)

    # Solving among the vectors that sum to zero removes the means, and holds even where data of low rank
    # leaves some of them undetermined.
    values, vectors = torch.linalg.eigh(centred(centred(moment).mT))
    needs_float64 = bool((values[:, -count] < 1e-6 * moment.diagonal(dim1=1, dim2=2).mean(1)).any())
    filters = (vectors[:, :, -count:].flip(2).mT.unflatten(2, (channels, -1)) @ contrasts.T).flatten(2)
    return torch.where(
        (filters @ direction)[:, :, None] < 0, -filters, filters
    ).float().contiguous(), needs_float64


@lru_cache(maxsize=8)
def _bases(area: int, channels: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return Helmert's contrasts as columns, and the direction that sets a filter's sign.

    Symmetry ties a filter's largest entries, so that direction has no symmetry.
    """
    steps = torch.arange(area, dtype=torch.float64, device=device)
    contrasts = ((steps[:, None] < steps).double() - steps.diag())[:, 1:]
    direction = torch.arange(1, channels * area + 1, dtype=torch.float64, device=device).square().sin()
    return contrasts / contrasts.norm(dim=0), direction
