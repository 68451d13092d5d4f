"""Every back end against the float64 reference."""

import numpy as np
import pytest
import reference
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pcanet_torch import PCANet, use_backend
from pcanet_torch.pcanet.features import THRESHOLD
from pcanet_torch.pcanet.moments import patch_moment
from pcanet_torch.pcanet.responses import hash_and_count

SHAPES = {
    "per channel": ((2, 2, 13, 11), dict(filters=(2, 3), kernel_size=3, block_size=(6, 5))),
    "joint, one stage": ((2, 3, 9, 12), dict(filters=5, kernel_size=(3, 5), block_size=4, per_channel=False)),
    "three stages, overlap": (
        (1, 1, 12, 9),
        dict(filters=(2, 2, 4), kernel_size=[3, (1, 5), (5, 1)], block_size=(7, 5), block_overlap=0.5),
    ),
    "pyramid with empty cells": (
        (1, 2, 14, 10),
        dict(filters=(11, 2), kernel_size=3, block_size=5, per_channel=False, pyramid=(3, 1)),
    ),
    "byte codes, overlap": (
        (2, 1, 11, 12),
        dict(filters=8, kernel_size=3, block_size=(5, 4), block_overlap=0.6),
    ),
    "blocks of shared cells": (
        (1, 1, 22, 35),
        dict(filters=6, kernel_size=3, block_size=(12, 16), block_overlap=0.75),
    ),
    "wide codes and counts": ((1, 1, 17, 35), dict(filters=11, kernel_size=5, block_size=(16, 17))),
}


def random_images(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


def assert_nearly_all_equal(found, expected):
    assert found.shape == expected.shape
    assert (found != expected).mean() < 1e-3


@pytest.mark.parametrize("case", SHAPES)
def test_counts_match_float64(backend, case):
    shape, options = SHAPES[case]
    images = random_images(*shape)
    with use_backend("torch"):
        net = PCANet(shape[1], **options).fit(images).to(backend)
    counts = net.counts(images)
    assert counts.shape == (shape[0], net.num_features(*shape[2:]))
    assert_nearly_all_equal(counts.cpu().numpy(), reference.counts(net, images))
    assert (counts.cpu().numpy().sum(1) == reference.counts(net, images).sum(1)).all()


@pytest.mark.parametrize(
    ("shape", "size"),
    [((2, 2, 2, 1, 7, 9), (3, 5)), ((2, 1, 1, 2, 4, 35), (3, 1)), ((1, 1, 1, 1, 70, 6), (1, 5))],
)
def test_patch_moment_matches_float64(backend, shape, size):
    maps = random_images(*shape) + 100  # float32 would lose the answer to an offset that was left in
    found = patch_moment(maps.to(backend), *size).cpu().numpy()
    centring = np.kron(np.eye(shape[3]), np.eye(size[0] * size[1]) - 1 / (size[0] * size[1]))
    found = centring @ found @ centring
    for group in range(shape[1]):
        expected = reference.moment(maps[:, group].flatten(0, 1).double().numpy(), size)
        np.testing.assert_allclose(found[group], expected, atol=1e-6 * expected.max())


@pytest.mark.parametrize("bits", [3, 9])
def test_every_count_is_written_and_nan_marks_only_its_image(backend, bits):
    maps, bank = (
        random_images(2, 1, 2, 1, 9, 9).to(backend),
        random_images(1, bits, 1, 3, 3).to(backend) - 0.5,
    )
    out = torch.full((2, 1, 2, 2, 2, 2**bits), -1.0, device=backend)
    hash_and_count(maps, [bank], torch.tensor([[torch.nan], [0.0]], device=backend), [4, 4], [4, 4], out)
    assert out[0].isnan().all()
    assert (out[1] >= 0).all() and (out[1].sum(-1) == 16).all()


@pytest.mark.parametrize(("channels", "size"), [(1, 3), (1, 7), (1, 15), (3, 11), (16, 5)])
def test_flat_regions_beside_the_strongest_edges_set_no_bit(device, channels, size):
    images = random_images(8, channels, 64, 64).round() * 2 - 1
    net = PCANet(channels, 8, size, block_size=(1, 64), per_channel=False).fit(images).to(device)
    for number, image in enumerate(images):  # the edge falls on each row of the CPU kernel's bands
        image[:, 20 + number : 50] = 0.9371
    responses = net.stages[0](images)
    for number, own in enumerate(responses):
        flat = own[:, 20 + number + size // 2 : 50 - size // 2, size // 2 : -(size // 2)]
        assert flat.abs().max() < THRESHOLD


def test_many_like_channels_on_a_masked_background_match_float64(device):
    mask = random_images(2, 1, 4, 4).round().repeat_interleave(10, 2).repeat_interleave(10, 3)
    images = mask * (1 + 0.05 * random_images(2, 100, 40, 40))
    net = PCANet(100, 4, 3, 8, per_channel=False).fit(images).to(device)
    assert_nearly_all_equal(net.counts(images).cpu().numpy(), reference.counts(net, images))


@settings(max_examples=25)
@given(data=st.data())
def test_numba_matches_the_definition_at_any_shape(data):
    def sizes(choices):
        return data.draw(st.tuples(st.sampled_from(choices), st.sampled_from(choices)))

    filters = data.draw(st.lists(st.integers(1, 8), min_size=1, max_size=3))
    net = PCANet(
        data.draw(st.integers(1, 5)),
        filters,
        [sizes([3, 5, 7, 9, 13]) for _ in filters],
        sizes(range(1, 10)),
        data.draw(st.sampled_from([0, 0.3, 0.5])),
        data.draw(st.booleans()),
        data.draw(st.none() | st.lists(st.integers(1, 6), min_size=1, max_size=3)),
    )
    images = random_images(
        2, net.in_channels, data.draw(st.integers(13, 70)), data.draw(st.integers(13, 140))
    )
    moment = net.fit(images).stages[0].moment
    counts = net.counts(images)
    with use_backend("torch"):
        assert_nearly_all_equal(counts.numpy(), net.counts(images).numpy())
        torch.testing.assert_close(moment, net.fit(images).stages[0].moment, rtol=0, atol=1e-5 * moment.max())


@pytest.mark.parametrize("preset", ["lifeclef2015", "mnist", "cifar10"])
def test_presets_match_float64_on_real_leaves(device, shared_data, preset):
    from PIL import Image

    prepare = PCANet.preset_transform(preset)
    paths = sorted(shared_data.glob("swedish-leaves/train/*/*"))[::100]
    images = torch.stack([prepare(Image.open(path)) for path in paths]).to(device)
    net = PCANet.preset(preset).fit(images)
    assert_nearly_all_equal(net.counts(images[:2]).cpu().numpy(), reference.counts(net, images[:2]))


@pytest.mark.cuda
def test_outputs_past_two_billion_elements():
    images = random_images(8, 3, 128, 128).cuda()
    net = PCANet().fit(images)
    counts = net.counts(images.repeat(500, 1, 1, 1))
    assert counts.numel() > 2**31
    assert torch.equal(counts[-8:], net.counts(images))
