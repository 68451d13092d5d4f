"""Reading a folder at 128×128, against Pillow's usual open, convert and resize on as many threads."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from pcanet_torch.images import list_images, load_image, read_ahead

from ..generated import textures
from ..harness import Bench

SIZE = 128, 128
# How many files, their (rows, columns), and their format.
FOLDERS = {
    "256 JPEGs of 192×128": (256, (128, 192), "jpg"),
    "128 JPEGs of 800×600": (128, (600, 800), "jpg"),
    "8 JPEGs of 12 megapixels": (8, (3000, 4000), "jpg"),
    "32 PNGs of 800×600": (32, (600, 800), "png"),
}


def run(bench: Bench) -> None:
    if bench.device.type != "cpu":  # decoding is the host's work
        return
    for case, (count, (rows, columns), suffix) in FOLDERS.items():
        if not bench.wants(case):
            continue
        pixels = (255 * textures(1, 3, rows // 2, columns // 2, bench.device)[0]).byte().permute(1, 2, 0)
        image = Image.fromarray(pixels.numpy()).resize((columns, rows))
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            image.save(first := folder / f"0.{suffix}", quality=90)
            for number in range(1, count):
                (folder / f"{number}.{suffix}").write_bytes(first.read_bytes())
            bench.compare(case, {"ours": partial(_ours, folder), "Pillow": partial(_pillow, folder)})


def _ours(folder: Path) -> Tensor:
    return torch.stack(
        [image for _, image in read_ahead(partial(load_image, size=SIZE), list_images(folder))]
    )


def _pillow(folder: Path) -> Tensor:
    return pillow_images(sorted(folder.iterdir()))


def pillow_images(paths: list[Path]) -> Tensor:
    """Return `(N, 3, 128, 128)` bytes, read as a Pillow user would."""

    def read(path: Path) -> np.ndarray:
        with Image.open(path) as image:
            ImageOps.exif_transpose(image, in_place=True)
            return np.asarray(image.convert("RGB").resize(SIZE, Image.Resampling.BILINEAR))

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return torch.from_numpy(np.stack(list(pool.map(read, paths)))).permute(0, 3, 1, 2)
