"""Computed bytes on disk, under keys made from everything that they depend on."""

import hashlib
import os
import warnings
import zlib
from pathlib import Path

from pcanet_torch.files import PathLike


def default_cache() -> Path:
    """The folder in which the `hmlc` command keeps descriptors. It is safe to delete at any time."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hmlc" / "descriptors"


def digest(*parts: bytes | str) -> str:
    """A key for a list of things."""
    hashes = (hashlib.sha256(part.encode() if isinstance(part, str) else part).digest() for part in parts)
    return hashlib.sha256(b"".join(hashes)).hexdigest()[:32]


class Cache:
    """A file for each entry, with a checksum: one that was cut short or damaged counts as absent.

    Without a folder nothing is kept.
    """

    def __init__(self, folder: PathLike | None) -> None:
        self._folder = None if folder is None else Path(folder)
        self._writable = True

    def get(self, shelf: str, key: str) -> bytes | None:
        if self._folder is None:
            return None
        try:
            stored = (self._folder / shelf / key).read_bytes()
        except OSError:
            return None
        return stored[4:] if stored[:4] == _checksum(shelf, key, stored[4:]) else None

    def put(self, shelf: str, key: str, value: bytes) -> None:
        if self._folder is None or not self._writable:
            return
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self._folder / shelf).mkdir(exist_ok=True)
            (self._folder / shelf / key).write_bytes(_checksum(shelf, key, value) + value)
        except OSError as error:
            self._writable = False
            warnings.warn(f"going on without the cache in {self._folder}: {error.strerror}", stacklevel=2)


def _checksum(shelf: str, key: str, value: bytes) -> bytes:
    return zlib.crc32(value, zlib.crc32(f"{shelf}/{key}".encode())).to_bytes(4, "little")
