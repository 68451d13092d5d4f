"""The one decorator that compiles CPU kernels, and the folder in which they are cached."""

import functools
import hashlib
import os
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba

from .._io.files import cache_home

_KEPT_SECONDS = 30 * 24 * 3600
_cache_lock = threading.Lock()


def _target_features() -> frozenset[str]:
    """Return the instruction sets that numba compiles for: the host's, unless it was told otherwise."""
    flags = numba.config.CPU_FEATURES
    if flags is None:
        flags = llvmlite.binding.get_host_cpu_features().flatten()
    features = {flag[1:] for flag in flags.split(",") if flag.startswith("+")}
    with_avx = ("avx", "f16c", "fma")
    return frozenset(name for name in features if numba.config.ENABLE_AVX or not name.startswith(with_avx))


TARGET_FEATURES = _target_features()


def compiled(
    function: Callable[..., Any] | None = None,
    *,
    inlined: bool = False,
    allocates: bool = True,
    **options: Any,
) -> Any:
    """Compile a function with `numba.njit`, without the GIL and cached on disk.

    Args:
        function: The function, where the decorator is used without arguments.
        inlined: Compile it into its callers, as a step of their loops. It may not allocate, and only
            compiled functions may call it: an entry for Python would double the time to compile.
        allocates: False for a loop that makes no array. It then counts no references, which can cost
            more than its work, and does not check for division by zero.
        options: Further options of `numba.njit`.
    """
    if function is None:
        return functools.partial(compiled, inlined=inlined, allocates=allocates, **options)
    if inlined or not allocates:
        options = {"forceinline": inlined, "error_model": "numpy", "_nrt": False} | options
    options |= {"no_cpython_wrapper": inlined, "no_cfunc_wrapper": True}
    folder = _cache_folder(Path(function.__code__.co_filename).parent)
    with _cache_lock:  # numba reads this setting once, as the function is decorated
        found, numba.config.CACHE_DIR = numba.config.CACHE_DIR, folder
        try:
            return numba.njit(function, nogil=True, cache=bool(folder) and not inlined, **options)
        finally:
            numba.config.CACHE_DIR = found


@functools.cache
def _cache_folder(home: Path) -> str:
    """Return the cache folder for the kernels in `home`, or "" if none can be written.

    numba checks a cached function against its own file only, though it holds code and constants from
    others. So the folder is named for the target and for every source that the kernels may import:
    their subpackage and `_core`.
    """
    subpackage = home.parent if home.name == "kernels" else home
    digest = hashlib.sha256(f"{numba.__version__} {sorted(TARGET_FEATURES)}".encode())
    for source in sorted({*subpackage.rglob("*.py"), *Path(__file__).parent.glob("*.py")}):
        digest.update(source.read_bytes())
    try:
        folder = Path(numba.config.CACHE_DIR or cache_home(), "pcanet-kernels", digest.hexdigest()[:20])
        if not folder.is_dir():
            folder.mkdir(parents=True, exist_ok=True)
            _remove_unused(folder.parent)
        os.utime(folder)
    except (OSError, RuntimeError):  # the home folder is read-only, or there is none
        return ""
    return str(folder) if os.access(folder, os.W_OK) else ""


def _remove_unused(cache: Path) -> None:
    """Delete the kernels of other releases and processors that have not been loaded for a month."""
    for folder in cache.iterdir():
        with suppress(OSError):
            if folder.stat().st_mtime < time.time() - _KEPT_SECONDS:
                shutil.rmtree(folder)
