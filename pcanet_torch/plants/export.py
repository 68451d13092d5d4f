"""A whole identifier as one ONNX file, from a photo's raw pixels to its scores."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from .._core.backbone import float32_copy
from .._io.files import PathLike
from .._io.images import stretch
from .._io.onnx import PHOTO_AXES, check_onnx_output, write_onnx
from .pictures import PictureMaker, Pictures
from .resampling import TensorImage

_TOLERANCE = 0.1  # of a photo's best score: rounding flips a few of PCANet's bits


class OnePhoto(nn.Module):
    """An identifier from `(H, W, 3)` bytes to `(1, species)` scores. It judges the organ from the picture."""

    def __init__(self, identifier: Any) -> None:
        super().__init__()
        self.identifier = identifier

    def forward(self, image: Tensor) -> Tensor:
        plants = self.identifier
        # Organs that look at the same pictures share them, and all their features but the counts.
        pictures: dict[PictureMaker, Pictures] = {}
        shared: dict[PictureMaker, dict[str, Tensor]] = {}

        def look(maker: PictureMaker) -> Pictures:
            if maker not in pictures:
                pictures[maker], shared[maker] = maker.traced(TensorImage(image)), {}
            return pictures[maker]

        shares, scores = torch.ones(1, 1), torch.zeros(1, len(plants.species_))
        if len(plants.organs_) > 1:
            shares = plants.models[-1].shares(look(plants._maker(False, False)))
        for model, share in zip(plants.models, shares[0], strict=False):
            seen = look(maker := plants._maker(model.lifts, "backbone" in model.inputs))
            missing = [name for name in model.inputs if name == "counts" or name not in shared[maker]]
            shared[maker] |= model.features(seen, plants.backbone, missing)
            answer = model(shared[maker], seen)
            scores = scores.index_add(1, torch.tensor(model.classes), share * answer)
        return scores


def export_identifier(identifier: Any, path: PathLike) -> float:
    """Do what `PlantIdentifier.export` says."""
    check_onnx_output(path)
    if identifier.upright and not identifier.recipe.lift:
        raise ValueError(
            "a model that was trained with --upright cannot be exported, since Pillow turns its crops: "
            "train it without, or with the default recipe, which also turns leaves upright"
        )
    identifier = float32_copy(identifier)
    return write_onnx(
        OnePhoto(identifier),
        path,
        input_name="image",
        axes=PHOTO_AXES,
        checks=[(photo, identifier([photo.permute(2, 0, 1)])) for photo in check_photos()],
        tolerance=_TOLERANCE,
        relative=True,  # a model gives next to nothing to every species of a photo that is unlike its own
        metadata={
            "labels": identifier.species_,
            "genera": identifier.genera_,
            "families": identifier.families_,
        },
    )


def check_photos() -> list[Tensor]:
    """Draw `(H, W, 3)` photos that take each way through framing: a scan, a far sheet on a table, clutter."""
    blotches = torch.rand(1, 3, 24, 20, generator=torch.Generator().manual_seed(0), device="cpu")
    clutter = stretch(blotches, (300, 260))[0]
    y, x = torch.meshgrid(*(torch.linspace(-1, 1, side, device="cpu") for side in (300, 260)), indexing="ij")
    x = x + 0.3 * y
    blade = (1.6 * x).hypot(y + 0.15) < 0.6 + 0.06 * (9 * x.atan2(y)).sin()
    stalk = (x.abs() < 0.02) & (y > 0) & (y < 0.85)
    scan = torch.where(blade | stalk, 0.2 * clutter + clutter.new_tensor([0.1, 0.4, 0.1])[:, None, None], 0.9)
    table = pad(pad(scan, (150, 700, 520, 90), value=0.9), (31, 30, 25, 26), value=0.3)
    return [(255 * photo).byte().permute(1, 2, 0).contiguous() for photo in (scan, table, clutter)]
