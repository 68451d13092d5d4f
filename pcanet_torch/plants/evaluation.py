"""Top-k accuracy and LifeCLEF's two inverse rank scores."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._core.precision import exact_float32
from .._core.progress import first_few
from .._io.images import image_name
from .._io.labelled import readable_rows
from .._io.tables import suggestion
from .answers import answer
from .copies import same_photos
from .fusion import FUSIONS, group_means, number
from .identifier import PlantIdentifier
from .inputs import PlantInputs, labelled_photos
from .photos import Photo, name_key

ONE_PLANT_EACH = (
    "Most species seem to be one plant, so the held-out answers are for other photos of known plants. "
    "They cannot say how new plants will do: add plants, or name them in an observation column"
)


@dataclass
class Evaluation:
    """A model's answers for labelled photos, as `evaluate` and `held_out` return them.

    Attributes:
        model: The identifier.
        photos: The N photos that were scored.
        scores: `(N, species)`.
        truth: `(N,)`, each photo's true column, or -1 for a species that the model lacks.
        training_images: How many of the photos the model was fitted to.
    """

    model: PlantIdentifier
    photos: list[Photo]
    scores: Tensor
    truth: Tensor
    training_images: int = 0

    def summary(self, top: int = 5) -> dict[str, Any]:
        """Return the figures of all photos, and under "organs" those of each organ's photos alone.

        Args:
            top: The k of the top-k accuracy.
        """
        organs = sorted({photo.organ for photo in self.photos} - {""})
        rows = {organ: [n for n, photo in enumerate(self.photos) if photo.organ == organ] for organ in organs}
        return self._figures(list(range(len(self.photos))), top) | {
            "organs": {organ: self._figures(rows[organ], top) for organ in organs},
            "unseen_species": self.unseen_species(),
            "training_images": self.training_images,
        }

    def unseen_species(self) -> list[str]:
        """Return the photos' species that training never saw."""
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
            "mean_score": float(scores.amax(1).double().mean()),
            "image_score": _by_author(group_means(inverse, number(plants)), authors),
        }
        for fusion in FUSIONS:
            fused = inverse_ranks(self.model.fuse(scores, plants, fusion), truth[last])
            figures[f"observation_score_{fusion}"] = _by_author(fused, authors)
        return figures


def evaluate(
    model: PlantIdentifier,
    data: PlantInputs,
    species: Iterable[object] | None = None,
    *,
    skip_unreadable: bool = False,
) -> Evaluation:
    """Score labelled photos. It warns of species that training never saw, and of photos that it did.

    Args:
        model: A fitted identifier.
        data: As for `PlantIdentifier.fit`.
        species: As for `PlantIdentifier.fit`.
        skip_unreadable: Go on without images that cannot be read.

    Example:
        >>> stripes = (torch.arange(64) // 4 % 2).float().expand(64, 64)
        >>> plants = PlantIdentifier("paper").fit([stripes, stripes.T], ["Carex", "Poa"])
        >>> evaluate(plants, [stripes.roll(2, 1)], ["Carex"]).summary()["top1"]
        1.0
    """
    photos = labelled_photos(data, species)
    answers = answer(model, photos, recognise=bool(len(model.fingerprints)))
    rows = readable_rows(len(photos), answers.failures, skip_unreadable)
    photos = [photos[row] for row in rows]
    result = Evaluation(model, photos, answers.scores.cpu()[rows], _true_columns(model, photos))
    if unseen := result.unseen_species():
        names = first_few([f"{name!r}{suggestion(name, model.species_)}" for name in unseen])
        warnings.warn(
            f"{int((result.truth < 0).sum())} of {len(photos)} images count as wrong because training never "
            f"saw their species: {names}",
            stacklevel=2,
        )
    if len(model.fingerprints):
        with exact_float32(model.device):
            seen = sorted({row for row, _ in same_photos(answers.fingerprints[rows], model.fingerprints)})
        if seen:
            result.training_images = len(seen)
            warnings.warn(
                f"{len(seen)} of {len(photos)} images are training photos or copies of them, so new plants "
                f"will score lower: {first_few([image_name(photos[n].image, n) for n in seen], most=3)}",
                stacklevel=2,
            )
    return result


def held_out(
    model: PlantIdentifier, data: PlantInputs, species: Iterable[object] | None = None
) -> Evaluation:
    """Return the answers that `fit` gave for training photos while their plants were held out.

    Args:
        model: An identifier that was fitted in this process.
        data: What `fit` was given.
        species: What `fit` was given.

    Example:
        >>> images, names = torch.rand(8, 3, 32, 32), ["oak", "elm"] * 4
        >>> held_out(PlantIdentifier("paper").fit(images, names), images, names).summary()["images"]
        8
    """
    with warnings.catch_warnings(action="ignore"):  # `fit` gave them
        photos = labelled_photos(data, species)
    if model.held_out_ is None or len(photos) != len(model.fingerprints):
        raise ValueError("held-out answers are not saved: pass a model just fitted, and the data that it got")
    if not model.held_out_.rows:
        raise ValueError("no image could be held out: that takes a species with two plants")
    if model.held_out_.single:
        warnings.warn(ONE_PLANT_EACH, stacklevel=2)
    photos = [photos[row] for row in model.held_out_.rows]
    return Evaluation(model, photos, model.held_out_.scores, _true_columns(model, photos))


def _true_columns(model: PlantIdentifier, photos: Sequence[Photo]) -> Tensor:
    # A photo that has only a ClassId carries it as its species.
    columns = {
        name_key(name): n for names in (model.class_ids_, model.species_) for n, name in enumerate(names)
    }
    return torch.tensor([columns.get(name_key(photo.species), -1) for photo in photos], device="cpu")


def inverse_ranks(scores: Tensor, truth: Tensor) -> Tensor:
    """Return 1/rank of each row's true column, and 0 where it is -1 or has no score."""
    order = scores.argsort(dim=1, descending=True, stable=True)
    found = (order == truth[:, None]) & (scores.gather(1, order) > 0)
    return found.any(1) / (found.byte().argmax(1) + 1).double()


def figures_table(summary: dict[str, Any]) -> tuple[list[str], list[list[Any]]]:
    """Return a summary as a header and rows: one for each organ, then one for all photos."""
    names = [name for name, value in summary.items() if isinstance(value, int | float)]
    names.remove("training_images")
    groups = [*summary["organs"].items(), ("all", summary)]
    header = ["organ", *(name.replace("_", " ").replace("top", "top-") for name in names)]
    return header, [[organ, *(figures[name] for name in names)] for organ, figures in groups]


def _by_author(per_observation: Tensor, authors: Sequence[str]) -> float:
    return float(group_means(per_observation, number(authors)).mean())
