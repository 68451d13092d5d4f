import pytest
import torch
from annotator_cases import small
from PIL import Image
from torch import nn

import hmlc
from hmlc import ImageAnnotator
from hmlc.descriptors import FisherVector, ModuleDescriptor, PCANetDescriptor
from pcanet_torch import PCANet

pytestmark = pytest.mark.filterwarnings("ignore:nothing was learnt")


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
