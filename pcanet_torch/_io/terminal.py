"""What the two commands share: options, short errors, and output in which names stay text."""

import csv
import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Annotated, Any, TextIO

import typer

from .. import __version__
from .._core.progress import printable

_UsageError: Any = typer.BadParameter.__base__  # typer does not export it
_SHORT_SPINS = {"GOMP_SPINCOUNT": "1000", "KMP_BLOCKTIME": "0", "OPENBLAS_THREAD_TIMEOUT": "16"}

Device = Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N.", show_default="cuda for a large job")]
Seed = Annotated[int, typer.Option(help="Seed of every random choice.", min=0)]


class RecipeName(StrEnum):
    default = "default"
    paper = "paper"


def new_app(summary: str) -> typer.Typer:
    """Return a command without subcommands yet, that takes `--version` and `--traceback`."""
    app = typer.Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_common_options)
    return app


def _print_version(context: typer.Context, asked: bool) -> None:
    if asked:
        print(context.info_name, __version__)
        raise typer.Exit


def _common_options(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
    traceback: Annotated[bool, typer.Option("--traceback", help="Show where an error arose.")] = False,
) -> None:
    context.ensure_object(dict)["traceback"] = traceback


def _prepare_process() -> None:
    """Make the settings that a command may make and a library may not. torch must not be imported yet."""
    # Ending by exception, as Ctrl-C does, lets temporary files be removed.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    # Collecting among torch's objects while it is imported, and again at exit, costs over half a second.
    gc.set_threshold(200_000)
    # Idle threads spin for milliseconds by default, which makes two jobs on the same cores ten times slower.
    if "OMP_WAIT_POLICY" not in os.environ:
        for name, value in _SHORT_SPINS.items():
            os.environ.setdefault(name, value)
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # not Windows' code page


def run(app: typer.Typer, name: str) -> None:
    """Run a command. An error or warning that the user can act on is one line on standard error."""
    _prepare_process()
    options: dict[str, bool] = {}
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: complain(f"{name}: warning: {message}")
            warnings.filterwarnings("ignore", "Image size .* exceeds limit")  # Pillow's; we have our own
            sys.exit(app(prog_name=name, standalone_mode=False, obj=options) or 0)
    except _UsageError as error:  # with no arguments at all, the message is the help
        hint = f"\nSee '{error.ctx.command_path if error.ctx else name} --help'."
        complain(f"{name}: {error.format_message()}{hint}" if sys.argv[1:] else error.format_message())
        sys.exit(2)
    except (OSError, ValueError, MemoryError, ModuleNotFoundError) as error:
        if options.get("traceback"):
            raise
        named = isinstance(error, OSError) and error.filename and f"{error.filename}: {error.strerror}"
        complain(f"{name}: {named or str(error) or 'out of memory'}")
        sys.exit(1)
    finally:
        gc.freeze()


def complain(message: str) -> None:
    """Print a message on standard error, with its control characters spelt out."""
    print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr)


def write_csv(
    header: Sequence[str] | None,
    rows: Iterable[Sequence[Any]],
    file: TextIO | None = None,
    delimiter: str = ",",
) -> None:
    """Write CSV, by default to standard output. Text that a spreadsheet would run gets an apostrophe."""
    writer = csv.writer(file or sys.stdout, lineterminator="\n", delimiter=delimiter)
    if header:
        writer.writerow(map(_inert, header))
    writer.writerows(map(_inert, row) for row in rows)


def _inert(cell: Any) -> Any:
    """Return a cell as a CSV file should hold it, so that text stays text."""
    if not isinstance(cell, str):
        return cell
    return "'" * cell.lstrip().startswith(("=", "+", "-", "@")) + printable(cell)


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]], titled: bool = True) -> None:
    """Print aligned columns on standard output, with floats to four places. Nothing is wrapped or cut."""
    columns = map(_aligned, zip(header, *rows, strict=True))
    print("\n".join([line.rstrip() for line in map("  ".join, zip(*columns, strict=True))][not titled :]))


def _aligned(column: Sequence[Any]) -> list[str]:
    """Return a column's cells as printable text of one width."""
    cells = [f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in column]
    if (joined := "".join(cells)).isascii() and joined.isprintable():
        widths = list(map(len, cells))
    else:
        from rich.cells import cell_len

        cells = list(map(printable, cells))
        widths = list(map(cell_len, cells))
    widest = max(widths)
    return [cell + " " * (widest - width) for cell, width in zip(cells, widths, strict=True)]
