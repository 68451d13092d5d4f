"""The `hmlc` command. Each subcommand imports what it needs, so that `--help` does not wait for torch."""

import csv
import json
import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import hmlc
from pcanet_torch._core.progress import notice, task
from pcanet_torch._io.files import check_model_output
from pcanet_torch._io.jobs import job
from pcanet_torch._io.tables import read_text
from pcanet_torch._io.terminal import Device, RecipeName, Seed, new_app, run

from ..data.options import Columns
from .options import Choice, PhotoOptions, Training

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
    group: Annotated[
        str | None,
        Option(
            metavar="A",
            help="The column of rows that belong together. For photos also 'folders', or '' for none; "
            "by default their column 'observation' or the like.",
        ),
    ] = None,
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
    from pcanet_torch._core import ranks
    from pcanet_torch._io.report import check_report_output

    from . import photos, rows

    columns = Columns(
        _names(labels), _names(levels), _names(drop), _names(categorical), id, group, separator, root
    )
    options = PhotoOptions(descriptors, cache, no_cache, skip_unreadable, backbone, memory)
    with job(device):
        started = time.perf_counter()
        check_model_output(output, "HMLCForest", "ImageAnnotator")
        if report is not None and ranks.rank() == 0:
            check_report_output(report)
        given = dict(random_state=seed, n_estimators=trees, precision=precision, rules=_read_rules(rules))
        settings = {name: value for name, value in given.items() if value is not None}
        labelled_by = None if hierarchy is None else hmlc.Hierarchy.read(hierarchy)
        training = Training(labelled_by, recipe.value, settings, report)
        kinds = {photos.are_photos(path, columns): path for path in data}
        if len(kinds) > 1:
            mixture = f"photos ({kinds[True]}) with features ({kinds[False]})"
            raise ValueError(f"DATA mixes {mixture}: give one kind")
        model: Any
        if True in kinds:
            model, result = photos.train(data, columns, training, options)
        elif any(options) or root:
            raise ValueError(f"{data[0]} holds features, but some of the options are for photos: see --help")
        else:
            model, result = rows.train(data, columns, training)
        if ranks.rank() == 0:
            model.save(output)
            megabytes, seconds = output.stat().st_size / 1e6, time.perf_counter() - started
            notice(f"Saved {output} ({megabytes:.1f} MB) after {seconds:.1f} s")
            if report is not None:
                notice(f"Wrote {report / 'index.html'}")
            if as_json:
                print(json.dumps(result, indent=1))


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

    choice = Choice(top, threshold, leaves, single_path, confidence, similar)
    with job(device):
        command.predict(model, paths, Columns(id=id, root=root), choice, format.value, scores, write_xmp)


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
    from pcanet_torch._core import ranks
    from pcanet_torch._io.report import check_report_output

    from . import listing, photos, rows

    columns = Columns(_names(labels), _names(levels), _names(drop), separator=separator, root=root)
    with job(device):
        if report is not None and ranks.rank() == 0:
            check_report_output(report)
        if isinstance(loaded := hmlc.load(model), hmlc.HMLCForest):
            result = rows.evaluate(loaded, data, columns, leaves, report)
        else:
            result = photos.evaluate(photos.checked(loaded, model), data, columns, leaves, report)
        if ranks.rank() == 0:
            listing.print_figures(result, as_json)
            if report is not None:
                notice(f"Wrote {report / 'index.html'}")


@app.command()
def info(model: Model, as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False) -> None:
    """Say what a model is, what it was trained on and how well it did on held-out rows."""
    from pcanet_torch._io.info import print_info

    from . import photos, rows

    if isinstance(loaded := hmlc.load(model), hmlc.HMLCForest):
        print_info(model, *rows.facts(loaded), as_json)
    elif isinstance(loaded, hmlc.ImageAnnotator):
        print_info(model, *photos.facts(loaded), as_json)
    else:
        print_info(model, {}, None, as_json)


@app.command()
def export(
    model: Model,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE.onnx", help="The file to write.")],
) -> None:
    """Write a forest, or an annotator that uses a backbone, as one ONNX file."""
    from pcanet_torch._io.onnx import check_onnx_output

    from . import photos

    with job("cpu"):
        check_onnx_output(output)
        is_forest = isinstance(loaded := hmlc.load(model), hmlc.HMLCForest)
        with task("Exporting and checking"):
            difference = (loaded if is_forest else photos.checked(loaded, model)).export(output)
        size = f"{output.stat().st_size / 1e6:,.1f} MB"
        notice(f"Wrote {output} ({size}). In onnxruntime its scores differ by {difference:.1g} at most")
        if is_forest and loaded.feature_dtype.itemsize == 8:
            notice("It takes X as float64, because float32 would blur some columns, as it does dates")


def _read_rules(path: Path | None) -> "hmlc.LabelRules | None":
    if path is None:
        return None
    text = read_text(path)
    try:
        return hmlc.LabelRules.from_dict(json.loads(text))
    except (ValueError, TypeError, AttributeError) as error:
        example = '{"exclusive": [["a", "b"]], "none_of": {"c": ["a", "b"]}}'
        raise ValueError(f"{path}: {error}; rules look like {example}") from None


def _names(given: Names) -> list[str]:
    """Return the names in an option that may be repeated. One that holds a comma is in double quotes."""
    return [name.strip() for row in csv.reader(given or [], skipinitialspace=True) for name in row if name]


def main() -> None:
    run(app, "hmlc")
