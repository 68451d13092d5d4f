import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from plant_cases import LOBES, SMALL, leaf, on_card, photos, write_folders

import pcanet_torch
from pcanet_torch import LinearSVM, PCANet, PlantIdentifier
from pcanet_torch.plants import Photo, evaluate, pictures, storage

ORGANS = ("Leaf", "Flower")
QUERIES = photos([7], ORGANS)
SAVED = Path(__file__).parent.parent / "saved"


@pytest.fixture(scope="module")
def model():
    """Two organs, and a third that only one species has."""
    stripes = np.indices((40, 40))[1] % 8 * np.uint8(30)
    stems = [Photo(np.roll(stripes, n, 1).astype(np.uint8), "Salix alba", organ="Stem") for n in range(4)]
    return PlantIdentifier(SMALL).fit(photos(organs=ORGANS) + stems)


def best(answers):
    return [candidates[0].species for candidates in answers]


@pytest.mark.parametrize("recipe", ["default", pytest.param("paper", marks=pytest.mark.cpu_kernels)])
def test_every_form_of_a_picture_gets_one_answer(tmp_path, device, recipe):
    plants = PlantIdentifier(recipe).to(device).fit(write_folders(tmp_path, range(4)))
    pixels = leaf("Acer mono", 5)
    Image.fromarray(pixels).save(tmp_path / "new.tif")
    planes = torch.from_numpy(pixels).permute(2, 0, 1).to(device)
    forms = [tmp_path / "new.tif", Image.fromarray(pixels), pixels, planes, planes[None] / 255]
    scores = plants(forms)
    assert scores.device.type == device.type
    torch.testing.assert_close(scores, scores[:1].expand(5, -1))
    assert 0.5 < scores[0].sum() <= 1 + 1e-6
    assert best(plants.identify(forms)) == ["Acer mono"] * 5
    assert plants.identify([]) == []


def test_the_paper_recipe_is_the_preset_with_a_plain_svm():
    images = torch.from_numpy(np.stack([leaf(s, v, size=(128, 128)) for v in range(3) for s in LOBES]))
    images, names = images.permute(0, 3, 1, 2), list(LOBES) * 3
    plants = PlantIdentifier("paper").fit(images, names)
    prepared = PCANet.preset_transform("lifeclef2015")(images)
    counts = PCANet.preset("lifeclef2015").fit(prepared).counts(prepared)
    expected = LinearSVM(fit_intercept=False).fit(counts, names).coef_
    assert (plants.models[0].svm.coef_ - expected).norm() < 0.01 * expected.norm()


def test_unknown_and_untrained_organs_are_judged_from_the_picture(model, device):
    model = copy.deepcopy(model).to(device)
    truth = [photo.species for photo in QUERIES]
    assert model.organs_ == ["Flower", "Leaf", "Stem"]
    assert best(model.identify(QUERIES)) == truth
    assert best(model.identify([photo.image for photo in QUERIES])) == truth
    with pytest.warns(UserWarning, match=r"'Flowr' .*did you mean 'Flower'"):
        assert best(model.identify([photo.image for photo in QUERIES], organ="Flowr")) == truth


def test_every_organ_can_name_every_species():
    data = [p._replace(organ="Leaf" if p.species == "Acer mono" else "LeafScan") for p in photos()]
    plants = PlantIdentifier(SMALL).fit(data)
    for organ in plants.organs_:
        assert best(plants.identify([leaf(species, 7) for species in LOBES], organ=organ)) == list(LOBES)
    assert {organ: count for organ, (count, _) in plants.validation_.items()} == {"Leaf": 6, "LeafScan": 12}


def test_each_photo_of_a_mixed_list_is_scored_by_its_organ_or_by_all(model, device, monkeypatch):
    model = copy.deepcopy(model).to(device)
    model.models[-1].blend = {"counts": [2.3, 2.3]}  # sure of some photos, and in doubt about others
    images = [photo.image for photo in QUERIES]
    by_organ = torch.stack([model(images, organ) for organ in model.organs_], 1)
    maker, router = model._maker(False, False), model.models[-1]
    [(_, pixels)] = maker.read(images, range(len(images)), "", [], device)
    shares = router(router.features(maker.split(pixels), None), maker.split(pixels))
    shares[shares < 0.01 * shares.amax(1, keepdim=True)] = 0
    assert 1 < (shares > 0).sum() / len(images) < 3
    mixed = (shares[:, :, None] * by_organ).sum(1) / shares.sum(1, keepdim=True)
    expected = torch.cat([by_organ, mixed[:, None]], 1).flatten(0, 1)
    listed = [Photo(image, organ=organ) for image in images for organ in (*model.organs_, "")]
    monkeypatch.setattr(pictures, "batch_size", lambda device: 4)
    scores, failures = model.scores([*listed[:5], Photo("missing.jpg"), *listed[5:]])
    assert [failure.row for failure in failures] == [5] and not scores[5].any()
    torch.testing.assert_close(torch.cat([scores[:5], scores[6:]]), expected)


@pytest.mark.parametrize("fusion", ["borda", "mean"])
def test_an_observation_outvotes_a_stray_photo(model, fusion):
    plant = [leaf("Salix alba"), leaf("Acer mono", 7), leaf("Acer mono", 7, "Flower")]
    assert model.identify_observation(plant, fusion=fusion)[0].species == "Acer mono"


def test_observations_may_be_a_tensor(model):
    scores = model(QUERIES[:3])
    assert torch.equal(model.fuse(scores, torch.tensor([4, 4, 1])), model.fuse(scores, ["a", "a", "b"]))
    with pytest.raises(ValueError, match="3 rows, but there are 2"):
        model.fuse(scores, [0, 1])


