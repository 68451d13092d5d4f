"""The paper's parameter study: one setting changed at a time, judged on held-out training images."""

import io
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from .._core.progress import track
from .._io.files import PathLike, atomic_write
from .._io.report import plot
from .evaluation import Evaluation, held_out
from .folds import plants_of
from .identifier import PlantIdentifier
from .photos import Photo
from .recipes import RECIPES, Recipe

# Each parameter's field of the paper's view, and the values to try. `train` has an option of each name.
PARAMETERS: dict[str, tuple[str, list[Any]]] = {
    "patch size": ("kernel_size", [5, 7, 9, 11]),
    "block size": ("block_size", [(10, 10), (20, 10), (20, 20), (32, 32), (64, 64)]),
    "filters": ("filters", [(5, 8), (10, 6), (10, 8), (15, 8), (10, 9)]),
    "image size": ("size", [64, 96, 128, 160]),
}


class Trial(NamedTuple):
    """One setting's held-out accuracy, with its standard error."""

    parameter: str
    value: str
    top1: float
    error: float
    features: int
    seconds: float


def varied_paper(changes: Mapping[str, str]) -> Recipe:
    """Return the paper's recipe with other values, written as `Trial.value` is, for some `PARAMETERS`."""
    paper, fields = RECIPES["paper"], dict[str, Any]()
    for parameter, text in changes.items():
        field, (example, *_) = PARAMETERS[parameter]
        numbers = re.split("[x×,]", text.lower())
        pair = isinstance(example, tuple)
        if len(numbers) != 1 + pair or not all(n.strip().isdecimal() and int(n) for n in numbers):
            raise ValueError(f"{_option(parameter)} takes a value such as {_label(example)}, got {text!r}")
        fields[field] = tuple(map(int, numbers)) if pair else int(text)
    return replace(paper, views=(replace(paper.views[0], **fields),))


def run_study(
    photos: Sequence[Photo], device: torch.device, seed: int, memory: float | None, skip_unreadable: bool
) -> list[Trial]:
    """Train the paper's recipe once for each value in `PARAMETERS`."""
    settings = [
        (parameter, _label(value)) for parameter, (_, values) in PARAMETERS.items() for value in values
    ]
    recipes = [varied_paper({parameter: value}) for parameter, value in settings]
    results = {}
    # The paper's own setting is among every parameter's values, and is trained once.
    # The first is trained twice, since the time of its first run includes compiling.
    for recipe in track([recipes[0], *dict.fromkeys(recipes)], "Parameter study"):
        start = time.perf_counter()
        model = PlantIdentifier(recipe, memory=memory, random_state=seed).to(device)
        model.fit(photos, skip_unreadable=skip_unreadable)
        seconds = time.perf_counter() - start
        results[recipe] = *_accuracy(held_out(model, photos)), sum(recipe.feature_lengths), seconds
    return [
        Trial._make((*setting, *results[recipe])) for setting, recipe in zip(settings, recipes, strict=True)
    ]


def better_options(trials: Sequence[Trial]) -> list[str]:
    """Return `train`'s options for the best values that beat the paper's by more than a standard error."""
    options = []
    for parameter in PARAMETERS:
        tried = {trial.value: trial for trial in trials if trial.parameter == parameter}
        paper, best = tried[_papers(parameter)], max(tried.values(), key=lambda trial: trial.top1)
        if best.top1 > paper.top1 + paper.error:
            options.append(f"{_option(parameter)} {best.value}")
    return options


def plot_study(trials: Sequence[Trial], path: PathLike) -> None:
    """Write a PNG of accuracy and training time against each parameter."""
    png = io.BytesIO()
    with plot(png, (12, 5)) as figure:
        panels = figure.subplots(
            2, len(PARAMETERS), sharex="col", sharey="row", height_ratios=[2, 1], squeeze=False
        )
        for parameter, (above, below) in zip(PARAMETERS, panels.T, strict=True):
            tried = [trial for trial in trials if trial.parameter == parameter]
            _, values, top1, errors, _, seconds = zip(*tried, strict=True)
            above.errorbar(values, top1, errors, fmt="o-", capsize=3)
            above.axvline(values.index(_papers(parameter)), color="grey", ls=":", label="the paper's setting")
            above.grid(axis="y", alpha=0.3)
            below.bar(values, seconds, width=0.5, color="grey")
            below.set_xlabel("filters in stages 1 and 2" if parameter == "filters" else parameter)
        panels[0, 0].set_ylabel("held-out top-1 ± standard error")
        panels[0, 0].legend()
        panels[1, 0].set_ylabel("training seconds")
    with atomic_write(path) as temporary:
        temporary.write_bytes(png.getvalue())


def _accuracy(result: Evaluation) -> tuple[float, float]:
    """Return the top-1 accuracy and its standard error. One plant's photos are right or wrong together."""
    right = (result.scores.argmax(1) == result.truth).double()
    by_plant = torch.tensor(plants_of(result.photos)).bincount(right - right.mean())
    return float(right.mean()), float(by_plant.norm() / len(right))


def _papers(parameter: str) -> str:
    return _label(getattr(RECIPES["paper"].views[0], PARAMETERS[parameter][0]))


def _option(parameter: str) -> str:
    return "--" + parameter.replace(" ", "-")


def _label(value: Any) -> str:
    return "x".join(map(str, value)) if isinstance(value, tuple) else str(value)
