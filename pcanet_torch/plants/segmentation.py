"""Telling a leaf from the paper or card that it lies on, in batches.

A smooth surface is fitted to each picture's border, so the background may have any colour and be lit
unevenly. What differs from it falls into connected pieces, of which the most leaf-like is the leaf.

kornia's morphology unfolds every window and its `connected_components` takes a step for each pixel of a
piece's length, so both are written here in a few lines that are many times faster.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, max_pool2d, pad

from .._core.private import is_traced

SURVEY = 128  # the side of the stretched copy in which a leaf is looked for
_RING = 2  # pixels of border
_DARK = 0.08  # added before a logarithm, so that noise on black stays small
_HUE_WEIGHT = 2.5  # a shadow changes brightness alone, so a change of colour counts for more
_FAINT = 0.13  # the least `contrast` that is not background
_CLEAR = 0.25  # the least mean contrast of a leaf
_PLAIN_SHARE = 0.65  # of the border, which leaves room for a leaf that touches it
_LEAST_PIXELS = 6  # of the survey; fewer are dust or noise
_CANDIDATES = 4
_DIRECTIONS = 48


class Leaves(NamedTuple):
    """What `find_leaves` makes of N pictures.

    Attributes:
        found: `(N,)`, whether a leaf lies on a plain background.
        region: `(N, 1, S, S)`, 1 on the leaf and just around it.
        background: `(N, 3, S, S)`, the picture as it would be without anything on it.
        peak: `(N, 1, 1, 1)`, the brightest value, which `contrast` needs.
        edge: `(N, 1, 1, 1)`, the contrast at which the leaf ends.
        square: `(N, 3)`, the centre's x and y and the side, in the photo's pixels, of a square that holds
            the leaf. The side does not depend on how the leaf is turned. Without a leaf it holds the photo.
    """

    found: Tensor
    region: Tensor
    background: Tensor
    peak: Tensor
    edge: Tensor
    square: Tensor


def find_leaves(surveys: Tensor, sizes: Tensor) -> Leaves:
    """Find the leaf in `(N, 3, S, S)` stretched copies, in [0, 1], of photos of `(N, 2)` width and height."""
    peak = surveys.amax((1, 2, 3), keepdim=True)
    background = _fit_background(surveys, peak)
    differences = contrast(surveys, background, peak)
    border = _border(differences).flatten(1)
    noise = _median(border)[..., None, None]
    apart = differences > _FAINT + 2 * noise
    # Pieces a pixel apart are one, since a thin stalk breaks up in the small copy.
    labels = connected_pieces(dilate(apart)) * apart

    red, green, blue = surveys.split(1, 1)
    greenness = (green.minimum(2 * green - red) - blue) / (red + green + blue + _DARK)
    weights = differences.clamp(max=2 * _CLEAR) * greenness.clamp(0.03, 0.25) * apart
    totals = weights.new_zeros(surveys.shape[0], 1 + SURVEY**2)
    totals, best = totals.scatter_add(1, labels.flatten(1), weights.flatten(1)).topk(_CANDIDATES)
    pieces = (labels == best[..., None, None]) & apart
    reach = _reach(pieces, sizes)
    rectangles = _is_rectangle(reach)
    choice = (totals * torch.where(rectangles, 0.02, 1.0)).argmax(1)
    rows = torch.arange(surveys.shape[0], device=surveys.device)
    leaf, reach = pieces[rows, choice][:, None], reach[rows, choice]

    strong = differences * leaf
    typical = strong.square().sum((2, 3), keepdim=True) / (strong.sum((2, 3), keepdim=True) + 1e-6)
    plain = (border < 0.6 * _FAINT).float().mean(1) > _PLAIN_SHARE
    sheet = rectangles[rows, choice] & (leaf.float().mean((1, 2, 3)) > 0.6)  # with a table around it
    speck = leaf.float().sum((1, 2, 3)) < _LEAST_PIXELS
    found = plain & ~sheet & ~speck & (typical.flatten() > _CLEAR)
    forward, backward = reach.chunk(2, 1)
    centre = (forward - backward)[:, :: _DIRECTIONS // 4] / 2
    longest = sizes.amax(1, keepdim=True)
    side = (forward + backward).amax(1, keepdim=True) + 4 * longest / SURVEY
    edge = (0.45 * typical).maximum(_FAINT + 2 * noise)
    square = torch.cat([centre, side], 1).where(found[:, None], torch.cat([sizes / 2, longest], 1))
    return Leaves(found, dilate(leaf).float(), background, peak, edge, square)


def contrast(pixels: Tensor, background: Tensor, peak: Tensor) -> Tensor:
    """Return `(N, 1, H, W)` distances of pixels from their background: 1 for black on white."""
    difference, tint = pixels - background, background + _DARK
    squares = difference.square().mean(1, keepdim=True)
    along = (difference * tint).mean(1, keepdim=True).square() / tint.square().mean(1, keepdim=True)
    light = background.mean(1, keepdim=True).maximum(peak / 2).clamp(min=_DARK)
    return (along + _HUE_WEIGHT**2 * (squares - along)).clamp(min=0).sqrt() / light


def dilate(maps: Tensor) -> Tensor:
    """Return the largest value in each 3×3 window of `(N, C, H, W)` maps that hold nothing below 0."""
    if is_traced(maps):  # onnxruntime has no maximum of narrow types
        return max_pool2d(maps.float(), 3, 1, 1).to(maps.dtype)
    maps = pad(maps, (1, 1, 1, 1))
    maps = maps[..., :-2, :].maximum(maps[..., 1:-1, :]).maximum(maps[..., 2:, :])
    return maps[..., :-2].maximum(maps[..., 1:-1]).maximum(maps[..., 2:])


def connected_pieces(masks: Tensor) -> Tensor:
    """Give each piece of `(N, 1, H, W)` masks a number from 1 to H·W, and the rest 0.

    Every pixel points at a pixel of its piece. In each round the pixels pointed at turn to the highest
    number beside their followers, and the pointers are followed, so the rounds grow with log(H·W).
    """
    inside, narrow = masks.flatten(1), torch.float32 if is_traced(masks) else torch.int16
    parents = pad(torch.arange(1, inside.shape[1] + 1, device=masks.device) * inside, (1, 0))
    for _ in range(5):
        beside = dilate(parents[:, 1:].reshape(masks.shape).to(narrow)).flatten(1) * inside
        parents = parents.scatter_reduce(1, parents[:, 1:], beside.long(), "amax")
        for _ in range(7):
            parents = parents.gather(1, parents)
    return parents[:, 1:].reshape(masks.shape)


def _border(maps: Tensor) -> Tensor:
    sides = maps[..., :_RING, :], maps[..., -_RING:, :], maps[..., :_RING], maps[..., -_RING:]
    return torch.cat([side.flatten(-2) for side in sides], -1)


def _median(values: Tensor) -> Tensor:
    return values.sort().values[..., values.shape[-1] // 2, None]


def _quadratics() -> tuple[Tensor, Tensor]:
    """Return the six monomials over the survey, and the matrix that fits them to its border."""
    steps = torch.linspace(-1, 1, SURVEY, dtype=torch.float32, device="cpu")
    y, x = torch.meshgrid(steps, steps, indexing="ij")
    basis = torch.stack([torch.ones_like(x), x, y, x * x, x * y, y * y])
    return basis, torch.linalg.pinv(_border(basis).double()).float()


_BASIS, _FITTER = _quadratics()


def _fit_background(surveys: Tensor, peak: Tensor) -> Tensor:
    """Fit a quadratic to the border's log colours, then follow the light wherever the fit is close."""
    basis, fitter = _BASIS.to(surveys.device), _FITTER.to(surveys.device)
    border = (_border(surveys) + _DARK).log()
    fit = _median(border).expand_as(border)
    for tolerance in 0.5, 0.4, 0.3, 0.25, 0.2, 0.15, 0.1, 0.1:  # what lies further off is not background
        residual = border - fit
        trust = 1 / (1 + (residual.abs().amax(1, keepdim=True) / tolerance) ** 4)
        coefficients = (fit + trust * residual) @ fitter
        fit = coefficients @ _border(basis)
    background = (coefficients @ basis.flatten(1)).exp().reshape(surveys.shape).clamp(
        _DARK, 1 + _DARK
    ) - _DARK

    small, fitted = avg_pool2d(surveys, 4), avg_pool2d(background, 4)
    correction = torch.zeros_like(small)
    for _ in range(3):
        clear = ~dilate(contrast(small, fitted + correction, peak) > _FAINT)
        residual = pad(small - fitted, (0, 0, 0, 0, 0, 1), value=1.0)  # the fourth plane counts pixels
        sums = avg_pool2d(avg_pool2d(residual * clear, 2), 5, 1, 2)
        correction = interpolate(sums[:, :3] / (sums[:, 3:] + 0.01), scale_factor=2, mode="bilinear")
    return (background + interpolate(correction, scale_factor=4, mode="bilinear")).clamp(0, 1)


