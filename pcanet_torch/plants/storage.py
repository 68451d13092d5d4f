"""Fitting training into a memory budget, by keeping on disk whatever does not fit."""

import os
import shutil
import tempfile
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from .._core import ranks
from .._core.budget import card_budget, memory_budget
from .._core.memory import empty
from .._core.progress import notice
from ..svm.classifier import LinearSVM
from .recipes import Recipe

_OVERHEAD = 0.8e9  # the interpreter, torch, the compilers and a batch on its way through
_PHOTO_BYTES = 30_000  # for the short features, thumbnails and embedding of a photo of the organ in hand


class Storage:
    """Where a training run keeps its "pictures", "features" and finished "weights".

    Making one says what the run needs, and refuses if it cannot be done. `organs` holds each one's
    number of (images, species), and `memory` is the budget in GB.
    """

    def __init__(
        self,
        recipe: Recipe,
        organs: Sequence[tuple[int, int]],
        picture_bytes: int,
        memory: float | None,
        device: torch.device,
        with_counts: bool = True,
    ) -> None:
        self.device = device
        width = sum(recipe.feature_lengths) * with_counts
        solving = max(
            _solver_bytes(images, width, species, 1 + recipe.held_folds(images), device)
            for images, species in organs
        )
        if device.type == "cuda" and solving > (free := card_budget(device)):
            raise MemoryError(
                f"training needs {solving / 1e9:.1f} GB on {device}, which has {free / 1e9:.1f} GB free: "
                "free some, train on fewer images, or use --device cpu"
            )
        self.solving = solving
        needed = _OVERHEAD + _PHOTO_BYTES * max(organs)[0] + (solving if device.type == "cpu" else 0)
        budget = memory_budget(memory)
        if needed > budget:
            raise MemoryError(
                f"training needs {needed / 1e9:.1f} GB even with its features on disk, and the memory budget "
                f"is {budget / 1e9:.1f} GB: raise it, or train on fewer images"
            )
        shares = [-(-images // ranks.size()) for images, _ in organs]
        sizes = {
            "features": max(shares) * width * recipe.feature_type.itemsize,
            "weights": 2 * width * sum(species for _, species in organs) if len(organs) > 1 else 0,
            "pictures": sum(shares) * picture_bytes,
        }
        self.on_disk = set()
        for kind, size in sizes.items():
            if needed + size <= budget:
                needed += size
            else:
                self.on_disk.add(kind)
        disk, folder = sum(sizes[kind] for kind in self.on_disk), tempfile.gettempdir()
        if disk and disk > (free := shutil.disk_usage(folder).free):
            raise OSError(
                f"training needs {disk / 1e9:.1f} GB of disk and {folder} has {free / 1e9:.1f} GB free: "
                "point TMPDIR at a larger disk, or raise the memory budget"
            )
        notice(
            f"Training needs about {needed / 1e9:.1f} GB of memory (the budget is {budget / 1e9:.1f} GB)"
            + (f" and {disk / 1e9:.1f} GB of disk in {folder}" if disk else "")
        )

    def matrix(self, kind: str, rows: int, columns: int, dtype: torch.dtype) -> Tensor:
        """Return an empty matrix. One on disk has no file name, so nothing is left however the run ends."""
        size = rows * columns * dtype.itemsize
        roomy = self.device.type == "cuda" and 3 * size < card_budget(self.device) - self.solving
        if kind == "features" and roomy:
            return torch.empty(rows, columns, dtype=dtype, device=self.device)
        if kind not in self.on_disk or not size:
            return empty(torch.empty(0, device="cpu"), (rows, columns), dtype)
        with tempfile.TemporaryFile() as file:
            if hasattr(os, "posix_fallocate"):  # a full disk is an error here, but a crash under a mapping
                os.posix_fallocate(file.fileno(), 0, size)
            return torch.from_numpy(np.memmap(file, np.uint8, "r+", shape=size)).view(dtype).view(rows, -1)

    def put_away(self, svm: LinearSVM) -> None:
        """Move a finished SVM's weights to disk, if that is the plan."""
        if "weights" in self.on_disk and svm.weight.is_cpu and svm.weight.numel():
            rows, columns = svm.weight.shape
            svm.weight = self.matrix("weights", rows, columns, svm.weight.dtype).copy_(svm.weight)


def _solver_bytes(images: int, width: int, species: int, fits: int, device: torch.device) -> int:
    """Estimate the SVM's memory. Fits on folds leave no weights, so they cost what narrow features would."""
    if not width:  # without an SVM, a few copies of one fold's scores are what takes room
        return 10 * images * species
    narrow = min(images, width)
    folds = LinearSVM.memory_needed(images, narrow, fits * species, device)
    return (
        LinearSVM.memory_needed(images, width, species, device)
        + folds
        - LinearSVM.memory_needed(images, narrow, species, device)
    )
