"""Writing files so that a kill, a full disk or a failed run leaves the old one whole."""

import errno
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PathLike = str | os.PathLike[str]


def cache_home() -> Path:
    """Return the folder for this user's caches."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")


def check_output(path: PathLike, what: str, mark: bytes) -> None:
    """Raise now if a command could not write `path` later, or would replace a file that it did not write.

    Args:
        path: The file that the command is to write.
        what: What it writes, such as "a report of ours", for the message.
        mark: A regular expression that matches at the start of every such file.
    """
    with _staging(path) as (_, target):
        if target.exists() and target.stat().st_size:
            with target.open("rb") as file:
                ours = re.match(mark, file.read(1 << 20), re.DOTALL)
            if not ours:
                reason = f"it exists and is not {what}, so it is not replaced: choose another name"
                raise FileExistsError(errno.EEXIST, reason, os.fspath(path))


def check_model_output(path: PathLike, *kinds: str) -> None:
    """`check_output` for a model file that holds one of the classes `kinds`."""
    header = rb'.{8}\{"__metadata__":\{[^{]*"model":"\{\\"kind\\": \\"(%b)\\"' % "|".join(kinds).encode()
    check_output(path, f"a saved {' or '.join(kinds)}", header)


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path to write to. It replaces `path` only if the block ends without an error."""
    with _staging(path) as (temporary, target):
        try:
            temporary.touch()
            mode = (target if target.exists() else temporary).stat().st_mode
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            temporary.chmod(mode)
            temporary.replace(target)
        except OSError as error:
            if error.errno and error.filename in (None, str(temporary)):  # a full disk names no file
                error.filename = os.fspath(path)
            raise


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
