"""The manual's tables, made from the results file: every row in figures.md, a summary in benchmarks.md."""

import json
import statistics
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

DOCS = Path(__file__).parent.parent / "docs"
_MARK = "<!-- `python -m benchmarks --docs` writes everything below. -->"
_INTRODUCTION = """# Measured figures

`python -m benchmarks --docs` writes this page from `benchmarks/results.json`. [Benchmarks](benchmarks.md) has
the method, a summary, and the reasons for the rows that we lose."""
_JOBS = {
    "pcanet": "PCANet filters and features",
    "svm": "The SVM",
    "plants": "The plant identifier",
    "forest": "Forests on the benchmark sets",
    "forest_synthetic": "Forests at other sizes",
    "clus": "Forests beside Clus",
    "hmlc_command": "The hmlc command on tables",
    "annotation": "The photo annotator",
    "descriptors": "Descriptors and k-means",
}
_ACCURACIES = "accuracy", "top-1", "AP", "AUC", "AUPRC", "F1"  # in the name of a figure that is better higher
_OURS = "ours", "hmlc"
_KERNEL_HEADER = ["Kernel", "Job", "With it", "Without it", "Share saved"]
_SUMMARY = ["Job", "Cases with a peer", "Median lead", "Least", "Under 2×", "Median share of the ceiling"]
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
    peers = [timing["seconds"] for name, timing in timings[1:] if not name.startswith(_OURS)]
    return min(peers) / timings[0][1]["seconds"] if peers else None


def job_title(suite: str) -> str:
    """Return what a suite measures, as the tables and the plot name it."""
    return _JOBS.get(suite, suite)


def _more_accurate_peer(row: Mapping[str, Any]) -> bool:
    """Return whether a peer passes one of our accuracies by more than 0.01."""
    (_, ours), *others = row["contenders"].items()
    return any(
        timing["quality"].get(figure, 0) > value + 0.01
        for name, timing in others
        for figure, value in ours["quality"].items()
        if any(word in figure for word in _ACCURACIES) and not name.startswith(_OURS)
    )


def _kernel_cells(row: Mapping[str, Any]) -> list[str]:
    twin, _, job = row["case"].partition(": ")
    fused, plain = (timing["seconds"] for timing in row["contenders"].values())
    return [f"`{twin}`", job, _duration(fused), _duration(plain), f"{1 - fused / plain:.0%}"]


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
        "" if ratio is None else f"{ratio:.1f}×" + ", but a peer is more accurate" * _more_accurate_peer(row),
        f"{_number(100 * _share(row), 2)}% {row['floor']['bound']}" if "floor" in row else "",
        _duration(ours["first_call"]),
        f"{max(ours['peak_mb'], 0):,.0f} MB",
        _figures(row["figures"]),
    ]


def _share(row: Mapping[str, Any]) -> float:
    return row["floor"]["seconds"] / next(iter(row["contenders"].values()))["seconds"]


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


def write_pages(results: Path, docs: Path = DOCS) -> None:
    """Write figures.md, and the summary at the end of benchmarks.md."""
    rows = json.loads(results.read_text())
    figures, summary = [_INTRODUCTION], []
    for hardware in dict.fromkeys(row["hardware"] for row in rows):
        own = [row for row in rows if row["hardware"] == hardware]
        kernels = [row for row in own if "twin" in row["figures"]]
        suites: dict[str, list[Any]] = {}
        for row in own:
            if row not in kernels:
                suites.setdefault(row["suite"], []).append(row)
        figures += [f"## {hardware}", "; ".join(dict.fromkeys(row["versions"] for row in own)) + "."]
        for name, cases in suites.items():
            figures += [f"### {job_title(name)} (`{name}`)", _table(_HEADER, map(describe, cases))]
        if kernels:
            figures += [
                "### What each fused kernel saves",
                _table(_KERNEL_HEADER, map(_kernel_cells, kernels)),
            ]
        summary += [
            f"### {hardware}",
            *_ceilings(own),
            _table(_SUMMARY, filter(None, map(_summary, suites.values()))),
        ]
    page = docs / "benchmarks.md"
    written = page.read_text(encoding="utf-8").partition(_MARK)[0] + _MARK
    page.write_text("\n\n".join([written, *summary]) + "\n", encoding="utf-8")
    (docs / "figures.md").write_text("\n\n".join(figures) + "\n", encoding="utf-8")


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])


def _ceilings(rows: list[Any]) -> list[str]:
    """Return a sentence with the ceilings, which each run measures anew, if any row has them."""
    if not (found := [row["floor"]["ceilings"] for row in rows if "floor" in row]):
        return []
    rate = {name: statistics.median(each[name] for each in found) / 1e9 for name in found[0]}
    return [
        f"Median ceilings: {rate['flops']:,.0f} GFLOP/s in float32, {rate['byte_ops']:,.0f} GOP/s in int8, "
        f"{rate['bytes']:,.0f} GB/s."
    ]


def _summary(rows: list[Any]) -> list[str]:
    """Return a suite's cells, or none if it has no peer."""
    if not (leads := list(filter(None, map(lead, rows)))):
        return []
    shares = [_share(row) for row in rows if "floor" in row]
    return [
        job_title(rows[0]["suite"]),
        str(len(leads)),
        f"{statistics.median(leads):.1f}×",
        f"{min(leads):.1f}×",
        str(sum(ratio < 2 for ratio in leads)),
        f"{_number(100 * statistics.median(shares), 2)}%" if shares else "",
    ]
