"""k-means on SIFT descriptors, beside faiss and scikit-learn."""

from functools import partial
from importlib.util import find_spec
from typing import Any

import torch

from hmlc.descriptors import SIFT, KMeans

from ...harness import Bench
from .peers import Contenders
from .scenes import photos

# Points, their colour space, words, rounds. The paper has 400,000 points, which only a GPU is given.
SIZES = (20_000, "gray", 200, 20), (16_000, "opponent", 4000, 3)
GPU_SIZES = ((400_000, "opponent", 4000, 20),)


def run(bench: Bench) -> None:
    for size in SIZES if bench.device.type == "cpu" else GPU_SIZES:
        _cluster(bench, *size)


def _cluster(bench: Bench, count: int, color: str, words: int, rounds: int) -> None:
    case = f"k-means, {count:,} {color} SIFT, {words:,} words, {rounds} rounds"
    if not (bench.wants(case) or bench.wants(f"nearest_bytes: {case}")):
        return
    points = SIFT(color).to(bench.device)(photos(count // 9000 + 2, 375, 500))[:count].contiguous()
    floats = points.float()

    def fit(values: torch.Tensor) -> torch.Tensor:
        return KMeans(words, rounds).fit(values).centers

    def error(centers: Any) -> dict[str, float]:
        centers = torch.as_tensor(centers).float()
        nearest = torch.ops.pcanet_torch.nearest_floats(floats, centers)
        return {"squared error": float((floats - centers[nearest]).square().sum(1).mean())}

    ours: Contenders = {"hmlc": partial(fit, points), "ours on floats": partial(fit, floats)}
    others = _other_fits(floats.numpy(), words, rounds) if points.is_cpu else {}
    bench.compare(case, ours | others, error, repeats=1)
    if points.is_cpu and words == 4000:
        bench.kernel_share(case, ours["hmlc"], ["nearest_bytes"])


def _other_fits(points: Any, words: int, rounds: int) -> Contenders:
    """Like ours, both start from random points and use all the points."""
    from sklearn import cluster

    peer = cluster.KMeans(words, init="random", n_init=1, max_iter=rounds, tol=0, random_state=0)
    others: Contenders = {"scikit-learn": lambda: peer.fit(points).cluster_centers_}
    if find_spec("faiss"):
        import faiss

        faiss.omp_set_num_threads(torch.get_num_threads())
        limits = {"min_points_per_centroid": 1, "max_points_per_centroid": len(points)}

        def train() -> Any:
            peer = faiss.Kmeans(points.shape[1], words, niter=rounds, **limits)
            peer.train(points)
            return peer.centroids

        others["faiss"] = train
    return others
