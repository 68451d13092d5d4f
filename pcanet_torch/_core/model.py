"""What every module of both packages has in common: fitted state that survives torch's handling."""

import functools
import inspect
from collections.abc import Callable
from importlib import import_module
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import torch
from torch import Tensor, nn

from .._io.files import PathLike
from .backend import has_float64
from .modelfile import ModelFile, from_json_tensor, json_tensor, write

M = TypeVar("M", bound=nn.Module)
P = ParamSpec("P")
R = TypeVar("R")

_PACKAGES = ("pcanet_torch", "hmlc")


def all_or_nothing(method: Callable[Concatenate[M, P], R]) -> Callable[Concatenate[M, P], R]:
    """Make a method that fails or is interrupted leave its module, and all submodules, as they were.

    The method may rebind attributes, buffers and submodules, but must not write into their values.
    """

    @functools.wraps(method)
    def guarded(module: M, /, *args: P.args, **kwargs: P.kwargs) -> R:
        tables: list[Any] = [table for m in module.modules() for table in (vars(m), m._buffers, m._modules)]
        before = [dict(table) for table in tables]
        try:
            return method(module, *args, **kwargs)
        except BaseException:
            for table, contents in zip(tables, before, strict=True):
                table.clear()
                table.update(contents)
            raise

    return guarded


class Model(nn.Module):
    """A module that is fitted rather than trained by gradients.

    A subclass keeps each constructor argument in an attribute of the same name, registers its fitted
    tensors as buffers (empty until `fit`), and returns any other fitted state from `_facts`. In return:

    - `.to()` moves the buffers but never changes their dtype; it sets `dtype`, which outputs take;
      a float64 buffer stays on the host where the device has no such type;
    - `load_state_dict` works on an unfitted module, and ends with `_check` and `_mirror`;
    - `save` and `load` work.
    """

    _placement: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("_placement", torch.empty(0, dtype=torch.float32), persistent=False)
        self.register_load_state_dict_post_hook(_check_loaded)

    @property
    def device(self) -> torch.device:
        """The device that holds the fitted state and does the work."""
        return self._placement.device

    @property
    def dtype(self) -> torch.dtype:
        """The type of floating-point outputs. The arithmetic behind them does not change with it."""
        return self._placement.dtype

    def _settings(self) -> dict[str, Any]:
        """Return the constructor's arguments as JSON values."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Self:
        """Build an unfitted module from `_settings()`, whose tuples have become lists."""
        return cls(**settings)

    def _facts(self) -> dict[str, Any]:
        """Return the fitted state that is not a tensor, as JSON values."""
        return {}

    def _restore(self, facts: dict[str, Any]) -> None:
        """Take `_facts()` back. This runs before any tensor is loaded, so it may create submodules."""

    def _migrate(self, state: dict[str, Tensor], prefix: str) -> None:
        """Update a `state_dict` of an earlier format in place. This module's names start with `prefix`."""

    def _check(self) -> None:
        """Raise `ValueError` if loaded tensors are not safe to compute with. Unfitted state must pass."""

    def _mirror(self) -> None:
        """Copy small buffers into Python values, which code can branch on without reading a device."""

    def save(self, path: PathLike) -> None:
        """Write the model to one safetensors file, which `load` opens.

        Args:
            path: The file. A kill or a full disk leaves whatever was there before.
        """
        kind = next(cls for cls in type(self).__mro__ if cls.__module__.partition(".")[0] in _PACKAGES)
        write(path, kind.__name__, self._settings(), self.state_dict())

    def _require_fitted(self, fitted: object) -> None:
        """Raise `RuntimeError` unless `fitted` is true."""
        if not fitted:
            raise RuntimeError(f"this {type(self).__name__} is not fitted: call fit, or load a saved one")

    def _follow(self, data: Tensor) -> None:
        """Move a CPU module that is asked to fit data on another device to that device."""
        if self.device.type == "cpu" and data.device != self.device:
            self.to(data.device)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in Model._settings(self).items())

    @all_or_nothing
    def load_state_dict(self, state_dict: Any, strict: bool = True, assign: bool = False) -> Any:
        """Load a `state_dict`. One that is refused leaves the model as it was.

        `strict` and `assign` are those of `nn.Module.load_state_dict`.
        """
        return super().load_state_dict(state_dict, strict, assign)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        for child in self.children() if recurse else ():
            child._apply(fn)
        placement, moved_placement = self._placement, fn(self._placement)

        def move(tensor: Tensor) -> Tensor:
            if tensor is placement:
                return moved_placement
            if tensor.dtype == torch.float64 and not has_float64(moved_placement.device):
                return tensor.cpu()
            moved = fn(tensor)
            return moved.contiguous() if moved.dtype == tensor.dtype else tensor.to(moved.device)

        return super()._apply(move, recurse=False)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if facts := self._facts():
            destination[prefix + "facts"] = json_tensor(facts)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        self._migrate(state_dict, prefix)
        if (facts := state_dict.pop(prefix + "facts", None)) is not None:
            self._restore(from_json_tensor(facts))
            for child in self.children():
                child.to(self.device)
        for name in self._buffers:
            if (saved := state_dict.get(prefix + name)) is not None:
                fits = saved.dtype != torch.float64 or has_float64(self.device)
                device = self.device if fits else "cpu"
                self._buffers[name] = torch.empty(saved.shape, dtype=saved.dtype, device=device)
        super()._load_from_state_dict(state_dict, prefix, *args)


def _check_loaded(module: Model, incompatible_keys: Any) -> None:
    module._check()
    module._mirror()


def load(path: PathLike, device: torch.device | str = "cpu") -> Any:
    """Return the PCANet, LinearSVM or PlantIdentifier that `save` wrote. No code in the file is run.

    Args:
        path: The model file, of this release or an earlier one.
        device: Where the model is put.

    Raises:
        ValueError: If the file is cut short, altered, of a later release or not a model.

    Example:
        >>> from pcanet_torch import PCANet, load
        >>> PCANet.preset("mnist").fit(torch.rand(4, 1, 28, 28)).save("net.safetensors")
        >>> load("net.safetensors").in_channels
        1
    """
    return load_from(("pcanet_torch",), path, device)


def load_from(packages: tuple[str, ...], path: PathLike, device: torch.device | str = "cpu") -> Any:
    """Load a model whose class is in the `__all__` of one of `packages`."""
    file = ModelFile(path)
    for package in map(import_module, packages):
        kind = getattr(package, file.kind) if file.kind in package.__all__ else None
        if isinstance(kind, type) and issubclass(kind, Model):
            with file.blamed():
                model = kind._from_settings(file.settings)
                model.load_state_dict(file.tensors())
            return model.to(device)
    raise ValueError(
        f"{file.path} holds a {file.kind!r}, which {packages[0]} does not have: "
        "forests, annotators and descriptors open with hmlc, and others may need a later release"
    )
