"""Drawn leaves, and a recipe small enough to train on them in a moment."""

from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw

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


def drawn(species, variant=0):
    """A larger leaf with a stalk, on white. No two variants have the same outline."""
    generator, turn = np.random.default_rng([LOBES[species], variant]), np.linspace(0, 2 * np.pi, 200)
    wobble = sum(generator.normal(0, 0.03) * np.cos(n * turn + generator.uniform(0, 7)) for n in range(2, 9))
    radius = 55 * (1 + 0.3 * np.cos(LOBES[species] * turn) + wobble)
    image = Image.new("RGB", (240, 240), "white")
    pen = ImageDraw.Draw(image)
    pen.line((120, 110, 120, 222), (90, 110, 40), 3)
    pen.polygon(
        list(zip(120 + radius * np.sin(turn), 105 - radius * np.cos(turn), strict=True)), (50, 110, 40)
    )
    return image


def on_card(image, color=(110, 140, 210), light=1.0):
    """Put a leaf from white onto coloured card, in a light that falls off to one side and the corners."""
    pixels = np.asarray(image, float)
    cover = ((255 - pixels.min(2, keepdims=True)) / 200).clip(0, 1)
    y, x = np.mgrid[-1 : 1 : image.height * 1j, -1 : 1 : image.width * 1j]
    shading = light * (0.8 + 0.2 * x) * (1 - 0.1 * (x * x + y * y))
    return Image.fromarray(
        ((pixels + (1 - cover) * (np.array(color) - 255)) * shading[..., None]).clip(0, 255).astype(np.uint8)
    )


def clutter(seed, tint=(1, 1, 1)):
    """A picture with no plain background."""
    pixels = np.random.default_rng(seed).integers(0, 256, (8, 10, 3)) * tint
    return Image.fromarray(pixels.astype(np.uint8)).resize((80, 64), Image.Resampling.BICUBIC)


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
