"""PCANet features and filters, against plain torch in float32 at its best batch size and layout."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from pcanet_torch import PCANet
from pcanet_torch.backend import exact_float32

from ..generated import textures
from ..harness import Bench
from ..plain_pcanet import fastest, plain_features, plain_filters, plain_transform

# Images on a CPU and on a GPU, their shape, and the network.
SHAPES: dict[str, tuple[int, int, tuple[int, int, int], dict[str, Any]]] = {
    "plant setting": (128, 4096, (3, 128, 128), {}),
    "plant setting, one image": (1, 1, (3, 128, 128), {}),
    "mnist preset": (2048, 32768, (1, 28, 28), PCANet.preset("mnist").settings()),
    "cifar10 preset": (512, 8192, (3, 32, 32), PCANet.preset("cifar10").settings()),
    "3×3 kernels, 4 bits": (256, 4096, (3, 96, 96), {"filters": (4, 4), "kernel_size": 3, "block_size": 16}),
    "11×11 kernels, 12 bits": (
        64,
        1024,
        (1, 100, 75),
        {"filters": (6, 12), "kernel_size": 11, "block_size": 25},
    ),
    "three stages, overlap": (
        64,
        1024,
        (1, 90, 110),
        {"filters": (5, 4, 6), "kernel_size": [5, (3, 7), 5], "block_size": 12, "block_overlap": 0.75},
    ),
    "a megapixel": (2, 32, (3, 1000, 1000), {"filters": (8, 8), "block_size": 50}),
    "64 feature maps": (
        64,
        2048,
        (64, 28, 28),
        {"filters": (16, 8), "kernel_size": 3, "block_size": 7, "per_channel": False},
    ),
}


def run(bench: Bench) -> None:
    for name, (on_cpu, on_gpu, shape, settings) in SHAPES.items():
        if not (bench.wants(f"features, {name}") or bench.wants(f"filters, {name}")):
            continue
        images = textures(on_cpu if bench.device.type == "cpu" else on_gpu, *shape, bench.device)
        net = PCANet.from_settings(settings | {"in_channels": shape[0]}).fit(images[:64])
        with exact_float32(bench.device):
            if bench.wants(case := f"features, {name}"):
                _features(bench, case, net, images, compiled=name == "plant setting")
            if bench.wants(case := f"filters, {name}") and len(images) > 1:
                _filters(bench, case, net, images)
    if bench.wants(case := "filters, plant setting, ten times the images"):
        images = textures(1280 if bench.device.type == "cpu" else 10_000, 3, 128, 128, bench.device)
        bench.compare(case, {"ours": lambda: PCANet().fit(images)}, images=len(images))


def _features(bench: Bench, case: str, net: PCANet, images: Tensor, compiled: bool) -> None:
    layouts = [partial(plain_features, channels_last=last) for last in (True, False)]
    plain, batch = fastest([partial(plain_transform, net, features=way) for way in layouts], images)
    contenders = {"ours": lambda: net(images), "plain torch": lambda: plain(images, batch)}
    if compiled:
        fused = partial(
            plain_transform, net, images, batch, torch.compile(plain.keywords["features"], dynamic=False)
        )
        fused()
        contenders["compiled"] = fused
    differ = ~torch.isclose(net(images[:2]), plain(images[:2], 2), rtol=1e-3)
    bench.compare(case, contenders, images=len(images), share_that_differs=differ.float().mean().item())


def _filters(bench: Bench, case: str, net: PCANet, images: Tensor) -> None:
    plain, batch = fastest([partial(plain_filters, net)], images)
    contenders = {"ours": lambda: net.fit(images), "unfold": lambda: plain(images, batch)}
    bench.compare(case, contenders, images=len(images))
