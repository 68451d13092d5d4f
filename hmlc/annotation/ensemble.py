"""An annotator's members as a whole: which of them are in use, and what they score new photos."""

import math
from collections.abc import Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from pcanet_torch._core.precision import exact_float32
from pcanet_torch._io.files import PathLike
from pcanet_torch._io.images import Failure, ImageSource, read_ahead

from ..descriptors.descriptor import Assembly, Descriptor
from ..hierarchy.hierarchy import Hierarchy
from .exif import Tags, read_exif
from .extraction import describe_photos
from .fusion import Fusion
from .kernel_member import KernelMember
from .members import ExifMember, PixelMember


class Ensemble(Assembly):
    """A member for each of `descriptors`, perhaps a kernel member on all of them, and their fusion."""

    # The settings of `ImageAnnotator` that scoring and training read.
    hierarchy: Hierarchy
    descriptors: dict[str, Descriptor | None]
    n_components: int | None
    weights: str | list[float]
    balance: bool
    precision: float | None
    longest: int
    codebook_photos: int
    cache: PathLike | None
    memory: float | None

    members: Any
    ridge: KernelMember | None
    fusion: Fusion
    _testable: Tensor
    _without_occasion: int

    def _scores(self, sources: Sequence[ImageSource], members: bool) -> tuple[Tensor, list[Failure]]:
        """Return (N, 1, L) scores, or with `members` theirs too, and the photos that could not be read."""
        self._require_fitted(len(self.fusion.thresholds))
        used, weighted = self._in_use(), self.fusion.weighted
        shape = len(sources), 1 + members * sum(used), len(self.fusion.tags)
        columns = [0] + [1 + sum(used[:place]) for place, on in enumerate(weighted) if on and members]
        scores = torch.full(shape, torch.nan, dtype=torch.float32, device=self.device)
        failures: list[Failure] = []
        exif = dict(read_ahead(read_exif, sources, failures)) if self._uses_exif() else {}
        descriptors = [member.descriptor for member in self._described()]
        for rows, values in describe_photos(descriptors, sources, self.longest, self.device, failures):
            answers = self._answers(values, [exif.get(row, {}) for row in rows])
            for column, answer in zip(columns, answers, strict=False):
                scores[rows, column] = answer
        if failures:
            scores[[failure.row for failure in failures]] = torch.nan
        return scores, [Failure(*pair) for pair in dict(failures).items()]

    def _answers(self, values: Sequence[Tensor], exif: Sequence[Tags]) -> list[Tensor]:
        """Return the (N, L) fused scores and then each weighted member's, from the values of `_described`."""
        with exact_float32(self.device):
            features = {m: m.features(own) for m, own in zip(self._described(), values, strict=True)}
            each = [m(features.get(m, exif)) for m in compress(self.members, self.fusion.weighted)]
            distances = None
            if self.ridge and self.fusion.weighted[-1]:
                kernel, distances = self.ridge([features.get(member) for member in self._pixel_members()])
                each.append(kernel)
            return [self.fusion(torch.stack(each), distances), *(own.clamp(0, 1) for own in each)]

    def _described(self) -> list[PixelMember]:
        """Return the members in use that look at pixels."""
        return [m for m in compress(self.members, self._in_use()) if isinstance(m, PixelMember)]

    def _uses_exif(self) -> bool:
        weighted = compress(self.members, self.fusion.weighted)
        return any(isinstance(member, ExifMember) and member.forest.n_features_in_ for member in weighted)

    def _all_names(self) -> list[str]:
        return [*self.descriptors, *(["kernel"] if self.ridge else [])]

    def _pixel_members(self) -> list[PixelMember]:
        return [member for member in self.members if isinstance(member, PixelMember)]

    def _kernel_shares(self) -> list[float]:
        """Return each member's share of the fitted kernel's distances, in the order of `_all_names`."""
        shares = dict.fromkeys(self.members, 0.0)
        if self.ridge and self.fusion.weighted[-1]:
            shares.update(zip(self._pixel_members(), self.ridge.shares(), strict=True))
        return [*shares.values(), *([0.0] if self.ridge else [])]

    def _in_use(self) -> list[bool]:
        """Return, for each of `_all_names`, whether it has a weight or a share of the kernel."""
        if not len(self.fusion.weights):
            return [True] * len(self._all_names())
        return [
            on or share > 0 for on, share in zip(self.fusion.weighted, self._kernel_shares(), strict=True)
        ]

    def _given_weights(self) -> list[float] | None:
        names = self._all_names()
        if self.weights in ("learn", "equal"):
            return None if self.weights == "learn" else [1.0] * len(names)
        given = [] if isinstance(self.weights, str) else list(self.weights)
        if len(given) != len(names) or min(given) < 0 or not 0 < sum(given) < math.inf:
            raise ValueError(
                f"weights must be 'learn', 'equal' or a number, 0 or more, for each of {names}, "
                f"got {self.weights!r}"
            )
        return given
