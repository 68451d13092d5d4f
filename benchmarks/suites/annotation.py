"""The photo annotator on Corel5k, and on generated photos from Python and through the command."""

import tempfile
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image
from torch import nn

import hmlc
from hmlc import Hierarchy, ImageAnnotator
from hmlc.annotation import evaluate_photos, read_exif, read_photos

from ..ceilings import Work
from ..harness import Bench
from ..peaks import peak, reset_peak
from .descriptors.scenes import photos

_FIGURES = {"mean_auc": "mean_auc", "mean_eer": "mean_eer", "macro_ap": "mAP", "f1_at_5": "f1_at_5"}


def run(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for count in 50, 500:
            _generated(bench, Path(scratch, str(count)), count)
        for count in 5000, 50_000:
            _table(bench, Path(scratch, "table.csv"), count)
        _exif(bench, Path(scratch))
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
    reset_peak(bench.device)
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
    figures["peak_mb"] = peak(bench.device) / 1e6  # the whole process's
    scores = {name: result[key] for key, name in _FIGURES.items()}
    bench.record(case, **scores, ontology_score=result["ontology_score"], **figures)
    for member in result["descriptors"] if not overrides else ():
        bench.record(
            f"{case}: {member['descriptor']} alone", **{n: member[key] for key, n in _FIGURES.items()}
        )
    if again:
        _annotate(bench, f"{case}: annotate", annotator, test.paths)


def _annotate(bench: Bench, case: str, annotator: ImageAnnotator, paths: list[Path]) -> None:
    bench.compare(f"{case} 1 photo", {"hmlc": lambda: annotator.annotate(paths[0])})
    bench.compare(f"{case} {len(paths)} photos", {"hmlc": lambda: annotator.annotate(paths)}, repeats=1)


def _generated(bench: Bench, folder: Path, count: int) -> None:
    size, table, model = f"{count} photos of 500×375", folder / "photos.csv", folder / "model.safetensors"
    train = "train", table, "-o", model, "--cache", folder / ".cache"
    commands = {
        f"hmlc train, {size}": train,
        f"hmlc train from the cache, {size}": train,
        f"hmlc predict, {size}": ("predict", model, folder),
        f"hmlc predict, 1 photo after {size}": ("predict", model, folder / "0.jpg"),
        f"hmlc evaluate, {size}": ("evaluate", model, table),
        f"hmlc evaluate with a report, {size}": ("evaluate", model, table, "--report", folder / ".report"),
    }
    after = f"after {size}:"
    in_python = [f"{after} {job}" for job in ("load", "save", "annotate 1 photo", f"annotate {count} photos")]
    if not any(map(bench.wants, [*commands, *in_python])):
        return
    folder.mkdir()
    for n, pixels in enumerate(photos(count, 375, 500)):
        Image.fromarray(pixels.permute(1, 2, 0).numpy()).save(folder / f"{n}.jpg")
    rows = [f"{n}.jpg,{'flower' if n % 2 else 'temple@sky'}" for n in range(count)]
    table.write_text("\n".join(["image,labels", *rows]))

    def command(*arguments: object) -> str:
        return bench.python("-m", "hmlc", *arguments, "--device", bench.device)

    for case, arguments in commands.items():
        bench.compare(case, {"hmlc": partial(command, *arguments)}, repeats=0)
        if not model.exists():
            command(*train)
    annotator: Any = hmlc.load(model, bench.device)
    work = Work(bytes=model.stat().st_size)
    bench.compare(in_python[0], {"hmlc": partial(hmlc.load, model, bench.device)}, repeats=3, work=work)
    bench.compare(in_python[1], {"hmlc": partial(annotator.save, folder / "copy")}, repeats=3, work=work)
    _annotate(bench, f"{after} annotate", annotator, read_photos(table).paths)


def _table(bench: Bench, path: Path, count: int) -> None:
    if not bench.wants(case := f"read a table of {count:,} photos"):
        return
    (path.parent / "all").mkdir(exist_ok=True)
    for n in range(count):
        (path.parent / f"all/{n}.jpg").touch()
    labels = ("@".join(f"label {n * step % 300}" for step in (1, 7, 31)) for n in range(count))
    path.write_text("image,labels\n" + "".join(f"all/{n}.jpg,{names}\n" for n, names in enumerate(labels)))
    contenders: dict[str, Any] = {"hmlc": partial(read_photos, path)}
    if find_spec("pandas"):
        import pandas
        from sklearn.preprocessing import MultiLabelBinarizer

        def with_pandas() -> tuple[list[Path], Any]:
            table, folder = pandas.read_csv(path), path.parent
            truth = MultiLabelBinarizer().fit_transform(table["labels"].str.split("@"))
            return [folder / name for name in table["image"].tolist()], truth

        contenders["pandas and scikit-learn"] = with_pandas
    bench.compare(case, contenders, repeats=3, work=Work(bytes=path.stat().st_size))


def _exif(bench: Bench, folder: Path) -> None:
    exif, names = Image.Exif(), ExifTags.Base
    exif.update({names.Make: "Canon", names.Model: "Canon EOS 40D", names.Software: "GIMP 2.4.5"})
    settings = {names.ExposureTime: 1 / 160, names.FNumber: 7.1, names.ISOSpeedRatings: 100, names.Flash: 9}
    exif.get_ifd(ExifTags.IFD.Exif).update(settings | {names.DateTimeOriginal: "2008:05:30 15:56:01"})
    Image.new("RGB", (500, 375)).save(path := folder / "camera.jpg", exif=exif)

    def raw_tags() -> dict[int, Any]:
        with Image.open(path) as image:
            found = image.getexif()
            return {**found, **found.get_ifd(ExifTags.IFD.Exif)}

    bench.compare("read one photo's EXIF", {"hmlc": partial(read_exif, path), "Pillow, raw tags": raw_tags})
