import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from annotator_cases import small
from mock_device import DEVICE, MockDevice
from PIL import Image
from torch import nn

import hmlc
from hmlc import ImageAnnotator
from hmlc.descriptors import GIST, BagOfWords, FisherVector
from pcanet_torch import use_backend

pytestmark = pytest.mark.filterwarnings("ignore:nothing was learnt")


@pytest.mark.filterwarnings("ignore:only .* points")
def test_awkward_photos_train_and_are_scored(hierarchy, train):
    odd = [Image.new("RGB", (50, 50), "red"), Image.new("L", (1, 1)), Image.new("1", (900, 2), 1)]
    sets = [BagOfWords("hue", "harris", 8), FisherVector("sift", 2), FisherVector("color", 2), GIST(16)]
    labels = torch.cat([train.Y[:6], torch.zeros_like(train.Y[:3])])
    assert small(hierarchy, sets).fit([*train.paths[:6], *odd], labels)(odd).isfinite().all()
    assert small(hierarchy, sets).fit([odd[0]] * 2, [["red"], []])(odd).isfinite().all()


def test_a_set_that_earns_no_weight_is_never_computed_again(hierarchy, train, held_out):
    calls = []

    class Noise(nn.Module):
        def forward(self, images):
            calls.append(len(images))
            return (images.flatten(1)[:, ::4999] * 1e5).sin()

    annotator = small(hierarchy, ["rgb", "lbp", Noise()]).fit(train.paths, train.Y)
    calls.clear()
    assert torch.equal(annotator.predict(held_out.paths), held_out.Y)
    assert annotator.member_names == ["rgb", "lbp", "kernel"] and not calls


def test_training_past_the_memory_budget_is_refused_before_any_photo_is_read(hierarchy):
    with pytest.raises(MemoryError, match=r"20,000 photos needs 1\.3 GB and the budget is 1\.1 GB"):
        small(hierarchy, memory=1.1).fit(["absent.png"] * 20_000, [["red"]] * 20_000)


def test_photos_beyond_the_sample_and_the_landmarks_still_count(hierarchy, train, held_out, monkeypatch):
    monkeypatch.setattr("hmlc.annotation.budget.MOST_SAMPLED_PHOTOS", 20)
    monkeypatch.setattr("hmlc.annotation.budget.MOST_LANDMARKS", 24)
    annotator = small(hierarchy).fit(train.paths, train.Y)
    assert (
        len(annotator.ridge.landmarks) == 24 and hmlc.metrics.auc(held_out.Y, annotator(held_out.paths)) == 1
    )


def test_training_sends_nothing_of_the_photos_back_from_a_device(hierarchy, train, held_out):
    sets = ["rgb", FisherVector("color", 2), "exif"]
    with use_backend("torch"), MockDevice() as mock:
        annotator = small(hierarchy, sets, codebook_photos=4).to(DEVICE).fit(train.paths, train.Y)
        assert annotator(held_out.paths).device == DEVICE
    # The cache's keys come from a codebook, and from the answers for one made-up picture.
    assert {asker for size, asker in mock.trips if size > len(sets) + 1} <= {
        "_section",
        "state_bytes",
        "<dictcomp>",
    }


def test_the_order_of_the_photos_does_not_matter(fitted, hierarchy, train, held_out):
    backwards = small(hierarchy).fit(train.paths[::-1], train.Y.flip(0))
    assert torch.equal(backwards(held_out.paths), fitted(held_out.paths))


@pytest.mark.parametrize("balance", [False, True])
@pytest.mark.parametrize("count", [2, 6, 14])
def test_one_photo_a_label_gives_finite_ranked_scores(train, count, balance):
    names, paths = [f"tag {n}" for n in range(count)], train.paths[:count]
    annotator = ImageAnnotator(hmlc.Hierarchy.flat(names), ["rgb", "lbp"], balance=balance)
    with pytest.warns(UserWarning, match="nothing was learnt"):
        scores = annotator.fit(paths, [[name] for name in names])(paths)
    assert scores.isfinite().all() and scores.argmax(1).tolist() == list(range(count))
    assert (scores < 0.5).any(1).all()


def test_an_interrupted_second_fit_leaves_the_first(hierarchy, train, held_out, tmp_path, monkeypatch):
    def interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    annotator = small(hierarchy).fit(train.paths[:24], train.Y[:24])
    expected = annotator(held_out.paths)
    monkeypatch.setattr("hmlc.annotation.fusion.Fusion.fit", interrupt)  # its last step
    with pytest.raises(KeyboardInterrupt):
        annotator.fit(train.paths[24:], train.Y[24:])
    annotator.save(tmp_path / "model")
    assert torch.equal(hmlc.load(tmp_path / "model")(held_out.paths), expected)


def test_exif_is_learnt_and_private_tags_stay_out(hierarchy, tmp_path):
    for n in range(40):
        Image.new("RGB", (8, 8)).save(tmp_path / f"{n:02}.jpg")
        lines = f"Exposure Time: 1/{(30, 500)[n % 2]}\nModel: Box\nArtist: Ada Secret\nSerial Number: 77123"
        (tmp_path / f"{n:02}.txt").write_text(lines)
    annotator = small(hierarchy, ["rgb", "exif"], n_estimators=30).fit(tmp_path, [["red"], ["blue"]] * 20)
    assert [labels[0][0][-3:] for labels in annotator.annotate(tmp_path)[:2]] == ["red", "lue"]
    annotator.save(tmp_path / "model")
    saved = (tmp_path / "model").read_bytes().lower()
    assert b"box" in saved and b"secret" not in saved and b"77123" not in saved
    (tmp_path / "01.txt").write_text("Exposure Time: short")
    assert "01.txt, line 1" in annotator.score_readable(tmp_path)[1][1]


TWO_RANKS = """
import sys, pytest, torch, hmlc
from hmlc.annotation import read_photos
from hmlc.descriptors import BagOfWords, FisherVector, KMeans

rank, folder = int(sys.argv[1]), sys.argv[2]
torch.set_num_threads(1)
torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
photos = read_photos(sys.argv[3])
points = torch.randint(256, (300, 9), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))

def work(own_points):
    sets = ["rgb", BagOfWords(n_words=8), FisherVector("pixels", 2), "exif"]
    annotator = hmlc.ImageAnnotator(photos.hierarchy, sets, n_estimators=6, n_components=5, cache=cache)
    annotator.fit(photos.paths[:31], photos.Y[:31])
    return KMeans(20).fit(own_points).centers, *annotator.score_readable([*photos.paths[31:], "missing.png"])

cache = f"{folder}/cache"
with hmlc.across_ranks():
    together = work(points.split([13, 287])[rank])
    with pytest.raises(ValueError, match="whole list"):
        hmlc.ImageAnnotator(photos.hierarchy, ["rgb"]).fit(photos.paths[rank::2], photos.Y[rank::2])
cache = None
alone = work(points)
assert torch.equal(together[0], alone[0]) and together[2] == alone[2] and list(alone[2]) == [17]
torch.testing.assert_close(together[1], alone[1], atol=1e-3, rtol=0, equal_nan=True)
"""


def test_two_ranks_give_what_one_process_gives(album, tmp_path):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else None
    jobs = [
        subprocess.Popen(
            [sys.executable, "-c", TWO_RANKS, str(rank), tmp_path, album / "train.csv"],
            cwd=Path(__file__).parents[2],
            env=environment,
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    for job in jobs:
        errors = job.communicate(timeout=600)[1]
        assert job.returncode == 0, errors
