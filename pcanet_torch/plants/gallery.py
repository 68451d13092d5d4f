"""The training photos as short vectors: to find the nearest, and to notice a picture that is like none."""

from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from .._core.distances import squared_distances
from .._core.memory import in_pieces
from .._core.model import Model

_LEAST_PHOTOS = 30  # of a kind, for it to have a limit of its own
_SAMPLE = 6000  # photos that are enough to set the limits
_SPREADS = 3.0  # from the usual log distance to the limit
_STEEPNESS = 2.5  # of the fall at the limit, in logits a spread
_NOISE = (
    0.08  # `structure` is 0.005 to 0.03 for noise, and above 0.18 for 1,000 photos of foliage and flowers
)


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


def structure(pixels: Tensor) -> Tensor:
    """Return `(N,)`, the share of each picture's variance that is left in a thumbnail of 16×16.

    Noise needs this test of its own: its histograms are the average of all clutter, so it lies near anything.
    """
    grey = pixels.float().mean(1, keepdim=True)
    coarse, fine = (
        each.flatten(1).var(1, correction=0) for each in (avg_pool2d(grey, max(1, grey.shape[3] // 16)), grey)
    )
    return coarse / (fine + 1)


class Gallery(Model):
    """One organ's training photos, embedded.

    Attributes:
        widths: The length of each member's part of an embedding.
        rows: `(N,)`, each photo's number among all the training photos.
        vectors: `(N, D)` embeddings in float16.
        limits: `(2, 2)`. For pictures without and with a lifted leaf, the log distance at which
            `familiarity` is a half, and the spread of new plants' log distances.
        least_structure: `(1,)`, the `structure` under which a picture is taken for noise or a blank.
    """

    centre: Tensor
    scale: Tensor
    rows: Tensor
    vectors: Tensor
    limits: Tensor
    least_structure: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.widths: dict[str, int] = {}
        for name in "centre", "scale", "rows", "vectors", "limits", "least_structure":
            self.register_buffer(name, torch.empty(0))

    def fit(
        self, parts: Mapping[str, Tensor], shares: Mapping[str, float], found: Tensor, rows: Tensor
    ) -> Self:
        """Keep the photos' `parts`, each centred and scaled so that its variance is its member's share."""
        centres, scales = [], []
        parts = {name: part for name, part in parts.items() if shares[name]}
        for name, part in parts.items():
            usual = part[found] if name == "shape" and found.any() else part
            variance = usual.var(0, correction=0).sum().clamp(min=1e-9)
            centres.append(usual.mean(0))
            scales.append((shares[name] / variance).sqrt().expand(part.shape[1]))
        self.widths = {name: part.shape[1] for name, part in parts.items()}
        self.centre, self.scale, self.rows = torch.cat(centres), torch.cat(scales), rows
        self.vectors = self.embed(parts).clamp(-6e4, 6e4).half()
        return self

    def set_limits(
        self, found: Tensor, structures: Tensor, truth: Tensor, groups: Tensor, held: Tensor
    ) -> Tensor:
        """Measure how far new plants lie from the gallery, and return the distances of the `held` photos.

        Each is to the nearest photo of another group. Only they and a sample of the rest are measured.
        """
        measured = held.clone()
        measured[:: 1 + len(held) // _SAMPLE] = True
        places, found, vectors = measured.nonzero()[:, 0], found[measured], self.vectors.float()
        new, other = vectors.new_zeros(2, len(places))

        def measure(some: slice) -> None:
            distances = torch.cdist(vectors[places[some]], vectors)
            new[some] = distances.masked_fill(groups[places[some], None] == groups, torch.inf).amin(1)
            other[some] = distances.masked_fill(truth[places[some], None] == truth, torch.inf).amin(1)

        in_pieces(measure, len(places), len(truth), self.device)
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
        self.least_structure = (structures.min() / 2).clamp(max=_NOISE)[None]
        return new[held[measured]]

    def embed(self, parts: Mapping[str, Tensor]) -> Tensor:
        """Return the `(N, D)` embeddings of pictures with these `parts`."""
        return (torch.cat([parts[name] for name in self.widths], 1) - self.centre) * self.scale

    def distances(self, embeddings: Tensor) -> Tensor:
        """Return the `(N, photos)` distances to the training photos."""
        return squared_distances(embeddings, self.vectors.float()).sqrt()

    def familiarity(self, nearest: Tensor, found: Tensor, structures: Tensor) -> Tensor:
        """Return `(N,)` from 0 to 1: how plausibly a picture at that distance is of a known species."""
        limit, spread = self.limits[found.long()].unbind(1)
        pictured = ((structures + 1e-6) / (self.least_structure + 1e-6)).clamp(max=1) ** 4
        return pictured * (_STEEPNESS * (limit - _log(nearest)) / spread).sigmoid()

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
