"""The CPU twin of `capped`. For one row, torch's calls would cost a fifth of a forest's prediction."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcanet_torch._core.jit import compiled


def capped(scores: Tensor, hierarchy: Any, steps: object) -> Tensor:
    if scores.dtype != torch.float32 or scores.requires_grad:
        return NotImplemented
    result = scores.numpy().copy()
    _cap(result, hierarchy._links.parents, hierarchy._links.children)
    return torch.from_numpy(result)


@compiled
def _cap(scores: Any, parents: Any, children: Any) -> None:
    for row in range(len(scores)):
        for edge in range(len(parents)):
            child = np.uint64(children[edge])
            above, own = scores[row, np.uint64(parents[edge])], scores[row, child]
            scores[row, child] = above if (above < own) | (above != above) else own
