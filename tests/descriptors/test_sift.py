import colorsys
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from hmlc.descriptors import SIFT, DenseGrid, HarrisLaplace
from hmlc.descriptors.color_planes import plane
from hmlc.descriptors.photo_batch import PhotoBatch
from hmlc.descriptors.sift import COLORS, _cell_weights, angle_histograms
from hmlc.descriptors.smoothing import blur, differences, separable_filter


@settings(max_examples=6)
@given(st.integers(1, 40), st.integers(1, 50), st.floats(1.5, 6.3), st.booleans(), st.integers(0, 99))
def test_histogram_twins_match_the_definition(backend, rows, columns, width, hues, seed):
    generator = torch.Generator().manual_seed(seed)
    lengths, turns = torch.rand(2, 2, rows, columns, generator=generator)
    angles = (turns * 2.2 - 1.1).clamp(-1, 1) * math.pi
    points = torch.stack([torch.randint(n, (3,), generator=generator) for n in (2, rows, columns)], 1)
    points = torch.cat([points, torch.tensor([[1, 0, 0], [1, 0, columns // 2], [1, 0, columns - 1]])])
    weights = _cell_weights(*((1, 2.5 * width) if hues else (4, width)), lengths.device)
    tensors, options = (lengths, angles, points, weights), (37, 1.0, 255.0) if hues else (8, 0.2, 512.0)
    expected = angle_histograms.__wrapped__(*tensors, *options)
    found = angle_histograms(*(tensor.to(backend) for tensor in tensors), *options).cpu()
    assert (found.int() - expected).abs().max() <= 1
    assert (found != expected).float().mean() < 0.01


@pytest.mark.parametrize("shape", [(2, 19, 37), (1, 1, 1), (3, 2, 300), (2, 15, 64)])
def test_blur_matches_scipy(backend, shape):
    from scipy.ndimage import gaussian_filter

    planes = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    expected = gaussian_filter(planes.numpy(), 2.0, mode="nearest", truncate=3, axes=(1, 2))
    torch.testing.assert_close(blur(planes.to(backend), 2.0).cpu(), torch.from_numpy(expected))


def test_kernels_are_registered_operators(device):
    planes, points = torch.rand(2, 9, 9, device=device), torch.tensor([[1, 4, 4]], device=device)
    operators, checks = torch.ops.pcanet_torch, ("test_schema", "test_faketensor")
    histograms = planes, planes, points, _cell_weights(4, 2.0, device), 8, 0.2, 512.0
    for function, args in (separable_filter, (planes, planes[0, 0, :3])), (angle_histograms, histograms):
        results = torch.library.opcheck(getattr(operators, function.__name__), args, test_utils=checks)
        assert set(results.values()) == {"SUCCESS"}


def test_sift_agrees_with_kornia(scenes):
    from kornia import feature

    photo = scenes[:1, 1:2]
    points = DenseGrid(step=25, scales=[2.0])(photo)
    ours = SIFT()(photo, points).float()
    smooth = blur(photo[0].float() / 255, 2.0)[0]
    patches = torch.stack([smooth[y - 12 : y + 13, x - 12 : x + 13] for _, y, x in points[2.0][12:-12]])
    theirs = feature.SIFTDescriptor(25, rootsift=False)(patches[:, None]).detach().view(-1, 8, 4, 4)
    # kornia has the direction slowest, and counts angles clockwise.
    theirs = theirs.flip(1).roll(1, 1).permute(0, 2, 3, 1).flatten(1)
    assert functional.cosine_similarity(ours[12:-12], theirs).median() > 0.95


def test_colour_planes_follow_their_formulas(crops):
    def planes(color):
        return torch.stack([plane(PhotoBatch(crops[:1]), name, 0) for name in COLORS[color]]).flatten(1).T

    pixels = crops[0].flatten(1).T / 255
    hsv = torch.tensor([colorsys.rgb_to_hsv(*pixel) for pixel in pixels.tolist()])
    torch.testing.assert_close(planes("hsv"), hsv, atol=1e-4, rtol=0)
    opponent = pixels @ functional.normalize(torch.tensor([[1.0, -1, 0], [1, 1, -2], [1, 1, 1]])).T
    torch.testing.assert_close(planes("opponent"), opponent)
    torch.testing.assert_close(planes("normalized_opponent")[:, :2], opponent[:, :2] / opponent[:, 2:])


def test_differences_match_kornia(crops):
    from kornia.filters import spatial_gradient

    rightwards, upwards = differences(crops[0].float())
    expected = spatial_gradient(crops[:1].float(), "diff", normalized=False)[0]
    torch.testing.assert_close(torch.stack([rightwards, -upwards], 1), expected)


@pytest.mark.parametrize("color", COLORS)
def test_each_channel_has_unit_length(crops, color, device):
    rows = SIFT(color).to(device)(crops[:2]).float()
    assert rows.shape[1] == {"gray": 128, "hue": 165}.get(color, 384)
    for part in rows.split(128, 1):
        assert abs(part.norm(dim=1).median() - (512 if part.shape[1] == 128 else 255)) < 3


def test_flat_patches_and_absent_colour_give_zeros(crops):
    assert not SIFT("rgb")(torch.full((1, 3, 40, 40), 0.37)).any()
    opponent = SIFT("opponent")(crops[:1, :1])
    assert not opponent[:, :256].any() and opponent[:, 256:].any()


def test_hue_histogram_peaks_at_the_hue():
    green = torch.tensor([0.0, 1, 0])[None, :, None, None].expand(1, 3, 30, 30)
    assert SIFT("hue")(green)[0, 128:].argmax() == round(37 * 150 / 360)


def test_large_scales_see_what_small_ones_see_in_a_smaller_photo(scenes):
    photo = scenes[:1, :, :208] / 255
    near = SIFT()(photo, {8.0: [[0, 104, 160]]}).float()
    far = SIFT()(functional.avg_pool2d(photo, 4), {2.0: [[0, 26, 40]]}).float()
    assert functional.cosine_similarity(near, far) > 0.999


@pytest.mark.parametrize(
    "points", [{2.0: [[1, 0, 0]]}, {2.0: [[0, -1, 0]]}, {2.0: [[0.5, 1, 1]]}, {0: [[0] * 3]}]
)
def test_bad_points_are_refused(crops, points):
    with pytest.raises(ValueError, match="scale"):
        SIFT()(crops[:1], points)


def test_harris_laplace_finds_a_blob_at_its_scale(device):
    distances = (torch.arange(81.0) - 40) ** 2
    for size in 2.4, 4.8:
        blob = torch.exp(-(distances[:, None] + distances) / (2 * size**2))[None, None]
        points = HarrisLaplace().to(device)(blob)
        central = [scale for scale, where in points.items() if [0, 40, 40] in where.tolist()]
        assert central == pytest.approx([size])


def test_harris_laplace_turns_with_the_photo(scenes):
    upright, turned = HarrisLaplace()(scenes[:1]), HarrisLaplace()(scenes[:1].rot90(1, (2, 3)))
    found = {(scale, 319 - x, y) for scale, where in upright.items() for _, y, x in where.tolist()}
    again = {(scale, y, x) for scale, where in turned.items() for _, y, x in where.tolist()}
    assert len(found) > 100 and len(found & again) > 0.98 * len(found | again)


def test_corners_are_the_peaks_that_scipy_finds(scenes):
    from scipy import ndimage

    def smooth(values, sigma):
        return ndimage.gaussian_filter(values, sigma, mode="nearest", radius=math.ceil(3 * sigma))

    photo, scale = scenes[:1, 1:2], 2.4
    levels = [smooth(photo[0, 0].double().numpy() / 255, scale * 2**step) for step in (-0.5, 0, 0.5)]
    y, x = (ndimage.correlate1d(levels[0], [-1, 0, 1], axis, mode="nearest") for axis in (0, 1))
    xx, yy, xy = (smooth(part * scale**2 / 8, scale) for part in (x * x, y * y, x * y))
    strength = xx * yy - xy**2 - 0.06 * (xx + yy) ** 2
    finer, own, coarser = (abs(ndimage.laplace(level)) * 2**n for n, level in enumerate(levels))
    peaks = (strength == ndimage.maximum_filter(strength, 3)) & (strength >= 1e-10)
    chosen = torch.from_numpy(peaks & (own > finer) & (own > coarser))[1:-1, 1:-1]
    expected = set(map(tuple, (chosen.nonzero() + 1).tolist()))
    found = set(map(tuple, HarrisLaplace()(photo)[scale][:, 1:].tolist()))
    assert len(expected) > 30 and len(expected ^ found) <= 0.02 * len(expected)


def test_corners_do_not_depend_on_the_batch(crops):
    images = (crops / 255).repeat(5, 1, 1, 1)
    images[38, 0, 0, 0] = torch.nan
    for where, alone in zip(
        HarrisLaplace()(images).values(), HarrisLaplace()(crops[7:]).values(), strict=True
    ):
        assert torch.equal(where[where[:, 0] >= 38], alone + torch.tensor([39, 0, 0]))


@pytest.mark.parametrize("size", [(40, 40), (1, 1), (2, 50)])
def test_flat_and_tiny_photos_have_no_corners(size):
    assert not any(map(len, HarrisLaplace()(torch.full((1, 3, *size), 0.5)).values()))
