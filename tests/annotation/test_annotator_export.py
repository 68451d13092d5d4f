import json

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import hmlc
from hmlc import ImageAnnotator
from hmlc.annotation import read_photos

runtime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnxscript")


def backbone():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return nn.Sequential(nn.Conv2d(3, 16, 16, 16), nn.ReLU(), nn.AvgPool2d(14), nn.Flatten())


@pytest.fixture(scope="module")
def train(album, hierarchy):
    return read_photos(album / "train.csv", hierarchy)


@pytest.mark.parametrize("weights", ["learn", "equal"])  # the second keeps every set and its forest
def test_the_file_scores_raw_photos_as_the_annotator_does(album, hierarchy, train, tmp_path, weights):
    annotator = ImageAnnotator(hierarchy, backbone=backbone(), weights=weights, n_estimators=4)
    annotator.fit(train.paths, train.Y).save(tmp_path / "model")
    assert hmlc.load(tmp_path / "model").attach(backbone()).export(tmp_path / "a.onnx") < 1e-3
    session = runtime.InferenceSession(tmp_path / "a.onnx")
    facts = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    assert facts["labels"] == list(hierarchy.names) and facts["thresholds"] == annotator.thresholds_.tolist()
    photos = [Image.open(album / f"{n}.png") for n in range(48, 54)]
    photos += [photos[0].resize((300, 470)), photos[1].resize((400, 20)), Image.new("RGB", (1, 1), "white")]
    scores = np.concatenate([session.run(["scores"], {"image": np.asarray(photo)})[0] for photo in photos])
    np.testing.assert_allclose(scores, annotator(photos), atol=0.02)
    assert scores[:6].max(1).min() > 0.5


def test_other_descriptor_sets_are_refused_with_the_way_out(hierarchy, train, tmp_path):
    annotator = ImageAnnotator(hierarchy, ["rgb"], n_estimators=4)
    with pytest.raises(RuntimeError, match="not fitted"):
        annotator.export(tmp_path / "a.onnx")
    with pytest.raises(
        ValueError, match="uses rgb, which cannot be exported: train one with --backbone dinov2"
    ):
        annotator.fit(train.paths, train.Y).export(tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())
