"""What the `hmlc` command does. Under torchrun every rank runs this, and rank 0 prints and writes."""

import json
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

import hmlc
from pcanet_torch import ranks
from pcanet_torch.files import check_writable
from pcanet_torch.images import is_image_name, list_images
from pcanet_torch.progress import notice
from pcanet_torch.report import Report
from pcanet_torch.tables import TABLE_SUFFIXES, read_table, read_text

from . import evaluation, listing, metrics
from .decisions import LabelRules, decide
from .forest.model import HMLCForest
from .hierarchy import Hierarchy

_DIGITS_BY_SHAPE = {
    "looped": {"one loop": ["0", "6", "9"], "two loops": ["8"]},
    "open": {"curved": ["2", "3", "5"], "straight": ["1", "4", "7"]},
}


class PhotoOptions(NamedTuple):
    descriptors: str | None
    cache: Path | None
    no_cache: bool
    skip_unreadable: bool


def demo(device: torch.device) -> None:
    from sklearn.datasets import load_digits

    digits, hierarchy = load_digits(), Hierarchy.from_nested(_DIGITS_BY_SHAPE)
    X, Y = torch.from_numpy(digits.data), hierarchy.encode(list(map(str, digits.target)))
    held_out = torch.arange(len(X)) % 4 == 0
    notice(f"Training on {int((~held_out).sum()):,} digits. The first run also compiles the kernels.")
    with ranks.alone():
        forest = HMLCForest.preset("accurate", hierarchy).to(device).fit(X[~held_out], Y[~held_out])
    scores, predicted = forest(X[held_out]), forest.predict(X[held_out])
    if ranks.rank() == 0:
        names = [f"a {digit}" for digit in digits.target[held_out.numpy()][:3]]
        listing.print_labels(
            listing.Answers("image", names, scores[:3], hierarchy, {}), predicted[:3], "table"
        )
        print()
        listing.print_figures(evaluation.evaluate(Y[held_out], scores, hierarchy, predicted), as_json=False)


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
    _check_output(output, [*paths, hierarchy_path, rules_path])
    hierarchy = None if hierarchy_path is None else Hierarchy.read(hierarchy_path)
    settings: dict[str, Any] = {"random_state": seed}
    if trees is not None:
        settings["n_estimators"] = trees
    if rules_path is not None:
        settings["rules"] = _read_rules(rules_path)
    if len(kinds := set(map(_is_arff, paths))) > 1:
        raise ValueError("DATA mixes ARFF files with others: give ARFF files, or CSV files of photos")
    if kinds == {False}:
        model = _train_annotator(paths, output, hierarchy, recipe, settings, photo_options, device)
    elif any(photo_options):
        raise ValueError("--descriptors, --cache, --no-cache and --skip-unreadable are for photos, not ARFF")
    else:
        model = _train_forest(paths, hierarchy, recipe, settings, device)
    if ranks.rank() == 0:
        model.save(output)
        megabytes, seconds = output.stat().st_size / 1e6, time.perf_counter() - started
        notice(f"Saved {output} ({megabytes:.1f} MB) after {seconds:.1f} s")


def predict(
    model_path: Path,
    paths: list[Path],
    top: int | None,
    threshold: float | None,
    leaves: bool,
    style: str,
    scores_path: Path | None,
    device: torch.device,
) -> None:
    if scores_path is not None:
        _check_output(scores_path, [model_path, *paths])
        if _is_arff(scores_path) or is_image_name(scores_path.name):
            raise ValueError(f"--scores {scores_path}: this names the CSV file to write, not data to read")
    model = _load(model_path, device)
    answers = (_answer_rows if isinstance(model, HMLCForest) else _answer_photos)(model, paths)
    if ranks.rank() != 0:
        return
    if scores_path is not None:
        listing.write_scores(answers, scores_path)
    listing.print_labels(answers, _listed_labels(model, answers.scores, threshold, top, leaves), style)
    if answers.failures:
        summary = f"{len(answers.failures)} of {len(answers.names)} photos could not be read:"
        raise ValueError("\n".join([summary, *answers.failures.values()]))


