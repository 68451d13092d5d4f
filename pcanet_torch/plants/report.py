"""The report of an evaluation: results by species, confusions, filters and one image's way through."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._io.files import PathLike
from .._io.images import image_name
from .._io.report import Report
from ..pcanet.features import THRESHOLD
from ..pcanet.network import PCANet
from .evaluation import Evaluation, figures_table, inverse_ranks
from .recipes import CHANNELS, View

_CONFUSIONS = 8
_EXAMPLES = 3


def write_report(result: Evaluation, folder: PathLike, top: int = 5) -> Path:
    """Write the report as `index.html` in `folder`, and return its path."""
    model = result.model
    report = Report("Plant identification")
    report.paragraph(
        f"The {model.recipe.name} recipe, trained on {len(model.species_):,} species. The image and "
        "observation scores are LifeCLEF's mean inverse ranks: 1 if the true species always comes first."
    )
    report.table(*figures_table(result.summary(top)))
    by_species = defaultdict(list)
    for row, (photo, column) in enumerate(zip(result.photos, result.truth.tolist(), strict=True)):
        by_species[model.species_[column] if column >= 0 else photo.species].append(row)
    answers = [model.species_[column] for column in result.scores.argmax(1).tolist()]
    _confusions(report, result, by_species, answers)
    _species(report, result, by_species, answers)
    _networks(report, result)
    return report.save(folder)


def _confusions(
    report: Report, result: Evaluation, by_species: dict[str, list[int]], answers: list[str]
) -> None:
    report.heading("Commonest confusions")
    pairs = Counter(
        (name, answers[r]) for name, rows in by_species.items() for r in rows if answers[r] != name
    )
    if not pairs:
        report.paragraph("Every image was identified correctly.")

    def example(row: int, label: str) -> tuple[Any, str]:
        image = result.photos[row].image
        return image, f"{label}\n{Path(image_name(image, row)).name}"

    for (name, answer), count in pairs.most_common(_CONFUSIONS):
        report.paragraph(f"{name} taken for {answer}: {count} of {len(by_species[name])}")
        wrong = [row for row in by_species[name] if answers[row] == answer][:_EXAMPLES]
        pictures = [
            example(row, f"{name}, given {result.scores[row].max():.0%} as {answer}") for row in wrong
        ]
        organ = result.photos[wrong[0]].organ
        rivals = sorted(by_species.get(answer, []), key=lambda row: result.photos[row].organ != organ)
        pictures += [example(row, f"For comparison: {answer}") for row in rivals[:2]]
        report.thumbnails(pictures)


def _species(
    report: Report, result: Evaluation, by_species: dict[str, list[int]], answers: list[str]
) -> None:
    report.heading("Species, weakest first")
    inverse, given = inverse_ranks(result.scores, result.truth), Counter(answers)
    table = []
    for name, rows in by_species.items():
        mistakes = Counter(answers[row] for row in rows if answers[row] != name)
        right = len(rows) - mistakes.total()
        precision = right / given[name] if given[name] else None
        rival = ", ".join(answer for answer, _ in mistakes.most_common(2))
        table.append((name, len(rows), right / len(rows), precision, float(inverse[rows].mean()), rival))
    header = ["species", "images", "top-1", "precision", "inverse rank", "taken for"]
    report.table(header, sorted(table, key=lambda line: (line[2], line[4], line[0])))


def _networks(report: Report, result: Evaluation) -> None:
    model = result.model
    for index, organ in enumerate(model.organs_):
        photo = next((photo for photo in result.photos if photo.organ == organ), result.photos[0])
        picture = torch.from_numpy(model.recipe.picture(photo.image, model.upright))[None].to(model.device)
        parts = picture.split(model.recipe.picture_bytes, 1)
        for net, view, pixels in zip(model.models[index].nets, model.recipe.views, parts, strict=True):
            report.heading(f"{organ or 'The'} network at {view.size}×{view.size}, {view.colors}")
            _filters(report, net, view)
            if index == 0:
                _stages(report, net, view, view.images(pixels), photo.species)


def _filters(report: Report, net: PCANet, view: View) -> None:
    rows = f" Three rows are {', '.join(CHANNELS[view.colors])}." if view.shape[0] > 1 else ""
    with report.figure(f"Filter banks, leading filter first.{rows}", (9, 1 + view.shape[0] / 3)) as figure:
        for depth, (axes, stage) in enumerate(
            zip(figure.subplots(1, len(net.stages)), net.stages, strict=True)
        ):
            bank = stage.bank().transpose(1, 2).flatten(0, 1)
            _show(axes, bank / bank.abs().amax((0, 2, 3), keepdim=True), f"Stage {depth + 1}")


def _stages(report: Report, net: PCANet, view: View, image: Tensor, species: str) -> None:
    """Follow the last group, which is the luminance where the channels have a network each."""
    first = net.stages[0](image)
    maps = first.unflatten(1, (net.groups, -1))[0, -1]
    responses = net.stages[1](first).unflatten(1, (net.groups, len(maps), -1))[0, -1]
    bits = responses > THRESHOLD * image.unflatten(1, (net.groups, -1))[0, -1].abs().max()
    codes = (bits * 2 ** torch.arange(bits.shape[1], device=bits.device)[:, None, None]).sum(1)
    counts = net.counts(image).view(net.groups, len(maps), -1, 2 ** bits.shape[1])[-1, 0].sum(0)
    followed = ", following its luminance" if net.groups > 1 else ""
    with report.figure(f"An image of {species} on its way through{followed}.", (9, 8.5)) as figure:
        panels = figure.subplots(6, 1, height_ratios=[1.4, 1, 1, 1, 1, 0.8])
        _show(panels[0], _stretched(image), f"Input: {', '.join(CHANNELS[view.colors])}", "gray", 0)
        _show(panels[1], _signed(maps)[None], "Stage 1: a map per filter")
        _show(panels[2], _signed(responses[0])[None], "Stage 2, on the first map")
        _show(panels[3], bits[:1].float(), "Their signs: one bit each", "gray", 0)
        _show(panels[4], _stretched(codes[None].float()), "The bits as one code, for every map", "viridis", 0)
        panels[5].bar(range(len(counts)), counts.tolist(), width=1, log=True)
        panels[5].set(title="The first map's codes, counted over all blocks", xlim=(-1, len(counts)))


def _signed(maps: Tensor) -> Tensor:
    return (maps / (3 * maps.std((1, 2), keepdim=True) + 1e-12)).clamp(-1, 1)


def _stretched(tiles: Tensor) -> Tensor:
    tiles = tiles - tiles.amin((2, 3), keepdim=True)
    return tiles / (tiles.amax((2, 3), keepdim=True) + 1e-12)


def _show(axes: Any, tiles: Tensor, title: str, colors: str = "RdBu_r", low: float = -1) -> None:
    """Draw `(rows, columns, H, W)` tiles with gaps between them."""
    gap = 1 + tiles.shape[-1] // 25
    sheet = pad(tiles, (0, gap, 0, gap), value=torch.nan).transpose(1, 2).flatten(2).flatten(0, 1)
    axes.imshow(sheet[:-gap, :-gap].cpu().numpy(), cmap=colors, vmin=low, vmax=1, interpolation="nearest")
    axes.set_title(title)
    axes.set_axis_off()
