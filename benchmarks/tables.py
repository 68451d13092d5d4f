"""The tables of docs/benchmarks.md, made from the results file."""

import json
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"
_MARK = "<!-- `python -m benchmarks --docs` writes everything below. -->"
_HEADER = [
    "Case",
    "Ours",
    "Beside it",
    "Lead",
    "Of the ceiling",
    "First call",
    "Peak memory",
    "Other figures",
]


def lead(row: Mapping[str, Any]) -> float | None:
    """Return the fastest peer's time over ours, if the row has a peer. Other runs of our own are none."""
    timings = list(row["contenders"].items())
    peers = [timing["seconds"] for name, timing in timings[1:] if not name.startswith(("ours", "hmlc"))]
    return min(peers) / timings[0][1]["seconds"] if peers else None


def describe(row: Mapping[str, Any]) -> list[str]:
    """Return a row's cells."""
    if not row["contenders"]:
        return [row["case"], "", "", "", "", "", "", _figures(row["figures"])]
    (_, ours), *peers = row["contenders"].items()
    ratio = lead(row)
    return [
        row["case"],
        _timing(ours),
        "; ".join(f"{name} {_timing(timing)}" for name, timing in peers),
        "" if ratio is None else f"{ratio:.1f}×",
        _share(row["floor"], ours["seconds"]) if "floor" in row else "",
        _duration(ours["first_call"]),
        f"{max(ours['peak_mb'], 0):,.0f} MB",
        _figures(row["figures"]),
    ]


def _share(floor: Mapping[str, Any], seconds: float) -> str:
    return f"{_number(100 * floor['seconds'] / seconds, 2)}% {floor['bound']}"


def _timing(timing: Mapping[str, Any]) -> str:
    return _duration(timing["seconds"]) + (f" ({_figures(timing['quality'])})" if timing["quality"] else "")


def _duration(seconds: float) -> str:
    return f"{_number(seconds, 3)} s" if seconds >= 1 else f"{_number(seconds * 1e3, 3)} ms"


def _figures(figures: Mapping[str, Any]) -> str:
    return ", ".join(f"{name.replace('_', ' ')} {_number(value, 4)}" for name, value in figures.items())


def _number(value: Any, digits: int) -> str:
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value:.{digits}g}"


def write_page(results: Path) -> None:
    rows = json.loads(results.read_text())
    lines = []
    for hardware in dict.fromkeys(row["hardware"] for row in rows):
        own = [row for row in rows if row["hardware"] == hardware]
        lines += ["", f"## {hardware}", "", "; ".join(dict.fromkeys(row["versions"] for row in own)) + "."]
        for suite in sorted({row["suite"] for row in own}):
            title = (import_module(f"benchmarks.suites.{suite}").__doc__ or "").splitlines()[0]
            table = [
                _HEADER,
                ["---"] * len(_HEADER),
                *(describe(row) for row in own if row["suite"] == suite),
            ]
            lines += ["", f"### `{suite}`", "", title, "", *(f"| {' | '.join(cells)} |" for cells in table)]
    introduction = PAGE.read_text(encoding="utf-8").partition(_MARK)[0]
    PAGE.write_text("\n".join([introduction + _MARK, *lines, ""]), encoding="utf-8")