def evaluate(
    model_path: Path,
    paths: list[Path],
    leaves: bool,
    as_json: bool,
    folder: Path | None,
    device: torch.device,
) -> None:
    if folder is not None and ranks.rank() == 0:
        folder.mkdir(parents=True, exist_ok=True)
        check_writable(folder / "index.html")
    model = _load(model_path, device)
    if isinstance(model, HMLCForest):
        result = _evaluate_forest(model, paths, leaves, folder)
    else:
        from .annotation import evaluate_photos, read_photos

        _refuse_arff(paths)
        result = evaluate_photos(model, read_photos(paths, model.hierarchy), leaves=leaves, report=folder)
    if ranks.rank() == 0:
        listing.print_figures(result, as_json)
        if folder is not None:
            notice(f"Wrote {folder / 'index.html'}")


def _train_forest(
    paths: list[Path],
    hierarchy: Hierarchy | None,
    recipe: str,
    settings: dict[str, Any],
    device: torch.device,
) -> Any:
    data = hmlc.read_arff(paths, hierarchy=hierarchy)
    rows = _labelled_rows(data.labelled, paths)
    if not data.Y.any():
        raise ValueError(f"{paths[0]}: no row has a label, so there is nothing to learn")
    notice(f"Training on {len(rows):,} rows of {data.X.shape[1]:,} features, {len(data.hierarchy):,} labels")
    rows = _own(rows)
    forest = HMLCForest.preset("paper" if recipe == "paper" else "accurate", data.hierarchy, **settings)
    return forest.to(device).fit(
        _take(data.X, rows),
        _take(data.Y, rows),
        sample_weight=None if data.sample_weight is None else data.sample_weight[rows],
        feature_names=data.feature_names,
        categories=data.categories,
    )


def _train_annotator(
    paths: list[Path],
    output: Path,
    hierarchy: Hierarchy | None,
    recipe: str,
    settings: dict[str, Any],
    options: PhotoOptions,
    device: torch.device,
) -> Any:
    from .annotation import ImageAnnotator, default_cache, read_photos

    photos = read_photos(paths, hierarchy)
    _check_output(output, photos.paths)
    if options.descriptors is not None:
        settings["descriptors"] = [name.strip() for name in options.descriptors.split(",")]
    cache = None if options.no_cache else options.cache or default_cache()
    annotator = ImageAnnotator.preset(recipe, photos.hierarchy, cache=cache, **settings).to(device)
    notice(f"Training on {len(photos.paths):,} photos, {len(photos.hierarchy):,} labels")
    return annotator.fit(photos.paths, photos.Y, skip_unreadable=options.skip_unreadable)


def _answer_rows(forest: HMLCForest, paths: list[Path]) -> listing.Answers:
    data = hmlc.read_arff(_arff_files(paths), like=forest, labels=False)
    rows = torch.arange(data.X.shape[0])
    names = range(1, len(rows) + 1) if data.key is None else data.texts[data.key]
    return listing.Answers("row", names, _score(forest, data.X, rows), forest.hierarchy, {})


def _answer_photos(annotator: Any, paths: list[Path]) -> listing.Answers:
    _refuse_arff(paths)
    photos: list[Any] = []
    for path in paths:
        if path.suffix.lower() in TABLE_SUFFIXES:
            table = read_table(path)
            column = table.column("image") or 0
            photos += [table.image_path(row, column) for row in table.rows]
        else:
            photos += list_images(path)
    scores, failures = annotator.score_readable(photos)
    return listing.Answers("image", list(map(str, photos)), scores, annotator.hierarchy, failures)


def _evaluate_forest(forest: HMLCForest, paths: list[Path], leaves: bool, folder: Path | None) -> Any:
    data = hmlc.read_arff(_arff_files(paths), like=forest)
    rows = _labelled_rows(data.labelled, paths)
    truth, scores, hierarchy = _take(data.Y, rows), _score(forest, data.X, rows), forest.hierarchy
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


