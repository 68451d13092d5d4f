"""The two kernels of the forward pass, in plain torch.

Maps are `(images, groups, maps, channels, H, W)` and a bank is `(groups, filters, channels, k1, k2)`, both
contiguous float32. Only the first stage of a joint-colour network has more than one channel.
"""

from functools import reduce

import torch
from torch import Tensor
from torch.nn.functional import conv2d

from .._core.backend import kernel


@kernel(cpu="responses_numba", cuda="responses_triton")
def filter_maps(maps: Tensor, bank: Tensor) -> Tensor:
    """Correlate each map with its group's filters, zero-padded: `(images, groups, maps·filters, 1, H, W)`."""
    _, groups, count, channels, height, width = maps.shape
    _, filters, _, rows, columns = bank.shape
    stacked = maps.transpose(1, 2).reshape(-1, groups * channels, height, width)
    responses = conv2d(stacked, bank.flatten(0, 1), padding=(rows // 2, columns // 2), groups=groups)
    responses = responses.reshape(-1, count, groups, filters, height, width).transpose(1, 2)
    return responses.reshape(-1, groups, count * filters, 1, height, width).contiguous()


@kernel(cpu="responses_numba", cuda="responses_triton")
def hash_and_count(
    maps: Tensor, banks: list[Tensor], thresholds: Tensor, block: list[int], stride: list[int], out: Tensor
) -> None:
    """Filter by each bank in turn, pack each pixel's responses into a code, and count each block's codes.

    The last bank's filter `l` sets bit `l` where it exceeds `thresholds[image, group]`. `out` is contiguous
    `(images, groups, last maps, block rows, block columns, 2**filters)`, of an integer type or float32;
    floats are NaN where the threshold is.
    """
    maps, bank = reduce(filter_maps, banks[:-1], maps), banks[-1]
    filters = bank.shape[1]
    responses = filter_maps.__wrapped__(maps, bank).squeeze(3).unflatten(2, (-1, filters))  # type: ignore[attr-defined]
    limits = thresholds[:, :, None, None, None]
    codes = torch.zeros_like(responses[:, :, :, 0], dtype=torch.int32)
    for bit in range(filters):
        codes = codes + (responses[:, :, :, bit] > limits).int() * 2**bit
    blocks = codes.unfold(3, block[0], stride[0]).unfold(4, block[1], stride[1]).flatten(5).long()
    counts = torch.zeros_like(out, dtype=torch.int32)
    counts = counts.scatter_add(5, blocks, torch.ones_like(blocks, dtype=torch.int32))
    out.copy_(counts + 0 * limits[..., None] if out.is_floating_point() else counts)
