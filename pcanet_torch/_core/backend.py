"""The one place where a kernel's plain-torch definition or one of its fused twins is chosen."""

import functools
import subprocess
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from importlib import import_module
from importlib.util import find_spec
from typing import Any, ParamSpec, TypeVar

import torch

from . import threads  # noqa: F401 (it has to see a fork, which may come before any twin is imported)
from .precision import exact_float32

P = ParamSpec("P")
R = TypeVar("R")

_BACKENDS = ("auto", "torch", "triton")
_backend: ContextVar[str] = ContextVar("backend", default="auto")
_unusable: set[str] = set()  # compilers that are installed but failed to build a kernel
_library = torch.library.Library("pcanet_torch", "FRAGMENT")


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Choose the kernels that this thread runs, in `pcanet_torch` and `hmlc` alike.

    Args:
        name: "auto" takes numba on the CPU and Triton on CUDA. "torch" takes the plain definitions.
            "triton" takes Triton on every device, which on the CPU needs `TRITON_INTERPRET=1`.

    Example:
        >>> from pcanet_torch import PCANet
        >>> with use_backend("torch"):
        ...     net = PCANet.preset("mnist").fit(torch.rand(4, 1, 28, 28))
    """
    if name not in _BACKENDS:
        raise ValueError(f"unknown back end {name!r}: choose one of {', '.join(_BACKENDS)}")
    token = _backend.set(name)
    try:
        yield
    finally:
        _backend.reset(token)


def compiler_for(device: torch.device) -> str | None:
    """Return "numba" or "triton" where twins run on `device`, and None where the definitions do."""
    backend = _backend.get()
    if backend == "torch" or torch.compiler.is_exporting():
        return None
    compiler = _compiler(backend, device)
    return None if compiler in _unusable else compiler


@functools.cache
def _compiler(backend: str, device: torch.device) -> str | None:
    compiler = "triton" if backend == "triton" else {"cpu": "numba", "cuda": "triton"}.get(device.type)
    return compiler if compiler and find_spec(compiler) else None


def has_float64(device: torch.device) -> bool:
    """Return whether tensors on `device` can be float64. On Apple's GPUs they cannot."""
    return device.type != "mps"


@functools.cache
def import_twin(address: str) -> Callable[..., Any]:
    """Return the function at "module:name"."""
    module, name = address.split(":")
    return getattr(import_module(module), name)


def _call(twin: str, *args: Any, **kwargs: Any) -> Any:
    return import_twin(twin)(*args, **kwargs)


def _launch(twin: str, *args: Any, **kwargs: Any) -> Any:
    """Call a Triton twin. Return `NotImplemented`, and give Triton up, if it cannot build its C launcher."""
    device = args[0].device
    try:
        # Triton launches on the current device, whichever holds the tensors.
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            return _call(twin, *args, **kwargs)
    except (RuntimeError, FileNotFoundError, subprocess.CalledProcessError) as error:
        if isinstance(error, RuntimeError) and "C compiler" not in str(error):
            raise
        _unusable.add("triton")
        advice = "for its speed, install a C compiler and Python's headers"
        warnings.warn(f"Triton cannot build kernels, so plain torch runs; {advice} ({error})", stacklevel=1)
        return NotImplemented


def kernel(
    cpu: str | None = None, cuda: str | None = None, least: int = 0
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Give a definition fused twins, each named by its module in the `kernels` folder beside it.

    The `.device` of the first argument decides which runs. A twin has the definition's name and
    signature, and returns `NotImplemented` at a shape that it does not cover. The definition runs in exact
    float32, and stays within reach as `__wrapped__`. It also takes CPU tensors of fewer than `least` values,
    for kernels whose small jobs are over sooner than numba is imported.
    """

    def decorate(definition: Callable[P, R]) -> Callable[P, R]:
        package = definition.__module__.rpartition(".")[0]
        twins: dict[str | None, str] = {
            compiler: f"{package}.kernels.{module}:{definition.__name__}"
            for compiler, module in (("numba", cpu), ("triton", cuda))
            if module
        }

        @functools.wraps(definition)
        def dispatch(*args: Any, **kwargs: Any) -> R:
            device = args[0].device
            compiler = compiler_for(device)
            if (twin := twins.get(compiler)) and not (
                least and compiler == "numba" and args[0].numel() < least
            ):
                result = (_launch if compiler == "triton" else _call)(twin, *args, **kwargs)
                if result is not NotImplemented:
                    return result
            with exact_float32(device):
                return definition(*args, **kwargs)

        return dispatch

    return decorate


def operator(shapes: Callable[..., Any]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Register a function as `torch.ops.pcanet_torch.<name>`, so that compile and export keep it whole.

    `shapes` takes the same arguments and returns empty outputs. The schema comes from the annotations.
    No gradient passes: detach the inputs. The ONNX exporter is shown the plain definition instead.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        name = function.__name__
        definition = getattr(function, "__wrapped__", function)
        # torch.library.custom_op would do the same, but its first call costs a second.
        _library.define(name + torch.library.infer_schema(definition, mutates_args=()))
        _library.impl(name, function, "CompositeExplicitAutograd")
        torch.library.register_fake(f"pcanet_torch::{name}", shapes, lib=_library)
        registered = getattr(torch.ops.pcanet_torch, name).default

        @functools.wraps(definition)
        def call(*args: Any, **kwargs: Any) -> R:
            exporting = torch.compiler.is_exporting() and torch.onnx.is_in_onnx_export()
            return (definition if exporting else registered)(*args, **kwargs)

        return call

    return decorate
