import json
import sys

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from pcanet_torch._core import backbone as backbones
from pcanet_torch._core.backbone import Backbone

TINY = dict(patch_size=8, embed_dim=24, depth=2, num_heads=2, img_size=32)


@pytest.fixture
def folder(tmp_path):
    """A small transformer saved in timm's format, and the network itself."""
    timm = pytest.importorskip("timm")
    torch.manual_seed(0)
    network = timm.create_model("vit_small_patch14_reg4_dinov2", **TINY).eval()
    facts = dict(mean=[0.4, 0.5, 0.6], std=[0.2] * 3, input_size=[3, 32, 32], fixed_input_size=True)
    config = dict(architecture="vit_small_patch14_reg4_dinov2", model_args=TINY, pretrained_cfg=facts)
    (tmp_path / "config.json").write_text(json.dumps(config))
    save_file(network.state_dict(), tmp_path / "model.safetensors")
    return tmp_path, network


def pictures(count=5, side=32):
    return torch.randint(256, (count, 3, side, side), generator=torch.Generator().manual_seed(1)).byte()


def reopened(backbone):
    other = Backbone._from_settings(json.loads(json.dumps(backbone._settings())))
    other.load_state_dict(backbone.state_dict())
    return other


@pytest.mark.parametrize("bfloat16, tolerance", [(False, 1e-5), (True, 0.05)])
def test_a_transformer_gives_its_class_token_and_mean_patch(folder, monkeypatch, bfloat16, tolerance):
    monkeypatch.setattr(backbones, "multiplies_bfloat16", lambda device: bfloat16)
    path, network = folder
    tokens = network.forward_features((pictures() / 255 - torch.tensor([0.4, 0.5, 0.6]).view(3, 1, 1)) / 0.2)
    backbone = Backbone(path)
    expected = torch.cat([tokens[:, 0], tokens[:, 5:].mean(1)], 1)
    torch.testing.assert_close(backbone(pictures()), expected, atol=tolerance, rtol=0)
    assert backbone.parts == 2 and backbone(pictures(0)).shape == (0, 48)


def test_a_saved_backbone_needs_neither_its_folder_nor_the_random_state(folder):
    state = torch.get_rng_state()
    backbone = Backbone(folder[0], size=(16, 24))
    (folder[0] / "model.safetensors").unlink()
    assert torch.equal(reopened(backbone).half()(pictures()), backbone(pictures()))
    assert torch.equal(state, torch.get_rng_state())


def test_a_module_is_attached_again_after_loading():
    def module():
        return nn.Sequential(nn.Conv2d(3, 4, 8, 8), nn.BatchNorm2d(4), nn.Flatten())

    backbone = Backbone(module(), 16).train()
    loaded = reopened(reopened(backbone))
    with pytest.raises(RuntimeError, match="attach"):
        loaded(pictures())
    assert torch.equal(loaded.attach(module())(pictures()), backbone(pictures()))


def test_a_convolutional_network_by_name_gives_pooled_features():
    pytest.importorskip("timm")
    try:
        backbone = Backbone("resnet18.a1_in1k", 64)
    except OSError as error:
        pytest.skip(f"the weights cannot be downloaded: {error}")
    assert backbone.parts == 1 and reopened(backbone)(pictures(2)).shape == (2, 512)


def test_wrong_sources_are_named(folder, monkeypatch):
    with pytest.raises(ValueError, match="unknown backbone 'dino2'"):
        Backbone("dino2")
    (folder[0] / "config.json").write_text('{"model_type": "dinov2"}')
    with pytest.raises(ValueError, match="timm's format"):
        Backbone(folder[0])
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(ImportError, match=r"pip install timm.*\[pretrained\]"):
        Backbone("dinov2")
