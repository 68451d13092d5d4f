"""Model files: one safetensors file, with the kind, settings and checksums as JSON in its header."""

import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from .files import PathLike, atomic_write
from .memory import as_bytes
from .model import Model, json_value

FORMAT_VERSION = 1
_PACKAGES = ("pcanet_torch", "hmlc")


def save(model: Model, path: PathLike) -> None:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
    kind = next(cls for cls in type(model).__mro__ if cls.__module__.partition(".")[0] in _PACKAGES)
    description = json.dumps(
        {
            "kind": kind.__name__,
            "settings": model.settings(),
            "checksums": {name: _checksum(tensor) for name, tensor in tensors.items()},
        },
        default=json_value,
    )
    header = {
        "format_version": str(FORMAT_VERSION),
        "model": description,
        "checksum": str(zlib.crc32(description.encode())),
    }
    with atomic_write(path) as temporary:
        try:
            save_file(_unshared(tensors), temporary, header)
        except SafetensorError as error:
            raise OSError(f"{os.fspath(path)}: the model could not be written: {error}") from error


def load(path: PathLike, device: torch.device | str = "cpu") -> Any:
    """Return the model that `save` wrote to `path`. No code in the file is run."""
    return load_from(("pcanet_torch",), path, device)


def load_from(packages: tuple[str, ...], path: PathLike, device: torch.device | str = "cpu") -> Any:
    """Load a model whose class is in the `__all__` of one of `packages`."""
    file = ModelFile(path)
    for package in map(import_module, packages):
        kind = getattr(package, file.kind) if file.kind in package.__all__ else None
        if isinstance(kind, type) and issubclass(kind, Model):
            with file.blamed():
                model = kind.from_settings(file.settings)
                model.fill(file)
            return model.to(device)
    raise ValueError(
        f"{file.path} holds a {file.kind!r}, which {packages[0]} does not have: "
        "forests, annotators and descriptors open with hmlc, and others may need a later release"
    )


class ModelFile:
    """An open model file. Tensors are read, and held to their checksums, only when they are asked for."""

    def __init__(self, path: PathLike) -> None:
        self.path = os.fspath(path)
        open(path, "rb").close()  # safetensors words a missing or unreadable file less well
        with self.blamed():
            self._file = safe_open(self.path, "pt")
            header = self._file.metadata() or {}
            if not {"format_version", "model", "checksum"} <= header.keys():
                raise ValueError("its header does not describe a model of ours")
            if (version := int(header["format_version"])) != FORMAT_VERSION:
                raise ValueError(
                    f"it has format version {version} and this release reads version {FORMAT_VERSION}: "
                    "upgrade pcanet-torch"
                )
            if header["checksum"] != str(zlib.crc32(header["model"].encode())):
                raise ValueError("its header was altered or damaged")
            description = json.loads(header["model"])
            self.kind: str = description["kind"]
            self.settings: dict[str, Any] = description["settings"]
            self._checksums: dict[str, int] = description["checksums"]

    def names(self) -> list[str]:
        return list(self._checksums)

    def tensor(self, name: str) -> Tensor:
        """Return one tensor, mapped from the file."""
        tensor = self._file.get_tensor(name)
        if _checksum(tensor) != self._checksums[name]:
            raise ValueError(f"its tensor {name!r} was altered or damaged")
        return tensor

    def tensors(self, prefix: str = "") -> dict[str, Tensor]:
        """Return the tensors whose names start with `prefix`, named without it."""
        return {
            name.removeprefix(prefix): self.tensor(name) for name in self.names() if name.startswith(prefix)
        }

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Turn whatever the file's contents make go wrong inside the block into an error that names it."""
        try:
            yield
        except SafetensorError as error:
            raise ValueError(
                f"cannot load {self.path}: it is cut short or not a model file ({error})"
            ) from error
        except (ValueError, TypeError, LookupError, AttributeError, RuntimeError) as error:
            raise ValueError(f"cannot load {self.path}: {' '.join(str(error).split())}") from error


def _checksum(tensor: Tensor) -> int:
    layout = zlib.crc32(f"{tensor.dtype}{list(tensor.shape)}".encode())
    return zlib.crc32(as_bytes(tensor).numpy().data, layout) if tensor.numel() else layout


def _unshared(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Copy tensors that share memory with an earlier one, which safetensors refuses to write."""
    owners: dict[int, str] = {}
    return {
        name: tensor
        if owners.setdefault(tensor.untyped_storage().data_ptr(), name) == name
        else tensor.clone()
        for name, tensor in tensors.items()
    }
