"""Progress bars and notices on standard error. The library is silent outside `show_progress`."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.progress import Progress

T = TypeVar("T")

_display: ContextVar["Progress | None"] = ContextVar("display", default=None)


@contextmanager
def show_progress() -> Iterator[None]:
    """Show notices, and on a terminal progress bars, for the work done inside the block."""
    from rich.console import Console
    from rich.progress import Progress, TextColumn

    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    display = Progress(
        TextColumn("{task.description}", markup=False),
        *Progress.get_default_columns()[1:],
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    token = _display.set(display)
    try:
        with display if console.is_terminal else nullcontext():
            yield
    finally:
        _display.reset(token)


def printable(text: object) -> str:
    """Spell out control characters, so that a name cannot move the cursor or recolour the terminal."""
    if str(text).isprintable():
        return str(text)
    return "".join(c if c.isprintable() or c == "\u00a0" else ascii(c)[1:-1] for c in str(text))


def first_few(cases: Sequence[object], separator: str = ", ", most: int = 10) -> str:
    """List the first `most` cases for a message, and count the rest."""
    rest = [f"and {len(cases) - most:,} more"] * (len(cases) > most)
    return separator.join([*map(str, cases[:most]), *rest])


def notice(message: str) -> None:
    """Say one line, if progress is being shown."""
    if display := _display.get():
        display.console.print(printable(message))


@contextmanager
def task(description: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """Show one bar for the length of the block, and yield the function that advances it by an amount."""
    display = _display.get()
    if display is None:
        yield lambda amount: None
        return
    bar = display.add_task(printable(description), total=total)
    try:
        yield lambda amount: display.advance(bar, amount)
    finally:
        display.remove_task(bar)


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Yield `items` under a progress bar."""
    with task(description, len(items) if total is None and isinstance(items, Sized) else total) as advance:
        for item in items:
            yield item
            advance(1)
