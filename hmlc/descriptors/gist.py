"""GIST: the energy of a bank of Gabor filters on a coarse grid (Oliva and Torralba, 2001)."""

import math

import torch
from torch import Tensor, fft

from pcanet_torch._core.backend import kernel, operator

from .arguments import positive
from .descriptor import Descriptor
from .photo_batch import PhotoBatch, resized

_ORIENTATIONS = (8, 8, 4)
_CELLS = 4
_PADDING = 5


class GIST(Descriptor):
    """Mean magnitudes of 20 Gabor filters on 4×4 cells of each colour channel: 960 values.

    The values and their order are those of LEAR's program: channel, filter, cell column, cell row.

    Args:
        size: The side of the square that photos are stretched to: a multiple of 4, from 8 to 1024.

    Example:
        >>> from hmlc.descriptors import GIST
        >>> GIST(size=32)(torch.rand(2, 3, 40, 60)).shape
        torch.Size([2, 960])
    """

    _bank: Tensor
    _waves: Tensor

    def __init__(self, size: int = 128) -> None:
        super().__init__()
        self.size = positive("size", size, 1024)
        if size % _CELLS or size < 8:
            raise ValueError(f"size must be a multiple of {_CELLS} and at least 8, got {size}")
        with torch.device("cpu"):  # the default device may have no float64
            waves, bank = _slow_waves(size + 2 * _PADDING).float(), _gabor_bank(size).float()
        self.register_buffer("_waves", waves.to(self.device), persistent=False)
        self.register_buffer("_bank", bank.to(self.device), persistent=False)

    def _describe(self, batch: PhotoBatch) -> Tensor:
        pixels = batch.shared(resized, (self.size, self.size))
        spectra = fft.fft2(self._prefilter(pixels)).flatten(0, 1)
        return gabor_energies(spectra, self._bank).view(len(batch), -1) / (self.size**2 / _CELLS) ** 2

    def _prefilter(self, pixels: Tensor) -> Tensor:
        """Take out slow changes of brightness, and even out the local contrast."""
        values = (pixels * 255).add_(1).log_()
        for axis in 2, 3:
            ends = values.narrow(axis, 0, _PADDING), values.narrow(axis, -_PADDING, _PADDING)
            values = torch.cat([ends[0].flip(axis), values, ends[1].flip(axis)], axis)
        values -= self._smooth(values)
        contrast = self._smooth(values.mean(1, keepdim=True).square_())
        return values.div_(contrast.abs_().sqrt_().add_(0.2))[..., _PADDING:-_PADDING, _PADDING:-_PADDING]

    def _smooth(self, values: Tensor) -> Tensor:
        waves = self._waves
        return waves @ ((waves.T @ (values @ waves)) @ waves.T)


@operator(lambda spectra, bank: bank.new_empty(spectra.shape[0], bank.shape[0], _CELLS, _CELLS))
@kernel(cpu="gist_numba")
def gabor_energies(spectra: Tensor, bank: Tensor) -> Tensor:
    """Return the summed magnitudes of unscaled inverse transforms: (spectra, filters, column, row)."""
    size, cell = bank.shape[1], bank.shape[1] // _CELLS
    gains, energies = torch.stack([bank, bank], 3).flatten(2), []
    # The responses are 20 times the spectra, so on the CPU a few at a time stay in cache.
    for part in spectra.split(max(1, (1 << 15 if spectra.is_cpu else 1 << 21) // size**2)):
        filtered = torch.view_as_real(part)[:, None].flatten(3) * gains
        responses = fft.ifft2(torch.view_as_complex(filtered.unflatten(3, (-1, 2))), norm="forward")
        squares = torch.view_as_real(responses).square_()
        strips = (squares[..., 0] + squares[..., 1]).sqrt_().unflatten(2, (_CELLS, cell)).sum(3)
        energies.append(strips.unflatten(3, (_CELLS, cell)).sum(4))
    return torch.cat(energies).mT.contiguous()


def _slow_waves(size: int) -> Tensor:
    """Return W such that W·Wᵀ is a circular Gaussian filter that halves a wave of four cycles a photo."""
    cycles = _cycles(size)
    cycles = cycles[cycles.abs() < 22]  # faster waves would keep under 10⁻⁹
    angles = torch.arange(size)[:, None] * cycles * (2 * math.pi / size)
    return (angles.cos() + angles.sin()) * (0.5 ** (cycles**2 / 16) / size).sqrt()


def _cycles(size: int) -> Tensor:
    return fft.fftfreq(size, 1 / size, dtype=torch.float64)


def _gabor_bank(size: int) -> Tensor:
    """Return the transfer functions (20, size, size)."""
    down, across = _cycles(size)[:, None], _cycles(size)
    radius, direction = torch.hypot(down, across), torch.atan2(down, across)
    bank = []
    for scale, count in enumerate(_ORIENTATIONS):
        radial = -3.5 * (radius / (size * 0.3 / 1.85**scale) - 1) ** 2
        for orientation in range(count):
            turn = (direction + orientation * math.pi / count + math.pi) % (2 * math.pi) - math.pi
            bank.append(torch.exp(radial - 2 * math.pi * count**2 / 64 * turn**2))
    # Far tails would be subnormal in float32, and those are slow to multiply.
    return torch.threshold(torch.stack(bank), 1e-12, 0)
