"""PCANet features, a linear SVM and plant identification, as torch modules."""

from typing import TYPE_CHECKING

from .lazy import lazy_exports

if TYPE_CHECKING:
    from .backend import use_backend as use_backend
    from .color import rgb_to_hsy as rgb_to_hsy
    from .modelfile import load as load
    from .pcanet.network import PCANet as PCANet
    from .plants.identifier import PlantIdentifier as PlantIdentifier
    from .progress import show_progress as show_progress
    from .ranks import across_ranks as across_ranks
    from .svm.classifier import LinearSVM as LinearSVM

_HOMES = {
    "LinearSVM": ".svm.classifier",
    "PCANet": ".pcanet.network",
    "PlantIdentifier": ".plants.identifier",
    "across_ranks": ".ranks",
    "load": ".modelfile",
    "rgb_to_hsy": ".color",
    "show_progress": ".progress",
    "use_backend": ".backend",
}
__all__ = list(_HOMES)
__getattr__, __dir__ = lazy_exports(__name__, _HOMES)
