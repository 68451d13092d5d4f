"""An annotator with a backbone as an ONNX file from one photo's raw pixels."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn

from pcanet_torch._core.backbone import float32_copy
from pcanet_torch._io.files import PathLike
from pcanet_torch._io.images.resizing import stretch_photo
from pcanet_torch._io.onnx import PHOTO_AXES, check_onnx_output, write_onnx

from ..descriptors.descriptor import Descriptor
from ..descriptors.fisher import FisherVector
from ..descriptors.networks import BackboneDescriptor
from ..descriptors.patches import SMALLEST
from ..descriptors.photo_batch import PhotoBatch
from .ensemble import Ensemble

_TOLERANCE = 1e-3
_TOLERANCE_OF_TREES = 0.02  # where rounding can send a photo the other way at a split


class _OnePhoto(nn.Module):
    """(H, W, 3) uint8 to (1, L) scores."""

    def __init__(self, annotator: Ensemble) -> None:
        super().__init__()
        self.annotator = annotator

    def forward(self, photo: Tensor) -> Tensor:
        longest, (height, width) = self.annotator.longest, photo.shape[:2]
        longer = torch.sym_max(torch.sym_max(height, width), longest)
        sides = ((side * longest + longer // 2) // longer for side in (height, width))
        size: Any = tuple(torch.sym_max(SMALLEST, side) for side in sides)
        batch = PhotoBatch(stretch_photo(photo, size))
        values = [member.descriptor._describe(batch) for member in self.annotator._described()]
        return self.annotator._answers(values, [{}])[0]


def export_annotator(annotator: Any, path: PathLike) -> float:
    """Write an `ImageAnnotator`'s file, and return the largest difference in a score that its check found."""
    check_onnx_output(path)
    sets = {name: d for name in annotator.member_names if (d := annotator.descriptors.get(name)) is not None}
    if others := [name for name, descriptor in sets.items() if not _exports(descriptor)]:
        raise ValueError(
            f"this annotator uses {', '.join(others)}, which cannot be exported: "
            "train one with --backbone dinov2 and no --descriptors or --recipe"
        )
    if not sets:
        raise ValueError("this annotator uses only EXIF, and an exported one is given only pixels")
    if annotator._uses_exif():
        warnings.warn("the exported model is given no EXIF, so it scores as for photos without", stacklevel=3)
    annotator = float32_copy(annotator)
    hierarchy, fusion = annotator.hierarchy, annotator.fusion
    has_trees = any(fusion.weighted[: len(annotator.members)])
    return write_onnx(
        _OnePhoto(annotator),
        path,
        input_name="image",
        axes=PHOTO_AXES,
        checks=[(photo, annotator([photo.permute(2, 0, 1)])) for photo in _test_photos(annotator.longest)],
        tolerance=_TOLERANCE_OF_TREES if has_trees else _TOLERANCE,
        metadata={
            "labels": hierarchy.names,
            "thresholds": annotator.thresholds_.tolist(),
            "parents": hierarchy.parents,
            "tags": fusion.tags.tolist(),
        },
    )


def _exports(descriptor: Descriptor) -> bool:
    """Return whether a descriptor's code can be traced once for photos of all sizes."""
    if isinstance(descriptor, FisherVector):
        return descriptor.local == "color"
    return isinstance(descriptor, BackboneDescriptor)


def _test_photos(longest: int) -> list[Tensor]:
    """Return made-up photos. The one that has to shrink is plain, so that rounding cannot change it."""
    generator = torch.Generator().manual_seed(0)
    patches = torch.randint(256, (3, 6, 8, 3), generator=generator, dtype=torch.uint8, device="cpu")
    sizes = (longest * 2 // 3 + 1, longest), (longest, longest // 4 + 1)
    photos = [
        stretch_photo(each, size)[0].permute(1, 2, 0) for each, size in zip(patches, sizes, strict=False)
    ]
    plain = patches[-1, 0, 0].expand(2 * longest + 1, 3 * longest, 3)
    return [photo.contiguous() for photo in (plain, *photos)]
