import copy
import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from mock_device import DEVICE, MockDevice
from PIL import Image
from torch import nn

import hmlc
from hmlc import ImageAnnotator, LabelRules
from hmlc.annotation import evaluate_photos, extraction, read_photos
from hmlc.annotation.tagged import TaggedPhotos
from hmlc.descriptors import GIST, BagOfWords, FisherVector, ModuleDescriptor, PCANetDescriptor
from pcanet_torch import PCANet, use_backend

pytestmark = pytest.mark.filterwarnings("ignore:nothing was learnt")

SAVED = Path(__file__).parents[1] / "saved"


@pytest.fixture(scope="module")
def train(album, hierarchy):
    return read_photos(album / "train.csv", hierarchy)


@pytest.fixture(scope="module")
def held_out(album, hierarchy):
    return read_photos(album / "test.csv", hierarchy)


def small(hierarchy, descriptors=None, **settings):
    descriptors = descriptors or ["rgb", "lbp", BagOfWords(n_words=8), "exif"]
    return ImageAnnotator(hierarchy, descriptors, **{"n_estimators": 10} | settings)


@pytest.fixture(scope="module")
def fitted(hierarchy, train):
    return small(hierarchy).fit(train.paths, train.Y)


@pytest.mark.filterwarnings("ignore:only .* points")
@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_recipes_learn_and_obey_the_hierarchy(recipe, hierarchy, train, held_out, device):
    annotator = ImageAnnotator.preset(recipe, hierarchy, n_estimators=8, codebook_photos=6).to(device)
    scores = annotator.fit(train.paths, train.Y)(held_out.paths)
    assert scores.device.type == device.type and scores.min() >= 0 and scores.max() <= 1
    assert hmlc.metrics.auc(held_out.Y, scores) > 0.99
    assert all((scores[:, child] <= scores[:, parent]).all() for parent, child in hierarchy.edges)
    assert not scores[:, hierarchy.index("dotted")].any()
    assert len(annotator.descriptors) == {"default": 8, "paper": 16}[recipe]


def test_annotate_names_the_specific_labels(fitted, held_out, hierarchy):
    truth = hierarchy.decode(held_out.Y, most_specific=True)
    for answers, wanted in zip(fitted.annotate(held_out.paths, top=2), truth, strict=True):
        assert {label for label, _ in answers} == set(wanted) and answers[0][1] >= answers[1][1]
    assert torch.equal(fitted.predict(held_out.paths, top=2), held_out.Y)
    assert torch.equal(fitted.predict(held_out.paths), held_out.Y)
    assert fitted.annotate(held_out.paths[0], threshold=1.0) == [[]]


def test_rules_hold_among_the_top_labels(hierarchy, train):
    rules = LabelRules(exclusive=[["red", "green", "blue"]])
    annotator = small(hierarchy, ["rgb"], rules=rules).fit(train.paths, train.Y)
    colors = [hierarchy.index(name) for name in rules.exclusive[0]]
    assert torch.equal(annotator.predict(train.paths, top=5)[:, colors], train.Y[:, colors])


def test_any_form_and_company_of_a_photo_give_one_answer(fitted, held_out):
    together = fitted(held_out.paths)
    with Image.open(held_out.paths[3]) as image:
        tensor = torch.tensor(list(image.tobytes()), dtype=torch.uint8).view(*image.size[::-1], 3)
        for form in held_out.paths[3], image, tensor.permute(2, 0, 1)[None] / 255:
            torch.testing.assert_close(fitted(form)[0], together[3], atol=1e-4, rtol=0)
    assert fitted([]).shape == (0, together.shape[1])


