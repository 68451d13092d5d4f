"""The photo annotator as a torch module."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self, TypeAlias

import torch
from torch import Tensor, nn

from pcanet_torch._core import ranks
from pcanet_torch._core.arrays import ArrayLike
from pcanet_torch._core.backbone import Backbone, BackboneLike
from pcanet_torch._core.model import all_or_nothing
from pcanet_torch._io.files import PathLike
from pcanet_torch._io.images import ImageSource, list_images, unreadable

from ..decisions import decide, top_labels
from ..descriptors.arguments import checked_seed, positive
from ..descriptors.networks import BackboneDescriptor, ModuleDescriptor
from ..forest import HMLCForest
from ..forest.validation import Groups
from ..hierarchy.hierarchy import Hierarchy
from ..hierarchy.labels import LabelsLike
from ..hierarchy.matrices import as_scores, check_width, in_order, rows_like
from ..hierarchy.rules import LabelRules
from ..metrics.sets import scored_labels
from . import recipes
from .ensemble import Ensemble
from .export import export_annotator
from .fusion import Fusion
from .intake import require_one_list
from .kernel_member import KernelMember
from .members import ExifMember, PixelMember
from .training import HeldOut, train

Photos: TypeAlias = "ImageSource | Iterable[ImageSource]"


class ImageAnnotator(Ensemble):
    """Tags for photos, from descriptor sets, a kernel member on all of them and a forest for each.

    Photos are paths, folders, PIL images or tensors, of any sizes. The defaults are the default recipe.

    Args:
        hierarchy: The labels.
        descriptors: A list, or a dict by name, of set names such as "gist", modules of
            `hmlc.descriptors`, `PCANet`s, and other modules from images to vectors. They are copied.
            None takes the default recipe's, which beside a backbone are only "fisher_color" and "exif".
        backbone: A pretrained network as one more set: "dinov2", any timm name, a folder that holds a timm
            model, or a module from (N, 3, 224, 224) floats in [0, 1] to vectors.
        n_estimators: The trees in each forest.
        forest: Further arguments of each `HMLCForest`.
        n_components: How many principal components of each set are kept, or None for the raw values.
        kernel: Whether to add a member that sees all the sets at once: kernel ridge regression.
        weights: "learn" drops the members that add nothing on held-out photos, weights the others for each
            label, and calibrates the result. "equal", or a number for each member, takes a plain average.
        balance: Score leaves by how unusual a photo is for them, in place of probabilities.
        precision: The share of the tags given that should be right. By default thresholds aim for F1.
        longest: Larger photos are shrunk until no side has more pixels than this.
        codebook_photos: The most photos that codebooks are learnt from.
        rules: Exclusive and "none of these" labels.
        cache: A folder in which `fit` keeps descriptors. It is not saved with the model.
        memory: The budget of `fit` in GB, by default three quarters of the machine's. It is not saved.
        random_state: The seed of codebooks, principal components and forests.

    Attributes:
        thresholds_: (L,) the scores from which labels are given.
        held_out_: The figures that `hmlc train` printed, or None after `fit`.
        member_names: The sets, and then "kernel" if there is one. Once fitted, only those in use.

    Example:
        >>> from hmlc import Hierarchy, ImageAnnotator
        >>> photos = torch.rand(12, 3, 32, 32) * torch.tensor([1, 0.3]).repeat(6).view(12, 1, 1, 1)
        >>> annotator = ImageAnnotator(Hierarchy.flat(["day", "night"]), ["rgb"])
        >>> annotator.fit(photos, [["day"], ["night"]] * 6).annotate(photos[1:2], top=1)[0][0][0]
        'night'
    """

    def __init__(
        self,
        hierarchy: Hierarchy,
        descriptors: recipes.Choices | None = None,
        *,
        backbone: BackboneLike | None = None,
        n_estimators: int = 100,
        forest: Mapping[str, Any] | None = None,
        n_components: int | None = 320,
        kernel: bool = True,
        weights: str | Sequence[float] = "learn",
        balance: bool = False,
        precision: float | None = None,
        longest: int = 256,
        codebook_photos: int = 1000,
        rules: LabelRules | None = None,
        cache: PathLike | None = None,
        memory: float | None = None,
        random_state: int = 0,
    ) -> None:
        super().__init__()
        if kernel and n_components is None:
            raise ValueError("kernel=True works on principal components: set n_components, or kernel=False")
        if precision is not None and not 0 < precision <= 1:
            raise ValueError(f"precision must be above 0 and at most 1, got {precision!r}")
        if memory is not None and not memory > 0:
            raise ValueError(f"memory must be a positive number of GB, got {memory!r}")
        if rules is not None:
            rules.check(hierarchy)
        self.hierarchy = hierarchy
        self.n_estimators = n_estimators
        self.forest = recipes.DEFAULT_FOREST | dict(forest or {})
        self.n_components = None if n_components is None else positive("n_components", n_components, 4096)
        self.kernel = bool(kernel)
        self.weights = weights if isinstance(weights, str) else [float(weight) for weight in weights]
        self.balance = bool(balance)
        self.precision = precision
        self.longest = positive("longest", longest, 8192)
        self.codebook_photos = positive("codebook_photos", codebook_photos, 1 << 30)
        self.rules = rules
        self.cache = cache
        self.memory = memory
        self.random_state = checked_seed(random_state)
        self.descriptors = recipes.build_sets(descriptors, backbone, random_state)

        self.members = nn.ModuleList()
        for place, descriptor in enumerate(self.descriptors.values()):
            own: dict[str, Any] = {"n_estimators": n_estimators, "random_state": self.random_state + place}
            trees = partial(HMLCForest, hierarchy, **own | self.forest)
            self.members.append(
                ExifMember(trees) if descriptor is None else PixelMember(trees, descriptor, self.n_components)
            )
        self.ridge = KernelMember() if kernel and self._pixel_members() else None
        self.fusion = Fusion(hierarchy)
        self.held_out_: dict[str, float] | None = None
        self._testable = torch.ones(len(hierarchy), dtype=torch.bool)  # labels with telling held-out scores
        self._without_occasion = 0  # training photos whose dates did not hold them out with a whole occasion
        self._given_weights()
        self.to(self.device)  # descriptors may arrive on several devices

    @classmethod
    def preset(cls, name: str, hierarchy: Hierarchy, **overrides: Any) -> Self:
        """Return the annotator of a recipe.

        Args:
            name: "default" or "paper".
            hierarchy: The labels.
            **overrides: Any parameter of the constructor.
        """
        if name not in recipes.PRESETS:
            raise ValueError(f"unknown preset {name!r}: choose {' or '.join(map(repr, recipes.PRESETS))}")
        return cls(hierarchy, **recipes.PRESETS[name] | overrides)

    @property
    def backbone(self) -> Backbone | None:
        """The pretrained network, if there is one."""
        return next(
            (d.backbone for d in self.descriptors.values() if isinstance(d, BackboneDescriptor)), None
        )

    @property
    def member_names(self) -> list[str]:
        """The descriptor sets, and then "kernel" if there is one. Once fitted, only those in use."""
        return [name for name, used in zip(self._all_names(), self._in_use(), strict=True) if used]

    @property
    def thresholds_(self) -> Tensor:
        """(L,) the scores from which labels are given by default, chosen on held-out photos."""
        return self.fusion.thresholds

    def fit(
        self,
        images: Photos,
        labels: LabelsLike,
        *,
        groups: "Groups | None" = None,
        skip_unreadable: bool = False,
    ) -> Self:
        """Learn from tagged photos. If this fails or is interrupted, an earlier fit stays.

        Inside `across_ranks` every rank passes all the photos, and works on its share.

        Args:
            images: N photos.
            labels: Each photo's labels, as anything that `Hierarchy.encode` takes.
            groups: A number or name for each photo, or None where it has none. Photos of one value, such as
                those of one occasion, are held out together, so that scores hold for new groups.
            skip_unreadable: List the photos that cannot be read in a warning, and not in an error.

        Returns:
            This annotator.
        """
        self.cross_fit(images, labels, groups=groups, skip_unreadable=skip_unreadable)
        return self

    @all_or_nothing
    def cross_fit(
        self,
        images: Photos,
        labels: LabelsLike,
        *,
        groups: "Groups | None" = None,
        skip_unreadable: bool = False,
    ) -> HeldOut:
        """Do what `fit` does, and return the photos' held-out scores, which cost nothing more.

        Args:
            images, labels, groups, skip_unreadable: As for `fit`.
        """
        if isinstance(images, Tensor):
            self._follow(images)
        self.held_out_ = None
        truth = self.hierarchy.encode(labels).to(self.device)
        return train(
            self, list_images(images), truth, rows_like(groups, images, "groups", "images"), skip_unreadable
        )

    def forward(self, images: Photos) -> Tensor:
        """Return (N, L) probabilities in the order of `hierarchy.names`. No child scores above its parent.

        Args:
            images: N photos. Those that cannot be read are all listed in one `ValueError`.
        """
        scores, failures = self._scores(list_images(images), members=False)
        if failures:
            raise unreadable(failures, "score_readable answers for the others")
        return scores[:, 0].to(self.dtype)

    def score_readable(self, images: Photos, *, members: bool = False) -> tuple[Tensor, dict[int, str]]:
        """Return the scores, with a row of NaN for each photo that cannot be read, and its message by row.

        Inside `across_ranks` every rank passes all the photos, and gets all the scores.

        Args:
            images: N photos.
            members: Give (N, 1 + members, L) scores: the fused ones, then those of each of `member_names`.
                A set that serves only the kernel has NaN.
        """
        sources = list_images(images)
        require_one_list(sources)
        own = ranks.share(len(sources))
        scores, failures = self._scores(sources[own.start : own.stop], members)
        messages = ranks.gather([(own[row], message) for row, message in failures])
        scores = ranks.gather_rows(scores if members else scores[:, 0]).to(self.dtype)
        return scores, dict(sorted(pair for part in messages for pair in part))

    def decide(
        self,
        scores: Tensor,
        threshold: float | ArrayLike | None = None,
        top: int | None = None,
        *,
        leaves: bool = False,
    ) -> Tensor:
        """Return, as (N, L) bool, the labels that scores call for, with their ancestors and by the rules.

        Unless a `threshold` is given, a photo unlike any in training gets none.

        Args:
            scores: (N, L), from this annotator.
            threshold: A number, or (L,), in place of `thresholds_`.
            top: Take this many of the tags that training photos had, whatever the threshold. Among tags
                that are not likely, rare ones are favoured.
            leaves: Have `top` pick only from labels without children.
        """
        self._require_fitted(len(self.fusion.thresholds))
        scores = as_scores(in_order(scores, self.hierarchy))
        check_width(scores, self.hierarchy)
        device, scores = scores.device, scores.float().to(self.device)
        if threshold is None:
            scores = scores.masked_fill(self.fusion.unknown(scores)[:, None], torch.nan)
        among = None
        if top is not None:
            among = self.fusion.tags
            if leaves:
                among = among & scored_labels(self.hierarchy, leaves=True).to(self.device)
            picked = top_labels(self.fusion.merits(scores), top, among)[1]
            scores = scores.scatter(1, picked, scores.gather(1, picked) + 2)  # the rules still go by score
        threshold = self.thresholds_ if threshold is None else threshold
        return decide(scores, self.hierarchy, threshold, top, self.rules, among).to(device)

    def predict(
        self, images: Photos, threshold: float | ArrayLike | None = None, *, top: int | None = None
    ) -> Tensor:
        """Return each photo's labels as (N, L) bool.

        Args:
            images: N photos.
            threshold, top: As for `decide`.
        """
        return self.decide(self(images), threshold, top)

    def annotate(
        self, images: Photos, top: int | None = 5, threshold: float | ArrayLike | None = None
    ) -> list[list[tuple[str, float]]]:
        """Return each photo's (label, score) pairs, best first, without labels that are only ever implied.

        Args:
            images: N photos.
            top: The most pairs for a photo. With None, they are those that reach `thresholds_`.
            threshold: A score, or (L,) scores, that the pairs must reach.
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
        """Give a loaded annotator your own modules again. Copies of them get the saved weights.

        Args:
            *modules: Those among the descriptors in their order, then the backbone if it was a module.

        Returns:
            This annotator.
        """
        waiting = self._own_modules()
        if len(modules) != len(waiting):
            raise ValueError(f"this annotator has {len(waiting)} module(s) of your own, got {len(modules)}")
        for holder, module in zip(waiting, modules, strict=True):
            holder.attach(module)
        return self

    def export(self, path: PathLike) -> float:
        """Write an annotator with a backbone as an ONNX file, checked in onnxruntime.

        Its input `image` is one (H, W, 3) uint8 photo of any size, and its output `scores` is (1, L).

        Args:
            path: The file. It is written only if its scores agree with this annotator's.

        Returns:
            The largest difference in a score that the check found.

        Raises:
            ValueError: If a descriptor set in use cannot be exported, or the check fails.
        """
        self._require_fitted(len(self.fusion.thresholds))
        return export_annotator(self, path)

    def _own_modules(self) -> list[ModuleDescriptor | Backbone]:
        """Return what holds a module whose code a file cannot keep."""
        holders: list[Any] = [d for d in self.descriptors.values() if isinstance(d, ModuleDescriptor)]
        return holders + ([self.backbone] if self.backbone and self.backbone._blueprint is None else [])

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {
            "hierarchy": self.hierarchy.to_dict(),
            "descriptors": {name: recipes.to_settings(d) for name, d in self.descriptors.items()},
            "backbone": None,  # it is among the descriptors
            "rules": None if self.rules is None else self.rules.to_dict(),
            "cache": None,
            "memory": None,
        }

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Self:
        rebuilt: dict[str, Any] = {
            "hierarchy": Hierarchy.from_dict(settings["hierarchy"]),
            "descriptors": {name: recipes.from_settings(d) for name, d in settings["descriptors"].items()},
            "backbone": None,  # a file must not start a download, or name a folder to write to
            "rules": None if settings["rules"] is None else LabelRules.from_dict(settings["rules"]),
            "cache": None,
        }
        return cls(**settings | rebuilt)

    def _facts(self) -> dict[str, Any]:
        return {} if self.held_out_ is None else {"held_out": self.held_out_}

    def _restore(self, facts: dict[str, Any]) -> None:
        self.held_out_ = facts["held_out"]

    def extra_repr(self) -> str:
        return f"{self.hierarchy}, members={self.member_names}"
