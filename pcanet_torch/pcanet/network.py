"""The PCANet module."""

import math
from collections.abc import Iterator, Sequence, Sized
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import default_collate

from .._core import ranks
from .._core.arrays import Array, as_tensor
from .._core.backend import has_float64
from .._core.memory import in_pieces, join, piece_bytes
from .._core.model import Model, all_or_nothing
from .._core.progress import task
from .._io.datasets import Images, image_batches, is_one_image, is_shuffled, needs_decoding
from ..svm.sparse import stack_rows
from .features import block_grid, count_type, feature_length, pcanet_features, stage_input, write_features
from .moments import patch_moment
from .presets import Prepare, find_preset
from .sizes import Size, kernel_sizes, pair_of, positive
from .stage import Stage

MOST_HASH_BITS = 16
MOST_TAPS = 16_384  # values in one patch
MOST_FEATURES = 2**31 - 1  # of one image; also its histogram bins, and the values that enter the last stage


class PCANet(Model):
    """Stages of PCA filters, binary hashing and block histograms (Chan et al., 2015).

    Features are ordered by group, map, block row, block column (or level and cell), and bin.

    Args:
        in_channels: Channels of an image. Files and PIL images are read as grey for 1, and as RGB for 3.
        filters: How many each stage has. The last stage's are the hash bits.
        kernel_size: Odd: an int, a tuple `(rows, columns)`, or a list with one of those per stage.
        block_size: The histogram blocks, an int or `(rows, columns)`.
        block_overlap: The share of a block that the next one covers, in [0, 1).
        per_channel: One network per channel, rather than first filters that span the channels.
        pyramid: Cells a side at each level, such as `(4, 2, 1)`. A cell keeps each bin's maximum over
            its blocks, so that images of any size give the same length.
        normalize: None, "sqrt" for the square root of each count, or "l2" for rows of unit length.
        random_filters: Draw Gaussian filters, as the paper's baseline RandNet does. `fit` leaves them.
        seed: Decides the random filters.

    Attributes:
        stages: The stages in order. Each has its filters in `weight`, in `conv2d`'s layout.
        groups: How many networks run side by side: `in_channels` with `per_channel`, otherwise 1.

    Example:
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
        *,
        random_filters: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__()
        (self.in_channels,) = positive("in_channels", [in_channels])
        self.filters = positive("filters", filters)
        self.kernel_size = kernel_sizes(kernel_size, len(self.filters))
        self.block_size = pair_of("block_size", block_size)
        self.block_overlap = float(block_overlap)
        self.per_channel = bool(per_channel)
        self.pyramid = None if pyramid is None else positive("pyramid", pyramid)
        self.normalize = normalize
        self.random_filters, self.seed = bool(random_filters), int(seed)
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
        if random_filters:
            generator = torch.Generator().manual_seed(self.seed)
            for stage in stages:
                stage.draw(generator)

    @property
    def stride(self) -> list[int]:
        """The step from block to block, down and across."""
        # The small term keeps a step of exactly n + 0.5 from being rounded down by binary fractions.
        return [max(1, math.floor((1 - self.block_overlap) * side + 0.5 + 1e-9)) for side in self.block_size]

    @classmethod
    def preset(cls, name: str, **overrides: Any) -> Self:
        """Return an unfitted network with published settings.

        Args:
            name: "lifeclef2015", "mnist" or "cifar10".
            overrides: Arguments of `PCANet` that take the place of the preset's.
        """
        return cls(**find_preset(name).settings | overrides)

    @staticmethod
    def preset_transform(name: str) -> nn.Module:
        """Return the module that brings RGB or grey images to a preset's size and colour space.

        Args:
            name: As for `preset`.
        """
        preset = find_preset(name)
        return Prepare(preset.size, preset.space)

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

    @all_or_nothing
    def fit(self, images: Images) -> Self:
        """Learn the filters, in one pass over the images per stage and in bounded memory.

        Args:
            images: An `(N, C, H, W)` tensor or array, float, uint8 or uint16; a folder; or a list, Dataset or
                DataLoader. Items may be images, paths, PIL images, batches, `(image, label)` tuples or
                dicts, and may differ in size.

        Returns:
            The module.
        """
        return self._learn(images, resume=False)

    @all_or_nothing
    def partial_fit(self, images: Images) -> Self:
        """Add `images` to those learnt from so far, and return the module.

        The first stage comes out as from one `fit` on all of them. Later stages only approach that,
        since earlier images reached them through the filters of their time.
        """
        return self._learn(images, resume=True)

    def forward(self, images: Images) -> Tensor:
        """Return the features of `(N, C, H, W)` images as `(N, D)`, or of one `(C, H, W)` image as `(D,)`.

        A NaN or infinite pixel makes its row NaN. Paths and PIL images are handed to `transform`.
        """
        if not isinstance(images, Tensor) and needs_decoding(images):
            return self.transform(images)
        pixels = as_tensor(images)  # type: ignore[arg-type]
        if pixels.ndim == 3:
            return self._features(self._checked(pixels[None]), self.normalize, self.dtype)[0]
        return self._features(self._checked(pixels), self.normalize, self.dtype)

    def transform(
        self, images: Images, *, out: Tensor | Array | None = None, return_labels: bool = False
    ) -> Any:
        """Return the features of any number of images, working a batch at a time.

        Args:
            images: What `fit` takes, or an iterator. A DataLoader that shuffles needs `return_labels`.
            out: An `(N, D)` tensor or array to fill and return, such as a `np.memmap`.
            return_labels: Also return the label of each row, from the items or from the files' folders.

        Returns:
            `(N, D)` floats, or `(D,)` for one image. With `return_labels`, a pair of those and the labels:
            a tensor for numbers, a list for strings.

        Example:
            >>> from torch.utils.data import DataLoader, TensorDataset
            >>> loader = DataLoader(TensorDataset(torch.rand(6, 1, 8, 8), torch.arange(6)), 4, shuffle=True)
            >>> features, labels = PCANet(1, 4, 3, 4).fit(loader).transform(loader, return_labels=True)
            >>> features.shape, labels.shape
            (torch.Size([6, 64]), torch.Size([6]))
        """
        return self._stream(images, self.normalize, self.dtype, out, return_labels)

    def counts(
        self,
        images: Images,
        *,
        out: Tensor | Array | None = None,
        return_labels: bool = False,
        sparse: bool = False,
    ) -> Any:
        """Return raw counts, in the narrowest integer type that holds a block's area.

        `images`, `out`, `return_labels` and the shapes are those of `transform`. With `sparse`, the counts
        are an `(N, D)` `scipy.sparse.csr_array`, which is smaller where under a fifth of them are not zero.
        """
        if sparse and out is not None:
            raise ValueError("out takes dense counts: pass either it or sparse=True")
        return self._stream(images, None, count_type(self.block_size), out, return_labels, sparse)

    def _features(self, images: Tensor, normalize: str | None, dtype: torch.dtype) -> Tensor:
        """Return the features of a checked batch."""
        return pcanet_features(images, *self._arguments(), normalize, dtype)

    def _arguments(self) -> tuple[list[Tensor], list[int], list[int], list[int]]:
        """Return the banks, block, stride and pyramid, as the forward pass takes them."""
        banks = [stage.bank() for stage in self.stages]
        return banks, list(self.block_size), self.stride, list(self.pyramid or ())

    def _stream(
        self,
        images: Images,
        normalize: str | None,
        dtype: torch.dtype,
        out: Tensor | Array | None,
        return_labels: bool,
        sparse: bool = False,
    ) -> Any:
        """Do what `transform` and `counts` say."""
        if not return_labels and is_shuffled(images):
            raise ValueError(
                "this DataLoader shuffles, so the rows would not be in the order of its data set: "
                "pass return_labels=True to get (features, labels), or use shuffle=False"
            )
        labels: list[Any] | None = [] if return_labels else None
        parts = self._parts(self._batches(images, labels), dtype, small=sparse or out is not None)
        if out is None:
            made = (self._features(part, normalize, dtype) for part in parts)
            features = stack_rows(made) if sparse else join(list(made))
        else:
            features = self._fill(out, parts, normalize, dtype)
        if labels is None:
            return features[0] if out is None and not sparse and is_one_image(images) else features
        if len(labels) != features.shape[0]:
            raise ValueError(
                f"{features.shape[0]} images came with {len(labels)} labels: for return_labels, pass items "
                "such as (image, label) or {'image': ..., 'label': ...}"
            )
        return features, default_collate(labels)

    def _parts(self, batches: Iterator[Tensor], dtype: torch.dtype, small: bool) -> Iterator[Tensor]:
        """Yield each batch, or `small` parts of it. The features of all have one length."""
        lengths = set()
        for batch in batches:
            lengths.add(length := self.num_features(*batch.shape[2:]))
            if len(lengths) > 1:
                raise ValueError(
                    "images of different sizes give different lengths: resize them, as "
                    "PCANet.preset_transform does, or set pyramid"
                )
            rows = 2 + piece_bytes(self.device) // (length * dtype.itemsize)
            yield from batch.split(rows) if small else [batch]
        if not lengths:
            raise ValueError("images is empty")

    def _fill(
        self, out: Tensor | Array, parts: Iterator[Tensor], normalize: str | None, dtype: torch.dtype
    ) -> Tensor | Array:
        """Write the features of `parts` one under another into all of `out`."""
        target, done = out if isinstance(out, Tensor) else torch.from_numpy(out), 0
        if not target.is_floating_point() and (
            dtype.is_floating_point or torch.iinfo(target.dtype).max < math.prod(self.block_size)
        ):
            raise ValueError(f"out is {target.dtype}, which cannot hold these features: they are {dtype}")
        for part in parts:
            rows, length = target[done : done + len(part)], self.num_features(*part.shape[2:])
            if rows.shape != (len(part), length):
                raise ValueError(
                    f"out has shape {tuple(target.shape)}, but needs a row of {length} for each image"
                )
            if (rows.dtype, rows.device) == (dtype, self.device) and rows.is_contiguous():
                write_features(part, *self._arguments(), normalize, rows.detach())
            else:
                rows.copy_(self._features(part, normalize, dtype))
            done += len(part)
        if done != len(target):
            raise ValueError(f"out has {len(target)} rows, but there were only {done} images")
        return out

    def _learn(self, images: Images, resume: bool) -> Self:
        """Solve the stages in turn, each on what the earlier ones make of the images."""
        if self.random_filters:
            self._follow(next(self._batches(images), self._placement))
            return self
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
                bank, needs_float64 = stage.solve(moment)
                if not needs_float64:
                    break
            banks.append(bank)
            moments.append(moment)
        for stage, bank, moment in zip(self.stages, banks, moments, strict=True):
            stage.weight, stage.moment = bank.flatten(0, 1).to(self.device), moment
        return self

    def _moment(self, images: Images, stage: Stage, banks: list[Tensor], dtype: torch.dtype) -> Tensor:
        """Sum the patch moment of what `banks` make of all the images, on every rank."""
        moment: Any = 0
        seen = 0

        def add(piece: slice) -> None:
            nonlocal moment
            maps = stage_input(batch[piece].to(device), self.groups, banks)
            moment = moment + patch_moment(maps.to(dtype), *stage.kernel_size)
            advance(len(maps))

        known: Any = getattr(images, "dataset", images)
        countable = isinstance(known, Tensor | np.ndarray | torch.utils.data.Dataset) and isinstance(
            known, Sized
        )
        with task(f"Learning stage {len(banks) + 1}", len(known) if countable else None) as advance:
            for batch in self._batches(images, squared=True):
                if batch.shape[2] < stage.kernel_size[0] or batch.shape[3] < stage.kernel_size[1]:
                    raise ValueError(
                        f"images of {batch.shape[2]}×{batch.shape[3]} hold no whole patch of "
                        f"{stage.kernel_size[0]}×{stage.kernel_size[1]}: enlarge them, or lower kernel_size"
                    )
                self._follow(batch)
                device = self.device if has_float64(self.device) else torch.device("cpu")
                maps_each = self.groups * math.prod(self.filters[: len(banks)]) * stage.channels
                in_pieces(add, len(batch), 4 * maps_each * batch.shape[2] * batch.shape[3], device)
                seen += len(batch)
        if not sum(ranks.gather(seen)):
            raise ValueError(
                "images is empty" + (" on the second pass: fit reads it once per stage" if banks else "")
            )
        return ranks.add_up(stage.moment.new_zeros(self.groups, stage.taps, stage.taps) + moment)

    def _batches(
        self, images: Images, labels: list[Any] | None = None, squared: bool = False
    ) -> Iterator[Tensor]:
        """Yield checked batches, which hold no NaN or infinity, nor values that cannot be `squared`."""
        seen = 0
        for batch in map(self._checked, image_batches(images, self.in_channels == 1, labels)):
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

    def _checked(self, images: Tensor) -> Tensor:
        """Return a batch, unless its shape does not suit the network."""
        if images.ndim != 4:
            raise ValueError(
                f"images must have shape (N, {self.in_channels}, H, W), got {tuple(images.shape)}"
            )
        if images.shape[1] != self.in_channels:
            hint = ""
            if images.shape[3] == self.in_channels:
                hint = ": move the channels first"
            elif self.in_channels == 1:
                hint = ": a stack of grey images (N, H, W) is passed as images[:, None]"
            raise ValueError(
                f"images of shape {tuple(images.shape)} have {images.shape[1]} channels, "
                f"but in_channels is {self.in_channels}{hint}"
            )
        self.num_features(images.shape[2], images.shape[3])
        return images
