"""`hmlc demo`: a photo annotator on drawn landscapes."""

import random

from PIL import Image, ImageDraw

from pcanet_torch import use_backend
from pcanet_torch._core import ranks
from pcanet_torch._core.progress import notice
from pcanet_torch._io.jobs import device_for

from ..annotation import ImageAnnotator
from ..hierarchy.hierarchy import Hierarchy
from . import listing

_SKIES = {"sky/day": (130, 180, 240), "sky/sunset": (240, 140, 70), "sky/night": (20, 20, 60)}
_GROUNDS = {"water/sea": (30, 90, 160), "land/meadow": (70, 150, 60), "land/desert": (220, 190, 120)}
_PICTURES = 90


def demo() -> None:
    """Train on tagged landscapes, then tag new ones, and a picture that is like none of them."""
    rng, hierarchy = random.Random(0), Hierarchy.from_paths([*_SKIES, *_GROUNDS])
    tags = [[rng.choice(list(_SKIES)), rng.choice(list(_GROUNDS))] for _ in range(_PICTURES)]
    pictures = [_landscape(sky, ground, rng) for sky, ground in tags]
    new = {
        "the sea at sunset": _landscape("sky/sunset", "water/sea", rng),
        "a meadow by day": _landscape("sky/day", "land/meadow", rng),
        "a desert at night": _landscape("sky/night", "land/desert", rng),
        "noise, which gets no tag": Image.frombytes("RGB", (96, 64), rng.randbytes(3 * 96 * 64)),
    }
    notice(f"Training on {len(pictures)} drawn landscapes, tagged with their sky and ground")
    # So few pictures are done before the fused kernels would have compiled.
    with ranks.alone(), use_backend("torch"):
        annotator = ImageAnnotator(hierarchy).to(device_for(len(pictures), "photos"))
        scores = annotator.fit(pictures, tags)(list(new.values()))
        answers = listing.Answers("picture", list(new), scores, annotator.decide(scores), hierarchy, {})
    if ranks.rank() == 0:
        listing.print_labels(answers, "table")
        print("\nWith your own photos, tagged in a photo manager: hmlc train photos/ -o tagger.safetensors")
        print("With a table of features: hmlc train table.csv --labels COLUMN -o forest.safetensors")


def _landscape(sky: str, ground: str, rng: random.Random) -> Image.Image:
    """Draw a sky above uneven ground, in speckles of their colours."""
    image, left, right = Image.new("RGB", (96, 64), _SKIES[sky]), rng.randint(20, 44), rng.randint(20, 44)
    pen = ImageDraw.Draw(image)
    pen.polygon([(0, left), (96, right), (96, 64), (0, 64)], _GROUNDS[ground])
    for _ in range(150):
        x, y = rng.randrange(96), rng.randrange(64)
        color = _SKIES[sky] if y < left + (right - left) * x / 96 else _GROUNDS[ground]
        pen.ellipse((x - 5, y - 1, x + 5, y + 1), tuple(value + rng.randint(-15, 15) for value in color))
    return image
