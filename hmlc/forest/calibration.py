"""Correcting a forest's scores by a logistic model that is fitted out of bag.

A forest is too unsure of rows that it knows well and leans towards frequent labels. The model reads a
score, its label's frequency, and how large and how concentrated the scores of its row are. It has six
weights, which all labels share.
"""

import torch
from torch import Tensor

TERMS = 6

_UNCHANGED = torch.tensor([1.0, 0, 0, 0, 0, 0], dtype=torch.float64)
_FLOOR = 0.005
_MOST_PAIRS = 1 << 18
_MOST_STEPS, _GRID = 30, 4096
_FEWEST_HITS = 2 * TERMS
_CAUTION = 1.0  # the pull towards leaving scores as they are


def _terms(scores: Tensor, frequencies: Tensor) -> list[Tensor]:
    """The inputs of the model, as float64 tensors that broadcast to the shape of `scores`."""
    scores, frequencies = scores.double(), frequencies.double()
    total = scores.sum(1, keepdim=True)
    return [
        ((scores + _FLOOR) / (1 + _FLOOR - scores)).log(),
        scores,
        ((frequencies + 1e-4) / (1 + 1e-4 - frequencies)).log(),
        (total + 0.1).log(),
        (scores.square().sum(1, keepdim=True) / (total + 1e-6) + 0.01).log(),
        torch.ones_like(total),
    ]


def calibrate(scores: Tensor, frequencies: Tensor, weights: Tensor) -> Tensor:
    """Return corrected (rows, labels) float32 scores. A score of 0 stays 0."""
    first, *others = (
        term * weight for term, weight in zip(_terms(scores, frequencies), weights.unbind(), strict=True)
    )
    return torch.where(scores == 0, 0.0, sum(others, first).sigmoid().float())


def fit_calibration(truth: Tensor, scores: Tensor, frequencies: Tensor) -> Tensor:
    """Fit (TERMS,) float32 weights to out-of-bag `scores`, rounded so as to be the same on every machine."""
    truth, scores, frequencies = truth.cpu(), scores.cpu().nan_to_num(), frequencies.cpu()
    rows, labels = (scores > _FLOOR).nonzero().unbind(1)
    every = 1 + len(rows) // _MOST_PAIRS
    rows, labels = rows[::every], labels[::every]
    inputs = torch.stack([term.expand(scores.shape)[rows, labels] for term in _terms(scores, frequencies)], 1)
    wanted, weights = truth[rows, labels].double(), _UNCHANGED.clone()
    # With one row for each label every score is wrong out of bag, which says nothing about new rows.
    if wanted.sum() < _FEWEST_HITS:
        return weights.float()

    def loss(trial: Tensor) -> float:
        misfit = torch.nn.functional.binary_cross_entropy_with_logits(inputs @ trial, wanted, reduction="sum")
        return float(misfit + _CAUTION / 2 * (trial - _UNCHANGED).square().sum())

    for _ in range(_MOST_STEPS):  # Newton's method, which overshoots where sure scores are wrong
        guess, before = (inputs @ weights).sigmoid(), loss(weights)
        curvature = (inputs * (guess * (1 - guess))[:, None]).T @ inputs + _CAUTION * torch.eye(TERMS)
        step = torch.linalg.solve(curvature, inputs.T @ (wanted - guess) + _CAUTION * (_UNCHANGED - weights))
        while step.abs().max() > 1 / _GRID and loss(weights + step) > before:
            step /= 2
        weights += step
        if step.abs().max() < 1e-9:
            break
    return ((weights * _GRID).round() / _GRID).float()
