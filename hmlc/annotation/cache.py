"""Computed bytes on disk, under keys made from everything that they depend on."""

import errno
import hashlib
import os
import re
import shutil
import time
import warnings
import zlib
from contextlib import suppress
from pathlib import Path

from pcanet_torch._io.files import PathLike, cache_home

_MOST_UNUSED_BYTES = 5 * 10**9
_LEAST_FREE_BYTES = 5 * 10**8  # the model still has to be saved
_BLOCK_BYTES = 4096  # the least that a file takes on disk
_CLOCK_SLACK = 2  # seconds by which a file system may round a time
# The folder may hold other things, and only what is named like this is ever removed.
_PREFIX = "hmlc-"
_SECTION = re.compile(_PREFIX + "([0-9a-f]{32}|readable)")


def default_cache() -> Path:
    """Return the folder in which the `hmlc` command keeps descriptors. It is safe to delete at any time."""
    return cache_home() / "hmlc" / "descriptors"


def digest(*parts: bytes | str) -> str:
    """Return a key for a list of things."""
    hashes = (hashlib.sha256(part.encode() if isinstance(part, str) else part).digest() for part in parts)
    return hashlib.sha256(b"".join(hashes)).hexdigest()[:32]


class Cache:
    """A folder for each section and a file for each entry, with a checksum: a damaged one counts as absent.

    Without a folder nothing is kept.
    """

    def __init__(self, folder: PathLike | None) -> None:
        self._folder = None if folder is None else Path(folder)
        self._opened = time.time() - _CLOCK_SLACK
        self.writable, self._grown = folder is not None, False

    def get(self, section: str, key: str) -> bytes | None:
        """Return an entry, or None, and mark it as used."""
        if self._folder is None:
            return None
        path = f"{self._folder}/{_PREFIX}{section}/{key}"
        try:
            with open(path, "rb", buffering=0) as file:
                stored = file.read()
        except OSError:
            return None
        with suppress(OSError):  # the cache may be read-only
            os.utime(path)
        value = stored[4:]
        return value if stored[:4] == _checksum(section, key, value) else None

    def newest(self, section: str, count: int) -> list[str]:
        """Return the keys of a section's `count` last used entries."""
        if self._folder is None:
            return []
        try:
            paths = sorted((self._folder / f"{_PREFIX}{section}").iterdir(), key=os.path.getmtime)
        except OSError:
            return []
        return [path.name for path in reversed(paths[-count:])]

    def put(self, section: str, key: str, value: bytes) -> None:
        """Write an entry. If that fails, warn once and write no more."""
        if self._folder is None or not self.writable:
            return
        folder = f"{self._folder}/{_PREFIX}{section}"
        try:
            if not (ready := os.path.isdir(folder)):
                self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if shutil.disk_usage(self._folder).free < _LEAST_FREE_BYTES:
                raise OSError(errno.ENOSPC, "the disk is nearly full")
            if not ready:
                os.makedirs(folder, 0o700, exist_ok=True)
            with open(f"{folder}/{key}", "wb") as file:
                file.write(_checksum(section, key, value) + value)
            self._grown = True
        except OSError as error:
            self.writable = False
            warnings.warn(f"going on without the cache in {self._folder}: {error.strerror}", stacklevel=2)

    def trim(self) -> None:
        """Of the entries that were not asked for, keep the last used, up to `_MOST_UNUSED_BYTES`."""
        if self._folder is None or not self._grown:
            return
        with suppress(OSError):  # another process may be trimming too
            sections = [path for path in self._folder.iterdir() if _SECTION.fullmatch(path.name)]
            entries = ((entry.stat(), entry.path) for section in sections for entry in os.scandir(section))
            unused = [(s.st_mtime, s.st_size, path) for s, path in entries if s.st_mtime < self._opened]
            held = 0
            for _, size, path in sorted(unused, reverse=True):
                held += max(size, _BLOCK_BYTES)
                if held > _MOST_UNUSED_BYTES:
                    os.remove(path)
            for section in sections:
                with suppress(OSError):  # unless it is empty
                    section.rmdir()


def _checksum(section: str, key: str, value: bytes) -> bytes:
    return zlib.crc32(value, zlib.crc32(f"{section}/{key}".encode())).to_bytes(4, "little")
