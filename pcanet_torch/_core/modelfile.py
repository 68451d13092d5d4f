"""Model files: one safetensors file, whose header has the format version, the kind and the checksums."""

import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from .. import __version__
from .._io.files import PathLike, atomic_write
from .memory import as_bytes

FORMAT_VERSION = 4


def json_tensor(value: Any) -> Tensor:
    """Return `value` as JSON in a uint8 tensor."""
    return torch.frombuffer(bytearray(json.dumps(value, default=json_value).encode()), dtype=torch.uint8)


def from_json_tensor(tensor: Tensor) -> Any:
    """Return the value that `json_tensor` was given, with lists for its tuples."""
    return json.loads(tensor.cpu().numpy().tobytes())


def json_value(value: Any) -> Any:
    """Turn the NumPy numbers and arrays that parameter searches hand over into what `json` can write."""
    if not isinstance(value, np.generic | np.ndarray | Tensor):
        raise TypeError(f"a {type(value).__name__} cannot be saved in a model: use numbers, text and lists")
    return value.tolist()


def write(path: PathLike, kind: str, settings: dict[str, Any], state: dict[str, Tensor]) -> None:
    """Write a model's class name, constructor arguments and state to `path`, atomically."""
    # The settings can hold a large hierarchy, and safetensors allows a header only 100 MB.
    tensors = {name: tensor.cpu().contiguous() for name, tensor in state.items()}
    tensors["settings"] = json_tensor(settings)
    checksums = {name: _checksum(tensor) for name, tensor in tensors.items()}
    description = json.dumps({"kind": kind, "release": __version__, "checksums": checksums})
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
            if (version := int(header["format_version"])) > FORMAT_VERSION:
                raise ValueError(
                    f"it has format version {version} and this release reads up to {FORMAT_VERSION}: "
                    "upgrade pcanet-torch"
                )
            if header["checksum"] != str(zlib.crc32(header["model"].encode())):
                raise ValueError("its header was altered or damaged")
            description = json.loads(header["model"])
            self.kind: str = description["kind"]
            self.release: str = description.get("release", "0.2.0 or earlier")
            self._checksums: dict[str, int] = description["checksums"]
            self.settings: dict[str, Any] = (
                description["settings"] if version == 1 else from_json_tensor(self._tensor("settings"))
            )

    def _tensor(self, name: str) -> Tensor:
        """Return one tensor, mapped from the file."""
        tensor = self._file.get_tensor(name)
        if _checksum(tensor) != self._checksums[name]:
            raise ValueError(f"its tensor {name!r} was altered or damaged")
        return tensor

    def tensors(self) -> dict[str, Tensor]:
        """Return the model's `state_dict`."""
        return {name: self._tensor(name) for name in self._checksums if name != "settings"}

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
