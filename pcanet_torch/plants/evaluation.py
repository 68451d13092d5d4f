"""Top-k accuracy and LifeCLEF's two inverse rank scores."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._io.tables import suggestion
from .fusion import FUSIONS, group_means, number
from .identifier import PlantIdentifier
from .inputs import labelled_photos
from .photos import Photo, name_key
from .pictures import readable_rows


@dataclass
class Evaluation:
    """A model's `(photos, species)` scores, and each photo's true column: -1 for a species that it lacks."""

    model: PlantIdentifier
    photos: list[Photo]
    scores: Tensor
    truth: Tensor

    def summary(self, top: int = 5) -> dict[str, Any]:
        """Return the figures of all photos, and under "organs" those of each organ's photos alone."""
        organs = sorted({photo.organ for photo in self.photos} - {""})
        rows = {organ: [n for n, photo in enumerate(self.photos) if photo.organ == organ] for organ in organs}
        return self._figures(list(range(len(self.photos))), top) | {
            "organs": {organ: self._figures(rows[organ], top) for organ in organs},
            "unseen_species": self.unseen_species(),
        }

    def unseen_species(self) -> list[str]:
        columns = self.truth.tolist()
        return sorted(
            {photo.species for photo, column in zip(self.photos, columns, strict=True) if column < 0}
        )

    def _figures(self, rows: list[int], top: int) -> dict[str, Any]:
        scores, truth = self.scores[rows], self.truth[rows]
        plants = [self.photos[row].observation or row for row in rows]
        # One photo stands for each observation; all of them have its species.
        last = list({plant: position for position, plant in enumerate(plants)}.values())
        authors = [name_key(self.photos[rows[position]].author) for position in last]
        inverse = inverse_ranks(scores, truth)
        figures = {
            "images": len(rows),
            "observations": len(last),
            "top1": float((inverse == 1).double().mean()),
            f"top{top}": float((inverse > 1 / (top + 0.5)).double().mean()),
            "image_score": _by_author(group_means(inverse, number(plants)), authors),
        }
        for fusion in FUSIONS:
            fused = inverse_ranks(self.model.fuse(scores, plants, fusion), truth[last])
            figures[f"observation_score_{fusion}"] = _by_author(fused, authors)
        return figures


def evaluate(
    model: PlantIdentifier, data: Any, species: Iterable[Any] | None = None, *, skip_unreadable: bool = False
) -> Evaluation:
    """Score labelled photos, given as to `fit`. A species that training never saw counts as wrong."""
    photos = labelled_photos(data, species)
    scores, failures = model.scores(photos)
    rows = readable_rows(len(photos), failures, skip_unreadable)
    photos = [photos[row] for row in rows]
    # A photo that has only a ClassId carries it as its species.
    columns = {
        name_key(name): n for names in (model.class_ids_, model.species_) for n, name in enumerate(names)
    }
    truth = [columns.get(name_key(photo.species), -1) for photo in photos]
    result = Evaluation(model, photos, scores.cpu()[rows], torch.tensor(truth))
    if unseen := result.unseen_species():
        names = ", ".join(f"{name!r}{suggestion(name, model.species_)}" for name in unseen[:5])
        warnings.warn(
            f"{truth.count(-1)} of {len(truth)} images count as wrong because training never saw their "
            f"species: {names}{f' and {len(unseen) - 5} more' if len(unseen) > 5 else ''}",
            stacklevel=2,
        )
    return result


def inverse_ranks(scores: Tensor, truth: Tensor) -> Tensor:
    """Return 1/rank of each row's true column, and 0 where it is -1 or has no score."""
    order = scores.argsort(dim=1, descending=True, stable=True)
    found = (order == truth[:, None]) & (scores.gather(1, order) > 0)
    return found.any(1) / (found.byte().argmax(1) + 1).double()


def figures_table(summary: dict[str, Any]) -> tuple[list[str], list[list[Any]]]:
    """Return a summary as a header and rows: one for each organ, then one for all photos."""
    names = [name for name, value in summary.items() if isinstance(value, int | float)]
    groups = [*summary["organs"].items(), ("all", summary)]
    header = ["organ", *(name.replace("_", " ").replace("top", "top-") for name in names)]
    return header, [[organ, *(figures[name] for name in names)] for organ, figures in groups]


def _by_author(per_observation: Tensor, authors: Sequence[str]) -> float:
    return float(group_means(per_observation, number(authors)).mean())
