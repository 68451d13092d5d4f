"""Compile Triton launches with no GPU. The interpreter accepts code that the compiler does not."""

import pickle
import sys
from importlib import import_module

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

CAPABILITIES = 75, 80, 90  # T4, A100, H100


def compile_launch(kernel, args, kwargs, capability=90):
    """Return the compiled form of `kernel[grid](*args, **kwargs)`; its `.asm` has the PTX."""
    defaults = {p.name: p.default for p in kernel.params if p.has_default}
    values = defaults | dict(zip(kernel.arg_names, args, strict=False)) | kwargs
    options = {name: values.pop(name) for name in kwargs if name not in kernel.arg_names}
    signature = {
        p.name: "constexpr" if p.is_constexpr else p.annotation_type or mangle_type(values[p.name])
        for p in kernel.params
    }
    constants = {name: values[name] for name, kind in signature.items() if kind == "constexpr"}
    source = ASTSource(kernel, signature, constants)
    return triton.compile(source, target=GPUTarget("cuda", capability, 32), options=options)


if __name__ == "__main__":
    for (module, name), (args, kwargs) in pickle.load(sys.stdin.buffer).items():
        for capability in CAPABILITIES:
            print(f"{name} for sm_{capability}", file=sys.stderr)
            assert compile_launch(getattr(import_module(module), name), args, kwargs, capability).asm["cubin"]
