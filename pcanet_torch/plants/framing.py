"""Showing every leaf the same way: alone on white, evenly lit, upright and at one size.

A frame is `(4, S, S)` bytes: red, green, blue, and the cover, which says how much of each pixel is leaf.
Only the steps of `resampling.py` work on a photo itself, whose size is its own. All else is batched.
"""

import math
from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample, pad

from .._core.precision import exact_float32
from .._io.images import ImageSource, open_image
from ..color import as_float, luminance
from .resampling import AnyImage, AnySource, TensorImage, as_planes, closer, cut_square, extent, resized
from .segmentation import SURVEY, Leaves, contrast, dilate, find_leaves

_BRIGHTNESS = 0.38  # the mean luminance that every leaf is given
_BLACK = 0.02  # added before the exposure is evened, so that black and white silhouettes get one grey
_MARGIN = 0.025  # of the frame, on each side
_LEAST_COVER = 0.002  # of the frame; anything less is a line
_INSETS = 0, 0.04, 0.12  # of a photo, on each side: later looks leave out the table around a sheet


def frame_leaf(source: ImageSource, size: int, upright: bool = False) -> Image.Image:
    """Cut a leaf out of its plain background, and show it on white, evenly lit and filling a square.

    Args:
        source: A path, a PIL image, a tensor or an array.
        size: The side of the result in pixels.
        upright: Also turn the leaf so that its stalk points down, as the default recipe does.

    Returns:
        The framed leaf. A picture without a leaf on a plain background is only stretched.

    Example:
        >>> photo = torch.full((3, 200, 300), 0.6)
        >>> photo[1, 40:90, 100:200] = 0.9
        >>> frame_leaf(photo, 64).getpixel((0, 0))
        (255, 255, 255)
    """
    image = open_image(source, size)
    [frame] = frame_leaves([source], [image], size, upright, torch.device("cpu"))
    if not frame[3].any():
        return image.resize((size, size), Image.Resampling.BILINEAR)
    return Image.fromarray(frame[:3].permute(1, 2, 0).numpy())


def frame_leaves(
    sources: Sequence[AnySource],
    images: Sequence[AnyImage],
    size: int,
    upright: bool,
    device: torch.device,
) -> Tensor:
    """Return `(N, 4, size, size)` frames of `images`, which are `opened(source, size)`.

    Where no leaf is found, the frame is the stretched photo and its cover is 0.
    """
    if images and isinstance(images[0], TensorImage):  # an export takes all the looks at its one photo
        [source], [image] = sources, images
        looks = _look([(source, image, inset) for inset in _INSETS], size, upright, device)
        first = pad(_shows_leaf(looks).float(), (0, 1), value=1).argmax(0, keepdim=True)
        return torch.cat([looks, _stretched_frame(image, size)[None]])[first]
    frames = torch.zeros(len(images), 4, size, size, dtype=torch.uint8, device=device)
    missing = list(range(len(images)))
    for inset in _INSETS:
        if missing:
            again = [(sources[row], images[row], inset) for row in missing]
            with exact_float32(device):
                frames[missing] = _look(again, size, upright, device)
            missing = (~_shows_leaf(frames)).nonzero()[:, 0].tolist()
    for row in missing:
        frames[row] = _stretched_frame(images[row], size).to(device)
    return frames


def _stretched_frame(image: AnyImage, size: int) -> Tensor:
    """Return the frame of a whole photo, in which nothing is marked as leaf."""
    return pad(_rgb(resized(image, (size, size))), (0, 0, 0, 0, 0, 1))


def _shows_leaf(frames: Tensor) -> Tensor:
    return frames[:, 3].float().mean((1, 2)) >= 255 * _LEAST_COVER


