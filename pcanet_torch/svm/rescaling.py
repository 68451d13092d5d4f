"""Columns on which the objective would learn nothing, and the shift and factor that mend them.

The intercept is penalised, so it cannot reach a threshold on years or Unix times. Nor can the weights grow
large enough for features of 1e-6. All other columns are left exactly as they are.
"""

import torch
from torch import Tensor

from .._core.memory import empty, in_pieces
from .sparse import Matrix

_LARGE = 2.0**16  # past any count. Beside columns of about 1, larger ones leave too few digits to solve with
_FAR = 4  # widths of a column's range, between it and zero
_TINY = 0.1  # the diagonal of the box that holds the rows


def find_rescaling(bounds: Tensor, C: float, intercept: bool, tall: bool) -> Tensor:
    """Return each column's shift and factor, `(2, columns)`, or an empty tensor if no column needs them.

    `bounds` is `(2, columns)` too: the lowest and highest values, in float64. `tall` features have
    more rows than columns.
    """
    low, high = bounds
    span, large = high - low, bounds.abs().amax(0) > _LARGE
    # In wide features the steadiest columns serve as an intercept, and a copy would be dear.
    far = (bounds.abs().amin(0) > _FAR * span) & (span > 0) & tall
    shift = torch.where((far | large) & intercept, low + span / 2, 0)
    reach = (bounds - shift).abs().amax(0)
    factor = (_LARGE / reach).clamp(max=1)
    varying = ~large & (span > 0)
    extent = (span if intercept else 2 * reach)[varying]
    if len(extent) and extent.norm() * max(C, 1) ** 0.5 < _TINY:
        factor[varying] = _FAR / extent.max()
    return torch.stack([shift, factor]) if shift.any() or (factor != 1).any() else bounds.new_empty(0)


def rescaled(features: Tensor, rescaling: Tensor) -> Tensor:
    """Return `features` shifted and multiplied in float64, as float32 on the device of `rescaling`."""
    return ((features.to(rescaling.device) - rescaling[0]) * rescaling[1]).float()


def rescaled_copy(features: Matrix, rescaling: Tensor) -> Tensor:
    """Return `rescaled` features on their own device, without holding them all in float64."""
    rescaling = rescaling.to(features.device)
    copy = empty(rescaling, features.shape, torch.float32)

    def write(rows: slice) -> None:
        copy[rows] = rescaled(features[rows, :], rescaling)

    in_pieces(write, len(features), 16 * features.shape[1], features.device)
    return copy
