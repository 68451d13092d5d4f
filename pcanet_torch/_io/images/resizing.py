"""Resizing batches of tensors, bilinear with antialiasing."""

from torch import Tensor
from torch.nn.functional import interpolate

from ..._core.backend import kernel
from ...color import as_float


@kernel(cpu="resizing_numba", traceable=True)
def stretch(images: Tensor, size: tuple[int, int]) -> Tensor:
    """Stretch `(N, C, H, W)` images to (rows, columns), as float32 on the scale of `as_float`."""
    return interpolate(as_float(images), size, mode="bilinear", antialias=True)
