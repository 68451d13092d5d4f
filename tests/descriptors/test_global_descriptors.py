import colorsys

import numpy as np
import pytest
import torch
from PIL import Image

from hmlc.descriptors import GIST, LBP, HSVHistogram, RGBHistogram
from hmlc.descriptors.gist import gabor_energies
from hmlc.descriptors.histograms import pixel_shares
from hmlc.descriptors.photo_batch import planar, rounded_to_bytes
from pcanet_torch._io.images import load_image


def test_rgb_histogram_matches_numpy(crops, device):
    ours = RGBHistogram().to(device)(crops).cpu()
    for photo, row in zip(crops, ours, strict=True):
        counts = np.histogramdd(photo.flatten(1).T.numpy(), bins=8, range=[(0, 256)] * 3)[0]
        np.testing.assert_allclose(row, counts.ravel() / counts.sum(), rtol=1e-6)


@pytest.mark.parametrize("grid", [(1, 1), (3, 2), (5, 7)])
@pytest.mark.parametrize(("code", "bins"), [("rgb", [5] * 3), ("hsv", [64, 3, 51]), ("lbp", [59])])
def test_the_histogram_twin_matches_its_definition(scenes, code, bins, grid):
    noise = torch.randint(
        256, scenes[:1].shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0)
    )
    for photos in torch.cat([scenes, noise]), noise[..., :2, :3], scenes[:1].reshape(1, 3, 8, -1):
        args = photos, code, bins, *grid
        assert torch.equal(pixel_shares(*args), pixel_shares.__wrapped__(*args))


def test_hsv_histogram_matches_colorsys(crops):
    colors = np.array([colorsys.rgb_to_hsv(*pixel) for pixel in (crops[1].flatten(1).T.numpy() / 255)])
    counts = np.histogramdd((colors + 1e-9).clip(0, 1), (16, 6, 6), [(0, 1)] * 3)[0]
    np.testing.assert_allclose(HSVHistogram(grid=1)(crops[1:2])[0], counts.ravel() / counts.sum(), rtol=1e-6)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_the_input_twins_match_their_definitions(layout):
    images = torch.rand(5, 3, 301, 403, generator=torch.Generator().manual_seed(0)) * 1.2 - 0.1
    images[0, 2, 300, 402], images[2, 0, 0, 0], images[3, 1, 7, 7] = torch.nan, 1.6, -torch.inf
    images = images.contiguous(memory_format=layout)
    (pixels, invalid), expected = rounded_to_bytes(images), rounded_to_bytes.__wrapped__(images)
    assert torch.equal(pixels, expected[0]) and pixels.is_contiguous() and expected[0].is_contiguous()
    assert invalid.tolist() == expected[1].tolist() == [True, False, True, True, False]
    assert torch.equal(planar(pixels.contiguous(memory_format=layout)), pixels)


@pytest.mark.parametrize("size", [8, 16, 20, 48, 96, 128])
def test_the_gabor_twin_matches_its_definition(size):
    generator = torch.Generator().manual_seed(size)
    spectra = torch.randn(3, size, size, dtype=torch.complex64, generator=generator)
    bank = torch.rand(5, size, size, generator=generator)
    expected = gabor_energies.__wrapped__(spectra, bank)
    torch.testing.assert_close(gabor_energies(spectra, bank), expected, rtol=1e-5, atol=0)


def test_regions_come_row_by_row():
    photo = torch.zeros(1, 3, 4, 6, dtype=torch.uint8)
    photo[..., :2, 4:] = 255
    white = RGBHistogram(bins=2, grid=(2, 3))(photo).view(6, 8)[:, 7]
    assert white.tolist() == [0, 0, 1, 0, 0, 0]


def test_lbp_matches_scikit_image(scenes, device):
    feature = pytest.importorskip("skimage.feature")
    photo = scenes[0, :, :212]
    gray = np.asarray(Image.fromarray(photo.permute(1, 2, 0).numpy()).convert("L"))
    codes = feature.local_binary_pattern(gray, 8, 1, "nri_uniform").astype(int)
    regions = codes.reshape(4, 53, 4, 80).swapaxes(1, 2).reshape(16, -1)
    theirs = np.concatenate([np.bincount(region, minlength=59) for region in regions])
    ours = LBP().to(device)(photo[None])[0].cpu().numpy() * 53 * 80
    np.testing.assert_array_equal(ours.round(), theirs)


def test_lbp_of_a_flat_photo_is_all_ties():
    inner = LBP()(torch.full((1, 1, 40, 40), 77, dtype=torch.uint8)).view(4, 4, 59)[1:3, 1:3]
    assert (inner[..., 57] == 1).all()


def test_gist_matches_the_program_of_lear(shared_data, device):
    ours = GIST(96).to(device)(load_image(shared_data / "gist/scene.ppm")[None])[0].cpu()
    np.testing.assert_allclose(ours, np.loadtxt(shared_data / "gist/scene.gist.txt"), atol=1e-4)


def test_gist_answers_to_the_direction_of_stripes():
    stripes = (torch.arange(64) // 2 % 2).float().expand(1, 1, 64, 64)
    upright, lying = (GIST(64)(photo).view(3, 20, 16).mean((0, 2)) for photo in (stripes, stripes.mT))
    assert (upright.argmax(), lying.argmax()) == (0, 4)
