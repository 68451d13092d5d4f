"""What a recipe settles: how a photo is framed, which networks look at it, and what the SVM is given."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from .._io.images import ImageSource, open_image, planes
from ..color import as_float, luminance, opponent_colors, rgb_to_hsy
from ..pcanet.network import PCANet
from .leaves import frame_leaf

CHANNELS = {
    "grey": ("grey",),
    "hsy": ("hue", "saturation", "luminance"),
    "opponent": ("luminance", "red − green", "yellow − blue"),
}
LARGEST_SIZE = 2048


@dataclass(frozen=True)
class View:
    """One PCANet's look at a photo: a square of `size` pixels in one of the colour spaces of `CHANNELS`.

    The counts of `mirrors` mirror images are added to the photo's own: 1 swaps left and right, and 3
    also turns both upside down.
    """

    size: int
    colors: str
    filters: tuple[int, ...]
    kernel_size: int
    block_size: tuple[int, ...]
    block_overlap: float
    per_channel: bool
    mirrors: int

    def __post_init__(self) -> None:
        if self.colors not in CHANNELS or not 0 < self.size <= LARGEST_SIZE:
            raise ValueError(
                f"a view takes {' or '.join(CHANNELS)} at up to {LARGEST_SIZE} pixels, "
                f"got {self.colors!r} at {self.size}"
            )

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(CHANNELS[self.colors]), self.size, self.size

    @property
    def block_total(self) -> int:
        """What one block's counts add up to."""
        return math.prod(self.block_size) * (1 + self.mirrors)

    def network(self) -> PCANet:
        settings = self.filters, self.kernel_size, self.block_size, self.block_overlap, self.per_channel
        return PCANet(self.shape[0], *settings)

    def pixels(self, frame: Image.Image) -> np.ndarray:
        """The frame at this view's size, as flat grey or RGB planes of bytes."""
        image = frame.convert("L") if self.colors == "grey" else frame
        return np.broadcast_to(planes(image, (self.size, self.size)), self.shape).ravel()

    def images(self, pixels: Tensor) -> Tensor:
        """Rows of `pixels` as the network's input."""
        images = pixels.unflatten(1, self.shape)
        if self.colors != "opponent":
            return rgb_to_hsy(images) if self.colors == "hsy" else as_float(images)
        red, green, blue = as_float(images).unbind(1)
        return torch.stack([luminance(red, green, blue), *opponent_colors(red, green, blue)], 1)


@dataclass(frozen=True)
class Recipe:
    """A model file holds its whole recipe, so it gives the same answers if the named ones change.

    Attributes:
        crop: frame a leaf that lies on a plain background.
        roots: give the SVM the square root of each bin's share of its block, in steps of 1/255.
        filter_images: learn the filters from about this many images at most; None takes them all.
        fusion: how an observation's photos are combined unless the caller says.
    """

    name: str
    views: tuple[View, ...]
    crop: bool
    roots: bool
    filter_images: int | None
    C: float
    fusion: str

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        views = [View(**view) for view in values["views"]]
        views = [
            replace(view, filters=tuple(view.filters), block_size=tuple(view.block_size)) for view in views
        ]
        return replace(cls(**values), views=tuple(views))

    @property
    def picture_bytes(self) -> list[int]:
        """The length of each view's part of a picture."""
        return [view.shape[0] * view.size**2 for view in self.views]

    @cached_property
    def feature_lengths(self) -> list[int]:
        return [view.network().num_features(view.size, view.size) for view in self.views]

    @property
    def feature_type(self) -> torch.dtype:
        return (
            torch.uint8 if self.roots or all(view.block_total < 256 for view in self.views) else torch.int32
        )

    def picture(self, source: ImageSource, upright: bool) -> np.ndarray:
        """Decode a photo into one row of bytes that holds every view's pixels."""
        size = max(view.size for view in self.views)
        frame = frame_leaf(source, size, upright) if self.crop or upright else open_image(source, size)
        return np.concatenate([view.pixels(frame) for view in self.views])


RECIPES = {
    "default": Recipe(
        name="default",
        views=(
            View(256, "grey", (8, 10), 5, (128, 128), block_overlap=0.5, per_channel=False, mirrors=1),
            View(128, "opponent", (8, 10), 5, (64, 64), block_overlap=0.5, per_channel=False, mirrors=3),
        ),
        crop=True,
        roots=True,
        filter_images=128,
        C=1e-3,
        fusion="mean",
    ),
    "paper": Recipe(
        name="paper",
        views=(View(128, "hsy", (10, 8), 7, (20, 10), block_overlap=0.0, per_channel=True, mirrors=0),),
        crop=False,
        roots=False,
        filter_images=None,
        C=1.0,
        fusion="borda",
    ),
}
