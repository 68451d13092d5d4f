"""From the members' scores to the annotator's, and the thresholds on them, all chosen on held-out scores."""

import itertools
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from pcanet_torch._core.model import Model

from ..decisions import cap_by_parents, choose_thresholds, raise_to_children
from ..decisions.ancestry import sum_of_children
from ..forest.kernel_ridge import spread_evenly
from ..hierarchy.hierarchy import Hierarchy
from .calibration import Calibration

_LIKELY = 0.5
_LOWEST_THRESHOLD = 0.2
_WELL_LEARNT = 1 / 3  # a break-even point, below which a tag is picked more readily than that says
_LEAST_BAR = 0.01
_MOST_JUDGED_PHOTOS = 10_000
_LEAST_MIDPOINT = 0.2  # of a leaf's clearest cases; with few photos the best F1 can lie at 0
_STRANGEST = 0.01  # the share of training photos that would count as unknown
# The log odds that a photo's subject is known: of a usual held-out photo, and what one spread more of
# remoteness or of the best rise adds. Chosen by Brier score, with a fifth of the photos of new subjects.
_USUAL_LOG_ODDS, _PER_REMOTENESS, _PER_RISE = 3.7, -2.1, 1.05
# Where every photo is easy, the least easy are not strange: spreads have floors, and with a usual rise the
# odds stay above even up to this remoteness.
_LEAST_REMOTENESS_SPREAD, _LEAST_RISE_SPREAD, _EVEN_ODDS_FROM = 0.1, 0.18, 1.15
_FADED = 0.1  # what an unknown subject's scores fall to, where no tag is given. Lower ones still rank
_ALWAYS_KNOWN = 0.5  # a squared distance; that of two training photos is 1.4 on average
_ENOUGH_TO_KNOW_STRANGERS = 6
# An unknown photo's scores are cut to the first share of each label's frequency. It is told by the second.
_UNKNOWN_CEILING, _UNKNOWN_BELOW = 0.4, 0.5


class Evidence(NamedTuple):
    """What is known of the N training photos from holding each out with its relatives.

    Attributes:
        members: (members in use, N, L) scores.
        distances: (N, 2) those of the kernel member's answer, if it is in use.
        labels: (N, L) bool.
        groups: (N,) integers, equal for relatives.
        testable: (L,) bool, the labels to calibrate on, or None to leave the weighted sum as it is.
    """

    members: Tensor
    distances: Tensor | None
    labels: Tensor
    groups: Tensor
    testable: Tensor | None


