"""PCANet features, a linear SVM and plant identification, as torch modules."""

from typing import TYPE_CHECKING

from ._core.lazy import lazy_exports

if TYPE_CHECKING:
    from ._core.backend import use_backend as use_backend
    from ._core.model import load as load
    from ._core.progress import show_progress as show_progress
    from ._core.ranks import across_ranks as across_ranks
    from .color import rgb_to_hsy as rgb_to_hsy
    from .pcanet.network import PCANet as PCANet
    from .plants.identifier import PlantIdentifier as PlantIdentifier
    from .svm.classifier import LinearSVM as LinearSVM

__version__ = "0.5.0"

__all__, __getattr__, __dir__ = lazy_exports(__name__)
