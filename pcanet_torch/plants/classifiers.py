"""Linear classifiers for short vectors, such as a leaf's shape or a backbone's output."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear, one_hot

from .._core.model import Model

_SHRINKAGES = 0.1, 0.5, 2.5  # of the mean variance within species
_PENALTIES = 3e-6, 2e-5  # on the squared weights of a softmax regression, for vectors of unit variance
_AXES = 256  # the principal axes along which that is fitted
_STEPS = 80
_SAMPLE = 4000  # photos on which a classifier's scale is measured


class Examples(NamedTuple):
    """What a classifier learns from, for N photos.

    Attributes:
        truth: `(N,)` class numbers, below `classes`.
        weights: `(N,)`, how much each counts.
        folds: `(N,)` fold numbers, with -1 for a photo that is never held out.
        found: `(N,)`, whether each shows a lifted leaf.
        classes: How many there are. Some may have no photo.
    """

    truth: Tensor
    weights: Tensor
    folds: Tensor
    found: Tensor
    classes: int

    def take(self, rows: Tensor) -> "Examples":
        """Return those of some photos."""
        return Examples(
            self.truth[rows], self.weights[rows], self.folds[rows], self.found[rows], self.classes
        )


class LinearMember(Model):
    """A linear classifier whose values are put on the scale of an SVM's, so that the two can be added.

    Attributes:
        weight: `(classes, D)`.
        bias: `(2, classes)`, for pictures without and with a lifted leaf.
    """

    weight: Tensor
    bias: Tensor

    def __init__(self, weight: Tensor | None = None, bias: Tensor | None = None) -> None:
        super().__init__()
        self.register_buffer("weight", torch.empty(0) if weight is None else weight.contiguous())
        self.register_buffer("bias", torch.empty(0) if bias is None else bias.contiguous())

    def forward(self, vectors: Tensor, found: Tensor) -> Tensor:
        """Return `(N, classes)` values, of which the best is 0."""
        return _tempered(linear(vectors, self.weight) + self.bias[found.long()])


def candidates(
    vectors: Tensor, examples: Examples, judged: Tensor, softmax: bool = False
) -> Iterator[tuple[LinearMember, Tensor]]:
    """Yield classifiers of several strengths, each with the held-out values of the photos that are `judged`.

    They are linear discriminants, and with `softmax` also logistic regressions, which take longer.
    """
    centres = _centres(vectors, examples)
    vectors = vectors - centres[examples.found.long()]
    sample, held, folds = vectors[:: 1 + len(vectors) // _SAMPLE], vectors[judged], examples.folds[judged]
    for weights, biases in chain(
        _discriminants(vectors, examples), _regressions(vectors, examples) if softmax else ()
    ):
        best = linear(sample, weights[0], biases[0]).topk(2).values
        scale = 2 / (best[:, 0] - best[:, 1]).mean().clamp(min=1e-6)  # an SVM's margin
        values = held.new_zeros(len(held), examples.classes)
        for fold in range(len(weights) - 1):
            values[folds == fold] = linear(held[folds == fold], weights[1 + fold], biases[1 + fold])
        member = LinearMember(scale * weights[0], scale * (biases[0] - centres @ weights[0].T))
        yield member.to(vectors.device), _tempered(scale * values)


def _centres(vectors: Tensor, examples: Examples) -> Tensor:
    """Return `(2, D)` origins for field photos and for lifted leaves, which bring the two kinds together.

    A species that training saw only as scans can then be named in the field. The gap between the kinds is
    measured within species, and shrunk where few have both.
    """
    cells = 2 * examples.truth + examples.found
    totals = vectors.new_zeros(2 * examples.classes).index_add_(0, cells, examples.weights)
    shares = (examples.weights / totals[cells])[:, None]
    means = vectors.new_zeros(len(totals), vectors.shape[1]).index_add_(0, cells, shares * vectors)
    both = (totals.view(-1, 2) > 0).all(1)
    gap = (means[1::2] - means[::2])[both].sum(0) / (both.sum() + 2)
    field = vectors.mean(0) - examples.found.float().mean() * gap
    return torch.stack([field, field + gap])


def _tempered(values: Tensor) -> Tensor:
    """Return gaps to the best value, with large ones shortened: new plants stray far beyond a Gaussian."""
    return (values - values.amax(1, keepdim=True)).asinh()


def within_species(vectors: Tensor, examples: Examples) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yield the rows used, the species' means and the covariance around them, whose variances are about 1.

    The first is of all the centred `vectors`, and the others are without each fold.
    """
    truth, weights, folds, _, classes = examples
    weighted = vectors * weights[:, None]
    scatter = weighted.T @ vectors
    for fold in range(-1, int(folds.max()) + 1):
        out = (folds == fold) & (fold >= 0)
        totals = weights.new_zeros(classes).index_add_(0, truth, weights * ~out)[:, None]
        sums = vectors.new_zeros(classes, vectors.shape[1]).index_add_(0, truth[~out], weighted[~out])
        means = sums / totals.clamp(min=1e-9)
        within = scatter - weighted[out].T @ vectors[out] - sums.T @ means
        # With one photo of each class nothing varies within them, and the nearest mean is what remains.
        yield ~out, means, within / (within.diagonal().mean() + 0.01 * scatter.diagonal().mean() + 1e-12)


