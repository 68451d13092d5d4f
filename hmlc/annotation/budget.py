"""Fitting an annotator's training into a memory budget."""

import math

import torch

from pcanet_torch._core import ranks
from pcanet_torch._core.budget import card_budget, memory_budget

MOST_SAMPLED_PHOTOS = 5000
MOST_LANDMARKS = 6000
_FEWEST_PHOTOS = 500  # to which either is cut
_BASE_BYTES = 1e9  # torch, compiled kernels and a block of photos
_BYTES_PER_FEATURE = 10  # each set's components, and all of them side by side
_BYTES_PER_SCORE = 48  # the members' scores, and what fusing and judging them takes
_BYTES_PER_SAMPLED_VALUE = 6
_BYTES_PER_LANDMARK_PAIR = 36


class Budget:
    """What is left of `gigabytes` beside the features and scores that every training photo needs.

    The raw descriptors from which principal components are learnt, and later the kernel's matrices, take
    that rest. Training is refused at once if it is too small for them.
    """

    def __init__(
        self, gigabytes: float | None, photos: int, features: int, labels: int, device: torch.device
    ) -> None:
        limit = memory_budget(gigabytes)
        if device.type == "cuda":
            limit = min(limit, card_budget(device) + _BASE_BYTES)
        self._limit, self._photos = min(ranks.gather(limit)), photos
        self._fixed = _BASE_BYTES + photos * (features * _BYTES_PER_FEATURE + labels * _BYTES_PER_SCORE)
        self.require(_BYTES_PER_LANDMARK_PAIR * min(photos, _FEWEST_PHOTOS) ** 2)

    def require(self, extra: float) -> None:
        """Raise `MemoryError` unless `extra` more bytes fit."""
        if (needed := self._fixed + extra) > self._limit:
            raise MemoryError(
                f"training on {self._photos:,} photos needs {math.ceil(needed / 1e8) / 10} GB and the budget "
                f"is {self._limit / 1e9:.3g} GB: raise --memory (memory=), or use fewer photos or descriptors"
            )

    def sampled_photos(self, width: int) -> int:
        """Return how many photos of `width` raw values the principal components may be learnt from."""
        each = _BYTES_PER_SAMPLED_VALUE * width
        self.require(each * min(self._photos, _FEWEST_PHOTOS))
        return min(MOST_SAMPLED_PHOTOS, int((self._limit - self._fixed) / each))

    def landmarks(self) -> int:
        """Return how many photos the kernel member may keep."""
        return min(MOST_LANDMARKS, math.isqrt(int((self._limit - self._fixed) / _BYTES_PER_LANDMARK_PAIR)))
