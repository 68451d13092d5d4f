"""Descriptors and k-means, beside OpenCV, kornia, scikit-image, SciPy, faiss and scikit-learn."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from hmlc import descriptors as d
from hmlc.descriptors.patches import LOCALS
from hmlc.descriptors.photo_batch import PhotoBatch
from hmlc.descriptors.sift import COLORS
from hmlc.descriptors.smoothing import blur

from ...ceilings import Work
from ...harness import Bench
from . import checks, clustering, peers
from .scenes import gray, photos

Shape = tuple[int, int, int]  # photos, rows, columns

ONE, USUAL, TENFOLD = (1, 128, 192), (16, 375, 500), (160, 375, 500)
SHAPES = ONE, (64, 128, 192), USUAL, (1, 1000, 1500)
FEW, THUMBNAILS = ((4, 375, 500),), (300, 33, 47)
GPU_SHAPES = ONE, (128, 375, 500)


class Case(NamedTuple):
    make: Callable[[], Any]
    others: Callable[[Any, Tensor], peers.Contenders] | None
    shapes: tuple[Shape, ...]
    form: str = ""  # or "gray", "floats" or "interleaved"


def _bag(color: str, sampling: str) -> d.BagOfWords:
    """With a codebook of 4,000 words that one round of k-means has touched."""
    bag = d.BagOfWords(color, sampling)
    bag.codebook = d.KMeans(4000, max_iter=1).fit(d.SIFT(color)(photos(1, 375, 500)))
    return bag


def _fitted(kind: Any, *settings: Any) -> Callable[[], Any]:
    return lambda: kind(*settings).fit(photos(64, 128, 192))


def _small_network() -> d.ModuleDescriptor:
    torch.manual_seed(0)
    return d.ModuleDescriptor(nn.Sequential(nn.Conv2d(3, 16, 7, 4), nn.ReLU(), nn.AdaptiveAvgPool2d(4)))


CASES = {
    "RGB histogram": Case(d.RGBHistogram, peers.rgb, (*SHAPES, TENFOLD, THUMBNAILS)),
    "RGB histogram of floats": Case(d.RGBHistogram, peers.rgb, (ONE, USUAL), "floats"),
    "RGB histogram, channels last": Case(d.RGBHistogram, peers.rgb, (USUAL,), "interleaved"),
    "HSV histogram": Case(d.HSVHistogram, peers.hsv, SHAPES),
    "HSV histogram of floats": Case(d.HSVHistogram, peers.hsv, (USUAL,), "floats"),
    "LBP": Case(d.LBP, peers.lbp, (*SHAPES, THUMBNAILS), "gray"),
    "GIST": Case(d.GIST, peers.gist, SHAPES),
    "GIST of floats": Case(d.GIST, peers.gist, (USUAL,), "floats"),
    "GIST at size 96": Case(partial(d.GIST, 96), peers.gist, (USUAL,)),
    "Harris-Laplace": Case(d.HarrisLaplace, peers.harris, (*SHAPES, THUMBNAILS)),
    "dense SIFT": Case(d.SIFT, peers.sift, (*SHAPES, THUMBNAILS), "gray"),
    **{f"dense {c} SIFT": Case(partial(d.SIFT, c), peers.sift, FEW) for c in COLORS if c != "gray"},
    "texture Fisher vector": Case(_fitted(d.FisherVector, "texture"), peers.fisher, SHAPES),
    **{
        f"{k} Fisher vector": Case(_fitted(d.FisherVector, k), peers.fisher, FEW)
        for k in LOCALS
        if k != "texture"
    },
    "bag of dense words": Case(partial(_bag, "gray", "dense"), peers.words, (ONE, *FEW)),
    "bag of Harris words": Case(partial(_bag, "gray", "harris"), peers.words, FEW),
    "PCANet descriptor": Case(_fitted(d.PCANetDescriptor), None, (ONE, USUAL)),
    "a module as descriptor": Case(_small_network, None, (USUAL,)),
}


def run(bench: Bench) -> None:
    on_cpu = bench.device.type == "cpu"
    for name, case in CASES.items():
        for shape in case.shapes if on_cpu else GPU_SHAPES[ONE not in case.shapes :]:
            _describe(bench, name, case, shape)
    clustering.run(bench)
    _blur(bench, 2 if on_cpu else 128)
    _all_sets(bench, 8 if on_cpu else 176)
    _fit(bench)
    if on_cpu:
        checks.agreement(bench)
        checks.repeatability(bench)


def _describe(bench: Bench, name: str, case: Case, shape: Shape) -> None:
    if not bench.wants(title := f"{name}, {shape[0]} × {shape[2]}×{shape[1]}"):
        return
    forms: dict[str, Callable[[Tensor], Tensor]] = {
        "gray": gray,
        "floats": lambda images: images / 255,
        "interleaved": lambda images: images.contiguous(memory_format=torch.channels_last),
    }
    images = forms.get(case.form, Tensor.detach)(photos(*shape)).to(bench.device)
    module = case.make().to(bench.device)
    contenders: peers.Contenders = {"hmlc": partial(module, images)}
    if case.others and (images.is_cpu or case.others is peers.sift):
        contenders |= case.others(module, images)
    if not isinstance(module, d.ModuleDescriptor) and (shape == ONE or not images.is_cpu or not case.others):
        contenders["plain torch"] = partial(peers.plain, contenders["hmlc"])

    def corners(found: Any) -> dict[str, float]:
        return {
            "corners a photo": sum(map(len, found.values() if isinstance(found, dict) else found)) / shape[0]
        }

    quality = corners if isinstance(module, d.HarrisLaplace) else None
    bench.compare(title, contenders, quality, repeats=3, work=_work(module, images))


def _work(module: Any, images: Tensor) -> Work:
    """The input's bytes, and the filters' and matrix products' arithmetic where those are the bulk."""
    count, pixels, flops, byte_ops = len(images), images[:, 0].numel(), 0.0, 0
    if isinstance(module, d.GIST):
        flops = count * 63 * 5 * module.size**2 * math.log2(module.size**2)
    elif isinstance(module, d.HarrisLaplace):
        taps = [2 * math.ceil(3.6 * 2 ** (level / 2)) + 1 for level in range(-1, 8)]
        flops = pixels * 4 * (sum(taps) + 3 * sum(taps[1:-1]))
    elif isinstance(module, d.FisherVector):
        points = LOCALS[module.local].extract(PhotoBatch(images[:1])).shape[1]
        flops = count * points * 2 * (module.axes.numel() + 4 * module.means.numel())
    elif isinstance(module, d.BagOfWords):
        finder = (d.DenseGrid() if module.sampling == "dense" else d.HarrisLaplace()).to(images.device)
        byte_ops = 2 * sum(map(len, finder(images).values())) * module.codebook.centers.numel()
    return Work(flops, byte_ops, images.nbytes)


