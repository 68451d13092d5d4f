"""One organ's model: from pictures to each member's features, to their values, to scores.

The members are "counts" (PCANets and an SVM), "shape" (the outline of a lifted leaf), "backbone" (a
pretrained network) and "kernel" (the last two together). `members.py` fits them.
"""

import math
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from .._core.backbone import Backbone
from .._core.memory import empty, in_pieces, side_by_side
from .._core.model import Model
from .._core.precision import exact_float32
from ..color import as_float
from ..pcanet.features import count_type
from ..pcanet.network import PCANet
from ..svm.classifier import LinearSVM
from .blend import USUAL_SHARPNESS
from .classifiers import LinearMember
from .gallery import Gallery, sketch, structure
from .kernel import KernelMember
from .pictures import Pictures
from .recipes import Recipe, View
from .shape import SHAPE_FEATURES, shape_features

_LEAST_ORGAN_SHARE = 0.01  # an organ less likely than this is not asked
_LINEAR = "shape", "backbone"
_MIRRORS = [3], [2], [2, 3]
_SKETCH = 509  # numbers that stand for the counts in an embedding
_WIDEST_BACKBONE = 2053  # a longer output is folded to this


class OrganModel(Model):
    """From pictures to a score for each of `classes`.

    Attributes:
        classes: Numbers of species, or of organs for the model that tells organs apart.
        lifts: Whether this organ's leaves are lifted off their backgrounds.
        blend: Each member's weights for pictures without and with a lifted leaf. Others are not computed.
        kernel: The member for lifted leaves that also says how far to trust the others, if there is one.
        gallery: The training photos, unless this model tells organs apart or is of release 0.2.
    """

    def __init__(self, recipe: Recipe, lifts: bool = False) -> None:
        super().__init__()
        self.recipe, self.lifts = recipe, lifts
        self.nets: Any = nn.ModuleList(view.network() for view in recipe.views)
        self.svm = LinearSVM(recipe.C, fit_intercept=False, tol=1e-3, compact=True)
        self.linear: Any = nn.ModuleDict()
        self.kernel: KernelMember | None = None
        self.gallery: Gallery | None = None
        self.classes: list[int] = []
        self.blend = {"counts": [USUAL_SHARPNESS] * 2}

    @property
    def inputs(self) -> set[str]:
        """The members whose features are needed."""
        return {*self.blend, *(self.kernel.inputs if self.kernel else ())} - {"kernel"}

    def forward(self, features: Mapping[str, Tensor], pictures: Pictures) -> Tensor:
        """Return `(N, classes)` scores in float32, none of them 0, for `pictures` with these `features`."""
        found = pictures.found()
        if len(self.classes) == 1:
            return torch.ones(found.shape[0], 1, dtype=torch.float32, device=self.device)
        with exact_float32(self.device):
            # The SVM's own outputs would follow a `.half()` on the identifier.
            values = {
                name: self.svm._scores(part) if name == "counts" else self.linear[name](part, found)
                for name, part in features.items()
                if name in self.blend
            }
            trust = familiarity = torch.ones_like(found, dtype=torch.float32)
            if self.kernel is not None:
                values["kernel"], trust = self.kernel(features)
            if self.recipe.rejects and self.gallery is not None:
                nearest = self.gallery.distances(self.embed(features)).amin(1)
                familiarity = self.gallery.familiarity(nearest, found, structure(pictures.views[0]))
            return self.scores(values, found, trust, familiarity)

    def shares(self, pictures: Pictures) -> Tensor:
        """For the model that tells organs apart, return `(N, organs)` weights of their answers."""
        likely = self(self.features(pictures, None), pictures)
        likely = likely * (likely >= _LEAST_ORGAN_SHARE * likely.amax(1, keepdim=True))
        return likely / likely.sum(1, keepdim=True)

    def scores(
        self, values: Mapping[str, Tensor], found: Tensor, trust: Tensor, familiarity: Tensor
    ) -> Tensor:
        """Blend the members' values, flatten those of leaves without `trust`, and scale by `familiarity`."""
        logits = [
            values[name] * trust.new_tensor(each)[found.long(), None] for name, each in self.blend.items()
        ]
        scores = (torch.stack(logits).sum(0) * trust.where(found, 1)[:, None]).softmax(1)
        return (scores * familiarity.clamp(min=1e-6)[:, None]).clamp(min=1e-30)

    def features(
        self, pictures: Pictures, backbone: Backbone | None, members: Collection[str] | None = None
    ) -> dict[str, Tensor]:
        """Return the `(N, D)` features of `members`, by default `inputs`."""
        members, features = self.inputs if members is None else members, {}
        if "counts" in members:
            features["counts"] = self._counts(pictures.views)
        if "shape" in members:
            features["shape"] = _shapes(pictures)
        if "backbone" in members and backbone is not None:
            vectors = backbone(pictures.backbone)
            with exact_float32(self.device):
                features["backbone"] = sketch(vectors, _WIDEST_BACKBONE)
        return features

    def short(self, features: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return `features` with the counts folded to a few hundred numbers."""
        with exact_float32(self.device):
            return {
                name: sketch(part, _SKETCH) if name == "counts" else part for name, part in features.items()
            }

    def embed(self, features: Mapping[str, Tensor]) -> Tensor:
        """Return the `(N, D)` embeddings of pictures with these features."""
        assert self.gallery is not None
        return self.gallery.embed(self.short(features))

    def _counts(self, views: list[Tensor]) -> Tensor:
        """Return the whole numbers that the SVM works on."""
        recipe = self.recipe
        out = empty(views[0], (views[0].shape[0], sum(recipe.feature_lengths)), recipe.feature_type)
        columns = out.split(recipe.feature_lengths, 1)
        for net, view, pixels, part in zip(self.nets, recipe.views, views, columns, strict=True):
            self._count(net, view, pixels, part)
        return out

    def _count(self, net: PCANet, view: View, pixels: Tensor, out: Tensor) -> None:
        def write(piece: slice) -> None:
            images = view.images(pixels[piece])
            if view.mirrors:
                images = torch.cat([images, *(images.flip(dims) for dims in _MIRRORS[: view.mirrors])])
            counts, *mirrored = net._features(images, None, count_type(net.block_size)).chunk(
                1 + view.mirrors
            )
            if mirrored or self.recipe.roots:
                counts = sum(mirrored, counts.float())
            if self.recipe.roots:
                counts = counts.sqrt_().mul_(255 / math.sqrt(view.block_total)).round_()
            out[piece] = counts

        floats = out.shape[1] + net.groups * view.filters[0] * view.size**2
        in_pieces(write, len(pixels), 4 * (1 + view.mirrors) * floats, out.device)

    def _facts(self) -> dict[str, Any]:
        kept = self.gallery is not None
        return {"classes": self.classes, "blend": self.blend, "lifts": self.lifts, "gallery": kept}

    def _restore(self, facts: dict[str, Any]) -> None:
        blend = facts.get("blend") or {"counts": [facts["sharpness"]] * 2}
        self.blend = {name: [float(without), float(lifted)] for name, (without, lifted) in blend.items()}
        self.classes, self.lifts = [int(label) for label in facts["classes"]], bool(facts.get("lifts"))
        self.linear = nn.ModuleDict({name: LinearMember() for name in self.blend if name in _LINEAR})
        self.kernel = KernelMember() if "kernel" in self.blend else None
        self.gallery = Gallery() if facts.get("gallery") else None

    def _check(self) -> None:
        count = len(self.classes)
        shape = count, sum(self.recipe.feature_lengths)
        if count != 1 and "counts" in self.blend and self.svm.weight.shape != shape:
            raise ValueError(f"an organ's weights have shape {tuple(self.svm.weight.shape)}, not {shape}")
        if any(len(each.weight) != count or each.bias.shape != (2, count) for each in self.linear.values()):
            raise ValueError(f"an organ's classifiers do not suit its {count} classes")
        if self.kernel is not None and self.kernel.weight.shape != (len(self.kernel.leaves), count):
            raise ValueError(f"an organ's kernel does not suit its {count} classes")


def _shapes(pictures: Pictures) -> Tensor:
    """Return the shape features, with zeros where no leaf was found."""
    covers, found = pictures.cover, pictures.found()
    out = covers.new_zeros(covers.shape[0], SHAPE_FEATURES, dtype=torch.float32)

    def write(some: slice) -> None:
        with exact_float32(covers.device):
            out[some] = shape_features(as_float(covers[some])) * found[some, None]

    side_by_side(write, len(covers), 20 * covers[0].numel(), covers.device)
    return out
