"""A leaf's outline as numbers: how its margin curves and leans at several scales, and where it runs.

Points are spread along the margin. At each, the blurred cover tells the curvature: it is under a half on a
tooth and over a half in a notch (the integral invariant of Leafsnap, Kumar et al., 2012). The features are
square roots of histograms over those points, and a mirror image has the same ones.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample, pad

from .._core.private import is_traced
from .framing import blur, pixel_centres, stalk_of

SIDE = 224  # of the covers, for which the scales and ranges below were chosen
SHAPE_FEATURES = 950
_POINTS = 768
_ONE_WAY_UP = 0.4  # the weight of features that tell tip from base, which a leaf without a stalk leaves open
_FINEST = 0.8  # the blur, in pixels, at which the margin is located; each further scale doubles it
# The range and number of bins for the logarithms of a leaf's proportions, in `_proportions`' order.
_PROPORTIONS = (-2.8, 0.5, 10), (-1.2, 0.0, 6), (-1.0, 1.5, 8), (-6.0, -1.5, 5), (-1.3, -0.3, 4)


def shape_features(covers: Tensor) -> Tensor:
    """Return `(N, SHAPE_FEATURES)` for `(N, 1, SIDE, SIDE)` covers of upright leaves, in [0, 1]."""
    points, length = _margin(covers)
    curvature, steepness, normals = _across_scales(covers, points)
    small = avg_pool2d(covers, 2)
    stalk = stalk_of(small)
    centre, spread = _moments(small - stalk)
    x, y = ((points - centre[:, None]) / spread[:, None]).unbind(2)
    weights = 1 - 0.9 * (3 * _at(stalk, points)[:, 0]).clamp(max=1)  # stalks are cut anywhere
    weights = weights / weights.sum(1, keepdim=True)

    def lean(fine: int, coarse: int) -> Tensor:
        """Return the angle between two scales' normals, which tells teeth that point to the tip."""
        (ax, ay), (bx, by) = normals[fine].unbind(1), normals[coarse].unbind(1)
        return torch.atan2(ax * by - ay * bx, ax * bx + ay * by) * normals[3][:, 0].sign()

    def bends(scale: int, bins: int) -> Tensor:
        return _bins((curvature[scale] / 0.02).asinh(), -3.5, 3, bins)

    def histogram(rows: Tensor, columns: Tensor) -> Tensor:
        return ((rows * weights[..., None]).mT @ columns).flatten(1).sqrt()

    parts = [
        histogram(_bins(y.abs(), 0, 2.2, 3), _bins((curvature[scale] / 0.008).asinh(), -4, 3.5, 9))
        for scale in range(1, 6)
    ]
    for scale in range(1, 5):
        detail = curvature[scale] - curvature[scale + 1] / 2  # 0 on the arc of a circle
        slant = _bins((lean(scale - 1, scale + 1) / 0.1).asinh(), -3.3, 3.3, 11)
        parts += [
            histogram(bends(scale, 7), _bins((lean(scale, scale + 1).abs() / 0.04).asinh(), 0, 3.5, 5)),
            histogram(bends(scale + 1, 5), _bins((detail / 0.008).asinh(), -4, 3.5, 9)),
            histogram(bends(scale + 1, 5), _bins(steepness[scale + 1], 0.2, 1, 6)),
            _ONE_WAY_UP * histogram(_bins(y, -2, 2, 3), slant),
        ]
    place = (_bins(y, -2.4, 2.4, 7)[..., None] * _bins(x.abs(), 0, 2.2, 3)[..., None, :]).flatten(2)
    facing = _bins(torch.atan2(normals[2][:, 1], normals[2][:, 0] * x.sign()), -math.pi, math.pi, 11)
    parts.append(_ONE_WAY_UP * histogram(place, facing[..., :-1] + pad(facing[..., -1:], (0, 9))))
    return torch.cat([*parts, _proportions(small - stalk, stalk, spread, length)], 1)


