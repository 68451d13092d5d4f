"""The `pcanet` command. Each subcommand imports what it needs, so that `--help` does not wait for torch."""

import json
from collections import deque
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from .._core.progress import notice, task, track
from .._io.files import check_model_output
from .._io.jobs import device_for, job
from .._io.terminal import Device, RecipeName, Seed, new_app, print_table, run

if TYPE_CHECKING:
    from torch import Tensor

    from .._io.images import Failure
    from ..plants import PlantIdentifier
    from ..plants.answers import Answers

_FEATURE_ROWS = 512  # that `features` holds at a time, on each rank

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
Paths = Annotated[list[Path], Argument(help="Images, folders, or tables with an image column.")]
Organ = Annotated[str | None, Option(help="The organ of photos that state none.")]
Root = Annotated[Path | None, Option(help="Where a table's paths start.", show_default="its folder")]
Json = Annotated[bool, Option("--json", help="Print the figures as JSON.")]
ReportFolder = Annotated[Path | None, Option(help="Write an illustrated index.html in this folder.")]
Studied = Annotated[str | None, Option(help="With --recipe paper: a value that study found.")]


@app.command()
def train(
    data: Data,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    recipe: Annotated[RecipeName, Option(help="The most accurate one, or the paper's.")] = RecipeName.default,
    backbone: Annotated[
        str | None,
        Option(help="Add a pretrained network, for field photos: dinov2, a timm name or a folder."),
    ] = None,
    as_json: Json = False,
    report: ReportFolder = None,
    root: Root = None,
    upright: Annotated[bool, Option("--upright", help="With --recipe paper: turn leaves upright.")] = False,
    patch_size: Studied = None,
    block_size: Studied = None,
    filters: Studied = None,
    image_size: Studied = None,
    skip_unreadable: Skip = False,
    memory: Memory = None,
    seed: Seed = 0,
    device: Device = None,
) -> None:
    """Train an identifier, and print its accuracy on held-out plants."""
    check_model_output(output, "PlantIdentifier")
    studied = {
        "patch size": patch_size,
        "block size": block_size,
        "filters": filters,
        "image size": image_size,
    }
    changes = {parameter: value for parameter, value in studied.items() if value is not None}
    if changes and recipe != RecipeName.paper:
        raise ValueError(f"the {', '.join(changes)} can be set only with --recipe paper")
    from .._core import ranks
    from .._io.report import check_report_output
    from ..plants import PlantIdentifier, held_out
    from ..plants.inputs import read_labelled
    from ..plants.report import write_report
    from ..plants.study import varied_paper

    if report:
        check_report_output(report)
    with job(device):
        settings = varied_paper(changes) if changes else recipe.value
        photos, summary = read_labelled(data, root)
        for line in summary.lines():
            notice(line)
        model = PlantIdentifier(
            settings, backbone=backbone, upright=upright, memory=memory, random_state=seed
        )
        model.to(device_for(len(photos), "photos")).fit(photos, skip_unreadable=skip_unreadable)
        if ranks.rank():
            return
        model.save(output)
        notice(f"Saved {output} ({output.stat().st_size / 1e6:,.1f} MB)")
        held = model.held_out_
        assert held is not None
        result = held_out(model, photos) if held.rows and (as_json or report or held.single) else None
        if not held.rows:
            notice("No species has two different plants, so none can be held out for a figure or a report")
        elif not held.single and not any(photo.observation for photo in photos):
            notice(
                "No photo names its plant. If several show one, an observation column makes the figure surer"
            )
        if result and report:
            notice(f"Wrote {write_report(result, report, training=photos)}")
    if as_json:
        measured = result.summary() if result and not held.single else None
        print(json.dumps({"read": summary.to_json(), "held_out": measured}, indent=2))
    elif model.validation_:
        unnamed = "all" if len(model.organs_) == 1 else "not stated"
        rows = [(organ or unnamed, *figures) for organ, figures in model.validation_.items()]
        print_table(["organ", "held-out images", "top-1"], rows)


