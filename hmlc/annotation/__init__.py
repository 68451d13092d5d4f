"""Photo annotation: descriptor sets, the members that score them, and their fusion."""

from typing import TYPE_CHECKING

from pcanet_torch._core.lazy import lazy_exports

if TYPE_CHECKING:
    from .annotator import ImageAnnotator as ImageAnnotator
    from .cache import default_cache as default_cache
    from .evaluation import evaluate_photos as evaluate_photos
    from .exif import read_exif as read_exif
    from .tagged import TaggedPhotos as TaggedPhotos
    from .tagged import read_photos as read_photos
    from .training import HeldOut as HeldOut
    from .xmp import write_xmp as write_xmp

__all__, __getattr__, __dir__ = lazy_exports(__name__)
