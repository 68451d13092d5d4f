"""A stand-in for a GPU whose tensors have values, for code that fake tensors cannot run."""

import traceback

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

DEVICE, HOST = torch.device("xpu", 0), torch.device("cpu")


def _is_there(tensor):
    return vars(tensor).get("on_device", False)


class MockDevice(TorchFunctionMode):
    """Runs `DEVICE` on the CPU, refuses to mix its tensors with the host's, and notes what goes back.

    Attributes:
        trips: For each tensor that was read by the host, its number of values and the function that asked.
    """

    def __init__(self):
        super().__init__()
        self.trips = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        tensors = [value for value in tree_leaves((args, kwargs)) if isinstance(value, Tensor)]
        there = any(map(_is_there, tensors))
        if name == "__get__" and there and function.__self__.__name__ in ("device", "is_cpu"):
            return DEVICE if function.__self__.__name__ == "device" else False
        if name == "_parse_to":
            return function(*args, **kwargs)
        if name in ("numpy", "__array__") and there and not kwargs.get("force"):
            raise TypeError("NumPy cannot read a tensor on the device")

        target = HOST if name in ("cpu", "tolist", "numpy") else kwargs.pop("device", None)
        if name == "to" and len(args) > 1 and isinstance(args[1], Tensor):
            target = DEVICE if _is_there(args[1]) else HOST
        elif name == "to" and len(args) > 1 and not isinstance(args[1], torch.dtype):
            target, args = args[1], (args[0], HOST, *args[2:])
        elif name == "copy_":
            target = DEVICE if _is_there(args[0]) else HOST
        elif there:
            indexed = name in ("__getitem__", "__setitem__") and _is_there(args[0])
            free = tree_leaves(args[1]) if indexed else []  # indices may come from the host
            if any(t.ndim and not _is_there(t) and all(t is not f for f in free) for t in tensors):
                raise RuntimeError(f"{name} was given tensors of two devices")

        ends_there = there if target is None else torch.device(target) != HOST
        source = args[1] if name == "copy_" else args[0] if args else None
        moves = isinstance(source, Tensor) and _is_there(source) != ends_there
        if moves and not ends_there and not name.startswith("new_") and not name.endswith("_like"):
            self.trips.append((source.numel(), traceback.extract_stack(limit=2)[0].name))
        result = function(*args, **kwargs)
        if moves and result is source:
            result = result.clone()
        if name != "tolist":
            for value in tree_leaves(result):
                if isinstance(value, Tensor):
                    value.on_device = ends_there
        return result
