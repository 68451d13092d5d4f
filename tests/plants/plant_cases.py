"""Drawn leaves, and a recipe small enough to train on them in a moment."""

from dataclasses import replace

import numpy as np
from PIL import Image

from pcanet_torch.plants import Photo
from pcanet_torch.plants.recipes import RECIPES, View

LOBES = {"Acer rubrum": 5, "Acer mono": 3, "Salix alba": 2}
SMALL = replace(
    RECIPES["default"],
    views=(
        View(32, "grey", (3, 5), 5, (16, 16), 0.5, False, 1),
        View(16, "opponent", (3, 4), 3, (8, 8), 0, False, 3),
    ),
)


def leaf(species, variant=0, organ="Leaf", size=(60, 80)):
    """An (H, W, 3) picture of a lobed shape on white: green for a leaf, and striped red for a flower."""
    rows, columns = np.indices(size)
    place = (columns - size[1] / 2 - variant % 3) + 1j * (rows - size[0] / 2)
    outline = (15 + variant % 4) * (1 + 0.4 * np.cos(LOBES[species] * (np.angle(place) + 0.03 * variant)))
    color = [40, 130, 50] if organ == "Leaf" else np.array([200, 30, 90]) * (rows % 6 < 3)[..., None]
    return np.where((abs(place) < outline)[..., None], color, 255).astype(np.uint8)


def photos(variants=range(6), organs=("Leaf",)):
    return [Photo(leaf(s, v, organ), s, organ=organ) for organ in organs for s in LOBES for v in variants]


def write_folders(folder, variants=range(5)):
    for species in LOBES:
        (folder / species).mkdir(parents=True)
        for variant in variants:
            Image.fromarray(leaf(species, variant)).save(folder / species / f"{variant}.png")
    return folder


def write_lifeclef(folder, variants=range(4), labelled=True):
    folder.mkdir(parents=True)
    for number, species in enumerate(LOBES):
        taxon = f"<ClassId>{700 + number}</ClassId><Species>{species}</Species>" * labelled
        for organ in "Leaf", "Flower":
            for variant in variants:
                stem = folder / f"{number}{organ}{variant}"
                Image.fromarray(leaf(species, variant, organ)).save(f"{stem}.JPG", quality=95)
                stem.with_suffix(".xml").write_text(
                    f'<?xml version="1.0" encoding="UTF-8"?>\n<Image>\n<ObservationId>{number}0{variant}'
                    f"</ObservationId>\n<Content>{organ}</Content>\n{taxon}<Author>Zoé</Author></Image>",
                    encoding="utf-8",
                )
    return folder
