"""How much each member counts for each label, and whether it counts at all, from held-out scores.

A member is judged by its rises: its (N, L) scores less the labels' frequencies, with 0 where it has none.
"""

import itertools

import torch
from torch import Tensor

from pcanet_torch._core.backend import has_float64

# A label's weights are half its own and half the common ones when it has this many photos.
_POSITIVES_FOR_OWN_WEIGHTS = 100
_FEW = 5
_USELESS = 0.25  # the weight of members that do no better than chance: enough to rank by
_LEAST_GAIN = 0.01  # of the variance that the other members explain


def learnt_weights(members: Tensor, labels: Tensor, testable: Tensor) -> Tensor:
    """Return (members, L) weights for (members, N, L) held-out scores."""
    if testable.any() and not has_learnt(members, labels, testable):
        return torch.full_like(members[:, 0], _USELESS / len(members))
    if len(members) == 1 or not testable.any():
        return torch.full_like(members[:, 0], 1 / len(members))
    # A little of every member breaks ties, and keeps a handful of photos from giving only zeros.
    return _least_squares((members - labels.float().mean(0)).nan_to_num_(0), labels) + 0.1 / len(members)


def _least_squares(rises: Tensor, labels: Tensor) -> Tensor:
    """Return (members, L) non-negative weights that predict each label best, drawn to those best for all."""
    by_label, positives = rises.permute(2, 0, 1), widened(labels.sum(0))
    centred = _centred(labels).T[..., None]
    grams, sums = widened(by_label @ by_label.mT), widened((by_label @ centred)[..., 0])
    # Per positive photo, so that rare labels have a say in the common weights.
    shares = 1 / (positives + _FEW) / (positives / (positives + _FEW)).sum().clamp(min=1e-9)
    typical = (grams * shares[:, None, None]).sum(0)
    # Without a ridge, a member that hardly varies out of bag could get any weight at all.
    typical.diagonal().add_(0.01 * typical.diagonal().mean() + 1e-9)
    common = non_negative(typical[None], (sums * shares[:, None]).sum(0)[None])
    pull = _POSITIVES_FOR_OWN_WEIGHTS * typical
    return non_negative(grams + pull, sums + common @ pull).T.float().to(rises.device).contiguous()


def earns_weight(rises: Tensor, others: list[Tensor], labels: Tensor) -> bool:
    """Return whether a member lowers the squared error of the `others` by enough, beyond chance."""
    unaided = _centred(labels).square().sum(1)
    before = _errors(others, labels) if others else unaided
    gains = before - _errors([*others, rises], labels)
    return bool(gains.mean() - 2 * gains.std() / len(gains) ** 0.5 > _LEAST_GAIN * (unaided - before).mean())


def has_learnt(members: Tensor, labels: Tensor, testable: Tensor) -> bool:
    """Return whether (members, N, L) held-out scores go with the testable labels by more than chance."""
    rises = (members.nanmean(0) - labels.float().mean(0)).nan_to_num_(0)
    agreement = rises.mul_(_centred(labels)) @ testable.float()
    return bool(agreement.mean() > 2 * agreement.std() / len(agreement) ** 0.5)


def testable_labels(labels: Tensor, groups: Tensor) -> Tensor:
    """Return (L,) bool: the labels that can be learnt whichever group is held out."""
    codes = groups.unique(return_inverse=True)[1]
    totals = labels.new_zeros(int(codes.max()) + 1, labels.shape[1], dtype=torch.int32)
    present = totals.index_add_(0, codes, labels.int()).count_nonzero(0)
    return (present >= 2) & (len(totals) - present >= 2)


def non_negative(grams: Tensor, sums: Tensor) -> Tensor:
    """Minimise ½wᵀGw − sᵀw over w ≥ 0 for a batch of problems, a coordinate at a time."""
    weights = torch.zeros_like(sums)
    for _, member in itertools.product(range(50), range(sums.shape[1])):
        slope = sums[:, member] - (grams[:, member] * weights).sum(1)
        weights[:, member] = (weights[:, member] + slope / grams[:, member, member]).clamp(min=0)
    return weights


def widened(values: Tensor) -> Tensor:
    """Return float64, on the host only if the device has no such type."""
    return (values if has_float64(values.device) else values.cpu()).double()


def _errors(members: list[Tensor], labels: Tensor) -> Tensor:
    """Return (N,) each photo's squared error under the best weights."""
    rises = torch.stack(members)
    fused = rises.mul_(_least_squares(rises, labels)[:, None]).sum(0)
    return fused.sub_(_centred(labels)).square_().sum(1)


def _centred(labels: Tensor) -> Tensor:
    return labels.float() - labels.float().mean(0)
