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

# What a user would otherwise write: arguments are "train" or "predict", a table of photos and the device.
_PROBE = """
import csv, pickle, sys, timm, torch
from pathlib import Path
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer

command, table, device = sys.argv[1], Path(sys.argv[2]), sys.argv[3]
net = timm.create_model("vit_small_patch14_reg4_dinov2.lvd142m", pretrained=True, img_size=224)
net.eval().to(device)
prepare = timm.data.create_transform(224, crop_pct=1.0, crop_mode="squash")
rows = list(csv.DictReader(table.open()))
pixels = torch.stack([prepare(Image.open(table.parent / row["image"]).convert("RGB")) for row in rows])
with torch.inference_mode():
    vectors = torch.cat([net(batch.to(device)).cpu() for batch in pixels.split(32)])
if command == "train":
    truth = MultiLabelBinarizer().fit_transform(row["labels"].split("@") for row in rows)
    model = OneVsRestClassifier(LogisticRegression()).fit(vectors.numpy(), truth)
    table.with_suffix(".pickle").write_bytes(pickle.dumps(model))
else:
    print(pickle.loads(table.with_suffix(".pickle").read_bytes()).predict(vectors.numpy()))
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
    for recipe, count in ("default recipe", 200), ("paper's recipe", 4), ("with dinov2", 200):
        if recipe == "with dinov2" and not find_spec("timm"):
            continue
        table, model = folder / f"{recipe}.csv", folder / f"{recipe}.safetensors"
        table.write_text("\n".join(["image,labels", *rows[:count]]))
        jobs = {
            "train": {
                "hmlc": partial(_command, bench, "train", table, "-o", model, "--no-cache", *_RECIPES[recipe])
            },
            "predict": {"hmlc": partial(_command, bench, "predict", model, table)},
        }
        for job, contenders in jobs.items() if recipe == "with dinov2" else ():
            contenders["timm and scikit-learn"] = partial(
                bench.python, "-c", _PROBE, job, table, bench.device
            )
        bench.compare(f"hmlc train, {count} photos of 500×375, {recipe}", jobs["train"], repeats=1)
        if recipe == "paper's recipe":
            continue
        one = {"hmlc": partial(_command, bench, "predict", model, folder / "0.jpg")}
        for asked, contenders in ("1 photo", one), (f"{count} photos of 500×375", jobs["predict"]):
            if bench.wants(case := f"hmlc predict, {asked}, {recipe}"):
                for train in () if model.exists() else jobs["train"].values():
                    train()
                bench.compare(case, contenders, repeats=1)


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
