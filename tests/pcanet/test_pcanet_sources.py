"""PCANet on images as people hold them: loaders, files, PIL images and dicts."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils import data

from pcanet_torch import PCANet

IMAGES = torch.randint(256, (6, 3, 12, 10), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
PILS = [Image.fromarray(image.permute(1, 2, 0).numpy()) for image in IMAGES]
DATASET = data.TensorDataset(IMAGES, torch.arange(6))


@pytest.fixture(scope="module")
def net():
    return PCANet(3, (2, 4), 3, 5).fit(IMAGES)


class OwnShuffle(data.Sampler):
    def __init__(self):
        self.random = np.random.default_rng(0)

    def __iter__(self):
        return iter(self.random.permutation(6).tolist())


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 4, "shuffle": True},
        {"batch_size": None, "shuffle": True},
        {"sampler": data.SubsetRandomSampler(range(6))},
        {"batch_sampler": data.BatchSampler(data.RandomSampler(DATASET), 4, False)},
        {"sampler": data.DistributedSampler(DATASET, 1, 0)},
        {"sampler": OwnShuffle(), "batch_size": 5, "collate_fn": list},
    ],
)
def test_a_shuffling_loader_is_refused_unless_its_labels_come_back(net, options):
    loader = data.DataLoader(DATASET, **options)
    for method in net.counts, net.transform:
        with pytest.raises(ValueError, match="shuffles"):
            method(loader)
        features, labels = method(loader, return_labels=True)
        assert torch.equal(features, method(IMAGES)[labels]) and len(labels) == 6


def test_an_order_that_the_user_knows_is_kept(net):
    for sampler, rows in ([4, 1], [4, 1]), (data.DistributedSampler(DATASET, 2, 1, shuffle=False), [1, 3, 5]):
        assert torch.equal(net.counts(data.DataLoader(DATASET, 2, sampler=sampler)), net.counts(IMAGES)[rows])


def test_one_image_gives_one_row(net):
    for method in net, net.transform, net.counts:
        for image in IMAGES[2], IMAGES[2].numpy(), PILS[2]:
            assert torch.equal(method(image), method(IMAGES)[2])


def test_files_and_folders_give_what_their_pixels_do(net, tmp_path):
    paths = [tmp_path / "ab"[row // 3] / f"{row}.png" for row in range(6)]
    for image, path in zip(PILS, paths, strict=True):
        path.parent.mkdir(exist_ok=True)
        image.save(path)
    prepare = PCANet.preset_transform("cifar10")
    for source in tmp_path, str(tmp_path), paths, PILS:
        assert torch.equal(net(source), net(IMAGES))
        torch.testing.assert_close(prepare(source), prepare(IMAGES))
    assert torch.equal(net.counts(np.array(paths, str)), net.counts(IMAGES))
    assert torch.equal(PCANet(3, (2, 4), 3, 5).fit(tmp_path)(paths[1]), net(IMAGES)[1])
    assert net.counts(tmp_path, return_labels=True)[1] == list("aaabbb")
    assert PCANet(1, 2, 3, 5).fit(tmp_path).counts(tmp_path).shape == (6, 16)
    with pytest.raises(ValueError, match=r"lost\.png"):
        net.counts([*paths, tmp_path / "lost.png"])


def test_dict_items(net):
    rows = [{"id": "x", "photo": image, "label": row} for row, image in enumerate(PILS)]
    tensors = [{"mask": image * 0, "pixel_values": image, "y": row} for row, image in enumerate(IMAGES)]
    columns = {"image": PILS, "labels": list(range(6))}
    for source in rows, data.DataLoader(rows, 4, collate_fn=list), data.DataLoader(tensors, 4), columns:
        features, labels = net.counts(source, return_labels=True)
        assert torch.equal(features, net.counts(IMAGES)) and labels.tolist() == list(range(6))
    with pytest.raises(ValueError, match="2 could hold an image"):
        net.counts([{"left": IMAGES[0], "right": IMAGES[1]}])
    with pytest.raises(ValueError, match="6 images came with 0 labels"):
        net.counts(IMAGES, return_labels=True)


def test_out_is_filled_and_checked(net, tmp_path):
    expected = net.counts(IMAGES)
    on_disk = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.uint8, tuple(expected.shape))
    assert net.counts(data.DataLoader(DATASET, 4), out=on_disk) is on_disk
    np.testing.assert_array_equal(np.load(tmp_path / "x.npy"), expected)
    blank = torch.empty(expected.shape)
    for out in blank, blank.double(), blank.T.contiguous().T:
        assert torch.equal(net.transform(IMAGES, out=out), net(IMAGES).to(out.dtype))
    for method, images, cause in [
        (net.transform, IMAGES, "cannot hold"),
        (net.counts, IMAGES[:5], "only 5 images"),
        (net.counts, IMAGES.repeat(2, 1, 1, 1), "needs a row"),
    ]:
        with pytest.raises(ValueError, match=cause):
            method(images, out=on_disk)
