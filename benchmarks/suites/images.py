"""Reading a folder at 128×128 against Pillow and OpenCV on as many threads, and converting colours."""

import tempfile
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from pcanet_torch import PCANet, rgb_to_hsy
from pcanet_torch._io.images import load_image, read_ahead

from ..ceilings import Work
from ..generated import textures
from ..harness import Bench
from ..plain_plants import SIZE, on_threads, pillow_images, plain_hsy

# How many files, their (rows, columns), and their format.
FOLDERS = {
    "one JPEG of 800×600": (1, (600, 800), "jpg"),
    "256 JPEGs of 192×128": (256, (128, 192), "jpg"),
    "2,560 JPEGs of 192×128": (2560, (128, 192), "jpg"),
    "128 JPEGs of 800×600": (128, (600, 800), "jpg"),
    "8 JPEGs of 12 megapixels": (8, (3000, 4000), "jpg"),
    "32 PNGs of 800×600": (32, (600, 800), "png"),
}
# How many images, and their (rows, columns).
BATCHES = {
    "one image": (1, (240, 320)),
    "64 images": (64, (240, 320)),
    "640 images": (640, (240, 320)),
    "a megapixel": (1, (901, 1203)),
}


def run(bench: Bench) -> None:
    if bench.device.type == "cpu":  # decoding is the host's work
        for case, (count, size, suffix) in FOLDERS.items():
            if bench.wants(case):
                with tempfile.TemporaryDirectory() as name:
                    _read(bench, case, write_photos(Path(name), count, size, suffix))
    for name, (count, size) in BATCHES.items():
        cases = f"rgb_to_hsy, {name}", f"preset_transform, {name}"
        if any(map(bench.wants, cases)):
            images = (255 * textures(1, 3, *size, bench.device)).byte().repeat(count, 1, 1, 1)
            _convert(
                bench, cases[0], images if count == 1 else images[:, :, : SIZE[0], : SIZE[1]].contiguous()
            )
            _prepare(bench, cases[1], images)


def write_photos(folder: Path, count: int, size: tuple[int, int], suffix: str) -> list[Path]:
    """Write copies of one photo of (rows, columns)."""
    pixels = (
        (255 * textures(1, 3, size[0] // 2, size[1] // 2, torch.device("cpu"))[0]).byte().permute(1, 2, 0)
    )
    paths = [folder / f"{number}.{suffix}" for number in range(count)]
    Image.fromarray(pixels.numpy()).resize(size[::-1]).save(paths[0], quality=90)
    for path in paths[1:]:
        path.write_bytes(paths[0].read_bytes())
    return paths


def _read(bench: Bench, case: str, paths: list[Path]) -> None:
    def ours() -> Tensor:
        images = read_ahead(partial(load_image, size=SIZE), paths)
        return torch.from_numpy(np.stack([image.numpy() for _, image in images]))

    contenders: dict[str, Callable[[], Tensor]] = {
        "ours": ours,
        "Pillow": partial(pillow_images, paths, draft=False),
        "Pillow, reduced decoding": partial(pillow_images, paths),
    }
    with Image.open(paths[0]) as image:
        factor = max(f for f in (1, 2, 4, 8) if min(image.size) >= f * SIZE[0])
    if find_spec("cv2"):
        contenders["OpenCV, reduced decoding"] = partial(_opencv, paths, factor)
    exact = pillow_images(paths[:1], draft=False).float()
    bench.compare(
        case,
        contenders,
        lambda images: {"grey levels off": (images[:1] - exact).abs().mean().item()},
        repeats=3,
        work=Work(bytes=len(paths) * (paths[0].stat().st_size + exact.numel())),
    )


def _opencv(paths: list[Path], factor: int) -> Tensor:
    import cv2

    flags = getattr(cv2, f"IMREAD_REDUCED_COLOR_{factor}", cv2.IMREAD_COLOR) & ~cv2.IMREAD_COLOR

    def read(path: Path) -> np.ndarray:
        pixels: Any = cv2.imread(str(path), flags | cv2.IMREAD_COLOR_RGB)
        return cv2.resize(pixels, SIZE, interpolation=cv2.INTER_AREA)

    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)  # the files are shared among the threads already
    images = on_threads(read, paths)
    cv2.setNumThreads(threads)
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2)


def _in_cache(convert: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    """A CPU converts fastest a few images at a time."""
    return (
        torch.cat([convert(some) for some in images.split(16)])
        if images.is_cpu and len(images) > 16
        else convert(images)
    )


def _convert(bench: Bench, case: str, images: Tensor) -> None:
    contenders = {"ours": partial(rgb_to_hsy, images), "plain torch": partial(_in_cache, plain_hsy, images)}
    if find_spec("kornia"):
        from kornia.color import rgb_to_hsv

        contenders["kornia's HSV"] = partial(_in_cache, lambda some: rgb_to_hsv(some / 255), images)
    bench.compare(case, contenders, work=Work(bytes=5 * images.numel()))


def _prepare(bench: Bench, case: str, images: Tensor) -> None:
    def plain(some: Tensor, as_bytes: bool) -> Tensor:
        return plain_hsy(interpolate(some if as_bytes else some / 255, SIZE, mode="bilinear", antialias=True))

    contenders = {
        "ours": partial(PCANet.preset_transform("lifeclef2015"), images),
        "plain torch": partial(_in_cache, partial(plain, as_bytes=False), images),
    }
    if images.is_cpu:
        contenders["torch, resizing bytes"] = partial(_in_cache, partial(plain, as_bytes=True), images)
    exact = plain(images[:1], as_bytes=False)[:, 2]
    bench.compare(
        case,
        contenders,
        lambda found: {"grey levels off": 255 * (found[:1, 2] - exact).abs().mean().item()},
        work=Work(bytes=images.numel() + 12 * len(images) * exact.numel()),
    )
