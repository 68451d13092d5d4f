"""PCANet as a torch user would write it: the baseline for features and filters."""

import time
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import conv2d

from pcanet_torch import PCANet
from pcanet_torch._core.memory import empty
from pcanet_torch.pcanet.pyramid import pool

_CACHED = 3 << 20  # values


def plain_responses(
    net: PCANet, images: Tensor, weights: list[Tensor], group: int, channels_last: bool
) -> Tensor:
    """One group's maps after `weights`. They are folded into the batch, which beats a grouped convolution."""
    maps = images.unflatten(1, (net.groups, -1))[:, group]
    for depth, weight in enumerate(weights, 1):
        bank = weight.unflatten(0, (net.groups, -1))[group]
        maps = maps.reshape(-1, bank.shape[1], *images.shape[2:])
        if channels_last and depth == len(net.stages):
            maps, bank = (part.to(memory_format=torch.channels_last) for part in (maps, bank))
        maps = conv2d(maps, bank, padding="same")
    return maps.unflatten(0, (len(images), -1))


def plain_features(net: PCANet, images: Tensor, out: Tensor, channels_last: bool = True) -> None:
    """Fill `out` by conv2d and scatter_add."""
    bits, weights = net.filters[-1], [stage.weight for stage in net.stages]
    limits = 1e-5 * images.reshape(len(images), net.groups, -1).abs().amax(2)
    for group, own in enumerate(out.unflatten(1, (net.groups, -1)).unbind(1)):
        signs = (
            plain_responses(net, images, weights, group, channels_last)
            > limits[:, group, None, None, None, None]
        )
        narrow = torch.uint8 if bits <= 8 else torch.int32
        signs = (
            signs.view(torch.uint8) if bits <= 8 and not torch.compiler.is_compiling() else signs.to(narrow)
        )
        codes = signs[:, :, 0]
        for bit in range(1, bits):
            codes = codes.add(signs[:, :, bit], alpha=1 << bit)
        blocks = codes.unfold(2, net.block_size[0], net.stride[0]).unfold(3, net.block_size[1], net.stride[1])
        blocks = blocks.flatten(4).long()
        shape = *blocks.shape[:-1], 1 << bits
        counts = out.new_zeros(shape) if net.pyramid else own.view(shape).zero_()
        counts.scatter_add_(4, blocks, out.new_ones(1).expand(blocks.shape))
        if net.pyramid:
            own.copy_(
                pool(counts[:, None], images.shape[2:], net.block_size, net.stride, net.pyramid).flatten(1)
            )
    if net.normalize == "l2":
        out /= out.norm(dim=1, keepdim=True)
    elif net.normalize == "sqrt":
        out.sqrt_()


def plain_transform(
    net: PCANet, images: Tensor, batch: int, features: Callable[..., None] = plain_features
) -> Tensor:
    """All the features, a batch at a time, in memory got as cheaply as ours is."""
    out = empty(images, (len(images), net.num_features(*images.shape[2:])), torch.float32)
    for some, rows in zip(images.split(batch), out.split(batch), strict=True):
        features(net, some, rows)
    return out


def plain_filters(net: PCANet, images: Tensor, batch: int) -> list[Tensor]:
    """unfold and a matrix product, with the patch means projected out of the small result."""
    weights: list[Tensor] = []
    for stage in net.stages:
        moment = images.new_zeros(net.groups, stage.taps, stage.taps, dtype=torch.float64)
        for part in images.split(batch):
            for group in range(net.groups):
                own = plain_responses(net, part, weights, group, False).reshape(
                    -1, stage.channels, *images.shape[2:]
                )
                # On a CPU, patches are unfolded a few maps at a time, so that they stay in the cache.
                at_once = len(own) if own.is_cuda else 1 + _CACHED // (stage.taps * own[0, 0].numel())
                for some in own.split(at_once):
                    windows = some.unfold(2, stage.kernel_size[0], 1).unfold(3, stage.kernel_size[1], 1)
                    patches = windows.permute(0, 1, 4, 5, 2, 3).reshape(len(some), stage.taps, -1)
                    moment[group] += (patches @ patches.mT).sum(0)
        area = stage.taps // stage.channels
        centring = torch.block_diag(*[torch.eye(area) - 1 / area] * stage.channels).to(moment)
        vectors = torch.linalg.eigh(centring @ moment @ centring).eigenvectors[:, :, -stage.filters :]
        weights.append(vectors.flip(2).mT.reshape(-1, stage.channels, *stage.kernel_size).float())
    return weights


def fastest(ways: Sequence[Callable[[Tensor, int], object]], images: Tensor) -> tuple[Any, int]:
    """Return the way and the batch size for which `way(images, batch)` takes least time."""
    most = min(len(images), max(1, (1 << 24 if images.is_cuda else 1 << 19) // images[0].numel()))
    sizes = sorted({max(1, most >> shift) for shift in ((0, 2, 4) if images.is_cuda else (0, 2, 4, 6))})

    def seconds(way: Callable[[Tensor, int], object], batch: int) -> float:
        start = time.perf_counter()
        way(images[: most // batch * batch], batch)
        if images.is_cuda:
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / (most // batch * batch)

    return min(product(ways, sizes), key=lambda choice: min(seconds(*choice) for _ in range(2)))
