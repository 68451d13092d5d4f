"""`pcanet demo`: a plant identifier on drawn leaves."""

import math
import random

from PIL import Image, ImageDraw

from .._core.backend import use_backend
from .._core.progress import notice
from .._io.jobs import device_for
from ..plants import Photo, PlantIdentifier
from .listing import print_answers

# Each outline's width, its number of lobes, and their depth.
_SPECIES = {
    "Salix alba": (0.2, 0, 0.0),
    "Fagus sylvatica": (0.65, 0, 0.0),
    "Quercus robur": (0.55, 11, 0.16),
    "Acer campestre": (1.0, 5, 0.3),
}
_CARDS = "lightblue", "pink", "khaki", "lavender"
_LEAVES_EACH = 8


def demo() -> None:
    """Train on leaves on white paper, then decide on turned leaves on coloured card, and on other things."""
    rng = random.Random(0)
    training = [Photo(_leaf(name, rng), name) for name in _SPECIES for _ in range(_LEAVES_EACH)]
    new = {
        f"{name}, turned, on {card} card": _leaf(name, rng, card, rng.uniform(40, 320))
        for name, card in zip(_SPECIES, _CARDS, strict=True)
    }
    new["a blank page"], new["a note"] = Image.new("RGB", (240, 240), "white"), _note()
    notice(f"Training on {len(training)} drawn leaves of {len(_SPECIES)} species, on white paper")
    with use_backend("torch"):  # so few pictures are done before the fused kernels would have compiled
        plants = PlantIdentifier().to(device_for(len(training), "photos")).fit(training)
        decisions = plants.decide(list(new.values()))
    print_answers("picture", list(new), decisions, "table", decided=True)
    print("\nWith your own photos, a folder for each species: pcanet train photos/ -o plants.safetensors")


def _leaf(species: str, rng: random.Random, paper: str = "white", degrees: float = 0) -> Image.Image:
    """Draw a leaf with a stalk. No two have the same proportions or shade."""
    width, lobes, depth = _SPECIES[species]
    width, depth = width * rng.uniform(0.85, 1.15), depth * rng.uniform(0.8, 1.2)
    bends = [(rng.gauss(0, 0.025), rng.uniform(0, math.tau)) for _ in range(4)]
    outline = []
    for step in range(240):
        angle = math.tau * step / 240
        wobble = sum(size * math.cos(n * angle + phase) for n, (size, phase) in enumerate(bends, 2))
        radius = 62 * (1 + depth * math.cos(lobes * angle) + wobble)
        outline.append((120 + width * radius * math.sin(angle), 115 - radius * math.cos(angle)))
    image = Image.new("RGB", (240, 240), paper)
    pen = ImageDraw.Draw(image)
    pen.polygon(outline, (rng.randrange(40, 70), rng.randrange(100, 130), 45))
    pen.line((120, 70, 120, 210), (110, 135, 60), 3)
    return image.rotate(degrees, Image.Resampling.BICUBIC, fillcolor=paper)


def _note() -> Image.Image:
    image = Image.new("RGB", (240, 240), "white")
    ImageDraw.Draw(image).text((30, 60), "Found by the\nnorth gate,\n3 May", "black", font_size=28)
    return image