def _reach(pieces: Tensor, sizes: Tensor) -> Tensor:
    """Return how far `(N, K, S, S)` pieces reach in each direction, in the photo's pixels."""
    steps = (torch.arange(SURVEY, device=pieces.device, dtype=sizes.dtype) + 0.5) / SURVEY
    right, left = (pieces * steps).amax(3), 1 - (pieces * (1 - steps)).amax(3)
    angles = torch.arange(_DIRECTIONS, device=pieces.device, dtype=sizes.dtype) * (math.tau / _DIRECTIONS)
    width, height = sizes[:, 0, None, None, None], sizes[:, 1, None, None, None]
    ends = torch.where(angles.cos() > 0, right[..., None], left[..., None])
    along = ends * width * angles.cos() + steps[:, None] * height * angles.sin()
    return along.masked_fill(right[..., None] == 0, -1e9).amax(2)


def _is_rectangle(reach: Tensor) -> Tensor:
    """Return whether a piece fills the corners of some box around it, as a label or a ruler does."""
    forward, backward = reach.chunk(2, -1)
    widths = forward + backward
    across, falling, rising = (widths.roll(n * _DIRECTIONS // 8, -1) for n in (2, 1, 3))
    # Along a diagonal a rectangle spans (length + breadth) / √2, and a rounded shape less.
    missing = (widths + across) / math.sqrt(2) - falling.minimum(rising)
    return (missing < 0.07 * widths.minimum(across)).any(-1)
