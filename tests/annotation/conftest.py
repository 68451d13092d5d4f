import numpy as np
import pytest
from annotator_cases import small
from PIL import Image

from hmlc import Hierarchy
from hmlc.annotation import read_photos

COLORS = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200)}


def draw(color, pattern, seed, size=(36, 48)):
    """A noisy picture of one colour, plain or in stripes."""
    pixels = np.random.default_rng(seed).normal(COLORS[color], 12, (*size, 3))
    if pattern == "striped":
        pixels *= 0.5 + 0.5 * (np.arange(size[1]) // 3 % 2)[:, None]
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


@pytest.fixture(scope="session")
def hierarchy():
    paths = ["color/warm/red", "color/cool/green", "color/cool/blue", "pattern/plain", "pattern/striped"]
    return Hierarchy.from_paths([*paths, "pattern/dotted"])


@pytest.fixture(scope="session")
def album(tmp_path_factory):
    """A folder of 60 pictures of three sizes, with train.csv (48 of them) and test.csv."""
    folder, rows = tmp_path_factory.mktemp("album"), []
    for n in range(60):
        color, pattern = list(COLORS)[n % 3], ("plain", "striped")[n % 2]
        draw(color, pattern, n, [(36, 48), (48, 36), (40, 40)][n % 5 % 3]).save(folder / f"{n}.png")
        rows.append(f"{n}.png,{color}@{pattern}\n")
    for name, part in ("train", rows[:48]), ("test", rows[48:]):
        (folder / f"{name}.csv").write_text("".join(["image,labels\n", *part]))
    return folder


@pytest.fixture(scope="session")
def train(album, hierarchy):
    return read_photos(album / "train.csv", hierarchy)


@pytest.fixture(scope="session")
def held_out(album, hierarchy):
    return read_photos(album / "test.csv", hierarchy)


@pytest.fixture(scope="session")
def fitted(hierarchy, train):
    return small(hierarchy).fit(train.paths, train.Y)
