"""What the commands do with photos and annotators, which are imported only once they are needed."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hmlc
from pcanet_torch._core import ranks
from pcanet_torch._core.progress import notice
from pcanet_torch._io.images import is_image_name, list_images
from pcanet_torch._io.jobs import device_for
from pcanet_torch._io.tables import TABLE_SUFFIXES

from ..data.formats import is_arff
from ..data.options import Columns
from ..hierarchy.hierarchy import Hierarchy
from .listing import Answers, listable
from .options import Choice, PhotoOptions, Training

if TYPE_CHECKING:
    from ..annotation import ImageAnnotator, TaggedPhotos

_PHOTOS_AT_ONCE = 100
_HEADLINES = {
    "macro_ap": "mAP",
    "mean_auc": "mean AUC",
    "hierarchical_precision": "precision",
    "hierarchical_recall": "recall",
}


def are_photos(path: Path, columns: Columns) -> bool:
    """Tell whether an argument of `train` is a folder or table of photos, and not of features."""
    if path.is_dir() or is_image_name(path.name):
        return True
    if is_arff(path) or (path.exists() and not path.is_file()):
        return False
    from ..annotation.table import is_photo_table

    return is_photo_table(path, columns.root, [*columns.drop, *filter(None, (columns.id, columns.group))])


def checked(model: object, path: Path) -> "ImageAnnotator":
    """Return a model from a file if it is an annotator that a command can run."""
    if not isinstance(model, hmlc.ImageAnnotator):
        raise ValueError(
            f"{path} holds a {type(model).__name__}: this command needs a forest or an annotator"
        )
    if not len(model.fusion.tags):
        raise ValueError(f"{path} holds an annotator that was never trained: make one with hmlc train")
    if model._own_modules():
        raise ValueError(f"{path} needs a module of your own: in Python, call hmlc.load(path).attach(module)")
    return model


def train(
    paths: list[Path], columns: Columns, training: Training, options: PhotoOptions
) -> tuple["ImageAnnotator", dict[str, Any]]:
    """Return a fitted annotator, and what `--json` prints."""
    from ..annotation import ImageAnnotator, default_cache, evaluate_photos

    if columns.categorical:
        raise ValueError("--categorical is for tables of features, not photos")
    photos, settings = _read(paths, columns, training.hierarchy), dict(training.settings)
    for line in photos.summary.lines():
        notice(line)
    if options.descriptors is not None:
        settings["descriptors"] = [name.strip() for name in options.descriptors.split(",") if name.strip()]
    cache = None if options.no_cache else options.cache or default_cache()
    settings |= {"backbone": options.backbone, "cache": cache, "memory": options.memory}
    annotator = ImageAnnotator.preset(training.recipe, photos.hierarchy, **settings)
    annotator.to(device_for(len(photos.paths), "photos"))
    held_out = annotator.cross_fit(
        photos.paths, photos.Y, groups=photos.groups, skip_unreadable=options.skip_unreadable
    )
    notice(f"In use: {', '.join(annotator.member_names)}")
    figures = evaluate_photos(annotator, photos, report=training.report, held_out=held_out)
    annotator.held_out_ = {key: value for key, value in figures.items() if isinstance(value, float)}
    shown = (f"{title} {figures[key]:.3f}" for key, title in _HEADLINES.items() if figures[key] is not None)
    notice(f"Held out: {', '.join(shown)}, for {_population(annotator, photos)}")
    read = photos.summary.to_json() | {"rows": len(held_out.rows)}
    return annotator, {"read": read, "held_out": figures}


def predict(
    annotator: "ImageAnnotator", paths: list[Path], columns: Columns, choice: Choice
) -> Iterator[Answers]:
    """Yield the answers for a block of photos at a time."""
    from ..annotation.table import listed_photos

    _refuse_arff(paths)
    photos: list[Any] = []
    for path in paths:
        photos += (
            listed_photos(path, columns.root) if path.suffix.lower() in TABLE_SUFFIXES else list_images(path)
        )
    annotator.to(device_for(len(photos), "photos"))
    among = listable(annotator.hierarchy, choice.leaves).to(annotator.device)
    if choice.top is not None:
        among &= annotator.fusion.tags  # or the list would fill with broad groups, which outscore the rest
    step = _PHOTOS_AT_ONCE * (1 if annotator.device.type == "cpu" else 20) * ranks.size()
    for start in range(0, max(1, len(photos)), step):
        block = photos[start : start + step]
        scores, failures = annotator.score_readable(block)
        listed = annotator.decide(scores, choice.threshold, choice.top, leaves=choice.leaves) & among
        yield Answers("image", list(map(str, block)), scores, listed, annotator.hierarchy, failures)


def evaluate(
    annotator: "ImageAnnotator", paths: list[Path], columns: Columns, leaves: bool, report: Path | None
) -> dict[str, Any]:
    from ..annotation import evaluate_photos

    _refuse_arff(paths)
    photos = _read(paths, columns, annotator.hierarchy, skip_unknown=True)
    annotator.to(device_for(len(photos.paths), "photos"))
    return evaluate_photos(annotator, photos, leaves=leaves, report=report)


def facts(annotator: "ImageAnnotator") -> tuple[dict[str, Any], dict[str, Any] | None]:
    """Return what `info` says of an annotator, and its held-out figures."""
    return {
        "labels": annotator.hierarchy.names,
        "depth": max(annotator.hierarchy.depths),
        "members": annotator.member_names,
        "backbone": annotator.backbone and annotator.backbone.name,
        "training_photos_whose_features_it_keeps": len(annotator.ridge.landmarks) if annotator.ridge else 0,
        "wanted_precision": annotator.precision,
    }, annotator.held_out_


def _population(annotator: "ImageAnnotator", photos: "TaggedPhotos") -> str:
    """Return which new photos the held-out figures are an estimate for."""
    if photos.groups is not None:
        return "photos of new groups"
    if not annotator._without_occasion:
        return "photos of new occasions"
    return (
        f"more photos of the same occasions. {annotator._without_occasion:,} photos could not be held out "
        "by occasion, so new occasions can score far lower: name the occasions with --group"
    )


def _read(
    paths: list[Path], columns: Columns, hierarchy: Hierarchy | None, skip_unknown: bool = False
) -> "TaggedPhotos":
    from ..annotation import read_photos

    return read_photos(
        paths,
        hierarchy,
        labels=columns.labels or None,
        levels=columns.levels or None,
        drop=[*columns.drop, *filter(None, [columns.id])],
        group=columns.group,
        separator=columns.separator,
        root=columns.root,
        skip_unknown=skip_unknown,
    )


def _refuse_arff(paths: list[Path]) -> None:
    for path in paths:
        if not is_image_name(path.name) and is_arff(path):
            raise ValueError(f"{path}: this model annotates photos, and cannot read ARFF")
