"""PCANet as a torch user would write it: the baseline for features and filters."""

import time
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import conv2d

from pcanet_torch import PCANet

_CACHED = 3 << 20  # values


def plain_responses(maps: Tensor, weight: Tensor, groups: int) -> Tensor:
    """One stage as one grouped convolution, from `(N, maps, H, W)` to `(N, maps·filters, H, W)`."""
    copies = maps.shape[1] // (groups * weight.shape[1])
    repeated = weight.unflatten(0, (groups, -1)).repeat(1, copies, 1, 1, 1).flatten(0, 1)
    return conv2d(maps, repeated, padding="same", groups=groups * copies)


def plain_features(net: PCANet, images: Tensor) -> Tensor:
    """conv2d and scatter_add. A pyramid is left out, in the baseline's favour."""
    count, _, height, width = images.shape
    bits = net.filters[-1]
    maps = images
    for stage in net.stages:
        maps = plain_responses(maps, stage.weight, net.groups)
    limits = 1e-5 * images.reshape(count, net.groups, -1).abs().amax(2)
    signs = maps.view(count, net.groups, -1, bits, height, width) > limits[:, :, None, None, None, None]
    narrow = torch.uint8 if bits <= 8 else torch.int32
    signs = signs.view(torch.uint8) if bits <= 8 and not torch.compiler.is_compiling() else signs.to(narrow)
    codes = signs[:, :, :, 0]
    for bit in range(1, bits):
        codes = codes.add(signs[:, :, :, bit], alpha=1 << bit)
    blocks = codes.unfold(3, net.block_size[0], net.stride[0]).unfold(4, net.block_size[1], net.stride[1])
    blocks = blocks.flatten(5).long()
    counts = images.new_zeros(*blocks.shape[:-1], 1 << bits)
    return counts.scatter_add_(5, blocks, images.new_ones(1).expand(blocks.shape)).flatten(1)


def plain_filters(net: PCANet, images: Tensor, batch: int) -> list[Tensor]:
    """unfold and a matrix product, with the patch means projected out of the small result."""
    weights: list[Tensor] = []
    for stage in net.stages:
        moment = images.new_zeros(net.groups, stage.taps, stage.taps, dtype=torch.float64)
        for maps in images.split(batch):
            for weight in weights:
                maps = plain_responses(maps, weight, net.groups)
            grouped = maps.reshape(len(maps), net.groups, -1, stage.channels, *maps.shape[2:])
            for group, own in enumerate(grouped.unbind(1)):
                # On a CPU, patches are unfolded a few maps at a time, so that they stay in the cache.
                at_once = (
                    len(own) * own.shape[1]
                    if own.is_cuda
                    else 1 + _CACHED // (stage.taps * own[0, 0, 0].numel())
                )
                for some in own.flatten(0, 1).split(at_once):
                    windows = some.unfold(2, stage.kernel_size[0], 1).unfold(3, stage.kernel_size[1], 1)
                    patches = windows.permute(0, 1, 4, 5, 2, 3).reshape(len(some), stage.taps, -1)
                    moment[group] += (patches @ patches.mT).sum(0)
        area = stage.taps // stage.channels
        centring = torch.block_diag(*[torch.eye(area) - 1 / area] * stage.channels).to(moment)
        vectors = torch.linalg.eigh(centring @ moment @ centring).eigenvectors[:, :, -stage.filters :]
        weights.append(vectors.flip(2).mT.reshape(-1, stage.channels, *stage.kernel_size).float())
    return weights


def best_batch(work: Callable[[Tensor, int], object], images: Tensor) -> int:
    """Return the batch size at which `work(images, batch)` takes least time an image."""
    pixels = images[0].numel()
    most = min(len(images), max(1, (1 << 24 if images.is_cuda else 1 << 20) // pixels))
    sizes = sorted({max(1, most >> shift) for shift in ((0, 2, 4) if images.is_cuda else range(5))})

    def seconds(batch: int) -> float:
        start = time.perf_counter()
        work(images[:most], batch)
        if images.is_cuda:
            torch.cuda.synchronize()
        return time.perf_counter() - start

    return min(sizes, key=lambda batch: min(seconds(batch), seconds(batch)))
