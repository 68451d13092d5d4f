"""The descriptor sets that go by a name, and the two recipes."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import nn

from pcanet_torch._core.backbone import Backbone, BackboneLike
from pcanet_torch._io.tables import suggestion
from pcanet_torch.pcanet.network import PCANet

from .. import descriptors as library
from ..descriptors.descriptor import Descriptor
from ..descriptors.keypoints import SAMPLINGS
from ..descriptors.networks import BackboneDescriptor
from ..descriptors.patches import LOCALS
from ..descriptors.sift import COLORS

EXIF = "exif"
BACKBONE = "backbone"

Choices = Sequence[str | nn.Module] | Mapping[str, str | nn.Module]

_WORDS = {f"{sampling}_{color}": (color, sampling) for sampling in SAMPLINGS for color in COLORS}
_PLAIN: dict[str, Callable[[], Descriptor]] = {
    "rgb": library.RGBHistogram,
    "hsv": library.HSVHistogram,
    "lbp": library.LBP,
    "gist": library.GIST,
    "pcanet": library.PCANetDescriptor,
}
_FISHER = {f"fisher_{local}": local for local in LOCALS}

DEFAULT_SETS = ("hsv", "lbp", "gist", *_FISHER, EXIF)
SETS_BESIDE_A_BACKBONE = ("fisher_color", EXIF)  # a network trained to ignore colour lacks little else
DEFAULT_FOREST: dict[str, Any] = {"max_features": 0.1, "min_samples_leaf": 8, "w0": 1.0}

PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {
        "descriptors": (*_WORDS, "lbp", "gist", "rgb", EXIF),
        "forest": {"min_samples_leaf": 1},
        "n_components": None,
        "kernel": False,
        "weights": "equal",
        "longest": 500,
        "codebook_photos": 8000,
    },
}


def build_sets(
    choices: Choices | None, backbone: BackboneLike | None, seed: int
) -> dict[str, Descriptor | None]:
    """Give each choice a name and a descriptor of its own. EXIF, which needs no pixels, has None."""
    if choices is None:
        choices = DEFAULT_SETS if backbone is None else SETS_BESIDE_A_BACKBONE
    if isinstance(choices, str | nn.Module) or (not choices and backbone is None):
        raise ValueError(f"descriptors must be a list or dict of names and modules, got {choices!r:.60}")
    if isinstance(choices, Mapping):
        named = dict(choices)
        if "kernel" in named or not all(isinstance(name, str) for name in named):
            raise ValueError(f"descriptors' names must be text other than 'kernel', got {list(named)}")
    else:
        named = {}
        for position, choice in enumerate(choices, 1):
            name = choice if isinstance(choice, str) else type(choice).__name__
            named[f"{name}_{position}" if name in named else name] = choice
    if backbone is not None and BACKBONE in named:
        raise ValueError(f"with a backbone, no descriptor may be called {BACKBONE!r}")
    sets = {name: _build(choice, seed) for name, choice in named.items()}
    return sets if backbone is None else sets | {BACKBONE: BackboneDescriptor(Backbone(backbone))}


def to_settings(descriptor: Descriptor | None) -> Any:
    """Return a descriptor in full, so that a saved model does not depend on what a name stands for."""
    return EXIF if descriptor is None else [type(descriptor).__name__, descriptor._settings()]


def from_settings(saved: Any) -> str | Descriptor:
    """Return the unfitted descriptor that `to_settings` described."""
    if saved == EXIF:
        return EXIF
    name, settings = saved
    if name == BackboneDescriptor.__name__:
        return BackboneDescriptor._from_settings(settings)
    kind = getattr(library, name) if name in library.__all__ else None
    if not (isinstance(kind, type) and issubclass(kind, Descriptor)):
        raise ValueError(f"it uses the descriptor {name!r}, which this release does not have")
    return kind._from_settings(settings)


def _build(choice: str | nn.Module, seed: int) -> Descriptor | None:
    if isinstance(choice, Descriptor):
        own = type(choice).__module__.startswith(library.__name__)
        # A file cannot hold a subclass's code, so it is saved and attached like any module of the user's.
        return copy.deepcopy(choice) if own else library.ModuleDescriptor(choice, None)
    if isinstance(choice, PCANet):
        return library.PCANetDescriptor(copy.deepcopy(choice), 128)
    if isinstance(choice, nn.Module):
        return library.ModuleDescriptor(choice)
    if not isinstance(choice, str):
        raise TypeError(f"a descriptor must be a name or an nn.Module, got {choice!r:.60}")
    if choice in _WORDS:
        return library.BagOfWords(*_WORDS[choice], random_state=seed)
    if choice in _FISHER:
        return library.FisherVector(_FISHER[choice], random_state=seed)
    if choice in _PLAIN:
        return _PLAIN[choice]()
    if choice != EXIF:
        known = [*_PLAIN, EXIF, *_FISHER, *_WORDS]
        raise ValueError(f"unknown descriptor {choice!r}{suggestion(choice, known)}: use {', '.join(known)}")
    return None
