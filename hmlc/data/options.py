"""What the user says of a table's columns, whether it holds features or photos. It needs no torch."""

from collections.abc import Sequence
from typing import NamedTuple

from pcanet_torch._io.files import PathLike


class Columns(NamedTuple):
    """The options of `read_table` and `read_photos`. Each reader takes those that it has."""

    labels: Sequence[str] = ()
    levels: Sequence[str] = ()
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    id: str | None = None
    group: str | None = None
    separator: str | None = None
    root: PathLike | None = None


def name_list(names: str | Sequence[str] | bool | None) -> list[str]:
    """Return the columns in a list or in one string with commas. None, True and False name no column."""
    if isinstance(names, str):
        return [name.strip() for name in names.split(",") if name.strip()]
    return [] if isinstance(names, bool | None) else list(names)
