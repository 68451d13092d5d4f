import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from pcanet_torch import PCANet, rgb_to_hsy, use_backend


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32, torch.float16])
def test_the_twin_matches_the_definition(dtype):
    generator = torch.Generator().manual_seed(0)
    images = torch.randint(0, 256, (5, 173, 181, 3), dtype=torch.uint8, generator=generator).movedim(3, 1)
    images[0] //= 64  # greys, and reds on the seam
    images = images if dtype == torch.uint8 else (images / 255).to(dtype)
    with use_backend("torch"):
        expected = rgb_to_hsy(images)
    found = rgb_to_hsy(images)
    torch.testing.assert_close(found, expected, atol=3e-7, rtol=0)
    assert torch.equal(rgb_to_hsy(images[3, :, :7, :5]), found[3, :, :7, :5])
    assert rgb_to_hsy(images[:0]).shape == (0, 3, 173, 181)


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
    with use_backend("torch"):
        expected = prepare(images)
    torch.testing.assert_close(follow(prepare, example)(images), expected)
