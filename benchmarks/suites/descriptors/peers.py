"""Other programs' ways to each descriptor, given their input in the layout that they like.

A peer that works on one photo at a time gets a thread for each core, and the photos are shared out.
"""

import math
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, wraps
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hmlc.descriptors import SIFT, DenseGrid
from hmlc.descriptors.color_planes import plane
from hmlc.descriptors.patches import LOCALS
from hmlc.descriptors.photo_batch import PhotoBatch, photos_at_once
from hmlc.descriptors.sift import COLORS

from .scenes import gray

Contenders = dict[str, Callable[[], Any]]
Peer = Callable[[Any, Tensor], Contenders]

cv2: Any = import_module("cv2") if find_spec("cv2") else None


def _needs(*packages: str) -> Callable[[Peer], Peer]:
    return lambda peer: peer if all(map(find_spec, packages)) else wraps(peer)(lambda module, images: {})


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(torch.get_num_threads())


def _each(one: Callable[[Any], Any], photos: Iterable[Any]) -> Callable[[], list[Any]]:
    threads, items = torch.get_num_threads(), list(photos)
    if cv2:
        cv2.setNumThreads(threads if len(items) == 1 else 1)
    if len(items) == 1:
        return lambda: [one(items[0])]
    parts = [items[len(items) * n // threads : len(items) * (n + 1) // threads] for n in range(threads)]
    return lambda: [row for rows in _pool().map(lambda part: list(map(one, part)), parts) for row in rows]


def _interleaved(images: Tensor) -> Any:
    return images.permute(0, 2, 3, 1).contiguous().numpy()


@_needs("cv2")
def rgb(module: Any, images: Tensor) -> Contenders:
    ranges = [0, 256] * 3
    return {
        "OpenCV": _each(lambda x: cv2.calcHist([x], [0, 1, 2], None, [8] * 3, ranges), _interleaved(images))
    }


@_needs("cv2")
def hsv(module: Any, images: Tensor) -> Contenders:
    ranges = [0, 256] * 3

    def one(photo: Any) -> list[Any]:
        colors, rows = cv2.cvtColor(photo, cv2.COLOR_RGB2HSV_FULL), len(photo)
        bands = (colors[rows * n // 3 : rows * (n + 1) // 3] for n in range(3))
        return [cv2.calcHist([band], [0, 1, 2], None, module.bins, ranges) for band in bands]

    return {"OpenCV": _each(one, _interleaved(images))}


@_needs("skimage")
def lbp(module: Any, images: Tensor) -> Contenders:
    from skimage.feature import local_binary_pattern

    rows, columns = (np.arange(length) * 4 // length for length in images.shape[2:])
    regions = (rows[:, None] * 4 + columns) * 59

    def one(photo: Any) -> Any:
        codes = local_binary_pattern(photo, 8, 1, "nri_uniform").astype(int)
        return np.bincount((regions + codes).ravel(), minlength=944)

    return {"scikit-image": _each(one, images[:, 0].numpy())}


@_needs("cv2", "scipy")
def gist(module: Any, images: Tensor) -> Contenders:
    """The published steps in single precision, with our filter bank."""
    from scipy import fft

    size, bank = module.size, module._bank.numpy()
    cycles, workers = (
        fft.fftfreq(size + 10, 1 / (size + 10)),
        torch.get_num_threads() if len(images) == 1 else 1,
    )
    low_pass = np.exp(-(cycles[:, None] ** 2 + cycles[: size // 2 + 6] ** 2) * math.log(2) / 16).astype("f4")

    def smooth(values: Any) -> Any:
        return fft.irfft2(fft.rfft2(values, workers=workers) * low_pass, workers=workers)

    def one(photo: Any) -> list[Any]:
        pixels = cv2.resize(photo, (size, size), interpolation=cv2.INTER_AREA).transpose(2, 0, 1)
        values = np.log1p(pixels, dtype=np.float32)
        values = np.pad(values, ((0, 0), (5, 5), (5, 5)), "symmetric")
        values -= smooth(values)
        values /= 0.2 + np.sqrt(np.abs(smooth(values.mean(0) ** 2)))
        spectra = fft.fft2(values[:, 5:-5, 5:-5], workers=workers)
        responses = (fft.ifft2(bank * spectrum, overwrite_x=True, workers=workers) for spectrum in spectra)
        return [np.abs(each).reshape(20, 4, size // 4, 4, -1).sum(2).sum(3) for each in responses]

    return {"SciPy": _each(one, _interleaved(images))}


def _detect(photo: Any) -> Any:
    return cv2.xfeatures2d.HarrisLaplaceFeatureDetector_create().detect(photo)


def harris(module: Any, images: Tensor) -> Contenders:
    """At its defaults, which search a pyramid and keep fewer corners than ours."""
    return {"OpenCV": _each(_detect, gray(images)[:, 0].numpy())} if hasattr(cv2, "xfeatures2d") else {}


def _dense_sift(images: Tensor) -> Callable[[Any], list[Any]]:
    """One layer per octave and ready-made keypoints: the least work that OpenCV can be given."""
    scales = [
        (
            cv2.SIFT_create(nOctaveLayers=1, sigma=math.hypot(scale, 0.5)),
            [cv2.KeyPoint(x, y, 2 * scale, 0) for _, y, x in points.tolist()],
        )
        for scale, points in DenseGrid()(images[:1]).items()
    ]
    return lambda photo: [sift.compute(photo, points)[1] for sift, points in scales]


def sift(module: SIFT, images: Tensor) -> Contenders:
    """The peers get the colour planes ready-made, and are spared the histogram of hues."""
    planes, others = images[:, 0], {}
    if images.shape[1] == 3:
        planes = torch.cat(
            [plane(PhotoBatch(images), name, 0) for name in COLORS[module.color] if name != "hues"]
        )
        planes = ((planes - planes.min()) * (255 / (planes.max() - planes.min()))).byte()
    if cv2 and images.is_cpu:
        others["OpenCV"] = _each(_dense_sift(images), planes.numpy())
    if find_spec("kornia"):
        from kornia.feature import DenseSIFTDescriptor
        from kornia.filters import gaussian_blur2d

        # It takes whole cell widths, and neighbouring cells a stride apart.
        dense = {
            scale: DenseSIFTDescriptor(spatial_bin_size=cell, rootsift=False, stride=6).to(images.device)
            for scale, cell in ((1.2, 4), (2.0, 6))
        }
        at_once = max(1, (1 << 17) // planes[0].numel()) if images.is_cpu else 32

        @torch.no_grad()
        def kornia() -> list[Tensor]:
            return [
                describe(gaussian_blur2d(part / 255, 2 * math.ceil(3 * scale) + 1, (scale, scale)))
                for part in planes[:, None].split(at_once)
                for scale, describe in dense.items()
            ]

        others["kornia"] = kornia
    return others


@_needs("cv2", "faiss")
def words(module: Any, images: Tensor) -> Contenders:
    import faiss

    centers, (height, width) = module.codebook.centers.float().numpy(), images.shape[2:]
    dense, grid = _dense_sift(images), torch.cat(list(DenseGrid()(images[:1]).values()))[:, 1:].numpy()

    def counts(rows: Any) -> Any:
        nearest, (y, x) = faiss.knn(rows, centers, 1)[1][:, 0], grid.T
        regions = np.stack([0 * y, 1 + y * 2 // height * 2 + x * 2 // width, 5 + y * 3 // height])
        return np.bincount((regions * len(centers) + nearest).ravel(), minlength=8 * len(centers))

    describe = _each(lambda photo: np.concatenate(dense(photo)), gray(images)[:, 0].numpy())
    return {"OpenCV and faiss": lambda: [counts(rows) for rows in describe()]}


@_needs("cv2", "skimage")
def fisher(module: Any, images: Tensor) -> Contenders:
    """It has no local descriptors, so it starts with OpenCV's SIFT or with our other ones."""
    from skimage.feature import fisher_vector
    from sklearn.mixture import GaussianMixture
    from threadpoolctl import ThreadpoolController

    fitted, axes = GaussianMixture(len(module.priors), covariance_type="diag"), module.axes.numpy()
    fitted.weights_, fitted.means_ = module.priors.numpy(), module.means.numpy()
    fitted.covariances_, fitted.precisions_cholesky_ = (
        module.variances.numpy(),
        module.variances.rsqrt().numpy(),
    )
    pools = ThreadpoolController()

    sifts = sift(SIFT("opponent"), images)["OpenCV"] if module.local == "sift" else None

    def points() -> list[Any]:
        if sifts:
            planes = [np.concatenate(scales) for scales in sifts()]
            return [np.sqrt(np.hstack(planes[n :: len(images)])) for n in range(len(images))]
        parts = images.split(photos_at_once(images.shape[2], images.shape[3], images.device))
        return [rows for part in parts for rows in LOCALS[module.local].extract(PhotoBatch(part)).numpy()]

    def describe() -> list[Any]:
        with pools.limit(limits=1, user_api="blas"):  # more would fight torch's threads, and be slower
            return _each(lambda rows: fisher_vector(rows @ axes, fitted, improved=True), points())()

    return {"scikit-image": describe}
