"""Writes api.md from the docstrings of the public names: `python docs/write_api.py`."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

MODULES = [
    "pcanet_torch",
    "pcanet_torch.plants",
    "pcanet_torch.estimators",
    "hmlc",
    "hmlc.metrics",
    "hmlc.decisions",
    "hmlc.estimators",
    "hmlc.descriptors",
    "hmlc.annotation",
]
_INTRODUCTION = """# API reference

`python docs/write_api.py` writes this page from the docstrings, which `help()` shows too. The examples
assume `import torch` and the name that they describe. Names that are not listed here may change."""


def public_objects() -> dict[str, Any]:
    """Return every public class, function, method and property, by the first name that it is exported as."""
    found: dict[Any, str] = {}
    for module in map(import_module, MODULES):
        for name in module.__all__:
            value = getattr(module, name)
            if inspect.isclass(value) or inspect.isfunction(value):
                found.setdefault(value, f"{module.__name__}.{name}")
                for member_name, member in _members(value):
                    found.setdefault(member, f"{module.__name__}.{name}.{member_name}")
    return {name: value for value, name in found.items()}


def _members(kind: Any) -> Iterator[tuple[str, Any]]:
    """Yield the public methods and properties that a class has from these packages."""
    for name in dir(kind) if inspect.isclass(kind) else ():
        member = inspect.getattr_static(kind, name)
        member = getattr(member, "__func__", None) or member
        function = getattr(member, "fget", None) or getattr(member, "func", member)
        ours = inspect.isfunction(function) and function.__module__.startswith(("pcanet_torch", "hmlc"))
        if ours and not name.startswith("_"):
            yield name, member


def parameters(value: Any) -> list[inspect.Parameter]:
    """Return the parameters that a caller passes, without their types."""
    listed = inspect.signature(value).parameters.values() if callable(value) else []
    return [p.replace(annotation=p.empty) for p in listed if p.name not in ("self", "cls")]


def _markdown(docstring: str) -> str:
    """Turn the sections of a Google-style docstring into lists and code blocks."""

    def section(match: re.Match[str]) -> str:
        title, body = match[1], textwrap.dedent(match[2]).strip("\n")
        if title.startswith("Example"):
            body = f"```pycon\n{body}\n```"
        elif title in ("Args", "Attributes", "Raises"):
            body = re.sub(r"^(\S[^:\n]*):", r"- `\1`:", body, flags=re.MULTILINE)
        return f"**{title}**\n\n{body}\n\n"

    return re.sub(r"^([A-Z][\w ]*):\n((?:(?:    .*)?\n)+)", section, docstring + "\n", flags=re.M).strip()


def page() -> str:
    """Return the text of api.md."""
    parts = [_INTRODUCTION]
    for name, value in public_objects().items():
        level = "##" if name.rpartition(".")[0] in MODULES else "###"
        parts.append(f"{level} `{name}`")
        if callable(value):
            call = f"{name.rpartition('.')[2]}{inspect.Signature(parameters(value))}"
            parts.append(f"```text\n{textwrap.fill(call, 110, subsequent_indent='    ')}\n```")
        parts.append(_markdown(inspect.getdoc(value) or ""))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), encoding="utf-8")
