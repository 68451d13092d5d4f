"""The PCANet module: its filters, its invariants and its errors."""

import numpy as np
import pytest
import reference
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data import DataLoader, TensorDataset

from pcanet_torch import LinearSVM, PCANet, load, rgb_to_hsy, use_backend
from pcanet_torch._core import memory
from pcanet_torch.pcanet.features import write_features
from pcanet_torch.svm.classifier import svm_scores


@pytest.fixture
def images():
    return torch.rand(9, 3, 14, 12, generator=torch.Generator().manual_seed(0)).cumsum(2).cumsum(3) / 100


def small(**options):
    return PCANet(**dict(filters=(3, 4), kernel_size=3, block_size=(7, 4)) | options)


def assert_same_filters(one, other, stages=slice(None)):
    for mine, theirs in zip(one.stages[stages], other.stages[stages], strict=True):
        torch.testing.assert_close(mine.weight.cpu(), theirs.weight.cpu(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("per_channel", [True, False])
def test_filters_are_the_leading_eigenvectors(device, images, per_channel):
    net = small(per_channel=per_channel).fit(images.to(device))
    assert net.stages[0].weight.shape == ((9, 1, 3, 3) if per_channel else (3, 3, 3, 3))
    assert net.stages[1].weight.shape == (4 * net.groups, 1, 3, 3)
    for group, maps in enumerate(np.split(images.double().numpy(), net.groups, 1)):
        for bank in reference.banks_of(net):
            vectors = np.linalg.eigh(reference.moment(maps, (3, 3)))[1][:, ::-1][:, : bank.shape[1]]
            overlaps = bank[group].reshape(bank.shape[1], -1) @ vectors
            np.testing.assert_allclose(np.abs(overlaps), np.eye(len(overlaps)), atol=1e-3)
            maps = reference.filtered(maps, bank[group])


def test_every_source_of_images_gives_the_same_network(images):
    net, dataset = small().fit(images), TensorDataset(images, torch.arange(9))
    for source in images.numpy()[::-1], dataset, DataLoader(dataset, 4), list(images), images.double():
        assert_same_filters(small().fit(source), net)
    assert torch.equal(net.transform(DataLoader(dataset, 4)), net(images))
    with use_backend("torch"):
        assert_same_filters(small().fit(images), net)


def test_partial_fit_gives_the_first_stage_of_one_fit(images):
    net = small().partial_fit(images[:4]).partial_fit(images[4:])
    assert_same_filters(net, small().fit(images), slice(1))


def test_features_do_not_depend_on_batch_or_scale(device, images, monkeypatch):
    net = small().fit(images.to(device))
    features = net(images)
    assert torch.equal(net(images * 1024), features)
    assert torch.equal(net.counts(images), features.byte())
    monkeypatch.setattr(memory, "piece_bytes", lambda device: 1)
    assert torch.equal(net(images.flip(0)).flip(0), features)


def test_low_rank_data_gives_filters_that_ignore_flat_regions(backend):
    ramp = torch.arange(12.0).expand(1, 1, 12, 12)
    net = PCANet(1, (3, 4), 3, 4).to(backend).fit(ramp)
    assert max(stage.weight.sum((2, 3)).abs().max() for stage in net.stages) < 1e-6
    middle = net.counts(torch.full((1, 1, 12, 12), 0.7)).view(3, 3, 3, 16)[:, 1, 1]
    assert (middle[:, 0] == 16).all()


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_batch_that_threads_share_out_gives_each_images_own_row(mode):
    images = torch.rand(61, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    net = PCANet.preset("cifar10").fit(images)
    with mode():
        together = net(images)
        assert together.is_inference() == (mode is torch.inference_mode)
    torch.testing.assert_close(together, torch.cat([net(image[None]) for image in images]))


@pytest.mark.parametrize("pyramid", [None, (2, 1)])
def test_normalisation(device, images, pyramid):
    counts = small(pyramid=pyramid).fit(images.to(device)).counts(images).float()
    for name, expected in ("sqrt", counts.sqrt()), ("l2", counts / counts.norm(dim=1, keepdim=True)):
        torch.testing.assert_close(
            small(pyramid=pyramid, normalize=name).fit(images.to(device))(images), expected
        )


@pytest.mark.parametrize("options", [{}, {"pyramid": (2,), "normalize": "l2"}])
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_bad_pixel_spoils_only_its_own_row(device, images, options, bad):
    net = small(**options).fit(images.to(device))
    clean = net(images)
    images[4, 1, -1, -1] = bad
    features = net(images)
    assert features[4].isnan().all() and torch.equal(features[:4], clean[:4])
    for method in net.fit, net.transform, net.counts:
        with pytest.raises(ValueError, match="image 4 has NaN or infinite"):
            method(DataLoader(images, 3))
    assert torch.equal(net(images[:4]), clean[:4])


def test_presets_have_the_published_lengths():
    for name, side, length in ("lifeclef2015", 128, 552_960), ("mnist", 28, 73_728), ("cifar10", 32, 215_040):
        net = PCANet.preset(name)
        assert net.num_features(side, side) == length
        prepared = PCANet.preset_transform(name)(torch.zeros(2, 3, 50, 40, dtype=torch.uint8))
        assert prepared.shape == (2, net.in_channels, side, side)


@pytest.mark.parametrize(("block", "dtype"), [(15, torch.uint8), (16, torch.int16), (182, torch.int32)])
def test_counts_take_the_narrowest_type(device, block, dtype):
    blank = torch.zeros(1, 1, block, block, device=device)
    counts = PCANet(1, 2, 3, block).fit(blank).counts(blank)
    assert counts.dtype == dtype and counts.tolist() == [[block * block, 0, 0, 0]]


def test_hsy():
    colours = torch.tensor(
        [[0.45595571, 0.03039702, 0.04087245], [0.3, 0.3 + 6e-8, 0.3], [0.9, 0.2, 0.2 + 3e-8]]
    )
    hsy = rgb_to_hsy(colours[:, :, None, None])[:, :, 0, 0]
    torch.testing.assert_close(hsy[0], torch.tensor([0.996565, 0.4255586, 0.1216271]))
    assert hsy[1:, 0].tolist() == [0, 0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"filters": (9, 4)}, "9 filters are too many"),
        ({"filters": (25, 4), "per_channel": False}, "24 directions"),
        ({"filters": (2, 17), "kernel_size": 7}, "16 at most"),
        ({"filters": (48,) * 6 + (8,), "kernel_size": 7}, "histogram bins"),
        ({"kernel_size": 4}, "must be odd"),
        ({"kernel_size": 501}, "limit"),
        ({"kernel_size": [3, 3, 3]}, "3 sizes for 2 stage"),
        ({"block_size": 0}, "block_size"),
        ({"block_overlap": 1}, "block_overlap"),
        ({"normalize": "l1"}, "normalize"),
    ],
)
def test_bad_settings_name_their_cause(options, cause):
    with pytest.raises(ValueError, match=cause):
        small(**options)


