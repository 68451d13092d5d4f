"""One descriptor set with its forest."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pcanet_torch._core import ranks

from ..descriptors.descriptor import Assembly, Descriptor
from ..forest import HMLCForest
from .exif import FEATURES, Tags, common_values, exif_matrix
from .projection import Projection

# Weaker components help the kernel, but in a forest they only crowd out the strong ones.
_FOREST_COMPONENTS = 64


class PixelMember(Assembly):
    """A descriptor, its principal components if any, and a forest on them.

    Attributes:
        learns_codebook: Whether training fits the descriptor. One that arrives fitted is left as it is.
    """

    def __init__(self, descriptor: Descriptor, forest: HMLCForest, n_components: int | None) -> None:
        super().__init__()
        self.learns_codebook = not descriptor.fitted
        self.descriptor = descriptor
        self.projection = None if n_components is None else Projection(n_components, forest.random_state or 0)
        self.forest = forest

    def features(self, values: Tensor) -> Tensor:
        """Return the principal components of the descriptor's values, or without a projection the values."""
        return values if self.projection is None else self.projection(values)

    def fit(self, features: Any, labels: Tensor) -> Tensor:
        """Grow the forest on this rank's rows, and return all ranks' out-of-bag scores."""
        return _grow(self.forest, self._strongest(features), labels)

    def forward(self, features: Tensor) -> Tensor:
        return self.forest(self._strongest(features)).float()

    def _strongest(self, features: Any) -> Any:
        return features if self.projection is None else features[:, :_FOREST_COMPONENTS]

    def _facts(self) -> dict[str, Any]:
        return {"learns_codebook": self.learns_codebook}

    def _restore(self, facts: dict[str, Any]) -> None:
        self.learns_codebook = bool(facts["learns_codebook"])

    def extra_repr(self) -> str:
        return ""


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