def _look(
    looks: Sequence[tuple[AnySource, AnyImage, float]], size: int, upright: bool, device: torch.device
) -> Tensor:
    """Return a frame for each (source, image, inset): of a leaf inside that margin, or else of zeros."""
    sources, images, insets = zip(*looks, strict=True)
    whole = torch.stack([extent(image) for image in images])
    boxes = whole[:, None] * whole.new_tensor([(inset, 1 - inset) for inset in insets])[..., None]
    surveys = [_rgb(resized(image, (SURVEY, SURVEY), box)) for image, box in zip(images, boxes, strict=True)]
    sizes = (boxes[:, 1] - boxes[:, 0]).float().to(device)
    leaves = find_leaves(as_float(torch.stack(surveys).to(device)), sizes)
    frames = torch.zeros(len(looks), 4, size, size, dtype=torch.uint8, device=device)
    traced = isinstance(images[0], TensorImage)  # and so cannot skip the looks that found nothing
    rows = list(range(len(looks))) if traced else leaves.found.nonzero()[:, 0].tolist()
    if rows:
        leaves = Leaves(*(part[rows] for part in leaves))
        centres, sides = leaves.square.cpu().double().split([2, 1], 1)
        corners = boxes[rows, 0] + centres - sides / 2
        cuts = [_cut(sources[row], images[row], corners[n], sides[n, 0], size) for n, row in enumerate(rows)]
        posed = pose(lift(as_float(torch.stack(cuts).to(device)), leaves, sizes[rows]), size, upright)
        frames[rows] = (255 * posed).where(leaves.found[:, None, None, None], 0).round().byte()
    return frames


