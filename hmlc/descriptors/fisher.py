"""Fisher vectors (Perronnin, Sánchez and Mensink, 2010)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from pcanet_torch import ranks

from .base import Batch, Descriptor, checked_seed, positive
from .kmeans import KMeans
from .patches import LOCALS

_SAMPLES_PER_PHOTO = 128
_MOST_SAMPLES = 64_000
_EM_ROUNDS = 5


class FisherVector(Descriptor):
    """How a photo's local descriptors depart from a mixture of Gaussians, in mean and in variance.

    `fit` learns a PCA of the local descriptors and a diagonal mixture. The output has
    2 · components · dimensions values, with signed square roots taken, and unit length.

    Args:
        local: "color" (3,840 values), "texture" (6,912), "pixels" (3,840) or "sift" (7,680).
        n_components: The number of Gaussians, if not the one that gives those lengths.
    """

    learns = True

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
        return len(self.priors) > 0

    def sample(self, batch: Batch) -> Sequence[Tensor]:
        points = LOCALS[self.local].extract(batch)
        count = points.shape[1]
        # Steps of a large prime scatter over the whole grid, and come back to no point.
        chosen = (
            torch.arange(min(count, _SAMPLES_PER_PHOTO), device=points.device) * 1_000_003 % max(count, 1)
        )
        return points[:, chosen].unbind()

    def learn(self, samples: Tensor) -> None:
        samples = ranks.gather_rows(samples)
        samples = samples[:: math.ceil(len(samples) / _MOST_SAMPLES)] if len(samples) else samples
        if len(samples) < 2:
            samples = samples.new_zeros(2, samples.shape[1])
        axes = torch.linalg.eigh(samples.double().T.cov())[1][:, -LOCALS[self.local].dimensions :]
        axes = (axes * axes.sum(0).sign().add_(0.5).sign()).float().contiguous()
        points = samples @ axes
        with ranks.alone():
            clusters = KMeans(min(self.n_components, len(points)), 10, self.random_state).fit(points)
        powers = torch.cat([points, points.square()], 1)
        shares = functional.one_hot(clusters(points), len(clusters.centers)).float()
        for _ in range(_EM_ROUNDS):
            sizes = shares.sum(0) + 1e-3
            self.means, squares = (part.clone() for part in (shares.T @ powers / sizes[:, None]).chunk(2, 1))
            variances = (squares - self.means.square()).clamp_(min=0)
            self.variances = variances + 0.02 * variances.mean(0) + 1e-3 * variances.mean() + 1e-5
            self.axes, self.priors = axes, sizes / sizes.sum()
            shares = self._posteriors(powers)

    def describe(self, batch: Batch) -> Tensor:
        points = LOCALS[self.local].extract(batch) @ self.axes
        powers = torch.cat([points, points.square()], 2)
        shares = self._posteriors(powers)
        sizes = shares.sum(1)[..., None]
        sums, squares = (shares.mT @ powers).chunk(2, 2)
        shifts = sums - sizes * self.means
        spreads = (squares - (sums + shifts) * self.means) / self.variances - sizes
        gradient = torch.cat([shifts * self.variances.rsqrt(), spreads / math.sqrt(2)], 2)
        gradient = (gradient * self.priors.rsqrt()[:, None]).flatten(1)
        return functional.normalize(gradient.sign() * gradient.abs().sqrt())

    def _posteriors(self, powers: Tensor) -> Tensor:
        """Each Gaussian's share of each point, from the points and their squares side by side."""
        slopes = torch.cat([self.means, torch.full_like(self.means, -0.5)], 1) / self.variances.repeat(1, 2)
        offsets = self.priors.log() - (self.means.square() / self.variances + self.variances.log()).sum(1) / 2
        logits = functional.linear(powers, slopes, offsets)
        # Shares too small to matter would be subnormal numbers, which are slow.
        weights = logits.sub_(logits.amax(-1, keepdim=True)).clamp_(min=-20).exp_()
        return weights.div_(weights.sum(-1, keepdim=True))
