"""Correcting a forest's scores by a small model that is fitted out of bag, and that all labels share.

A forest is too unsure of rows that it knows well and leans towards frequent labels. A logistic model reads
a score, its label's frequency, how large and how concentrated the scores of its row are, and the kernel
member's answer. Where every row has one path, a softmax over the paths takes its place.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .kernel_member import Answer

TERMS, KERNEL_TERMS, PATH_TERMS = 11, 18, 6

_FLOOR, _PATH_FLOOR, _FADE = 0.005, 0.01, 0.001
_MOST_PAIRS, _MOST_PATH_PAIRS = 1 << 18, 1 << 20
_MOST_STEPS, _GRID = 30, 4096
_FEWEST_HITS = 12
_CAUTION = 1.0  # the pull towards leaving scores as they are


class Evidence(NamedTuple):
    """The (rows, labels) scores of the `trees`, the kernel member's answer if any, and their `blend`."""

    blend: Tensor
    trees: Tensor
    kernel: Answer | None = None

    def take(self, rows: slice) -> "Evidence":
        kernel = None if self.kernel is None else Answer(*(part[rows] for part in self.kernel))
        return Evidence(self.blend[rows], self.trees[rows], kernel)


class Paths(NamedTuple):
    """The paths of a tree of L labels that training rows have. L itself stands for "none".

    Attributes:
        labels: (paths, depth) int64: the labels of each, from its end upwards.
        parents: (L,) int64: each label's parent.
    """

    labels: Tensor
    parents: Tensor

    def own(self, scores: Tensor) -> Tensor:
        """Return (rows, paths): what the children leave of the score of each path's last label."""
        padded = functional.pad(scores.double(), (0, 1))
        rest = padded.scatter_add(1, self.parents.expand(scores.shape[0], -1), -scores.double())
        return rest.index_select(1, self.labels[:, 0])

    def sums(self, scores: Tensor) -> Tensor:
        """Return (rows, paths): the sum of the scores along each path."""
        return functional.pad(scores.double(), (0, 1))[:, self.labels].sum(2)

    def spread(self, chances: Tensor) -> Tensor:
        """Return (rows, L): the sum of the `chances` of the paths through each label."""
        sums = chances.new_zeros(chances.shape[0], self.parents.shape[0] + 1)
        for labels in self.labels.unbind(1):
            sums = sums.scatter_add(1, labels.expand(chances.shape[0], -1), chances)
        return sums[:, :-1]


def _logit(scores: Tensor, floor: float = _FLOOR) -> Tensor:
    return ((scores + floor) / (1 + floor - scores)).log()


def _terms(evidence: Evidence, frequencies: Tensor) -> list[Tensor]:
    """Return the inputs of the logistic model, as tensors that broadcast to the shape of the scores."""
    # The trees' scores are exact, and float64 keeps them alike on all devices. The kernel's are not.
    dtype = torch.float64 if evidence.kernel is None else torch.float32
    scores, usual = evidence.blend.to(dtype), _logit(frequencies.double(), 1e-4).to(dtype)
    total, odds = scores.sum(1, keepdim=True), _logit(scores)
    focus = (scores.square().sum(1, keepdim=True) / (total + 1e-6) + 0.01).log()
    terms = [odds, scores, usual, (total + 0.1).log(), focus, torch.ones_like(total)]
    # Products let a high score outweigh its label's rarity.
    terms += [odds * usual, odds * focus, usual * usual, scores * usual, scores * scores]
    if evidence.kernel is not None:
        ridge, votes, nearest = evidence.kernel
        terms += [_logit(evidence.trees), ridge, _logit(votes), votes]
        terms += [odds * nearest, usual * nearest, nearest]
    return terms


def _path_terms(evidence: Evidence, frequencies: Tensor, paths: Paths) -> list[Tensor]:
    """Return the inputs of the softmax, as tensors that broadcast to (rows, paths)."""
    second = evidence.trees if evidence.kernel is None else evidence.kernel.ridge
    own = paths.own(second)
    logs = [
        (part.clamp(min=0) + _PATH_FLOOR).log()
        for part in (paths.own(evidence.blend), paths.own(evidence.trees), own)
    ]
    return [*logs, own, paths.sums(second), (paths.own(frequencies[None]).clamp(min=0) + 1e-4).log()]


