"""Finding the training photos that are relatives, so that they are held out together.

Relatives are copies and crops of one photo, and the shots of one burst or occasion. Held out alone, each
would be scored by the others, far better than any new photo is.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pcanet_torch._core.distances import squared_distances
from pcanet_torch._core.memory import in_pieces

from ..forest.copies import connected
from .exif import MINUTE, Tags
from .intake import CheckedPhoto

COMPONENTS = 48  # of each set
_MOST_NEIGHBOURS = 64
_LEAST_DISTANCE = 0.01  # squared, in one set; that of two photos is 2 on average
_SURELY_NEAR = 0.3  # further apart, photos may be all that the archive has of a subject
_COPY_RATIO, _COPY_RANK = 0.15, 24
_SIMILAR_TAGS, _SIMILAR_RATIO, _SIMILAR_RANK = 0.3, 0.35, 16
_SAME_TAGS, _STRICT_RATIO, _GENEROUS_RATIO = 0.7, 0.35, 0.85
_PAUSES = 1, 10, 60  # minutes between the shots of one occasion
_DATE = "year", "month", "hour"
_LARGEST_GROUP, _FEWEST_GROUPS = 1000, 10
# Of a tag's photos, for one group. More than a few that are alike only in looks may be one kind of that tag.
_MOST_SHARE, _MOST_SHARE_BY_LOOKS, _FEW = 0.5, 0.2, 8

_Tag = tuple[Tensor, Tensor]  # one tag of each of N photos: how many photos have it, and its column


class _Neighbours(NamedTuple):
    """Each of N photos' K nearest others, as (N, K) tables.

    Attributes:
        distances: The geometric mean of the sets' squared distances, so that a set which a crop or a mirror
            upsets does not decide alone.
        overlaps: The tags that both have, as a share of those that either has.
    """

    rows: Tensor
    distances: Tensor
    overlaps: Tensor

    def closer_than(self, ratio: float | Tensor, rank: int, ignored: Tensor) -> Tensor:
        """Return where distances are below `ratio` times those to the `rank`th neighbour not `ignored`.

        Measuring against neighbours keeps similar pictures, such as scans, from passing for relatives.
        """
        others = self.distances.where(~ignored, self.distances.amax(1, keepdim=True))
        usual = others.sort(1).values[:, min(rank, others.shape[1]) - 1]
        return self.distances < ratio * (usual[:, None] + usual[self.rows]) / 2

    def pairs(self, chosen: Tensor) -> Tensor:
        """Return the (pairs, 2) rows of the (N, K) `chosen` neighbours."""
        own, place = chosen.nonzero().unbind(1)
        return torch.stack([own, self.rows[own, place]], 1)


def relative_groups(
    photos: Sequence[CheckedPhoto], components: Sequence[Tensor], tags: Tensor, given: Tensor | None = None
) -> Tensor:
    """Return (N,) integers, equal for relatives.

    Args:
        photos: Those with the same pixels are always relatives.
        components: Each set's (N, k) principal components.
        tags: (N, L) bool, each photo's most specific labels.
        given: (N,) integers, equal for the photos of one of the user's groups.
    """
    first: dict[str, int] = {}
    same = [first.setdefault(photo.key, row) for row, photo in enumerate(photos)]
    distinct, places = torch.tensor(same, device=tags.device).unique(return_inverse=True)
    tags = torch.cat([tags, ~tags.any(1, keepdim=True)], 1)[distinct]  # having none counts as one
    totals = tags.count_nonzero(0).int()
    commonest, rarest = (tags * totals).max(1), totals.where(tags, len(tags) + 1).min(1)
    copies = groups = torch.arange(len(tags), device=tags.device)
    if components and len(tags) > 2:
        near = _neighbours([each[distinct, :COMPONENTS] for each in components], tags)
        rank = min(max(2, len(tags) // 16), _COPY_RANK)
        copies = connected(copies, near.pairs(near.closer_than(_COPY_RATIO, rank, near.rows < 0)))
        groups = _by_looks(near, copies, commonest, rarest)
    times, rows = _in_time_order([photos[row] for row in first.values()], tags.device)
    for pause in _PAUSES:
        groups = _merged(groups, _runs(rows, times, pause), commonest, _MOST_SHARE)
    if given is None:
        return groups[places]
    return _with_given(given, distinct[copies[places]], distinct[groups[places]])


def learnable_exif(photos: Sequence[CheckedPhoto], groups: Tensor) -> list[Tags]:
    """Return each photo's EXIF, without the date where its occasion is split among `groups`.

    There the time of day would tell a held-out photo's tags, as it does no new photo's.
    """
    times, rows = _in_time_order(photos, groups.device)
    pairs = _runs(rows, times, _PAUSES[-1])
    occasions = connected(torch.arange(len(photos), device=groups.device), pairs)
    split = torch.isin(occasions, occasions[groups != groups[occasions]])
    exif = [photo.exif for photo in photos]
    for row in split.nonzero()[:, 0].tolist():
        exif[row] = {name: value for name, value in exif[row].items() if name not in _DATE}
    return exif


def _in_time_order(photos: Sequence[CheckedPhoto], device: torch.device) -> tuple[Tensor, ...]:
    """Return the minutes of the photos that have a time, sorted, and their rows."""
    minutes = (photo.exif.get(MINUTE) for photo in photos)
    dated = sorted((round(float(minute)), row) for row, minute in enumerate(minutes) if minute)
    return torch.tensor(dated, dtype=torch.int64, device=device).view(-1, 2).unbind(1)


def _with_given(given: Tensor, copies: Tensor, found: Tensor) -> Tensor:
    """Join the `given` groups by `copies`. Only a photo that is in none goes by the relatives `found`."""
    values, rows = given.sort()
    everyone = torch.arange(len(given), device=given.device)
    groups = connected(everyone, _runs(rows, values, 0))
    links = found.where(groups.bincount()[groups] == 1, copies)
    joined = connected(groups, torch.stack([everyone, links], 1))
    before, after = (len(given) - each.bincount().max() for each in (groups, joined))  # outside the largest
    chained = 2 * after < before  # as by a title card that is in every group
    return groups if chained else joined


def _runs(rows: Tensor, values: Tensor, gap: int) -> Tensor:
    """Return the (pairs, 2) successive `rows` whose sorted `values` differ by `gap` at most."""
    return torch.stack([rows[:-1], rows[1:]], 1)[values.diff() <= gap]


def _by_looks(near: _Neighbours, groups: Tensor, commonest: _Tag, rarest: _Tag) -> Tensor:
    """Grow the `groups` of copies by photos that may lie further apart the more their tags agree."""

    def grown(ratio: float | Tensor, overlap: float, rank: int, ignored: Tensor) -> Tensor:
        grouped = groups[near.rows] == groups[:, None]
        close = near.closer_than(ratio, rank, ignored | grouped) & (near.overlaps >= overlap)
        surely = _merged(
            groups, near.pairs(close & (near.distances < _SURELY_NEAR)), commonest, _MOST_SHARE_BY_LOOKS
        )
        return _merged(surely, near.pairs(close), rarest, _MOST_SHARE_BY_LOOKS)

    groups = grown(_SIMILAR_RATIO, _SIMILAR_TAGS, _SIMILAR_RANK, near.rows < 0)
    alike = near.overlaps >= _SAME_TAGS
    groups = grown(_STRICT_RATIO, _SAME_TAGS, 1, alike)
    # A doubtful pair is the more likely to be relatives, the more photos are known to have some, and the
    # fewer other neighbours have the same tags.
    related = (groups.bincount()[groups] > 1).float().mean()
    telling = 1 - (alike & (groups[near.rows] != groups[:, None])).float().mean(1, keepdim=True)
    return grown(_STRICT_RATIO + (_GENEROUS_RATIO - _STRICT_RATIO) * related * telling, _SAME_TAGS, 1, alike)


def _neighbours(sets: Sequence[Tensor], tags: Tensor) -> _Neighbours:
    joined, count = torch.cat(list(sets), 1), min(max(2, len(tags) // 4), _MOST_NEIGHBOURS)
    squares, distances = joined.square().sum(1), joined.new_empty(len(tags), count)
    near = _Neighbours(distances.long(), distances, distances.clone())

    def search(part: slice) -> None:
        rows = squared_distances(joined[part], joined, squares).topk(count + 1, largest=False).indices[:, 1:]
        each = torch.stack([(own[rows] - own[part, None]).square().sum(2) for own in sets])
        own, theirs = tags[part, None], tags[rows]
        near.rows[part], near.distances[part] = rows, (each + _LEAST_DISTANCE).log().mean(0).exp()
        near.overlaps[part] = (own & theirs).count_nonzero(2) / (own | theirs).count_nonzero(2)

    in_pieces(search, len(tags), 4 * len(tags) + 8 * count * (tags.shape[1] + COMPONENTS), tags.device)
    return near


def _merged(groups: Tensor, pairs: Tensor, tag: _Tag, most: float) -> Tensor:
    """Join the groups that `pairs` link, except where they would make up a subject and not an occasion.

    Such a group is a large part of the archive, or holds over the share `most` of the photos of its
    members' `tag`.
    """
    joined, (totals, columns) = connected(groups, pairs), tag
    _, codes, inside = (columns * len(groups) + joined).unique(return_inverse=True, return_counts=True)
    shares = inside[codes] / totals
    shares = shares.scatter_reduce(0, joined, shares, "mean", include_self=False)
    sizes = joined.bincount()[joined]
    small = sizes <= min(_LARGEST_GROUP, len(groups) // _FEWEST_GROUPS)
    return joined.where(small & (shares[joined] <= torch.where(sizes > _FEW, most, _MOST_SHARE)), groups)
