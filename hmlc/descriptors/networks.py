"""Networks as descriptors: PCANet, a pretrained backbone, and any module from images to vectors."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, Self

import torch
from torch import Tensor, nn

from pcanet_torch._core.backbone import Backbone, checked_vectors, frozen_copy
from pcanet_torch._core.precision import users_precision
from pcanet_torch.pcanet.network import PCANet

from .arguments import as_pair
from .descriptor import Descriptor
from .photo_batch import PhotoBatch, floats, resized


class PCANetDescriptor(Descriptor):
    """PCANet features of whole photos.

    Args:
        net: A `PCANet` of three channels, or of one for grey. `fit` fits it. The default has 8 and 8
            filters of 5×5 and 2×2 blocks, which give 8,192 values.
        size: The side, or (height, width), to which photos are stretched.

    Example:
        >>> photos = torch.rand(4, 3, 40, 60)
        >>> PCANetDescriptor(size=16).fit(photos)(photos).shape
        torch.Size([4, 8192])
    """

    _learns = True

    def __init__(self, net: PCANet | None = None, size: int | Sequence[int] = 96) -> None:
        super().__init__()
        self.size = as_pair("size", size)
        blocks = max(1, self.size[0] // 2), max(1, self.size[1] // 2)
        self.net = PCANet(3, (8, 8), 5, blocks, per_channel=False) if net is None else net
        if self.net.in_channels not in (1, 3):
            raise ValueError(f"a net for photos must have in_channels 1 or 3, got {self.net.in_channels}")
        self.net.num_features(*self.size)
        self.to(self.net.device)

    @property
    def fitted(self) -> bool:
        return bool(self.net.stages[0].weight.numel())

    def _sample(self, batch: PhotoBatch) -> Sequence[Tensor]:
        return self._input(batch).split(1)

    def _learn(self, samples: Tensor) -> None:
        self.net.fit(samples)

    def _describe(self, batch: PhotoBatch) -> Tensor:
        return self.net(self._input(batch)).float()

    def _input(self, batch: PhotoBatch) -> Tensor:
        pixels = batch.shared(resized, self.size)
        pixels = pixels if self.net.in_channels == 3 else pixels.mean(1, keepdim=True)
        return (pixels * 255).round_().byte()

    def _settings(self) -> dict[str, Any]:
        return {"net": self.net._settings(), "size": self.size}

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Self:
        return cls(PCANet._from_settings(settings["net"]), settings["size"])


class BackboneDescriptor(Descriptor):
    """The vectors of a pretrained `Backbone`."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone

    def _describe(self, batch: PhotoBatch) -> Tensor:
        return self.backbone(batch.pixels)

    def _settings(self) -> dict[str, Any]:
        return self.backbone._settings()

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Self:
        return cls(Backbone._from_settings(settings))

    def extra_repr(self) -> str:
        return ""


class ModuleDescriptor(Descriptor):
    """A frozen copy of any module that gives a vector for each photo.

    A saved file holds the module's weights but not its code, so after loading, `attach` one of the same
    architecture.

    Args:
        module: From (N, 3, H, W) floats in [0, 1] to (N, D). If it is a descriptor, `fit` fits it.
        size: The side, or (height, width), to which photos are stretched. None leaves them as they are,
            for a module that takes any size.

    Example:
        >>> ModuleDescriptor(torch.nn.Flatten(), size=4)(torch.rand(2, 3, 40, 60)).shape
        torch.Size([2, 48])
    """

    def __init__(self, module: nn.Module | None, size: int | Sequence[int] | None = 224) -> None:
        super().__init__()
        self.size = None if size is None else as_pair("size", size)
        self.module = None if module is None else frozen_copy(module)
        self._waiting: dict[str, Tensor] = {}
        if self.module is not None:
            self.module.to(self.device)

    @property
    def fitted(self) -> bool:
        return not isinstance(self.module, Descriptor) or self.module.fitted

    @property
    def _learns(self) -> bool:  # type: ignore[override]
        return isinstance(self.module, Descriptor) and self.module._learns

    def attach(self, module: nn.Module) -> Self:
        """Give the saved weights to a copy of `module`, use that, and return this descriptor."""
        module = frozen_copy(module)
        module.load_state_dict(self._waiting if self.module is None else self.module.state_dict())
        self.module, self._waiting = module.to(self.device), {}
        return self

    def _sample(self, batch: PhotoBatch) -> Sequence[Tensor]:
        return self._attached()._sample(PhotoBatch(self._input(batch)))

    def _learn(self, samples: Tensor) -> None:
        self._attached()._learn(samples)

    def _describe(self, batch: PhotoBatch) -> Tensor:
        module = self._attached()
        dtype = next((p.dtype for p in module.parameters() if p.is_floating_point()), torch.float32)
        # The copy is for modules that work in place: other descriptors share the pixels.
        pixels = self._input(batch).to(dtype, copy=True)
        with torch.no_grad(), nullcontext() if isinstance(module, Descriptor) else users_precision():
            return checked_vectors(module, pixels)

    def _input(self, batch: PhotoBatch) -> Tensor:
        return batch.shared(resized, self.size) if self.size else batch.shared(floats)

    def _attached(self) -> Any:
        if self.module is None:
            raise RuntimeError(
                "this model was trained with a module of your own, whose code is not in the file: "
                "load it in Python and call attach(module)"
            )
        return self.module

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode, where a photo's vector does not depend on its batch."""
        return super().train(False)

    def _settings(self) -> dict[str, Any]:
        return {"module": None, "size": self.size}

    def extra_repr(self) -> str:
        return f"size={self.size}"

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        destination.update({f"{prefix}module.{name}": tensor for name, tensor in self._waiting.items()})

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        if self.module is None:
            start = prefix + "module."
            keys = [key for key in state_dict if key.startswith(start)]
            self._waiting = {key.removeprefix(start): state_dict.pop(key).clone() for key in keys}
        super()._load_from_state_dict(state_dict, prefix, *args)
