"""`hmlc info`."""

from pathlib import Path

import hmlc
from pcanet_torch._io.info import print_info

from ..forest import HMLCForest
from . import photos, rows


def info(path: Path, as_json: bool) -> None:
    model = hmlc.load(path)
    if isinstance(model, HMLCForest):
        print_info(path, *rows.facts(model), as_json)
    elif isinstance(model, hmlc.ImageAnnotator):
        print_info(path, *photos.facts(model), as_json)
    else:
        print_info(path, {}, None, as_json)
