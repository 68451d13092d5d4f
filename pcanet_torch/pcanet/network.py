"""The PCANet module."""

import math
from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Any, Self

import torch
from torch import Tensor, nn

from .._core import ranks
from .._core.arrays import as_tensor
from .._core.memory import in_pieces, join
from .._core.model import Model
from .._core.progress import task
from .features import block_grid, count_type, feature_length, pcanet_features, stage_input
from .image_batches import batches
from .moments import patch_moment
from .presets import Prepare, find_preset
from .stage import Stage

Size = int | Sequence[int]

MOST_HASH_BITS = 16
MOST_TAPS = 16_384  # values in one patch
MOST_FEATURES = 2**31 - 1  # of one image; also its histogram bins, and the values that enter the last stage


class PCANet(Model):
    """Stages of PCA filters, binary hashing and block histograms (Chan et al., 2015).

    Args:
        in_channels: channels of an image.
        filters: how many each stage has. The last stage's are the hash bits.
        kernel_size: odd; an int, `(rows, columns)`, or a list with one of those per stage.
        block_size: the histogram blocks, an int or `(rows, columns)`.
        block_overlap: the share of a block that the next one covers, in [0, 1).
        per_channel: one network per channel, rather than first filters that span the channels.
        pyramid: cells a side at each level, such as `(4, 2, 1)`. A cell keeps each bin's maximum over
            its blocks, so that images of any size give the same length.
        normalize: None, "sqrt" for the square root of each count, or "l2" for rows of unit length.

    Features are ordered by group, map, block row, block column (or level and cell), and bin.

    >>> images = torch.rand(4, 1, 28, 28)
    >>> PCANet.preset("mnist").fit(images)(images).shape
    torch.Size([4, 73728])
    """

    def __init__(
        self,
        in_channels: int = 3,
        filters: int | Sequence[int] = (10, 8),
        kernel_size: Size | Sequence[Size] = 7,
        block_size: Size = (20, 10),
        block_overlap: float = 0.0,
        per_channel: bool = True,
        pyramid: Sequence[int] | None = None,
        normalize: str | None = None,
    ) -> None:
        super().__init__()
        (self.in_channels,) = _positive("in_channels", [in_channels])
        self.filters = _positive("filters", filters)
        self.kernel_size = _kernel_sizes(kernel_size, len(self.filters))
        self.block_size = _pair("block_size", block_size)
        self.block_overlap = float(block_overlap)
        self.per_channel = bool(per_channel)
        self.pyramid = None if pyramid is None else _positive("pyramid", pyramid)
        self.normalize = normalize
        if self.filters[-1] > MOST_HASH_BITS:
            raise ValueError(f"the last of filters={filters} is the hash's bits: {MOST_HASH_BITS} at most")
        if not 0 <= block_overlap < 1:
            raise ValueError(f"block_overlap must be at least 0 and below 1, got {block_overlap}")
        if normalize not in (None, "sqrt", "l2"):
            raise ValueError(f"normalize must be None, 'sqrt' or 'l2', got {normalize!r}")
        self.groups = self.in_channels if per_channel else 1
        stages = [
            Stage(self.groups, 1 if depth else self.in_channels // self.groups, count, size)
            for depth, (count, size) in enumerate(zip(self.filters, self.kernel_size, strict=True))
        ]
        self.stages: Any = nn.ModuleList(stages)
        if (taps := max(stage.taps for stage in stages)) > MOST_TAPS:
            raise ValueError(f"patches of {taps:,} values pass the limit of {MOST_TAPS:,}: lower kernel_size")
        self.num_features(*self.block_size)

    @property
    def stride(self) -> list[int]:
        """The step from block to block, down and across."""
        # The small term keeps a step of exactly n + 0.5 from being rounded down by binary fractions.
        return [max(1, math.floor((1 - self.block_overlap) * side + 0.5 + 1e-9)) for side in self.block_size]

    @classmethod
    def preset(cls, name: str) -> Self:
        """Return an unfitted network with the published settings "lifeclef2015", "mnist" or "cifar10"."""
        return cls(**find_preset(name)[2])

    @staticmethod
    def preset_transform(name: str) -> nn.Module:
        """Return the module that brings RGB or grey images to a preset's size and colour space."""
        return Prepare(*find_preset(name)[:2])

    def num_features(self, height: int, width: int) -> int:
        """Return the length of the features of a `height`×`width` image."""
        if height < self.block_size[0] or width < self.block_size[1]:
            raise ValueError(
                f"an image of {height}×{width} is smaller than one block of "
                f"{self.block_size[0]}×{self.block_size[1]}: enlarge it, or lower block_size"
            )
        grid = block_grid((height, width), self.block_size, self.stride)
        length = feature_length(self.groups, self.filters, grid, self.pyramid or ())
        responses = self.groups * math.prod(self.filters[:-1]) * height * width
        if max(length, responses, feature_length(self.groups, self.filters, grid, ())) > MOST_FEATURES:
            raise ValueError(
                f"an image of {height}×{width} would have over {MOST_FEATURES:,} histogram bins "
                "or responses: use smaller images, larger blocks or fewer filters"
            )
        return length

    def fit(self, images: Any) -> Self:
        """Learn the filters from a tensor, array, Dataset or DataLoader, in one pass over it per stage.

        Images may differ in size from batch to batch. A fit that fails leaves the filters as they were.
        """
        return self._learn(images, resume=False)

    def partial_fit(self, images: Any) -> Self:
        """Add images to those learnt from so far.

        The first stage comes out as from one `fit` on all of them. Later stages only approach that,
        since earlier images reached them through the filters of their time.
        """
        return self._learn(images, resume=True)

    def forward(self, images: Any) -> Tensor:
        """Return the features of `(N, C, H, W)` images. A NaN or infinite pixel makes its row NaN."""
        return self._features(self._checked(images), self.normalize, self.dtype)

    def transform(self, images: Any) -> Tensor:
        """Return the features of anything that `fit` takes, working a batch at a time."""
        return self._stream(images, self.normalize, self.dtype)

    def counts(self, images: Any) -> Tensor:
        """Like `transform`, but raw counts, in the narrowest integer type that holds a block's area."""
        return self._stream(images, None, count_type(self.block_size))

    def _features(self, images: Tensor, normalize: str | None, dtype: torch.dtype) -> Tensor:
        banks = [stage.bank() for stage in self.stages]
        pyramid = list(self.pyramid or ())
        return pcanet_features(images, banks, list(self.block_size), self.stride, pyramid, normalize, dtype)

    def _stream(self, images: Any, normalize: str | None, dtype: torch.dtype) -> Tensor:
        parts: list[Tensor] = []
        for batch in self._batches(images):
            parts.append(self._features(batch, normalize, dtype))
            if parts[-1].shape[1] != parts[0].shape[1]:
                raise ValueError(
                    "images of different sizes give different lengths: resize them, or set pyramid"
                )
        if not parts:
            raise ValueError("images is empty")
        return join(parts)

    def _learn(self, images: Any, resume: bool) -> Self:
        if isinstance(images, Iterator):
            raise TypeError(
                "fit makes a pass per stage, and an iterator can be read only once: "
                "pass a tensor, a list, a Dataset or a DataLoader"
            )
        banks: list[Tensor] = []
        moments = []
        for stage in self.stages:
            for dtype in torch.float32, torch.float64:
                moment = self._moment(images, stage, banks, dtype)
                moment = moment + stage.moment if resume and stage.moment.numel() else moment
                bank, faint = stage.solve(moment)
                if not faint:
                    break
            banks.append(bank)
            moments.append(moment)
        for stage, bank, moment in zip(self.stages, banks, moments, strict=True):
            stage.weight, stage.moment = bank.flatten(0, 1), moment
        return self

    def _moment(self, images: Any, stage: Stage, banks: list[Tensor], dtype: torch.dtype) -> Tensor:
        """Sum the patch moment of what `banks` make of all the images, on every rank."""
        moment: Any = 0
        seen = 0

        def add(piece: slice) -> None:
            nonlocal moment
            maps = stage_input(batch[piece].to(self.device), self.groups, banks)
            moment = moment + patch_moment(maps.to(dtype), *stage.kernel_size)
            advance(len(maps))

        known = getattr(images, "dataset", images)
        total = (
            len(known)
            if isinstance(known, Tensor | torch.utils.data.Dataset) and hasattr(known, "__len__")
            else None
        )
        with task(f"Learning stage {len(banks) + 1}", total) as advance:
            for batch in self._batches(images, squared=True):
                if batch.shape[2] < stage.kernel_size[0] or batch.shape[3] < stage.kernel_size[1]:
                    raise ValueError(
                        f"images of {batch.shape[2]}×{batch.shape[3]} hold no whole patch of "
                        f"{stage.kernel_size[0]}×{stage.kernel_size[1]}: enlarge them, or lower kernel_size"
                    )
                self._follow(batch)
                maps_each = self.groups * math.prod(self.filters[: len(banks)]) * stage.channels
                in_pieces(add, len(batch), 4 * maps_each * batch.shape[2] * batch.shape[3], self.device)
                seen += len(batch)
        if not sum(ranks.gather(seen)):
            raise ValueError(
                "images is empty" + (" on the second pass: fit reads it once per stage" if banks else "")
            )
        return ranks.add_up(stage.moment.new_zeros(self.groups, stage.taps, stage.taps) + moment)

    def _batches(self, images: Any, squared: bool = False) -> Iterator[Tensor]:
        """Yield checked batches, which hold no NaN or infinity, nor values that cannot be `squared`."""
        seen = 0
        for batch in map(self._checked, batches(images)):
            if batch.is_floating_point() and len(batch):
                peak = torch.stack(batch.aminmax()).float().abs().max().item()
                if not math.isfinite(peak):
                    first = seen + int(batch.float().isfinite().flatten(1).all(1).byte().argmin())
                    raise ValueError(f"image {first} has NaN or infinite pixels")
                if squared and peak and not 1e-14 < peak < 1e14:
                    raise ValueError(
                        f"pixels that peak at {peak:.0e} cannot be squared in float32: rescale them"
                    )
            seen += len(batch)
            yield batch

    def _checked(self, images: Any) -> Tensor:
        images = as_tensor(images)
        if images.ndim != 4:
            raise ValueError(
                f"images must have shape (N, {self.in_channels}, H, W), got {tuple(images.shape)}"
            )
        if images.shape[1] != self.in_channels:
            hint = ": move the channels first" if images.shape[3] == self.in_channels else ""
            raise ValueError(
                f"images of shape {tuple(images.shape)} have {images.shape[1]} channels, "
                f"but in_channels is {self.in_channels}{hint}"
            )
        self.num_features(images.shape[2], images.shape[3])
        return images


def _positive(name: str, values: Any) -> tuple[int, ...]:
    listed = list(values) if hasattr(values, "__iter__") else [values]
    if not listed or not all(isinstance(value, Integral) and int(value) > 0 for value in listed):
        raise ValueError(f"{name} takes whole numbers above 0, got {values!r}")
    return tuple(map(int, listed))


def _pair(name: str, size: Any) -> tuple[int, int]:
    sides = _positive(name, size)
    if len(sides) > 2:
        raise ValueError(f"{name} must be an int or (rows, columns), got {size!r}")
    return sides[0], sides[-1]


def _kernel_sizes(given: Any, stages: int) -> list[tuple[int, int]]:
    """Return one `(rows, columns)` per stage. Only a tuple of two ints is a single size."""
    pair = isinstance(given, tuple) and len(given) == 2 and all(isinstance(side, Integral) for side in given)
    per_stage = hasattr(given, "__iter__") and not pair
    sizes = [_pair("kernel_size", size) for size in (given if per_stage else [given] * stages)]
    if len(sizes) != stages:
        raise ValueError(
            f"kernel_size={given!r} lists {len(sizes)} sizes for {stages} stage(s): "
            "give one per stage, or a tuple (rows, columns) for all"
        )
    if any(side % 2 == 0 for size in sizes for side in size):
        raise ValueError(f"kernel_size must be odd, got {given!r}")
    return sizes
