"""`pcanet train` and `predict` from files, by each recipe and with a backbone, as whole processes."""

import csv
import shutil
import tempfile
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

import torch
from PIL import Image

from pcanet_torch import PCANet

from ..generated import textures, write_photos
from ..harness import Bench
from ..plain_pcanet import fastest, plain_filters, plain_transform

_CPU = torch.device("cpu")
_FIELD = 300  # photos for each command, so that importing torch and timm is not most of the time
_WAYS = {
    "paper recipe": ["--recipe", "paper"],
    "default recipe": [],
    "dinov2": ["--backbone", "dinov2"],
}
_PEERS = {"paper recipe": "Pillow, plain torch, LIBLINEAR", "dinov2": "timm, LogisticRegression"}


def run(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        generated = cache(partial(_generated, scratch))
        for way, training, test in ("paper recipe", 60, 200), ("default recipe", 60, 200):
            data = partial(generated, training, test)
            _train_and_predict(bench, way, "generated images", data, (training, test), scratch)
        if find_spec("timm"):
            kind, data = "generated images", partial(generated, _FIELD, _FIELD)
            if bench.data:
                kind, data = "field photos", partial(cache(_field_photos), bench.data, scratch)
            _train_and_predict(bench, "dinov2", kind, data, (_FIELD, _FIELD), scratch)
        if bench.wants(case := "pcanet predict, 4 photos of 12 megapixels, default recipe"):
            model, photos = scratch / "large", write_photos(scratch, 4, (3000, 4000), "jpg")
            _pcanet(bench, "train", generated(20, 10) / "train", "-o", model)
            bench.compare(case, {"ours": partial(_pcanet, bench, "predict", model, *photos)}, repeats=2)
        if bench.data:
            leaves = bench.data / "swedish-leaves"
            _train_and_predict(bench, "default recipe", "Swedish leaves", lambda: leaves, (853, 269), scratch)


def _train_and_predict(
    bench: Bench, way: str, kind: str, data: Callable[[], Path], sizes: tuple[int, int], scratch: Path
) -> None:
    """Time both commands. The default recipe has no outside peer: its rows stand beside the others'."""
    cases = [
        f"pcanet {job}, {count} {kind}, {way}" for job, count in zip(("train", "predict"), sizes, strict=True)
    ]
    if not any(map(bench.wants, cases)):
        return
    ours, theirs, training, test = scratch / "ours", scratch / "theirs.pt", data() / "train", data() / "test"
    trainers = {"ours": partial(_pcanet, bench, "train", training, "-o", ours, *_WAYS[way])}
    listing = "--top", 1, "--format", "csv"
    predictors = {"ours": partial(_pcanet, bench, "predict", ours, test, *listing)}
    if way in _PEERS and bench.device.type == "cpu":  # the peers would leave a GPU idle
        script = partial(bench.python, "-m", "benchmarks.plain_plants")
        options = _best_batches() if way == "paper recipe" else ()
        trainers[_PEERS[way]] = partial(script, "train", theirs, training, *options)
        predictors[_PEERS[way]] = partial(script, "predict", theirs, test, *options)
    bench.compare(cases[0], trainers, repeats=2)
    for train in trainers.values() if not bench.wants(cases[0]) else ():
        train()
    bench.compare(cases[1], predictors, _top1, repeats=2)


def _top1(output: str) -> dict[str, float]:
    rows = [row for row in csv.reader(output.splitlines()) if row[0] != "image"]
    return {"top-1": sum(Path(row[0]).parent.name == row[2] for row in rows) / len(rows)}


def _pcanet(bench: Bench, *arguments: object) -> str:
    return bench.python("-m", "pcanet_torch", *arguments, "--device", bench.device)


@cache
def _best_batches() -> tuple[int, int]:
    """Return the batch sizes at which plain torch computes features and filters fastest."""
    sample = textures(16, 3, 128, 128, _CPU)
    net = PCANet().fit(sample)
    features, filters = (fastest([partial(way, net)], sample)[1] for way in (plain_transform, plain_filters))
    return features, filters


def _field_photos(shared: Path, scratch: Path) -> Path:
    """Copy some of ImageCLEF's field photos into species folders. No plant is in both train/ and test/."""
    root, source = scratch / "field", shared / "imageclef2011"
    with (source / "train.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["setting"] == "photo"]
    rows.sort(key=lambda row: (row["species"], row["observation"]))
    plants = {plant: n for n, plant in enumerate(dict.fromkeys(row["observation"] for row in rows))}
    for side, split in enumerate(("train", "test")):
        for row in [row for row in rows if plants[row["observation"]] % 2 == side][:_FIELD]:
            (folder := root / split / row["species"]).mkdir(parents=True, exist_ok=True)
            shutil.copy(source / row["image"], folder)
    return root


def _generated(scratch: Path, training: int, test: int) -> Path:
    """Write textures of ten kinds as species folders under train/ and test/."""
    root = scratch / f"{training}+{test}"
    images = (255 * textures(training + test, 3, 240, 320, _CPU, classes=10)).byte().permute(0, 2, 3, 1)
    for number, pixels in enumerate(images.numpy()):
        folder = root / ("train" if number < training else "test") / str(number % 10)
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{number}.jpg", quality=90)
    return root
