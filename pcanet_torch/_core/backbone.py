"""A frozen, pretrained network that turns pictures into vectors, for plants and annotation alike."""

import copy
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, nn

from .._io.files import PathLike
from .._io.images.resizing import stretch
from .lazy import import_extra
from .memory import in_pieces, piece_bytes
from .model import Model
from .precision import users_precision
from .private import is_traced, multiplies_bfloat16

BackboneLike = PathLike | nn.Module
ModelT = TypeVar("ModelT", bound=Model)

_SHORT_NAMES = {"dinov2": "vit_small_patch14_reg4_dinov2.lvd142m"}
_UNATTACHED = (
    "this model was trained with a module of your own ({}), whose code is not in the file: "
    "load it in Python and call attach(module)"
)
_USUAL_SIDE = 224
_LARGEST_OWN_SIDE = 384
_BYTES_PER_PIXEL = 80  # of a network's intermediates: four pictures of 224×224 fill a CPU's cache


class Backbone(Model):
    """A frozen network from (N, 3, H, W) pictures to (N, D) float32 vectors.

    A transformer gives its class token and then its mean patch token. Any other timm network gives its
    pooled features. timm's networks run in bfloat16 on hardware that multiplies it, and a saved file holds
    all that is needed to build them again. Of a module it holds the weights only: see `attach`.

    Args:
        source: "dinov2", any timm name, a folder that holds a timm model's `config.json` and weights, or a
            module from (N, 3, H, W) floats in [0, 1] to (N, D). A name is downloaded on first use.
        size: The side, or (height, width), to which pictures are stretched. None takes the size at which
            the network was trained, or 224 if that is unknown or above 384.

    Attributes:
        name: What `source` was called.
        size: (height, width).
        parts: How many vectors of equal width lie side by side in the output: 2 for a transformer, else 1.

    Example:
        >>> module = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 16, 16), torch.nn.Flatten())
        >>> Backbone(module, size=32)(torch.rand(5, 3, 48, 64)).shape
        torch.Size([5, 32])
    """

    def __init__(self, source: BackboneLike | None, size: int | Sequence[int] | None = None) -> None:
        super().__init__()
        self.name = ""
        self.size = _height_and_width(_USUAL_SIDE if size is None else size)
        self.network: nn.Module | None = None
        self._blueprint: dict[str, Any] | None = None  # how timm builds the network
        self._waiting: dict[str, Tensor] = {}  # a loaded module's weights, until `attach`
        self._bfloat16_copy: list[nn.Module] = []  # in a list, to be no submodule
        if isinstance(source, nn.Module):
            self.name, self.network = type(source).__name__, frozen_copy(source).to(self.device)
        elif source is not None:
            self.name = os.fspath(source)
            self.network, self._blueprint, self.size = _fetch(self.name, size and self.size)
        # A timm network, also one that is passed as a module, knows how its input is standardised.
        known = getattr(self.network, "pretrained_cfg", {})
        self.register_buffer("mean", torch.tensor(known.get("mean", [0.0] * 3)).float().view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(known.get("std", [1.0] * 3)).float().view(-1, 1, 1))

    mean: Tensor
    std: Tensor

    @property
    def parts(self) -> int:
        return 2 if getattr(self.network, "num_prefix_tokens", 0) else 1

    def attach(self, module: nn.Module) -> Self:
        """Give the saved weights to a copy of `module`, and use that.

        Args:
            module: A module of the architecture that the backbone was made from.

        Returns:
            This backbone.
        """
        module = frozen_copy(module)
        module.load_state_dict(self._waiting if self.network is None else self.network.state_dict())
        self.network, self._waiting, self._bfloat16_copy = module.to(self.device), {}, []
        return self

    def forward(self, pictures: Tensor) -> Tensor:
        """Return (N, D) float32 vectors for (N, 3, H, W) pictures: uint8, or floats in [0, 1]."""
        if self.network is None:
            raise RuntimeError(_UNATTACHED.format(self.name))
        if is_traced(pictures):
            return self._vectors(self.network, pictures)
        halved = self._blueprint is not None and multiplies_bfloat16(self.device)
        if halved and not self._bfloat16_copy:
            self._bfloat16_copy = [_with_bfloat16_matrices(self.network)]
        network = self._bfloat16_copy[0] if halved else self.network
        vectors: list[Tensor] = []

        def run(rows: slice) -> None:
            vectors.append(self._vectors(network, pictures[rows].to(self.device)))

        bytes_each = min(_BYTES_PER_PIXEL * self.size[0] * self.size[1], piece_bytes(self.device))
        with (
            users_precision(),
            torch.no_grad(),
            torch.autocast(self.device.type, torch.bfloat16, enabled=halved),
        ):
            in_pieces(run, len(pictures), bytes_each, self.device)
        return torch.cat(vectors) if vectors else self(pictures.new_zeros(1, 3, *self.size))[:0]

    def _vectors(self, network: Any, pictures: Tensor) -> Tensor:
        pixels = pictures.float() if pictures.is_floating_point() else pictures / 255
        if pixels.shape[2:] != self.size:
            pixels = stretch(pixels, self.size, "bicubic").clamp(0, 1)
        pixels = (pixels - self.mean) / self.std
        if self._blueprint is None:
            pixels = pixels.to(next((p.dtype for p in network.parameters()), torch.float32))
        if not hasattr(network, "pretrained_cfg"):
            return checked_vectors(network, pixels)
        features = network.forward_features(pixels)
        if self.parts == 1:
            return network.forward_head(features, pre_logits=True).float()
        return torch.cat(
            [features[:, 0].float(), features[:, network.num_prefix_tokens :].float().mean(1)], 1
        )

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode, where a picture's vector does not depend on its batch."""
        return super().train(False)

    def extra_repr(self) -> str:
        return f"{self.name!r}, size={self.size}"

    def _settings(self) -> dict[str, Any]:
        return {"name": self.name, "size": self.size, "blueprint": self._blueprint}

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Self:
        backbone = cls(None, settings["size"])
        backbone.name, backbone._blueprint = settings["name"], settings["blueprint"]
        if backbone._blueprint is not None:
            backbone.network = _build(**backbone._blueprint)
        return backbone

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Move the network, but keep its types, as a Model does with its buffers."""
        super()._apply(fn, recurse=False)
        if self.network is not None:
            self.network.to(self.device)
        self._bfloat16_copy = []
        return self

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination.update({f"{prefix}network.{name}": tensor for name, tensor in self._waiting.items()})

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        self._bfloat16_copy = []
        if self.network is None:
            start = prefix + "network."
            keys = [key for key in state_dict if key.startswith(start)]
            self._waiting = {key.removeprefix(start): state_dict.pop(key).clone() for key in keys}
        super()._load_from_state_dict(state_dict, prefix, *args)


def frozen_copy(module: nn.Module) -> nn.Module:
    """Return a copy of `module` in evaluation mode, whose parameters take no gradient."""
    with torch.no_grad():  # or the copy of a TorchScript module would stay tied to the original's graph
        frozen = copy.deepcopy(module).eval()
    for parameter in frozen.parameters():
        parameter.requires_grad_(False)
    return frozen


def float32_copy(model: ModelT) -> ModelT:
    """Return a copy of `model` on the CPU that computes as its export will: with no backbone in bfloat16."""
    model = copy.deepcopy(model).cpu().float()
    for backbone in model.modules():
        if isinstance(backbone, Backbone):
            if backbone.network is None:
                raise ValueError(_UNATTACHED.format(backbone.name))
            backbone._blueprint = None
    return model


def checked_vectors(module: nn.Module, pixels: Tensor) -> Tensor:
    """Return a user's module's output as (N, D) float32, or raise `ValueError` if it has no such rows."""
    vectors = module(pixels)
    if not isinstance(vectors, Tensor) or vectors.shape[:1] != pixels.shape[:1]:
        got = tuple(vectors.shape) if isinstance(vectors, Tensor) else type(vectors).__name__
        raise ValueError(f"{type(module).__name__} must return ({len(pixels)}, D), got {got}")
    return vectors.reshape(pixels.shape[0], -1).float()


def _height_and_width(size: int | Sequence[int]) -> tuple[int, int]:
    sides = tuple(size) if isinstance(size, Sequence) else (size, size)
    if len(sides) != 2 or not all(isinstance(side, int) and side > 0 for side in sides):
        raise ValueError(f"size must be a positive whole number or (height, width), got {size!r}")
    return sides[0], sides[1]


def _with_bfloat16_matrices(network: nn.Module) -> nn.Module:
    """Return a copy whose products need no cast under autocast. Normalisations stay in float32."""
    halved = copy.deepcopy(network)
    for layer in halved.modules():
        if type(layer) in (nn.Linear, nn.Conv2d):
            layer.bfloat16()
        if getattr(layer, "fused_attn", False) and next(halved.parameters()).is_cpu:
            layer.fused_attn = False  # type: ignore[assignment]  # two products take half the time here
    return halved


def _timm() -> Any:
    return import_extra("timm", "pretrained", "a backbone")


def _fetch(name: str, size: Any) -> tuple[nn.Module, dict[str, Any], tuple[int, int]]:
    """Return the pretrained network of a name or folder, `_build`'s arguments, and the picture size."""
    timm = _timm()
    address = _SHORT_NAMES.get(name, name)
    try:
        if timm.is_model(address):
            architecture, arguments = address, {}
            facts = timm.get_pretrained_cfg(address).to_dict()
        elif address.startswith(("hf-hub:", "hf_hub:")):
            facts, architecture, arguments = timm.models.load_model_config_from_hf(address[len("hf-hub:") :])
        else:
            facts, architecture, arguments = _folder_config(name)
            address = f"local-dir:{name}"
        if size is None:
            own = facts.get("input_size", (3, _USUAL_SIDE, _USUAL_SIDE))[1:]
            size = tuple(own) if max(own) <= _LARGEST_OWN_SIDE else (_USUAL_SIDE, _USUAL_SIDE)
        built_for_one_size = facts.get("fixed_input_size") or "img_size" in arguments
        changes = {"num_classes": 0} | ({"img_size": size} if built_for_one_size else {})
        with torch.random.fork_rng(devices=[]):
            network = timm.create_model(address, pretrained=True, **changes)
    except (OSError, RuntimeError) as error:
        raise OSError(
            f"the backbone {name!r} could not be loaded ({' '.join(str(error).split())}). "
            "Without a network, give a folder that holds the model's config.json and model.safetensors"
        ) from error
    blueprint = {"architecture": architecture.partition(".")[0], "arguments": arguments | changes}
    return network.eval().requires_grad_(False), blueprint, size


def _folder_config(folder: str) -> tuple[dict[str, Any], str, dict[str, Any]]:
    """Return the facts of training, the architecture and its arguments from a timm model's folder."""
    path = Path(folder, "config.json")
    if not path.is_file():
        raise ValueError(
            f"unknown backbone {folder!r}: give dinov2, a timm name such as resnet50.a1_in1k, "
            "or a folder that holds a timm model's config.json and model.safetensors"
        )
    config = json.loads(path.read_bytes())
    if "architecture" not in config:
        raise ValueError(f"{path} names no 'architecture': the folder must hold a model in timm's format")
    return config.get("pretrained_cfg", config), config["architecture"], config.get("model_args") or {}


def _build(architecture: str, arguments: dict[str, Any]) -> nn.Module:
    """Return a timm network without its weights.

    The entry point, unlike `create_model`, cannot be told by a file to open a path or an address.
    """
    timm = _timm()
    if not timm.is_model(architecture):
        raise ValueError(f"its backbone {architecture!r} is unknown to timm {timm.__version__}: upgrade timm")
    with torch.random.fork_rng(devices=[]):
        network = timm.model_entrypoint(architecture)(pretrained=False, **arguments)
    return network.eval().requires_grad_(False)
