"""Plant identification: the LifeCLEF 2015 system of Ghazi et al., and a more accurate default."""

from .answers import Neighbour
from .decisions import Decision
from .evaluation import Evaluation, evaluate, held_out
from .folds import validation_split
from .framing import frame_leaf
from .identifier import Candidate, PlantIdentifier
from .inputs import read_photos
from .photos import Photo

__all__ = [
    "Candidate",
    "Decision",
    "Evaluation",
    "Neighbour",
    "Photo",
    "PlantIdentifier",
    "evaluate",
    "frame_leaf",
    "held_out",
    "read_photos",
    "validation_split",
]
