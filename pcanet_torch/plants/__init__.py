"""Plant identification: the LifeCLEF 2015 system of Ghazi et al., and a more accurate default."""

from .evaluation import evaluate
from .folds import validation_split
from .identifier import Candidate, PlantIdentifier
from .inputs import read_photos
from .leaves import frame_leaf
from .photos import Photo

__all__ = [
    "Candidate",
    "Photo",
    "PlantIdentifier",
    "evaluate",
    "frame_leaf",
    "read_photos",
    "validation_split",
]
