"""The channels of the colour spaces that SIFT and Harris-Laplace work in, by name."""

import math
from collections.abc import Callable, Sequence

from torch import Tensor
from torch.nn import functional

from pcanet_torch.color import opponent_colors

from .photo_batch import PhotoBatch, floats


def plane(batch: PhotoBatch, name: str, octave: int) -> Tensor:
    """Return one channel of a colour space as (N, H, W) float32, halved `octave` times."""
    if octave:
        return functional.avg_pool2d(batch.shared(plane, name, octave - 1)[:, None], 2, ceil_mode=True)[:, 0]
    space, channel = _PLANES[name]
    return batch.shared(space)[channel]


def _luma(batch: PhotoBatch) -> Sequence[Tensor]:
    from kornia.color import rgb_to_grayscale

    return rgb_to_grayscale(batch.shared(floats)).unbind(1)


def _rgb(batch: PhotoBatch) -> Sequence[Tensor]:
    return batch.shared(floats).unbind(1)


def _hsv(batch: PhotoBatch) -> Sequence[Tensor]:
    from kornia.color import rgb_to_hsv

    angle, saturation, value = rgb_to_hsv(batch.shared(floats)).unbind(1)
    return angle / math.tau, saturation, value


def _opponent(batch: PhotoBatch) -> Sequence[Tensor]:
    """Return the pixels along three orthonormal axes, the last of which is grey."""
    red, green, blue = _rgb(batch)
    red_green, yellow_blue = opponent_colors(red, green, blue)
    return red_green.div_(math.sqrt(2)), yellow_blue.div_(math.sqrt(1.5)), (red + green + blue) / math.sqrt(3)


def _normalized_opponent(batch: PhotoBatch) -> Sequence[Tensor]:
    *colors, intensity = batch.shared(_opponent)
    return [color / intensity.clamp(min=1e-6) for color in colors]


_SPACES: dict[Callable[[PhotoBatch], Sequence[Tensor]], tuple[str, ...]] = {
    _luma: ("luma",),
    _rgb: ("red", "green", "blue"),
    _hsv: ("hue", "saturation", "value"),
    _opponent: ("red-green", "yellow-blue", "intensity"),
    _normalized_opponent: ("red-green/intensity", "yellow-blue/intensity"),
}
_PLANES = {name: (space, channel) for space, names in _SPACES.items() for channel, name in enumerate(names)}
