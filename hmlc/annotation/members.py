"""One descriptor set with its forest."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pcanet_torch._core import ranks
from pcanet_torch._core.memory import piece_bytes

from ..descriptors.descriptor import Descriptor
from ..forest import HMLCForest
from .exif import FEATURES, Tags, common_values, exif_matrix
from .extraction import Rows
from .projection import Projection

# Weaker components help the kernel, but in a forest they only crowd out the strong ones.
_FOREST_COMPONENTS = 64
_MOST_SAMPLED_VALUES = 1 << 26


class PixelMember(nn.Module):
    """A descriptor, its principal components if any, and a forest on them."""

    def __init__(self, descriptor: Descriptor, forest: HMLCForest, n_components: int | None) -> None:
        super().__init__()
        self.refits = not descriptor.fitted  # one that arrives fitted is left as it is
        self.descriptor = descriptor
        self.projection = None if n_components is None else Projection(n_components, forest.random_state or 0)
        self.forest = forest

    def fit(self, rows: Rows, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Fit to this rank's rows. Returns all ranks' out-of-bag scores, and this rank's features."""
        if self.projection is None:
            features = rows.matrix()
            return _grow(self.forest, features, labels), features
        counts = ranks.gather(len(rows.packed))
        step = math.ceil(sum(counts) / max(_MOST_SAMPLED_VALUES // rows.width, self.projection.n_components))
        sampled = slice(-sum(counts[: ranks.rank()]) % step, None, step)
        self.projection.fit(ranks.gather_rows(rows.dense(sampled).to(labels.device)))
        at_once = max(64, piece_bytes(labels.device) // (16 * rows.width))
        parts = (rows.dense(slice(start, start + at_once)) for start in range(0, len(labels), at_once))
        features = torch.cat([self.projection(part.to(labels.device)) for part in parts])
        return _grow(self.forest, features[:, :_FOREST_COMPONENTS], labels), features

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """From the descriptor's values to the forest's probabilities, and the principal components."""
        if self.projection is None:
            return self.forest(features).float(), features
        features = self.projection(features)
        return self.forest(features[:, :_FOREST_COMPONENTS]).float(), features


class ExifMember(nn.Module):
    """A forest on camera settings. Its scores are NaN for a photo that has none."""

    def __init__(self, forest: HMLCForest) -> None:
        super().__init__()
        self.forest = forest

    @property
    def fitted(self) -> bool:
        return bool(self.forest.n_features_in_)

    def fit(self, photos: Sequence[Tags], labels: Tensor) -> Tensor:
        """Fit to this rank's photos, and return all ranks' out-of-bag scores."""
        everyone = [tags for part in ranks.gather(photos) for tags in part]
        if not any(everyone):
            self.forest = HMLCForest._from_settings(self.forest._settings()).to(self.forest.device)
            return self(everyone)
        categories = common_values(everyone)
        features = exif_matrix(photos, categories)
        scores = _grow(self.forest, features, labels, feature_names=list(FEATURES), categories=categories)
        return _silenced(scores, everyone)

    def forward(self, photos: Sequence[Tags]) -> Tensor:
        if self.forest.categories is None:
            shape = len(photos), len(self.forest.hierarchy)
            return torch.full(shape, torch.nan, dtype=torch.float32, device=self.forest.device)
        return _silenced(self.forest(exif_matrix(photos, self.forest.categories)).float(), photos)


def _grow(forest: HMLCForest, features: Tensor, labels: Tensor, **names: Any) -> Tensor:
    forest.fit(features, labels, **names)
    scores, forest.oob_scores_ = forest.oob_scores_, None
    if scores is None:
        raise ValueError("the annotator's forests need oob=True")
    return scores


def _silenced(scores: Tensor, photos: Sequence[Tags]) -> Tensor:
    scores[[row for row, tags in enumerate(photos) if not tags]] = torch.nan
    return scores
