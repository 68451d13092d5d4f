"""Finding the training photos that are copies of each other, so that they are held out together."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from pcanet_torch._core.memory import in_pieces

from ..forest.kernel_ridge import squared_distances
from .intake import THUMBNAIL_SIDE, CheckedPhoto

# Two photos are copies if their squared distance is at most this share of that to their other neighbours.
_THUMBNAIL_SHARE = 0.02  # resized, recompressed, brightened or mirrored
_COMPONENT_SHARE = 0.15  # slightly cropped too
_MOST_NEIGHBOURS = 24
_COMPONENTS = 48


def copy_groups(photos: Sequence[CheckedPhoto], components: Sequence[Tensor], device: torch.device) -> Tensor:
    """Return (N,) integers, equal for the copies of one photo.

    Args:
        photos: Those with the same pixels are always copies.
        components: Each set's (N, k) principal components, if there are any.
        device: Where the work is done.
    """
    first: dict[str, int] = {}
    same = torch.tensor([first.setdefault(photo.key, row) for row, photo in enumerate(photos)], device=device)
    distinct, places = same.unique(return_inverse=True)
    pairs = [_close_pairs(_thumbnails(photos).to(device)[distinct], _THUMBNAIL_SHARE)]
    if components:
        strongest = torch.cat([each[distinct, :_COMPONENTS] for each in components], 1)
        pairs.append(_close_pairs(strongest, _COMPONENT_SHARE))
    return _connected(torch.cat(pairs), len(distinct))[places]


def _thumbnails(photos: Sequence[CheckedPhoto]) -> Tensor:
    """Return each thumbnail as a vector that brightness, contrast and mirroring do not change."""
    joined = bytearray(b"".join(photo.thumbnail for photo in photos))
    pixels = torch.frombuffer(joined, dtype=torch.uint8).view(len(photos), -1, THUMBNAIL_SIDE).float()
    left, right = (pixels - pixels.mean((1, 2), keepdim=True)).chunk(2, 2)
    return functional.normalize(torch.cat([left + right.flip(2), (left - right.flip(2)).abs()], 2).flatten(1))


def _close_pairs(rows: Tensor, share: float) -> Tensor:
    """Return (pairs, 2) rows that lie much closer to each other than to their other neighbours.

    Measuring against neighbours keeps a set of similar pictures, such as scans, from passing for copies.
    """
    count = min(max(2, len(rows) // 16), _MOST_NEIGHBOURS) + 1  # a row is its own nearest
    if len(rows) < count:
        return torch.empty(0, 2, dtype=torch.int64, device=rows.device)
    distances, squares = rows.new_empty(len(rows), count), rows.square().sum(1)
    neighbours = torch.empty_like(distances, dtype=torch.int64)

    def search(part: slice) -> None:
        found = squared_distances(rows[part], rows, squares).topk(count, largest=False)
        distances[part], neighbours[part] = found

    in_pieces(search, len(rows), 2 * len(rows), rows.device)
    reach = share * distances[:, -1] - 1e-5  # less the rounding of a distance
    own, place = (distances < torch.minimum(reach[:, None], reach[neighbours])).nonzero().unbind(1)
    return torch.stack([own, neighbours[own, place]], 1)


def _connected(pairs: Tensor, count: int) -> Tensor:
    """Return, for each of `count` rows, the lowest row that `pairs` link it to."""
    starts, ends = torch.cat([pairs, pairs.flip(1)]).unbind(1)
    lowest = torch.arange(count, device=pairs.device)
    while not torch.equal(lowest, lower := lowest.scatter_reduce(0, starts, lowest[ends], "amin")):
        lowest = lower[lower]
    return lowest
