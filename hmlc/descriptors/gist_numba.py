"""The CPU twin of GIST's filter bank: product, inverse FFT, magnitude and mean, 16 columns at a time.

A strip has a row for each frequency, of 16 real and then 16 imaginary parts, and stays in the first cache.
"""

import numpy as np
import torch
from torch import Tensor

from pcanet_torch.jit import compiled
from pcanet_torch.simd import aligned, load, store
from pcanet_torch.threads import parallel_ranges

from .vectors_numba import Array, square_root, transpose

# The transform leaves rows in bit-reversed order, so a row's last two bits tell its quarter of the photo.
_QUARTER = 0, 2, 1, 3


def gabor_energies(spectra: Tensor, bank: Tensor) -> Tensor:
    count, size, _ = spectra.shape
    if size < 16 or size & size - 1:
        return NotImplemented
    values, filters = torch.view_as_real(spectra.contiguous()).numpy(), bank.contiguous().numpy()
    angles = np.arange(size // 2) * (2 * np.pi / size)
    turns = np.stack([np.cos(angles), np.sin(angles)], 1).astype(np.float32)
    out = np.zeros((count, len(filters), 4, 4), np.float32)
    least = max(count * len(filters) // torch.get_num_threads(), (1 << 17) // size**2)
    parallel_ranges(lambda *ends: _energies(values, filters, turns, out, *ends), count * len(filters), least)
    return torch.from_numpy(out)


@compiled
def _energies(spectra: Array, bank: Array, turns: Array, out: Array, start: int, stop: int) -> None:
    size, strips = bank.shape[1], bank.shape[1] // 16
    spectrum, turned = aligned(strips * size, 32), aligned(strips * size, 32)
    strip, sums = aligned(size, 32), aligned(4, 16)
    for index in range(start, stop):
        plane, which = divmod(index, len(bank))
        if index == start or which == 0:
            for row in range(len(spectrum)):
                pairs = spectra[plane, row % size, row // size * 16 :]
                for x in range(16):
                    spectrum[row, x], spectrum[row, 16 + x] = pairs[x, 0], pairs[x, 1]
        for left in range(0, size, 16):
            for row in range(size):
                gains, at = load(bank, (which * size + row) * size + left, 16), left * size * 2 + row * 32
                store(strip, row * 32, load(spectrum, at, 16) * gains)
                store(strip, row * 32 + 16, load(spectrum, at + 16, 16) * gains)
            _transform(strip, turns)
            for top in range(0, size, 16):
                for part in range(0, 32, 16):
                    transpose(strip, top * 32 + part, 32, turned, top * size * 2 + left * 32 + part, 32)
        sums[:] = 0
        for first in range(0, strips * size, size):
            _transform(turned[first : first + size], turns)
            for row in range(first, first + size):
                real, imaginary = load(turned, row * 32, 16), load(turned, row * 32 + 16, 16)
                magnitudes = square_root(real * real + imaginary * imaginary)
                store(sums, (row & 3) * 16, load(sums, (row & 3) * 16, 16) + magnitudes)
        for column in range(4):
            for lane in range(16):
                out[plane, which, _QUARTER[column], _QUARTER[lane & 3]] += sums[column, lane]


@compiled
def _transform(strip: Array, turns: Array) -> None:
    """An unscaled inverse DFT down the rows, in place, by decimation in frequency."""
    span, pace = len(strip) // 2, 1
    while span:
        for offset in range(span):
            cos, sin = turns[offset * pace, 0], turns[offset * pace, 1]
            for block in range(pace):
                upper = (offset + 2 * span * block) * 32
                lower = upper + span * 32
                a, b = load(strip, upper, 16), load(strip, upper + 16, 16)
                c, d = load(strip, lower, 16), load(strip, lower + 16, 16)
                store(strip, upper, a + c)
                store(strip, upper + 16, b + d)
                store(strip, lower, (a - c) * cos - (b - d) * sin)
                store(strip, lower + 16, (a - c) * sin + (b - d) * cos)
        span, pace = span // 2, pace * 2
