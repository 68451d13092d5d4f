"""k-means and the search for the nearest centre."""

import warnings
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from pcanet_torch._core import ranks
from pcanet_torch._core.arrays import as_tensor
from pcanet_torch._core.backend import kernel, operator
from pcanet_torch._core.model import Model
from pcanet_torch._core.progress import track

from .arguments import checked_seed, positive

MAX_BYTE_WIDTH = 16_384  # squared distances between bytes must fit in int32
EXACT_WIDTH = 341  # about 128, every partial sum of so many bytes' products is exact in float32


class KMeans(Model):
    """Lloyd's k-means from randomly drawn points. Calling it gives each point's nearest centre.

    uint8 points, such as SIFT descriptors, get uint8 centres. All arithmetic is then on integers: it
    runs on int8 matrix units, and one seed gives the same centres on any device and number of ranks.
    Other points are clustered in float32. Inside `across_ranks` each rank passes its own points.

    Attributes:
        centers: (K, D). With fewer points than `n_clusters` there is one for each, and a warning.
    """

    centers: Tensor

    def __init__(self, n_clusters: int = 8, max_iter: int = 20, random_state: int = 0) -> None:
        super().__init__()
        self.n_clusters = positive("n_clusters", n_clusters, 1 << 20)
        self.max_iter = positive("max_iter", max_iter, 1 << 20)
        self.random_state = checked_seed(random_state)
        self.register_buffer("centers", torch.empty(0, 0))

    def fit(self, points: Any) -> Self:
        points = as_tensor(points)
        self._follow(points)
        points = self._checked(points, torch.uint8 if points.dtype == torch.uint8 else torch.float32)
        if points.is_floating_point() and not points.sum(dtype=torch.float64).isfinite():
            raise ValueError("points hold NaN or infinity: drop those rows")
        counts = ranks.gather(len(points))
        first, total = sum(counts[: ranks.rank()]), sum(counts)
        if not total:
            raise ValueError("k-means needs at least one point")
        if total < self.n_clusters:
            message = f"only {total:,} points for {self.n_clusters:,} clusters: using {total:,} clusters"
            warnings.warn(message, stacklevel=2)
        order = torch.randperm(
            total, generator=torch.Generator().manual_seed(self.random_state), device="cpu"
        )
        self.centers = _lloyd(
            points, order.to(self.device) - first, min(total, self.n_clusters), self.max_iter
        )
        return self

    def forward(self, points: Any) -> Tensor:
        """Return (N,) int64. Of centres at the same distance the first wins."""
        if not len(self.centers):
            raise RuntimeError("this KMeans is not fitted: call fit(points) first")
        points = as_tensor(points)
        points = self._checked(points, points.dtype if points.dtype == self.centers.dtype else torch.float32)
        if points.shape[1] != self.centers.shape[1]:
            raise ValueError(
                f"points have {points.shape[1]} columns, but the centres {self.centers.shape[1]}"
            )
        return _nearest(points, self.centers.to(points.dtype))

    def _check(self) -> None:
        if self.centers.ndim != 2 or self.centers.dtype not in (torch.uint8, torch.float32):
            raise ValueError("the centres must be a matrix of uint8 or float32")

    def _checked(self, points: Tensor, dtype: torch.dtype) -> Tensor:
        if points.ndim != 2 or not points.shape[1]:
            raise ValueError(f"points must have the shape (N, D), got {tuple(points.shape)}")
        if dtype == torch.uint8 and points.shape[1] > MAX_BYTE_WIDTH:
            raise ValueError(f"uint8 points may have {MAX_BYTE_WIDTH:,} columns, got {points.shape[1]:,}")
        return points.to(self.device, dtype).contiguous()


def _lloyd(points: Tensor, draws: Tensor, clusters: int, rounds: int) -> Tensor:
    """`draws` lists all ranks' points in random order, numbered from this rank's first."""
    width = points.shape[1]
    # A cluster's row holds its sums and its size, which for bytes float64 keeps exactly. The last row
    # stands for "no cluster yet", so that every round only moves the points that changed.
    sums = points.new_zeros(clusters + 1, width + 1, dtype=torch.float64)
    members = torch.full((len(points),), clusters, device=points.device)
    centers, drawn = _drawn(points, draws[:clusters]), clusters
    for _ in track(range(rounds), "k-means"):
        nearest = _nearest(points, centers)
        if not any(ranks.gather(move_points(points, members, nearest, sums))):
            break
        members = nearest
        totals, sizes = ranks.add_up(sums[:-1].clone()).split(width, 1)
        means = totals / sizes.clamp(min=1)
        means = (means if points.is_floating_point() else means.add_(0.5)).to(points.dtype)
        if len(empty := (sizes == 0).nonzero()):
            empty, again = empty[:, 0], draws[drawn : drawn + len(empty)]
            means[empty] = torch.cat([_drawn(points, again), centers[empty[len(again) :]]])
            drawn += len(again)
        centers = means
    return centers


@kernel(cpu="kmeans_numba")
def move_points(points: Tensor, old: Tensor, new: Tensor, sums: Tensor) -> int:
    """Take each point, with a 1 after it, from row `old` of `sums` to row `new`. Returns how many moved."""
    moved = (old != new).nonzero()[:, 0]
    for rows in moved.split(max(1, (1 << 19 if points.is_cpu else 1 << 25) // points.shape[1])):
        values = functional.pad(points.index_select(0, rows), (0, 1), value=1).double()
        sums.index_add_(0, new[rows], values).index_add_(0, old[rows], values, alpha=-1)
    return len(moved)


def _drawn(points: Tensor, rows: Tensor) -> Tensor:
    """The given rows, from whichever rank holds each."""
    found = points.new_zeros(len(rows), points.shape[1], dtype=torch.float32)
    own = (rows >= 0) & (rows < len(points))
    found[own] = points[rows[own]].float()
    return ranks.add_up(found).to(points.dtype)


def _nearest(points: Tensor, centers: Tensor) -> Tensor:
    return (nearest_bytes if points.dtype == torch.uint8 else nearest_floats)(points, centers)


def _nearest_shape(points: Tensor, centers: Tensor) -> Tensor:
    return points.new_empty(points.shape[0], dtype=torch.int64)


@operator(_nearest_shape)
@kernel(cpu="kmeans_numba")
def nearest_floats(points: Tensor, centers: Tensor) -> Tensor:
    """The index of the nearest centre to each point, to the accuracy of float32."""
    return _nearest_about(centers.mean(0), points, centers)


@operator(_nearest_shape)
@kernel(cpu="kmeans_numba", cuda="triton_twins")
def nearest_bytes(points: Tensor, centers: Tensor) -> Tensor:
    """The index of the first nearest centre to each point, exactly. Both are uint8."""
    exact = torch.float32 if points.shape[1] <= EXACT_WIDTH else torch.float64
    return _nearest_about(centers.new_full((1,), 128, dtype=exact), points, centers)


def _nearest_about(origin: Tensor, points: Tensor, centers: Tensor) -> Tensor:
    """Expand the squared distances about `origin`, near which the points lose the fewest digits."""
    centers = centers - origin
    squares = centers.square().sum(1)
    at_once = max(1, (1 << 21 if points.is_cpu else 1 << 27) // len(centers))
    scores = (torch.addmm(squares, part - origin, centers.T, alpha=-2) for part in points.split(at_once))
    return torch.cat([part.min(1).indices for part in scores])
