"""k-means and the search for the nearest centre."""

import warnings
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from pcanet_torch._core import ranks
from pcanet_torch._core.arrays import ArrayLike, as_tensor
from pcanet_torch._core.backend import has_float64, kernel, operator
from pcanet_torch._core.memory import piece_bytes
from pcanet_torch._core.model import Model, all_or_nothing
from pcanet_torch._core.precision import exact_float32
from pcanet_torch._core.private import is_traced
from pcanet_torch._core.progress import track

from .arguments import checked_seed, positive

MAX_BYTE_WIDTH = 16_384  # squared distances between bytes must fit in int32
EXACT_WIDTH = 1024  # every sum of so many products of signed bytes is exact in float32


class KMeans(Model):
    """Lloyd's k-means from randomly drawn points. Calling it gives each point's nearest centre.

    uint8 points, such as SIFT descriptors, get uint8 centres. All arithmetic is then exact, so one seed
    gives the same centres on any device and number of ranks. Other points are clustered in float32.

    Args:
        n_clusters: The number of centres. With fewer points there is one for each, and a warning.
        max_iter: The most rounds. It stops sooner when no point changes its cluster.
        random_state: The seed that draws the first centres, and new ones for clusters that fall empty.

    Attributes:
        centers: `(K, D)`, uint8 or float32.

    Example:
        >>> from hmlc.descriptors import KMeans
        >>> model = KMeans(2).fit([[0.0], [1.0], [10.0], [11.0]])
        >>> model.centers[model([[2.0], [9.0]])].flatten().tolist()
        [0.5, 10.5]
    """

    centers: Tensor

    def __init__(self, n_clusters: int = 8, max_iter: int = 20, random_state: int = 0) -> None:
        super().__init__()
        self.n_clusters = positive("n_clusters", n_clusters, 1 << 20)
        self.max_iter = positive("max_iter", max_iter, 1 << 20)
        self.random_state = checked_seed(random_state)
        self.register_buffer("centers", torch.empty(0, 0))

    @all_or_nothing
    def fit(self, points: ArrayLike) -> Self:
        """Find the centres.

        Args:
            points: `(N, D)` finite numbers; as uint8, up to 16,384 columns. Inside `across_ranks` each
                rank passes its own points.

        Returns:
            The model itself.
        """
        points = as_tensor(points)
        self._follow(points)
        points = self._checked(points, torch.uint8 if points.dtype == torch.uint8 else torch.float32)
        counts = ranks.gather(len(points))
        first, total = sum(counts[: ranks.rank()]), sum(counts)
        if not total:
            raise ValueError("k-means needs at least one point")
        if total < self.n_clusters:
            message = f"only {total:,} points for {self.n_clusters:,} clusters: using {total:,} clusters"
            warnings.warn(message, stacklevel=3)
        generator = torch.Generator().manual_seed(self.random_state)
        draws = torch.randperm(total, generator=generator, device="cpu").to(self.device) - first
        self.centers = _lloyd(points, draws, min(total, self.n_clusters), self.max_iter)
        return self

    def forward(self, points: ArrayLike) -> Tensor:
        """Find each point's nearest centre. Of centres at the same distance the first wins.

        Args:
            points: `(N, D)` finite numbers.

        Returns:
            `(N,)` int64: rows of `centers`.
        """
        self._require_fitted(len(self.centers))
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
        points = points.to(self.device, dtype).contiguous()
        readable = points.is_floating_point() and not is_traced(points) and points.numel()
        if readable and not torch.stack(points.aminmax()).isfinite().all():
            raise ValueError("points hold NaN or infinity: drop those rows")
        return points


