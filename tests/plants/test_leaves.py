import numpy as np
import pytest
from PIL import Image, ImageDraw

from pcanet_torch.plants import frame_leaf


def scan(box, size=(400, 300), paper="white", ink="darkgreen"):
    image = Image.new("RGB", size, paper)
    ImageDraw.Draw(image).ellipse(box, ink)
    return image


def extent(frame):
    pixels = np.asarray(frame.convert("L"), int)
    mask = abs(pixels - pixels[0, 0]) > 60
    return mask.any(1).sum(), mask.any(0).sum()


@pytest.mark.parametrize("colors", [("white", "darkgreen"), ("black", "white")])
@pytest.mark.parametrize("box", [(20, 30, 220, 130), (250, 200, 350, 250)])
def test_a_leaf_fills_the_frame_with_its_aspect_kept(box, colors):
    image = scan(box, (400, 300), *colors)
    ImageDraw.Draw(image).ellipse((380, 10, 385, 15), colors[1])  # dust
    rows, columns = extent(frame_leaf(image, 64))
    assert 55 <= columns <= 62
    assert columns / rows == pytest.approx(2, abs=0.15)


def test_a_small_leaf_is_decoded_at_the_size_that_it_needs(tmp_path):
    image = scan((500, 500, 600, 560), (1200, 1200))
    for column in range(530, 570, 4):
        ImageDraw.Draw(image).line((column, 515, column, 545), "white", 2)
    image.save(tmp_path / "a.jpg", quality=95)
    assert np.asarray(frame_leaf(tmp_path / "a.jpg", 128).convert("L"))[64, 50:78].std() > 40


@pytest.mark.parametrize("angle", [0, 35, 90, 200])
def test_upright_puts_the_stalk_down(angle):
    image = scan((150, 40, 250, 200))
    ImageDraw.Draw(image).line((200, 200, 200, 290), "darkgreen", 8)
    frame = frame_leaf(image.rotate(angle, expand=True, fillcolor="white"), 64, upright=True)
    mask = np.asarray(frame.convert("L")) < 128
    assert mask.any(1).sum() > 2 * mask.any(0).sum()
    assert mask[:32].sum() > 2 * mask[32:].sum()


@pytest.mark.parametrize("upright", [False, True])
def test_cluttered_and_blank_pictures_are_only_resized(upright):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8))
    for image in noise.resize((100, 80)), Image.new("RGB", (50, 1), "white"), Image.new("L", (1, 1)):
        assert frame_leaf(image, 64, upright).tobytes() == image.resize((64, 64), 2).tobytes()


@pytest.mark.parametrize("upright", [False, True])
@pytest.mark.parametrize("rows", [1, 30])
def test_a_long_strip_is_never_padded_to_a_square_at_full_size(rows, upright):
    strip = Image.new("L", (1_000_000, rows), 255)
    strip.paste(0, (450_000, 0, 550_000, rows))
    frame = frame_leaf(strip, 32, upright)
    assert frame.size == (32, 32) and frame.getextrema() == (0, 255)
