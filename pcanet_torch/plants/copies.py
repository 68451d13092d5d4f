"""Telling which photos are copies of each other: saved again, resized, brightened, mirrored or trimmed."""

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, avg_pool2d, grid_sample, normalize, pad

from .._core.memory import in_pieces
from .._io.images import stretch

FINGERPRINT = 16  # the side of the thumbnail by which a photo is recognised
THUMBNAIL = 32  # the side of the one in which trimmed and turned copies are looked for
# Distances between unit vectors. A photo saved again at two thirds of its size moves by up to 0.05,
# and the nearest two of different leaves, even silhouettes of one species, lie 0.2 apart.
_SAME = 0.06
# Of the usual distance between a species' photos. Lifted leaves are aligned, so they lie closer.
_NEAR_LIFTED, _NEAR = 0.25, 0.45
_TRIMS = 0.9, 0.8  # of each side


def thumbnails(pixels: Tensor, side: int) -> Tensor:
    """Shrink `(N, 1 or 3, H, W)` bytes to `(N, 3, side, side)`."""
    return (255 * stretch(pixels, (side, side))).round().byte().expand(-1, 3, -1, -1)


def same_photos(fingerprints: Tensor, others: Tensor) -> list[list[int]]:
    """Return the pairs of rows of two sets of `FINGERPRINT` thumbnails that show one photo."""
    known, pairs = _detail(others), list[list[int]]()  # small tensors would pin the heap's large blocks

    def compare(some: slice) -> None:
        found = (_detail(fingerprints[some]) @ known.T > 1 - _SAME**2 / 2).nonzero()
        pairs.extend([some.start + row, other] for row, other in found.tolist())

    in_pieces(compare, len(fingerprints), 4 * (len(others) + known.shape[1]), others.device)
    return pairs


def near_copies(small: Tensor, lifted: bool) -> Tensor:
    """Return the `(pairs, 2)` rows of one species' `THUMBNAIL` pictures that are far more alike than most.

    Each is compared in eight positions, and unless they are `lifted` leaves also trimmed on any side.
    """
    count, side = len(small), small.shape[-1]
    known = _detail(small.float().mean(1, keepdim=True))
    detail = known.view(1, count, side, side)
    likeness = known.new_full((count, count), -1)
    for variant in (each.rot90(n, (2, 3)) for each in (detail, detail.flip(3)) for n in range(4)):
        likeness = likeness.maximum(variant[0].flatten(1) @ known.T)
    apart = ~torch.eye(count, dtype=torch.bool, device=small.device)
    usual = _distance(likeness[apart].median()) if count > 2 else 0
    if not lifted:
        shifts = [
            (trim, x * (1 - trim), y * (1 - trim)) for trim in _TRIMS for x in (-1, 0, 1) for y in (-1, 0, 1)
        ]
        windows = known.new_tensor([[[trim, 0, x], [0, trim, y]] for trim, x, y in shifts])
        both = torch.cat([known, detail.flip(3)[0].flatten(1)])
        for grid in affine_grid(windows, [len(windows), 1, side, side], False):
            trimmed = normalize(grid_sample(detail, grid[None], "bilinear", "border", False)[0].flatten(1))
            likeness = likeness.maximum((trimmed @ both.T).view(count, 2, count).amax(1))
    return ((_distance(likeness) < usual * (_NEAR_LIFTED if lifted else _NEAR)) & apart).nonzero()


def _detail(pixels: Tensor) -> Tensor:
    """Return unit vectors of how each pixel differs from those around it, whatever the brightness."""
    pixels, reach = pixels.float(), pixels.shape[-1] // 8
    around = pad(pixels, (reach,) * 4, "replicate")
    around = avg_pool2d(avg_pool2d(around, (2 * reach + 1, 1), 1), (1, 2 * reach + 1), 1)
    return normalize((pixels - around).flatten(1), eps=1.0)


def _distance(likeness: Tensor) -> Tensor:
    return (2 - 2 * likeness).clamp(min=0).sqrt()
