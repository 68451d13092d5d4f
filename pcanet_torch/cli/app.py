"""The `pcanet` command. Each subcommand imports what it needs, so that `--help` does not wait for torch."""

import json
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from .._core.progress import notice
from .._io.files import check_model_output
from .._io.terminal import Device, RecipeName, Seed, job, new_app, print_table, run

if TYPE_CHECKING:
    import torch

    from ..plants import PlantIdentifier

app = new_app("Identify plants from photos with PCANet.")


class Unit(StrEnum):
    image = "image"
    observation = "observation"


class Fusion(StrEnum):
    borda = "borda"
    mean = "mean"


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    lifeclef = "lifeclef"


Data = Annotated[
    Path, Argument(help="A folder of species folders, a CSV file (image,species,...) or a LifeCLEF folder.")
]
ModelPath = Annotated[Path, Argument(help="A model written by train.")]
Memory = Annotated[
    float | None,
    Option(help="Memory budget in GB; the rest goes to disk.", show_default="3/4 of the machine's"),
]
Skip = Annotated[bool, Option("--skip-unreadable", help="Go on without images that cannot be read.")]


@app.command()
def train(
    data: Data,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    recipe: Annotated[RecipeName, Option(help="The most accurate one, or the paper's.")] = RecipeName.default,
    upright: Annotated[bool, Option("--upright", help="Turn leaves on plain backgrounds upright.")] = False,
    skip_unreadable: Skip = False,
    memory: Memory = None,
    seed: Seed = 0,
    device: Device = None,
) -> None:
    """Train an identifier, and print its accuracy on held-out training images."""
    check_model_output(output, "PlantIdentifier")
    from .._core import ranks
    from ..plants import PlantIdentifier

    with job(device) as chosen:
        model = PlantIdentifier(recipe.value, upright=upright, memory=memory, random_state=seed).to(chosen)
        model.fit(data, skip_unreadable=skip_unreadable)
        if ranks.rank():
            return
        model.save(output)
        notice(f"Saved {output} ({output.stat().st_size / 1e6:,.1f} MB)")
    if model.validation_:
        unnamed = "all" if len(model.organs_) == 1 else "not stated"
        rows = [(organ or unnamed, *figures) for organ, figures in model.validation_.items()]
        print_table(["organ", "held-out images", "top-1"], rows)


@app.command()
def predict(
    model: ModelPath,
    paths: Annotated[list[Path], Argument(help="Images, folders, or CSV files with an image column.")],
    top: Annotated[int, Option(help="How many species to list.", min=1)] = 5,
    by: Annotated[Unit, Option(help="Photos that name no observation are grouped by folder.")] = Unit.image,
    fusion: Annotated[
        Fusion | None, Option(help="How a plant's photos are combined.", show_default="the recipe's")
    ] = None,
    organ: Annotated[str | None, Option(help="The organ of photos that state none.")] = None,
    format: Annotated[Format, Option(help="lifeclef writes a run file.")] = Format.table,
    device: Device = None,
) -> None:
    """List the likeliest species of each image or observation."""
    from .._core import ranks
    from .._io.images import Failure, unreadable
    from ..plants.inputs import query_photos
    from .listing import check_run_names, observations, print_answers

    with job(device) as chosen:
        identifier = _load(model, chosen)
        malformed: list[Failure] = []
        photos = query_photos(paths, organ, any(identifier.organs_) or by == Unit.observation, malformed)
        if format == Format.lifeclef and by == Unit.image:
            check_run_names(photos)
        scores, failures = identifier.scores(photos)
        if ranks.rank():
            return
    rows = sorted(set(range(len(photos))) - {failure.row for failure in failures})
    names, scores = [str(photos[row].image) for row in rows], scores[rows]
    if by == Unit.observation:
        plants = observations(photos)
        scores = identifier.fuse(scores, [plants[row] for row in rows], fusion)
        names = list(dict.fromkeys(plants[row] for row in rows))
    print_answers(identifier, names, scores, top, by.value, format)
    if malformed or failures:
        raise unreadable(
            malformed + failures, f"{len(rows)} of {len(photos) + len(malformed)} were identified"
        )


@app.command()
def evaluate(
    model: ModelPath,
    data: Data,
    top: Annotated[int, Option(help="The k of top-k accuracy.", min=1)] = 5,
    as_json: Annotated[bool, Option("--json", help="Print the figures as JSON.")] = False,
    report: Annotated[Path | None, Option(help="Write an illustrated index.html in this folder.")] = None,
    skip_unreadable: Skip = False,
    device: Device = None,
) -> None:
    """Measure top-k accuracy and LifeCLEF's scores on labelled photos, overall and per organ."""
    from .._core import ranks
    from .._io.report import check_report_output
    from ..plants import evaluation, pages

    if report:
        check_report_output(report)
    with job(device) as chosen:
        result = evaluation.evaluate(_load(model, chosen), data, skip_unreadable=skip_unreadable)
        if ranks.rank():
            return
        if report:
            notice(f"Wrote {pages.write_report(result, report, top)}")
    if as_json:
        print(json.dumps(result.summary(top), indent=2))
    else:
        print_table(*evaluation.figures_table(result.summary(top)))


@app.command()
def study(
    data: Data,
    output: Annotated[Path, Option("--output", "-o", help="The PNG plot to write.")],
    skip_unreadable: Skip = False,
    memory: Memory = None,
    seed: Seed = 0,
    device: Device = None,
) -> None:
    """Vary the paper's patch size, block size, filters and image size, and plot held-out accuracy."""
    if output.suffix.lower() != ".png":
        raise ValueError(f"{output}: the plot is a PNG, so its name must end in .png")
    from .._core import ranks
    from .._io.report import check_plot_output
    from ..plants import read_photos
    from ..plants.study import Trial, plot_study, run_study

    check_plot_output(output)
    with job(device) as chosen:
        trials = run_study(read_photos(data), chosen, seed, memory, skip_unreadable)
        if ranks.rank():
            return
    print_table(Trial._fields, trials)
    plot_study(trials, output)


@app.command()
def demo(device: Device = None) -> None:
    """Train and test on scikit-learn's handwritten digits, which stand in for ten species."""
    from sklearn.datasets import load_digits

    from ..plants import Photo, PlantIdentifier, evaluation, validation_split
    from .listing import print_answers

    digits = load_digits()
    photos = [
        Photo(image / 16, str(digit)) for image, digit in zip(digits.images, digits.target, strict=True)
    ]
    training, test = validation_split(photos[:800])
    with job(device) as chosen:
        # The default recipe takes a mirror image for the same plant, and a mirrored 2 is a 5.
        model = PlantIdentifier("paper").to(chosen).fit(training)
        result = evaluation.evaluate(model, test)
    names = [f"a handwritten {photo.species}" for photo in test[:3]]
    print_answers(model, names, result.scores[:3], 2, Unit.image.value, Format.table)
    print(f"\nTop-1 accuracy on {len(test)} images that training never saw: {result.summary()['top1']:.3f}")
    print("With your own photos, a folder for each species: pcanet train photos/ -o plants.safetensors")


def _load(path: Path, device: "torch.device") -> "PlantIdentifier":
    from .._core.model import load
    from ..plants import PlantIdentifier

    model = load(path, device)
    if not isinstance(model, PlantIdentifier) or not model.species_:
        raise ValueError(f"{path} is not a trained plant identifier: make one with pcanet train")
    return model


def main() -> None:
    run(app, "pcanet")