def _margin(covers: Tensor) -> tuple[Tensor, Tensor]:
    """Return `(N, points, 2)` places in [-1, 1] on each margin, evenly spread, and the margins' lengths."""
    maps = _with_gradient(blur(covers, _FINEST)).flatten(2)
    steps = maps[:, 1:].square().sum(1).sqrt() * ((maps[:, 0] - 0.5).abs() < 0.3)
    run = steps.double().cumsum(1).float() if is_traced(steps) else steps.cumsum(1)  # as torch adds on a CPU
    length = run[:, -1:] + 1e-6
    pixels = _search(run, length * (pixel_centres(_POINTS, covers.device) + 1) / 2)
    pixels = pixels.clamp(max=SIDE**2 - 1)
    value, slope = maps.gather(2, pixels[:, None].expand(-1, 3, -1)).split([1, 2], 1)
    onto_margin = ((0.5 - value) * slope / (slope.square().sum(1, keepdim=True) + 1e-3)).clamp(-1, 1)
    places = torch.stack([pixels % SIDE, pixels // SIDE], 2) + onto_margin.mT
    return (2 * places + 1) / SIDE - 1, length[:, 0] * 2 / SIDE


def _search(run: Tensor, wanted: Tensor) -> Tensor:
    """`torch.searchsorted` in `(N, SIDE²)` sums. ONNX has none, so a trace finds the row, then the column."""
    if not is_traced(run):
        return torch.searchsorted(run, wanted)
    lines, wanted = run.unflatten(1, (SIDE, SIDE)), wanted[..., None]
    rows = (lines[:, None, :-1, -1] < wanted).sum(2)
    return SIDE * rows + (lines.gather(1, rows[..., None].expand(-1, -1, SIDE)) < wanted).sum(2)


def _across_scales(covers: Tensor, points: Tensor) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
    """Return the margin's curvature, steepness and outward normal at the points, for each of six scales.

    They are `(N, points)`, the same, and `(N, 2, points)`. Steepness is 1 on a straight edge.
    """
    curvature, steepness, normals = [], [], []
    for scale in range(6):
        if 2 <= scale <= 4:
            covers = avg_pool2d(covers, 2)
        sigma = _FINEST * 2**scale * covers.shape[-1] / SIDE
        value, slope = _at(_with_gradient(blur(covers, sigma)), points).split([1, 2], 1)
        curvature.append(value[:, 0] - 0.5)
        size = slope.square().sum(1).sqrt()
        steepness.append(size * sigma * math.sqrt(math.tau))
        normals.append(-slope / (size[:, None] + 1e-6))
    return curvature, steepness, normals


def _moments(blades: Tensor) -> tuple[Tensor, Tensor]:
    """Return the `(N, 2)` means and standard deviations of x and y."""
    steps = pixel_centres(blades.shape[-1], blades.device)
    shares = torch.cat([blades.sum(2), blades.sum(3)], 1)
    shares = shares / (shares.sum(2, keepdim=True) + 1e-6)
    centre = (shares * steps).sum(2)
    return centre, ((shares * (steps - centre[..., None]).square()).sum(2) + 1e-5).sqrt()


def _proportions(blades: Tensor, stalks: Tensor, spread: Tensor, length: Tensor) -> Tensor:
    """Return a blade's slenderness, fullness, length of margin, share of stalk and size, in soft bins."""
    area, size = 4 * blades.mean((1, 2, 3)) + 1e-6, spread.square().sum(1).sqrt()
    ratios = (
        spread[:, 0] / spread[:, 1],
        area / (4 * math.pi * spread[:, 0] * spread[:, 1]),
        length / (10 * size),
        4 * stalks.mean((1, 2, 3)) / area + 0.003,
        size,
    )
    return torch.cat([_bins(r.log(), *bins) for r, bins in zip(ratios, _PROPORTIONS, strict=True)], 1) / 2


def _with_gradient(maps: Tensor) -> Tensor:
    padded = pad(maps, (1, 1, 1, 1))
    across, down = (
        padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2],
        padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1],
    )
    return torch.cat([maps, across / 2, down / 2], 1)


def _at(maps: Tensor, points: Tensor) -> Tensor:
    return grid_sample(maps, points[:, None], "bilinear", "zeros", False)[:, :, 0]


def _bins(values: Tensor, low: float, high: float, count: int) -> Tensor:
    """Share each value between the nearest two of `count` bins from `low` to `high`, on a new last axis."""
    places = ((values - low) / (high - low)).clamp(0, 1)[..., None] * (count - 1)
    return (1 - (places - torch.arange(count, device=values.device)).abs()).clamp(min=0)
