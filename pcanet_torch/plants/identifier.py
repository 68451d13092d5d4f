"""The PlantIdentifier module."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from .._core.backbone import Backbone, BackboneLike
from .._core.model import Model, all_or_nothing
from .._io.files import PathLike
from .._io.images import Failure, image_name, unreadable
from .answers import Answers, Neighbour, answer, neighbours
from .decisions import Decision, decide
from .export import export_identifier
from .folds import rows_by
from .fusion import fuse, number
from .inputs import PlantInputs, labelled_photos, query_photos
from .organ import OrganModel
from .photos import Photo, genus_of, name_key
from .pictures import PictureMaker
from .recipes import RECIPES, Recipe
from .training import HeldOut, Training


class Candidate(NamedTuple):
    """One of a photo's likeliest species.

    Attributes:
        species: Its name.
        score: The probability that it is the right one.
    """

    species: str
    score: float


class PlantIdentifier(Model):
    """Names the species in photos of plants, with a model for each organ.

    Images are paths, folders, tables, PIL images, tensors, arrays or `Photo`s, alone or in a list.

    Args:
        recipe: "default", or "paper" for the LifeCLEF 2015 system of Ghazi et al.
        backbone: A pretrained network to add, which field photos need: "dinov2", any timm name, a folder,
            or a module from `(N, 3, H, W)` in [0, 1] to `(N, D)`. A name is downloaded on first use.
        upright: Under the paper's recipe, crop a leaf on a plain background and turn its long axis
            vertical. The default recipe always turns leaves upright.
        memory: The budget for `fit` in GB, by default three quarters of what this process may take.
        random_state: The seed of the folds.

    Attributes:
        species_: The names of the scores' columns, sorted.
        genera_: Each species' genus.
        families_: Each species' family, or "".
        class_ids_: Each species' LifeCLEF code, or its name.
        organs_: The organs that have a model, with "" for photos of no stated organ.
        validation_: For each organ, its number of held-out photos and their top-1 accuracy. An organ is
            missing if no new plant could be held out.
        held_out_: After `fit`, the held-out answers, which `plants.held_out` evaluates. Not saved.

    Example:
        >>> stripes = (torch.arange(64) // 4 % 2).float().expand(64, 64)
        >>> plants = PlantIdentifier("paper").fit([stripes, stripes.T], ["Carex", "Poa"])
        >>> plants.identify(0.5 * stripes, top=1)[0][0].species
        'Carex'
    """

    fingerprints: Tensor

    def __init__(
        self,
        recipe: str | Recipe = "default",
        *,
        backbone: BackboneLike | None = None,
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
        self.backbone = backbone if backbone is None or isinstance(backbone, Backbone) else Backbone(backbone)
        self.upright, self.memory, self.random_state = bool(upright), memory, int(random_state)
        self.species_: list[str] = []
        self.genera_: list[str] = []
        self.families_: list[str] = []
        self.class_ids_: list[str] = []
        self.organs_: list[str] = []
        self.validation_: dict[str, tuple[int, float]] = {}
        self.held_out_: HeldOut | None = None
        # One per organ and then, if there are several, the one that tells them apart.
        self.models: Any = nn.ModuleList()
        self._photos: list[tuple[str, str]] = []  # each training photo's name and species
        self.register_buffer("fingerprints", torch.empty(0, dtype=torch.uint8))

    @all_or_nothing
    def fit(
        self, data: PlantInputs, species: Iterable[object] | None = None, *, skip_unreadable: bool = False
    ) -> Self:
        """Train. Inside `across_ranks`, every rank passes the same data and works on its share.

        Args:
            data: A folder of species folders, a table, a LifeCLEF folder or a list of `Photo`. With
                `species`, images.
            species: One name for each image.
            skip_unreadable: Go on without images that cannot be read. Otherwise they are an error that
                lists them, raised before anything is learnt.

        Returns:
            The identifier.
        """
        photos = labelled_photos(data, species)
        if isinstance(photos[0].image, Tensor):
            self._follow(photos[0].image)
        maker = self._maker(self.recipe.lift, self.backbone is not None)
        training = Training(
            photos, maker, self.backbone, self.memory, self.random_state, self.device, skip_unreadable
        )
        models, held = training.run()
        self.models, self.held_out_, self.fingerprints = nn.ModuleList(models), held, training.fingerprints
        self.species_, self.organs_ = training.species, list(training.organs)
        self._photos = [(image_name(photo.image, row), photo.species) for row, photo in enumerate(photos)]

        genera = {photo.species: photo.genus for photo in photos if photo.genus}
        self.genera_ = [genera.get(name) or genus_of(name) for name in self.species_]
        families = {name_key(genera.get(p.species) or genus_of(p)): p.family for p in photos if p.family}
        self.families_ = [families.get(name_key(genus), "") for genus in self.genera_]
        class_ids = {photo.species: photo.class_id for photo in photos if photo.class_id}
        self.class_ids_ = [class_ids.get(name, name) for name in self.species_]
        answers = zip(held.rows, held.scores.argmax(1).tolist(), strict=True)
        right = [photos[row].species == self.species_[column] for row, column in answers]
        self.validation_ = {
            organ: (len(some), sum(right[n] for n in some) / len(some))
            for organ, some in rows_by(photos[row].organ for row in held.rows).items()
            if organ not in held.single
        }
        return self

    def forward(self, images: PlantInputs, organ: str | None = None) -> Tensor:
        """Score every species.

        Args:
            images: N images.
            organ: The organ of those that state none. Where it is unknown, it is judged from the picture.

        Returns:
            `(N, species)` probabilities. What a row lacks of 1 is the chance that it is none of them.
        """
        return self._answer_all(images, organ).scores.to(self.dtype)

    def identify(self, images: PlantInputs, top: int = 5, organ: str | None = None) -> list[list[Candidate]]:
        """List each image's likeliest species, best first.

        Args:
            images: One image or several.
            top: How many species to list.
            organ: As for `forward`.
        """
        return self.ranked(self._answer_all(images, organ).scores, top)

    def identify_observation(
        self, images: PlantInputs, top: int = 5, fusion: str | None = None
    ) -> list[Candidate]:
        """List the likeliest species of one plant, from all its photos.

        Args:
            images: The plant's photos.
            top: How many species to list.
            fusion: "borda" or "mean", by default the recipe's.
        """
        scores = self._answer_all(images, None).scores
        if not len(scores):
            raise ValueError("images is empty: an observation needs at least one photo")
        return self.ranked(self.fuse(scores, [0] * len(scores), fusion), top)[0]

    def decide(
        self, images: PlantInputs, confidence: float = 0.8, organ: str | None = None
    ) -> list[Decision]:
        """Answer with each image's species, or else the genus or family that is sure enough, or "unknown".

        Args:
            images: One image or several.
            confidence: The least score that an answer must have.
            organ: As for `forward`.
        """
        return self._decisions(self._answer_all(images, organ).scores, confidence)

    def embed(self, images: PlantInputs, organ: str | None = None) -> Tensor:
        """Return `(N, D)` vectors in which like plants lie close. Compare only those of one organ.

        Args:
            images: N images.
            organ: As for `forward`.
        """
        return self._answer_all(images, organ, embed=True).embeddings.to(self.dtype)

    def similar(self, images: PlantInputs, k: int = 5, organ: str | None = None) -> list[list[Neighbour]]:
        """List the training photos that are most like each image, nearest first.

        Args:
            images: One image or several.
            k: How many to list.
            organ: As for `forward`.
        """
        return neighbours(self, self._answer_all(images, organ, embed=True), k)

    def attach(self, module: nn.Module) -> Self:
        """After loading a model whose backbone is a module of your own, give it that module's code.

        Args:
            module: One of the same architecture. A copy of it gets the saved weights.
        """
        if self.backbone is None:
            raise ValueError("this PlantIdentifier has no backbone to attach a module to")
        self.backbone.attach(module)
        return self

    def export(self, path: PathLike) -> float:
        """Write the whole identifier as an ONNX file, checked in onnxruntime.

        Its input `image` is one `(H, W, 3)` uint8 photo of any size. Its output `scores` is `(1, species)`.

        Args:
            path: The file. It is written only if its scores agree with this identifier's.

        Returns:
            The largest difference that the check found, as a share of a photo's best score.

        Raises:
            ValueError: If the model cannot be exported, or the check fails.
        """
        self._require_fitted(self.species_)
        return export_identifier(self, path)

    def fuse(self, scores: Tensor, observations: Sequence[Hashable], fusion: str | None = None) -> Tensor:
        """Combine the rows of photos into one for each observation, in order of first appearance.

        Args:
            scores: `(N, species)`.
            observations: N names or numbers.
            fusion: "borda" or "mean", by default the recipe's.
        """
        if len(observations) != len(scores):
            raise ValueError(f"scores has {len(scores)} rows, but there are {len(observations)} observations")
        genera = number([name_key(genus) for genus in self.genera_])
        return fuse(scores.cpu(), number(observations), genera, fusion or self.recipe.fusion)

    def ranked(self, scores: Tensor, top: int) -> list[list[Candidate]]:
        """Name each row's likeliest species. One whose score is 0 is left out.

        Args:
            scores: `(N, species)`.
            top: How many species to list.
        """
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
        """Return `(N, species)` probabilities in float32, and the photos that failed, whose rows are 0.

        Args:
            photos: N photos. One that cannot be read is no error.
        """
        return answer(self, photos)[:2]

    def _answer_all(self, images: PlantInputs, organ: str | None, embed: bool = False) -> Answers:
        answers = answer(self, query_photos(images, organ, xml=any(self.organs_)), embed)
        if answers.failures:
            raise unreadable(answers.failures, "mend them or leave them out")
        return answers

    def _maker(self, lifts: bool, with_backbone: bool) -> PictureMaker:
        size = self.backbone.size if with_backbone and self.backbone is not None else None
        return PictureMaker(self.recipe, self.upright, lifts, size)

    def _decisions(self, scores: Tensor, confidence: float) -> list[Decision]:
        levels = {"species": self.species_, "genus": self.genera_, "family": self.families_}
        return decide(scores, levels, confidence)

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"recipe": asdict(self.recipe), "backbone": None}  # `_facts` has it

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Self:
        return super()._from_settings(settings | {"recipe": Recipe.from_json(settings["recipe"])})

    def _facts(self) -> dict[str, Any]:
        return {
            "recipe": asdict(self.recipe),
            "upright": self.upright,
            "backbone": self.backbone and self.backbone._settings(),
            "species": list(zip(self.species_, self.genera_, self.class_ids_, strict=True)),
            "families": self.families_,
            "organs": self.organs_,
            "validation": self.validation_,
            "photos": self._photos,
        }

    def _restore(self, facts: dict[str, Any]) -> None:
        self.recipe, self.upright = Recipe.from_json(facts["recipe"]), bool(facts["upright"])
        saved = facts.get("backbone")
        if not (saved and self.backbone and self.backbone.name == saved["name"]):
            self.backbone = saved and Backbone._from_settings(saved)
        self.species_, self.genera_, self.class_ids_ = (
            [str(s[n]) for s in facts["species"]] for n in range(3)
        )
        self.families_ = [str(name) for name in facts.get("families", [""] * len(self.species_))]
        self.organs_ = [str(organ) for organ in facts["organs"]]
        self.validation_ = {organ: (count, share) for organ, (count, share) in facts["validation"].items()}
        self._photos = [(str(name), str(species)) for name, species in facts.get("photos", [])]
        count = len(self.organs_) + (len(self.organs_) > 1)
        self.models, self.held_out_ = nn.ModuleList(OrganModel(self.recipe) for _ in range(count)), None

    def _migrate(self, state: dict[str, Tensor], prefix: str) -> None:
        state.setdefault(prefix + "fingerprints", torch.empty(0, dtype=torch.uint8))

    def _check(self) -> None:
        for index, model in enumerate(self.models):
            classes, routes = model.classes, index == len(self.organs_)
            allowed = range(len(self.organs_ if routes else self.species_))
            if not classes or not set(classes) <= set(allowed) or (routes and classes != list(allowed)):
                raise ValueError(f"the classes of model {index} are not those that the identifier lists")

    def extra_repr(self) -> str:
        return f"recipe={self.recipe.name!r}, species={len(self.species_)}, organs={self.organs_}"
