"""Computed bytes on disk, under keys made from everything that they depend on."""

import errno
import hashlib
import os
import re
import shutil
import warnings
import zlib
from contextlib import suppress
from pathlib import Path

from pcanet_torch._io.files import PathLike, cache_home

_MOST_UNUSED_BYTES = 5 * 10**9
_LEAST_FREE_BYTES = 5 * 10**8  # the model still has to be saved
# The folder may hold other things, and only what is named like this is ever removed.
_PREFIX = "hmlc-"
_SHELF = re.compile(_PREFIX + "[0-9a-f]{32}")


def default_cache() -> Path:
    """The folder in which the `hmlc` command keeps descriptors. It is safe to delete at any time."""
    return cache_home() / "hmlc" / "descriptors"


def digest(*parts: bytes | str) -> str:
    """A key for a list of things."""
    hashes = (hashlib.sha256(part.encode() if isinstance(part, str) else part).digest() for part in parts)
    return hashlib.sha256(b"".join(hashes)).hexdigest()[:32]


class Cache:
    """A folder for each shelf and a file for each entry, with a checksum: a damaged one counts as absent.

    Without a folder nothing is kept.
    """

    def __init__(self, folder: PathLike | None) -> None:
        self._folder = None if folder is None else Path(folder)
        self._used: set[str] = set()
        self._writable, self._grown = True, False

    def get(self, shelf: str, key: str) -> bytes | None:
        if self._folder is None:
            return None
        self._used.add(_PREFIX + shelf)
        try:
            with open(f"{self._folder}/{_PREFIX}{shelf}/{key}", "rb", buffering=0) as file:
                stored = file.read()
        except OSError:
            return None
        value = stored[4:]
        return value if stored[:4] == _checksum(shelf, key, value) else None

    def put(self, shelf: str, key: str, value: bytes) -> None:
        if self._folder is None or not self._writable:
            return
        folder = f"{self._folder}/{_PREFIX}{shelf}"
        try:
            if not (ready := os.path.isdir(folder)):
                self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if shutil.disk_usage(self._folder).free < _LEAST_FREE_BYTES:
                raise OSError(errno.ENOSPC, "the disk is nearly full")
            if not ready:
                os.makedirs(folder, 0o700, exist_ok=True)
            with open(f"{folder}/{key}", "wb") as file:
                file.write(_checksum(shelf, key, value) + value)
            self._grown = True
        except OSError as error:
            self._writable = False
            warnings.warn(f"going on without the cache in {self._folder}: {error.strerror}", stacklevel=2)

    def trim(self) -> None:
        """Of the shelves that were not asked for, keep the latest used, up to `_MOST_UNUSED_BYTES`."""
        if self._folder is None:
            return
        with suppress(OSError):  # the cache may be read-only, or another process may be trimming it
            shelves = [path for path in self._folder.iterdir() if _SHELF.fullmatch(path.name)]
            for path in shelves:
                if path.name in self._used:
                    os.utime(path)
            unused = [path for path in shelves if self._grown and path.name not in self._used]
            held = 0
            for path in sorted(unused, key=os.path.getmtime, reverse=True):
                held += sum(map(os.path.getsize, path.iterdir()))
                if held > _MOST_UNUSED_BYTES:
                    shutil.rmtree(path)


def _checksum(shelf: str, key: str, value: bytes) -> bytes:
    return zlib.crc32(value, zlib.crc32(f"{shelf}/{key}".encode())).to_bytes(4, "little")
