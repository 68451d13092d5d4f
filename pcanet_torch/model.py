"""What every module of both packages has in common: fitted state that survives torch's handling."""

import inspect
import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from .files import PathLike

if TYPE_CHECKING:
    from .modelfile import ModelFile


def as_tensor(values: Any) -> Tensor:
    """Return a tensor, NumPy array or nested list as a tensor outside autograd, sharing memory if it can."""
    if isinstance(values, Tensor):
        return values.detach()
    array = np.asarray(values)
    if array.dtype.kind not in "buif":
        raise TypeError(
            f"expected a tensor or an array of numbers, got {type(values).__name__} of {array.dtype}"
        )
    if not array.dtype.isnative or any(stride < 0 or stride % array.itemsize for stride in array.strides):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    # from_numpy warns about read-only arrays, such as memory maps. Inputs are never written to.
    return torch.from_numpy(array) if array.flags.writeable else torch.from_dlpack(array)


class Model(nn.Module):
    """A module that is fitted rather than trained by gradients.

    A subclass keeps each constructor argument in an attribute of the same name, registers its fitted
    tensors as buffers (empty until `fit`), and returns any other fitted state from `facts`. In return:

    - `.to()` moves the buffers but never changes their dtype; it sets `dtype`, which outputs take;
    - `load_state_dict` works on an unfitted module, and ends with `check`;
    - `save` and `load` work.
    """

    _placement: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("_placement", torch.empty(0, dtype=torch.float32), persistent=False)
        self.register_load_state_dict_post_hook(_check_loaded)

    @property
    def device(self) -> torch.device:
        return self._placement.device

    @property
    def dtype(self) -> torch.dtype:
        """The type of floating-point outputs. The arithmetic behind them does not change with it."""
        return self._placement.dtype

    def settings(self) -> dict[str, Any]:
        """Return the constructor's arguments as JSON values."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> Self:
        """Build an unfitted module from `settings()`, whose tuples have become lists."""
        return cls(**settings)

    def facts(self) -> dict[str, Any]:
        """Return the fitted state that is not a tensor, as JSON values."""
        return {}

    def restore(self, facts: dict[str, Any]) -> None:
        """Take `facts()` back. This runs before any tensor is loaded, so it may create submodules."""

    def check(self) -> None:
        """Raise `ValueError` if loaded tensors are not safe to compute with. Unfitted state must pass."""

    def fill(self, file: "ModelFile") -> None:
        """Take the fitted state from a file. A model with large parts may keep `file` and read them later."""
        self.load_state_dict(file.tensors())

    def save(self, path: PathLike) -> None:
        """Write the model to one safetensors file, atomically."""
        from .modelfile import save

        save(self, path)

    def follow(self, data: Tensor) -> None:
        """Move a CPU module that is asked to fit data on another device to that device."""
        if self.device.type == "cpu" and data.device != self.device:
            self.to(data.device)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in Model.settings(self).items())

    def load_state_dict(self, state_dict: Any, strict: bool = True, assign: bool = False) -> Any:
        """As `nn.Module` does it, except that a state which is refused leaves the model as it was."""
        tables: list[Any] = [table for m in self.modules() for table in (vars(m), m._buffers, m._modules)]
        before = [dict(table) for table in tables]
        try:
            return super().load_state_dict(state_dict, strict, assign)
        except BaseException:
            for table, contents in zip(tables, before, strict=True):
                table.clear()
                table.update(contents)
            raise

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        for child in self.children() if recurse else ():
            child._apply(fn)
        placement = self._placement

        def move(tensor: Tensor) -> Tensor:
            moved = fn(tensor)
            if tensor is placement:
                return moved
            return moved.contiguous() if moved.dtype == tensor.dtype else tensor.to(moved.device)

        return super()._apply(move, recurse=False)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if facts := self.facts():
            text = json.dumps(facts, default=json_value)
            destination[prefix + "facts"] = torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        if (facts := state_dict.pop(prefix + "facts", None)) is not None:
            self.restore(json.loads(facts.cpu().numpy().tobytes()))
            for child in self.children():
                child.to(self.device)
        for name in self._buffers:
            if (saved := state_dict.get(prefix + name)) is not None:
                self._buffers[name] = torch.empty(saved.shape, dtype=saved.dtype, device=self.device)
        super()._load_from_state_dict(state_dict, prefix, *args)


def json_value(value: Any) -> Any:
    """Turn the NumPy numbers and arrays that parameter searches hand over into what `json` can write."""
    if not isinstance(value, np.generic | np.ndarray | Tensor):
        raise TypeError(f"a {type(value).__name__} cannot be saved in a model: use numbers, text and lists")
    return value.tolist()


def _check_loaded(module: Model, incompatible_keys: Any) -> None:
    module.check()
