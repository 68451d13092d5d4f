"""`hmlc train`."""

import json
import time
from pathlib import Path
from typing import Any

from pcanet_torch._core import ranks
from pcanet_torch._core.model import Model
from pcanet_torch._core.progress import notice
from pcanet_torch._io.files import check_model_output
from pcanet_torch._io.report import check_report_output
from pcanet_torch._io.tables import read_text

from ..hierarchy.hierarchy import Hierarchy
from ..hierarchy.rules import LabelRules
from . import photos, rows
from .options import Columns, PhotoOptions, Training


def prepare(
    output: Path,
    hierarchy: Path | None,
    recipe: str,
    trees: int | None,
    rules: Path | None,
    precision: float | None,
    seed: int,
    report: Path | None,
) -> Training:
    """Check that the outputs can be written, and read the small files, before any long work."""
    check_model_output(output, "HMLCForest", "ImageAnnotator")
    if report is not None and ranks.rank() == 0:
        check_report_output(report)
    settings: dict[str, Any] = {"random_state": seed}
    if trees is not None:
        settings["n_estimators"] = trees
    if precision is not None:
        settings["precision"] = precision
    if rules is not None:
        settings["rules"] = _read_rules(rules)
    return Training(None if hierarchy is None else Hierarchy.read(hierarchy), recipe, settings, report)


def train(
    paths: list[Path],
    output: Path,
    columns: Columns,
    training: Training,
    options: PhotoOptions,
    as_json: bool,
) -> None:
    started = time.perf_counter()
    kinds = {photos.are_photos(path, columns): path for path in paths}
    if len(kinds) > 1:
        raise ValueError(f"DATA mixes photos ({kinds[True]}) with features ({kinds[False]}): give one kind")
    model: Model
    if True in kinds:
        model, result = photos.train(paths, columns, training, options)
    elif any(options) or columns.root:
        raise ValueError(f"{paths[0]} holds features, but some of the options are for photos: see --help")
    else:
        model, result = rows.train(paths, columns, training)
    if ranks.rank() == 0:
        model.save(output)
        megabytes, seconds = output.stat().st_size / 1e6, time.perf_counter() - started
        notice(f"Saved {output} ({megabytes:.1f} MB) after {seconds:.1f} s")
        if training.report is not None:
            notice(f"Wrote {training.report / 'index.html'}")
        if as_json:
            print(json.dumps(result, indent=1))


def _read_rules(path: Path) -> LabelRules:
    text = read_text(path)
    try:
        return LabelRules.from_dict(json.loads(text))
    except (ValueError, TypeError, AttributeError) as error:
        example = '{"exclusive": [["a", "b"]], "none_of": {"c": ["a", "b"]}}'
        raise ValueError(f"{path}: {error}; rules look like {example}") from None
