"""Plant identification: the LifeCLEF 2015 system of Ghazi et al., and a more accurate default."""

from .evaluation import evaluate
from .identifier import Candidate, PlantIdentifier
from .leaves import frame_leaf
from .photos import Photo, read_photos, validation_split

__all__ = [
    "Candidate",
    "Photo",
    "PlantIdentifier",
    "evaluate",
    "frame_leaf",
    "read_photos",
    "validation_split",
]
