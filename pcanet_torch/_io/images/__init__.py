"""Finding, decoding and resizing pictures, for both packages."""

from .ahead import Failure, read_ahead, unreadable
from .decoding import load_image, open_header, open_image, planes, to_tensor
from .resizing import stretch
from .sources import ImageSource, image_name, is_image_name, list_images, walk_files

__all__ = [
    "Failure",
    "ImageSource",
    "image_name",
    "is_image_name",
    "list_images",
    "load_image",
    "open_header",
    "open_image",
    "planes",
    "read_ahead",
    "stretch",
    "to_tensor",
    "unreadable",
    "walk_files",
]
