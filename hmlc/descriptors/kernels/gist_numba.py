"""The CPU twin of GIST's filter bank: product, inverse FFT, magnitude and mean, on strips of columns.

A strip has a row for each frequency, a register of real parts and one of imaginary, and stays in cache.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcanet_torch._core.arrays import Array
from pcanet_torch._core.jit import compiled
from pcanet_torch._core.simd import REGISTER, aligned, load, square_root, store, transpose
from pcanet_torch._core.threads import parallel_ranges

_ROW = 2 * REGISTER


def gabor_energies(spectra: Tensor, bank: Tensor) -> Tensor:
    count, size, _ = spectra.shape
    radix = size
    while radix % 4 == 0:
        radix //= 4
    if size % REGISTER or radix > 14:
        return NotImplemented
    values, filters = torch.view_as_real(spectra.contiguous()).numpy(), bank.contiguous().numpy()
    angles = np.arange(size * radix) * (2 * np.pi / size)
    twiddles = np.stack([np.cos(angles), np.sin(angles)], 1).astype(np.float32)
    out = np.zeros((count, len(filters), 4, 4), np.float32)
    least = max(count * len(filters) // torch.get_num_threads(), (1 << 17) // size**2)
    parallel_ranges(
        lambda *ends: _energies(values, filters, twiddles, radix, out, *ends), count * len(filters), least
    )
    return torch.from_numpy(out)


@compiled
def _energies(
    spectra: Array, bank: Array, twiddles: Array, radix: int, out: Array, start: int, stop: int
) -> None:
    """Add up the responses from `start` to `stop`, counted through all spectra and filters."""
    size, strips = bank.shape[1], bank.shape[1] // REGISTER
    spectrum, transposed = aligned(strips * size, _ROW), aligned(strips * size, _ROW)
    filtered, strip, sums = aligned(size, _ROW), aligned(size, _ROW), aligned(4, REGISTER)
    for index in range(start, stop):
        plane, which = divmod(index, len(bank))
        if index == start or which == 0:
            for row in range(len(spectrum)):
                pairs = spectra[plane, row % size, row // size * REGISTER :]
                for x in range(REGISTER):
                    spectrum[row, x], spectrum[row, REGISTER + x] = pairs[x, 0], pairs[x, 1]
        for left in range(0, size, REGISTER):
            for row in range(size):
                gains = load(bank, (which * size + row) * size + left, REGISTER)
                real, imaginary = _load_row(spectrum, left // REGISTER * size + row)
                _store_row(filtered, row, (real * gains, imaginary * gains))
            _transform(filtered, twiddles, radix, strip)
            for top in range(0, size, REGISTER):
                for part in range(0, _ROW, REGISTER):
                    to = top * size * 2 + left * _ROW + part
                    transpose(strip, top * _ROW + part, _ROW, transposed, to, _ROW)
        sums[:] = 0
        for first in range(0, strips * size, size):
            _transform(transposed[first : first + size], twiddles, radix, strip)
            for row in range(size):
                real, imaginary = _load_row(strip, row)
                magnitudes = square_root(real * real + imaginary * imaginary)
                store(sums, (row & 3) * REGISTER, load(sums, (row & 3) * REGISTER, REGISTER) + magnitudes)
        for column in range(4):
            for lane in range(REGISTER):
                out[plane, which, column, lane & 3] += sums[column, lane]


@compiled(inlined=True)
def _transform(source: Array, twiddles: Array, radix: int, out: Array) -> None:
    """Take an unscaled inverse DFT down the rows, by decimation in frequency: by `radix`, then by fours.

    The digits of a row's number come out reversed, so its last two bits tell its quarter of the photo.
    """
    size, span = len(source), len(source) // radix
    for digit in range(radix):
        for offset in range(span):
            (real, imaginary), step = _load_row(source, offset), np.uint32(digit * offset)
            for n in range(1, radix):
                a, b = _load_row(source, offset + n * span)
                a, b = _rotated(a, b, twiddles, np.uint32(digit * n * span))
                real, imaginary = real + a, imaginary + b
            _store_row(out, digit * span + offset, _rotated(real, imaginary, twiddles, step))
    while span > 1:
        pace, span = size // span, span // 4
        for offset in range(span):
            for block in range(pace):
                row, step = 4 * span * block + offset, np.uint32(offset * pace)
                (a, b), (c, d) = _load_row(out, row), _load_row(out, row + span)
                (e, f), (g, h) = _load_row(out, row + 2 * span), _load_row(out, row + 3 * span)
                a, b, c, d, e, f, g, h = a + e, b + f, c + g, d + h, a - e, b - f, c - g, d - h
                _store_row(out, row, (a + c, b + d))
                _store_row(out, row + span, _rotated(e - h, f + g, twiddles, step))
                _store_row(out, row + 2 * span, _rotated(a - c, b - d, twiddles, step + step))
                _store_row(out, row + 3 * span, _rotated(e + h, f - g, twiddles, step + step + step))


@compiled(inlined=True)
def _load_row(strip: Array, row: int) -> tuple[Any, Any]:
    return load(strip, row * _ROW, REGISTER), load(strip, row * _ROW + REGISTER, REGISTER)


@compiled(inlined=True)
def _store_row(strip: Array, row: int, parts: tuple[Any, Any]) -> None:
    store(strip, row * _ROW, parts[0])
    store(strip, row * _ROW + REGISTER, parts[1])


@compiled(inlined=True)
def _rotated(real: Any, imaginary: Any, twiddles: Array, step: Any) -> tuple[Any, Any]:
    cos, sin = twiddles[step, 0], twiddles[step, 1]
    return real * cos - imaginary * sin, real * sin + imaginary * cos
