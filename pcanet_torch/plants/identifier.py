"""The PlantIdentifier module."""

import random
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from itertools import groupby, islice
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from .._core import ranks
from .._core.model import Model, all_or_nothing
from .._core.progress import notice
from .._io.images import Failure, unreadable
from .._io.tables import suggestion
from .folds import assign_folds
from .fusion import fuse, number
from .inputs import labelled_photos, query_photos
from .organ import OrganModel, batch_size
from .photos import Photo, genus_of, name_key, organ_key
from .pictures import Pictures, readable_rows
from .recipes import RECIPES, Recipe
from .storage import Storage

_ROUTER_IMAGES = 200  # of each organ, for the model that tells organs apart
_LEAST_ORGAN_SHARE = 0.01  # an organ less likely than this is not asked


class Candidate(NamedTuple):
    species: str
    score: float


class PlantIdentifier(Model):
    """Species from photos, with one PCANet and SVM model per organ.

    Args:
        recipe: "default", or "paper" for the LifeCLEF 2015 system of Ghazi et al.
        upright: turn a leaf on a plain background so that its long axis is vertical.
        memory: the budget for `fit` in GB, by default three quarters of the machine's.
        random_state: the seed of the validation folds.

    After `fit`, `species_` names the columns of the scores, `organs_` the models ("" for photos of no
    stated organ), and `validation_` maps each organ to its held-out (images, top-1 accuracy).
    """

    def __init__(
        self,
        recipe: str | Recipe = "default",
        *,
        upright: bool = False,
        memory: float | None = None,
        random_state: int = 0,
    ) -> None:
        super().__init__()
        if not isinstance(recipe, Recipe) and recipe not in RECIPES:
            raise ValueError(f"unknown recipe {recipe!r}: choose one of {', '.join(RECIPES)}")
        if memory is not None and not memory > 0:
            raise ValueError(f"memory is a number of GB above 0, got {memory}")
        self.recipe = recipe if isinstance(recipe, Recipe) else RECIPES[recipe]
        self.upright, self.memory, self.random_state = bool(upright), memory, int(random_state)
        self.species_: list[str] = []
        self.genera_: list[str] = []
        self.class_ids_: list[str] = []
        self.organs_: list[str] = []
        self.validation_: dict[str, tuple[int, float]] = {}
        # One per organ and then, if there are several, the one that tells them apart.
        self.models: Any = nn.ModuleList()

    @all_or_nothing
    def fit(self, data: Any, species: Iterable[Any] | None = None, *, skip_unreadable: bool = False) -> Self:
        """Train on a folder of species folders, a CSV file, a LifeCLEF folder or a list of `Photo`.

        With `species`, `data` is images of any kind that `identify` takes. Every image is read before
        training starts, and unreadable ones are an error that lists them, unless `skip_unreadable`.
        Inside `across_ranks`, every rank passes the same data and works on its share.
        """
        photos = labelled_photos(data, species)
        if isinstance(photos[0].image, Tensor):
            self._follow(photos[0].image)
        sizes = [(len(rows), len({photos[r].species for r in rows})) for rows in _by_organ(photos).values()]
        storage = Storage(self.recipe, sizes, self.memory, self.device)
        dealt = [row for rows in _by_organ(photos).values() for row in rows][ranks.rank() :: ranks.size()]
        own = {row: slot for slot, row in enumerate(dealt)}
        pictures = storage.matrix("pictures", len(dealt), sum(self.recipe.picture_bytes), torch.uint8)
        reader = self._reader(photos)
        for row, picture in reader.read(dealt, "Reading images"):
            pictures.numpy()[own[row]] = picture
        kept = readable_rows(len(photos), reader.failures(), skip_unreadable)
        slots, photos = [own.get(row) for row in kept], [photos[row] for row in kept]
        organs = _by_organ(photos)
        names = sorted({photo.species for photo in photos})

        def fitted(rows: Sequence[int], labels: list[int]) -> OrganModel:
            folds = assign_folds(labels, [photos[row] for row in rows], self.random_state)
            model = OrganModel(self.recipe).to(self.device)
            return model.fit(pictures, [slots[row] for row in rows], labels, folds, storage)

        column, models = {name: index for index, name in enumerate(names)}, []
        for organ, rows in organs.items():
            labels = [column[photos[row].species] for row in rows]
            notice(f"{organ or 'Training'}: {len(rows):,} images of {len(set(labels)):,} species")
            models.append(fitted(rows, labels))
        if len(organs) > 1:
            pick = random.Random(self.random_state).sample
            samples = [sorted(pick(rows, min(len(rows), _ROUTER_IMAGES))) for rows in organs.values()]
            labels = [organ for organ, rows in enumerate(samples) for _ in rows]
            models.append(fitted([row for rows in samples for row in rows], labels))

        genera = {photo.species: photo.genus for photo in photos if photo.genus}
        class_ids = {photo.species: photo.class_id for photo in photos if photo.class_id}
        self.species_, self.organs_ = names, list(organs)
        self.genera_ = [genera.get(name) or genus_of(name) for name in names]
        self.class_ids_ = [class_ids.get(name, name) for name in names]
        self.validation_ = {
            organ: (model.held_out, model.held_out_right / model.held_out)
            for organ, model in zip(organs, models, strict=False)
            if model.held_out
        }
        self.models = nn.ModuleList(models)
        return self

    def forward(self, images: Any, organ: str | None = None) -> Tensor:
        """Return `(N, species)` probabilities for anything that `identify` takes."""
        return self._all_scores(images, organ).to(self.dtype)

    def identify(self, images: Any, top: int = 5, organ: str | None = None) -> list[list[Candidate]]:
        """Return each image's `top` species, best first, with scores that read as probabilities.

        `images` is paths, folders, CSV files, PIL images, tensors or `Photo`s, alone or in a list.
        `organ` applies to those that state none; where it is unknown, it is judged from the picture.
        """
        return self.ranked(self._all_scores(images, organ), top)

    def identify_observation(self, images: Any, top: int = 5, fusion: str | None = None) -> list[Candidate]:
        """Return the `top` species for photos of one plant, by "borda" or "mean" (default: the recipe's)."""
        scores = self._all_scores(images, None)
        if not len(scores):
            raise ValueError("images is empty: an observation needs at least one photo")
        return self.ranked(self.fuse(scores, [0] * len(scores), fusion), top)[0]

    def fuse(self, scores: Tensor, observations: Sequence[Any], fusion: str | None = None) -> Tensor:
        """Combine the rows of `scores` by observation, in order of first appearance."""
        if len(observations) != len(scores):
            raise ValueError(f"scores has {len(scores)} rows, but there are {len(observations)} observations")
        genera = number([name_key(genus) for genus in self.genera_])
        return fuse(scores.cpu(), number(observations), genera, fusion or self.recipe.fusion)

    def ranked(self, scores: Tensor, top: int) -> list[list[Candidate]]:
        """Name each row's `top` species. One that the photo's organ was never trained on is left out."""
        if top < 1:
            raise ValueError(f"top must be 1 or more, got {top}")
        values, columns = (
            part[:, :top].tolist() for part in scores.sort(dim=1, descending=True, stable=True)
        )
        return [
            [Candidate(self.species_[column], value) for column, value in zip(*row, strict=True) if value > 0]
            for row in zip(columns, values, strict=True)
        ]

    def scores(self, photos: Sequence[Photo]) -> tuple[Tensor, list[Failure]]:
        """Return `(N, species)` probabilities in float32, and the photos that failed, whose rows are 0."""
        self._require_fitted(self.species_)
        organs = self._organ_numbers(photos)
        share = ranks.share(len(photos))
        order = sorted(share, key=organs.__getitem__)  # so that an organ's weights serve whole batches
        scores = torch.zeros(len(share), len(self.species_), dtype=torch.float32, device=self.device)
        reader = self._reader(photos)
        for organ, pictures in groupby(reader.read(order, "Identifying"), lambda pair: organs[pair[0]]):
            while batch := dict(islice(pictures, reader.batch)):
                rows = torch.tensor([row - share.start for row in batch], device=self.device)
                stacked = torch.from_numpy(np.stack(list(batch.values()))).to(self.device)
                scores.index_copy_(0, rows, self._score(stacked, organ))
        return ranks.gather_rows(scores), reader.failures()

    def _reader(self, photos: Sequence[Photo]) -> Pictures:
        return Pictures(photos, self.recipe, self.upright, batch_size(self.device))

    def _all_scores(self, images: Any, organ: str | None) -> Tensor:
        scores, failures = self.scores(query_photos(images, organ, xml=any(self.organs_)))
        if failures:
            raise unreadable(failures, "mend them or leave them out")
        return scores

    def _score(self, pictures: Tensor, organ: int) -> Tensor:
        """Return one organ's probabilities, or for -1 those of all, mixed by how likely each organ looks."""
        shape = len(pictures), len(self.species_)
        if organ >= 0:
            model = self.models[organ]
            scores = model(pictures)
            if model.classes == list(range(len(self.species_))):
                return scores
            return scores.new_zeros(shape).index_copy_(
                1, torch.tensor(model.classes, device=self.device), scores
            )
        shares = self.models[-1](pictures)
        shares *= shares >= _LEAST_ORGAN_SHARE * shares.amax(1, keepdim=True)
        shares /= shares.sum(1, keepdim=True)
        scores = shares.new_zeros(shape)
        for organ, share in enumerate(shares.cpu().T):
            if len(rows := share.nonzero()[:, 0]):
                rows = rows.to(self.device)
                scores[rows] += shares[rows, organ, None] * self._score(pictures[rows], organ)
        return scores

    def _organ_numbers(self, photos: Sequence[Photo]) -> list[int]:
        known = {organ_key(organ): index for index, organ in enumerate(self.organs_) if organ}
        for organ in sorted({photo.organ for photo in photos} if known else ()):
            if organ and organ_key(organ) not in known:
                hint = suggestion(organ, self.organs_)
                message = f"no model was trained for the organ {organ!r}{hint}: the likeliest ones answer"
                warnings.warn(message, stacklevel=2)
        return [known.get(organ_key(photo.organ), -1 if len(self.organs_) > 1 else 0) for photo in photos]

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"recipe": asdict(self.recipe)}

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Self:
        return super()._from_settings(settings | {"recipe": Recipe.from_json(settings["recipe"])})

    def _facts(self) -> dict[str, Any]:
        return {
            "recipe": asdict(self.recipe),
            "upright": self.upright,
            "species": list(zip(self.species_, self.genera_, self.class_ids_, strict=True)),
            "organs": self.organs_,
            "validation": self.validation_,
        }

    def _restore(self, facts: dict[str, Any]) -> None:
        self.recipe, self.upright = Recipe.from_json(facts["recipe"]), bool(facts["upright"])
        self.species_, self.genera_, self.class_ids_ = (
            [str(s[n]) for s in facts["species"]] for n in range(3)
        )
        self.organs_ = [str(organ) for organ in facts["organs"]]
        self.validation_ = {organ: (count, share) for organ, (count, share) in facts["validation"].items()}
        count = len(self.organs_) + (len(self.organs_) > 1)
        self.models = nn.ModuleList(OrganModel(self.recipe) for _ in range(count))

    def _check(self) -> None:
        for index in range(len(self.models)):
            self._check_classes(index)

    def _check_classes(self, index: int) -> None:
        classes, routes = self.models[index].classes, index == len(self.organs_)
        allowed = range(len(self.organs_ if routes else self.species_))
        if not classes or not set(classes) <= set(allowed) or (routes and classes != list(allowed)):
            raise ValueError(f"the classes of model {index} are not those that the identifier lists")

    def extra_repr(self) -> str:
        return f"recipe={self.recipe.name!r}, species={len(self.species_)}, organs={self.organs_}"


def _by_organ(photos: Sequence[Photo]) -> dict[str, list[int]]:
    if len({photo.species for photo in photos}) < 2:
        raise ValueError(f"every image is of {photos[0].species!r}: training needs at least two species")
    organs = defaultdict(list)
    for row, photo in enumerate(photos):
        organs[photo.organ].append(row)
    return dict(sorted(organs.items()))
