"""Agreement with other programs, and how well corners are found again."""

import math
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hmlc.descriptors import GIST, LBP, SIFT, HarrisLaplace

from ...harness import Bench
from . import peers
from .scenes import gray, photos


def agreement(bench: Bench) -> None:
    if bench.wants(case := "agreement of SIFT with OpenCV") and find_spec("cv2"):
        images = gray(photos(8, 375, 500))
        ours, found = SIFT()(images).float(), peers.sift(SIFT(), images)["OpenCV"]()
        theirs = torch.from_numpy(
            np.concatenate([rows for scale in zip(*found, strict=True) for rows in scale])
        )
        cosines = functional.cosine_similarity(ours, theirs)[ours.any(1)]
        bench.record(
            case, median_cosine=cosines.median().item(), first_percentile=cosines.quantile(0.01).item()
        )
    if bench.wants(case := "agreement of LBP with scikit-image") and find_spec("skimage"):
        images = gray(photos(8, 376, 500))
        counts = np.stack(peers.lbp(LBP(), images)["scikit-image"]())
        moved = np.abs((LBP()(images).numpy() * 94 * 125).round() - counts).sum() / 2
        bench.record(case, share_of_counts_that_differ=float(moved / images.numel()))
    if bench.wants(case := "agreement of GIST with LEAR's program") and bench.data:
        from pcanet_torch._io.images import load_image

        ours = GIST(96)(load_image(bench.data / "gist/scene.ppm")[None])[0]
        difference = ours.numpy() - np.loadtxt(bench.data / "gist/scene.gist.txt")
        bench.record(case, largest_difference=float(np.abs(difference).max()))


def repeatability(bench: Bench) -> None:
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
