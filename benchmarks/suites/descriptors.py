"""Descriptors and k-means, beside OpenCV, kornia, scikit-image and faiss where those are installed."""

import math
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hmlc import descriptors, use_backend
from hmlc.descriptors import SIFT, BagOfWords, DenseGrid, HarrisLaplace, KMeans, describe_all
from hmlc.descriptors.sift import COLORS
from hmlc.descriptors.smoothing import blur

from ..harness import Bench

# Photos, rows, columns.
SHAPES = (1, 128, 192), (64, 128, 192), (16, 375, 500), (1, 1000, 1500)
GPU_SHAPES = (1, 128, 192), (128, 375, 500)
# Points, colour space, words, rounds.
CLUSTERINGS = (5000, "gray", 100, 20), (60_000, "gray", 1000, 20), (50_000, "opponent", 4000, 5)
GPU_CLUSTERINGS = (5000, "gray", 100, 20), (400_000, "opponent", 4000, 20)

Contenders = dict[str, Callable[[], Any]]


def run(bench: Bench) -> None:
    on_cpu = bench.device.type == "cpu"
    for shape in SHAPES if on_cpu else GPU_SHAPES:
        _describe(bench, *shape)
    for clustering in CLUSTERINGS if on_cpu else GPU_CLUSTERINGS:
        _cluster(bench, *clustering)
    _blur(bench, 2 if on_cpu else 128)
    _all_sets(bench, 8 if on_cpu else 176)
    if on_cpu:
        _agreement(bench)
        _repeatability(bench)


@cache
def photos(count: int, rows: int, columns: int) -> Tensor:
    """Random crops of scikit-learn's two sample photos, (count, 3, rows, columns) uint8."""
    from sklearn.datasets import load_sample_images

    random = np.random.default_rng(0)
    scenes = [torch.tensor(image).permute(2, 0, 1)[None] for image in load_sample_images().images]
    crops = []
    for n in range(count):
        (top, bottom), (left, right) = random.integers(1, 70, 2), random.integers(1, 100, 2)
        crop = scenes[n % 2][..., top:-bottom, left:-right]
        crops.append(functional.interpolate(crop, (rows, columns), mode="bilinear", antialias=True))
    return torch.cat(crops).contiguous()


def _plain(function: Callable[[], Any]) -> Any:
    with use_backend("torch"):
        return function()


def _gray(images: Tensor) -> Tensor:
    return (images * torch.tensor([0.299, 0.587, 0.114])[:, None, None]).sum(1, keepdim=True).round().byte()


def _describe(bench: Bench, count: int, rows: int, columns: int) -> None:
    size, on_cpu = f"{count} × {columns}×{rows}", bench.device.type == "cpu"
    modules: dict[str, Any] = {
        "dense SIFT": SIFT(),
        "LBP": descriptors.LBP(),
        "RGB histogram": descriptors.RGBHistogram(),
        "GIST": descriptors.GIST(),
        "Harris-Laplace": HarrisLaplace(),
        "texture Fisher vector": descriptors.FisherVector("texture"),
    }
    for name, module in modules.items():
        if not bench.wants(case := f"{name}, {size}"):
            continue
        images = photos(count, rows, columns)
        images = (_gray(images) if name in ("dense SIFT", "LBP") else images).to(bench.device)
        if isinstance(module, descriptors.FisherVector):
            module.fit(photos(64, 128, 192))
        contenders: Contenders = {"hmlc": partial(module.to(bench.device), images)}
        if name == "dense SIFT":
            contenders |= _other_sifts(images)
        if name == "LBP" and on_cpu and find_spec("skimage"):
            contenders["scikit-image"] = partial(_skimage_lbp, images)
        if name == "RGB histogram" and on_cpu and find_spec("cv2"):
            contenders["OpenCV"] = partial(_opencv_histograms, images.permute(0, 2, 3, 1).contiguous())
        if name in ("Harris-Laplace", "RGB histogram") or (
            name == "dense SIFT" and (rows < 200 or not on_cpu)
        ):
            contenders["plain torch"] = partial(_plain, contenders["hmlc"])
        bench.compare(case, contenders, repeats=3)


def _blur(bench: Bench, count: int) -> None:
    for sigma in 1.2, 4.8:
        if bench.wants(case := f"blur at scale {sigma}, {count} × 500×375"):
            ours = partial(blur, photos(count, 375, 500).to(bench.device).flatten(0, 1).float(), sigma)
            bench.compare(case, {"hmlc": ours, "plain torch": partial(_plain, ours)})


