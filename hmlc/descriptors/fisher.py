"""Fisher vectors (Perronnin, Sánchez and Mensink, 2010)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from pcanet_torch._core import ranks
from pcanet_torch._core.backend import has_float64, kernel, operator

from .arguments import checked_seed, positive
from .descriptor import Descriptor
from .kmeans import KMeans
from .patches import LOCALS
from .photo_batch import PhotoBatch

_SAMPLES_PER_PHOTO = 128
_MOST_SAMPLES = 64_000
_EM_ROUNDS = 5
LEAST_LOGIT = -20  # shares too small to matter would be subnormal numbers, which are slow


class FisherVector(Descriptor):
    """How a photo's local descriptors depart from a mixture of Gaussians, in mean and in variance.

    `fit` learns a PCA of the local descriptors and a diagonal mixture. The output has
    2 · components · dimensions values, with signed square roots taken, and unit length.

    Args:
        local: What is taken at each point of a grid: "color", the mean and spread of colour (3,840 values
            in all); "texture", differences at three scales (6,912); "pixels", patches of 4×4 (3,840);
            or "sift", opponent SIFT (7,680).
        n_components: The number of Gaussians. None takes the one that gives those lengths.
        random_state: The seed of the k-means that the mixture starts from.

    Attributes:
        axes: `(width, dimensions)`, the principal axes of the local descriptors.
        means: `(components, dimensions)`, the Gaussians' means along those axes.
        variances: `(components, dimensions)`, their variances.
        priors: `(components,)`, their weights, which sum to 1.

    Example:
        >>> from hmlc.descriptors import FisherVector
        >>> photos = torch.rand(4, 3, 32, 48)
        >>> FisherVector("texture", n_components=2).fit(photos)(photos).shape
        torch.Size([4, 108])
    """

    _learns = True

    axes: Tensor
    means: Tensor
    variances: Tensor
    priors: Tensor

    def __init__(
        self, local: str = "texture", n_components: int | None = None, random_state: int = 0
    ) -> None:
        super().__init__()
        if local not in LOCALS:
            raise ValueError(f"local must be one of {', '.join(LOCALS)}, got {local!r}")
        self.local = local
        wanted = LOCALS[local].components if n_components is None else n_components
        self.n_components = positive("n_components", wanted, 4096)
        self.random_state = checked_seed(random_state)
        for name in "axes", "means", "variances", "priors":
            self.register_buffer(name, torch.empty(0))

    @property
    def fitted(self) -> bool:
        """Whether there is a mixture."""
        return len(self.priors) > 0

    def _sample(self, batch: PhotoBatch) -> Sequence[Tensor]:
        points = LOCALS[self.local].extract(batch)
        count = points.shape[1]
        # Steps of a large prime scatter over the whole grid, and come back to no point.
        chosen = (
            torch.arange(min(count, _SAMPLES_PER_PHOTO), device=points.device) * 1_000_003 % max(count, 1)
        )
        return _real(points[:, chosen]).unbind()

    def _learn(self, samples: Tensor) -> None:
        samples = ranks.gather_rows(samples)
        samples = samples[:: math.ceil(len(samples) / _MOST_SAMPLES)] if len(samples) else samples
        if len(samples) < 2:
            samples = samples.new_zeros(2, samples.shape[1])
        wide = (samples if has_float64(samples.device) else samples.cpu()).double()
        axes = torch.linalg.eigh(wide.T.cov())[1][:, -LOCALS[self.local].dimensions :]
        axes = (axes * axes.sum(0).sign().add_(0.5).sign()).float().to(samples.device).contiguous()
        points = samples @ axes
        with ranks.alone():
            clusters = KMeans(min(self.n_components, len(points)), 10, self.random_state).fit(points)
        self.axes = axes
        members = clusters(points) == torch.arange(len(clusters.centers), device=points.device)[:, None]
        self._estimate(members.float() @ _powers(points))
        for _ in range(_EM_ROUNDS - 1):
            self._estimate(self._sums(samples[None])[0])

    def _describe(self, batch: PhotoBatch) -> Tensor:
        moments = self._sums(LOCALS[self.local].extract(batch))
        sums, squares, sizes = moments.split(self.means.shape[1], 2)
        shifts = sums - sizes * self.means
        spreads = (squares - (sums + shifts) * self.means) / self.variances - sizes
        gradient = torch.cat([shifts * self.variances.rsqrt(), spreads / math.sqrt(2)], 2)
        gradient = (gradient * self.priors.rsqrt()[:, None]).flatten(1)
        return functional.normalize(gradient.sign() * gradient.abs().sqrt())

    def _check(self) -> None:
        """Refuse tensors of the wrong shape, which the CPU's loops would follow unchecked."""
        local, tensors = LOCALS[self.local], (self.axes, self.means, self.variances, self.priors)
        mixture = self.priors.numel(), local.dimensions
        shapes = (local.width, local.dimensions), mixture, mixture, mixture[:1]
        sound = all(t.shape == s and t.dtype == torch.float32 for t, s in zip(tensors, shapes, strict=True))
        if self.priors.numel() and not sound:
            raise ValueError(f"the axes and the mixture must be float32, of the shapes {shapes}")

    def _estimate(self, moments: Tensor) -> None:
        """Set the mixture that explains the result of `_sums` best, with a floor under its variances."""
        sums, squares, sizes = moments.split(self.axes.shape[1], 1)
        sizes = sizes + 1e-3
        self.means, self.priors = sums / sizes, sizes[:, 0] / sizes.sum()
        variances = (squares / sizes - self.means.square()).clamp_(min=0)
        self.variances = variances + 0.02 * variances.mean(0) + 1e-3 * variances.mean() + 1e-5

    def _sums(self, points: Tensor) -> Tensor:
        """Return `mixture_sums` under the present mixture."""
        pulls = self.means / self.variances
        offsets = self.priors.log() - (pulls * self.means + self.variances.log()).sum(1) / 2
        return mixture_sums(points, self.axes, torch.cat([pulls, -0.5 / self.variances, offsets[:, None]], 1))


@operator(lambda points, axes, slopes: slopes.new_empty(points.shape[0], *slopes.shape))
@kernel(cpu="fisher_numba")
def mixture_sums(points: Tensor, axes: Tensor, slopes: Tensor) -> Tensor:
    """Return, for each photo and Gaussian, the sum of its share of each point times that point's `_powers`.

    `points` (N, P, D) are projected on `axes`, and a Gaussian's logit is its `slopes` times the powers.
    """
    powers = _powers(_real(points) @ axes)
    logits = powers @ slopes.T
    weights = logits.sub_(logits.amax(2, keepdim=True)).clamp_(min=LEAST_LOGIT).exp_()
    return weights.mT @ powers.div_(weights.sum(2, keepdim=True))


def _real(points: Tensor) -> Tensor:
    """Return local descriptors as floats. SIFT's bytes count by their square roots."""
    return points.float().sqrt_() if points.dtype == torch.uint8 else points


def _powers(points: Tensor) -> Tensor:
    """Return the values, their squares and 1, side by side."""
    return torch.cat([points, points.square(), torch.ones_like(points[..., :1])], -1)
