"""What the default recipe promises for photos that are unlike the training ones."""

import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from mock_device import DEVICE, MockDevice
from PIL import ExifTags, Image, ImageDraw, ImageEnhance, ImageOps
from plant_cases import LOBES, SMALL, clutter, drawn, on_card
from torch import nn

import pcanet_torch
from pcanet_torch import PlantIdentifier
from pcanet_torch.plants import Photo, evaluate, held_out, relatives, training, validation_split
from pcanet_torch.plants.classifiers import Examples
from pcanet_torch.plants.framing import lift, pose
from pcanet_torch.plants.kernel import KernelMember
from pcanet_torch.plants.segmentation import find_leaves
from pcanet_torch.plants.shape import shape_features

TRAINING = [
    Photo(drawn(species, n), species, family="Sapindaceae" * (species == "Acer mono"))
    for species in LOBES
    for n in range(8)
]
NEW = [drawn(species, 20) for species in LOBES]
TINTS = {"red": (1, 0.5, 0.5), "green": (0.5, 1, 0.5)}
FIELD = [Photo(clutter(100 * len(name) + n, tint), name) for name, tint in TINTS.items() for n in range(10)]


@pytest.fixture(scope="module")
def plants():
    return PlantIdentifier().fit(TRAINING)


def names(model, images):
    return [candidates[0].species for candidates in model.identify(images)]


def test_angle_light_and_background_do_not_matter(plants):
    turned = [image.rotate(50 + 90 * n, 3, True, fillcolor="white") for n, image in enumerate(NEW)]
    assert names(plants, [on_card(image, light=0.5) for image in turned]) == list(LOBES)
    for images in NEW, turned:
        assert [decision[:2] for decision in plants.decide(images, 0.6)] == [("species", s) for s in LOBES]


def test_nonsense_is_unknown(plants):
    page = Image.new("RGB", (300, 300), "white")
    ImageDraw.Draw(page).multiline_text((30, 30), "Not a leaf at all\n" * 9, "black", font_size=24)
    noise = np.random.default_rng(0).integers(0, 256, (99, 99, 3), np.uint8)
    nonsense = [Image.new("RGB", (99, 99), "white"), Image.new("L", (1, 1)), page, noise, clutter(0)]
    assert plants(nonsense).sum(1).max() < 0.2
    assert {decision.level for decision in plants.decide(nonsense)} == {"unknown"}
    assert plants.identify_observation(nonsense, fusion="borda")[0].score < 0.2


