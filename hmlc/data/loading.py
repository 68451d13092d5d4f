"""Opening saved models."""

from typing import Any

import torch

from pcanet_torch._core.model import load_from
from pcanet_torch._io.files import PathLike


def load(path: PathLike, device: torch.device | str = "cpu") -> Any:
    """Return the forest, annotator or other model that `save` wrote to `path`, on `device`.

    No code in the file is run.
    """
    return load_from(("hmlc", "hmlc.descriptors", "pcanet_torch"), path, device)
