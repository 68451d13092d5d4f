"""The SVM against LIBLINEAR (`LinearSVC`, handed a sparse matrix), with the objective that each reaches."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.svm import LinearSVC
from torch import Tensor

from pcanet_torch import LinearSVM, PCANet
from pcanet_torch.images import list_images, load_image
from pcanet_torch.svm.products import products

from ..generated import textures
from ..harness import Bench

Split = tuple[Tensor, np.ndarray]


def run(bench: Bench) -> None:
    sources: dict[str, Callable[[], list[Split]]] = {
        "generated counts, 1,000 × 73,728, 20 classes": partial(_generated_counts, bench.device),
        "generated floats, 50,000 × 128, 10 classes": partial(_generated_floats, bench.device),
    }
    if bench.data:
        for name in "swedish-leaves", "oxford-flowers", "kew-silhouettes":
            sources[name] = partial(_plants, bench.data / name, bench.device)
        sources["mnist"] = lambda: _counts(PCANet.preset("mnist").to(bench.device), _mnist(bench))
    for name, source in sources.items():
        if bench.wants(case := f"fit, {name}"):
            _compare(bench, case, *source())
    if bench.data and bench.wants(case := "all of MNIST: filters, features, SVM and test"):
        splits = [(images.to(bench.device), labels) for images, labels in _mnist(bench)]
        _end_to_end(bench, case, "mnist", splits)
    if bench.device.type == "cuda" and bench.wants(
        case := "9,576 generated images, 351 classes: filters to test"
    ):
        images = textures(9576 + 351, 3, 128, 128, bench.device, classes=351)
        labels = np.arange(len(images)) % 351
        _end_to_end(
            bench, case, "lifeclef2015", [(images[:9576], labels[:9576]), (images[9576:], labels[9576:])]
        )


def _compare(bench: Bench, case: str, train: Split, test: Split) -> None:
    features, labels = train
    contenders: dict[str, Callable[[], Any]] = {"ours": lambda: LinearSVM().fit(features, labels)}
    if features.is_floating_point():
        dense = features.double().cpu().numpy()
        contenders["LIBLINEAR, primal"] = lambda: LinearSVC(dual=False, fit_intercept=False).fit(
            dense, labels
        )
    elif bench.device.type == "cpu":  # it would leave a GPU idle for minutes
        rows = sparse.vstack([sparse.csr_matrix(some.numpy()) for some in features.split(256)])
        rows.data = rows.data.astype(np.float64)
        peer = LinearSVC(dual=True, tol=0.1, fit_intercept=False, random_state=0)
        contenders["LIBLINEAR"] = lambda: peer.fit(rows, labels)

    def quality(svm: Any) -> dict[str, float]:
        weights = torch.as_tensor(svm.coef_).to(bench.device, torch.float64)
        signs = torch.from_numpy(np.where(labels[:, None] == svm.classes_, 1, -1)).to(bench.device)
        slack = (1 - signs * products(features, weights, torch.float64)).clamp(min=0)
        predicted = svm.classes_[products(test[0], weights, torch.float32).argmax(1).cpu()]
        objective = weights.square().sum() / 2 + slack.square().sum()
        return {"objective": objective.item(), "accuracy": (predicted == test[1]).mean()}

    bench.compare(case, contenders, quality, repeats=3)


def _end_to_end(bench: Bench, case: str, preset: str, splits: list[Split]) -> None:
    def error() -> float:
        train, test = _counts(PCANet.preset(preset), splits)
        return (LinearSVM().fit(*train).predict(test[0]).cpu().numpy() != test[1]).mean()

    bench.compare(
        case, {"ours": error}, lambda found: {"error": found}, repeats=int(bench.device.type == "cuda")
    )


def _counts(net: PCANet, splits: list[Split]) -> list[Split]:
    net.fit(splits[0][0])
    return [(net.counts(images), labels) for images, labels in splits]


def _plants(folder: Path, device: torch.device) -> list[Split]:
    prepare = PCANet.preset_transform("lifeclef2015")
    splits = []
    for part in "train", "test":
        paths: list[Any] = list_images(folder / part)
        images = torch.stack([load_image(path, size=(128, 128)) for path in paths])
        splits.append((prepare(images.to(device)), np.array([Path(path).parent.name for path in paths])))
    return _counts(PCANet.preset("lifeclef2015"), splits)


def _mnist(bench: Bench) -> list[Split]:
    assert bench.data
    with np.load(bench.data / "mnist.npz") as arrays:
        return [
            (torch.from_numpy(arrays[f"x_{part}"])[:, None], arrays[f"y_{part}"])
            for part in ("train", "test")
        ]


def _generated_counts(device: torch.device) -> list[Split]:
    images, labels = textures(1200, 1, 28, 28, device, classes=20), np.arange(1200) % 20
    return _counts(PCANet.preset("mnist"), [(images[:1000], labels[:1000]), (images[1000:], labels[1000:])])


def _generated_floats(device: torch.device) -> list[Split]:
    random, labels = np.random.default_rng(0), np.arange(60_000) % 10
    rows = random.normal(size=(60_000, 128)) + 0.3 * random.normal(size=(10, 128))[labels]
    features = torch.from_numpy(rows).float().to(device)
    return [(features[:50_000], labels[:50_000]), (features[50_000:], labels[50_000:])]
