"""Full float32 precision for our own arithmetic, whatever the user's autocast and TF32 settings are."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .private import cpu_rounds_products

_PRODUCTS = {"addmm", "baddbmm", "bmm", "cdist", "einsum", "linear", "matmul", "mm", "tensordot"}
_CONVOLUTIONS = {"conv1d", "conv2d"}
_suspended = ContextVar("suspended", default=False)


@contextmanager
def exact_float32(device: torch.device) -> Iterator[None]:
    """Keep this thread's float32 products and convolutions on `device` from being rounded to fewer bits.

    The flags that allow TF32 and bfloat16 belong to the whole process, so they are only read. An
    operation that they would affect runs in float64 instead.
    """
    with ExitStack() as stack:
        if torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        if not torch.compiler.is_compiling() and (names := _rounded_operations(device)):
            stack.enter_context(_InFloat64(names))
        yield


@contextmanager
def users_precision() -> Iterator[None]:
    """Inside `exact_float32`, leave a pretrained network's products as the user's flags have them."""
    if torch.compiler.is_compiling():  # where `exact_float32` widens nothing
        yield
        return
    token = _suspended.set(True)
    try:
        yield
    finally:
        _suspended.reset(token)


def _rounded_operations(device: torch.device) -> set[str]:
    """Return the names of the torch functions that may round float32 on `device` under the present flags."""
    backends: Any = torch.backends
    if device.type == "cuda":
        flags = backends.cuda.matmul, backends.cudnn.conv
    elif device.type == "cpu" and cpu_rounds_products():
        flags = backends.mkldnn.matmul, backends.mkldnn.conv
    else:
        return set()
    products, convolutions = (flag.fp32_precision in ("tf32", "bf16") for flag in flags)
    return (_PRODUCTS if products else set()) | (_CONVOLUTIONS if convolutions else set())


class _InFloat64(TorchFunctionMode):
    """Runs the named functions in float64 where they are given float32, and rounds their results back."""

    def __init__(self, names: set[str]) -> None:
        super().__init__()
        self.names = names

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if name.strip("_") not in self.names or _suspended.get() or not any(map(_is_float32, args)):
            return function(*args, **kwargs)
        in_place = name.endswith("_") and not name.startswith("_")
        out = args[0] if in_place else kwargs.pop("out", None)
        result = function(*map(_widened, args), **{key: _widened(value) for key, value in kwargs.items()})
        return result.float() if out is None else out.copy_(result)


def _is_float32(value: object) -> bool:
    return isinstance(value, Tensor) and value.dtype == torch.float32


def _widened(value: Any) -> Any:
    return value.double() if _is_float32(value) else value
