"""`hmlc evaluate`."""

import json
from pathlib import Path
from typing import Any

import torch

import hmlc
from pcanet_torch._core import ranks
from pcanet_torch._core.progress import notice
from pcanet_torch._io.report import Report, check_report_output
from pcanet_torch._io.terminal import print_table

from .. import metrics
from ..decisions import decide
from ..forest import HMLCForest
from ..metrics import evaluation
from .inputs import arff_files, labelled_rows, load_model, refuse_arff, score_rows, take_rows


def evaluate(
    model_path: Path,
    paths: list[Path],
    leaves: bool,
    as_json: bool,
    folder: Path | None,
    device: torch.device,
) -> None:
    if folder is not None and ranks.rank() == 0:
        check_report_output(folder)
    model = load_model(model_path, device)
    if isinstance(model, HMLCForest):
        result = _evaluate_forest(model, paths, leaves, folder)
    else:
        from ..annotation import evaluate_photos, read_photos

        refuse_arff(paths)
        result = evaluate_photos(model, read_photos(paths, model.hierarchy), leaves=leaves, report=folder)
    if ranks.rank() == 0:
        print_figures(result, as_json)
        if folder is not None:
            notice(f"Wrote {folder / 'index.html'}")


def print_figures(result: dict[str, Any], as_json: bool) -> None:
    """Print the result of an evaluation: all of it as JSON, or its summary as a table."""
    if as_json:
        print(json.dumps(result, indent=1))
        return
    titles = evaluation.TITLES
    figures = [(titles.get(key, key), value) for key, value in result.items() if not isinstance(value, list)]
    print_table(["measure", "value"], [(title, "-" if value is None else value) for title, value in figures])
    if descriptors := result.get("descriptors"):
        print()
        print_table(list(descriptors[0]), [list(descriptor.values()) for descriptor in descriptors])


def _evaluate_forest(forest: HMLCForest, paths: list[Path], leaves: bool, folder: Path | None) -> Any:
    data = hmlc.read_arff(arff_files(paths), like=forest)
    rows = labelled_rows(data.labelled, paths)
    truth, scores, hierarchy = take_rows(data.Y, rows), score_rows(forest, data.X, rows), forest.hierarchy
    among = metrics.scored_labels(hierarchy, leaves)
    predicted = decide(scores, hierarchy, forest.thresholds_, rules=forest.rules)
    result = evaluation.evaluate(truth, scores, hierarchy, predicted, among)
    if folder is not None and ranks.rank() == 0:
        report = Report(f"Evaluation on {', '.join(path.name for path in paths)}")
        evaluation.add_sections(report, result, truth, scores, hierarchy)
        importances, columns = forest.feature_importances_.topk(min(20, forest.n_features_in_))
        report.heading("Features")
        report.paragraph("Those whose splits remove the largest share of the variance (Genie3).")
        names = [data.feature_names[column] for column in columns.tolist()]
        report.table(["feature", "share"], zip(names, importances.tolist(), strict=True))
        report.save(folder)
    return result
