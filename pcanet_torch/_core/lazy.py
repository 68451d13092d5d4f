"""Imports on first use: of a package's exports, so that `--help` need not wait for torch, and of extras."""

import ast
import inspect
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any


def lazy_exports(package: str) -> tuple[list[str], Callable[[str], Any], Callable[[], list[str]]]:
    """Return `__all__`, `__getattr__` and `__dir__` for the names a package imports `if TYPE_CHECKING`."""
    source = ast.parse(inspect.getsource(sys.modules[package]))
    [imports] = (statement.body for statement in source.body if isinstance(statement, ast.If))
    homes = {
        alias.name: "." * line.level + (line.module or alias.name)
        for line in imports
        if isinstance(line, ast.ImportFrom)
        for alias in line.names
    }

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        home = import_module(homes[name], package)
        value = home if home.__name__ == f"{package}.{name}" else getattr(home, name)
        setattr(sys.modules[package], name, value)
        return value

    return sorted(homes), find, lambda: sorted(homes)


def import_extra(name: str, extra: str, purpose: str, packages: Sequence[str] = ()) -> Any:
    """Import a module of an optional `extra`, or say how to install it with the extra's other `packages`."""
    try:
        return import_module(name)
    except ImportError as error:
        raise ModuleNotFoundError(
            f"{purpose} needs {name}: run pip install {' '.join(packages) or name}, "
            f'or in a clone pip install ".[{extra}]"'
        ) from error