def _blur(bench: Bench, count: int) -> None:
    for sigma in 1.2, 4.8:
        if bench.wants(case := f"blur at scale {sigma}, {count} × 500×375"):
            planes = photos(count, 375, 500).to(bench.device).flatten(0, 1).float()
            ours = partial(blur, planes, sigma)
            work = Work(planes.numel() * 4 * (2 * math.ceil(3 * sigma) + 1), bytes=2 * planes.nbytes)
            bench.compare(case, {"hmlc": ours, "plain torch": partial(peers.plain, ours)}, work=work)


def _all_sets(bench: Bench, count: int) -> None:
    if bench.wants(case := f"all 15 sets with words assigned, {count} × 500×375"):
        bags = [_bag(color, sampling) for sampling in ("dense", "harris") for color in COLORS]
        sets = [module.to(bench.device) for module in (*bags, d.LBP(), d.GIST(), d.RGBHistogram())]
        images = photos(count, 375, 500).to(bench.device)
        bench.compare(case, {"hmlc": partial(d.describe_all, sets, images)}, repeats=2)


def _fit(bench: Bench) -> None:
    for name, module in (
        ("texture Fisher vector", d.FisherVector()),
        ("bag of words", d.BagOfWords(n_words=500)),
    ):
        if bench.wants(case := f"fit {name}, 64 × 192×128"):
            images = photos(64, 128, 192).to(bench.device)
            contenders: peers.Contenders = {"hmlc": partial(module.fit, images)}
            if isinstance(module, d.FisherVector) and images.is_cpu:
                contenders |= peers.mixture(module.fit(images), images)
            bench.compare(case, contenders, repeats=3)