@pytest.mark.filterwarnings("ignore:only .* points")
def test_awkward_photos_train_and_are_scored(hierarchy, train):
    odd = [Image.new("RGB", (50, 50), "red"), Image.new("L", (1, 1)), Image.new("1", (900, 2), 1)]
    sets = [BagOfWords("hue", "harris", 8), FisherVector("sift", 2), FisherVector("color", 2), GIST(16)]
    labels = torch.cat([train.Y[:6], torch.zeros_like(train.Y[:3])])
    assert small(hierarchy, sets).fit([*train.paths[:6], *odd], labels)(odd).isfinite().all()
    assert small(hierarchy, sets).fit([odd[0]] * 2, [["red"], []])(odd).isfinite().all()


def test_given_weights_average_the_forests(hierarchy, train, held_out):
    plain = {"n_components": None, "kernel": False, "balance": False, "weights": [3, 1]}
    annotator = small(hierarchy, ["rgb", "lbp"], **plain).fit(train.paths, train.Y)
    fused, rgb, lbp = annotator.score_readable(held_out.paths, members=True)[0].unbind(1)
    torch.testing.assert_close(fused, 0.75 * rgb + 0.25 * lbp)


def test_state_survives_copies_and_files(fitted, hierarchy, held_out, tmp_path):
    expected = fitted(held_out.paths)
    fitted.save(tmp_path / "model")
    fresh = nn.Sequential(small(hierarchy))
    fresh.load_state_dict(nn.Sequential(fitted).state_dict())
    halved = copy.deepcopy(fitted).half().float()
    for other in hmlc.load(tmp_path / "model"), fresh, pickle.loads(pickle.dumps(fitted)), halved:
        with torch.inference_mode(), torch.autocast("cpu"):
            torch.testing.assert_close(other(held_out.paths), expected)


@pytest.mark.parametrize("version", [1, 2])
def test_a_saved_model_still_gives_its_answers(held_out, version):
    expected = json.loads((SAVED / f"annotator-{version}.json").read_text())
    scores = hmlc.load(SAVED / f"annotator-{version}.safetensors")(held_out.paths[:3])
    torch.testing.assert_close(scores, torch.tensor(expected), atol=0.02, rtol=0)


def backbone():
    layers = nn.Conv2d(3, 6, 3), nn.BatchNorm2d(6), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Dropout()
    return nn.Sequential(*layers)


def test_own_modules_are_frozen_saved_and_attached_again(hierarchy, train, held_out, tmp_path):
    module = backbone()
    sets = [ModuleDescriptor(module, None), PCANet(1, (2, 2), 3, 64), PCANetDescriptor(size=12)]
    annotator = small(hierarchy, sets).train().fit(train.paths, train.Y)
    expected = annotator(held_out.paths)
    assert module.training and hmlc.metrics.auc(held_out.Y, expected) > 0.95
    annotator.save(tmp_path / "model")
    hmlc.load(tmp_path / "model").save(tmp_path / "again")
    loaded = hmlc.load(tmp_path / "again")
    with pytest.raises(RuntimeError, match="attach"):
        loaded(held_out.paths)
    torch.testing.assert_close(loaded.attach(backbone())(held_out.paths), expected)


def test_a_backbone_is_saved_with_the_model(hierarchy, train, held_out, tmp_path):
    annotator = ImageAnnotator(hierarchy, [], backbone=backbone()).fit(train.paths, train.Y)
    expected = annotator(held_out.paths)
    assert annotator.member_names == ["backbone", "kernel"] and hmlc.metrics.auc(held_out.Y, expected) > 0.95
    annotator.save(tmp_path / "model")
    assert torch.equal(hmlc.load(tmp_path / "model").attach(backbone())(held_out.paths), expected)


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


def test_a_photo_unlike_any_in_training_gets_no_tag(fitted, held_out):
    noise = torch.rand(3, 40, 40, generator=torch.Generator().manual_seed(0))
    strangers = [noise, Image.new("RGB", (40, 40), "white")]
    assert not fitted.predict(strangers).any() and fitted.annotate(strangers) == [[], []]
    assert fitted.predict(held_out.paths).any(1).all()


