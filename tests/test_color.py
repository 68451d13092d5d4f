import math

import pytest
import torch
from PIL import Image
from torch.fx.experimental.proxy_tensor import make_fx

from pcanet_torch import PCANet, rgb_to_hsy


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_hsy_matches_the_formula_with_an_arc_cosine(dtype):
    pixels = torch.randint(0, 256, (2, 17, 18, 3), generator=torch.Generator().manual_seed(0)).movedim(3, 1)
    pixels[0] //= 64  # greys, and reds on the seam
    r, g, b = pixels.double().unbind(1)
    angle = ((r - g / 2 - b / 2) / (r * r + g * g + b * b - r * g - r * b - g * b).sqrt()).acos() / math.tau
    hue = torch.where(b > g, 1 - angle, angle).nan_to_num()
    saturation, luminance = pixels.amax(1) - pixels.amin(1), 0.2126 * r + 0.7152 * g + 0.0722 * b
    found = rgb_to_hsy(pixels.byte() if dtype == torch.uint8 else pixels / 255)
    torch.testing.assert_close(found, torch.stack([hue, saturation / 255, luminance / 255], 1).float())
    assert rgb_to_hsy(pixels[:0]).shape == (0, 3, 17, 18)


def test_pictures_and_paths_are_named_with_a_way_out():
    with pytest.raises(TypeError, match=r"a PIL image.*pil_to_tensor"):
        rgb_to_hsy(Image.new("RGB", (5, 3)))
    with pytest.raises(TypeError, match=r"leaf\.jpg"):
        rgb_to_hsy("leaf.jpg")


def test_nan_in_any_channel_spoils_the_pixel():
    assert rgb_to_hsy(torch.where(torch.eye(3) > 0, torch.nan, 0.5)[:, :, None]).isnan().all()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "follow",
    [
        torch.jit.trace,
        lambda module, example: make_fx(module)(example),
        lambda module, example: torch.vmap(module),
        lambda module, example: torch.compile(module, fullgraph=True, backend="eager"),
        lambda module, example: torch.export.export(module, (example,)).module(),
    ],
)
def test_tracers_follow_the_preparation_of_images(follow):
    example, images = torch.rand(2, 2, 3, 20, 30, generator=torch.Generator().manual_seed(0))
    prepare = PCANet.preset_transform("lifeclef2015")
    torch.testing.assert_close(follow(prepare, example)(images), prepare(images))
