"""The README's picture: every case that has a peer, as a dot at our lead."""

import json
from pathlib import Path

from matplotlib.figure import Figure

from .tables import DOCS, job_title, lead


def write_plot(results: Path) -> None:
    leads: dict[str, dict[str, list[float]]] = {}
    for row in json.loads(results.read_text()):
        if ratio := lead(row):
            leads.setdefault(job_title(row["suite"]), {}).setdefault(row["hardware"], []).append(ratio)
    suites = list(leads)[::-1]
    machines = sorted({machine for by_machine in leads.values() for machine in by_machine})

    figure = Figure(figsize=(8, 1.2 + 0.3 * len(suites)), layout="constrained")
    axes = figure.subplots()
    for number, machine in enumerate(machines):
        shift = 0.3 * ((len(machines) - 1) / 2 - number)
        dots = [
            (ratio, y + shift) for y, suite in enumerate(suites) for ratio in leads[suite].get(machine, ())
        ]
        axes.plot(*zip(*dots, strict=True), "oD^s"[number % 4], markersize=5, alpha=0.7, label=machine)
    axes.axvline(1, color="black", linewidth=1)
    axes.axvline(2, color="black", linewidth=1, linestyle=":")
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_xlabel("The fastest peer's time over ours, one dot a case")
    axes.set_yticks(range(len(suites)), suites)
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(DOCS / "speed.png", dpi=110)
