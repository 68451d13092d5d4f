"""What a recipe settles: how a photo is framed, which networks look at it, and what the SVM is given."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from ..color import as_float, luminance, opponent_colors, rgb_to_hsy
from ..pcanet.network import PCANet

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

    def images(self, images: Tensor) -> Tensor:
        """Turn `(N, *shape)` grey or RGB bytes into the network's input."""
        if self.colors != "opponent":
            return rgb_to_hsy(images) if self.colors == "hsy" else as_float(images)
        red, green, blue = as_float(images).unbind(1)
        return torch.stack([luminance(red, green, blue), *opponent_colors(red, green, blue)], 1)


@dataclass(frozen=True)
class Recipe:
    """A model file holds its whole recipe, so it gives the same answers if the named ones change.

    Attributes:
        crop: Crop to a leaf on a plain background, as `cropping.py` does.
        roots: Give the SVM the square root of each bin's share of its block, in steps of 1/255.
        filter_images: Learn the filters from about this many images at most; None takes them all.
        fusion: How an observation's photos are combined unless the caller says.
        lift: Lift leaves off their backgrounds, as `framing.py` does, and add a member for their shape.
        balanced: Let every species count alike, and in every organ's model.
        rejects: Lower the scores of a picture that is unlike all the training photos.
        folds: How many folds each species' plants are dealt into.
        all_folds_up_to: An organ with more photos than this holds out only the first fold.
    """

    name: str
    views: tuple[View, ...]
    crop: bool
    roots: bool
    filter_images: int | None
    C: float
    fusion: str
    lift: bool = False
    balanced: bool = False
    rejects: bool = False
    folds: int = 4
    all_folds_up_to: int = 2000

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        views = [View(**view) for view in values["views"]]
        views = [
            replace(view, filters=tuple(view.filters), block_size=tuple(view.block_size)) for view in views
        ]
        return replace(cls(**values), views=tuple(views))

    @cached_property
    def feature_lengths(self) -> list[int]:
        return [view.network().num_features(view.size, view.size) for view in self.views]

    @property
    def feature_type(self) -> torch.dtype:
        return (
            torch.uint8 if self.roots or all(view.block_total < 256 for view in self.views) else torch.int32
        )

    def held_folds(self, photos: int) -> int:
        """Return how many of the folds are held out in turn, in an organ of so many photos."""
        return self.folds if photos <= self.all_folds_up_to else 1


RECIPES = {
    "default": Recipe(
        name="default",
        views=(
            View(224, "grey", (8, 10), 5, (112, 112), block_overlap=0.5, per_channel=False, mirrors=1),
            View(112, "opponent", (8, 10), 5, (56, 56), block_overlap=0.5, per_channel=False, mirrors=3),
        ),
        crop=False,
        roots=True,
        filter_images=128,
        C=1e-3,
        fusion="mean",
        lift=True,
        balanced=True,
        rejects=True,
        folds=5,
        all_folds_up_to=6000,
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