def test_bad_images_name_their_cause(images):
    with pytest.raises(RuntimeError, match="not fitted"):
        small()(images)
    with pytest.raises(TypeError, match="read only once"):
        small().fit(iter(images))
    with pytest.raises(ValueError, match="empty"):
        small().fit(images[:0])
    net = small().fit(images)
    for bad, cause in [
        (images[0, 0], r"shape \(N, 3, H, W\)"),
        (images.permute(0, 2, 3, 1), "14 channels.*channels first"),
        (images[:, :, :6], "smaller than one block"),
    ]:
        for method in net, net.fit:
            with pytest.raises(ValueError, match=cause):
                method(bad)


def test_no_image_of_an_unstacked_batch_is_lost(images):
    net, pairs = small().fit(images), [(image, 0) for image in images]
    for samples, collate in (
        (list(images), list),
        (pairs, list),
        (pairs, lambda batch: tuple(zip(*batch, strict=True))),
    ):
        assert torch.equal(net.transform(DataLoader(samples, 4, collate_fn=collate)), net(images))
    assert torch.equal(net.transform(TensorDataset(images, images * 0)), net(images))
    with pytest.raises(TypeError, match="holds 4 images"):
        net.transform([list(images[:4])])


def test_faint_detail_on_a_great_range_still_gives_its_filters(images):
    terrain = 1e5 * torch.linspace(0, 1, 12).square() + images[:, :1].mul(1e4).sin()
    (bank,) = reference.banks_of(PCANet(1, 6, 3, 4).fit(terrain))
    moment, filters = reference.moment(terrain.double().numpy(), (3, 3)), bank.reshape(6, 9)
    captured = np.einsum("fi,ij,fj->f", filters, moment, filters)
    np.testing.assert_allclose(captured, np.linalg.eigvalsh(moment)[:2:-1], rtol=1e-3)
    with pytest.raises(ValueError, match="cannot be squared"):
        small().fit(images * 1e-22)


def test_a_refused_state_leaves_the_network_as_it_was(images):
    net = small().fit(images)
    features = net(images)
    with pytest.raises(ValueError, match="these settings need"):
        net.load_state_dict(small(kernel_size=[3, 5]).fit(images.flip(2)).state_dict())
    assert torch.equal(net(images), features)


def test_presets_take_overrides():
    net = PCANet.preset("mnist", filters=(4, 4), normalize="sqrt")
    assert (net.filters, net.normalize, net.block_size) == ((4, 4), "sqrt", (7, 7))


def test_random_filters_follow_the_seed_and_not_the_images(images, tmp_path):
    net = small(random_filters=True, seed=1).fit(images)
    assert torch.equal(small(random_filters=True, seed=1)(images), net(images))
    assert not torch.equal(small(random_filters=True)(images), net(images))
    assert max(stage.weight.sum((2, 3)).abs().max() for stage in net.stages) < 1e-6
    net.save(tmp_path / "net")
    assert torch.equal(load(tmp_path / "net")(images), net(images))


class WithoutFloat64(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        assert getattr(result, "dtype", None) != torch.float64, operation
        return result


def test_the_forward_pass_needs_no_float64(images):
    net = small(filters=(3, 8), normalize="l2").fit(images)
    svm = LinearSVM().fit(net(images), torch.arange(9) % 3)
    out, banks = torch.empty_like(net(images)), [stage.bank() for stage in net.stages]
    with use_backend("torch"), WithoutFloat64():  # which does not see into the operators that wrap these
        write_features(images, banks, [7, 4], net.stride, [], "l2", out)
        scores = svm_scores.__wrapped__(out.repeat(70, 1), svm.weight, svm.scale, svm.bias)
    torch.testing.assert_close(scores[:9], svm(net(images)), atol=1e-3, rtol=0)


def test_on_a_device_without_float64_the_moments_stay_on_the_host(images, monkeypatch):
    monkeypatch.setattr("pcanet_torch._core.model.has_float64", lambda device: device.type == "cpu")
    net = small().fit(images)
    svm = LinearSVM().fit(net(images), torch.arange(9) % 3)
    both = torch.nn.Sequential(net, svm).to("meta")
    assert {buffer.dtype for buffer in both.buffers() if buffer.is_meta} == {torch.float32}
    assert both(images.to("meta")).shape == (9, 3)
