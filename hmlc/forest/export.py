"""Writing a forest as an ONNX file, with all that is needed to use it in the metadata."""

from typing import Any

import torch
from torch import Tensor

from pcanet_torch._core.backbone import float32_copy
from pcanet_torch._io.files import PathLike
from pcanet_torch._io.onnx import write_onnx

from .csr import Matrix
from .fitted import FittedForest
from .trees import COLUMN, SUBSET

_TOLERANCE = 1e-4
_CHECKED_ROWS, _CHECKED_CELLS = 64, 1 << 22
_MISSING_SHARE = 0.05


def export_forest(forest: FittedForest, path: PathLike, deciding: dict[str, Any]) -> float:
    """Write the file, with `deciding` among its metadata, and return the check's largest difference."""
    forest = float32_copy(forest)
    X = _rows_at_thresholds(forest)
    checks = [(rows, forest(Matrix.dense(rows))) for rows in (X, X[:1])]
    metadata = _metadata(forest) | deciding
    return write_onnx(
        forest, path, input_name="X", axes={0: "rows"}, checks=checks, tolerance=_TOLERANCE, metadata=metadata
    )


def _rows_at_thresholds(forest: FittedForest) -> Tensor:
    """Make up rows of values on or just above the thresholds, of categories, and of missing values."""
    width, generator = forest.n_features_in_, torch.Generator().manual_seed(0)
    X = forest.split_thresholds.new_zeros(min(max(_CHECKED_CELLS // width, 2), _CHECKED_ROWS), width)
    own = (forest.splits[:, COLUMN] < width).nonzero()[:, 0]
    for row in X if len(own) else ():
        picked = own[torch.randint(len(own), (min(4 * width, len(own)),), generator=generator)]
        chance, values = torch.rand(len(picked), generator=generator), forest.split_thresholds[picked]
        values = values.where(chance < 0.5, values.nextafter(values + torch.inf)).nan_to_num(0, 0, 0)
        codes = (chance * 8 * forest.subsets.shape[1]).floor()
        row[forest.splits[picked, COLUMN]] = values.where(forest.splits[picked, SUBSET] < 0, codes)
    return X.masked_fill_(torch.rand(X.shape, generator=generator) < _MISSING_SHARE, torch.nan)


def _metadata(forest: FittedForest) -> dict[str, Any]:
    return {
        "labels": forest.hierarchy.names,
        "parents": forest.hierarchy.parents,
        "thresholds": forest.thresholds_.tolist(),
        "columns": forest.feature_names,
        "categories": forest.categories,
        "times": forest.times,
    }
