"""`hmlc train` and `predict` on photos: by each recipe and with a backbone, generated and from Corel5k.

The two rows on all of Corel5k that take minutes, "with dinov2" and "paper's recipe", run only if `--only`
names them.
"""

import json
import shutil
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from PIL import Image

import hmlc
from hmlc.annotation import evaluate_photos, read_photos

from ..harness import Bench
from .descriptors.scenes import photos

_FIGURES = {"mean_auc": "mean_auc", "macro_ap": "mAP", "f1_at_5": "f1_at_5"}
_RECIPES = {
    "default recipe": (),
    "paper's recipe": ("--recipe", "paper"),
    "with dinov2": ("--backbone", "dinov2"),
}

# What a user would otherwise write: arguments are the table of photos and the device.
_PROBE = """
import csv, sys, timm, torch
from pathlib import Path
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer

table, device = Path(sys.argv[1]), sys.argv[2]
net = timm.create_model("vit_small_patch14_reg4_dinov2.lvd142m", pretrained=True, img_size=224)
net.eval().to(device)
prepare = timm.data.create_transform(224, crop_pct=1.0, crop_mode="squash")
rows = list(csv.DictReader(table.open()))
pixels = torch.stack([prepare(Image.open(table.parent / row["image"]).convert("RGB")) for row in rows])
with torch.inference_mode():
    vectors = torch.cat([net(batch.to(device)).cpu() for batch in pixels.split(32)])
truth = MultiLabelBinarizer().fit_transform(row["labels"].split("@") for row in rows)
OneVsRestClassifier(LogisticRegression()).fit(vectors.numpy(), truth)
"""


def run(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        _generated(bench, Path(scratch))
        if bench.data is not None:
            _corel(bench, bench.data / "corel5k", Path(scratch))


def _command(bench: Bench, *arguments: object) -> str:
    return bench.python("-m", "hmlc", *arguments, "--device", bench.device)


def _generated(bench: Bench, folder: Path) -> None:
    rows = [f"{n}.jpg,{'flower' if n % 2 else 'temple@sky'}" for n in range(200)]
    for n, pixels in enumerate(photos(len(rows), 375, 500)):
        Image.fromarray(pixels.permute(1, 2, 0).numpy()).save(folder / f"{n}.jpg")
    for recipe, count in ("default recipe", 200), ("paper's recipe", 4), ("with dinov2", 24):
        table, model = folder / f"{count}.csv", folder / f"{count}.safetensors"
        table.write_text("\n".join(["image,labels", *rows[:count]]))
        train = partial(_command, bench, "train", table, "-o", model, "--no-cache", *_RECIPES[recipe])
        contenders = {"hmlc": train}
        if recipe == "with dinov2":
            if not find_spec("timm"):
                continue
            contenders["timm and scikit-learn"] = partial(bench.python, "-c", _PROBE, table, bench.device)
        bench.compare(f"hmlc train, {count} photos of 500×375, {recipe}", contenders, repeats=2)
        for case, asked in ("1 photo", folder / "0.jpg"), (f"{count} photos of 500×375", table):
            if recipe == "default recipe" and bench.wants(case := f"hmlc predict, {case}, {recipe}"):
                if not model.exists():
                    train()
                bench.compare(case, {"hmlc": partial(_command, bench, "predict", model, asked)}, repeats=2)


def _corel(bench: Bench, folder: Path, scratch: Path) -> None:
    """Train from an empty cache, and by the default recipe again with 100 more photos."""
    model, cache, added = scratch / "corel.safetensors", scratch / "cache", scratch / "added.csv"
    options = "-o", model, "--hierarchy", folder / "hierarchy.txt", "--cache", cache, "--json"

    def quality(printed: str) -> dict[str, float]:
        annotator = hmlc.load(model, bench.device)
        result = evaluate_photos(
            annotator, read_photos(folder / "test.csv", annotator.hierarchy), leaves=True
        )
        own = {
            "held_out_mAP": json.loads(printed)["held_out"]["macro_ap"],
            "model_mb": model.stat().st_size / 1e6,
        }
        return {name: result[key] for key, name in _FIGURES.items()} | own

    for recipe, arguments in _RECIPES.items():
        if recipe != "default recipe" and recipe not in bench.pattern:
            continue
        shutil.rmtree(cache, ignore_errors=True)
        train = partial(_command, bench, "train", folder / "train.csv", *options, *arguments)
        bench.compare(f"hmlc train, Corel5k, {recipe}", {"hmlc": train}, quality, repeats=0)
        if recipe == "default recipe" and cache.exists():
            added.write_text("\n".join((folder / "test.csv").read_text().splitlines()[:101]))
            again = partial(train, added, "--root", folder)
            bench.compare(
                f"hmlc train, Corel5k, {recipe}, again with 100 more photos", {"hmlc": again}, repeats=0
            )