@app.command()
def predict(
    model: ModelPath,
    paths: Paths,
    top: Annotated[int, Option(help="How many species to list.", min=1)] = 5,
    decide: Annotated[
        bool, Option("--decide", help="Give one answer: a species, a genus, a family or unknown.")
    ] = False,
    confidence: Annotated[
        float | None, Option(help="Decide, with this as the least score.", show_default="0.8", max=1)
    ] = None,
    copy_to: Annotated[Path | None, Option(help="Decide, and copy the photos into folders here.")] = None,
    similar: Annotated[int | None, Option(help="List this many nearest training photos.", min=1)] = None,
    by: Annotated[Unit, Option(help="Photos that name no observation are grouped by folder.")] = Unit.image,
    fusion: Annotated[
        Fusion | None, Option(help="How a plant's photos are combined.", show_default="the recipe's")
    ] = None,
    organ: Organ = None,
    format: Annotated[Format, Option(help="lifeclef writes a run file.")] = Format.table,
    root: Root = None,
    device: Device = None,
) -> None:
    """List the likeliest species of each image or observation, or decide on one answer."""
    decide = decide or confidence is not None or copy_to is not None
    if confidence is not None and not confidence > 0:
        raise ValueError(f"--confidence must be above 0 and at most 1, got {confidence}")
    if format == Format.lifeclef and (decide or similar):
        raise ValueError("a LifeCLEF run file holds ranked species only: use --format csv or json")
    if similar and (by == Unit.observation or (decide and format == Format.csv)):
        raise ValueError("--similar lists photos for each image, and in CSV nothing else: use it by itself")
    from .._core import ranks
    from ..plants.answers import answer, neighbours
    from ..plants.inputs import query_photos
    from . import listing
    from .writing import copy_into

    with job(device):
        identifier, malformed = _load(model), list["Failure"]()
        photos = query_photos(
            paths, organ, any(identifier.organs_) or by == Unit.observation, malformed, root
        )
        if format == Format.lifeclef and by == Unit.image:
            listing.check_run_names(photos)
        answers = answer(identifier.to(device_for(len(photos), "photos")), photos, embed=bool(similar))
        if ranks.rank():
            return
        rows = _answered(answers)
        units = listing.observations(photos) if by == Unit.observation else [str(p.image) for p in photos]
        names, scores = [units[row] for row in rows], answers.scores[rows]
        if by == Unit.observation:  # a share of Borda's votes is no probability to decide on
            scores = identifier.fuse(scores, names, fusion or ("mean" if decide else None))
            names = list(dict.fromkeys(names))
        decisions = identifier._decisions(scores, confidence or 0.8) if decide else []
        if copy_to:
            folders = {name: each.name or each.level for name, each in zip(names, decisions, strict=True)}
            copied = sum(
                copy_into(copy_to, folders[units[row]], Path(str(photos[row].image))) for row in rows
            )
            notice(f"Copied {copied:,} of {len(rows):,} photos to {copy_to}")
    if format == Format.lifeclef:
        class_ids = dict(zip(identifier.species_, identifier.class_ids_, strict=True))
        listing.print_run(by.value, names, identifier.ranked(scores, top), class_ids)
    else:
        nearest = neighbours(identifier, answers, similar) if similar else []
        listed = decisions if decide else identifier.ranked(scores, top)
        listing.print_answers(
            by.value, names, listed, format, decide, [nearest[n] for n in rows] if similar else None
        )
    _raise_failures(malformed + answers.failures, len(rows), "identified")


@app.command()
def features(
    model: ModelPath,
    paths: Paths,
    output: Annotated[Path, Option("--output", "-o", help="FILE.npy. FILE.csv gets the images' paths.")],
    organ: Organ = None,
    root: Root = None,
    device: Device = None,
) -> None:
    """Write a row of numbers for each image, in which like plants lie close."""
    from .writing import check_features_output, write_features

    check_features_output(output)
    from .._core import ranks
    from ..plants.answers import answer
    from ..plants.inputs import query_photos

    def batches() -> Iterator[tuple["Tensor", list[str]]]:
        size = _FEATURE_ROWS * ranks.size()
        for start in track(range(0, len(photos), size), "Writing features"):
            answers = answer(identifier, photos[start : start + size], embed=True)
            failures.extend(failure._replace(row=start + failure.row) for failure in answers.failures)
            rows = _answered(answers)
            yield answers.embeddings[rows], [str(photos[start + row].image) for row in rows]

    with job(device):
        identifier, failures = _load(model), list["Failure"]()
        photos = query_photos(paths, organ, any(identifier.organs_), failures, root)
        identifier.to(device_for(len(photos), "photos"))
        if ranks.rank():
            deque(batches(), maxlen=0)  # the first rank writes what the others compute
            return
        count, width = write_features(output, batches())
        if count:
            notice(f"Wrote {count:,} rows of {width:,} numbers to {output}")
    _raise_failures(failures, count, "described")


