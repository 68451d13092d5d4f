"""Bags of visual words: local descriptors counted by their nearest codeword, in a spatial pyramid."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pcanet_torch._core import ranks

from .arguments import as_pair, check_length, checked_seed, positive
from .descriptor import Descriptor
from .histograms import shares
from .keypoints import SAMPLINGS
from .kmeans import KMeans
from .photo_batch import PhotoBatch
from .sift import COLORS, checked_color, describe_part, descriptor_length, sampled_sift


class BagOfWords(Descriptor):
    """Histograms of SIFT words in the regions of a pyramid: 8 × 4,000 values by default.

    `fit` clusters random points of each photo into a codebook. Order, slowest first: grid, region row,
    region column, word. Each region sums to 1, or to 0 if it has no point.

    Args:
        color: A colour space of `SIFT`.
        sampling: "dense" for the points of `DenseGrid`, or "harris" for those of `HarrisLaplace`.
        n_words: The size of the codebook. If `fit` draws fewer points, the codebook and the histograms
            are smaller, and a warning says so.
        pyramid: Grids, each (rows, columns) or one number for both. The default is the whole photo, its
            quarters and three bands.
        points_per_photo: The most points that `fit` draws from one photo.
        random_state: The seed that draws the points and the first words.

    Attributes:
        codebook: The `KMeans` whose `centers` are the words.

    Example:
        >>> from hmlc.descriptors import BagOfWords
        >>> photos = torch.rand(4, 3, 32, 48)
        >>> BagOfWords(n_words=10, pyramid=(1, 2)).fit(photos)(photos).shape
        torch.Size([4, 50])
    """

    _learns = True
    _sparse = True

    def __init__(
        self,
        color: str = "gray",
        sampling: str = "dense",
        n_words: int = 4000,
        pyramid: Sequence[int | Sequence[int]] = (1, 2, (3, 1)),
        points_per_photo: int = 50,
        random_state: int = 0,
    ) -> None:
        super().__init__()
        if sampling not in SAMPLINGS:
            raise ValueError(f"sampling must be 'dense' or 'harris', got {sampling!r}")
        if not pyramid:
            raise ValueError("pyramid needs at least one grid: (1,) is the whole photo")
        self.color = checked_color(color)
        self.sampling = sampling
        self.n_words = positive("n_words", n_words, 1 << 20)
        self.pyramid = tuple(as_pair("pyramid", grid) for grid in pyramid)
        self.points_per_photo = positive("points_per_photo", points_per_photo, 1 << 20)
        self.random_state = checked_seed(random_state)
        check_length(self.n_words * sum(rows * columns for rows, columns in self.pyramid))
        self.codebook = KMeans(n_words, random_state=random_state)

    @property
    def fitted(self) -> bool:
        """Whether there is a codebook."""
        return len(self.codebook.centers) > 0

    def _sample(self, batch: PhotoBatch) -> Sequence[Tensor]:
        draw = self.sampling, self.points_per_photo, self.random_state
        rows = torch.cat([batch.shared(_drawn_part, part, *draw) for part in COLORS[self.color]], 1)
        photos = torch.cat(list(batch.shared(_drawn_points, *draw).values()))[:, 0]
        return rows[photos.argsort(stable=True)].split(photos.bincount(minlength=len(batch)).tolist())

    def _learn(self, samples: Tensor) -> None:
        if not sum(ranks.gather(len(samples))):  # no photo had a point: one word, which none of them uses
            samples = samples.new_zeros(1, descriptor_length(self.color))
        self.codebook.fit(samples)

    def _describe(self, batch: PhotoBatch) -> Tensor:
        words = self.codebook(sampled_sift(batch, self.color, self.sampling))
        size = len(self.codebook.centers)
        regions = batch.shared(_regions, self.sampling, self.pyramid)
        per_photo = sum(rows * columns for rows, columns in self.pyramid)
        index = (regions * size + words).flatten()
        counts = words.new_zeros(len(batch) * per_photo * size, dtype=torch.int32)
        counts.scatter_add_(0, index, counts.new_ones(1).expand_as(index))
        return shares(counts.view(len(batch), per_photo, size))


def _drawn_part(batch: PhotoBatch, part: str, sampling: str, count: int, seed: int) -> Tensor:
    return describe_part(batch, part, batch.shared(_drawn_points, sampling, count, seed))


def _drawn_points(batch: PhotoBatch, sampling: str, count: int, seed: int) -> dict[float, Tensor]:
    """Draw at most `count` points of each photo, by a hash of its pixels, so that its batch has no say."""
    points = batch.shared(SAMPLINGS[sampling])
    photo, row, column = torch.cat(list(points.values())).unbind(1)
    level = torch.cat([torch.full_like(where[:, 0], n) for n, where in enumerate(points.values())])
    keys = batch.pixels.sum((1, 2, 3))[photo] + seed % (1 << 31)
    for field in level, row, column, level:
        keys = ((keys + field) * 1_540_483_477) & 0x7FFFFFFF
        keys ^= keys >> 15
    order = ((photo << 31) | keys).argsort(stable=True)
    place = torch.arange(len(order), device=order.device) - torch.searchsorted(photo[order], photo[order])
    chosen = torch.empty_like(order, dtype=torch.bool).scatter_(0, order, place < count)
    parts = chosen.split([len(where) for where in points.values()])
    return {scale: where[part] for (scale, where), part in zip(points.items(), parts, strict=True)}


def _regions(batch: PhotoBatch, sampling: str, pyramid: tuple[tuple[int, int], ...]) -> Tensor:
    """Return (grids, P): the region of each point in each grid, numbered through the whole batch."""
    photo, row, column = torch.cat(list(batch.shared(SAMPLINGS[sampling]).values())).unbind(1)
    height, width = batch.pixels.shape[2:]
    first = photo * sum(rows * columns for rows, columns in pyramid)
    regions = []
    for rows, columns in pyramid:
        regions.append(first + row * rows // height * columns + column * columns // width)
        first = first + rows * columns
    return torch.stack(regions)
