"""PCANet features and filters, against plain torch in float32 at its best batch size and layout.

On a GPU the plain version is also compiled. On a CPU that gains it little or nothing.
"""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pcanet_torch import PCANet
from pcanet_torch._core.precision import exact_float32

from ..ceilings import Work
from ..generated import textures
from ..harness import Bench
from ..plain_pcanet import fastest, plain_features, plain_filters, plain_transform

# Images on a CPU and on a GPU, their shape, and the network.
SHAPES: dict[str, tuple[int, int, tuple[int, int, int], dict[str, Any]]] = {
    "plant setting": (64, 4096, (3, 128, 128), {}),
    "plant setting, one image": (1, 1, (3, 128, 128), {}),
    "mnist preset": (1024, 32768, (1, 28, 28), PCANet.preset("mnist")._settings()),
    "mnist preset, one image": (1, 1, (1, 28, 28), PCANet.preset("mnist")._settings()),
    "cifar10 preset": (128, 8192, (3, 32, 32), PCANet.preset("cifar10")._settings()),
    "cifar10 preset, one image": (1, 1, (3, 32, 32), PCANet.preset("cifar10")._settings()),
    "3×3 kernels, 4 bits": (64, 4096, (3, 96, 96), {"filters": (4, 4), "kernel_size": 3, "block_size": 16}),
    "three stages, overlap": (
        16,
        1024,
        (1, 90, 110),
        {"filters": (5, 4, 6), "kernel_size": [5, (3, 7), 5], "block_size": 12, "block_overlap": 0.75},
    ),
    "a megapixel": (1, 32, (1, 1000, 1000), {"filters": (8, 8), "block_size": 50}),
}
_PRESETS = "plant setting", "mnist preset", "cifar10 preset"


def run(bench: Bench) -> None:
    for name, (on_cpu, on_gpu, shape, settings) in SHAPES.items():
        images = textures(on_cpu if bench.device.type == "cpu" else on_gpu, *shape, bench.device)
        net = PCANet._from_settings(settings | {"in_channels": shape[0]}).fit(images[:64])
        with exact_float32(bench.device):
            if bench.wants(case := f"features, {name}"):
                _features(bench, case, net, images)
            if name in _PRESETS and bench.wants(case := f"filters, {name}"):
                _filters(bench, case, net, images)
        if name == "plant setting":
            if images.is_cuda and bench.wants(case := f"filters, {name}, 10,000 images"):
                bench.compare(case, {"ours": partial(net.fit, textures(10_000, *shape, bench.device))})
            bench.kernel_share(f"features, {name}", partial(net, images[:32]), ["hash_and_count"])
            bench.kernel_share(
                f"filters, {name}", partial(net.fit, images[:32]), ["patch_moment", "filter_maps"]
            )


def _features(bench: Bench, case: str, net: PCANet, images: Tensor) -> None:
    layouts = [partial(plain_features, channels_last=last) for last in (True, False)]
    plain, batch = fastest([partial(plain_transform, net, features=way) for way in layouts], images)
    contenders = {"ours": lambda: net(images), "plain torch": lambda: plain(images, batch)}
    if images.is_cuda:
        torch.compiler.reset()
        fused = torch.compile(plain.keywords["features"], dynamic=False)
        contenders["compiled"] = lambda: plain_transform(net, images, batch, fused)
    differ = ~torch.isclose(net(images[:2]), plain(images[:2], 2), rtol=1e-3)
    moved = images.nbytes + 4 * len(images) * net.num_features(*images.shape[2:])
    work = Work(flops=_filtering(net, images, len(net.stages)), bytes=moved)
    share = differ.float().mean().item()
    bench.compare(case, contenders, repeats=3, work=work, images=len(images), share_that_differs=share)


def _filters(bench: Bench, case: str, net: PCANet, images: Tensor) -> None:
    plain, batch = fastest([partial(plain_filters, net)], images)
    contenders = {"ours": lambda: net.fit(images), "unfold": lambda: plain(images, batch)}
    flops = 0.0
    for depth, stage in enumerate(net.stages):
        shifts = stage.channels**2 * stage.kernel_size[0] * (2 * stage.kernel_size[1] - 1)
        flops += _filtering(net, images, depth) + 2 * shifts * _pixels(net, images, depth)
    bench.compare(
        case, contenders, repeats=2, work=Work(flops=flops, bytes=images.nbytes), images=len(images)
    )


def _pixels(net: PCANet, images: Tensor, depth: int) -> int:
    """Return the pixels in all the maps that `depth` stages make."""
    return images[:, 0].numel() * net.groups * math.prod(net.filters[:depth])


def _filtering(net: PCANet, images: Tensor, stages: int) -> float:
    """Return the operations of the first `stages`. A CPU takes 20 products for 8 rows by 5 or 7 taps."""
    flops = 0.0
    for depth, stage in enumerate(net.stages[:stages], 1):
        rows = stage.kernel_size[0]
        share = (21 * (rows // 8) + (20 if rows % 8 > 4 else 12)) / (8 * rows) if images.is_cpu else 1
        flops += 2 * share * stage.taps * _pixels(net, images, depth)
    return flops
