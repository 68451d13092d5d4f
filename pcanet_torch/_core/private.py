"""Every private name of torch and OpenMP that the packages use, each with a public fallback.

numba's are the option `_nrt` in jit.py and the extension API in simd.py.
"""

import ctypes
import functools
from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

_WORTH_ONEDNN = 1 << 21  # multiply-adds; it builds a routine for each new shape


def _find(module: str, *names: str) -> Any:
    """Return `module.name.name...`, or None if this release of torch has no such thing."""
    try:
        return functools.reduce(getattr, names, import_module(module))
    except (ImportError, AttributeError):
        return None


_int_mm = _find("torch", "_int_mm")
_has_vnni = _find("torch.cpu", "_is_vnni_supported")
_has_bfloat16 = _find("torch.cpu", "_is_avx512_bf16_supported") or bool
_onednn_linear = _find("torch", "ops", "mkldnn", "_linear_pointwise")
_onednn_has_bfloat16 = _find("torch", "ops", "mkldnn", "_is_mkldnn_bf16_supported")
_in_dispatch_mode = _find("torch.utils._python_dispatch", "is_in_torch_dispatch_mode") or bool
_in_functorch = _find("torch", "_C", "_are_functorch_transforms_active") or bool


def openmp_function(name: str) -> Callable[..., Any] | None:
    """Return a function of the OpenMP runtime that torch is linked to, or None if it has none."""
    return getattr(ctypes.CDLL(torch._C.__file__), name, None)


def is_traced(tensor: Tensor | None = None) -> bool:
    """Return whether a compiler, a tracer, a dispatch mode or `vmap` follows operations, or `tensor`."""
    return (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or (tensor is not None and type(tensor) is not Tensor)
        or _in_dispatch_mode()
        or _in_functorch()
    )


@functools.cache
def multiplies_bytes(device: torch.device) -> bool:
    """Return whether `int8_product` is fast and exact on `device`. A CPU needs VNNI for that."""
    if _int_mm is None:
        return False
    if device.type == "cuda":
        return torch.version.hip is None and torch.cuda.get_device_capability(device) >= (8, 0)
    if device.type != "cpu" or not (torch.backends.mkldnn.is_available() and _has_vnni and _has_vnni()):
        return False
    largest = torch.full((32, 1024), 127, dtype=torch.int8, device=device)
    return bool((_int_mm(largest, largest.T) == 1024 * 127**2).all())  # oneDNN can be told to skip VNNI


@functools.cache
def multiplies_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has instructions for bfloat16 products. Emulated ones lose to float32."""
    if device.type == "cuda":
        return torch.version.hip is not None or torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.backends.mkldnn.is_available() and _has_bfloat16()


@functools.cache
def cpu_rounds_products() -> bool:
    """Return whether the processor can multiply in fewer bits than float32 where torch's flags allow it."""
    return _onednn_has_bfloat16 is None or _onednn_has_bfloat16()


def int8_product(left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
    """Return `left @ right.T` as int32, for int8 matrices on a device that `multiplies_bytes`."""
    if left.shape[1] == 1:  # `right.T` is then a row of the strides that `_int_mm` fails on
        return torch.mul(left.int(), right.T.int(), out=out)
    return _int_mm(_row_major(left), _row_major(right).T, out=out)


def _row_major(matrix: Tensor) -> Tensor:
    """Return `matrix` with strides (columns, 1). With a row of other strides `_int_mm` writes nothing."""
    return matrix.contiguous().as_strided(matrix.shape, (matrix.shape[1], 1))


def product(left: Tensor, right: Tensor) -> Tensor:
    """Return `left @ right.T`. In float32 on a CPU oneDNN takes it, at up to twice the speed of MKL.

    The public way to oneDNN, `to_mkldnn`, copies both the input and the output.
    """
    large = left.numel() * right.shape[0] >= _WORTH_ONEDNN and left.dtype == torch.float32
    onednn = left.is_cpu and _onednn_linear and torch.backends.mkldnn.enabled
    flags: Any = torch.backends.mkldnn
    if large and onednn and (flags.matmul.fp32_precision in ("none", "ieee") or not cpu_rounds_products()):
        return _onednn_linear(left.contiguous(), right.contiguous(), None, "none", [], "")
    out = left.new_empty(left.shape[0], right.shape[0])  # autocast leaves calls with `out` alone
    return torch.mm(left, right.T, out=out)
