"""The arguments of the `hmlc` command. The work is in the other files, so that `--help` needs no torch."""

import csv
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pcanet_torch._io.jobs import job
from pcanet_torch._io.terminal import Device, RecipeName, Seed, new_app, run

from .options import Choice, Columns, PhotoOptions

app = new_app("Train forests that give rows of data, or photos, labels from a hierarchy.")

Model = Annotated[Path, Argument(metavar="MODEL", help="A file written by train.")]
Data = Annotated[
    list[Path], Argument(metavar="DATA...", help="CSV, Parquet or ARFF files, or folders of tagged photos.")
]
Leaves = Annotated[bool, Option("--leaves", help="Only the labels that have no children.")]
Names = list[str] | None
Labels = Annotated[
    Names,
    Option(metavar="A,B", help="The column of labels, a 0/1 column for each, or 'folders' for subfolders."),
]
Levels = Annotated[Names, Option(metavar="A,B,C", help="A column for each level of the hierarchy.")]
Drop = Annotated[Names, Option(metavar="A,B", help="Columns to leave out.")]
Id = Annotated[str | None, Option("--id", metavar="A", help="The column that names the rows.")]
Separator = Annotated[str | None, Option(metavar="S", help="What stands between the labels of one cell.")]
Root = Annotated[Path | None, Option(metavar="DIR", help="Photos: the folder that a table's paths start in.")]
Report = Annotated[Path | None, Option(metavar="DIR", help="Write an HTML report there.")]


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


@app.command()
def demo(device: Device = None) -> None:
    """Train on drawn landscapes, and tag new ones."""
    from . import demo as command

    with job(device):
        command.demo()


@app.command()
def train(
    data: Data,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The file to write.")],
    labels: Labels = None,
    levels: Levels = None,
    id: Id = None,
    group: Annotated[str | None, Option(metavar="A", help="The column of rows that belong together.")] = None,
    drop: Drop = None,
    categorical: Annotated[Names, Option(metavar="A,B", help="Columns of codes, not of numbers.")] = None,
    separator: Separator = None,
    root: Root = None,
    hierarchy: Annotated[Path | None, Option(metavar="FILE", help="The labels' hierarchy.")] = None,
    recipe: RecipeName = RecipeName.default,
    trees: Annotated[int | None, Option(min=1, help="Trees in a forest, in place of the recipe's.")] = None,
    rules: Annotated[
        Path | None, Option(metavar="FILE", help="Exclusive and none-of labels, as JSON.")
    ] = None,
    precision: Annotated[
        float | None, Option(metavar="P", min=0, max=1, help="Set thresholds so that this share is right.")
    ] = None,
    backbone: Annotated[
        str | None, Option(metavar="NAME", help="Photos: dinov2, another timm name, or a folder.")
    ] = None,
    memory: Annotated[
        float | None,
        Option(metavar="GB", help="Photos: the memory budget.", show_default="3/4 of the machine's"),
    ] = None,
    descriptors: Annotated[str | None, Option(help="Photos: descriptor names, joined by commas.")] = None,
    cache: Annotated[Path | None, Option(metavar="DIR", help="Photos: where descriptors are kept.")] = None,
    no_cache: Annotated[bool, Option("--no-cache", help="Photos: keep no descriptors.")] = False,
    skip_unreadable: Annotated[
        bool, Option("--skip-unreadable", help="Photos: go on without bad files.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print what was read, and held-out figures.")] = False,
    report: Report = None,
    seed: Seed = 0,
    device: Device = None,
) -> None:
    """Fit a forest to a table of features, or an annotator to tagged photos."""
    from . import train as command

    columns = Columns(
        _names(labels), _names(levels), _names(drop), _names(categorical), id, group, separator, root
    )
    photos = PhotoOptions(descriptors, cache, no_cache, skip_unreadable, backbone, memory)
    with job(device):
        training = command.prepare(output, hierarchy, recipe.value, trees, rules, precision, seed, report)
        command.train(data, output, columns, training, photos, as_json)


@app.command()
def predict(
    model: Model,
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Tables, photos, or folders of them.")],
    top: Annotated[int | None, Option(metavar="K", min=1, help="List each row's K best labels.")] = None,
    threshold: Annotated[
        float | None,
        Option(
            metavar="T", min=0, max=1, help="List labels that score T or more.", show_default="the model's"
        ),
    ] = None,
    leaves: Leaves = False,
    single_path: Annotated[
        bool, Option("--single-path", help="Tables: list one label a row, with its ancestors.")
    ] = False,
    confidence: Annotated[
        float | None,
        Option(metavar="C", min=0, max=1, help="Tables: end the one path where scores fall below C."),
    ] = None,
    similar: Annotated[
        int | None, Option(metavar="K", min=1, help="Tables: list the K nearest training rows.")
    ] = None,
    id: Id = None,
    root: Root = None,
    format: Format = Format.table,
    scores: Annotated[Path | None, Option(metavar="FILE.csv", help="Also write every label's score.")] = None,
    write_xmp: Annotated[
        bool, Option("--write-xmp", help="Photos: add the labels to each one's XMP sidecar.")
    ] = False,
    device: Device = None,
) -> None:
    """List the labels of new rows or photos."""
    if top is not None and threshold is not None:
        raise ValueError("give --top or --threshold, not both")
    if (single_path or confidence is not None) and (top is not None or threshold is not None):
        raise ValueError("--single-path and --confidence go with neither --top nor --threshold")
    from . import predict as command

    columns, choice = (
        Columns(id=id, root=root),
        Choice(top, threshold, leaves, single_path, confidence, similar),
    )
    with job(device):
        command.predict(model, paths, columns, choice, format.value, scores, write_xmp)


@app.command()
def evaluate(
    model: Model,
    data: Data,
    labels: Labels = None,
    levels: Levels = None,
    drop: Drop = None,
    separator: Separator = None,
    root: Root = None,
    leaves: Leaves = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON, with each label's figures too.")] = False,
    report: Report = None,
    device: Device = None,
) -> None:
    """Score a model on labelled data."""
    from . import evaluate as command

    columns = Columns(_names(labels), _names(levels), _names(drop), separator=separator, root=root)
    with job(device):
        command.evaluate(model, data, columns, leaves, as_json, report)


@app.command()
def info(model: Model, as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False) -> None:
    """Say what a model is, what it was trained on and how well it did on held-out rows."""
    from . import info as command

    command.info(model, as_json)


@app.command()
def export(
    model: Model,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE.onnx", help="The file to write.")],
) -> None:
    """Write a forest, or an annotator that uses a backbone, as one ONNX file."""
    from . import export as command

    with job("cpu"):
        command.export(model, output)


def _names(given: Names) -> list[str]:
    """Return the names in an option that may be repeated. One that holds a comma is in double quotes."""
    return [name.strip() for row in csv.reader(given or [], skipinitialspace=True) for name in row if name]


def main() -> None:
    run(app, "hmlc")
