"""k-means and word assignment, on SIFT descriptors and on a few of their columns."""

from functools import partial
from importlib.util import find_spec
from typing import Any

import torch

from hmlc.descriptors import SIFT, KMeans

from ...ceilings import Work
from ...harness import Bench
from .peers import Contenders, plain
from .scenes import photos

# Points, columns, words, rounds.
SIZES = (5000, 128, 100, 20), (60_000, 128, 1000, 20), (50_000, 384, 4000, 5), (100_000, 8, 16, 20)
GPU_SIZES = (5000, 128, 100, 20), (400_000, 384, 4000, 20)


def run(bench: Bench) -> None:
    for size in SIZES if bench.device.type == "cpu" else GPU_SIZES:
        _cluster(bench, *size)


def _cluster(bench: Bench, count: int, columns: int, words: int, rounds: int) -> None:
    size = f"{count:,} × {columns}, {words:,} words"
    fit_case, assign_case = f"k-means, {size}, {rounds} rounds", f"word assignment, {size}"
    if not any(bench.wants(case + form) for case in (fit_case, assign_case) for form in ("", ", floats")):
        return
    sift = SIFT("gray" if columns <= 128 else "opponent").to(bench.device)
    points = sift(photos(count // 9000 + 2, 375, 500))[:count, :columns].contiguous()
    floats, products = points.float(), 2 * points.numel() * words
    model, float_model = (KMeans(words, rounds).to(bench.device) for _ in range(2))

    def error(centers: Any, nearest: Any = None) -> dict[str, float]:
        centers = torch.as_tensor(centers).float()
        nearest = torch.ops.pcanet_torch.nearest_floats(floats, centers) if nearest is None else nearest
        return {"squared error": float((floats - centers[torch.as_tensor(nearest)]).square().sum(1).mean())}

    fits = _other_fits(floats.numpy(), words, rounds) if points.is_cpu else {}
    for form, own, values in ("", model, points), (", floats", float_model, floats):
        ours: Contenders = {"hmlc": lambda own=own, values=values: own.fit(values).centers}  # type: ignore[misc]
        work = Work(byte_ops=products * rounds, bytes=values.nbytes)
        bench.compare(fit_case + form, ours | fits, error, repeats=2, work=work)
    if not len(model.centers):
        model.fit(points)
    searches = _other_searches(floats.numpy(), model.centers.float().numpy()) if points.is_cpu else {}
    for form, values in ("", points), (", floats", floats):
        ours = {"hmlc": partial(model, values)}
        if not form:
            ours["plain torch"] = partial(plain, ours["hmlc"])
        work = Work(byte_ops=products, bytes=values.nbytes)
        bench.compare(
            assign_case + form, ours | searches, partial(error, model.centers), repeats=2, work=work
        )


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


def _other_searches(points: Any, centers: Any) -> Contenders:
    from sklearn import cluster

    peer = cluster.KMeans(len(centers), init=centers, n_init=1, max_iter=1).fit(centers)
    peer.cluster_centers_ = centers
    others: Contenders = {"scikit-learn": partial(peer.predict, points)}
    if find_spec("faiss"):
        import faiss

        others["faiss"] = lambda: faiss.knn(points, centers, 1)[1][:, 0]
    return others
