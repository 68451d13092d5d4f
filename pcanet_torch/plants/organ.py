"""One organ's model: PCANets, an SVM on their counts, and the scale that turns its values into confidence."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from .._core import ranks
from .._core.memory import empty, in_pieces
from .._core.model import Model
from .._core.progress import task
from ..pcanet.features import count_type
from ..pcanet.network import PCANet
from ..svm.classifier import LinearSVM
from .folds import fits_needed
from .recipes import Recipe, View
from .storage import Storage

_MIRRORS = [3], [2], [2, 3]
_SHARPNESS = 0.1, 30.0
_USUAL_SHARPNESS = 4.0  # where no image can be held out


def batch_size(device: torch.device) -> int:
    return 32 if device.type == "cpu" else 256


class OrganModel(Model):
    """From pictures (rows of `Recipe.picture`) to a probability for each of `classes`.

    The classes are numbers: of species, or of organs for the model that tells organs apart.
    """

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.recipe = recipe
        self.nets: Any = nn.ModuleList(view.network() for view in recipe.views)
        self.svm = LinearSVM(recipe.C, fit_intercept=False, tol=1e-3, compact=True)
        self.classes: list[int] = []
        self.sharpness = _USUAL_SHARPNESS
        self.held_out = self.held_out_right = 0

    def fit(
        self,
        pictures: Tensor,
        slots: Sequence[int | None],
        labels: Sequence[int],
        folds: Sequence[int],
        storage: Storage,
    ) -> Self:
        """Fit to images whose rows in `pictures` are `slots`, with None for those that another rank holds."""
        self.classes = sorted(set(labels))
        own = {position: slot for position, slot in enumerate(slots) if slot is not None}
        step = math.ceil(len(slots) / (self.recipe.filter_images or len(slots)))
        sample = [slot for position, slot in own.items() if position % step == 0]
        parts = pictures.split(self.recipe.picture_bytes, 1)
        for net, view, pixels in zip(self.nets, self.recipe.views, parts, strict=True):
            net.fit(_Batches(pixels, sample, self.device, view.images))
        if len(self.classes) == 1:
            return self

        width, dtype = sum(self.recipe.feature_lengths), self.recipe.feature_type
        features = storage.matrix("features", len(own), width, dtype)
        batches = _Batches(pictures, list(own.values()), self.device, self.features)
        with task("Counting codes", len(own)) as advance:
            for batch, rows in zip(batches, features.split(batch_size(self.device)), strict=False):
                rows.copy_(batch)
                advance(len(rows))

        place = {label: index for index, label in enumerate(self.classes)}
        truth = torch.tensor([place[labels[position]] for position in own], dtype=torch.int64)
        fold = torch.tensor([folds[position] for position in own], dtype=torch.int64)
        fold[fold >= fits_needed(len(slots)) - 1] = -1
        values = self.svm.cross_fit(features, truth, folds=fold)
        held = (fold >= 0).to(self.device)
        values, truth = ranks.gather_rows(values[held]), ranks.gather_rows(truth.to(self.device)[held])
        self.held_out, self.held_out_right = len(truth), int((values.argmax(1) == truth).sum())
        self.sharpness = fit_sharpness(values, truth) if len(truth) else _USUAL_SHARPNESS
        storage.put_away(self.svm)
        return self

    def features(self, pictures: Tensor) -> Tensor:
        """Return the whole numbers that the SVM works on."""
        recipe = self.recipe
        out = empty(pictures, (len(pictures), sum(recipe.feature_lengths)), recipe.feature_type)
        parts = pictures.split(recipe.picture_bytes, 1), out.split(recipe.feature_lengths, 1)
        for net, view, pixels, columns in zip(self.nets, recipe.views, *parts, strict=True):
            self._count(net, view, pixels, columns)
        return out

    def _count(self, net: PCANet, view: View, pixels: Tensor, out: Tensor) -> None:
        def write(piece: slice) -> None:
            images = view.images(pixels[piece])
            if view.mirrors:
                images = torch.cat([images, *(images.flip(dims) for dims in _MIRRORS[: view.mirrors])])
            counts, *mirrored = net._features(images, None, count_type(net.block_size)).chunk(
                1 + view.mirrors
            )
            if mirrored or self.recipe.roots:
                counts = sum(mirrored, counts.float())
            if self.recipe.roots:
                counts = counts.sqrt_().mul_(255 / math.sqrt(view.block_total)).round_()
            out[piece] = counts

        floats = out.shape[1] + net.groups * view.filters[0] * view.size**2
        in_pieces(write, len(pixels), 4 * (1 + view.mirrors) * floats, out.device)

    def forward(self, pictures: Tensor) -> Tensor:
        """Return `(N, classes)` probabilities in float32, none of them 0."""
        if len(self.classes) == 1:
            return torch.ones(len(pictures), 1, dtype=torch.float32, device=self.device)
        # Called directly, because the SVM's own outputs would follow a `.half()` on the identifier.
        values = self.svm._scores(self.features(pictures))
        return (self.sharpness * values).softmax(1).clamp(min=1e-30)

    def _facts(self) -> dict[str, Any]:
        return {"classes": self.classes, "sharpness": self.sharpness}

    def _restore(self, facts: dict[str, Any]) -> None:
        self.classes, self.sharpness = [int(label) for label in facts["classes"]], float(facts["sharpness"])

    def _check(self) -> None:
        shape = len(self.classes), sum(self.recipe.feature_lengths)
        if shape[0] != 1 and self.svm.weight.shape != shape:
            raise ValueError(f"an organ's weights have shape {tuple(self.svm.weight.shape)}, not {shape}")


def fit_sharpness(values: Tensor, truth: Tensor) -> float:
    """Return the factor on held-out decision values under which their softmax is likeliest.

    As in Platt's scaling, n images vouch for at most (n + 1) / (n + 2), which keeps the factor
    finite when none of them is wrong.
    """
    values, doubt = values.double(), 1 / (len(truth) + 2)
    right = values.gather(1, truth[:, None])[:, 0]
    wrong = (values.sum(1) - right) / (values.shape[1] - 1)
    target = ((1 - doubt) * right + doubt * wrong).sum()
    low, high = _SHARPNESS
    for _ in range(16):  # the expected value rises with the factor, and meets the target at the optimum
        middle = math.sqrt(low * high)
        low, high = (
            (middle, high) if ((middle * values).softmax(1) * values).sum() < target else (low, middle)
        )
    return middle


@dataclass
class _Batches:
    """Some rows of a matrix, a batch at a time on a device, as often as they are asked for."""

    matrix: Tensor
    rows: list[int]
    device: torch.device
    convert: Any

    def __iter__(self) -> Iterator[Tensor]:
        size = batch_size(self.device)
        for start in range(0, len(self.rows), size):
            rows = torch.tensor(self.rows[start : start + size])
            yield self.convert(self.matrix.index_select(0, rows).to(self.device))