@app.command()
def evaluate(
    model: ModelPath,
    data: Data,
    top: Annotated[int, Option(help="The k of top-k accuracy.", min=1)] = 5,
    as_json: Json = False,
    report: ReportFolder = None,
    root: Root = None,
    skip_unreadable: Skip = False,
    device: Device = None,
) -> None:
    """Measure top-k accuracy and LifeCLEF's scores on labelled photos, overall and per organ."""
    from .._core import ranks
    from .._io.report import check_report_output
    from ..plants import evaluation, read_photos
    from ..plants.report import write_report

    if report:
        check_report_output(report)
    with job(device):
        identifier, photos = _load(model), read_photos(data, root)
        identifier.to(device_for(len(photos), "photos"))
        result = evaluation.evaluate(identifier, photos, skip_unreadable=skip_unreadable)
        if ranks.rank():
            return
        if report:
            notice(f"Wrote {write_report(result, report, top)}")
    if as_json:
        print(json.dumps(result.summary(top), indent=2))
    else:
        print_table(*evaluation.figures_table(result.summary(top)))


@app.command()
def info(model: ModelPath, as_json: Json = False) -> None:
    """Say what a model file holds, and how it did on held-out plants."""
    from .._io.info import print_info

    identifier = _load(model)
    facts = {
        "recipe": identifier.recipe.name,
        "backbone": identifier.backbone and identifier.backbone.name,
        "labels": identifier.species_,
        "organs": [organ for organ in identifier.organs_ if organ] or None,
        "rows": len(identifier.fingerprints) or None,
    }
    count = sum(images for images, _ in identifier.validation_.values())
    right = sum(images * share for images, share in identifier.validation_.values())
    print_info(model, facts, {"images": count, "top1": right / count} if count else None, as_json)


@app.command()
def export(
    model: ModelPath, output: Annotated[Path, Option("--output", "-o", help="The ONNX file to write.")]
) -> None:
    """Write the whole identifier as one ONNX file, from a photo's pixels to its scores."""
    from .._io.onnx import check_onnx_output

    check_onnx_output(output)
    with job("cpu"):
        identifier = _load(model)
        with task("Exporting and checking"):
            difference = identifier.export(output)
        size = output.stat().st_size / 1e6
        notice(
            f"Wrote {output} ({size:,.1f} MB). In onnxruntime its scores differ by {difference:.2%} at most"
        )


@app.command()
def study(
    data: Data,
    output: Annotated[Path, Option("--output", "-o", help="The PNG plot to write.")],
    root: Root = None,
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
    from ..plants.study import Trial, better_options, plot_study, run_study

    check_plot_output(output)
    with job(device):
        photos = read_photos(data, root)
        trials = run_study(photos, device_for(len(photos), "photos"), seed, memory, skip_unreadable)
        if ranks.rank():
            return
        plot_study(trials, output)
        if options := better_options(trials):
            notice(f"To use what it found, give train: --recipe paper {' '.join(options)}")
        else:
            notice("No value beats the paper's by more than a standard error")
    print_table(Trial._fields, trials)


@app.command()
def demo(device: Device = None) -> None:
    """Train on drawn leaves, and identify new ones."""
    from . import demo as command

    with job(device):
        command.demo()


def _load(path: Path) -> "PlantIdentifier":
    from .._core.model import load
    from ..plants import PlantIdentifier

    model = load(path)
    if not isinstance(model, PlantIdentifier) or not model.species_:
        raise ValueError(f"{path} is not a trained plant identifier: make one with pcanet train")
    return model


def _answered(answers: "Answers") -> list[int]:
    return sorted(set(range(len(answers.scores))) - {failure.row for failure in answers.failures})


def _raise_failures(failures: list["Failure"], answered: int, done: str) -> None:
    from .._io.images import unreadable

    if failures:
        raise unreadable(failures, f"{answered} of {answered + len(failures)} were {done}")


def main() -> None:
    run(app, "pcanet")
