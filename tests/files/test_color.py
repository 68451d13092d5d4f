import pytest
import torch

from pcanet_torch import rgb_to_hsy, use_backend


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
