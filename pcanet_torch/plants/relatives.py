"""Guessing which photos show one plant, where the data does not say.

Shots that one camera took within moments are taken for one plant. Beyond that, the backgrounds tell, since
photos of one plant share theirs and the plants of one species need not.
"""

import os
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import pairwise

import torch
from PIL import ExifTags
from torch import Tensor

from .._core.progress import notice
from .._io.images import open_header
from .folds import merged, rows_by
from .photos import Photo, path_of

_PAUSE = timedelta(minutes=2)  # between two shots of one plant, at most
_LEAST_PHOTOS = 60  # among fewer, backgrounds could go with the species by chance
_SAMPLE = 500  # photos that are compared at once
# Distances between backgrounds, as shares of those between species. To the most alike photo it is 0.3 to
# 0.6 in ImageCLEF, even at two photos a plant, and 0.68 or more in the Oxford, Swedish and Kew sets.
_REPEATED_PLANTS = 0.63
_FEW_PLANTS = 0.8  # to any photo of the species: 0.5 to 0.75 in ImageCLEF, and over 0.9 in the others


def with_bursts(groups: list[int], photos: Sequence[Photo]) -> list[int]:
    """Join the `groups` of photos that one camera took in a burst, unless that is all of a species."""
    pairs = []
    for rows in rows_by(photo.species for photo in photos).values():
        shots = sorted((*shot, n) for n, row in enumerate(rows) if (shot := _shot(photos[row])))
        close = [(a[2], b[2]) for a, b in pairwise(shots) if a[0] == b[0] and b[1] - a[1] <= _PAUSE]
        if len(set(merged([groups[row] for row in rows], close))) > 1:
            pairs += [(rows[a], rows[b]) for a, b in close]
    return merged(groups, pairs)


def _shot(photo: Photo) -> tuple[str, datetime] | None:
    """Return the camera and the time of a photo, if its EXIF has them."""
    if not os.path.isfile(path_of(photo)):
        return None
    try:
        with open(path_of(photo), "rb") as file:
            exif = open_header(file).getexif()
            taken = exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal]
            return str(exif.get(ExifTags.Base.Model)), datetime.strptime(taken[:19], "%Y:%m:%d %H:%M:%S")
    except Exception:  # no EXIF, or one of the many ways in which it can be broken
        return None


def with_lookalikes(
    groups: list[int], vectors: Tensor, thumbnails: Tensor, truth: Tensor, found: Tensor
) -> tuple[list[int], bool]:
    """Return `groups` joined by their `vectors`' likeness if plants seem repeated, and whether into halves.

    Where each photo's most alike one shares its background, the two are joined. Where a whole species does,
    it may be a single plant, and its two most different halves are the nearest thing to a new one.
    """
    if len(groups) < _LEAST_PHOTOS:
        return groups, False
    colors, plants = _backgrounds(thumbnails), truth.new_tensor(groups)
    some = slice(None, None, 1 + len(groups) // _SAMPLE)
    others = (truth[:, None] != truth[some]) & (found[:, None] == found[some])
    between = _apart(colors, colors[some]).where(others, torch.nan).nanmedian(1).values
    cells = rows_by((2 * truth + found).tolist()).values()  # lifted leaves and other photos go apart
    batches = [rows[start : start + _SAMPLE] for rows in cells for start in range(0, len(rows), _SAMPLE)]
    usual, nearest = between.new_zeros(2, len(groups))
    partners = torch.zeros_like(truth)
    for rows in batches:
        backgrounds = _apart(colors[rows], colors[rows]).where(plants[rows, None] != plants[rows], torch.nan)
        looks = torch.cdist(vectors[rows], vectors[rows]).where(backgrounds > 0, torch.inf)
        usual[rows] = backgrounds.nanmedian(1).values
        nearest[rows] = backgrounds.gather(1, looks.argmin(1, keepdim=True))[:, 0]
        partners[rows] = truth.new_tensor(rows)[(looks * backgrounds.nan_to_num(1).sqrt()).argmin(1)]

    if not (nearest / between).nanmedian() < _REPEATED_PLANTS:
        return groups, False
    if not (usual / between).nanmedian() < _FEW_PLANTS:
        notice("Plants seem to be photographed several times: each photo is held out with its most alike one")
        return merged(groups, enumerate(partners.tolist())), False
    notice("Each species seems to be a few plants photographed many times: it is held out in unlike halves")
    sides = torch.zeros_like(truth)
    for rows in batches:
        sides[rows] = sides.new_tensor(_two_clusters(vectors[rows].cpu()))
    return (2 * truth + sides[plants]).tolist(), True


def _backgrounds(thumbnails: Tensor) -> Tensor:
    """Return the quartiles of photos' borders in brightness, which counts least, and in two hues."""
    edges = thumbnails[:, :, [0, -1]].flatten(2), thumbnails[:, :, 1:-1, [0, -1]].flatten(2)
    red, green, blue = torch.cat(edges, 2).float().unbind(1)
    channels = torch.stack([(red + green + blue) / 12, red - green, (red + green) / 2 - blue], 1)
    return channels.quantile(channels.new_tensor([0.25, 0.5, 0.75]), 2).transpose(0, 1).flatten(1)


def _apart(colors: Tensor, others: Tensor) -> Tensor:
    return torch.cdist(colors, others) + 0.5  # so that a difference of rounding is as good as none


def _two_clusters(vectors: Tensor) -> list[int]:
    """Return 0 or 1 for each vector, by Ward's method."""
    from scipy.cluster.hierarchy import fcluster, ward

    return (
        (fcluster(ward(torch.pdist(vectors).numpy()), 2, "maxclust") - 1).tolist()
        if len(vectors) > 1
        else [0]
    )
