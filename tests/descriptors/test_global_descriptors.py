import numpy as np
import pytest
import torch
from PIL import Image

from hmlc.descriptors import GIST, LBP, RGBHistogram
from hmlc.descriptors.histograms import color_counts
from pcanet_torch.images import load_image


def test_rgb_histogram_matches_numpy(crops, device):
    ours = RGBHistogram().to(device)(crops).cpu()
    for photo, row in zip(crops, ours, strict=True):
        counts = np.histogramdd(photo.flatten(1).T.numpy(), bins=8, range=[(0, 256)] * 3)[0]
        np.testing.assert_allclose(row, counts.ravel() / counts.sum(), rtol=1e-6)


@pytest.mark.parametrize(("bins", "grid"), [(8, [1, 1]), (3, [3, 2]), (5, [1, 7])])
def test_the_colour_twin_matches_its_definition(scenes, bins, grid):
    photos = torch.cat([scenes, scenes.flip(2), scenes[:1]])
    assert torch.equal(color_counts(photos, bins, grid), color_counts.__wrapped__(photos, bins, grid))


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