def _lloyd(points: Tensor, draws: Tensor, clusters: int, rounds: int) -> Tensor:
    """Return the centres. `draws` shuffles all ranks' points, numbered from this rank's first."""
    width, device = points.shape[1], points.device
    # A cluster's row holds its sums and its size, which for bytes float64 keeps exactly. The last row
    # stands for "no cluster yet", so that every round only moves the points that changed.
    sums = torch.zeros(
        clusters + 1, width + 1, dtype=torch.float64, device=device if has_float64(device) else "cpu"
    )
    members = torch.full((len(points),), clusters, device=device)
    centers, drawn = _drawn(points, draws[:clusters]), clusters
    for _ in track(range(rounds), "k-means"):
        nearest = _nearest(points, centers)
        if not any(ranks.gather(_move_points(points, members, nearest, sums))):
            break
        members = nearest
        totals, sizes = ranks.add_up(sums[:-1].clone()).split(width, 1)
        means = totals / sizes.clamp(min=1)
        means = (means if points.is_floating_point() else means.add_(0.5)).to(points.dtype).to(device)
        if len(empty := (sizes == 0).nonzero()[:, 0].to(device)):
            again = draws[drawn : drawn + len(empty)]
            means[empty] = torch.cat([_drawn(points, again), centers[empty[len(again) :]]])
            drawn += len(again)
        centers = means
    return centers


def _move_points(points: Tensor, old: Tensor, new: Tensor, sums: Tensor) -> int:
    """Take each point, with a 1 after it, from row `old` of `sums` to row `new`. Return how many moved."""
    moved = (old != new).nonzero()[:, 0]
    for rows in moved.split(max(1, piece_bytes(points.device) // (32 * points.shape[1]))):
        values = functional.pad(points.index_select(0, rows), (0, 1), value=1).to(sums.device).double()
        sums.index_add_(0, new[rows].to(sums.device), values)
        sums.index_add_(0, old[rows].to(sums.device), values.neg_())
    return len(moved)


def _drawn(points: Tensor, rows: Tensor) -> Tensor:
    """Return the given rows, from whichever rank holds each."""
    found = points.new_zeros(len(rows), points.shape[1], dtype=torch.float32)
    own = (rows >= 0) & (rows < len(points))
    found[own] = points[rows[own]].float()
    return ranks.add_up(found).to(points.dtype)


def _nearest(points: Tensor, centers: Tensor) -> Tensor:
    return (nearest_bytes if points.dtype == torch.uint8 else nearest_floats)(points, centers)


def _nearest_shape(points: Tensor, centers: Tensor) -> Tensor:
    return points.new_empty(points.shape[0], dtype=torch.int64)


@operator(_nearest_shape)
def nearest_floats(points: Tensor, centers: Tensor) -> Tensor:
    """Return the index of the nearest centre to each point, to the accuracy of float32."""
    origin = centers.mean(0)  # about which the expanded squares lose the fewest digits
    centers = centers - origin
    squares, pieces = centers.square().sum(1), _pieces(points, centers)
    with exact_float32(points.device):
        scores = (torch.addmm(squares, part - origin, centers.T, alpha=-2) for part in pieces)
        return torch.cat([part.min(1).indices for part in scores])


@operator(_nearest_shape)
@kernel(cpu="kmeans_numba", cuda="kmeans_triton")
def nearest_bytes(points: Tensor, centers: Tensor) -> Tensor:
    """Return the index of the first nearest centre to each point, exactly. Both are uint8."""
    signed = centers.float() - 128
    squares, nearest = signed.int().square().sum(1, dtype=torch.int32), []
    for part in _pieces(points, centers):
        scores = squares
        blocks = (part.float() - 128).split(EXACT_WIDTH, 1), signed.split(EXACT_WIDTH, 1)
        for own, theirs in zip(*blocks, strict=True):
            scores = scores.sub((own @ theirs.T).int(), alpha=2)
        nearest.append(scores.min(1).indices)
    return torch.cat(nearest)


def _pieces(points: Tensor, centers: Tensor) -> tuple[Tensor, ...]:
    """Split the points so that a piece in float32 and its scores make intermediates of the usual size."""
    return points.split(max(1, piece_bytes(points.device) // (8 * sum(centers.shape))))
