"""The benchmark runner's command line."""

import pkgutil
from importlib import import_module
from pathlib import Path
from typing import Annotated

import torch
import typer

from . import suites
from .harness import RESULTS, Bench
from .plot import write_plot
from .tables import write_pages

SUITES = [module.name for module in pkgutil.iter_modules(suites.__path__)]


def main(
    names: Annotated[list[str] | None, typer.Argument(help=f"Of {', '.join(SUITES)}. Default: all.")] = None,
    device: str = "cuda" if torch.cuda.is_available() else "cpu",
    data: Annotated[Path | None, typer.Option(help="Folder of real data; cases on it need this.")] = None,
    only: Annotated[str, typer.Option(help="Run the cases that match this regular expression.")] = "",
    save: Annotated[bool, typer.Option(help="Keep the rows in the results file.")] = False,
    results: Path = RESULTS,
    docs: Annotated[bool, typer.Option(help="Only rewrite the tables and plot from the results.")] = False,
) -> None:
    """Time pcanet_torch and hmlc beside their peers."""
    if docs:
        write_pages(results)
        write_plot(results)
        return
    if unknown := set(names or ()) - set(SUITES):
        raise typer.BadParameter(f"no suite is named {', '.join(unknown)}: choose from {', '.join(SUITES)}")
    for name in names or SUITES:
        bench = Bench(name, torch.device(device), data, only, results if save else None)
        import_module(f"{suites.__name__}.{name}").run(bench)


typer.run(main)
