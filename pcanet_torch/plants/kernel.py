"""Kernel ridge regression on a lifted leaf's shape and backbone vector together.

Each vector is first brought to its discriminant axes, along which the photos of one species vary alike and
little. A species may then have several looks, and the distance to the nearest training leaf says how far
any answer can be trusted.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.linalg import solve_triangular
from torch.nn.functional import one_hot

from .._core.distances import squared_distances
from .._core.model import Model
from .classifiers import Examples, shrunk_factor, within_species

_SHRINKAGE = 0.5
_LEAST_AXES = 48  # of each vector: along only a few, the nearest photo's distance would be noise
_MOST_LEAVES = 4000  # that the regression is fitted to, since its time grows with their cube
_RIDGE = 0.03
_MOST_TRUST = 2.0


class KernelMember(Model):
    """A Gaussian kernel around each of N training leaves.

    Attributes:
        inputs: The members whose vectors it reads, joined.
        axes: `(D, K)`, scaled so that the leaves' variances along them add up to 1.
        centre: `(D,)`.
        leaves: `(N, K)`.
        weight: `(N, classes)`.
        usual: `(1,)`, the median squared distance from a new plant to the nearest leaf.
    """

    axes: Tensor
    centre: Tensor
    leaves: Tensor
    weight: Tensor
    usual: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.inputs: list[str] = []
        for name in "axes", "centre", "leaves", "weight", "usual":
            self.register_buffer(name, torch.empty(0))

    def cross_fit(
        self, parts: Mapping[str, Tensor], examples: Examples, held: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Fit to leaves' `parts`. Return `forward`'s answers for the `held` ones, each without its fold."""
        self.inputs, joined = list(parts), torch.cat(list(parts.values()), 1)
        self.centre = joined.mean(0)
        joined = joined - self.centre
        values, nearest = joined.new_zeros(len(held), examples.classes), joined.new_zeros(len(held))
        blocks = (_axes(part - part.mean(0), examples) for part in parts.values())
        fits = list(enumerate(zip(*blocks, strict=True), -1))
        for fold, axes in reversed(fits):  # the last leaves none out
            out = (examples.folds == fold) & (fold >= 0)
            rows = (~out).nonzero()[:, 0]
            rows = rows[:: 1 + len(rows) // _MOST_LEAVES]
            if len(rows):
                self._fit(torch.block_diag(*axes) / len(axes) ** 0.5, joined[rows], examples.take(rows))
                values[out & held], nearest[out & held] = self._answer(joined[out & held])
        self.usual = nearest[held].median().clamp(min=1e-4)[None]
        return values[held], self._trust(nearest[held])

    def forward(self, features: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Return `(N, classes)` values, and `(N,)` trust: 1 at the usual distance, and less further off."""
        values, nearest = self._answer(torch.cat([features[name] for name in self.inputs], 1) - self.centre)
        return values, self._trust(nearest)

    def _fit(self, axes: Tensor, vectors: Tensor, examples: Examples) -> None:
        self.axes, self.leaves = axes, vectors @ axes
        gram = squared_distances(self.leaves, self.leaves).neg_().exp_()
        gram.diagonal().add_(_RIDGE / examples.weights)
        targets = 2.0 * one_hot(examples.truth, examples.classes).float()  # an SVM's margin
        self.weight = torch.cholesky_solve(targets, torch.linalg.cholesky(gram)).contiguous()

    def _answer(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        squares = squared_distances(vectors @ self.axes, self.leaves)
        return (-squares).exp() @ self.weight, squares.amin(1)

    def _trust(self, nearest: Tensor) -> Tensor:
        return self.usual / nearest.maximum(self.usual / _MOST_TRUST)

    def _facts(self) -> dict[str, Any]:
        return {"inputs": self.inputs}

    def _restore(self, facts: dict[str, Any]) -> None:
        self.inputs = [str(name) for name in facts["inputs"]]


def _axes(vectors: Tensor, examples: Examples) -> Iterator[Tensor]:
    """Yield the `(D, K)` discriminant axes of centred vectors: on all rows, then without each fold."""
    for kept, means, within in within_species(vectors, examples):
        factor, some = shrunk_factor(within, _SHRINKAGE), vectors[kept]
        spanned = torch.cat([means, some[:: 1 + len(some) // _LEAST_AXES]])[: max(len(means), _LEAST_AXES)]
        basis = torch.linalg.qr(solve_triangular(factor, spanned.T, upper=False)).Q
        axes = solve_triangular(factor.T, basis, upper=True)
        yield axes / ((vectors @ axes).square().sum(1).mean() + 1e-9).sqrt()
