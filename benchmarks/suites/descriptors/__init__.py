"""Each descriptor on a batch of photos, and k-means, beside OpenCV, kornia, scikit-image, SciPy and faiss."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from hmlc import Hierarchy, ImageAnnotator
from hmlc import descriptors as d
from hmlc.descriptors.sift import COLORS

from ...harness import Bench
from . import clustering, peers
from .scenes import gray, photos

Shape = tuple[int, int, int]  # photos, rows, columns

SMALL, USUAL, FEW, LARGE = (64, 128, 192), (16, 375, 500), (4, 375, 500), (1, 1000, 1500)
ON_GPU = 128, 375, 500


class Case(NamedTuple):
    """A descriptor, its peers, and the fused kernel that does most of its work."""

    make: Callable[[], Any]
    others: peers.Peer
    shape: Shape
    twin: str | None = None
    in_gray: bool = False


def _bag(color: str, sampling: str) -> d.BagOfWords:
    """Return a bag of 4,000 words that one round of k-means has touched."""
    bag = d.BagOfWords(color, sampling)
    bag.codebook = d.KMeans(4000, max_iter=1).fit(d.SIFT(color)(photos(1, 375, 500)))
    return bag


def _fisher(local: str) -> d.FisherVector:
    return d.FisherVector(local).fit(photos(*SMALL))


CASES = {
    "RGB histogram": Case(d.RGBHistogram, peers.rgb, USUAL),
    "HSV histogram": Case(d.HSVHistogram, peers.hsv, SMALL),
    "LBP": Case(d.LBP, peers.lbp, LARGE, in_gray=True),
    "GIST": Case(d.GIST, peers.gist, SMALL, "gabor_energies"),
    "Harris-Laplace": Case(d.HarrisLaplace, peers.harris, USUAL, "separable_filter"),
    "dense SIFT": Case(d.SIFT, peers.sift, FEW, "angle_histograms", in_gray=True),
    "texture Fisher vector": Case(partial(_fisher, "texture"), peers.fisher, SMALL),
    "SIFT Fisher vector": Case(partial(_fisher, "sift"), peers.fisher, FEW),
    "bag of dense words": Case(partial(_bag, "gray", "dense"), peers.words, FEW),
}


def run(bench: Bench) -> None:
    for name, case in CASES.items():
        _describe(bench, name, case)
    clustering.run(bench)
    if bench.device.type == "cpu":
        _annotate(bench)
    _all_sets(bench, 2 if bench.device.type == "cpu" else 176)


def _describe(bench: Bench, name: str, case: Case) -> None:
    shape = case.shape if bench.device.type == "cpu" else ON_GPU
    title = f"{name}, {shape[0]} × {shape[2]}×{shape[1]}"
    if not (bench.wants(title) or (case.twin and bench.wants(f"{case.twin}: {title}"))):
        return
    images = (gray(photos(*shape)) if case.in_gray else photos(*shape)).to(bench.device)
    module = case.make().to(bench.device)
    ours = partial(module, images)
    others = case.others(module, images) if images.is_cpu or case.others is peers.sift else {}
    quality = partial(_corners, len(images)) if isinstance(module, d.HarrisLaplace) else None
    figures = (
        _agreement(ours(), others["OpenCV"]()) if case.others is peers.sift and "OpenCV" in others else {}
    )
    bench.compare(title, {"hmlc": ours} | others, quality, repeats=2, work=None, **figures)
    if case.twin and images.is_cpu:
        bench.kernel_share(title, ours, [case.twin])


def _corners(count: int, found: Any) -> dict[str, float]:
    return {"corners a photo": sum(map(len, found.values() if isinstance(found, dict) else found)) / count}


def _agreement(ours: Tensor, found: list[list[Any]]) -> dict[str, float]:
    """Return how near our SIFT is to OpenCV's, which comes photo by photo and then scale by scale."""
    theirs = torch.from_numpy(np.concatenate([rows for scale in zip(*found, strict=True) for rows in scale]))
    cosines = functional.cosine_similarity(ours.float(), theirs)[ours.bool().any(1)]
    return {"median_cosine_with_OpenCV": cosines.median().item()}


def _annotate(bench: Bench) -> None:
    """The Fisher vectors' twin earns its place in the default annotator, which has four of them."""
    job = "the default annotator predicts 64 × 192×128"
    if bench.wants(f"mixture_sums: {job}"):
        pictures = [Image.fromarray(photo.permute(1, 2, 0).numpy()) for photo in photos(*SMALL)]
        tags = ["temple", "flower"]
        annotator = ImageAnnotator(Hierarchy.flat(tags)).fit(pictures[:32], [[tag] for tag in tags] * 16)
        bench.kernel_share(job, partial(annotator, pictures), ["mixture_sums"])


def _all_sets(bench: Bench, count: int) -> None:
    if bench.wants(case := f"all 15 sets with words assigned, {count} × 500×375"):
        bags = [_bag(color, sampling) for sampling in ("dense", "harris") for color in COLORS]
        sets = [module.to(bench.device) for module in (*bags, d.LBP(), d.GIST(), d.RGBHistogram())]
        images = photos(count, 375, 500).to(bench.device)
        bench.compare(case, {"hmlc": partial(d.describe_all, sets, images)}, repeats=1)