def _other_sifts(gray: Tensor) -> Contenders:
    others: Contenders = {}
    if find_spec("cv2") and gray.is_cpu:
        others["OpenCV"] = _opencv_sift(gray)
    if find_spec("kornia"):
        from kornia.feature import DenseSIFTDescriptor
        from kornia.filters import gaussian_blur2d

        # It takes whole cell widths, and neighbouring cells a stride apart.
        dense = {
            scale: DenseSIFTDescriptor(spatial_bin_size=cell, rootsift=False, stride=6).to(gray.device)
            for scale, cell in ((1.2, 4), (2.0, 6))
        }

        @torch.no_grad()
        def kornia() -> list[Tensor]:
            return [
                sift(gaussian_blur2d(part / 255, 2 * math.ceil(3 * scale) + 1, (scale, scale)))
                for part in gray.split(4 if gray.is_cpu else 32)
                for scale, sift in dense.items()
            ]

        others["kornia"] = kornia
    return others


def _opencv_sift(gray: Tensor) -> Callable[[], list[Any]]:
    """One layer per octave and ready-made keypoints: the least work that OpenCV can be given."""
    cv2: Any = __import__("cv2")
    cv2.setNumThreads(torch.get_num_threads())
    scales = [
        (
            cv2.SIFT_create(nOctaveLayers=1, sigma=math.hypot(scale, 0.5)),
            [cv2.KeyPoint(x, y, 2 * scale, 0) for _, y, x in points.tolist()],
        )
        for scale, points in DenseGrid()(gray[:1]).items()
    ]
    return lambda: [sift.compute(image, points)[1] for sift, points in scales for image in gray[:, 0].numpy()]


def _opencv_histograms(images: Tensor) -> list[Any]:
    cv2: Any = __import__("cv2")
    return [cv2.calcHist([image], [0, 1, 2], None, [8] * 3, [0, 256] * 3) for image in images.numpy()]


