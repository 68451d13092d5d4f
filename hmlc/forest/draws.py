"""Random draws that are functions of (seed, tree, node), so that no order of work can change them."""

from typing import Any

import torch
from torch import Tensor

from .segments import offsets_of, sorted_rows

KEYS = 1 << 32
_BOOTSTRAP, _NODES, _ORDERS, _SIGNS, _SAMPLE = range(5)
_ORDERED_COLUMNS = 1 << 15


def derive(key: Any, index: Any) -> Any:
    """Hash a 32-bit key and an index to a new key. Takes ints or int64 tensors, and never overflows."""
    key = (key ^ (index * 0x3C6EF35F + 0x1B873593)) & 0xFFFFFFFF
    key = ((key ^ (key >> 16)) * 0x21F0AAAD) & 0xFFFFFFFF
    key = ((key ^ (key >> 15)) * 0x735A2D97) & 0xFFFFFFFF
    return key ^ (key >> 15)


def _stream(seed: int, purpose: int, indices: Tensor) -> Tensor:
    return derive(derive(derive(derive(0, seed // KEYS), seed % KEYS), purpose), indices)


def root_keys(seed: int, trees: Tensor) -> Tensor:
    """The key of each tree's root. A child's is `derive(key, side)`."""
    return _stream(seed, _NODES, trees)


def bootstrap_counts(seed: int, trees: Tensor, weights: Tensor) -> Tensor:
    """(trees, rows): how often each row is drawn, with a chance in proportion to its integer weight.

    Rows of weight 0 change nothing: there are as many draws as other rows.
    """
    draws, bounds = torch.arange(int(weights.count_nonzero()), device=weights.device), offsets_of(weights)
    picks = (derive(_stream(seed, _BOOTSTRAP, trees)[:, None], draws) * bounds[-1]) >> 32
    return torch.searchsorted(sorted_rows(picks), bounds.repeat(len(trees), 1), out_int32=True).diff()


def column_orders(seed: int, width: int, multiple: int, device: torch.device) -> Tensor:
    """Some `multiple` of shuffles of the columns. A node's key picks one of them and a window in it.

    A window is cheap both to list and to test a column against, which is what sparse rows need.
    """
    count = min(max(_ORDERED_COLUMNS // width, 4), 256)
    orders = torch.arange(-(-count // multiple) * multiple, device=device)
    keys = derive(_stream(seed, _ORDERS, orders)[:, None], torch.arange(width, device=device))
    return keys.argsort(dim=1, stable=True)


def signs(seed: int, rows: Tensor, columns: Tensor) -> Tensor:
    """±1 for each pair of indices, which broadcast against each other."""
    return derive(_stream(seed, _SIGNS, rows), columns) % 2 * 2 - 1


def shuffle(seed: int, count: int, device: torch.device) -> Tensor:
    return _stream(seed, _SAMPLE, torch.arange(count, device=device)).argsort(stable=True)