def _load(path: Path, device: torch.device) -> Any:
    model = hmlc.load(path, device)
    if not isinstance(model, HMLCForest) and not isinstance(model, hmlc.ImageAnnotator):
        raise ValueError(
            f"{path} holds a {type(model).__name__}: this command needs a forest or an annotator"
        )
    if isinstance(model, HMLCForest):
        return model
    from .descriptors import ModuleDescriptor

    if not len(model.fusion.tags):
        raise ValueError(f"{path} holds an annotator that was never trained: make one with hmlc train")
    if any(isinstance(descriptor, ModuleDescriptor) for descriptor in model.descriptors.values()):
        raise ValueError(f"{path} needs a module of your own: in Python, call hmlc.load(path).attach(module)")
    return model


def _listed_labels(
    model: Any, scores: Tensor, threshold: float | None, top: int | None, leaves: bool
) -> Tensor:
    among = torch.ones(len(model.hierarchy), dtype=torch.bool, device=scores.device)
    if leaves:
        among &= metrics.scored_labels(model.hierarchy, leaves=True).to(scores.device)
    if isinstance(model, HMLCForest):
        cutoff = model.thresholds_ if threshold is None else threshold
        return decide(scores, model.hierarchy, cutoff, top, model.rules, among) & among
    if top is None:
        return model.decide(scores, threshold) & among
    among &= model.fusion.tags  # or the list would fill with broad groups, which outscore their members
    return decide(scores, model.hierarchy, top=top, rules=model.rules, among=among) & among


def _score(forest: HMLCForest, X: Tensor, rows: Tensor) -> Tensor:
    return ranks.gather_rows(forest(_take(X, _own(rows))))


def _own(rows: Tensor) -> Tensor:
    share = ranks.share(len(rows))
    return rows[share.start : share.stop]


def _take(matrix: Tensor, rows: Tensor) -> Tensor:
    if len(rows) == matrix.shape[0]:
        return matrix
    return (matrix if matrix.layout == torch.strided else matrix.to_sparse_coo()).index_select(0, rows)


def _labelled_rows(labelled: Tensor, paths: list[Path]) -> Tensor:
    rows = labelled.nonzero()[:, 0]
    if not len(rows):
        raise ValueError(f"{paths[0]}: there is no row with labels")
    if len(rows) < len(labelled) and ranks.rank() == 0:
        message = (
            f"left out {len(labelled) - len(rows):,} of {len(labelled):,} rows, whose labels are missing (?)"
        )
        warnings.warn(message, stacklevel=1)
    return rows


def _is_arff(path: Path) -> bool:
    return path.name.lower().endswith((".arff", ".arff.txt"))


def _arff_files(paths: list[Path]) -> list[Path]:
    files = []
    for path in paths:
        inside = sorted(p for p in path.glob("[!.]*") if _is_arff(p)) if path.is_dir() else [path]
        if not inside:
            raise ValueError(f"{path}: the folder holds no ARFF file, and this model was trained on ARFF")
        files += inside
    return files


def _refuse_arff(paths: list[Path]) -> None:
    for path in filter(_is_arff, paths):
        raise ValueError(f"{path}: this model annotates photos, and cannot read ARFF")


def _check_output(output: Path, inputs: Sequence[Path | None]) -> None:
    if ranks.rank() == 0:
        check_writable(output)
    if output.exists() and any(path and path.exists() and path.samefile(output) for path in inputs):
        raise ValueError(f"{output} is also an input, and would be overwritten: choose another name")


def _read_rules(path: Path) -> LabelRules:
    text = read_text(path)
    try:
        return LabelRules.from_dict(json.loads(text))
    except (ValueError, TypeError, AttributeError) as error:
        example = '{"exclusive": [["a", "b"]], "none_of": {"c": ["a", "b"]}}'
        raise ValueError(f"{path}: {error}; rules look like {example}") from None
