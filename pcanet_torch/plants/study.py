"""The paper's parameter study: one setting changed at a time, judged on held-out training images."""

import io
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from .._core.progress import track
from .._io.files import PathLike, atomic_write
from .._io.report import plot
from .identifier import PlantIdentifier
from .photos import Photo
from .recipes import RECIPES

# Each parameter's field of the paper's view, and the values to try.
PARAMETERS: dict[str, tuple[str, list[Any]]] = {
    "patch size": ("kernel_size", [5, 7, 9, 11]),
    "block size": ("block_size", [(10, 10), (20, 10), (20, 20), (32, 32), (64, 64)]),
    "filters": ("filters", [(5, 8), (10, 6), (10, 8), (15, 8), (10, 9)]),
    "image size": ("size", [64, 96, 128, 160]),
}


class Trial(NamedTuple):
    parameter: str
    value: str
    top1: float
    features: int
    seconds: float


def run_study(
    photos: Sequence[Photo], device: torch.device, seed: int, memory: float | None, skip_unreadable: bool
) -> list[Trial]:
    """Train the paper's recipe once for each value in `PARAMETERS`."""
    paper = RECIPES["paper"]
    views = {
        (parameter, _label(value)): replace(paper.views[0], **{field: value})
        for parameter, (field, values) in PARAMETERS.items()
        for value in values
    }
    results = {}
    # The paper's own setting is among every parameter's values, and is trained once.
    for view in track(dict.fromkeys(views.values()), "Parameter study"):
        recipe, start = replace(paper, views=(view,)), time.perf_counter()
        model = PlantIdentifier(recipe, memory=memory, random_state=seed).to(device)
        model.fit(photos, skip_unreadable=skip_unreadable)
        if not (organs := model.validation_.values()):
            raise ValueError("no image can be held out: the study needs a species with two observations")
        top1 = sum(count * share for count, share in organs) / sum(count for count, _ in organs)
        results[view] = top1, sum(recipe.feature_lengths), time.perf_counter() - start
    return [Trial(name, value, *results[view]) for (name, value), view in views.items()]


def plot_study(trials: Sequence[Trial], path: PathLike) -> None:
    """Write a PNG of accuracy and training time against each parameter."""
    png = io.BytesIO()
    with plot(png, (12, 5)) as figure:
        panels = figure.subplots(
            2, len(PARAMETERS), sharex="col", sharey="row", height_ratios=[2, 1], squeeze=False
        )
        for (parameter, (field, _)), (above, below) in zip(PARAMETERS.items(), panels.T, strict=True):
            _, values, top1, _, seconds = zip(*(t for t in trials if t.parameter == parameter), strict=True)
            paper = _label(getattr(RECIPES["paper"].views[0], field))
            above.plot(values, top1, "o-")
            above.axvline(values.index(paper), color="grey", linestyle=":", label="the paper's setting")
            above.grid(axis="y", alpha=0.3)
            below.bar(values, seconds, width=0.5, color="grey")
            below.set_xlabel("filters in stages 1 and 2" if field == "filters" else parameter)
        panels[0, 0].set_ylabel("held-out top-1 accuracy")
        panels[0, 0].legend()
        panels[1, 0].set_ylabel("training seconds")
    with atomic_write(path) as temporary:
        temporary.write_bytes(png.getvalue())


def _label(value: Any) -> str:
    return "×".join(map(str, value)) if isinstance(value, tuple) else str(value)
