import colorsys

import numpy as np
import pytest
import torch
from PIL import Image

from hmlc.descriptors import GIST, LBP, HSVHistogram, RGBHistogram
from hmlc.descriptors.gist import gabor_energies
from pcanet_torch._io.images import load_image


@pytest.mark.parametrize("bins", [5, 8, 64])
def test_rgb_histogram_matches_numpy(crops, bins, device):
    ours = RGBHistogram(bins).to(device)(crops).cpu()
    for photo, row in zip(crops, ours, strict=True):
        counts = np.histogramdd(photo.flatten(1).T.numpy(), bins=bins, range=[(0, 256)] * 3)[0]
        np.testing.assert_allclose(row, counts.ravel() / counts.sum(), rtol=1e-6)


@pytest.mark.parametrize("bins", [(16, 6, 6), (64, 3, 51)])
def test_hsv_histogram_matches_colorsys(crops, bins, device):
    noise = torch.randint(256, crops[:1].shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    for photo in crops[1], noise[0], noise[0] // 64 * 85:  # the last has greys, and colours on edges
        colors = np.array([colorsys.rgb_to_hsv(*pixel) for pixel in (photo.flatten(1).T.numpy() / 255)])
        counts = np.histogramdd((colors + 1e-9).clip(0, 1), bins, [(0, 1)] * 3)[0]
        ours = HSVHistogram(bins, grid=1).to(device)(photo[None])[0].cpu()
        np.testing.assert_allclose(ours, counts.ravel() / counts.sum(), rtol=1e-6)


@pytest.mark.cpu_kernels
@pytest.mark.parametrize("size", [8, 16, 20, 24, 96, 128])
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
