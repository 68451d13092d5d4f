"""CPU twins of the steps that bring photos to planes of bytes."""

import numpy as np
import torch
from torch import Tensor

from pcanet_torch._core.jit import compiled
from pcanet_torch._core.threads import parallel_ranges

from .vectors_numba import Array


def rounded_to_bytes(images: Tensor) -> tuple[Tensor, Tensor]:
    count, channels, rows, columns = images.shape
    interleaved = _is_interleaved(images)
    values = (images.permute(0, 2, 3, 1) if interleaved else images.contiguous()).numpy()
    levels, invalid = np.empty(values.shape, np.uint8), np.zeros(count, np.bool_)
    arrays, each = (values.reshape(-1), levels.reshape(-1), invalid), channels * rows * columns
    parallel_ranges(lambda start, stop: _round(*arrays, each, start, stop), values.size, 1 << 18)
    pixels = torch.from_numpy(levels)
    return planar(pixels.permute(0, 3, 1, 2)) if interleaved else pixels, torch.from_numpy(invalid)


def planar(pixels: Tensor) -> Tensor:
    if not _is_interleaved(pixels):
        return NotImplemented
    count, _, rows, columns = pixels.shape
    source, out = pixels.numpy().transpose(0, 2, 3, 1).reshape(-1), np.empty(pixels.shape, np.uint8)
    target, area = out.reshape(count, 3, rows * columns), rows * columns
    parallel_ranges(lambda start, stop: _separate(source, target, start, stop), count * area, 1 << 18)
    return torch.from_numpy(out)


def _is_interleaved(images: Tensor) -> bool:
    """Not without photos: NumPy does not keep the strides of an empty array."""
    shape = images.shape
    return shape[0] > 0 and shape[1] == 3 and images.is_contiguous(memory_format=torch.channels_last)


@compiled
def _round(values: Array, levels: Array, invalid: Array, each: int, start: int, stop: int) -> None:
    for photo in range(start // each, -(-stop // each)):
        first, last = max(start, photo * each), min(stop, (photo + 1) * each)
        source, target, sound = values[first:last], levels[first:last], True
        for n in range(len(source)):
            sound &= abs(source[n] - np.float32(0.5)) <= np.float32(1)
            level = source[n] * np.float32(255)
            level = level if level > np.float32(0) else np.float32(0)
            target[n] = np.int32(np.rint(level if level < np.float32(255) else np.float32(255)))
        if not sound:
            invalid[photo] = True


@compiled
def _separate(pixels: Array, out: Array, start: int, stop: int) -> None:
    area = out.shape[2]
    for photo in range(start // area, -(-stop // area)):
        first, last = max(start - photo * area, 0), min(stop - photo * area, area)
        source = pixels[3 * (photo * area + first) :]
        red, green, blue = out[photo, 0, first:last], out[photo, 1, first:last], out[photo, 2, first:last]
        for n in range(len(red)):
            red[n], green[n], blue[n] = source[3 * n], source[3 * n + 1], source[3 * n + 2]