def _skimage_lbp(gray: Tensor) -> Any:
    from skimage.feature import local_binary_pattern

    rows, columns = (np.arange(length) * 4 // length for length in gray.shape[2:])
    regions = (rows[:, None] * 4 + columns) * 59
    codes = (local_binary_pattern(image, 8, 1, "nri_uniform").astype(int) for image in gray[:, 0].numpy())
    return np.stack([np.bincount((regions + part).ravel(), minlength=944) for part in codes])


def _cluster(bench: Bench, count: int, color: str, words: int, rounds: int) -> None:
    size = f"{count:,} × {128 if color == 'gray' else 384}, {words:,} words"
    fit_case, assign_case = f"k-means, {size}, {rounds} rounds", f"word assignment, {size}"
    if not (bench.wants(fit_case) or bench.wants(assign_case)):
        return
    points = SIFT(color).to(bench.device)(photos(count // 9000 + 2, 375, 500))[:count]
    floats = points.float()

    def error(centers: Any, nearest: Any = None) -> dict[str, float]:
        centers = torch.as_tensor(centers).float()
        nearest = torch.ops.pcanet_torch.nearest_floats(floats, centers) if nearest is None else nearest
        return {"squared error": float((floats - centers[torch.as_tensor(nearest)]).square().sum(1).mean())}

    model, float_model = (KMeans(words, rounds).to(bench.device) for _ in range(2))
    fits: Contenders = {"hmlc": lambda: model.fit(points).centers}
    float_fits: Contenders = {"hmlc": lambda: float_model.fit(floats).centers}
    searches: Contenders = {
        "hmlc": lambda: model(points),
        "plain torch": partial(_plain, lambda: model(points)),
    }
    float_searches: Contenders = {"hmlc": lambda: model(floats)}
    if find_spec("faiss") and points.is_cpu:
        import faiss

        faiss.omp_set_num_threads(torch.get_num_threads())

        def train() -> Any:
            peer = faiss.Kmeans(points.shape[1], words, niter=rounds, min_points_per_centroid=1)
            peer.train(floats.numpy())
            return peer.centroids

        fits["faiss"] = float_fits["faiss"] = train
        searches["faiss"] = float_searches["faiss"] = lambda: faiss.knn(
            floats.numpy(), model.centers.float().numpy(), 1
        )[1][:, 0]
    bench.compare(fit_case, fits, error, repeats=3)
    bench.compare(f"{fit_case}, floats", float_fits, error, repeats=3)
    if not len(model.centers):
        model.fit(points)
    bench.compare(assign_case, searches, lambda nearest: error(model.centers, nearest), repeats=3)
    bench.compare(
        f"{assign_case}, floats", float_searches, lambda found: error(model.centers, found), repeats=3
    )


def all_sets(images: Tensor) -> list[Any]:
    """The paper's 15 sets, with codebooks of 4,000 words that one round of k-means has touched."""
    bags = [BagOfWords(color, sampling) for sampling in ("dense", "harris") for color in COLORS]
    for bag in bags:
        bag.codebook = KMeans(4000, max_iter=1).fit(SIFT(bag.color).to(images.device)(images[:1]))
    wholes = descriptors.LBP(), descriptors.GIST(), descriptors.RGBHistogram()
    return [module.to(images.device) for module in (*bags, *wholes)]


def _all_sets(bench: Bench, count: int) -> None:
    if bench.wants(case := f"all 15 sets with words assigned, {count} × 500×375"):
        images = photos(count, 375, 500).to(bench.device)
        bench.compare(case, {"hmlc": partial(describe_all, all_sets(images), images)}, repeats=3)


def _agreement(bench: Bench) -> None:
    if bench.wants(case := "agreement of SIFT with OpenCV") and find_spec("cv2"):
        gray = _gray(photos(8, 375, 500))
        ours, theirs = SIFT()(gray).float(), torch.from_numpy(np.concatenate(_opencv_sift(gray)()))
        cosines = functional.cosine_similarity(ours, theirs)[ours.any(1)]
        bench.record(
            case, median_cosine=cosines.median().item(), first_percentile=cosines.quantile(0.01).item()
        )
    if bench.wants(case := "agreement of LBP with scikit-image") and find_spec("skimage"):
        gray = _gray(photos(8, 376, 500))
        moved = np.abs((descriptors.LBP()(gray).numpy() * 94 * 125).round() - _skimage_lbp(gray)).sum() / 2
        bench.record(case, share_of_counts_that_differ=float(moved / gray.numel()))
    if bench.wants(case := "agreement of GIST with LEAR's program") and bench.data:
        from pcanet_torch.images import load_image

        ours = descriptors.GIST(96)(load_image(bench.data / "gist/scene.ppm")[None])[0]
        difference = ours.numpy() - np.loadtxt(bench.data / "gist/scene.gist.txt")
        bench.record(case, largest_difference=float(np.abs(difference).max()))


def _repeatability(bench: Bench) -> None:
    """A corner is repeated if one lies within 1.5 pixels, or its own scale, and within √2 in scale."""
    side = 280

    def corners(image: Tensor, degrees: float, zoom: float) -> tuple[Tensor, Tensor]:
        cos, sin = math.cos(math.radians(degrees)) / zoom, math.sin(math.radians(degrees)) / zoom
        back, size = torch.tensor([[cos, -sin], [sin, cos]]), round(side * zoom)
        offsets = torch.arange(size) - (size - 1) / 2
        grid = torch.stack(torch.meshgrid(offsets, offsets, indexing="xy"), 2) @ back.T
        view = functional.grid_sample(image[None] / 255, grid[None] / 200, "bicubic", align_corners=False)
        found = HarrisLaplace()(view.clamp(0, 1))
        places = torch.cat([grid[points[:, 1], points[:, 2]] for points in found.values()])
        scales = torch.cat([torch.full((len(points),), scale) for scale, points in found.items()])
        inside = places.norm(dim=1) < 0.45 * side
        return places[inside], scales[inside]

    for degrees, zoom in (15, 1), (45, 1), (90, 1), (0, 1.2), (0, 1.41), (0, 2), (30, 1.41):
        if bench.wants(case := f"Harris-Laplace repeatability, turned {degrees}°, zoomed {zoom}×"):
            repeated, ratios = [], []
            for image in photos(6, 400, 400):
                (places, scales), (moved, rescaled) = corners(image, 0, 1), corners(image, degrees, zoom)
                near = torch.cdist(places, moved) <= scales.clamp(min=1.5)[:, None]
                steps = (rescaled / scales[:, None]).log2()
                reachable = scales * zoom < 9.7
                repeated.append((near & ((steps - math.log2(zoom)).abs() < 0.51)).any(1)[reachable])
                nearest = torch.cdist(places, moved).argmin(1, keepdim=True)
                ratios.append(steps.gather(1, nearest)[near.any(1) & reachable])
            share, ratio = torch.cat(repeated).float().mean().item(), 2 ** torch.cat(ratios).mean().item()
            bench.record(case, repeated=share, scale_ratio_to_nearest_corner=ratio)
