"""What `info` prints of a model file, for both commands."""

import json
import os
from collections.abc import Mapping
from typing import Any

from .._core.modelfile import ModelFile
from .._core.progress import first_few
from .files import PathLike
from .terminal import print_table


def print_info(
    path: PathLike, facts: Mapping[str, Any], held_out: Mapping[str, Any] | None, as_json: bool = False
) -> None:
    """Print a model's kind, size and release, then its `facts`, then the figures that training held out.

    The values are JSON values. The table shortens lists, passes over None, and has spaces for underscores.
    """
    file = ModelFile(path)
    megabytes = round(os.path.getsize(path) / 1e6, 2)
    summary = {"kind": file.kind, "release": file.release, "megabytes": megabytes, **facts}
    if as_json:
        print(json.dumps(summary | {"held_out": held_out}, indent=1))
        return
    print_table(["file", file.path], _lines(summary | {"megabytes": f"{megabytes:,}"}))
    if held_out:
        print()
        print_table(["held out", ""], _lines(held_out))


def _lines(values: Mapping[str, Any]) -> list[tuple[str, Any]]:
    return [(key.replace("_", " "), _cell(value)) for key, value in values.items() if value is not None]


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Mapping):
        return ", ".join(f"{key}={item}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return f"{len(value):,}: {first_few(value, most=5)}" if len(value) > 5 else first_few(value)
    return f"{value:,}" if isinstance(value, int) else value
