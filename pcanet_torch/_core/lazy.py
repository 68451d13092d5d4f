"""Imports on first use: of a package's exports, so that `--help` need not wait for torch, and of extras."""

import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any


def lazy_exports(
    package: str, homes: Mapping[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return `__getattr__` and `__dir__` for a package whose names live in the modules `homes[name]`.

    A name whose home is the submodule of that very name stands for the submodule itself.
    """

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        home = import_module(homes[name], package)
        value = home if home.__name__ == f"{package}.{name}" else getattr(home, name)
        setattr(sys.modules[package], name, value)
        return value

    return find, lambda: sorted(homes)


def import_extra(name: str, extra: str, purpose: str, packages: Sequence[str] = ()) -> Any:
    """Import a module of an optional `extra`, or say how to install it with the extra's other `packages`."""
    try:
        return import_module(name)
    except ImportError as error:
        raise ModuleNotFoundError(
            f"{purpose} needs {name}: run pip install {' '.join(packages) or name}, "
            f'or in a clone pip install ".[{extra}]"'
        ) from error