def _weighted(terms: Sequence[Tensor], weights: Tensor) -> Tensor:
    first, *others = (term * weight for term, weight in zip(terms, weights.unbind(), strict=True))
    return sum(others, first)


def calibrate(evidence: Evidence, frequencies: Tensor, weights: Tensor, paths: Paths | None) -> Tensor:
    """Return corrected (rows, labels) float32 scores. Without `paths`, a score of 0 stays 0."""
    if paths is not None:
        chances = _weighted(_path_terms(evidence, frequencies, paths), weights).softmax(1)
        return paths.spread(chances).float().clamp(max=1)
    corrected = _weighted(_terms(evidence, frequencies), weights).sigmoid().float()
    if evidence.kernel is None:
        return torch.where(evidence.blend == 0, 0.0, corrected)
    return corrected * (evidence.blend / _FADE).clamp(
        max=1
    )  # a step at 0 would magnify the kernel's rounding


def fit_calibration(truth: Tensor, evidence: Evidence, frequencies: Tensor, paths: Paths | None) -> Tensor:
    """Fit float32 weights to out-of-bag `evidence`, rounded so as to be the same on every machine."""
    likely = evidence.blend > _FLOOR
    if paths is None:
        some = slice(None, None, 1 + int(likely.sum()) // _MOST_PAIRS)
        pairs, terms = likely[some].nonzero().unbind(1), _terms(evidence.take(some), frequencies)
        inputs = torch.stack([term.expand(likely[some].shape)[pairs] for term in terms], 1)
        inputs, wanted = torch.stack([torch.zeros_like(inputs), inputs], 1), truth[some][pairs].long()
        hits = wanted.sum()
    else:
        some = slice(None, None, 1 + len(truth) * len(paths.labels) // _MOST_PATH_PAIRS)
        inputs = torch.stack(
            torch.broadcast_tensors(*_path_terms(evidence.take(some), frequencies, paths)), 2
        )
        wanted = paths.own(truth[some]).argmax(1)
        hits = likely[some].gather(1, paths.labels[wanted, :1]).sum()
    unchanged = torch.eye(inputs.shape[2], dtype=torch.float64, device=inputs.device)[0]
    # With one row for each label every score is wrong out of bag, which says nothing about new rows.
    if hits < _FEWEST_HITS:
        return (unchanged if paths is None else 2 * unchanged).float()
    return ((_fit_softmax(inputs.double(), wanted, unchanged) * _GRID).round() / _GRID).float()


def _fit_softmax(inputs: Tensor, wanted: Tensor, start: Tensor) -> Tensor:
    """Return the weights under which (cases, options, terms) `inputs` best pick the `wanted` options."""
    weights, chosen = start.clone(), inputs[torch.arange(len(wanted), device=wanted.device), wanted].sum(0)

    def loss(trial: Tensor) -> float:
        misfit = (inputs @ trial).logsumexp(1).sum() - chosen @ trial
        return float(misfit + _CAUTION / 2 * (trial - start).square().sum())

    for _ in range(_MOST_STEPS):  # Newton's method, which overshoots where sure scores are wrong
        weighted, before = inputs * (inputs @ weights).softmax(1)[:, :, None], loss(weights)
        means = weighted.sum(1)
        curvature = weighted.flatten(0, 1).T @ inputs.flatten(0, 1) - means.T @ means
        slope = chosen - means.sum(0) + _CAUTION * (start - weights)
        step = torch.linalg.solve(curvature + _CAUTION * torch.eye(len(start), device=start.device), slope)
        while step.abs().max() > 1 / _GRID and loss(weights + step) > before:
            step /= 2
        weights += step
        if step.abs().max() < 1e-5:  # the next would be about its square
            break
    return weights