def _cut(source: AnySource, image: AnyImage, corner: Tensor, side: Tensor, frame: int) -> Tensor:
    """Return a square of `image`, a little finer than a frame of `frame` pixels needs."""
    size = max(2 * SURVEY, frame * 4 // 7 * 2)
    larger = closer(source, image, frame, side, size)
    factor = extent(larger)[0] / extent(image)[0]
    return _rgb(cut_square(larger, corner * factor, side * factor, size))


def _rgb(image: AnyImage) -> Tensor:
    return as_planes(image).expand(3, -1, -1)


def lift(cuts: Tensor, leaves: Leaves, sizes: Tensor) -> Tensor:
    """Take the background and the light out of `(N, 3, S, S)` cuts of `leaves.square`.

    Returns four planes that are 0 off the leaf: how much darker than white each colour is, and the cover.
    """
    centre, half = 2 * leaves.square[:, :2] / sizes - 1, leaves.square[:, 2:] / sizes
    x, y = (centre[..., None] + half[..., None] * pixel_centres(cuts.shape[-1], cuts.device)).unbind(1)
    x, y = x[:, None, :], y[:, :, None]
    grid = torch.stack(torch.broadcast_tensors(x, y), -1)
    around = grid_sample(torch.cat([leaves.background, leaves.region], 1), grid, "bilinear", "border", False)
    background, near = around[:, :3], (around[:, 3] > 0.25) & (x.abs() < 1) & (y.abs() < 1)
    cover = (2 * contrast(cuts, background, leaves.peak) / leaves.edge - 1.5).clamp(0, 1) * near[:, None]

    colors = (cuts + _BLACK) / (background.mean(1, keepdim=True) + 0.1)
    inside = 1 - dilate(1 - cover)
    weights = inside + 0.01 * cover
    mean = (colors * weights).sum((2, 3), keepdim=True) / (weights.sum((2, 3), keepdim=True) + 1e-6)
    # The rim has some of the background's colour in it, so it is given the leaf's mean.
    colors = torch.lerp(mean, colors, inside) * (_BRIGHTNESS / (luminance(*mean.split(1, 1)) + 1e-6))
    return torch.cat([(1 - colors.clamp(0, 1)) * cover, cover], 1)


def pose(lifted: Tensor, size: int, upright: bool) -> Tensor:
    """Turn and scale what `lift` returns so that it fills a frame of `size` pixels, in [0, 1]."""
    cover = avg_pool2d(lifted[:, 3:], 2)
    steps = pixel_centres(cover.shape[-1], cover.device)
    y, x = (part.flatten() for part in torch.meshgrid(steps, steps, indexing="ij"))
    stalk, cover = stalk_of(cover).flatten(1), cover.flatten(1)
    area = cover.sum(1, keepdim=True) + 1e-6
    centre = cover @ torch.stack([x, y], 1) / area
    x, y = x - centre[:, :1], y - centre[:, 1:]
    angle = _downward(cover / area, stalk / area, x, y) if upright else torch.full_like(area, math.pi / 2)
    down, right = torch.cat([angle.cos(), angle.sin()], 1), torch.cat([angle.sin(), -angle.cos()], 1)

    half = torch.zeros_like(area)
    for axis in down, right:
        along = (x * axis[:, :1] + y * axis[:, 1:]) * (cover > 0.2)
        low, high = along.amin(1, keepdim=True), along.amax(1, keepdim=True)
        centre, half = centre + axis * (low + high) / 2, half.maximum((high - low) / 2)
    half = (half + 1 / steps.shape[0]) / (1 - 2 * _MARGIN)
    steps = pixel_centres(size, lifted.device)[:, None] * half[:, None]
    grid = (centre[:, None] + steps * down[:, None])[:, :, None] + (steps * right[:, None])[:, None]
    frames = grid_sample(lifted, grid, "bilinear", "zeros", False)
    return torch.cat([1 - frames[:, :3], frames[:, 3:]], 1)


def stalk_of(cover: Tensor) -> Tensor:
    """Return the part of `(N, 1, S, S)` covers that is much thinner than the rest of its leaf."""
    around = blur(cover, 0.04 * cover.shape[-1])
    usual = (around * cover).sum((2, 3), keepdim=True) / (cover.sum((2, 3), keepdim=True) + 1e-6)
    return cover * (3 - 8 * around / (usual + 1e-6)).clamp(0, 1)


def _downward(mass: Tensor, stalk: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Return the angle from each leaf's centre to its base, given `(N, pixels)` shares and positions.

    That is the line about which the leaf is most nearly symmetric, with a preference for a long one and
    for its stalk's. The long axis alone is not steady on a leaf as wide as it is long.
    """
    radius = (x * x + y * y).sqrt() + 1e-6
    far = (mass + 3 * stalk) * radius**3
    total = far.sum(1, keepdim=True) + 1e-12
    trials = torch.arange(720, device=x.device, dtype=x.dtype) * (math.tau / 720)
    x, y = x / radius, y / radius
    cosine, sine, waves = far / total, torch.zeros_like(far), []
    for order in range(1, 9):  # the mass's harmonics around the centre, seen from each trial direction
        cosine, sine = cosine * x - sine * y, cosine * y + sine * x
        waves.append(
            cosine.sum(1, True) * (order * trials).cos() + sine.sum(1, True) * (order * trials).sin()
        )
    pull = stalk * radius**3 / total
    toward = (pull * x).sum(1, True) * trials.cos() + (pull * y).sum(1, True) * trials.sin()
    score = torch.stack(waves).square().sum(0) + 0.25 * waves[1] + 0.01 * waves[0] + 6 * toward
    return trials[score.argmax(1, keepdim=True)]


def blur(maps: Tensor, sigma: float) -> Tensor:
    """Blur square maps with zeros around them. Two products beat kornia's convolution at these widths."""
    places = torch.arange(maps.shape[-1], device=maps.device, dtype=torch.float32)
    steps = (places[:, None] - places).abs() / sigma
    window = (-0.5 * steps.clamp(max=6).square()).exp() * (steps < 6) / (sigma * math.sqrt(math.tau))
    return window @ maps @ window


def pixel_centres(count: int, device: torch.device) -> Tensor:
    """Return the centres of `count` pixels that span [-1, 1]."""
    return (2 * torch.arange(count, device=device, dtype=torch.float32) + 1) / count - 1
