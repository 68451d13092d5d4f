"""The patch moment without the patches: what both twins of `patch_moment` do around their loop.

The entry for two taps is a sum, over a window, of the map times a shifted copy of itself. Windows differ
only near the edges, so the loop sums each shift's products per column and per band of rows, and the
windows are put together from those sums. For 7×7 that is 91 products a pixel instead of 2,401.
"""

from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor

_BAND = 64  # rows; the loops add in float32 within a band
_MOST_SUMS = 1 << 24  # unless the maps themselves are larger
_MOST_CHANNELS = 4  # the sums grow with the square of this, and a matrix product takes over


def moment_from_shifts(
    shifted_sums: Callable[[Tensor, Tensor, Tensor, int, int], Tensor], maps: Tensor, rows: int, columns: int
) -> Tensor:
    """Compute `patch_moment` with a loop `shifted_sums(maps, means, edges, rows, columns)`.

    That returns float64 `(groups, channel a, channel b, band, dy, dx, x)`: the sum over maps, and over
    the rows `y` from `edges[band]` to `edges[band + 1]`, of `a[y, x] · b[y + dy, x + dx - columns + 1]`.
    Each channel has its mean taken off first. A sum that reaches outside the map is never read.
    """
    _, groups, _, channels, height, width = maps.shape
    sums = groups * channels**2 * (2 * rows + height // _BAND) * rows * 2 * columns * width
    if channels > _MOST_CHANNELS or sums > max(_MOST_SUMS, maps.numel()) or maps.dtype != torch.float32:
        return NotImplemented
    edges, in_rows, in_columns, entries = _plan(channels, height, width, rows, columns, maps.device)
    windows = in_rows @ (shifted_sums(maps, maps.mean((4, 5)), edges, rows, columns) @ in_columns).flatten(4)
    return windows.view(groups, -1)[:, entries]


@lru_cache(maxsize=16)
def _plan(
    channels: int, height: int, width: int, rows: int, columns: int, device: torch.device
) -> list[Tensor]:
    """Return the bands' edges, the bands and columns of each window, and each entry's place in the sums."""
    edges = torch.tensor(
        sorted({*range(rows), *range(0, height, _BAND), *range(height - rows + 1, height + 1)})
    )

    def windows(places: Tensor, size: int, length: int) -> Tensor:
        offsets = places - torch.arange(size)[:, None]
        return ((offsets >= 0) & (offsets <= length - size)).double()

    channel, y, x = torch.cartesian_prod(*map(torch.arange, (channels, rows, columns))).T[:, :, None]
    pair, dy, dx = channel * channels + channel.T, y.T - y, x.T - x + columns - 1
    entries = (((pair * rows + y) * rows + dy) * (2 * columns - 1) + dx) * columns + x
    entries = torch.where(dy >= 0, entries, entries.T)
    plan = edges, windows(edges[:-1], rows, height), windows(torch.arange(width), columns, width).T, entries
    return [part.to(device) for part in plan]
