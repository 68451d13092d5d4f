import copy
import json
import pickle
from pathlib import Path

import pytest
import torch
from annotator_cases import small
from PIL import Image
from torch import nn

import hmlc
from hmlc import ImageAnnotator, LabelRules

pytestmark = pytest.mark.filterwarnings("ignore:nothing was learnt")

SAVED = Path(__file__).parents[1] / "saved"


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


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_a_saved_model_still_gives_its_answers(held_out, version):
    expected = json.loads((SAVED / f"annotator-{version}.json").read_text())
    scores = hmlc.load(SAVED / f"annotator-{version}.safetensors")(held_out.paths[:3])
    torch.testing.assert_close(scores, torch.tensor(expected), atol=0.02, rtol=0)


def test_a_model_of_format_3_doubts_a_photo_as_it_did():
    members = torch.tensor([0.9] * 3 + [0.0] * 3 + [0.9] * 2 + [0.0] * 2).expand(1, 3, 10)
    fusion = hmlc.load(SAVED / "annotator-3.safetensors").fusion
    scores = fusion(members, torch.tensor([[0.0, 9], [0.3, 9], [0.49, 0]]))[:, 2]
    assert scores.tolist() == pytest.approx([0.98, 0.919, 0.692], abs=1e-3)


def test_a_photo_unlike_any_in_training_gets_no_tag(fitted, held_out):
    noise = torch.rand(3, 40, 40, generator=torch.Generator().manual_seed(0))
    strangers = [noise, Image.new("RGB", (40, 40), "white")]
    assert not fitted.predict(strangers).any() and fitted.annotate(strangers) == [[], []]
    assert fitted.predict(held_out.paths).any(1).all()


def test_a_dozen_photos_are_enough_to_tell_a_stranger(hierarchy, train, held_out):
    annotator = small(hierarchy, ["rgb", "lbp"]).fit(train.paths[:12], train.Y[:12])
    assert annotator.annotate([Image.new("RGB", (40, 40), "white")]) == [[]]
    assert annotator.predict(held_out.paths).any(1).all()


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
