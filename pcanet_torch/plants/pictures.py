"""From photos to pictures: rows of bytes that hold all the pixels that a model looks at."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core.memory import side_by_side
from .._io.images import Failure, ImageSource, stretch
from .._io.labelled import decode_rows
from ..color import luminance
from . import shape
from .copies import FINGERPRINT
from .cropping import crop_leaf
from .framing import frame_leaves
from .recipes import Recipe
from .resampling import AnyImage, AnySource, TensorImage, as_planes, grey, opened, resized

_FRAMING_BYTES = 1 << 20  # for each photo, so that a CPU thread takes about four at a time


def batch_size(device: torch.device) -> int:
    """Return how many pictures go through a model together."""
    return 32 if device.type == "cpu" else 256


class Pictures(NamedTuple):
    """A batch of pictures, as `(N, C, H, W)` bytes. A part that the model does not use has no channels.

    Attributes:
        views: The pixels of each of the recipe's views.
        cover: How much of each pixel is leaf: all 0 where none was found.
        backbone: The backbone's input.
        whole: A thumbnail of the photo as it was before framing.
    """

    views: list[Tensor]
    cover: Tensor
    backbone: Tensor
    whole: Tensor

    def found(self) -> Tensor:
        """Return `(N,)`, whether each picture shows a leaf that was lifted off its background."""
        if not self.cover.shape[1]:  # exported, `any` of nothing would be true
            return self.cover.new_zeros(self.cover.shape[0], dtype=torch.bool)
        return self.cover.flatten(1).any(1).bool()

    def unframed(self) -> Tensor:
        """Return the smallest copy at hand of each whole photo."""
        return self.whole if self.whole.shape[1] else self.views[-1]


@dataclass(frozen=True)
class PictureMaker:
    """How one model's photos are decoded, framed and resized.

    Attributes:
        recipe: It gives the views.
        upright: Turn cropped leaves upright, in a recipe that does not lift them.
        lifts: Lift leaves off their backgrounds. Otherwise photos are stretched.
        backbone_size: The backbone's (height, width), if there is one.
    """

    recipe: Recipe
    upright: bool
    lifts: bool
    backbone_size: tuple[int, int] | None

    @property
    def shapes(self) -> list[tuple[int, int, int]]:
        """The shape of each part of a row. `lifts` does not change them."""
        leaf = int(self.recipe.lift)
        return [
            *(view.shape for view in self.recipe.views),
            (leaf, shape.SIDE, shape.SIDE),
            (3, *self.backbone_size) if self.backbone_size else (0, 1, 1),
            (3 * leaf, FINGERPRINT, FINGERPRINT),
        ]

    @property
    def row_bytes(self) -> int:
        return sum(map(math.prod, self.shapes))

    def split(self, rows: Tensor) -> Pictures:
        """Name the parts of `(N, row_bytes)` rows."""
        parts = rows.split([math.prod(each) for each in self.shapes], 1)
        *views, cover, backbone, whole = (p.unflatten(1, s) for p, s in zip(parts, self.shapes, strict=True))
        return Pictures(views, cover, backbone, whole)

    def read(
        self,
        sources: Sequence[ImageSource],
        rows: Sequence[int],
        activity: str,
        failures: list[Failure],
        device: torch.device,
    ) -> Iterator[tuple[list[int], Tensor]]:
        """Yield batches of (row numbers, their bytes on `device`). What cannot be read goes to `failures`."""
        decode: Callable[[ImageSource], Any] = self._open if self.lifts else self._stretched
        decoded = decode_rows(decode, sources, rows, activity, failures)
        while batch := dict(islice(decoded, batch_size(device))):
            if self.lifts:
                yield list(batch), self._lifted([sources[row] for row in batch], list(batch.values()), device)
            else:
                yield list(batch), torch.stack(list(batch.values())).to(device)

    def traced(self, photo: TensorImage) -> Pictures:
        """Return the pictures of one photo, by steps that an export can follow."""
        if self.lifts:
            return self.split(self._framed([photo], [self._open(photo)], photo.pixels.device))
        return self.split(self._stretched(photo)[None])

    @property
    def _side(self) -> int:
        return max(max(each[1:]) for each in self.shapes if each[0])

    def _open(self, source: AnySource) -> AnyImage:
        return opened(source, self._side)

    def _stretched(self, source: AnySource) -> Tensor:
        """Return the row of a whole photo, or of a plain crop if the recipe or `upright` asks for one."""
        crops = self.recipe.crop or (self.upright and not self.recipe.lift)
        image = crop_leaf(source, self._side, self.upright) if crops else self._open(source)
        *_, cover, backbone, whole = self.shapes
        parts = [_pixels(grey(image) if v.colors == "grey" else image, v.shape) for v in self.recipe.views]
        parts.append(parts[0].new_zeros(math.prod(cover)))
        return torch.cat(parts + [_pixels(image, each) for each in (backbone, whole) if each[0]])

    def _lifted(self, sources: list[ImageSource], images: list[AnyImage], device: torch.device) -> Tensor:
        rows = torch.empty(len(images), self.row_bytes, dtype=torch.uint8, device=device)

        def work(some: slice) -> None:
            rows[some] = self._framed(sources[some], images[some], device)

        side_by_side(work, len(images), _FRAMING_BYTES * (1 if device.type == "cpu" else 16), device)
        return rows

    def _framed(self, sources: Sequence[AnySource], images: list[AnyImage], device: torch.device) -> Tensor:
        """Return the rows of photos whose leaves are lifted."""
        colors, covers = frame_leaves(sources, images, self._side, True, device).split([3, 1], 1)
        *views, cover, backbone, whole = self.shapes
        parts = [_at_size(colors, each) for each in views] + [_at_size(covers, cover)]
        parts += [_at_size(colors, backbone)] if backbone[0] else []
        parts.append(torch.stack([_pixels(image, whole) for image in images]).to(device))
        return torch.cat([part.flatten(1) for part in parts], 1)


def _pixels(image: AnyImage, shape: tuple[int, int, int]) -> Tensor:
    return as_planes(resized(image, shape[1:])).expand(shape).flatten()


def _at_size(frames: Tensor, shape: tuple[int, int, int]) -> Tensor:
    """Return the bytes of frames at another size, and in grey if `shape` has fewer channels."""
    pixels = frames if frames.shape[2:] == shape[1:] else stretch(frames.float(), shape[1:]).round()
    return (pixels if pixels.shape[1] == shape[0] else luminance(*pixels.float().split(1, 1)).round()).byte()
