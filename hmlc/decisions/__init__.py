"""From (N, L) scores to sets of labels that obey the hierarchy. Everything runs on the scores' device."""

from ..hierarchy.rules import LabelRules as LabelRules
from .ancestry import cap_by_parents, cap_sums_by_parents, raise_to_children, with_ancestors
from .ancestry import steps_down as steps_down
from .sets import decide, single_path, top_labels
from .thresholds import choose_thresholds

__all__ = [
    "cap_by_parents",
    "cap_sums_by_parents",
    "choose_thresholds",
    "decide",
    "raise_to_children",
    "single_path",
    "top_labels",
    "with_ancestors",
]
