"""Forests for hierarchical multi-label classification, and photo annotation with them."""

from typing import TYPE_CHECKING

from pcanet_torch import __version__ as __version__
from pcanet_torch._core.lazy import lazy_exports

if TYPE_CHECKING:
    from pcanet_torch._core.backend import use_backend as use_backend
    from pcanet_torch._core.progress import show_progress as show_progress
    from pcanet_torch._core.ranks import across_ranks as across_ranks

    from . import annotation as annotation
    from . import decisions as decisions
    from . import descriptors as descriptors
    from . import estimators as estimators
    from . import metrics as metrics
    from .annotation.annotator import ImageAnnotator as ImageAnnotator
    from .data.loading import load as load
    from .data.reader import TableData as TableData
    from .data.reader import read_arff as read_arff
    from .data.reader import read_table as read_table
    from .forest import HMLCForest as HMLCForest
    from .hierarchy.hierarchy import Hierarchy as Hierarchy
    from .hierarchy.rules import LabelRules as LabelRules

__all__, __getattr__, __dir__ = lazy_exports(__name__)
