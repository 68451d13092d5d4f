"""The training photos as short vectors: to find the nearest, and to notice a picture that is like none."""

from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._core.memory import in_pieces
from .._core.model import Model

_LEAST_PHOTOS = 30  # of a kind, for it to have a limit of its own
_SPREADS = 3.0  # from the usual log distance to the limit
_STEEPNESS = 2.5  # of the fall at the limit, in logits a spread


def sketch(features: Tensor, width: int) -> Tensor:
    """Fold `(N, D)` features into `width` sums with fixed signs, which keeps distances (a count sketch).

    `width` should be prime, so that no period in the features lines up with it.
    """
    if features.shape[1] <= width:
        return features.float()
    runs = pad(features, (0, -features.shape[1] % width)).unflatten(1, (-1, width))
    places = torch.arange(runs.shape[1], device=features.device)
    signs = ((40503 * places + 7919) * places % 65521 % 2 * 2 - 1).float()
    return (signs @ runs.float()).float()


class Gallery(Model):
    """One organ's training photos, embedded.

    Attributes:
        widths: The length of each member's part of an embedding.
        rows: `(N,)`, each photo's number among all the training photos.
        vectors: `(N, D)` embeddings in float16.
        limits: `(2, 2)`. For pictures without and with a lifted leaf, the log distance at which
            `familiarity` is a half, and the spread of new plants' log distances.
    """

    centre: Tensor
    scale: Tensor
    rows: Tensor
    vectors: Tensor
    limits: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.widths: dict[str, int] = {}
        for name in "centre", "scale", "rows", "vectors", "limits":
            self.register_buffer(name, torch.empty(0))

    def fit(
        self, parts: Mapping[str, Tensor], shares: Mapping[str, float], found: Tensor, rows: Tensor
    ) -> Self:
        """Keep the photos' `parts`, each centred and scaled so that its variance is its member's share."""
        centres, scales = [], []
        for name, part in parts.items():
            usual = part[found] if name == "shape" and found.any() else part
            variance = usual.var(0, correction=0).sum().clamp(min=1e-9)
            centres.append(usual.mean(0))
            scales.append((shares[name] / variance).sqrt().expand(part.shape[1]))
        self.widths = {name: part.shape[1] for name, part in parts.items()}
        self.centre, self.scale, self.rows = torch.cat(centres), torch.cat(scales), rows
        self.vectors = self.embed(parts).clamp(-6e4, 6e4).half()
        return self

    def set_limits(self, found: Tensor, truth: Tensor, groups: Tensor) -> Tensor:
        """Measure how far new plants lie from the gallery. Return each photo's distance from other groups."""
        new, other = self.vectors.new_zeros(2, len(truth), dtype=torch.float32)
        vectors = self.vectors.float()

        def measure(some: slice) -> None:
            distances = torch.cdist(vectors[some], vectors)
            new[some] = distances.masked_fill(groups[some, None] == groups, torch.inf).amin(1)
            other[some] = distances.masked_fill(truth[some, None] == truth, torch.inf).amin(1)

        in_pieces(measure, len(truth), 2 * len(truth), self.device)
        limits = []
        for kind in ~found, found:
            rows = kind if kind.sum() >= min(_LEAST_PHOTOS, len(kind) / 2) else ~kind
            logs = _log(new[rows])
            middle = logs.median()
            spread = (1.5 * (logs - middle).abs().median()).clamp(0.06, 0.3)
            # However alike a species' photos are, a picture half-way to the next species is no stranger.
            limit = (middle + _SPREADS * spread).maximum(_log(0.7 * other[rows].median()))
            limits.append(torch.stack([limit, spread]))
        self.limits = torch.stack(limits)
        return new

    def embed(self, parts: Mapping[str, Tensor]) -> Tensor:
        """Return `(N, D)` embeddings. A member that the model does not use is absent, and gives zeros."""
        some = next(iter(parts.values()))
        joined = [
            parts[n] if n in parts else some.new_zeros(some.shape[0], w) for n, w in self.widths.items()
        ]
        return (torch.cat(joined, 1) - self.centre) * self.scale

    def distances(self, embeddings: Tensor) -> Tensor:
        """Return the `(N, photos)` distances to the training photos."""
        vectors = self.vectors.float()
        squares = (
            embeddings.square().sum(1, keepdim=True) + vectors.square().sum(1) - 2 * embeddings @ vectors.T
        )
        return squares.clamp(min=0).sqrt()

    def familiarity(self, nearest: Tensor, found: Tensor) -> Tensor:
        """Return `(N,)` from 0 to 1: how plausibly a picture at that distance is of a known species."""
        limit, spread = self.limits[found.long()].unbind(1)
        return (_STEEPNESS * (limit - _log(nearest)) / spread).sigmoid()

    def _facts(self) -> dict[str, Any]:
        return {"widths": self.widths}

    def _restore(self, facts: dict[str, Any]) -> None:
        self.widths = {str(name): int(width) for name, width in facts["widths"].items()}

    def _check(self) -> None:
        width = sum(self.widths.values())
        shapes = [tuple(tensor.shape) for tensor in (self.centre, self.scale, self.vectors)]
        if shapes != [(width,), (width,), (len(self.rows), width)]:
            raise ValueError(f"a gallery's tensors of shapes {shapes} do not suit embeddings of {width}")


def _log(distances: Tensor) -> Tensor:
    return distances.clamp(1e-3, 1e6).log()
