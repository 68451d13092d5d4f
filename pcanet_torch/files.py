"""Writing files so that a kill, a full disk or a failed run leaves the old one whole."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PathLike = str | os.PathLike[str]


def check_writable(path: PathLike) -> None:
    """Raise `OSError` now if `atomic_write(path)` could not write there later."""
    with _staging(path):
        pass


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path to write to. It replaces `path` only if the block ends without an error."""
    with _staging(path) as (temporary, target):
        temporary.touch()
        mode = (target if target.exists() else temporary).stat().st_mode
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.chmod(mode)
        temporary.replace(target)


@contextmanager
def _staging(path: PathLike) -> Iterator[tuple[Path, Path]]:
    """Yield a path in a fresh folder beside the target, and the target with its links followed."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise OSError(errno.EINVAL, "cannot write over something that is not a plain file", os.fspath(path))
    try:
        folder = tempfile.TemporaryDirectory(prefix=".writing-", dir=target.parent)
    except OSError as error:
        raise OSError(error.errno, f"cannot write there: {error.strerror}", os.fspath(path)) from error
    with folder:
        yield Path(folder.name, target.name), target