def test_a_dozen_photos_are_enough_to_tell_a_stranger(hierarchy, train, held_out):
    annotator = small(hierarchy, ["rgb", "lbp"]).fit(train.paths[:12], train.Y[:12])
    assert annotator.annotate([Image.new("RGB", (40, 40), "white")]) == [[]]
    assert annotator.predict(held_out.paths).any(1).all()


def test_copies_are_held_out_together(tmp_path):
    generator = torch.Generator().manual_seed(0)
    pictures = nn.functional.interpolate(torch.rand(80, 3, 4, 4, generator=generator), 48, mode="bilinear")
    labels = torch.rand(80, 4, generator=generator) < 0.3  # which no pixel tells
    altered = [
        (picture * 0.9).flip(2) for picture in nn.functional.interpolate(pictures[40:], 40, mode="area")
    ]
    annotator = ImageAnnotator(hmlc.Hierarchy.flat(list("abcd")), ["rgb", "hsv", "gist"])
    with pytest.warns(UserWarning, match="nothing was learnt"):
        held = annotator.cross_fit([*pictures, *pictures[:40], *altered], labels.repeat(2, 1))
    assert hmlc.metrics.auc(labels.repeat(2, 1)[held.rows], held.scores) < 0.62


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


def test_the_report_on_training_photos_names_a_missing_tag(hierarchy, train, tmp_path):
    labels = train.Y.clone()
    labels[4] = hierarchy.encode([["green"]])[0]  # and not "plain"
    annotator, photos = small(hierarchy, ["rgb", "lbp"]), TaggedPhotos(train.paths, labels, hierarchy)
    evaluate_photos(annotator, photos, report=tmp_path, held_out=annotator.cross_fit(photos.paths, labels))
    lacking, examples = (tmp_path / "index.html").read_text().split("seem to lack")[1].split("<h2>")[:2]
    assert lacking.count("<tr>") == 2 and "/4.png</td><td>plain" in lacking
    assert '"4.png' not in examples.split("The worst third")[0]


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


def test_a_dtype_rounds_the_scores_and_nothing_else(hierarchy, train, held_out):
    sets = [ModuleDescriptor(backbone(), 16), PCANetDescriptor(size=12), "rgb"]
    annotator = small(hierarchy, sets).fit(train.paths, train.Y)
    expected = annotator(held_out.paths)
    assert torch.equal(nn.Sequential(annotator).bfloat16()(held_out.paths), expected.bfloat16())
    assert torch.equal(annotator.float()(held_out.paths), expected)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_torchscript_module_is_a_descriptor():
    module, images = backbone().eval(), torch.rand(2, 3, 8, 8)
    scripted = ModuleDescriptor(torch.jit.script(module), 8)
    torch.testing.assert_close(scripted(images), ModuleDescriptor(module, 8)(images))


def test_a_module_that_gives_nan_fails_that_photo(hierarchy, train):
    class LogMean(nn.Module):
        def forward(self, images):
            return images.mean((2, 3)).log()

    photos = [train.paths[0], Image.new("RGB", (48, 36))]
    annotator = small(hierarchy, [LogMean()]).fit(train.paths, train.Y)
    scores, failures = annotator.score_readable(photos)
    assert scores[0].isfinite().all() and scores[1].isnan().all() and "NaN" in failures[1]
    with pytest.raises(ValueError, match=r"image 1: .* finite"):
        annotator.fit(photos, train.Y[:2])


def test_unreadable_photos_are_all_listed_and_rows_never_shift(fitted, hierarchy, train, tmp_path):
    (tmp_path / "cut.png").write_bytes(train.paths[0].read_bytes()[:900])
    paths = [tmp_path / "cut.png", *train.paths, tmp_path / "missing.jpg"]
    labels = torch.cat([train.Y[:1], train.Y, train.Y[:1]])
    with pytest.raises(ValueError, match=r"(?s)2 images cannot be read.*cut\.png.*missing\.jpg"):
        small(hierarchy).fit(paths, labels)
    with pytest.warns(UserWarning, match="2 images"):
        skipping = small(hierarchy).fit(paths, labels, skip_unreadable=True)
    scores, failures = skipping.score_readable(paths)
    assert list(failures) == [0, 49] and scores[[0, 49]].isnan().all()
    torch.testing.assert_close(scores[1:-1], fitted(train.paths))
    with pytest.raises(ValueError, match=r"cut\.png"):
        fitted(paths)


