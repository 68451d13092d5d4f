"""The rules of docs/architecture.md on who may import what."""

import ast
import re
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parent.parent.parent
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in ("pcanet_torch", "hmlc")
    for path in (ROOT / package).rglob("*.py")
}


def imported_by(path):
    """Yield our modules that a file imports anywhere. The two packages' lazy front doors are left out."""
    package = ".".join(path.relative_to(ROOT).parent.parts)
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            home = resolve_name("." * node.level + (node.module or ""), package)
            for name in (f"{home}.{alias.name}" for alias in node.names):
                if (module := name if name in FILES else home) in FILES and "." in module:
                    yield module


IMPORTS = {name: set(imported_by(path)) for name, path in FILES.items()}


def test_there_is_no_import_circle():
    assert len(list(TopologicalSorter(IMPORTS).static_order())) == len(FILES)


def test_pcanet_torch_does_not_import_hmlc():
    imported = {module for name in FILES if name.startswith("pcanet_torch") for module in IMPORTS[name]}
    assert {module.partition(".")[0] for module in imported} == {"pcanet_torch"}


def test_numba_kernels_import_only_what_their_cache_is_keyed_by():
    strays = [
        (name, module)
        for name in FILES
        if "pcanet_torch._core.jit" in IMPORTS[name]
        for module in IMPORTS[name]
        if not module.startswith((name.rpartition(".")[0].removesuffix(".kernels"), "pcanet_torch._core"))
    ]
    assert strays == []


def test_private_names_compiling_and_intrinsics_have_one_file_each():
    for home, pattern in {
        "private": r"\btorch(\.\w+)*\._[a-zA-Z]",
        "jit": r"\bnjit\b",
        "simd": r"@intrinsic",
    }.items():
        users = [name for name, path in FILES.items() if re.search(pattern, path.read_text("utf-8"))]
        assert users == [f"pcanet_torch._core.{home}"]
