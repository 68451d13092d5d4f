"""What the commands do with tables of features and forests. Each rank works on its share of the rows."""

import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pcanet_torch._core import ranks
from pcanet_torch._core.progress import first_few, notice
from pcanet_torch._io.images import is_image_name
from pcanet_torch._io.jobs import device_for
from pcanet_torch._io.report import Report
from pcanet_torch._io.tables import TABLE_SUFFIXES

from .. import metrics
from ..data.formats import is_arff
from ..data.options import Columns
from ..data.reader import TableData, read_files
from ..decisions import choose_thresholds, decide, single_path
from ..forest import HMLCForest, draws
from ..forest.csr import Matrix
from ..metrics import evaluation
from .listing import Answers, listable
from .options import Choice, Training

_JUDGED_CELLS, _GUESSED_CELLS = 1 << 24, 1 << 21  # rows times labels
_HEADLINES = {"micro_ap": "micro AP", "hierarchical_f1": "F1", "exact_match": "rows exactly right"}


def train(paths: list[Path], columns: Columns, training: Training) -> tuple[HMLCForest, dict[str, Any]]:
    """Return a fitted forest, and what `--json` prints."""
    data = read_files(paths, None, columns, training.hierarchy)
    rows = _labelled_rows(data, paths)
    if not data.Y.any():
        raise ValueError(f"{paths[0]}: no row has a label, so there is nothing to learn")
    read = _say_what_was_read(data, rows)
    preset = "paper" if training.recipe == "paper" else "accurate"
    forest = HMLCForest.preset(preset, data.hierarchy, **training.settings)
    forest.to(device_for(len(rows) * data.X.shape[1], "values to learn"))
    own = _share(rows)
    scores = forest.cross_fit(
        _take(data.X, own),
        _take(data.Y, own),
        sample_weight=None if data.sample_weight is None else data.sample_weight[own],
        groups=None if data.groups is None else data.groups[own],
        feature_names=data.feature_names,
        categories=data.categories,
        times=data.times,
    )
    forest.roles_, forest.training_ = data.roles_, {"files": [path.name for path in paths], "rows": len(rows)}
    if forest.kernel and (data.key is not None or len(rows) < len(data.labelled)):
        names = range(1, len(data.labelled) + 1) if data.key is None else data.texts[data.key]
        forest.training_["ids"] = [names[row] for row in rows.tolist()]
    judged, held_out = (~scores[:, 0].isnan()).nonzero()[:, 0], None
    if len(judged := _some(judged, _JUDGED_CELLS // scores.shape[1])):
        truth, title = data.Y[rows[judged.cpu()]], f"Out-of-bag figures on {_names(paths)}"
        held_out = _figures(forest, truth, scores[judged], False, training.report, title)
        guessing = _guessing(forest, _some(truth, _GUESSED_CELLS // scores.shape[1]))
        forest.training_ |= {"held_out": _summary(held_out), "guessing": _summary(guessing)}
        notice(f"Held out: {_headlines(held_out)}")
        notice(f"Guessing by frequency: {_headlines(guessing)}")
    return forest, {"read": read, "held_out": held_out}


def predict(forest: HMLCForest, paths: list[Path], columns: Columns, choice: Choice) -> Answers:
    data = read_files(_files(paths), forest, columns, with_labels=False)
    scores = _scores(forest, data.X, torch.arange(data.X.shape[0]))
    among = listable(forest.hierarchy, choice.leaves).to(scores.device)
    path = choice.single_path or None, choice.confidence
    listed = forest._decide(scores, choice.threshold, choice.top, *path, among) & among
    names = range(1, len(scores) + 1) if data.key is None else data.texts[data.key]
    answers = Answers("row", names, scores, listed, forest.hierarchy, {})
    if not choice.similar:
        return answers
    distances, places = (part.tolist() for part in forest.similar(_coded(data.X), choice.similar))
    ids = (forest.training_ or {}).get("ids")
    similar = [
        [(ids[row] if ids else row + 1, round(distance, 4)) for row, distance in zip(*near, strict=True)]
        for near in zip(places, distances, strict=True)
    ]
    return answers._replace(similar=similar)


def facts(forest: HMLCForest) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """Return what `info` says of a forest, and its held-out figures."""
    training, kernel = forest.training_ or {}, forest.kernel_
    guessing = training.get("guessing")
    return {
        "trained_on": training.get("files"),
        "rows": training.get("rows"),
        "labels": forest.hierarchy.names,
        "depth": max(forest.hierarchy.depths),
        "features": forest.feature_names or forest.n_features_in_,
        "trees": len(forest.roots),
        "kernel_share": None if kernel is None else kernel.share,
        "keeps_training_rows": kernel is not None,
        "one_path_a_row": bool(forest.path_ends_),
        "wanted_precision": forest.precision,
        "guessing_by_frequency": guessing and _headlines(guessing),
    }, training.get("held_out")


def evaluate(
    forest: HMLCForest, paths: list[Path], columns: Columns, leaves: bool, report: Path | None
) -> dict[str, Any]:
    data = read_files(_files(paths), forest, columns)
    rows = _labelled_rows(data, paths)
    truth, scores = _take(data.Y, rows), _scores(forest, data.X, rows)
    return _figures(forest, truth, scores, leaves, report, f"Evaluation on {_names(paths)}")


def _say_what_was_read(data: TableData, rows: Tensor) -> dict[str, Any]:
    """Give notice of what a forest is about to learn from, and return the same as JSON values."""
    names, hierarchy, origins = data.feature_names, data.hierarchy, data.roles_["labels"]
    nominal = [name for name, values in zip(names, data.categories, strict=True) if values is not None]
    depth, bare = max(hierarchy.depths), int((data.labelled & ~data.Y.any(1)).sum())
    notice(f"Read {len(rows):,} rows, labelled by {first_few(list(map(repr, origins)))}")
    notice(f"{len(hierarchy):,} labels{f' in {depth} levels' * (depth > 1)}: {first_few(hierarchy.names)}")
    notice(f"{len(names):,} feature{'s' * (len(names) > 1)}: {first_few(names)}")
    for title, listed in (
        ("Categories", nominal),
        ("Dates", list(data.roles_["dates"])),
        ("Columns left out", [f"{name} ({why})" for name, why in data.unused.items()]),
    ):
        if listed:
            notice(f"{title}: {first_few(listed)}")
    if bare:
        notice(f"Rows that have none of the labels: {bare:,} (write ? where they are unknown)")
    return {
        "rows": len(rows),
        "labels": list(hierarchy.names),
        "labels_from": origins,
        "depth": depth,
        "features": list(names),
        "categorical": nominal,
        "dates": list(data.roles_["dates"]),
        "id": data.key,
        "unused": list(data.unused),
        "untagged": len(data.labelled) - len(rows),
    }


def _figures(
    forest: HMLCForest, truth: Tensor, scores: Tensor, leaves: bool, folder: Path | None, title: str
) -> dict[str, Any]:
    """Return the figures of `evaluate`, and write their report if there is a folder."""
    hierarchy = forest.hierarchy
    predicted = forest._decide(scores)
    result = evaluation.evaluate(
        truth, scores, hierarchy, predicted, metrics.scored_labels(hierarchy, leaves)
    )
    if folder is not None and ranks.rank() == 0:
        report = Report(title)
        evaluation.add_sections(report, result, truth, scores, hierarchy)
        report.heading("Features")
        report.paragraph("Those whose splits remove the largest share of the variance (Genie3).")
        report.table(["feature", "share"], list(forest.by_column().items())[:20])
        report.save(folder)
    return result


def _guessing(forest: HMLCForest, truth: Tensor) -> dict[str, Any]:
    """Return the figures of giving every row the labels' frequencies as its scores."""
    scores = truth.float().mean(0).repeat(len(truth), 1)
    predicted = decide(scores[:1], forest.hierarchy, choose_thresholds(truth, scores))
    if forest.path_ends_:
        predicted = single_path(scores[:1], forest.hierarchy)
    return evaluation.evaluate(truth, scores, forest.hierarchy, predicted.repeat(len(truth), 1))


def _some(rows: Tensor, most: int) -> Tensor:
    """Return the rows, or so many of them at random."""
    return rows if len(rows) <= most else rows[draws.shuffle(0, len(rows), rows.device)[: max(most, 1)]]


def _summary(figures: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in figures.items() if not isinstance(value, list)}


def _headlines(figures: dict[str, Any]) -> str:
    return ", ".join(
        f"{title} {figures[key]:.3f}" for key, title in _HEADLINES.items() if figures[key] is not None
    )


def _files(paths: list[Path]) -> list[Path]:
    """Return the files, with a folder's ARFF files in its place, or failing those its other tables."""
    files = []
    for path in paths:
        inside = sorted(path.glob("[!.]*")) if path.is_dir() else []
        tables = [own for own in inside if own.suffix.lower() in TABLE_SUFFIXES]
        found = list(filter(is_arff, inside)) or tables if path.is_dir() else [path]
        if not found or is_image_name(path.name):
            raise ValueError(f"{path}: this model was trained on features, and needs a table or ARFF file")
        files += found
    return files


def _names(paths: list[Path]) -> str:
    return ", ".join(path.name for path in paths)


def _labelled_rows(data: TableData, paths: list[Path]) -> Tensor:
    rows, total = data.labelled.nonzero()[:, 0], len(data.labelled)
    if not len(rows):
        raise ValueError(f"{paths[0]}: there is no row with labels; name their column with --labels")
    if len(rows) < total and ranks.rank() == 0:
        message = f"left out {total - len(rows):,} of {total:,} rows, whose labels are missing"
        warnings.warn(message, stacklevel=1)
    return rows


def _scores(forest: HMLCForest, X: Tensor, rows: Tensor) -> Tensor:
    forest.to(device_for(len(rows), "rows to score"))
    return ranks.gather_rows(forest(_coded(_take(X, _share(rows)))))


def _coded(X: Tensor) -> Tensor | Matrix:
    """Return X in a form that is known to hold the forest's own codes."""
    return Matrix.dense(X) if X.layout == torch.strided else X


def _share(rows: Tensor) -> Tensor:
    share = ranks.share(len(rows))
    return rows[share.start : share.stop]


def _take(matrix: Tensor, rows: Tensor) -> Tensor:
    if len(rows) == matrix.shape[0]:
        return matrix
    return (matrix if matrix.layout == torch.strided else matrix.to_sparse_coo()).index_select(0, rows)
