"""The members that have a forest, one for each descriptor set, and the choice of those worth growing."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from pcanet_torch._core import ranks
from pcanet_torch._core.progress import track

from ..descriptors.descriptor import Assembly, Descriptor
from ..descriptors.fisher import FisherVector
from ..descriptors.histograms import HSVHistogram, RGBHistogram
from ..descriptors.networks import BackboneDescriptor
from ..forest import HMLCForest
from .exif import FEATURES, Tags, common_values, exif_matrix
from .projection import Projection
from .weights import earns_weight

# Weaker components help the kernel, but in a forest they only crowd out the strong ones.
_FOREST_COMPONENTS = 64
_TRIAL_TREES = 16


class Member(Assembly):
    """A descriptor set's forest. `new_forest` builds it, and takes changes to its arguments."""

    def __init__(self, new_forest: Callable[..., HMLCForest]) -> None:
        super().__init__()
        self._new_forest = new_forest
        self.forest = new_forest()

    def reset_forest(self, **changes: Any) -> None:
        """Replace the forest with an unfitted one."""
        self.forest = self._new_forest(**changes).to(self.device)

    def extra_repr(self) -> str:
        return ""


class PixelMember(Member):
    """A descriptor, its principal components if any, and a forest on them.

    Attributes:
        learns_codebook: Whether training fits the descriptor. One that arrives fitted is left as it is.
    """

    def __init__(
        self, new_forest: Callable[..., HMLCForest], descriptor: Descriptor, n_components: int | None
    ) -> None:
        super().__init__(new_forest)
        self.learns_codebook = not descriptor.fitted
        self.descriptor = descriptor
        seed = self.forest.random_state or 0
        self.projection = None if n_components is None else Projection(n_components, seed)

    def fit_projection(self, values: Tensor) -> None:
        """Find the principal components of (N, D) values, which are overwritten."""
        descriptor, pieces = self.descriptor, 1
        if isinstance(descriptor, FisherVector):
            pieces = len(descriptor.priors)
        elif isinstance(descriptor, BackboneDescriptor):
            pieces = descriptor.backbone.parts
        assert self.projection is not None
        self.projection.fit(
            values, 0.25 if isinstance(descriptor, HSVHistogram | RGBHistogram) else 0.5, pieces
        )

    def drop_projection(self) -> None:
        """Forget the principal components of a set that is not in use."""
        if self.projection is not None:
            self.projection = Projection._from_settings(self.projection._settings()).to(self.device)

    def features(self, values: Tensor) -> Tensor:
        """Return the principal components of the descriptor's values, or without a projection the values."""
        return values if self.projection is None else self.projection(values)

    def cross_fit(self, features: Any, labels: Tensor, groups: Tensor | None) -> Tensor:
        """Grow the forest on this rank's rows, and return all ranks' out-of-bag scores."""
        return self.forest.cross_fit(self._strongest(features), labels, groups=groups)

    def forward(self, features: Tensor) -> Tensor:
        return self.forest(self._strongest(features)).float()

    def _strongest(self, features: Any) -> Any:
        return features if self.projection is None else features[:, :_FOREST_COMPONENTS]

    def _facts(self) -> dict[str, Any]:
        return {"learns_codebook": self.learns_codebook}

    def _restore(self, facts: dict[str, Any]) -> None:
        self.learns_codebook = bool(facts["learns_codebook"])


class ExifMember(Member):
    """A forest on camera settings. Its scores are NaN for a photo that has none."""

    def cross_fit(self, photos: Sequence[Tags], labels: Tensor, groups: Tensor | None) -> Tensor:
        """Grow the forest on this rank's photos, and return all ranks' out-of-bag scores."""
        everyone = [tags for part in ranks.gather(photos) for tags in part]
        if not any(everyone):
            return self(everyone)
        categories = common_values(everyone)
        names = {"feature_names": list(FEATURES), "categories": categories}
        scores = self.forest.cross_fit(exif_matrix(photos, categories), labels, groups=groups, **names)
        return _silenced(scores, everyone)

    def forward(self, photos: Sequence[Tags]) -> Tensor:
        if self.forest.categories is None or not any(photos):
            shape = len(photos), len(self.forest.hierarchy)
            return torch.full(shape, torch.nan, dtype=torch.float32, device=self.forest.device)
        return _silenced(self.forest(exif_matrix(photos, self.forest.categories)).float(), photos)


def grow_forests(
    members: Sequence[PixelMember | ExifMember],
    inputs: Sequence[Any],
    labels: Tensor,
    groups: Tensor | None,
    kernel: Tensor | None,
    wanted: Sequence[int] | None,
) -> dict[int, Tensor]:
    """Grow the forests that count, leave the others unfitted, and return out-of-bag scores by position.

    Args:
        members, inputs: Each member, and its features of this rank's photos.
        labels: (N, L) bool, of all photos.
        groups: (N,) integers, equal for relatives. None if no label can be tested on held-out photos.
        kernel: The kernel member's held-out scores, if there is one.
        wanted: The positions of the forests to grow. By default a few trees show whether one adds
            anything. Beside the kernel member only EXIF's is tried.
    """
    share, frequencies = ranks.share(len(labels)), labels.float().mean(0)
    own = slice(share.start, share.stop)

    def grow(place: int, **changes: Any) -> Tensor:
        members[place].reset_forest(**changes)
        return members[place].cross_fit(inputs[place], labels[own], None if groups is None else groups[own])

    def adds_something(place: int) -> bool:
        if groups is None:  # there is no telling, but the kernel does not see EXIF
            return isinstance(members[place], ExifMember) and any(ranks.gather(any(inputs[place])))
        if kernel is not None and isinstance(members[place], PixelMember):
            return False  # trees on the kernel's own components add nothing to it
        trial = grow(place, n_estimators=min(_TRIAL_TREES, members[place].forest.n_estimators))
        others = [] if kernel is None else [kernel - frequencies]
        return earns_weight((trial - frequencies).nan_to_num_(0), others, labels)

    if wanted is None:
        wanted = list(filter(adds_something, track(range(len(members)), "Trying forests")))
        if kernel is None and (groups is None or not wanted):
            wanted = range(len(members))
    for member in members:
        member.reset_forest()
    return {place: grow(place) for place in track(wanted, "Growing forests")}


def _silenced(scores: Tensor, photos: Sequence[Tags]) -> Tensor:
    scores[[row for row, tags in enumerate(photos) if not tags]] = torch.nan
    return scores
