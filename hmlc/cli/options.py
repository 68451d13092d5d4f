"""The command's options, in the groups in which they are handed on."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from ..hierarchy.hierarchy import Hierarchy


class Training(NamedTuple):
    """What `train` needs for either kind of model. `settings` are arguments of its `preset`."""

    hierarchy: "Hierarchy | None"
    recipe: str
    settings: dict[str, Any]
    report: Path | None


class PhotoOptions(NamedTuple):
    """The options of `train` that only photos have. Each is false unless it is given."""

    descriptors: str | None
    cache: Path | None
    no_cache: bool
    skip_unreadable: bool
    backbone: str | None
    memory: float | None


class Choice(NamedTuple):
    """Which labels `predict` lists."""

    top: int | None
    threshold: float | None
    leaves: bool
    single_path: bool = False
    confidence: float | None = None
    similar: int | None = None
