"""The arguments of the `hmlc` command. The work is in commands/, so that `--help` does not load torch."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pcanet_torch._io.terminal import Device, RecipeName, Seed, job, new_app, run

app = new_app("Train forests that give rows of data, or photos, labels from a hierarchy.")

Model = Annotated[Path, Argument(metavar="MODEL", help="A file written by train.")]
Leaves = Annotated[bool, Option("--leaves", help="Only the labels that have no children.")]


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


@app.command()
def demo(device: Device = None) -> None:
    """Train and test a forest on scikit-learn's digits, grouped by shape."""
    from . import demo as command

    with job(device) as chosen:
        command.demo(chosen)


@app.command()
def train(
    data: Annotated[list[Path], Argument(metavar="DATA...", help="ARFF files, or CSV files of photos.")],
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The file to write.")],
    hierarchy: Annotated[Path | None, Option(metavar="FILE", help="Paths, or parent,child rows.")] = None,
    recipe: RecipeName = RecipeName.default,
    trees: Annotated[int | None, Option(min=1, help="Trees in a forest, in place of the recipe's.")] = None,
    rules: Annotated[
        Path | None, Option(metavar="FILE", help="Exclusive and none-of labels, as JSON.")
    ] = None,
    descriptors: Annotated[str | None, Option(help="Photos: descriptor names, joined by commas.")] = None,
    cache: Annotated[Path | None, Option(metavar="DIR", help="Photos: where descriptors are kept.")] = None,
    no_cache: Annotated[bool, Option("--no-cache", help="Photos: keep no descriptors.")] = False,
    skip_unreadable: Annotated[
        bool, Option("--skip-unreadable", help="Photos: go on without bad files.")
    ] = False,
    seed: Seed = 0,
    device: Device = None,
) -> None:
    """Fit a forest to ARFF files, or an annotator to labelled photos."""
    from . import train as command

    photos = command.PhotoOptions(descriptors, cache, no_cache, skip_unreadable)
    with job(device) as chosen:
        command.train(data, output, hierarchy, recipe.value, trees, rules, photos, seed, chosen)


@app.command()
def predict(
    model: Model,
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="ARFF files, photos, or folders of them.")],
    top: Annotated[int | None, Option(metavar="K", min=1, help="List each row's K best labels.")] = None,
    threshold: Annotated[
        float | None,
        Option(
            metavar="T", min=0, max=1, help="List labels that score T or more.", show_default="the model's"
        ),
    ] = None,
    leaves: Leaves = False,
    format: Format = Format.table,
    scores: Annotated[Path | None, Option(metavar="FILE.csv", help="Also write every label's score.")] = None,
    device: Device = None,
) -> None:
    """List the labels of new rows or photos."""
    if top is not None and threshold is not None:
        raise ValueError("give --top or --threshold, not both")
    from . import predict as command

    with job(device) as chosen:
        command.predict(model, paths, top, threshold, leaves, format.value, scores, chosen)


@app.command()
def evaluate(
    model: Model,
    data: Annotated[
        list[Path], Argument(metavar="DATA...", help="Labelled ARFF files, or CSV files of photos.")
    ],
    leaves: Leaves = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON, with each label's figures too.")] = False,
    report: Annotated[Path | None, Option(metavar="DIR", help="Write an HTML report there.")] = None,
    device: Device = None,
) -> None:
    """Score a model on labelled data."""
    from . import evaluate as command

    with job(device) as chosen:
        command.evaluate(model, data, leaves, as_json, report, chosen)


def main() -> None:
    run(app, "hmlc")