def test_noise_is_unknown_to_a_model_of_field_photos():
    """Half of its photos are grainy, so noise is not far from them by PCANet's counts."""
    noise = np.random.default_rng(0).integers(0, 256, (12, 128, 128, 3), np.uint8)
    grainy = [np.asarray(clutter(n).resize((128, 128))) // 2 + noise[n] // 2 for n in range(11)]
    recipe = replace(SMALL, views=(replace(SMALL.views[0], size=128, block_size=(64, 64)),))
    model = PlantIdentifier(recipe).fit([*grainy[1:], *map(clutter, range(20, 30))], "a" * 10 + "b" * 10)
    photo, nonsense = model([grainy[0], noise[11]])[:, 0]
    assert photo > 0.8 and nonsense < 0.2


def test_a_speck_is_no_leaf():
    picture = torch.full((2, 3, 128, 128), 0.5)
    picture[0, :, 60:62, 60:62] = picture[1, :, 60:66, 60:63] = 0.1
    assert find_leaves(picture, torch.full((2, 2), 1000.0)).found.tolist() == [False, True]


def test_a_photo_gets_one_answer_in_any_batch(plants):
    images = [*NEW, clutter(1)]
    alone = torch.cat([plants(image) for image in images])
    torch.testing.assert_close(plants(images[::-1] * 3)[:4].flip(0), alone, atol=1e-3, rtol=0)


def test_similar_photos_are_the_nearest_embeddings(plants, tmp_path):
    plants.save(tmp_path / "m")
    loaded = pcanet_torch.load(tmp_path / "m")
    distances, rows = torch.cdist(plants.embed(NEW), plants.embed(TRAINING)).topk(3, largest=False)
    for found, species, *expected in zip(loaded.similar(NEW, 3), LOBES, rows, distances, strict=True):
        assert [each.species for each in found] == [species] * 3
        assert found[0].image == f"image {expected[0][0]}"
        assert [each.distance for each in found] == pytest.approx(expected[1].tolist(), abs=0.01)
    assert len(loaded.similar(NEW[0], 1000)[0]) == len(TRAINING)
    assert loaded.families_ == ["Sapindaceae", "Sapindaceae", ""]


def test_evaluate_says_when_it_is_given_training_photos(plants):
    smaller = TRAINING[0]._replace(image=TRAINING[0].image.resize((160, 160)))
    with pytest.warns(UserWarning, match="2 of 5 images are training photos"):
        result = evaluate(plants, [smaller, TRAINING[9], *map(Photo, NEW, LOBES)])
    assert result.summary()["training_images"] == 2


def test_a_few_leaves_among_field_photos_are_taken_whole(capsys):
    with pcanet_torch.show_progress():
        model = PlantIdentifier(SMALL).fit([*FIELD, *(Photo(image, "green") for image in NEW)])
    said = capsys.readouterr().err
    assert "in 3 of 23 images, so all are taken whole" in said and "--backbone" in said
    assert model.similar(NEW[0], 1)[0][0].distance < 0.01


def test_many_field_photos_are_not_all_searched_for_leaves(capsys, monkeypatch):
    monkeypatch.setattr(training, "_PILOT", 6)
    with pcanet_torch.show_progress():
        assert not PlantIdentifier(SMALL).fit(FIELD).models[0].lifts
        assert PlantIdentifier(SMALL).fit(TRAINING).models[0].lifts
    said = capsys.readouterr().err
    assert "in 0 of 6 sampled images, so all are taken whole" in said and "in 24 of 24 images\n" in said


def copies_of(image):
    jpeg = io.BytesIO()
    image.resize((60, 48)).save(jpeg, "JPEG", quality=90)
    brighter = ImageOps.mirror(ImageEnhance.Brightness(image).enhance(0.8))
    return [image, Image.open(jpeg), brighter, image.crop((7, 0, 80, 58))]


@pytest.mark.parametrize("recipe", [SMALL, "paper"])
def test_copies_stay_in_one_fold(recipe):
    """The labels say nothing, so only a copy in another fold could lift the figure above chance."""
    data = [Photo(copy, "abc"[n % 3]) for n in range(12) for copy in copies_of(clutter(n))]
    model = PlantIdentifier(recipe).fit(data)
    assert model.held_out_.copies == [list(range(n, n + 4)) for n in range(0, 48, 4)]
    summary = held_out(model, data).summary()
    assert summary["top1"] == model.validation_[""][1] < 0.65
    assert summary["mean_score"] < 0.65


def test_a_plants_photos_stay_together_though_nothing_names_it(capsys, monkeypatch):
    """Each plant has its own light and look, so the labels say nothing about a new one."""
    tints, colour = np.random.default_rng(0).uniform(0.2, 1, (16, 3)), nn.AdaptiveAvgPool2d(2)
    data = [
        Photo(Image.blend(clutter(plant, tint), clutter(10 * plant + n + 16, tint), 0.6), "abcd"[plant % 4])
        for plant, tint in enumerate(tints)
        for n in range(5)
    ]
    with pcanet_torch.show_progress():
        guessed = PlantIdentifier(SMALL, backbone=colour).fit(data).validation_[""][1]
    assert "like photos are held out together" in capsys.readouterr().err
    monkeypatch.setattr(relatives, "_LEAST_PHOTOS", 1000)
    assert guessed < PlantIdentifier(SMALL, backbone=colour).fit(data).validation_[""][1] - 0.3


def test_many_plants_of_two_photos_each_are_found():
    generator, plants = torch.Generator().manual_seed(0), torch.arange(90) // 2
    looks, backgrounds = torch.rand(2, 45, 3, generator=generator)[:, plants]
    thumbnails = (255 * backgrounds).byte()[..., None, None].expand(-1, -1, 16, 16)
    looks = looks + 0.01 * torch.rand(90, 3, generator=generator)
    groups, single = relatives.with_lookalikes(
        list(range(90)), looks, thumbnails, [n // 2 % 3 for n in range(90)], plants < 0
    )
    assert groups[::2] == groups[1::2] and len(set(groups)) > 9 and not single


def test_species_of_one_plant_each_get_no_figure():
    tints = np.random.default_rng(0).uniform(0.2, 1, (4, 3))
    data = [Photo(clutter(n, tints[n % 4]), "abcd"[n % 4]) for n in range(32)]
    model = PlantIdentifier(SMALL).fit(data)
    assert model.validation_ == {}
    with pytest.warns(UserWarning, match="Most species seem to be one plant"):
        assert held_out(model, data).photos


def test_a_subfolder_is_one_plant_unless_it_is_an_organ_or_the_whole_species():
    folders = ["oak/a", "oak/a", "oak/b", "oak/leaves", "oak/leaves", "oak", "oak", "elm/c", "elm/c"]
    folders += ["fir/leaves", "fir/1", "fir/1"]
    photos = [Photo(f"data/{folder}/{n}.jpg", folder[:3]) for n, folder in enumerate(folders)]
    assert relatives.with_bursts(list(range(12)), photos) == [0, 0, *range(2, 11), 10]


def test_unrelated_photos_are_not_taken_for_one_plant():
    generator, groups = torch.Generator().manual_seed(0), list(range(90))
    truth = torch.arange(90) % 3
    vectors, found = torch.randn(90, 5, generator=generator) + 9 * truth[:, None], truth < 0
    for backgrounds in 255 * torch.rand(90, 3, 1, 1, generator=generator), torch.zeros(90, 3, 1, 1):
        thumbnails = backgrounds.byte().expand(-1, -1, 16, 16)
        assert relatives.with_lookalikes(groups, vectors, thumbnails, truth.tolist(), found) == (
            groups,
            False,
        )


def test_a_cameras_burst_is_one_plant(tmp_path):
    shots = ["A 10:00", "A 10:01", "B 10:01", "A 10:03", "A 10:30", "A broken", "A 10:31", "A 10:32"]
    for n, (camera, time) in enumerate(map(str.split, shots)):
        exif = Image.Exif()
        exif[ExifTags.Base.Model] = camera
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"2024:05:01 {time}:00"
        clutter(n).save(tmp_path / f"{n}.jpg", exif=exif)
    photos = [Photo(tmp_path / f"{n}.jpg", "oak" if n < 6 else "elm") for n in range(8)]
    groups = relatives.with_bursts(list(range(9)), [*photos, Photo(clutter(0), "oak")])
    assert groups == [0, 0, 2, 0, 4, 5, 6, 7, 8]


def test_the_kernel_learns_species_of_two_looks_and_distrusts_what_is_far():
    generator, corner = torch.Generator().manual_seed(0), torch.arange(120) % 4
    vectors = torch.stack([corner % 2, corner // 2], 1) + 0.05 * torch.randn(120, 2, generator=generator)
    truth, all_ = (corner % 3 == 0).long(), torch.ones(120, dtype=torch.bool)
    kernel, examples = KernelMember(), Examples(truth, all_.float(), torch.arange(120) % 5, all_, 2)
    values, trust = kernel.cross_fit({"shape": vectors}, examples, all_)
    assert torch.equal(values.argmax(1), truth) and trust.median() == pytest.approx(1, abs=0.1)
    assert kernel({"shape": torch.tensor([[0.5, 0.5]])})[1] < 0.1
    guesses = torch.randint(2, (120,), generator=generator)
    noise = {"shape": torch.randn(120, 60, generator=generator)}
    values, _ = kernel.cross_fit(noise, examples._replace(truth=guesses), all_)
    assert (
        (values.argmax(1) == guesses).float().mean()
        < 0.7
        < (kernel(noise)[0].argmax(1) == guesses).float().mean()
    )


def test_a_model_with_a_kernel_is_saved_whole(tmp_path):
    data = [Photo(drawn(species, n), species) for species in LOBES for n in range(11)]
    model = PlantIdentifier(SMALL).fit(data)
    assert "kernel" in model.models[0].blend and names(model, NEW) == list(LOBES)
    model.save(tmp_path / "m")
    assert torch.equal(pcanet_torch.load(tmp_path / "m")([*NEW, clutter(0)]), model([*NEW, clutter(0)]))


def test_validation_split_keeps_files_with_the_same_bytes_together(tmp_path):
    for n in range(16):
        clutter(n // 2).save(tmp_path / f"{n}.png")
    for seed in range(3):
        _, validation = validation_split([Photo(tmp_path / f"{n}.png", "oak") for n in range(16)], seed)
        assert len(validation) == 4 and len({int(photo.image.stem) // 2 for photo in validation}) == 2


def test_a_backbone_that_knows_better_takes_over_and_is_saved(tmp_path, monkeypatch):
    """PCANet's filters sum to zero, so a slight tint is lost on it, but not on a mean colour."""
    data = [
        Photo(np.asarray(clutter(n)) // 2 + np.uint8([60 * (n % 2), 0, 0]), "ab"[n % 2]) for n in range(48)
    ]
    module = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 3))
    nn.init.eye_(module[2].weight)
    grey = replace(SMALL, views=SMALL.views[:1])
    model = PlantIdentifier(grey, backbone=module).fit(data[:40])
    assert list(model.models[0].blend) == ["backbone"]
    model.save(tmp_path / "m")
    loaded = pcanet_torch.load(tmp_path / "m")
    with pytest.raises(RuntimeError, match="attach"):
        loaded(data[40:])
    monkeypatch.delattr(pcanet_torch.PCANet, "_features")
    nn.init.zeros_(module[2].weight)
    assert names(loaded.attach(module), data[40:]) == [photo.species for photo in data[40:]]
    assert torch.equal(loaded.embed(data[40:]), model.embed(data[40:]))


def test_among_very_many_species_a_backbone_works_without_pcanet(monkeypatch, tmp_path):
    monkeypatch.setattr(training, "MANY_SPECIES", 1)
    monkeypatch.delattr(pcanet_torch.PCANet, "_features")
    PlantIdentifier(SMALL, backbone=nn.AdaptiveAvgPool2d(1)).fit(FIELD).save(tmp_path / "m")
    model = pcanet_torch.load(tmp_path / "m").attach(nn.AdaptiveAvgPool2d(1))
    assert names(model, [clutter(1, tint) for tint in TINTS.values()]) == list(TINTS)
    assert model.embed(clutter(1)).shape == (1, 3)


def test_only_the_crops_to_decode_and_the_answers_leave_the_device():
    model = PlantIdentifier(SMALL, backbone=nn.AdaptiveAvgPool2d(2)).fit(TRAINING)
    expected = names(model, NEW)
    with MockDevice() as mock:
        model.to(DEVICE)
        mock.trips.clear()
        assert names(model, [*NEW, clutter(0)])[:3] == expected
    assert {function for _, function in mock.trips} <= {"frame_leaves", "_look", "<genexpr>"}
    assert max(size for size, _ in mock.trips) <= 4 * len(LOBES)


def test_framing_and_shape_stay_on_the_device():
    """On "meta", a tensor from another device or a look at a value is an error."""
    sizes = torch.ones(2, 2, device="meta")
    leaves = find_leaves(torch.empty(2, 3, 128, 128, device="meta"), sizes)
    frames = pose(lift(torch.empty(2, 3, 256, 256, device="meta"), leaves, sizes), 224, True)
    assert shape_features(frames[:, 3:]).device.type == "meta"