def shrunk_factor(covariance: Tensor, shrinkage: float) -> Tensor:
    """Return the Cholesky factor of a covariance with `shrinkage` added to its variances."""
    return torch.linalg.cholesky(covariance.diagonal_scatter(covariance.diagonal() + shrinkage))


def _discriminants(vectors: Tensor, examples: Examples) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield linear discriminant analyses of centred vectors, one for each shrinkage.

    Each is `(fits, classes, D)` weights and `(fits, classes)` biases: on all rows, then without each fold.
    """
    fits = []
    for _, means, within in within_species(vectors, examples):
        solved = torch.stack([torch.cholesky_solve(means.T, shrunk_factor(within, s)).T for s in _SHRINKAGES])
        fits.append((solved, -0.5 * (solved * means).sum(2)))
    return zip(*(torch.stack(part, 1) for part in zip(*fits, strict=True)), strict=True)


def _regressions(vectors: Tensor, examples: Examples) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield softmax regressions of centred vectors, one for each penalty, in the form of `_discriminants`.

    All the fits take accelerated gradient steps together, along axes that are scaled to even the curvature.
    """
    truth, weights, folds, _, classes = examples
    total = vectors.square().mean(0).sum() + 1e-12
    variances, axes = torch.linalg.eigh(vectors.T @ vectors / (len(vectors) * total))
    variances, axes = variances[-_AXES:].clamp(min=0), axes[:, -_AXES:]
    left_out = torch.arange(-1, int(folds.max()) + 1, device=folds.device)
    shares = weights[:, None] * ((folds[:, None] != left_out) | (left_out < 0))
    shares, targets = (shares / shares.sum(0).clamp(min=1e-9))[..., None], one_hot(truth, classes)[:, None]
    step = min(5.0, classes / 2)  # a softmax's curvature falls with the number of classes
    for penalty in _PENALTIES:
        curvature = variances + 30 * penalty
        basis = axes / (curvature * total).sqrt()
        inputs = vectors @ basis
        solution = ahead = inputs.new_zeros(inputs.shape[1], len(left_out) * classes)
        for count in range(_STEPS):
            errors = ((inputs @ ahead).unflatten(1, (-1, classes)).softmax(2) - targets) * shares
            moved = ahead - step * (inputs.T @ errors.flatten(1) + penalty / curvature[:, None] * ahead)
            solution, ahead = moved, moved + count / (count + 3) * (moved - solution)
        yield (basis @ solution).T.unflatten(0, (-1, classes)), inputs.new_zeros(len(left_out), classes)
