import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from plant_cases import LOBES, SMALL, clutter, drawn, leaf, on_card, photos

import pcanet_torch
from pcanet_torch import PlantIdentifier
from pcanet_torch._io import onnx
from pcanet_torch.plants import members
from pcanet_torch.plants.export import OnePhoto, check_photos
from pcanet_torch.plants.pictures import PictureMaker
from pcanet_torch.plants.recipes import RECIPES
from pcanet_torch.plants.resampling import TensorImage

runtime = pytest.importorskip("onnxruntime")
SAVED = Path(__file__).parent.parent / "saved"


def raw(image):
    return torch.from_numpy(np.array(image))


@pytest.mark.parametrize(
    "maker",
    [
        PictureMaker(RECIPES["default"], False, True, (96, 128)),
        PictureMaker(replace(SMALL, crop=True, lift=False), False, False, None),
        PictureMaker(RECIPES["paper"], False, False, None),
    ],
)
def test_a_tensor_gives_the_pictures_that_pillow_does(maker):
    odd = [raw(on_card(drawn("Acer mono")).resize((131, 500))), raw(Image.new("RGB", (1, 1), "red"))]
    for photo in check_photos() + odd:
        [(_, row)] = maker.read([photo.permute(2, 0, 1)], [0], "", [], torch.device("cpu"))
        expected, found = maker.split(row), maker.traced(TensorImage(photo))
        for ours, theirs in zip([*found.views, *found[1:]], [*expected.views, *expected[1:]], strict=True):
            assert ours.shape == theirs.shape
            assert (ours.float() - theirs).abs().sum() <= 0.3 * ours.numel()  # older Pillows round otherwise


def test_the_check_photos_take_each_way_through_framing():
    maker = PictureMaker(RECIPES["default"], False, True, None)
    scan, table, cluttered = (maker.traced(TensorImage(photo)) for photo in check_photos())
    assert scan.found() and not cluttered.found()
    assert (scan.cover.float() - table.cover).abs().mean() < 3


@pytest.mark.parametrize("version", [1, 2])
def test_what_is_traced_answers_as_a_saved_model_does(version):
    plants = pcanet_torch.load(SAVED / f"plants-{version}.safetensors")
    for photo in leaf("Acer mono", 7), leaf("Salix alba", 7, "Flower"), clutter(0):
        torch.testing.assert_close(OnePhoto(plants)(raw(photo)), plants([photo]), atol=0.02, rtol=0)


def test_the_file_answers_as_the_identifier_does(tmp_path, monkeypatch):
    monkeypatch.setattr(members, "_LEAST_HELD_OUT", 10)
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 28, 28), torch.nn.Flatten())
    plants = PlantIdentifier(SMALL, backbone=network).fit(photos())
    assert set(plants.models[0].kernel.inputs) == {"shape", "backbone"}
    assert plants.export(tmp_path / "plants.onnx") < 0.1

    session = runtime.InferenceSession(tmp_path / "plants.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["labels"]) == sorted(LOBES)
    queries = [leaf(name, 7) for name in LOBES] + [clutter(1)]
    queries += [Image.fromarray(queries[0]).resize((1300, 975)), Image.new("RGB", (1, 1))]
    scores = np.concatenate([session.run(["scores"], {"image": np.array(each)})[0] for each in queries])
    torch.testing.assert_close(torch.from_numpy(scores), plants(queries), atol=0.03, rtol=0)
    assert scores[:3].max(1).min() > 0.5


def test_the_check_notices_a_fault_in_scores_that_are_all_near_zero(tmp_path):
    rows = torch.tensor([[1e-6, 2e-6], [3e-6, 1e-6], [0, 1e-6]])
    settings = dict(input_name="X", axes={0: "rows"}, tolerance=0.1, metadata={}, relative=True)
    with pytest.raises(ValueError, match=r"differ from the model's by 0\.67"):
        onnx.write_onnx(torch.nn.ReLU(), tmp_path / "a.onnx", checks=[(rows, rows.flip(1))], **settings)


def test_what_cannot_be_exported_is_refused_with_the_reason(tmp_path):
    plants = pcanet_torch.load(SAVED / "plants-1.safetensors")
    plants.upright = True
    with pytest.raises(ValueError, match="--upright cannot be exported"):
        plants.export(tmp_path / "a.onnx")
    with pytest.raises(RuntimeError, match="not fitted"):
        PlantIdentifier().export(tmp_path / "a.onnx")
    network = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(2), torch.nn.Flatten())
    PlantIdentifier(SMALL, backbone=network).fit(photos(range(2))).save(tmp_path / "own")
    with pytest.raises(ValueError, match=r"call attach\(module\)"):
        pcanet_torch.load(tmp_path / "own").export(tmp_path / "a.onnx")
    assert not (tmp_path / "a.onnx").exists()
