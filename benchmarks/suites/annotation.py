"""The photo annotator on Corel5k, from files to scores, and through the command on generated photos."""

import resource
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from PIL import Image
from torch import nn

from hmlc import Hierarchy, ImageAnnotator
from hmlc.annotation import evaluate_photos, read_photos

from ..harness import Bench
from .descriptors.scenes import photos

_FIGURES = {"mean_auc": "mean_auc", "mean_eer": "mean_eer", "macro_ap": "mAP", "f1_at_5": "f1_at_5"}


def run(bench: Bench) -> None:
    for count in 50, 500:
        _commands(bench, count)
    if bench.data is None:
        return
    if bench.wants(case := "Corel5k, default recipe"):
        _corel(bench, bench.data / "corel5k", case, "default", again=True)
    if bench.wants(case := "Corel5k, ResNet-18 features") and find_spec("timm"):
        _corel(bench, bench.data / "corel5k", case, "default", descriptors={"resnet18": _resnet()})
    if bench.wants(case := "Corel5k, the paper's recipe"):
        _corel(bench, bench.data / "corel5k", case, "paper")


def _resnet() -> nn.Module:
    import timm
    from torchvision.transforms.v2 import Normalize

    from hmlc.descriptors import ModuleDescriptor

    backbone: Any = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0)
    normalize = Normalize(backbone.pretrained_cfg["mean"], backbone.pretrained_cfg["std"])
    return ModuleDescriptor(nn.Sequential(normalize, backbone), size=None)


def _corel(bench: Bench, folder: Path, case: str, recipe: str, again: bool = False, **overrides: Any) -> None:
    """Train with an empty cache, and with `again` once more with the full one."""
    hierarchy = Hierarchy.read(folder / "hierarchy.txt")
    train, test = (read_photos(folder / name, hierarchy) for name in ("train.csv", "test.csv"))
    figures = {}
    with tempfile.TemporaryDirectory() as scratch:
        annotator = ImageAnnotator.preset(recipe, hierarchy, cache=scratch, **overrides).to(bench.device)
        for name in ["train_seconds", "train_from_cache_seconds"][: 1 + again]:
            start = time.perf_counter()
            annotator.fit(train.paths, train.Y)
            figures[name] = time.perf_counter() - start
        annotator.save(model := Path(scratch, "model.safetensors"))
        figures["model_mb"] = model.stat().st_size / 1e6
    start = time.perf_counter()
    result = evaluate_photos(annotator, test, leaves=True)
    figures["evaluate_seconds"] = time.perf_counter() - start
    # The whole process's peak, so run a case by itself to measure it.
    figures["peak_mb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    scores = {name: result[key] for key, name in _FIGURES.items()}
    bench.record(case, **scores, ontology_score=result["ontology_score"], **figures)
    for member in result["descriptors"] if not overrides else ():
        bench.record(
            f"{case}: {member['descriptor']} alone", **{n: member[key] for key, n in _FIGURES.items()}
        )


def _commands(bench: Bench, count: int) -> None:
    cases = [f"hmlc {verb}, {count} photos of 500×375" for verb in ("train", "predict")]
    if not any(map(bench.wants, cases)):
        return
    with tempfile.TemporaryDirectory() as scratch:
        for n, pixels in enumerate(photos(count, 375, 500)):
            Image.fromarray(pixels.permute(1, 2, 0).numpy()).save(Path(scratch, f"{n}.jpg"))
        rows = [f"{n}.jpg,{'flower' if n % 2 else 'temple@sky'}" for n in range(count)]
        Path(scratch, "photos.csv").write_text("\n".join(["image,labels", *rows]))

        def command(*args: str) -> None:
            line = [sys.executable, "-m", "hmlc", *args, "--device", str(bench.device)]
            subprocess.run(line, check=True, capture_output=True)

        table, model = f"{scratch}/photos.csv", f"{scratch}/model.safetensors"
        train = "train", table, "-o", model, "--no-cache"
        bench.compare(cases[0], {"hmlc": lambda: command(*train)}, repeats=0)
        if not Path(model).exists():
            command(*train)
        bench.compare(cases[1], {"hmlc": lambda: command("predict", model, scratch)}, repeats=0)
