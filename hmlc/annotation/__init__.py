"""Photo annotation: descriptor sets, the members that score them, and their fusion."""

from typing import TYPE_CHECKING

from pcanet_torch._core.lazy import lazy_exports

if TYPE_CHECKING:
    from .annotator import HeldOut as HeldOut
    from .annotator import ImageAnnotator as ImageAnnotator
    from .cache import default_cache as default_cache
    from .evaluation import evaluate_photos as evaluate_photos
    from .exif import read_exif as read_exif
    from .tagged import TaggedPhotos as TaggedPhotos
    from .tagged import read_photos as read_photos
    from .xmp import write_xmp as write_xmp

_HOMES = {
    "HeldOut": ".annotator",
    "ImageAnnotator": ".annotator",
    "TaggedPhotos": ".tagged",
    "default_cache": ".cache",
    "evaluate_photos": ".evaluation",
    "read_exif": ".exif",
    "read_photos": ".tagged",
    "write_xmp": ".xmp",
}
__all__ = list(_HOMES)
__getattr__, __dir__ = lazy_exports(__name__, _HOMES)
