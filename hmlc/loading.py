"""Opening saved models."""

from typing import Any

import torch

from pcanet_torch.files import PathLike
from pcanet_torch.modelfile import load_from


def load(path: PathLike, device: torch.device | str = "cpu") -> Any:
    """Return the forest, annotator or other model that `save` wrote to `path`. No code in it is run."""
    return load_from(("hmlc", "hmlc.descriptors", "pcanet_torch"), path, device)
