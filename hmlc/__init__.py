"""Forests for hierarchical multi-label classification, and photo annotation with them."""

from typing import TYPE_CHECKING

from pcanet_torch.lazy import lazy_exports

if TYPE_CHECKING:
    from pcanet_torch.backend import use_backend as use_backend
    from pcanet_torch.progress import show_progress as show_progress
    from pcanet_torch.ranks import across_ranks as across_ranks

    from . import metrics as metrics
    from .annotation.annotator import ImageAnnotator as ImageAnnotator
    from .arff.reader import read_arff as read_arff
    from .forest import HMLCForest as HMLCForest
    from .hierarchy import Hierarchy as Hierarchy
    from .loading import load as load
    from .rules import LabelRules as LabelRules

_HOMES = {
    "HMLCForest": ".forest",
    "Hierarchy": ".hierarchy",
    "ImageAnnotator": ".annotation.annotator",
    "LabelRules": ".rules",
    "across_ranks": "pcanet_torch.ranks",
    "load": ".loading",
    "metrics": ".metrics",
    "read_arff": ".arff.reader",
    "show_progress": "pcanet_torch.progress",
    "use_backend": "pcanet_torch.backend",
}
__all__ = list(_HOMES)
__getattr__, __dir__ = lazy_exports(__name__, _HOMES)
