"""Plant identification from files: against Pillow, plain torch and LIBLINEAR, and by accuracy."""

import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from scipy import sparse
from sklearn.svm import LinearSVC

from pcanet_torch import PCANet, PlantIdentifier, load, rgb_to_hsy
from pcanet_torch.images import open_image, read_ahead
from pcanet_torch.plants import Photo, evaluate, read_photos

from ..generated import textures
from ..harness import Bench
from ..plain_pcanet import fastest, plain_filters, plain_transform
from .images import pillow_images

SETS = "swedish-leaves", "kew-silhouettes", "oxford-flowers"
RECIPES = "default", "paper"
# The child reports its own peak, because getrusage would include what it inherits from this process.
_TRAIN_THEN_STATUS = """
import atexit, pcanet_torch.cli
atexit.register(lambda: print(open("/proc/self/status").read()))
pcanet_torch.cli.main()
"""


class PlainPipeline:
    """The paper's recipe from Pillow, plain torch at its best batch sizes, and LIBLINEAR."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        sample = textures(64, 3, 128, 128, device)
        self.net = PCANet().fit(sample)
        self.filter_batch = fastest([partial(plain_filters, self.net)], sample)[1]
        self.batch = fastest([partial(plain_transform, self.net)], sample)[1]

    def train(self, folder: Path, output: Path) -> "PlainPipeline":
        paths = sorted(folder.glob("*/*"))
        images = rgb_to_hsy(pillow_images(paths).to(self.device))
        for stage, weight in zip(
            self.net.stages, plain_filters(self.net, images, self.filter_batch), strict=True
        ):
            stage.weight = weight
        rows = sparse.vstack([self._sparse_counts(some) for some in images.split(self.batch)])
        svm = LinearSVC(dual=True, tol=0.1, fit_intercept=False, random_state=0)
        svm.fit(rows, [path.parent.name for path in paths])
        self.weight, self.classes = torch.from_numpy(svm.coef_).float().to(self.device), svm.classes_
        torch.save([self.net.state_dict(), self.weight], output)
        return self

    def identify(self, paths: list[Path]) -> list[str]:
        batches = rgb_to_hsy(pillow_images(paths).to(self.device)).split(self.batch)
        values = torch.cat([plain_transform(self.net, some, self.batch) @ self.weight.T for some in batches])
        return self.classes[values.argmax(1).tolist()].tolist()

    def _sparse_counts(self, images: torch.Tensor) -> Any:
        counts = plain_transform(self.net, images, self.batch).byte().cpu().numpy()
        places = np.flatnonzero(counts != 0)
        starts = np.searchsorted(places, np.arange(len(counts) + 1) * counts.shape[1])
        values = counts.ravel()[places].astype(np.float64)
        return sparse.csr_matrix((values, places % counts.shape[1], starts), counts.shape)


def run(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        _against_plain(bench, "120 generated images", _generated(scratch), scratch)
        if not bench.data:
            return
        _against_plain(bench, SETS[0], bench.data / SETS[0], scratch)
        for recipe in RECIPES:
            for name in SETS:
                if bench.wants(case := f"accuracy, {name}, {recipe} recipe"):
                    _accuracy(bench, case, bench.data / name, recipe)
            if bench.wants(case := f"pcanet train, {SETS[0]}, {recipe} recipe"):
                _command(bench, case, bench.data / SETS[0] / "train", recipe, scratch)
            if bench.wants(case := f"pcanet train, 10,000 images of 300 species, {recipe} recipe"):
                _command(bench, case, _augmented(bench.data, scratch / "copies"), recipe, scratch)


def _against_plain(bench: Bench, name: str, data: Path, scratch: Path) -> None:
    cases = f"files to a saved model, {name}", f"identify, {name}", f"identify one image, {name}"
    if not any(map(bench.wants, cases)):
        return
    paths = sorted((data / "test").glob("*/*"))
    # LIBLINEAR would leave a GPU idle for a minute.
    plain = PlainPipeline(bench.device) if bench.device.type == "cpu" else None

    def train(recipe: str) -> PlantIdentifier:
        model = PlantIdentifier(recipe).to(bench.device).fit(data / "train")
        model.save(scratch / recipe)
        return model

    def top1(model: Any) -> dict[str, float]:
        answers = [a if isinstance(a, str) else a[0].species for a in model.identify(paths)]
        return {
            "top-1": np.mean([a == path.parent.name for a, path in zip(answers, paths, strict=True)]).item()
        }

    trainers: dict[str, Any] = {"ours": partial(train, "paper")}
    if plain:
        trainers["Pillow, plain torch, LIBLINEAR"] = partial(plain.train, data / "train", scratch / "plain")
    bench.compare(cases[0], trainers, top1)
    if not bench.wants(cases[0]):
        for trainer in trainers.values():
            trainer()
    model = load(scratch / "paper", bench.device)
    for case, some in zip(cases[1:], (paths, paths[:1]), strict=True):
        peer = {"Pillow, plain torch": partial(plain.identify, some)} if plain else {}
        bench.compare(case, {"ours": partial(model.identify, some), **peer}, images=len(some))


def _accuracy(bench: Bench, case: str, data: Path, recipe: str) -> None:
    PlantIdentifier(recipe).to(bench.device).fit(read_photos(data / "train")[::50])  # loads the kernels
    start = time.perf_counter()
    model = PlantIdentifier(recipe).to(bench.device).fit(data / "train")
    seconds = time.perf_counter() - start
    result = evaluate(model, _in_pairs(read_photos(data / "test")))
    summary = result.summary()
    bench.record(
        case,
        top1=summary["top1"],
        mean_confidence=result.scores.amax(1).mean().item(),
        held_out_top1=model.validation_[""][1],
        image_score=summary["image_score"],
        pairs_by_borda=summary["observation_score_borda"],
        pairs_by_mean=summary["observation_score_mean"],
        training_seconds=seconds,
    )


def _in_pairs(photos: list[Photo]) -> list[Photo]:
    """Make an observation of every two photos of a species."""
    seen: Counter[str] = Counter()
    paired = []
    for photo in photos:
        paired.append(photo._replace(observation=f"{photo.species} {seen[photo.species] // 2}"))
        seen[photo.species] += 1
    return paired


def _command(bench: Bench, case: str, data: Path, recipe: str, scratch: Path) -> None:
    """Time the whole process, imports included, and take its peak resident memory."""
    output = scratch / "model"
    options = ["-o", str(output), "--recipe", recipe, "--device", str(bench.device)]
    start = time.perf_counter()
    command = [sys.executable, "-c", _TRAIN_THEN_STATUS, "train", str(data), *options]
    status = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    seconds = time.perf_counter() - start
    peak = 1024 * int(status.split("VmHWM:")[1].split()[0])
    bench.record(case, seconds=seconds, peak_mb=peak / 1e6, file_mb=output.stat().st_size / 1e6)


def _generated(scratch: Path) -> Path:
    images = (255 * textures(160, 3, 240, 320, torch.device("cpu"), classes=10)).byte().permute(0, 2, 3, 1)
    for number, image in enumerate(images.numpy()):
        folder = scratch / ("train" if number < 120 else "test") / str(number % 10)
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{number}.jpg", quality=90)
    return scratch


def _augmented(data: Path, folder: Path) -> Path:
    """Jittered copies of the real training images. A species turned by 45° or 90° counts as another."""
    species = [sorted(path.iterdir()) for name in SETS for path in sorted((data / name / "train").iterdir())]

    def write(number: int) -> None:
        label, draw = number % 300, random.Random(number)
        image = open_image(draw.choice(species[label % len(species)]), 200)
        angle = 45 * (label // len(species)) + draw.uniform(-10, 10)
        turned = image.rotate(angle, Image.Resampling.BILINEAR, True, fillcolor=image.getpixel((0, 0)))
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        turned.save(folder / str(label) / f"{number}.jpg", quality=90)

    if not folder.exists():
        list(read_ahead(write, range(10_000)))
    return folder
