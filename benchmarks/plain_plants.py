"""Plant identification as the scripts that a user would otherwise write: the baselines for `pcanet`.

python -m benchmarks.plain_plants train|predict MODEL FOLDER BATCH FILTER_BATCH    (the paper's recipe)
python -m benchmarks.plain_plants train|predict MODEL FOLDER                       (a DINOv2 probe)
"""

import math
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from pcanet_torch import PCANet

from .plain_pcanet import plain_filters, plain_transform

SIZE = 128, 128


def pillow_images(paths: list[Path], size: tuple[int, int] = SIZE) -> Tensor:
    """Return `(N, 3, *size)` bytes. JPEGs are decoded at reduced size."""

    def read(path: Path) -> np.ndarray:
        with Image.open(path) as image:
            image.draft(None, size)
            ImageOps.exif_transpose(image, in_place=True)
            return np.asarray(image.convert("RGB").resize(size, Image.Resampling.BILINEAR))

    return torch.from_numpy(np.stack(on_threads(read, paths))).permute(0, 3, 1, 2)


def on_threads(read: Any, paths: list[Path]) -> list[Any]:
    """Give each thread an even share, which is cheaper than a task for each file."""
    count = min(torch.get_num_threads(), len(paths))
    if count == 1:
        return list(map(read, paths))
    shares = [paths[len(paths) * n // count : len(paths) * (n + 1) // count] for n in range(count)]
    with ThreadPoolExecutor(count) as pool:
        return [item for share in pool.map(lambda some: list(map(read, some)), shares) for item in share]


def plain_hsy(images: Tensor) -> Tensor:
    red, green, blue = (images.contiguous() / 255 if images.dtype == torch.uint8 else images).unbind(1)
    turn = torch.atan2(math.sqrt(3) / 2 * (green - blue), red - (green + blue) / 2) / math.tau
    saturation = red.maximum(green).maximum(blue) - red.minimum(green).minimum(blue)
    return torch.stack([turn - turn.floor(), saturation, 0.2126 * red + 0.7152 * green + 0.0722 * blue], 1)


class PlainPipeline:
    """The paper's recipe on the CPU. `PCANet` only holds the settings and the filters."""

    def __init__(self, batch: int, filter_batch: int) -> None:
        self.net, self.batch, self.filter_batch = PCANet(), batch, filter_batch

    def train(self, folder: Path, output: Path) -> "PlainPipeline":
        from scipy import sparse
        from sklearn.svm import LinearSVC

        def sparse_counts(images: Tensor) -> Any:
            counts = plain_transform(self.net, images, self.batch).byte().numpy()
            places = np.flatnonzero(counts != 0)
            starts = np.searchsorted(places, np.arange(len(counts) + 1) * counts.shape[1])
            values = counts.ravel()[places].astype(np.float64)
            return sparse.csr_matrix((values, places % counts.shape[1], starts), counts.shape)

        paths = sorted(folder.glob("*/*"))
        images = plain_hsy(pillow_images(paths))
        self._use(filters := plain_filters(self.net, images, self.filter_batch))
        svm = LinearSVC(dual=True, tol=0.1, fit_intercept=False, random_state=0)
        svm.fit(
            sparse.vstack(list(map(sparse_counts, images.split(self.batch)))), [p.parent.name for p in paths]
        )
        self.weight, self.classes = torch.from_numpy(svm.coef_).float().contiguous(), svm.classes_.tolist()
        torch.save([filters, self.weight, self.classes], output)
        return self

    def load(self, path: Path) -> "PlainPipeline":
        filters, self.weight, self.classes = torch.load(path, mmap=True)
        self._use(filters)
        return self

    def identify(self, paths: list[Path]) -> list[str]:
        values = [
            plain_transform(self.net, plain_hsy(some), self.batch) @ self.weight.T
            for some in pillow_images(paths).split(max(8, self.batch))
        ]
        return [self.classes[column] for column in torch.cat(values).argmax(1).tolist()]

    def _use(self, filters: list[Tensor]) -> None:
        for stage, weight in zip(self.net.stages, filters, strict=True):
            stage.weight = weight


class Probe:
    """DINOv2-small's class token at 224×224, then scikit-learn's logistic regression."""

    def train(self, folder: Path, output: Path) -> None:
        from sklearn.linear_model import LogisticRegression

        paths = sorted(folder.glob("*/*"))
        fit = LogisticRegression().fit(self._tokens(paths).numpy(), [path.parent.name for path in paths])
        torch.save([torch.tensor(fit.coef_), torch.tensor(fit.intercept_), fit.classes_.tolist()], output)

    def load(self, path: Path) -> "Probe":
        self.weight, self.bias, self.classes = torch.load(path)
        return self

    def identify(self, paths: list[Path]) -> list[str]:
        values = self._tokens(paths).to(self.weight) @ self.weight.T + self.bias
        return [self.classes[column] for column in values.argmax(1).tolist()]

    @torch.inference_mode()
    def _tokens(self, paths: list[Path]) -> Tensor:
        import timm

        name = "vit_small_patch14_reg4_dinov2.lvd142m"
        network: Any = timm.create_model(name, pretrained=True, img_size=224, num_classes=0).eval()
        mean, std = (torch.tensor(network.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
        return torch.cat(
            [network((some / 255 - mean) / std) for some in pillow_images(paths, (224, 224)).split(32)]
        )


def main(job: str, model: str, folder: str, *batches: str) -> None:
    pipeline = PlainPipeline(*map(int, batches)) if batches else Probe()
    if job == "train":
        pipeline.train(Path(folder), Path(model))
        return
    paths = sorted(Path(folder).glob("*/*"))
    answers = zip(paths, pipeline.load(Path(model)).identify(paths), strict=True)
    print(*(f"{path},1,{species}" for path, species in answers), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
