"""The member that compares a photo with the training photos over all descriptor sets at once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pcanet_torch._core.distances import squared_distances

from ..forest.kernel_ridge import fit_on_landmarks, spread_evenly
from .compact import Compact
from .weights import non_negative, widened

_SHARPNESS = 0.7  # the kernel is exp(−this · squared distance), for sets that have a total variance of 1
_RIDGE = 0.07
_MOST_ALIGNED = 1200  # photos on which the sets' shares are chosen
_ENOUGH_FOR_JOINT_SHARES = 300
_LEAST_ALIGNMENT, _STRONG_ALIGNMENT = 0.15, 0.55  # of the best set's
_LEAST_JOINT_SHARE = 0.02
_OFF_CENTRE = 0.5  # what the squared distance from the mean photo counts towards a photo's remoteness


class KernelAnswer(NamedTuple):
    """What the kernel member says of N photos.

    Attributes:
        scores: (N, L), not clipped to [0, 1].
        distances: (N, 2): the squared distance to the nearest landmark, and the remoteness. For the
            remoteness each set chooses its own nearest, since a known subject can have one photo's colours
            and another's texture, and some of the distance from the mean photo is added.
    """

    scores: Tensor
    distances: Tensor


class KernelMember(Compact):
    """Kernel ridge regression with exp(−‖x − y‖²) on the sets' components, laid side by side.

    Attributes:
        gains: (sets,) what each set is multiplied by. One with 0 is left out.
        landmarks: (M, components) the training photos that new ones are compared with.
    """

    _halved = ("landmarks",)

    gains: Tensor
    landmarks: Tensor
    coefficients: Tensor
    prior: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in "gains", "landmarks", "coefficients", "prior":
            self.register_buffer(name, torch.empty(0))

    def fit(self, sets: Sequence[Tensor], labels: Tensor, groups: Tensor, landmarks: int) -> KernelAnswer:
        """Fit to (N, L) labels, and return each row's answer from a fit without its group."""
        self.gains = (_SHARPNESS * set_shares(sets, labels, groups)).sqrt()
        self._mirror()
        parts = [part.half().float() for part in self._scaled(sets)]
        chosen = spread_evenly(len(labels), landmarks, labels.device)
        self.landmarks = torch.cat([part[chosen] for part in parts], 1)
        self.prior = labels.float().mean(0)
        distances = self.landmarks.new_empty(len(labels), 2)

        def kernel(rows: Tensor) -> Tensor:
            related = groups[rows, None] == groups[chosen]
            similarities, distances[rows] = self._compare([part[rows] for part in parts], related)
            return similarities

        fit = fit_on_landmarks(kernel, chosen, labels.float() - self.prior, _RIDGE, groups)
        self.coefficients = fit.coefficients.contiguous()
        return KernelAnswer(fit.left_out + self.prior, distances)

    def forward(self, sets: Sequence[Any]) -> KernelAnswer:
        """Answer from each set's components. Those of a set that is left out are not looked at."""
        similarities, distances = self._compare(self._scaled(sets))
        return KernelAnswer(torch.addmm(self.prior, similarities, self.coefficients), distances)

    def shares(self) -> list[float]:
        """Return each set's share of the squared distances."""
        return [gain**2 / sum(other**2 for other in self._gains) for gain in self._gains]

    def _scaled(self, sets: Sequence[Tensor]) -> list[Tensor]:
        return [rows * gain for rows, gain in zip(sets, self._gains, strict=True) if gain]

    def _compare(self, parts: Sequence[Tensor], related: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return (N, M) kernel values, and the (N, 2) distances to landmarks that are not `related`."""

        def nearest(distances: Tensor) -> Tensor:
            return (distances if related is None else distances.masked_fill_(related, torch.inf)).amin(1)

        total = parts[0].new_zeros(len(parts[0]), len(self.landmarks))
        remoteness = _OFF_CENTRE * torch.cat(list(parts), 1).square().sum(1)
        for part, landmarks in zip(parts, self.landmarks.split([p.shape[1] for p in parts], 1), strict=True):
            own = squared_distances(part, landmarks)
            total += own
            remoteness += nearest(own)
        similarities = total.clamp(max=30).neg_().exp_()  # stopping short of slow subnormal numbers
        return similarities, torch.stack([nearest(total), remoteness], 1)

    def _mirror(self) -> None:
        self._gains: list[float] = self.gains.tolist()


def set_shares(sets: Sequence[Tensor], labels: Tensor, groups: Tensor) -> Tensor:
    """Return (sets,) shares that sum to 1, from how well each set's similarities follow those of the labels.

    That is centred kernel alignment. With enough photos, half of a share comes from fitting all sets
    jointly, and a set that is not strong and adds nothing to the others gets none at all.
    """
    rows = spread_evenly(len(labels), _MOST_ALIGNED, labels.device)
    frequencies = labels.float().mean(0)
    targets = (labels[rows].float() - frequencies) * (frequencies + 5 / len(labels)) ** -0.25
    apart = groups[rows, None] != groups[rows]
    parts = *(each[rows] for each in sets), targets
    similarities = torch.stack([(part @ part.T * apart).flatten() for part in parts])
    products = widened(similarities @ similarities.T)
    lengths = products.diagonal().sqrt().clamp(min=1e-9)
    cosines = products / lengths / lengths[:, None]
    alignments, distinct = cosines[:-1, -1], len(groups[rows].unique())
    if alignments.max() < 4 / distinct:  # no more than chance gives
        return torch.full((len(sets),), 1 / len(sets), dtype=torch.float32, device=labels.device)
    shares = alignments * (alignments >= _LEAST_ALIGNMENT * alignments.max())
    if distinct >= _ENOUGH_FOR_JOINT_SHARES:
        among = cosines[:-1, :-1] + 1e-3 * torch.eye(len(sets), device=cosines.device)
        joint = non_negative(among[None], (alignments * (shares > 0))[None])[0] / lengths[:-1]
        strong = alignments >= _STRONG_ALIGNMENT * alignments.max()
        kept = strong | (joint >= _LEAST_JOINT_SHARE * joint.sum())
        shares = kept * (joint.sqrt() / joint[kept].sqrt().sum() + shares / shares[kept].sum())
    return (shares / shares.sum()).float().to(labels.device)
