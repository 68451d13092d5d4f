"""Forests of predictive clustering trees.

Data moves one way: `inputs` → `data` → `grow` (`search`, `subsets`, `partition`, `leaves`) → `trees` →
`predict`. Files that end in `_numba` or `_triton` hold the fused twins of the file they are named for,
or parts that several twins share.
"""

from .model import HMLCForest

__all__ = ["HMLCForest"]
