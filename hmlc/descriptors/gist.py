"""GIST: the energy of a bank of Gabor filters on a coarse grid (Oliva and Torralba, 2001)."""

import math

import torch
from torch import Tensor, fft

from .base import Batch, Descriptor, positive, resized

_ORIENTATIONS = (8, 8, 4)
_CELLS = 4
_PADDING = 5


class GIST(Descriptor):
    """Mean magnitudes of 20 Gabor filters on 4×4 cells of each colour channel: 960 values.

    Photos are stretched to `size` × `size` first. The values and their order are those of LEAR's
    program: channel, filter, cell column, cell row.
    """

    _bank: Tensor
    _low_pass: Tensor
    _mirrored: Tensor

    def __init__(self, size: int = 128) -> None:
        super().__init__()
        self.size = positive("size", size, 1024)
        if size % _CELLS or size < 8:
            raise ValueError(f"size must be a multiple of {_CELLS} and at least 8, got {size}")
        inside = torch.arange(size)
        mirrored = torch.cat([inside[:_PADDING].flip(0), inside, inside[-_PADDING:].flip(0)])
        down, across = _frequencies(len(mirrored))
        low_pass = torch.exp(-(down**2 + across**2) * math.log(2) / 16)[:, : len(mirrored) // 2 + 1]
        self.register_buffer("_mirrored", mirrored, persistent=False)
        self.register_buffer("_low_pass", low_pass.float(), persistent=False)
        self.register_buffer("_bank", _gabor_bank(size).float(), persistent=False)

    def describe(self, batch: Batch) -> Tensor:
        pixels = batch.shared(resized, (self.size, self.size))
        spectra = fft.fft2(self._prefilter(pixels * 255)).flatten(0, 1)
        # The responses are 40 times the input, so on the CPU a few channels at a time stay in cache.
        at_once = max(1, (1 << 15 if spectra.is_cpu else 1 << 21) // self.size**2)
        energies = [self._energies(part) for part in spectra.split(at_once)]
        return torch.cat(energies).transpose(2, 3).reshape(len(batch), -1)

    def _prefilter(self, pixels: Tensor) -> Tensor:
        """Take out slow changes of brightness, and even out the local contrast."""
        values = pixels.log1p().index_select(2, self._mirrored).index_select(3, self._mirrored)
        values = values - self._smooth(values)
        contrast = self._smooth(values.mean(1, keepdim=True).square()).abs().sqrt()
        return (values / (0.2 + contrast))[..., _PADDING:-_PADDING, _PADDING:-_PADDING]

    def _smooth(self, values: Tensor) -> Tensor:
        return fft.irfft2(fft.rfft2(values) * self._low_pass, values.shape[2:])

    def _energies(self, spectra: Tensor) -> Tensor:
        cell = self.size // _CELLS
        filtered = torch.view_as_real(spectra)[:, None].flatten(3) * self._bank
        responses = fft.ifft2(torch.view_as_complex(filtered.unflatten(3, (-1, 2))), norm="forward")
        squares = torch.view_as_real(responses).square_()
        magnitudes = (squares[..., 0] + squares[..., 1]).sqrt_()
        strips = magnitudes.unflatten(2, (_CELLS, cell)).sum(3)
        return strips.unflatten(3, (_CELLS, cell)).sum(4) / (cell * self.size) ** 2


def _frequencies(size: int) -> tuple[Tensor, Tensor]:
    cycles = fft.fftfreq(size, 1 / size, dtype=torch.float64)
    return cycles[:, None], cycles[None, :]


def _gabor_bank(size: int) -> Tensor:
    """Transfer functions (20, size, 2 · size), each value twice: for a real and an imaginary part."""
    down, across = _frequencies(size)
    radius, direction = torch.hypot(down, across), torch.atan2(down, across)
    bank = []
    for scale, count in enumerate(_ORIENTATIONS):
        radial = -3.5 * (radius / (size * 0.3 / 1.85**scale) - 1) ** 2
        for orientation in range(count):
            turn = (direction + orientation * math.pi / count + math.pi) % (2 * math.pi) - math.pi
            bank.append(torch.exp(radial - 2 * math.pi * count**2 / 64 * turn**2))
    # Far tails would be subnormal in float32, and those are slow to multiply.
    return torch.threshold(torch.stack(bank), 1e-12, 0).repeat_interleave(2, dim=2)