@pytest.fixture
def decoded(monkeypatch):
    """The photos that have been decoded for descriptors."""
    seen, load = [], extraction.load_image
    monkeypatch.setattr(
        extraction, "load_image", lambda path, **size: seen.append(path) or load(path, **size)
    )
    return seen


def test_the_cache_saves_work_and_survives_damage(fitted, hierarchy, train, tmp_path, decoded):
    def decodes(**settings):
        decoded.clear()
        annotator = small(hierarchy, cache=tmp_path, **settings).fit(train.paths, train.Y)
        return len(decoded), annotator

    assert decodes()[0] == 2 * 48
    assert decodes(n_estimators=3)[0] == 0
    keys = sorted(path.name for path in tmp_path.glob("*/*") if path.stat().st_size == 4 + 4 * 944)  # LBP's
    for path in tmp_path.glob(f"*/{keys[0]}"):
        path.write_bytes(path.read_bytes()[:-4])
    for path in tmp_path.glob(f"*/{keys[1]}"):
        shutil.copy(path.with_name(keys[2]), path)
    count, mended = decodes()
    assert count == 2
    torch.testing.assert_close(mended(train.paths), fitted(train.paths))
    assert decodes(longest=40)[0] == 2 * 48


def test_the_cache_notices_new_pixels_and_new_code(hierarchy, train, tmp_path, decoded, monkeypatch):
    class Mean(nn.Module):
        def forward(self, images):
            return images.mean((2, 3))

    paths = [shutil.copy(path, tmp_path) for path in train.paths[:6]]
    annotator = small(hierarchy, [Mean()], cache=tmp_path / "cache").fit(paths, train.Y[:6])
    shutil.copy(train.paths[7], paths[0])
    annotator.fit(paths, train.Y[:6])
    assert len(decoded) == 7
    monkeypatch.setattr(Mean, "forward", lambda self, images: images.std((2, 3)))
    annotator.fit(paths, train.Y[:6])
    assert len(decoded) == 13


def test_the_cache_drops_the_least_recently_used_and_nothing_else(hierarchy, train, tmp_path, monkeypatch):
    def entries_after(rows):
        for path in tmp_path.glob("*/*"):
            os.utime(path, (path.stat().st_mtime - 100,) * 2)
        small(hierarchy, ["lbp"], n_components=None, kernel=False, cache=tmp_path).fit(
            train.paths[rows], train.Y[rows]
        )
        return set(tmp_path.glob("*/*"))

    (tmp_path / ("0" * 32)).mkdir()
    (foreign := tmp_path / ("0" * 32) / ("1" * 32)).write_bytes(bytes(50_000))
    monkeypatch.setattr("hmlc.annotation.cache._MOST_UNUSED_BYTES", 12 * 4096)  # two files a photo
    first = entries_after(slice(0, 6))
    second = entries_after(slice(6, 12)) - first
    last = entries_after(slice(12, 18))
    assert first & last == {foreign} and second < last
    assert len(list(tmp_path.glob("hmlc-readable/*"))) == 12


def test_added_photos_and_keywords_cost_only_the_new_photos(hierarchy, train, tmp_path, decoded):
    paths = [shutil.copy(path, tmp_path) for path in train.paths]
    small(hierarchy, cache=tmp_path / "cache").fit(paths[:40], train.Y[:40])
    with Image.open(paths[0]) as image:
        image.save(paths[0], dpi=(300, 300))  # other bytes, the same pixels
    decoded.clear()
    small(hierarchy, cache=tmp_path / "cache").fit(paths, train.Y)
    assert sorted(decoded) == sorted(paths[40:])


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


