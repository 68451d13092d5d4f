"""The models, files and rows that the commands are given, and each rank's share of them."""

import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import hmlc
from pcanet_torch._core import ranks

from ..forest import HMLCForest


def load_model(path: Path, device: torch.device) -> Any:
    model = hmlc.load(path, device)
    if isinstance(model, HMLCForest):
        return model
    if not isinstance(model, hmlc.ImageAnnotator):
        raise ValueError(
            f"{path} holds a {type(model).__name__}: this command needs a forest or an annotator"
        )
    from ..descriptors import ModuleDescriptor

    if not len(model.fusion.tags):
        raise ValueError(f"{path} holds an annotator that was never trained: make one with hmlc train")
    if any(isinstance(descriptor, ModuleDescriptor) for descriptor in model.descriptors.values()):
        raise ValueError(f"{path} needs a module of your own: in Python, call hmlc.load(path).attach(module)")
    return model


def score_rows(forest: HMLCForest, X: Tensor, rows: Tensor) -> Tensor:
    return ranks.gather_rows(forest(take_rows(X, own_rows(rows))))


def own_rows(rows: Tensor) -> Tensor:
    share = ranks.share(len(rows))
    return rows[share.start : share.stop]


def take_rows(matrix: Tensor, rows: Tensor) -> Tensor:
    if len(rows) == matrix.shape[0]:
        return matrix
    return (matrix if matrix.layout == torch.strided else matrix.to_sparse_coo()).index_select(0, rows)


def labelled_rows(labelled: Tensor, paths: list[Path]) -> Tensor:
    rows = labelled.nonzero()[:, 0]
    if not len(rows):
        raise ValueError(f"{paths[0]}: there is no row with labels")
    if len(rows) < len(labelled) and ranks.rank() == 0:
        message = (
            f"left out {len(labelled) - len(rows):,} of {len(labelled):,} rows, whose labels are missing (?)"
        )
        warnings.warn(message, stacklevel=1)
    return rows


def is_arff(path: Path) -> bool:
    return path.name.lower().endswith((".arff", ".arff.txt"))


def arff_files(paths: list[Path]) -> list[Path]:
    files = []
    for path in paths:
        inside = sorted(p for p in path.glob("[!.]*") if is_arff(p)) if path.is_dir() else [path]
        if not inside:
            raise ValueError(f"{path}: the folder holds no ARFF file, and this model was trained on ARFF")
        files += inside
    return files


def refuse_arff(paths: list[Path]) -> None:
    for path in filter(is_arff, paths):
        raise ValueError(f"{path}: this model annotates photos, and cannot read ARFF")