class Fusion(Model):
    """(members in use, N, L) scores to (N, L) in [0, 1], no child above its parent.

    A member's NaN, such as that of EXIF for a photo without any, counts as the label's frequency.

    Attributes:
        weights: (members, L). A member that is not in use has only zeros.
        weighted: For each member, whether it has a weight.
        tags: (L,) bool: the labels that are the most specific ones of some training photo.
        thresholds: (L,) the scores from which labels are given.
        break_even: (L,) the probability from which giving a label raises its F1. Empty without calibration.
        farthest: (1,) the squared distance from the training photos beyond which one is unknown, or empty.
        familiarity: (4,) the weights of `_cues` and 1 in the log odds that a subject is known, or empty.
        scales: (L,) what a leaf's rise above its baseline is measured in. Empty without balancing.
    """

    frequencies: Tensor
    weights: Tensor
    tags: Tensor
    thresholds: Tensor
    break_even: Tensor
    farthest: Tensor
    familiarity: Tensor
    scales: Tensor
    midpoint: Tensor

    def __init__(self, hierarchy: Hierarchy) -> None:
        super().__init__()
        self.hierarchy = hierarchy
        for name in Fusion.__annotations__:
            self.register_buffer(name, torch.empty(0))
        self.calibration = Calibration(hierarchy)
        self._mirror()

    def fit(self, evidence: Evidence, weights: Tensor, balance: bool, precision: float | None) -> Tensor:
        """Fit with (members, L) `weights`, and return the annotator's held-out scores."""
        members, distances, labels, groups, testable = evidence
        self.weights, self.frequencies = weights, labels.float().mean(0)
        self._mirror()
        specific = most_specific(labels, self.hierarchy)
        self.tags = specific.any(0)
        if testable is None:
            scores = self._averaged(members)
        else:
            chances = self.calibration.fit(self._summed(members), labels, groups, self.tags, testable)
            scores = raise_to_children(chances, self.hierarchy)
            if distances is not None and len(groups.unique()) >= _ENOUGH_TO_KNOW_STRANGERS:
                self._fit_strangers(members, distances, specific.count_nonzero() / len(labels))
        if balance:
            self._fit_balance(self._above_baseline(scores), labels)
        scores = self._finished(scores, members, distances)
        judged = spread_evenly(len(labels), _MOST_JUDGED_PHOTOS, labels.device)
        if testable is not None and not balance:
            self.break_even = _break_even(scores[judged])
        self.thresholds = self._thresholds(scores[judged], labels[judged], precision).float()
        return scores

    def forward(self, members: Tensor, distances: Tensor | None = None) -> Tensor:
        if not len(self.calibration.weights):
            return self._finished(self._averaged(members), members, None)
        chances = self.calibration(self._summed(members), self.frequencies)
        return self._finished(raise_to_children(chances, self.hierarchy), members, distances)

    def merits(self, scores: Tensor) -> Tensor:
        """Return (N, L) values by which a photo's best few tags are picked.

        Likely tags come first. The others follow by how much each would raise its own F1, which lets a
        rare tag pass a common one of the same probability. A tag that is hard to learn has a lower bar:
        one that is never given has neither precision nor recall.
        """
        if not len(self.break_even):
            return scores
        bars = (self.break_even * (self.break_even / _WELL_LEARNT).clamp(max=1)).clamp(min=_LEAST_BAR)
        gains = (scores - bars) / self.frequencies.clamp(min=1e-9).sqrt()
        return torch.where(scores >= _LIKELY, 1 + scores, gains / (1 + gains.abs()))

    def unknown(self, scores: Tensor) -> Tensor:
        """Return (N,) bool: the photos for which nothing speaks for any label."""
        low = (scores <= _UNKNOWN_BELOW * self.frequencies).all(1)
        return low & bool(len(self.farthest))

    def _summed(self, members: Tensor) -> Tensor:
        """Return the weighted sum, not clipped to [0, 1]: values below 0 still rank the photos."""
        weights = torch.stack(list(itertools.compress(self.weights, self.weighted)))
        return ((members - self.frequencies).nan_to_num_(0) * weights[:, None]).sum(0) + self.frequencies

    def _averaged(self, members: Tensor) -> Tensor:
        return cap_by_parents(self._summed(members.clamp(0, 1)), self.hierarchy)

    def _cues(self, members: Tensor, distances: Tensor) -> Tensor:
        """Return (N, 3): the `distances`, and the most by which a tag's score rises above its frequency."""
        rises = (self._summed(members) - self.frequencies) * self.tags
        return torch.cat([distances.nan_to_num(), rises.amax(1, keepdim=True)], 1)

    def _fit_strangers(self, members: Tensor, distances: Tensor, tags_per_photo: Tensor) -> None:
        """Set how far from the held-out photos' cues those of a known subject may lie.

        The more tags a photo has, the more of them are general ones, such as "sky", which new subjects share.
        """
        cues = self._cues(members, distances)[distances[:, 0].isfinite()]
        self.farthest = cues[:, 0].quantile(1 - _STRANGEST).clamp(min=_ALWAYS_KNOWN)[None]
        means, spreads = cues.mean(0), cues.std(0, correction=0)
        least = (means[1] - _EVEN_ODDS_FROM) * _PER_REMOTENESS / _USUAL_LOG_ODDS
        weights = torch.zeros_like(means)  # the nearest distance has one only in a model of format 3
        weights[1] = _PER_REMOTENESS / spreads[1].maximum(least).clamp(min=_LEAST_REMOTENESS_SPREAD)
        weights[2] = _PER_RISE / spreads[2].clamp(min=_LEAST_RISE_SPREAD)
        start = _USUAL_LOG_ODDS + tags_per_photo.clamp(min=1).log() - weights @ means
        self.familiarity = torch.cat([weights, start[None]])

    def _finished(self, fused: Tensor, members: Tensor, distances: Tensor | None) -> Tensor:
        """Balance the scores, and lower those of a photo that may show a subject unknown in training."""
        scores = self._balanced(fused) if len(self.scales) else fused.clamp(0, 1)
        if distances is None or not len(self.farthest):
            return scores
        if len(self.familiarity):
            log_odds = self._cues(members, distances) @ self.familiarity[:3, None] + self.familiarity[3]
            scores = torch.minimum(scores, _FADED + (scores - _FADED) * log_odds.sigmoid())
        cut = torch.minimum(scores, _UNKNOWN_CEILING * self.frequencies)
        return torch.where(distances[:, :1] > self.farthest, cut, scores)

    def _thresholds(self, scores: Tensor, labels: Tensor, precision: float | None) -> Tensor:
        """Return the thresholds. With probabilities, a mere group must be more likely than not."""
        if precision is not None:
            of_tags = choose_thresholds(labels, scores, precision=precision, among=self.tags)
            groups = ~self.tags & (self.frequencies > 0)
            if not groups.any():
                return of_tags
            of_groups = choose_thresholds(labels, scores, precision=precision, among=groups)
            return torch.where(self.tags, of_tags, of_groups.clamp(min=_LIKELY))
        if not len(self.break_even):
            best = choose_thresholds(labels, scores)
            return torch.where(best > 0, best, _LIKELY)
        # Below twice its frequency, a tag would be given to photos of which nothing is known.
        own = torch.maximum(self.break_even, 2 * self.frequencies).clamp(_LOWEST_THRESHOLD, _LIKELY)
        return torch.where(self.tags, own, _LIKELY)

    def _above_baseline(self, fused: Tensor) -> Tensor:
        """Subtract how often a label is present or, if rarer, absent. Usual labels start ahead."""
        return fused - torch.minimum(self.frequencies, 1 - self.frequencies)

    def _fit_balance(self, rises: Tensor, labels: Tensor) -> None:
        """Measure each label against its own clearest cases: as many photos as half its positives."""
        counts = labels.sum(0) // 2 + 1
        highest = rises.topk(int(counts.max()), dim=0).values.cumsum(0)
        self.scales = (highest.gather(0, counts[None] - 1)[0] / counts).clamp_(min=1e-3)
        self.scales = torch.maximum(self.scales, self.frequencies * (1 - self.frequencies) / 2)
        leaves = list(self.hierarchy.leaves)
        best = choose_thresholds(labels[:, leaves], self._strengths(rises)[:, leaves])
        self.midpoint = best[:1].clamp(min=_LEAST_MIDPOINT)

    def _strengths(self, rises: Tensor) -> Tensor:
        return functional.softplus(rises / self.scales, beta=10) * (self.frequencies > 0)

    def _balanced(self, fused: Tensor) -> Tensor:
        """Score leaves by their strength. A parent gets the chance that it or its best child is right."""
        odds = (self._strengths(self._above_baseline(fused)) / self.midpoint).square_()
        scores, leaves = fused.clamp(0, 1), list(self.hierarchy.leaves)
        scores[:, leaves] = (odds / (1 + odds))[:, leaves]

        def height(edge: tuple[int, int]) -> int:
            return -self.hierarchy.depths[edge[0]]

        for _, edges in itertools.groupby(sorted(self.hierarchy.edges, key=height), height):
            parents, children = torch.tensor(list(edges), device=scores.device).unbind(1)
            best = torch.zeros_like(scores)
            best.scatter_reduce_(1, parents.expand(len(scores), -1), scores[:, children], "amax")
            scores = (best + (1 - best) * scores).clamp_(max=1)
        return scores

    def _migrate(self, state: dict[str, Any], prefix: str) -> None:
        if len(old := state.pop(prefix + "strangeness", ())):  # format 3: log odds = 3 · (1.7 − strangeness)
            state[prefix + "familiarity"] = 3 * torch.stack([-old[0], 0 * old[0], -old[1], 1.7 - old[2]])
        newer = "break_even", "farthest", "familiarity", *self.calibration.state_dict(prefix="calibration.")
        for name in newer if prefix + "weights" in state else ():
            state.setdefault(prefix + name, torch.empty(0))

    def _mirror(self) -> None:
        self.weighted: list[bool] = self.weights.any(1).tolist() if len(self.weights) else []

    def _check(self) -> None:
        if len(self.frequencies) not in (0, len(self.hierarchy)):
            raise ValueError(f"it was fitted for {len(self.frequencies)} labels, not {len(self.hierarchy)}")

    def extra_repr(self) -> str:
        return ""


def most_specific(labels: Tensor, hierarchy: Hierarchy) -> Tensor:
    """Return (N, L) `labels` without those that another of the same photo implies."""
    return labels & (sum_of_children(labels.float(), hierarchy) == 0)


def _break_even(chances: Tensor) -> Tensor:
    """Return half of the best F1 that each label can expect, which is the threshold that reaches it."""
    right = chances.T.sort(descending=True).values.cumsum(1)
    given = torch.arange(1, len(chances) + 1, device=chances.device)
    return (right / (given + right[:, -1:])).amax(1)
