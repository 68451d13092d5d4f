"""Compressing a forest's large tensors for its file, without loss.

A tensor is cut into planes, one for each column and byte, so that the compressor sees like beside like.
Links and offsets rise steadily, and are stored as steps.
"""

import numpy as np
import torch
from torch import Tensor

from pcanet_torch._core.arrays import Array

from .trees import LEFT, SUBSET

_LEAST_BYTES, _LEVEL = 1 << 18, 3
_PACKED, _LAYOUT = ":zstd", ":layout"
_RISING = {"splits": slice(LEFT, SUBSET), "leaf_offsets": slice(None)}


def packed(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return a `state_dict` with each large tensor as compressed bytes, beside an empty one of its layout."""
    result = {name: tensor for name, tensor in state.items() if tensor.nbytes < _LEAST_BYTES}
    for name in state.keys() - result.keys():
        import pyarrow

        tensor = state[name].cpu().contiguous()
        lines = tensor.numpy().reshape(_lines(name, tensor.shape)).T.copy()
        if name in _RISING:
            own = lines[_RISING[name]]
            own[:] = _folded(np.diff(_folded(own), prepend=own.dtype.type(0)))
        planes = np.ascontiguousarray(lines.view(np.uint8).reshape(-1, _planes(name, lines.itemsize)).T)
        data = pyarrow.Codec("zstd", _LEVEL).compress(planes.reshape(-1))
        result[name + _PACKED] = torch.from_numpy(np.frombuffer(data, np.uint8).copy())
        result[name + _LAYOUT] = tensor.new_empty(0, *tensor.shape)
    return result


def unpack(state: dict[str, Tensor], prefix: str) -> None:
    """Undo `packed` in place, for the names that start with `prefix`."""
    for key in [key for key in state if key.startswith(prefix) and key.endswith(_PACKED)]:
        import pyarrow

        whole = key.removesuffix(_PACKED)
        name, layout = whole.removeprefix(prefix), state.pop(whole + _LAYOUT)
        shape, size = layout.shape[1:], layout.element_size()
        data = pyarrow.decompress(state.pop(key).numpy(), shape.numel() * size, "zstd")
        planes = np.frombuffer(data, np.uint8).reshape(_planes(name, size), -1)
        lines = (
            np.stack(list(planes), 1).ravel().view(layout.numpy().dtype).reshape(_lines(name, shape)[::-1])
        )
        if name in _RISING:
            own = lines[_RISING[name]]
            own[:] = _unfolded(_unfolded(own).cumsum(1, dtype=own.dtype))
        state[whole] = torch.from_numpy(np.ascontiguousarray(lines.T)).reshape(shape)


def _lines(name: str, shape: torch.Size) -> tuple[int, ...]:
    return tuple(shape) if name == "splits" else (shape.numel(), 1)


def _planes(name: str, size: int) -> int:
    return 1 if name == "leaf_shares" else size  # they are a few fractions, which repeat whole


def _folded(values: Array) -> Array:
    """Move each sign to the lowest bit, so that numbers near 0 have few bits set."""
    return (values << 1) ^ (values >> (8 * values.itemsize - 1))


def _unfolded(values: Array) -> Array:
    return ((values >> 1) & np.iinfo(values.dtype).max) ^ -(values & 1)
