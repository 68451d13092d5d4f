"""The illustrated report on an evaluation, or on the answers that were held out in training."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from .._io.files import PathLike
from .._io.images import ImageSource, image_name
from .._io.report import Report
from .evaluation import ONE_PLANT_EACH, Evaluation, figures_table, inverse_ranks
from .folds import plants_of, rows_by
from .identifier import PlantIdentifier
from .network_figures import draw_filters, draw_stages
from .organ import OrganModel
from .photos import Photo, organ_key
from .pictures import Pictures

_CONFUSIONS = 12
_EXAMPLES = 3  # of each confusion, and of each plant among the suspects
_CONFIDENCES = 0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99
_SUSPECTS = 50
_PICTURED = 10  # suspects and groups of copies
_THUMBNAIL = 140
_MEMBERS = {"counts": "PCANet", "shape": "leaf shape", "backbone": "backbone", "kernel": "kernel ridge"}


def write_report(
    result: Evaluation, folder: PathLike, top: int = 5, training: Sequence[Photo] | None = None
) -> Path:
    """Write the report as `index.html` in `folder`, and return its path.

    For held-out answers, `training` is all the photos that `fit` was given.
    """
    model, report = result.model, Report("Plant identification")
    backbone = f" with {model.backbone.name}" if model.backbone else ""
    report.paragraph(
        f"The {model.recipe.name} recipe{backbone}, trained on {len(model.species_):,} species. The image "
        "and observation scores are LifeCLEF's mean inverse ranks: 1 if the true species always comes first."
    )
    if training and model.held_out_ and model.held_out_.single:
        report.paragraph(f"{ONE_PLANT_EACH}.")
    elif training:
        report.paragraph(
            "Each answer is from a fit that had seen neither the photo's plant nor a copy of it."
        )
    elif result.training_images:
        report.paragraph(f"Training saw {result.training_images:,} of these images: new ones will do worse.")
    report.table(*figures_table(result.summary(top)))
    truth = [
        model.species_[n] if n >= 0 else p.species
        for p, n in zip(result.photos, result.truth.tolist(), strict=True)
    ]
    answers = [model.species_[column] for column in result.scores.argmax(1).tolist()]
    _reliability(report, result)
    _suspects(report, result, answers)
    if training and model.held_out_:
        _copies(report, training, model.held_out_.copies)
    _confusions(report, result, truth, answers)
    _species(report, result, truth, answers)
    _models(report, result)
    return report.save(folder)


def _reliability(report: Report, result: Evaluation) -> None:
    report.heading("Reliability: how far a score can be trusted")
    best, columns = result.scores.double().max(1)
    right = (columns == result.truth).double()
    rows = []
    for confidence in _CONFIDENCES:
        sure = best >= confidence
        counts = int(sure.sum()), int(right[sure].sum())
        rows.append((f"{confidence:g}", *counts, float(sure.double().mean()), float(right[sure].mean())))
    report.table(["confidence", "answered with a species", "rightly", "share answered", "share right"], rows)
    tenth = (10 * best).long().clamp(max=9)
    sizes = tenth.bincount()
    means, shares = (tenth.bincount(each)[sizes > 0] / sizes[sizes > 0] for each in (best, right))
    caption = (
        "Photos in ten groups by their top score. On the dotted line, a score is the share that is right."
    )
    with report.figure(caption, (9, 3.4)) as figure:
        reliability, spread = figure.subplots(1, 2)
        reliability.plot([0, 1], [0, 1], ":", color="grey")
        errors = (shares * (1 - shares) / sizes[sizes > 0]).sqrt()
        reliability.errorbar(means.numpy(), shares.numpy(), errors.numpy(), fmt="o-", capsize=3)
        reliability.set(xlabel="top score", ylabel="share right")
        groups = [best[right == 1].numpy(), best[right == 0].numpy()]
        spread.hist(groups, 10, (0, 1), stacked=True, label=["right", "wrong"], rwidth=0.9)
        spread.set(xlabel="top score", ylabel="photos")
        spread.legend()


def _suspects(report: Report, result: Evaluation, answers: list[str]) -> None:
    own = result.scores.gather(1, result.truth.clamp(min=0)[:, None])[:, 0]
    best = result.scores.amax(1)
    doubt = ((best - own) * (result.truth >= 0)).sort(descending=True, stable=True)
    doubted, plants = doubt.indices[doubt.values > 0].tolist(), plants_of(result.photos)
    firsts = sorted(n for some in rows_by(plants[row] for row in doubted).values() for n in some[:_EXAMPLES])
    rows = [doubted[n] for n in firsts[:_SUSPECTS]]
    report.heading("Likely wrong labels")
    if not rows:
        report.paragraph("No answer contradicts its label.")
        return
    report.paragraph("The answers that contradict their labels most surely, up to three of each plant.")
    table = [
        (image_name(photo.image, row), photo.species, float(own[row]), answers[row], float(best[row]))
        for row, photo in ((row, result.photos[row]) for row in rows)
    ]
    report.table(["image", "label", "its score", "answer", "its score"], table)
    shown = [(result.photos[row], f"{result.photos[row].species}, or {answers[row]}?", row) for row in rows]
    report.thumbnails([_captioned(*each) for each in shown[:_PICTURED]], _THUMBNAIL)


def _copies(report: Report, photos: Sequence[Photo], copies: list[list[int]]) -> None:
    report.heading("Copies and near-copies")
    if not copies:
        report.paragraph("None were found.")
        return
    report.paragraph("These are copies, or too alike to tell. Those of one species are held out together.")
    copies = sorted(copies, key=lambda rows: -len({photos[row].species for row in rows}))
    table = [
        (number, image_name(photos[row].image, row), photos[row].species)
        for number, rows in enumerate(copies, 1)
        for row in rows
    ]
    report.table(["group", "image", "species"], table)
    shown = [
        (photos[row], f"Group {n}", row) for n, rows in enumerate(copies[:_PICTURED], 1) for row in rows[:2]
    ]
    report.thumbnails([_captioned(*each) for each in shown], _THUMBNAIL)


def _confusions(report: Report, result: Evaluation, truth: list[str], answers: list[str]) -> None:
    report.heading("Commonest confusions")
    by_species, by_pair = rows_by(truth), rows_by(zip(truth, answers, strict=True))
    pairs = Counter({pair: len(rows) for pair, rows in by_pair.items() if pair[0] != pair[1]})
    if not pairs:
        report.paragraph("Every image was identified correctly.")
    for (name, answer), count in pairs.most_common(_CONFUSIONS):
        report.paragraph(f"{name} taken for {answer}: {count} of {len(by_species[name])}")
        wrong, shown = by_pair[name, answer], list[tuple[ImageSource, str]]()
        for row in wrong[:: max(1, count // _EXAMPLES)][:_EXAMPLES]:
            photo = result.photos[row]
            crop = max(_look(result.model, photo)[1].views, key=lambda view: view.shape[1:])[0].expand(
                3, -1, -1
            )
            shown.append(_captioned(photo, f"Given {result.scores[row].max():.0%} as {answer}", row))
            shown.append(
                (Image.fromarray(crop.permute(1, 2, 0).cpu().numpy()), "The crop that the model saw")
            )
        organ = result.photos[wrong[0]].organ
        rivals = sorted(by_species.get(answer, []), key=lambda row: result.photos[row].organ != organ)
        shown += [_captioned(result.photos[row], f"For comparison: {answer}", row) for row in rivals[:1]]
        report.thumbnails(shown, _THUMBNAIL - 12)


def _species(report: Report, result: Evaluation, truth: list[str], answers: list[str]) -> None:
    report.heading("Species, weakest first")
    inverse, given = inverse_ranks(result.scores, result.truth), Counter(answers)
    table = []
    for name, rows in rows_by(truth).items():
        mistakes = Counter(answers[row] for row in rows if answers[row] != name)
        right = len(rows) - mistakes.total()
        precision = right / given[name] if given[name] else None
        rival = ", ".join(answer for answer, _ in mistakes.most_common(2))
        table.append((name, len(rows), right / len(rows), precision, float(inverse[rows].mean()), rival))
    header = ["species", "images", "top-1", "precision", "inverse rank", "taken for"]
    report.table(header, sorted(table, key=lambda line: (line[2], line[4], line[0])))
    if untested := sorted(set(result.model.species_) - set(truth)):
        report.paragraph(f"Not tested: {', '.join(untested)}.")


def _models(report: Report, result: Evaluation) -> None:
    model = result.model
    report.heading("How much each member counts")
    table = [
        (organ or "all", _MEMBERS[name], weights[1] if each.lifts else None, weights[0])
        for organ, each in zip(model.organs_, model.models, strict=False)
        for name, weights in each.blend.items()
    ]
    report.table(["organ", "member", "with a lifted leaf", "otherwise"], table)
    for index, organ in enumerate(model.organs_):
        photo = next((photo for photo in result.photos if photo.organ == organ), result.photos[0])
        organ_model, pictures = _look(model, photo._replace(organ=organ))
        for net, view, pixels in zip(organ_model.nets, model.recipe.views, pictures.views, strict=True):
            report.heading(f"{organ or 'The'} network at {view.size}×{view.size}, {view.colors}")
            draw_filters(report, net, view)
            if index == 0:
                draw_stages(report, net, view, view.images(pixels), photo.species)


def _look(model: PlantIdentifier, photo: Photo) -> tuple[OrganModel, Pictures]:
    """Return the model of a photo's organ, or else the first, and the photo as that model sees it."""
    keys = [organ_key(organ) for organ in model.organs_]
    organ_model = model.models[keys.index(key) if (key := organ_key(photo.organ)) in keys else 0]
    maker = model._maker(organ_model.lifts, with_backbone=False)
    [(_, pixels)] = maker.read([photo.image], [0], "Drawing the report", [], model.device)
    return organ_model, maker.split(pixels)


def _captioned(photo: Photo, label: str, row: int) -> tuple[ImageSource, str]:
    return photo.image, f"{label}\n{Path(image_name(photo.image, row)).name}"
