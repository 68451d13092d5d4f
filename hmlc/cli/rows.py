"""What the commands do with tables of features and forests. Each rank works on its share of the rows."""

import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pcanet_torch._core import ranks
from pcanet_torch._core.progress import first_few, notice
from pcanet_torch._io.images import is_image_name
from pcanet_torch._io.report import Report
from pcanet_torch._io.tables import TABLE_SUFFIXES

from .. import metrics
from ..data.formats import is_arff
from ..data.reader import TableData, read_files
from ..data.roles import Options
from ..decisions import decide
from ..forest import HMLCForest
from ..forest.csr import Matrix
from ..metrics import evaluation
from .listing import Answers, listable
from .options import Choice, Columns, Training


def train(
    paths: list[Path], columns: Columns, training: Training, held_out: bool
) -> tuple[HMLCForest, dict[str, Any]]:
    """Return a fitted forest, and what `--json` prints. Figures are worked out if `held_out` or reported."""
    data = read_files(paths, None, _options(columns), training.hierarchy)
    rows = _labelled_rows(data, paths)
    if not data.Y.any():
        raise ValueError(f"{paths[0]}: no row has a label, so there is nothing to learn")
    result: dict[str, Any] = {"read": _say_what_was_read(data, rows)}
    held_out = held_out or training.report is not None
    preset = "paper" if training.recipe == "paper" else "accurate"
    forest = HMLCForest.preset(preset, data.hierarchy, oob=held_out, **training.settings).to(training.device)
    own = _share(rows)
    forest.fit(
        _take(data.X, own),
        _take(data.Y, own),
        sample_weight=None if data.sample_weight is None else data.sample_weight[own],
        groups=None if data.groups is None else data.groups[own],
        feature_names=data.feature_names,
        categories=data.categories,
        times=data.times,
    )
    forest.roles_ = data.roles_
    if forest.oob_scores_ is not None:
        forest.oob, seen = False, ~forest.oob_scores_[:, 0].isnan()
        truth, title = data.Y[rows[seen.cpu()]], f"Out-of-bag figures on {_names(paths)}"
        scores = forest.oob_scores_[seen]
        result["held_out"] = _figures(forest, truth, scores, False, training.report, title)
    return forest, result


def predict(forest: HMLCForest, paths: list[Path], columns: Columns, choice: Choice) -> Answers:
    data = read_files(_files(paths), forest, _options(columns), with_labels=False)
    scores = _scores(forest, data.X, torch.arange(data.X.shape[0]))
    among = listable(forest.hierarchy, choice.leaves).to(scores.device)
    threshold = forest.thresholds_ if choice.threshold is None else choice.threshold
    listed = decide(scores, forest.hierarchy, threshold, choice.top, forest.rules, among) & among
    names = range(1, len(scores) + 1) if data.key is None else data.texts[data.key]
    return Answers("row", names, scores, listed, forest.hierarchy, {})


def evaluate(
    forest: HMLCForest, paths: list[Path], columns: Columns, leaves: bool, report: Path | None
) -> dict[str, Any]:
    data = read_files(_files(paths), forest, _options(columns))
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
    notice(f"{len(names):,} features: {first_few(names)}")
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
    predicted = decide(scores, hierarchy, forest.thresholds_, rules=forest.rules)
    result = evaluation.evaluate(
        truth, scores, hierarchy, predicted, metrics.scored_labels(hierarchy, leaves)
    )
    if folder is not None and ranks.rank() == 0:
        report = Report(title)
        evaluation.add_sections(report, result, truth, scores, hierarchy)
        importances, columns = forest.feature_importances_.topk(min(20, forest.n_features_in_))
        report.heading("Features")
        report.paragraph("Those whose splits remove the largest share of the variance (Genie3).")
        names = [(forest.feature_names or ())[column] for column in columns.tolist()]
        report.table(["feature", "share"], zip(names, importances.tolist(), strict=True))
        report.save(folder)
    return result


def _options(columns: Columns) -> Options:
    return Options(**{name: getattr(columns, name) for name in Options._fields})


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
    own = _take(X, _share(rows))
    # As a Matrix, it is known to hold the forest's own codes.
    return ranks.gather_rows(forest(Matrix.dense(own) if own.layout == torch.strided else own))


def _share(rows: Tensor) -> Tensor:
    share = ranks.share(len(rows))
    return rows[share.start : share.stop]


def _take(matrix: Tensor, rows: Tensor) -> Tensor:
    if len(rows) == matrix.shape[0]:
        return matrix
    return (matrix if matrix.layout == torch.strided else matrix.to_sparse_coo()).index_select(0, rows)
