"""The photo annotator as a torch module."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from pcanet_torch._core import ranks
from pcanet_torch._core.backend import exact_float32
from pcanet_torch._core.model import all_or_nothing
from pcanet_torch._core.progress import track
from pcanet_torch._io.files import PathLike
from pcanet_torch._io.images import Failure, ImageSource, list_images, read_ahead, unreadable

from ..decisions import LabelRules, decide, top_labels
from ..descriptors.arguments import checked_seed, positive
from ..descriptors.descriptor import Assembly
from ..descriptors.networks import ModuleDescriptor
from ..forest import HMLCForest
from ..hierarchy.hierarchy import Hierarchy
from . import recipes
from .cache import Cache
from .exif import Tags, read_exif
from .extraction import Extractor, describe_photos, fit_codebooks
from .features import training_features
from .fusion import Fusion, skill
from .intake import require_one_list, training_photos
from .members import ExifMember, PixelMember
from .ridge import KernelRidge


class ImageAnnotator(Assembly):
    """Labels for photos: a forest for each descriptor set, and a fusion of their scores.

    Photos are paths, folders, PIL images or tensors, of any sizes. The defaults are the default recipe.

    Args:
        descriptors: A list, or a dict by name, of set names such as "gist", modules of
            `hmlc.descriptors`, `PCANet`s, and other modules from images to vectors. They are copied.
        n_estimators: The trees in each forest.
        forest: Further arguments of each `HMLCForest`.
        n_components: How many principal components of each set are kept, or None for the raw values.
        kernel: Whether to add a member that sees all the sets at once: kernel ridge regression.
        weights: "learn" for each concept's own, found out of bag; "equal"; or a number for each member.
        balance: Whether leaves are scored by how unusual a photo is for them, so that rare ones are
            named too. Otherwise scores are probabilities.
        longest: Larger photos are shrunk until no side has more pixels than this.
        codebook_photos: The most photos that codebooks are learnt from.
        rules: Exclusive and "none of these" labels.
        cache: A folder in which `fit` keeps descriptors. It is not saved with the model.
    """

    def __init__(
        self,
        hierarchy: Hierarchy,
        descriptors: recipes.Choices = recipes.DEFAULT_SETS,
        *,
        n_estimators: int = 100,
        forest: Mapping[str, Any] | None = None,
        n_components: int | None = 320,
        kernel: bool = True,
        weights: str | Sequence[float] = "learn",
        balance: bool = True,
        longest: int = 256,
        codebook_photos: int = 1000,
        rules: LabelRules | None = None,
        cache: PathLike | None = None,
        random_state: int = 0,
    ) -> None:
        super().__init__()
        self.hierarchy = hierarchy
        self.descriptors = recipes.build_sets(descriptors, random_state)
        self.n_estimators = n_estimators
        self.forest = recipes.DEFAULT_FOREST | dict(forest or {})
        self.n_components = None if n_components is None else positive("n_components", n_components, 4096)
        self.kernel = bool(kernel)
        self.weights = weights if isinstance(weights, str) else [float(weight) for weight in weights]
        self.balance = bool(balance)
        self.longest = positive("longest", longest, 8192)
        self.codebook_photos = positive("codebook_photos", codebook_photos, 1 << 30)
        self.rules = rules
        self.cache = cache
        self.random_state = checked_seed(random_state)

        members: list[nn.Module] = []
        for position, descriptor in enumerate(self.descriptors.values()):
            own: dict[str, Any] = {
                "n_estimators": n_estimators,
                "oob": True,
                "random_state": random_state + position,
            }
            trees = HMLCForest(hierarchy, **own | self.forest)
            members.append(
                ExifMember(trees) if descriptor is None else PixelMember(descriptor, trees, self.n_components)
            )
        self.members: Any = nn.ModuleList(members)
        if kernel and n_components is None:
            raise ValueError("kernel=True works on principal components: set n_components, or kernel=False")
        self.ridge = KernelRidge() if kernel and self._pixel_members() else None
        self.fusion = Fusion(hierarchy)
        self._given_weights()
        if rules is not None:
            rules.check(hierarchy)
        self.to(self.device)  # descriptors may arrive on several devices

    @classmethod
    def preset(cls, name: str, hierarchy: Hierarchy, **overrides: Any) -> Self:
        """The "default" annotator or that of the "paper". Any parameter can be overridden."""
        if name not in recipes.PRESETS:
            raise ValueError(f"unknown preset {name!r}: choose {' or '.join(map(repr, recipes.PRESETS))}")
        return cls(hierarchy, **recipes.PRESETS[name] | overrides)

    @property
    def member_names(self) -> list[str]:
        """The descriptor sets, and then "kernel" if there is one."""
        return [*self.descriptors, *(["kernel"] if self.ridge else [])]

    @property
    def thresholds_(self) -> Tensor:
        """(L,) the score from which labels are given by default: the best for F1 out of bag."""
        return self.fusion.thresholds

    @all_or_nothing
    def fit(self, images: Any, labels: Any, *, skip_unreadable: bool = False) -> Self:
        """Learn from photos and their labels, which are anything that `Hierarchy.encode` takes.

        Photos that cannot be read are all listed in one error, or with `skip_unreadable` in a warning.
        Inside `across_ranks` every rank passes all the photos, and works on its share.
        """
        if isinstance(images, Tensor):
            self._follow(images)
        cache = Cache(self.cache)
        pixel_members, exif = self._pixel_members(), None in self.descriptors.values()
        truth = self.hierarchy.encode(labels).to(self.device)
        photos = training_photos(list_images(images), truth, self.longest, exif, skip_unreadable, cache)
        truth = truth[[photo.row for photo in photos]]
        if not pixel_members and not any(photo.exif for photo in photos):
            raise ValueError("no photo has EXIF, so there is nothing to learn from: add another descriptor")
        learners = [member.descriptor for member in pixel_members if member.learns_codebook]
        fit_codebooks(learners, photos, self.codebook_photos, self.longest, cache)

        share = ranks.share(len(photos))
        own, own_truth = photos[share.start : share.stop], truth[share.start : share.stop]
        extractor = Extractor([m.descriptor for m in pixel_members], self.longest, cache, self.device)
        features = training_features(pixel_members, photos, extractor)
        cache.trim()
        scores, projected, skills = [], [], []
        with exact_float32(self.device):
            for member in track(self.members, "Growing forests"):
                if isinstance(member, ExifMember):
                    scores.append(member.fit([photo.exif for photo in own], own_truth))
                    continue
                components = features.pop(0)
                left_out = member.fit(components, own_truth)
                scores.append(left_out)
                if self.ridge:
                    projected.append(ranks.gather_rows(components))
                    skills.append(skill(left_out, truth))
            if self.ridge:
                scores.append(self.ridge.fit(projected, torch.stack(skills), truth))
            fusion = Fusion(self.hierarchy).to(self.device)
            self.fusion = fusion.fit(torch.stack(scores), truth, self._given_weights(), self.balance)
        return self

    def forward(self, images: Any) -> Tensor:
        """(N, L) scores in [0, 1], in the order of `hierarchy.names`. No child scores above its parent."""
        scores, failures = self._scores(list_images(images), members=False)
        if failures:
            raise unreadable(failures, "score_readable answers for the others")
        return scores[:, 0].to(self.dtype)

    def score_readable(self, images: Any, *, members: bool = False) -> tuple[Tensor, dict[int, str]]:
        """Like calling the module, but a photo that cannot be read gets a row of NaN and a message.

        With `members` the scores are (N, 1 + members, L): the fused ones, then each of `member_names`.
        Inside `across_ranks` every rank passes all the photos, and gets all the scores.
        """
        sources = list_images(images)
        require_one_list(sources)
        own = ranks.share(len(sources))
        scores, failures = self._scores(sources[own.start : own.stop], members)
        messages = ranks.gather([(own[row], message) for row, message in failures])
        scores = ranks.gather_rows(scores if members else scores[:, 0]).to(self.dtype)
        return scores, dict(sorted(pair for part in messages for pair in part))

    def decide(self, scores: Tensor, threshold: Any = None, top: int | None = None) -> Tensor:
        """(N, L) bool from scores, obeying the hierarchy and the rules.

        It takes the labels that reach `threshold`, by default `thresholds_`, or else the
        `top` best of those that were the most specific label of some training photo. Ancestors follow.
        """
        self._require_fitted(len(self.fusion.thresholds))
        threshold = self.thresholds_ if threshold is None else threshold
        return decide(
            scores, self.hierarchy, threshold, top, self.rules, None if top is None else self.fusion.tags
        )

    def predict(self, images: Any, threshold: Any = None, *, top: int | None = None) -> Tensor:
        """(N, L) bool: `decide` on the photos' scores."""
        return self.decide(self(images), threshold, top)

    def annotate(
        self, images: Any, top: int | None = 5, threshold: Any = None
    ) -> list[list[tuple[str, float]]]:
        """For each photo its (label, score) pairs, best first, without labels that are only ever implied.

        There are `top` at most. With a `threshold`, or with `top=None`, they must also pass `decide`.
        """
        top = None if top is None else positive("top", top, 1 << 30)
        scores = self(images)
        chosen = self.decide(scores, threshold, top if threshold is None else None) & self.fusion.tags
        values, columns = top_labels(scores.masked_fill(~chosen, -1), top or scores.shape[1])
        return [
            [(self.hierarchy.names[column], value) for column, value in zip(*row, strict=True) if value >= 0]
            for row in zip(columns.tolist(), values.tolist(), strict=True)
        ]

    def attach(self, *modules: nn.Module) -> Self:
        """After loading, pass your own modules again, in their order. They get the saved weights."""
        waiting = [d for d in self.descriptors.values() if isinstance(d, ModuleDescriptor)]
        if len(modules) != len(waiting):
            raise ValueError(f"this annotator has {len(waiting)} module(s) of your own, got {len(modules)}")
        for descriptor, module in zip(waiting, modules, strict=True):
            descriptor.attach(module)
        return self

    def _pixel_members(self) -> list[PixelMember]:
        return [member for member in self.members if isinstance(member, PixelMember)]

    def _given_weights(self) -> list[float] | None:
        names = self.member_names
        if self.weights in ("learn", "equal"):
            return None if self.weights == "learn" else [1.0] * len(names)
        given = [] if isinstance(self.weights, str) else list(self.weights)
        if len(given) != len(names) or min(given) < 0 or not 0 < sum(given) < math.inf:
            raise ValueError(
                f"weights must be 'learn', 'equal' or a number, 0 or more, for each of {names}, "
                f"got {self.weights!r}"
            )
        return given

    def _scores(self, sources: Sequence[ImageSource], members: bool) -> tuple[Tensor, list[Failure]]:
        self._require_fitted(len(self.fusion.thresholds))
        shape = len(sources), 1 + members * len(self.member_names), len(self.hierarchy)
        scores = torch.full(shape, torch.nan, dtype=torch.float32, device=self.device)
        failures: list[Failure] = []
        uses_exif = any(isinstance(member, ExifMember) and member.fitted for member in self.members)
        tags = dict(read_ahead(read_exif, sources, failures)) if uses_exif else {}
        descriptors = [member.descriptor for member in self._pixel_members()]
        for rows, values in describe_photos(descriptors, sources, self.longest, self.device, failures):
            with exact_float32(self.device):
                each = self._member_scores(values, [tags.get(row, {}) for row in rows])
                fused = self.fusion(each)[None]
            scores[rows] = (torch.cat([fused, each]) if members else fused).transpose(0, 1)
        if failures:
            scores[[failure.row for failure in failures]] = torch.nan
        return scores, [Failure(*pair) for pair in dict(failures).items()]

    def _member_scores(self, values: list[Tensor], tags: list[Tags]) -> Tensor:
        """(members, N, L) from the values of each set that is made from pixels, and the photos' EXIF."""
        each: list[Tensor] = []
        projected: list[Tensor] = []
        for member in self.members:
            if isinstance(member, ExifMember):
                each.append(member(tags))
            else:
                projected.append(member.features(values[len(projected)]))
                each.append(member(projected[-1]))
        return torch.stack([*each, self.ridge(projected)] if self.ridge else each)

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {
            "hierarchy": self.hierarchy.to_dict(),
            "descriptors": {name: recipes.to_settings(d) for name, d in self.descriptors.items()},
            "rules": None if self.rules is None else self.rules.to_dict(),
            "cache": None,
        }

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Self:
        rebuilt: dict[str, Any] = {
            "hierarchy": Hierarchy.from_dict(settings["hierarchy"]),
            "descriptors": {name: recipes.from_settings(d) for name, d in settings["descriptors"].items()},
            "rules": None if settings["rules"] is None else LabelRules.from_dict(settings["rules"]),
            "cache": None,
        }
        return cls(**settings | rebuilt)

    def extra_repr(self) -> str:
        return f"{self.hierarchy}, members={self.member_names}"
