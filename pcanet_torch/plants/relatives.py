"""Guessing which photos show one plant, where the data does not say.

The photos of one subfolder, and shots that one camera took within moments, are taken for one plant. Beyond
that the backgrounds tell, since photos of one plant share theirs and the plants of one species need not.
"""

import os
import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from PIL import ExifTags
from torch import Tensor

from .._core.progress import notice
from .._io.images import open_header
from .folds import merged, rows_by
from .photos import Photo, name_key, path_of

_PAUSE = timedelta(minutes=2)  # between two shots of one plant, at most
_LEAST_PHOTOS = 30  # among fewer, backgrounds could go with the species by chance
_SAMPLE = 500  # photos that are compared at once
# Ranks of the distance between two backgrounds, among those to other species: a half if they are unrelated.
_SHARED = 0.25  # to the most alike photo: 0.1 to 0.35 in ImageCLEF, over 0.26 in the Oxford and Swedish sets
_FEW = 1 / 3  # of a few plants, half-way from that to the rank of any photo: over 0.35 in those two sets
_OTHER_PLANT = 0.3
_OTHER_IN_FIELD = 0.45  # where plants are few, since one's own backgrounds vary more there
_LEAST_SEVERAL = 0.4  # the share of species that must seem to be several plants, for a figure on new ones


def with_bursts(groups: list[int], photos: Sequence[Photo]) -> list[int]:
    """Join the `groups` of one subfolder's or one burst's photos, unless that joins all of a species."""
    pairs, folders = [], _plant_folders(photos)
    for rows in rows_by(photo.species for photo in photos).values():
        by_folder = rows_by(folders[row] or row for row in rows)
        filed = [pair for some in by_folder.values() for pair in pairwise(some)]
        shots = sorted((*shot, n) for n, row in enumerate(rows) if (shot := _shot(photos[row])))
        close = [(a[2], b[2]) for a, b in pairwise(shots) if a[0] == b[0] and b[1] - a[1] <= _PAUSE]
        kept = list[tuple[int, int]]()
        for links in filed, close:
            if len(set(merged([groups[row] for row in rows], kept + links))) > 1:
                kept += links
        pairs += [(rows[a], rows[b]) for a, b in kept]
    if pairs:
        notice("The photos of one subfolder, or of one camera's burst, are taken for one plant")
    return merged(groups, pairs)


def _plant_folders(photos: Sequence[Photo]) -> list[Path | None]:
    """Return each photo's folder if that lies inside its species' folder and could be one plant's.

    A name that several species use, such as "leaves" or "underside", is no plant's unless it has a digit.
    """
    folders = [Path(path_of(photo)).parent for photo in photos]
    plants: list[Path | None] = [None] * len(photos)
    for name, rows in rows_by(folder.name.lower() for folder in folders).items():
        if re.search(r"\d", name) or len({photos[row].species for row in rows}) == 1:
            for row in rows:
                if name_key(photos[row].species) in map(name_key, folders[row].parts[:-1]):
                    plants[row] = folders[row]
    return plants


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
    groups: list[int], vectors: Tensor, thumbnails: Tensor, labels: list[int], found: Tensor
) -> tuple[list[int], bool]:
    """Return `groups` joined into likely plants, and whether most species seem to be a single one.

    Nothing is joined unless photos that are alike by their `vectors` share backgrounds. Each species is then
    split by its looks for as long as the two parts' backgrounds differ. One that does not split is a single
    plant, and its two most different halves are the nearest thing to a new one.
    """
    colors = _backgrounds(thumbnails.cpu())
    cut_out = (colors[:, 1] == colors[:, 1].median(0).values).all(1).float().mean() > 0.9
    if len(groups) < _LEAST_PHOTOS or cut_out:
        return groups, False
    from scipy.cluster.hierarchy import to_tree, ward

    colors, vectors, kinds = colors.flatten(1), vectors.cpu(), found.cpu().long()
    truth, known = kinds.new_tensor(labels), kinds.new_tensor(groups)
    some = slice(None, None, 1 + len(groups) // _SAMPLE)
    cells = rows_by((2 * truth + kinds).tolist()).values()  # lifted leaves and other photos go apart
    nearest, usual, trees = [], [], []
    for rows in (cell[start : start + _SAMPLE] for cell in cells for start in range(0, len(cell), _SAMPLE)):
        others = (truth[some] != truth[rows[0]]) & (kinds[some] == kinds[rows[0]])
        apart = known[rows, None] != known[rows]
        if not apart.any() or not others.any():
            continue
        ranks, looks = _ranks(colors[rows], colors[some][others]), _distances(vectors[rows], vectors[rows])
        nearest += ranks.gather(1, looks.where(apart, torch.inf).argmin(1, keepdim=True))[:, 0].tolist()
        usual += ranks.where(apart, torch.nan).nanmean(1).tolist()
        trees.append((rows, ranks, to_tree(ward(looks[torch.ones_like(apart).triu(1)].numpy()))))
    if len(nearest) < _LEAST_PHOTOS:
        return groups, False
    few = fmean(nearest + usual) < _FEW
    if not few and fmean(nearest) > _SHARED:
        return groups, False

    notice("Plants seem to be photographed several times: like photos are held out together")
    plants, several = known.clone(), []
    for rows, ranks, tree in trees:
        parts = _split(tree, ranks, _OTHER_IN_FIELD if few and not kinds[rows[0]] else _OTHER_PLANT)
        several.append(len(parts) > 1)
        for part in parts if several[-1] else (tree.left.pre_order(), tree.right.pre_order()):
            plants[[rows[n] for n in part]] = rows[part[0]]
    return plants[known].tolist(), few and fmean(several) < _LEAST_SEVERAL


def _split(tree: Any, ranks: Tensor, least: float) -> list[list[int]]:
    """Return the photos of each branch of a cluster tree whose two sides' mean rank is under `least`."""
    if tree.is_leaf() or ranks[tree.left.pre_order()][:, tree.right.pre_order()].mean() < least:
        return [tree.pre_order()]
    return _split(tree.left, ranks, least) + _split(tree.right, ranks, least)


def _ranks(colors: Tensor, others: Tensor) -> Tensor:
    """Return for each pair of `colors` the share of `others` that are nearer, with ties counted half."""
    within, between = _distances(colors, colors), _distances(colors, others).sort(1).values
    nearer = [torch.searchsorted(between, within, right=right) for right in (False, True)]
    ranks = (nearer[0] + nearer[1] + 1) / (2 * len(others) + 2)
    return (ranks + ranks.T) / 2


def _distances(rows: Tensor, others: Tensor) -> Tensor:
    """Return distances that are exactly equal between equal rows."""
    return torch.cdist(rows, others, compute_mode="donot_use_mm_for_euclid_dist")


def _backgrounds(thumbnails: Tensor) -> Tensor:
    """Return the `(N, 3, 3)` quartiles of borders in brightness, which counts least, and in two hues."""
    edges = thumbnails[:, :, [0, -1]].flatten(2), thumbnails[:, :, 1:-1, [0, -1]].flatten(2)
    red, green, blue = torch.cat(edges, 2).float().unbind(1)
    channels = torch.stack([(red + green + blue) / 12, red - green, (red + green) / 2 - blue], 1)
    return channels.quantile(channels.new_tensor([0.25, 0.5, 0.75]), 2).transpose(0, 1)
