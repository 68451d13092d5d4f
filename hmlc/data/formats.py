"""Which reader a file needs."""

import os
import re
from pathlib import Path

from pcanet_torch._io import tables
from pcanet_torch._io.files import PathLike

from . import delimited
from .arff.rows import read_sheet
from .columns import Sheet

_ATTRIBUTE = re.compile(rb"(?im)^[ \t]*@attribute\s")
_HEAD = 1 << 16


def open_sheet(path: PathLike, wanted: delimited.Wanted, arff: bool) -> Sheet:
    """Read a file in the format that its name or first bytes give, or as ARFF if `arff`."""
    if tables.is_parquet(path) and not arff:
        return delimited.read_parquet(path, wanted)
    if os.path.isfile(path) and not (arff or is_arff(path)):
        return delimited.read_csv(path, path, wanted)
    contents = Path(path).read_bytes()  # a pipe can be read only once
    if arff or is_arff(path) or _ATTRIBUTE.search(contents, 0, _HEAD):
        return read_sheet(path, contents)
    return delimited.read_csv(path, contents, wanted)


def is_arff(path: PathLike) -> bool:
    """Tell by its name, or else by its first bytes, whether a file is ARFF."""
    named = os.fspath(path).lower().endswith((".arff", ".arff.txt"))
    if named or not os.path.isfile(path):
        return named
    with open(path, "rb") as file:
        return bool(_ATTRIBUTE.search(file.read(_HEAD)))
