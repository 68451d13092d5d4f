"""`hmlc export`."""

from pathlib import Path

import torch

import hmlc
from pcanet_torch._core.progress import notice, task
from pcanet_torch._io.onnx import check_onnx_output

from ..forest import HMLCForest
from . import photos


def export(path: Path, output: Path) -> None:
    check_onnx_output(output)
    model = hmlc.load(path)
    is_forest = isinstance(model, HMLCForest)
    with task("Exporting and checking"):
        difference = (model if is_forest else photos.checked(model, path)).export(output)
    megabytes = output.stat().st_size / 1e6
    notice(
        f"Wrote {output} ({megabytes:,.1f} MB). In onnxruntime its scores differ by {difference:.1g} at most"
    )
    if is_forest and model.feature_dtype == torch.float64:
        notice("It takes X as float64, because float32 would blur some columns, as it does dates")