def test_few_images_and_unseen_species():
    one_each = PlantIdentifier(SMALL).fit(photos([0]))
    assert best(one_each.identify(photos([0]))) == list(LOBES)
    assert one_each.validation_ == {}
    lone = PlantIdentifier(SMALL).fit(photos()[:13])
    assert lone.validation_ == {"Leaf": (12, 1.0)}
    assert best(lone.identify(leaf("Salix alba"))) == ["Salix alba"]
    with pytest.raises(ValueError, match="at least two species"):
        PlantIdentifier(SMALL).fit(photos()[:6])
    with pytest.warns(UserWarning, match=r"'Acer monno' .*did you mean 'Acer mono'"):
        summary = evaluate(lone, [leaf("Acer mono", 7)] * 2, ["acer_mono", "Acer monno"]).summary()
    assert (summary["top1"], summary["image_score"], summary["unseen_species"]) == (0.5, 0.5, ["Acer monno"])
    with pytest.raises(RuntimeError, match="not fitted"):
        PlantIdentifier().identify(leaf("Acer mono"))


def test_unreadable_images_are_all_listed_and_shift_no_label(tmp_path):
    clean = photos()
    data = [
        Photo(tmp_path / "a.jpg", "Ghost", organ="Stem"),
        *clean[:7],
        Photo("b.jpg", "Acer mono"),
        *clean[7:],
    ]
    plants = PlantIdentifier(SMALL)
    with pytest.raises(ValueError, match=r"(?s)2 images.*a\.jpg.*b\.jpg"):
        plants.fit(data)
    with pytest.warns(UserWarning, match="going on without"):
        plants.fit(data, skip_unreadable=True)
    assert torch.equal(plants(clean), PlantIdentifier(SMALL).fit(clean)(clean))


def test_a_tight_budget_spills_to_disk_with_the_same_result(monkeypatch, capsys):
    data = photos(organs=ORGANS)
    with pytest.raises(MemoryError, match=r"memory budget is 0\.1 GB"):
        PlantIdentifier(SMALL, memory=0.1).fit(data)
    expected = PlantIdentifier(SMALL).fit(data)(QUERIES)
    monkeypatch.setattr(storage, "_solver_bytes", lambda *sizes: 0)
    monkeypatch.setattr(storage, "_PHOTO_BYTES", 0)
    with pcanet_torch.show_progress():
        plants = PlantIdentifier(SMALL, memory=storage._OVERHEAD / 1e9).fit(data)
    assert "of disk" in capsys.readouterr().err
    assert torch.equal(plants(QUERIES), expected)


def test_a_loaded_model_does_not_depend_on_its_file(model, tmp_path):
    model.save(tmp_path / "m")
    loaded = pcanet_torch.load(tmp_path / "m")
    loaded(QUERIES[:1])
    (tmp_path / "m").write_bytes(bytes((tmp_path / "m").stat().st_size))  # in place, as cp does
    assert torch.equal(loaded(QUERIES), model(QUERIES))


def test_a_failed_fit_keeps_the_earlier_one(model, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    plants = copy.deepcopy(model)
    monkeypatch.setattr(LinearSVM, "cross_fit", interrupt)
    with pytest.raises(KeyboardInterrupt):
        plants.fit(photos()[:12])
    assert plants.identify(QUERIES) == model.identify(QUERIES)


def test_copies_of_a_loaded_model_are_whole(model, tmp_path):
    def opened():
        return pcanet_torch.load(tmp_path / "m")

    model.save(tmp_path / "m")
    opened().save(tmp_path / "m")
    fresh = PlantIdentifier("paper")
    fresh.load_state_dict(opened().state_dict())
    images = [photo.image for photo in QUERIES]
    for twin in (
        opened(),
        fresh,
        copy.deepcopy(opened()),
        pickle.loads(pickle.dumps(opened())),
        opened().half(),
    ):
        assert twin.identify(images) == model.identify(images)


def test_classes_from_a_file_are_checked(model, tmp_path):
    altered = copy.deepcopy(model)
    altered.models[1].classes[0] = 99
    altered.save(tmp_path / "m")
    with pytest.raises(ValueError, match=r"cannot load .*classes of model 1"):
        pcanet_torch.load(tmp_path / "m").identify(QUERIES)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_saved_file_gives_its_answers(version):
    scores = pcanet_torch.load(SAVED / f"plants-{version}.safetensors")([photo.image for photo in QUERIES])
    expected = torch.tensor(json.loads((SAVED / f"plants-{version}.json").read_text()))
    torch.testing.assert_close(scores, expected, atol=0.005, rtol=0)


def test_a_file_of_format_1_decides_and_says_what_it_lacks():
    old = pcanet_torch.load(SAVED / "plants-1.safetensors")
    assert [decision.name for decision in old.decide(QUERIES, 0.5)] == [photo.species for photo in QUERIES]
    assert evaluate(old, QUERIES).summary()["training_images"] == 0
    with pytest.raises(ValueError, match="train it again"):
        old.similar(QUERIES)


def test_real_leaves(shared_data):
    leaves = shared_data / "swedish-leaves"
    training = pcanet_torch.plants.read_photos(leaves / "train")[::7]
    test = pcanet_torch.plants.read_photos(leaves / "test")[::4]
    test = [
        p._replace(image=on_card(Image.open(p.image).rotate(70 * n, 3, True, fillcolor="white")))
        for n, p in enumerate(test)
    ]
    result = evaluate(PlantIdentifier().fit(training), test)
    assert result.summary()["top1"] > 0.88
    assert result.scores.amax(1).mean() == pytest.approx(result.summary()["top1"], abs=0.15)
