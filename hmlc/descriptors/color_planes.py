"""The channels of the colour spaces that descriptors work in."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from .photo_batch import PhotoBatch, floats


def plane(batch: PhotoBatch, name: str, octave: int) -> Tensor:
    """One channel of a colour space, (N, H, W), halved `octave` times."""
    if octave:
        return functional.avg_pool2d(batch.shared(plane, name, octave - 1)[:, None], 2, ceil_mode=True)[:, 0]

    def known(other: str) -> Tensor:
        return batch.shared(plane, other, 0)

    red, green, blue = batch.shared(floats).unbind(1)
    match name:
        case "luma":
            return (0.299 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114)
        case "red" | "green" | "blue":
            return {"red": red, "green": green, "blue": blue}[name]
        case "red-green":
            return (red - green) / math.sqrt(2)
        case "yellow-blue":
            return (red + green - 2 * blue) / math.sqrt(6)
        case "intensity":
            return (red + green + blue) / math.sqrt(3)
        case "red-green/intensity" | "yellow-blue/intensity":
            return known(name.partition("/")[0]) / known("intensity").clamp(min=1e-6)
        case "value":
            return torch.maximum(torch.maximum(red, green), blue)
        case "chroma":
            return known("value") - torch.minimum(torch.minimum(red, green), blue)
        case "saturation":
            return known("chroma") / known("value").clamp(min=1e-6)
    value, chroma = known("value"), known("chroma").clamp(min=1e-6)
    sixths = torch.where(value == green, (blue - red) / chroma + 2, (red - green) / chroma + 4)
    return torch.where(value == red, (green - blue) / chroma, sixths).remainder_(6) / 6
