"""Plant identification from files: against Pillow, plain torch and LIBLINEAR, and by accuracy."""

import json
import math
import os
import random
import tempfile
import time
from collections import Counter
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from pcanet_torch import PCANet, PlantIdentifier, load
from pcanet_torch._io.images import open_image, read_ahead
from pcanet_torch.plants import Photo, evaluate, read_photos

from ..ceilings import Work
from ..generated import textures, write_photos
from ..harness import Bench
from ..plain_pcanet import fastest, plain_filters, plain_transform
from ..plain_plants import PlainPipeline, on_threads

SETS = "swedish-leaves", "kew-silhouettes", "oxford-flowers"
RECIPES = "default", "paper"
_CPU = torch.device("cpu")
_TRAINER, _IDENTIFIER = "Pillow, plain torch, LIBLINEAR", "Pillow, plain torch"
_MOST_FOR_LIBLINEAR = 1000  # images; it needs 8 MB for each


def run(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        _in_python(bench, "120 generated images", _generated(scratch, 120, 40), scratch)
        _other_shapes(bench, _generated(scratch, 120, 40), scratch)
        _commands(bench, scratch)
        _listings(bench, scratch)
        if not bench.data:
            return
        _in_python(bench, SETS[0], bench.data / SETS[0], scratch)
        for recipe in RECIPES:
            for name in SETS:
                if bench.wants(case := f"accuracy, {name}, {recipe} recipe"):
                    _accuracy(bench, case, bench.data / name, recipe)
            if bench.wants(case := f"pcanet train, {SETS[0]}, {recipe} recipe"):
                _train_alone(bench, case, bench.data / SETS[0] / "train", recipe, scratch)
            if bench.wants(case := f"pcanet train, 10,000 images of 300 species, {recipe} recipe"):
                _train_alone(bench, case, _augmented(bench.data, scratch / "copies"), recipe, scratch)


@cache
def _best_batches() -> tuple[int, int]:
    """The batch sizes at which plain torch computes features and filters fastest."""
    sample = textures(16, 3, 128, 128, _CPU)
    net = PCANet().fit(sample)
    return fastest([partial(plain_transform, net)], sample)[1], fastest(
        [partial(plain_filters, net)], sample
    )[1]


def _top1(answers: list[Any], paths: list[Path]) -> dict[str, float]:
    names = [answer if isinstance(answer, str) else answer[0].species for answer in answers]
    return {"top-1": np.mean([n == path.parent.name for n, path in zip(names, paths, strict=True)]).item()}


def _in_python(bench: Bench, name: str, data: Path, scratch: Path) -> None:
    paths = sorted((data / "test").glob("*/*"))
    queries = {f"identify, {name}": paths, f"identify one image, {name}": paths[:1]}
    on_cpu = bench.device.type == "cpu"  # LIBLINEAR would leave a GPU idle for a minute

    def train(recipe: str) -> PlantIdentifier:
        model = PlantIdentifier(recipe).to(bench.device).fit(data / "train")
        model.save(scratch / recipe)
        return model

    if bench.wants(case := f"files to a saved model, {name}"):
        trainers: dict[str, Any] = {"ours": partial(train, "paper")}
        if on_cpu:
            trainers[_TRAINER] = partial(
                PlainPipeline(*_best_batches()).train, data / "train", scratch / "plain"
            )
        bench.compare(case, trainers, lambda model: _top1(model.identify(paths), paths), repeats=1)
    for recipe, ending in ("paper", ""), ("default", ", default recipe"):
        if wanted := {case + ending: some for case, some in queries.items() if bench.wants(case + ending)}:
            model = train(recipe)
            for case, some in wanted.items():
                _identify(bench, case, model, some, partial(_top1, paths=some))


def _identify(
    bench: Bench, case: str, model: PlantIdentifier, paths: list[Path], quality: Any = None
) -> None:
    contenders: dict[str, Any] = {"ours": partial(model.identify, paths)}
    if bench.device.type == "cpu":
        organ = model.models[0]
        if model.recipe.name == "paper":
            plain = PlainPipeline(*_best_batches())
            plain.net, plain.weight, plain.classes = organ.nets[0], organ.svm.coef_, model.species_
            contenders[_IDENTIFIER] = partial(plain.identify, paths)
        else:
            contenders[_IDENTIFIER] = partial(_plain_default, model, organ.svm.coef_, paths)
    bench.compare(case, contenders, quality, images=len(paths))


def _plain_default(model: PlantIdentifier, weight: torch.Tensor, paths: list[Path]) -> list[str]:
    """The default recipe in Pillow and plain torch. The leaf is found as we find it."""
    picture = partial(model.recipe.picture, upright=False)
    answers = []
    for pictures in torch.from_numpy(np.stack(on_threads(picture, paths))).split(8):
        parts, features = pictures.split(model.recipe.picture_bytes, 1), []
        for net, view, pixels in zip(model.models[0].nets, model.recipe.views, parts, strict=True):
            images, batch = view.images(pixels), max(1, 3 * _best_batches()[0] * 128**2 // view.size**2)
            mirrored = [images.flip(dims) for dims in ([], [3], [2], [2, 3])[: 1 + view.mirrors]]
            counts = plain_transform(net, torch.cat(mirrored), batch).unflatten(0, (len(mirrored), -1)).sum(0)
            features.append(counts.sqrt_().mul_(255 / math.sqrt(view.block_total)).round_())
        answers += (torch.cat(features, 1) @ weight.T).argmax(1).tolist()
    return [model.species_[column] for column in answers]


def _other_shapes(bench: Bench, data: Path, scratch: Path) -> None:
    @cache
    def trained(recipe: str) -> PlantIdentifier:
        return PlantIdentifier(recipe).to(bench.device).fit(data / "train")

    for recipe in RECIPES:
        if bench.wants(case := f"identify 8 photos of 12 megapixels, {recipe} recipe"):
            _identify(bench, case, trained(recipe), write_photos(scratch, 8, (3000, 4000), "jpg"))
    if bench.wants(case := "identify an observation of 4 photos, three organs"):
        photos = read_photos(data / "train")
        photos = [photo._replace(organ=("Leaf", "Flower", "Stem")[n % 3]) for n, photo in enumerate(photos)]
        model = PlantIdentifier().to(bench.device).fit(photos)
        stated, unstated = photos[:4], [photo.image for photo in photos[:4]]
        identify = model.identify_observation
        bench.compare(
            case, {"ours": partial(identify, stated), "ours, organs not stated": partial(identify, unstated)}
        )
    if bench.wants(case := "save and load a plant model"):
        model = trained("paper")

        def ours() -> None:
            model.save(scratch / "model")
            load(scratch / "model", bench.device)

        def pickled() -> None:
            with open(scratch / "model.pt", "wb") as file:
                torch.save(model.state_dict(), file)
                os.fsync(file.fileno())
            torch.load(scratch / "model.pt")

        work = Work(bytes=2 * sum(tensor.nbytes for tensor in model.state_dict().values()))
        bench.compare(case, {"ours": ours, "torch.save, fsync, torch.load": pickled}, work=work)


def _pcanet(bench: Bench, *arguments: object) -> str:
    return bench.python("-m", "pcanet_torch", *arguments, "--device", bench.device)


def _commands(bench: Bench, scratch: Path) -> None:
    """Whole processes, imports included, with the paper's recipe on both sides."""
    on_cpu, ours, plain = bench.device.type == "cpu", scratch / "ours", scratch / "ours.pt"

    def script(*arguments: object) -> str:
        return bench.python("-m", "benchmarks.plain_plants", *arguments, *_best_batches())

    @cache
    def train_both() -> None:
        data = _generated(scratch, 20, 20) / "train"
        PlantIdentifier("paper").to(bench.device).fit(data).save(ours)
        if on_cpu:
            PlainPipeline(*_best_batches()).train(data, plain)

    def listed(output: str) -> dict[str, float]:
        rows = [line.split(",") for line in output.splitlines() if not line.startswith("image,")]
        return _top1([row[2] for row in rows], [Path(row[0]) for row in rows])

    def row(job: str, count: int) -> tuple[Any, Any, Any]:
        """Our arguments, the script's, and the quality of their output."""
        if job == "train":
            data, model = _generated(scratch, count, 0) / "train", scratch / "model"
            return [data, "-o", model, "--recipe", "paper"], [model, data], None
        data = _generated(scratch, 0, count) / "test"
        if job == "predict":
            return [ours, data, "--top", 1, "--format", "csv"], [plain, data], listed
        return [ours, data, "--json"], [plain, data], lambda output: {"top-1": json.loads(output)["top1"]}

    for job, least in ("train", 20), ("predict", 1), ("evaluate", 20):
        for count in least, 200, 2000:
            if bench.wants(case := f"pcanet {job}, {count:,} generated image{'s' * (count > 1)}"):
                train_both()  # which also compiles the kernels
                mine, theirs, quality = row(job, count)
                contenders = {"ours": partial(_pcanet, bench, job, *mine)}
                if on_cpu and (job != "train" or count <= _MOST_FOR_LIBLINEAR):
                    contenders[_TRAINER if job == "train" else _IDENTIFIER] = partial(script, job, *theirs)
                bench.compare(case, contenders, quality, repeats=0)
    if bench.wants(case := "pcanet evaluate --report, 200 generated images"):
        train_both()
        arguments = "evaluate", *row("evaluate", 200)[0], "--report", scratch / "report"
        bench.compare(case, {"ours": partial(_pcanet, bench, *arguments)}, repeats=0)


def _train_alone(bench: Bench, case: str, data: Path, recipe: str, scratch: Path) -> None:
    def train() -> dict[str, float]:
        _pcanet(bench, "train", data, "-o", scratch / "model", "--recipe", recipe)
        return {"file MB": (scratch / "model").stat().st_size / 1e6}

    bench.compare(case, {"ours": train}, dict, repeats=0)


def _listings(bench: Bench, scratch: Path) -> None:
    """Reading and checking what is known about each photo, before any is decoded."""

    def write(count: int) -> dict[str, Path]:
        (folder := scratch / f"listed {count}").mkdir()
        lines = ["image,species,organ,observation"]
        for number in range(count):
            species, plant = f"Genus{number // 3 % 30} species{number // 3 % 300}", number // 3
            lines.append(f"{number}.jpg,{species},Leaf,{plant}")
            (folder / f"{number}.jpg").touch()
            tags = (
                f"<ObservationId>{plant}</ObservationId><Content>Leaf</Content><Species>{species}</Species>"
            )
            (folder / f"{number}.xml").write_text(f"<Image>{tags}</Image>")
        (folder / "photos.csv").write_text("\n".join(lines))
        return {"a CSV file": folder / "photos.csv", "a LifeCLEF folder": folder}

    written = cache(write)
    for form in "a CSV file", "a LifeCLEF folder":
        if bench.wants(case := f"read_photos, 2,000 in {form}"):
            sizes = {"ours": 2000, "ours, ten times the photos": 20_000}
            bench.compare(
                case, {name: partial(read_photos, written(n)[form]) for name, n in sizes.items()}, repeats=2
            )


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


@cache
def _patterns() -> np.ndarray:
    return (255 * textures(160, 3, 240, 320, _CPU, classes=10)).byte().permute(0, 2, 3, 1).numpy()


@cache
def _generated(scratch: Path, training: int, test: int) -> Path:
    """Species folders under train/ and test/. Past 120 and 40 images they repeat, shifted by some pixels."""
    root = scratch / f"{training}+{test}"
    for part, count, patterns in ("train", training, _patterns()[:120]), ("test", test, _patterns()[120:]):
        for number in range(count):
            turn, place = divmod(number, len(patterns))
            (folder := root / part / str(number % 10)).mkdir(parents=True, exist_ok=True)
            pixels = np.roll(patterns[place], (turn // 7, turn % 7), (0, 1))
            Image.fromarray(pixels).save(folder / f"{number}.jpg", quality=90)
    return root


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