def test_a_subclass_of_a_descriptor_is_fitted(hierarchy, train, held_out, tmp_path):
    class Mine(FisherVector):
        pass

    expected = small(hierarchy, [FisherVector("color", 2)]).fit(train.paths, train.Y)(held_out.paths)
    small(hierarchy, [Mine("color", 2)]).fit(train.paths, train.Y).save(tmp_path / "model")
    scores = hmlc.load(tmp_path / "model").attach(Mine("color", 2))(held_out.paths)
    torch.testing.assert_close(scores, expected, atol=0.02, rtol=0)


def test_a_descriptor_that_came_fitted_stays_so_after_loading(hierarchy, train, tmp_path):
    given = FisherVector("color", 2).fit(torch.rand(4, 3, 16, 16))
    small(hierarchy, {"given": given}).fit(train.paths[:12], train.Y[:12]).save(tmp_path / "model")
    again = hmlc.load(tmp_path / "model").fit(train.paths[12:24], train.Y[12:24])
    assert torch.equal(again.descriptors["given"].means, given.means)


def test_the_cache_leaves_room_for_the_model(hierarchy, train, tmp_path, monkeypatch):
    monkeypatch.setattr("hmlc.annotation.cache._LEAST_FREE_BYTES", 1 << 62)
    with pytest.warns(UserWarning, match="nearly full"):
        small(hierarchy, ["rgb"], cache=tmp_path).fit(train.paths, train.Y)
    assert not list(tmp_path.iterdir())


def test_an_unwritable_cache_is_only_a_warning(hierarchy, train):
    with pytest.warns(UserWarning, match="without the cache"):
        assert small(hierarchy, ["rgb"], cache=train.paths[0]).fit(train.paths, train.Y).annotate(train.paths)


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


def test_evaluation_and_report(fitted, held_out, tmp_path):
    path = shutil.copy(held_out.paths[0], tmp_path / "<b>&.png")
    photos = TaggedPhotos([path, *held_out.paths[1:]], held_out.Y, held_out.hierarchy)
    result = json.loads(json.dumps(evaluate_photos(fitted, photos, leaves=True, report=tmp_path)))
    assert result["mean_auc"] == result["ontology_score"] == 1 and len(result["concepts"]) == 5
    assert [row["descriptor"] for row in result["descriptors"]] == fitted.member_names
    page = (tmp_path / "index.html").read_text()
    assert "&lt;b&gt;&amp;.png" in page and "<b>" not in page and "Precision and recall of each tag" in page


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"descriptors": ["gost"]}, "did you mean 'gist'"),
        ({"descriptors": "rgb"}, "must be a list"),
        ({"descriptors": ["rgb"], "weights": [1]}, r"each of \['rgb', 'kernel'\]"),
        ({"descriptors": {"kernel": "rgb"}}, "other than 'kernel'"),
        ({"n_components": None}, "kernel=False"),
    ],
)
def test_bad_settings_are_named(hierarchy, settings, message):
    with pytest.raises(ValueError, match=message):
        ImageAnnotator(hierarchy, **settings)


def test_bad_use_is_named(hierarchy, train):
    with pytest.raises(RuntimeError, match="not fitted"):
        small(hierarchy)(train.paths)
    with pytest.raises(ValueError, match="48 images but 3 rows"):
        small(hierarchy).fit(train.paths, train.Y[:3])
    with pytest.raises(ValueError, match="a label on some"):
        small(hierarchy).fit(train.paths[:2], [[], []])
    with pytest.raises(ValueError, match="no photo has EXIF"):
        small(hierarchy, ["exif"]).fit(train.paths, train.Y)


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
            cwd=SAVED.parents[1],
            env=environment,
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    for job in jobs:
        errors = job.communicate(timeout=600)[1]
        assert job.returncode == 0, errors
