import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from plant_cases import drawn, on_card
from scipy import ndimage

from pcanet_torch.plants import frame_leaf
from pcanet_torch.plants.cropping import crop_leaf
from pcanet_torch.plants.segmentation import connected_pieces
from pcanet_torch.plants.shape import SHAPE_FEATURES, shape_features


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


@pytest.mark.parametrize("framed", [frame_leaf, crop_leaf])
@pytest.mark.parametrize("angle", [0, 35, 90, 200])
def test_upright_puts_the_stalk_down(angle, framed):
    image = scan((150, 40, 250, 200))
    ImageDraw.Draw(image).line((200, 200, 200, 290), "darkgreen", 8)
    frame = framed(image.rotate(angle, expand=True, fillcolor="white"), 64, upright=True)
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
    for frame in frame_leaf(strip, 32, upright), crop_leaf(strip, 32, upright):
        assert frame.size == (32, 32) and frame.getextrema() == (0, 255)


def beside_a_label_and_a_ruler(image):
    sheet = Image.new("RGB", (520, 400), "white")
    sheet.paste(image)
    sheet = on_card(sheet, (200, 190, 160))
    pen = ImageDraw.Draw(sheet)
    pen.rectangle((280, 220, 510, 390), (250, 245, 225), "black", 2)
    pen.multiline_text((290, 230), "Herbarium 1987\n" * 6, "black", font_size=20)
    pen.rectangle((20, 300, 250, 340), (215, 185, 70))
    return sheet


def on_a_sheet_on_a_table(image):
    table = Image.new("RGB", (290, 290), (90, 60, 40))
    table.paste(image, (25, 25))
    return table


def far_away(image):
    sheet = Image.new("RGB", (900, 600), "white")
    sheet.paste(image, (600, 40))
    return sheet


@pytest.mark.parametrize(
    "change",
    [
        lambda image: image.rotate(117, Image.Resampling.BICUBIC, True, fillcolor="white"),
        lambda image: image.point(lambda value: value // 2),
        on_card,
        lambda image: on_card(image, (220, 90, 90), 0.5),
        lambda image: on_card(image, (170, 215, 160)),
        beside_a_label_and_a_ruler,
        on_a_sheet_on_a_table,
        far_away,
    ],
)
def test_a_leaf_is_framed_alike_however_it_was_photographed(change):
    image = drawn("Acer rubrum")
    plain, changed = (np.asarray(frame_leaf(each, 96, True), float) for each in (image, change(image)))
    other = np.asarray(frame_leaf(drawn("Acer rubrum", 1), 96, True), float)
    assert abs(changed - plain).mean() < 5 < abs(other - plain).mean()
    assert changed[0].min() == 255


def test_black_and_white_silhouettes_are_one_picture():
    dark, light = (
        scan((50, 50, 300, 200), (400, 300), *colors) for colors in (("white", "black"), ("black", "white"))
    )
    assert abs(np.asarray(frame_leaf(dark, 64), float) - np.asarray(frame_leaf(light, 64))).mean() < 2


def test_pieces_are_those_of_scipy():
    masks = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(3, 128, 128)), (0, 2, 2)) > 0.02
    for mask, ours in zip(
        masks, connected_pieces(torch.from_numpy(masks)[:, None])[:, 0].numpy(), strict=True
    ):
        theirs, count = ndimage.label(mask, np.ones((3, 3)))
        assert len(set(zip(ours.flat, theirs.flat, strict=True))) == len(np.unique(ours)) == count + 1


def test_shape_features_tell_a_toothed_margin_but_not_a_mirror_image():
    y, x = np.mgrid[-1:1:224j, -1:1:224j]
    radius, angle = np.hypot(1.6 * x - 0.2 * y * y, y), np.arctan2(y, x)
    smooth, toothed = (((0.9 + depth * np.sin(40 * angle) - radius) * 100).clip(0, 1) for depth in (0, 0.02))
    covers = torch.tensor(np.stack([toothed, toothed[:, ::-1], smooth, 0 * smooth]), dtype=torch.float32)
    features = shape_features(covers[:, None])
    assert features.shape == (4, SHAPE_FEATURES) and features.isfinite().all()
    assert 5 * (features[0] - features[1]).norm() < (features[0] - features[2]).norm()
