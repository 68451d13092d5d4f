"""`hmlc train`."""

import json
import time
from pathlib import Path
from typing import Any, NamedTuple

import torch

import hmlc
from pcanet_torch._core import ranks
from pcanet_torch._core.progress import notice
from pcanet_torch._io.files import check_model_output
from pcanet_torch._io.tables import read_text

from ..forest import HMLCForest
from ..hierarchy.hierarchy import Hierarchy
from ..hierarchy.rules import LabelRules
from .inputs import is_arff, labelled_rows, own_rows, take_rows


class PhotoOptions(NamedTuple):
    descriptors: str | None
    cache: Path | None
    no_cache: bool
    skip_unreadable: bool


def train(
    paths: list[Path],
    output: Path,
    hierarchy_path: Path | None,
    recipe: str,
    trees: int | None,
    rules_path: Path | None,
    photo_options: PhotoOptions,
    seed: int,
    device: torch.device,
) -> None:
    started = time.perf_counter()
    check_model_output(output, "HMLCForest", "ImageAnnotator")
    hierarchy = None if hierarchy_path is None else Hierarchy.read(hierarchy_path)
    settings: dict[str, Any] = {"random_state": seed}
    if trees is not None:
        settings["n_estimators"] = trees
    if rules_path is not None:
        settings["rules"] = _read_rules(rules_path)
    if len(kinds := set(map(is_arff, paths))) > 1:
        raise ValueError("DATA mixes ARFF files with others: give ARFF files, or CSV files of photos")
    if kinds == {False}:
        model = _train_annotator(paths, hierarchy, recipe, settings, photo_options, device)
    elif any(photo_options):
        raise ValueError("--descriptors, --cache, --no-cache and --skip-unreadable are for photos, not ARFF")
    else:
        model = _train_forest(paths, hierarchy, recipe, settings, device)
    if ranks.rank() == 0:
        model.save(output)
        megabytes, seconds = output.stat().st_size / 1e6, time.perf_counter() - started
        notice(f"Saved {output} ({megabytes:.1f} MB) after {seconds:.1f} s")


def _train_forest(
    paths: list[Path],
    hierarchy: Hierarchy | None,
    recipe: str,
    settings: dict[str, Any],
    device: torch.device,
) -> Any:
    data = hmlc.read_arff(paths, hierarchy=hierarchy)
    rows = labelled_rows(data.labelled, paths)
    if not data.Y.any():
        raise ValueError(f"{paths[0]}: no row has a label, so there is nothing to learn")
    notice(f"Training on {len(rows):,} rows of {data.X.shape[1]:,} features, {len(data.hierarchy):,} labels")
    rows = own_rows(rows)
    forest = HMLCForest.preset("paper" if recipe == "paper" else "accurate", data.hierarchy, **settings)
    return forest.to(device).fit(
        take_rows(data.X, rows),
        take_rows(data.Y, rows),
        sample_weight=None if data.sample_weight is None else data.sample_weight[rows],
        feature_names=data.feature_names,
        categories=data.categories,
    )


def _train_annotator(
    paths: list[Path],
    hierarchy: Hierarchy | None,
    recipe: str,
    settings: dict[str, Any],
    options: PhotoOptions,
    device: torch.device,
) -> Any:
    from ..annotation import ImageAnnotator, default_cache, read_photos

    photos = read_photos(paths, hierarchy)
    if options.descriptors is not None:
        settings["descriptors"] = [name.strip() for name in options.descriptors.split(",")]
    cache = None if options.no_cache else options.cache or default_cache()
    annotator = ImageAnnotator.preset(recipe, photos.hierarchy, cache=cache, **settings).to(device)
    notice(f"Training on {len(photos.paths):,} photos, {len(photos.hierarchy):,} labels")
    return annotator.fit(photos.paths, photos.Y, skip_unreadable=options.skip_unreadable)


def _read_rules(path: Path) -> LabelRules:
    text = read_text(path)
    try:
        return LabelRules.from_dict(json.loads(text))
    except (ValueError, TypeError, AttributeError) as error:
        example = '{"exclusive": [["a", "b"]], "none_of": {"c": ["a", "b"]}}'
        raise ValueError(f"{path}: {error}; rules look like {example}") from None
