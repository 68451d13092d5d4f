"""Forests of predictive clustering trees.

Data moves one way: `validation` → `coded_data` → `grow` → `trees` → `predict`. For each level of the trees,
`grow` calls `search` and `subsets`, which score splits by `criterion`, and then `partition`.
`copies` and `bags` decide each tree's rows, and `blend` its kind. After the trees, `scoring` adds the
`kernel_member` and `calibration`, both fitted out of bag.
`kernels/` holds their fused twins, named for the file that defines them, and the parts that twins share.
"""

from .model import HMLCForest

__all__ = ["HMLCForest"]
