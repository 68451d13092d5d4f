"""Writing a module as one ONNX file, which is kept only if onnxruntime gives the model's own answers."""

import io
import json
import logging
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import __version__
from .._core.lazy import import_extra
from .files import PathLike, atomic_write, check_output

if TYPE_CHECKING:
    from torch import Tensor, nn

PHOTO_AXES = {0: "height", 1: "width"}  # of one raw (H, W, 3) photo
_PACKAGES = "onnx", "onnxscript", "onnxruntime"
_OPSET = 18  # the first whose Resize antialiases
_MOST_BYTES = 2**31 - 2**26  # of weights: a protobuf message ends at 2 GB
_MARK = rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42]"  # the IR version, and the tag of a later field


def check_onnx_output(path: PathLike) -> None:
    """Raise now if `path` cannot be written or is another kind of file, or if a package is missing."""
    check_output(path, "an ONNX file", _MARK)
    for name in _PACKAGES:
        import_extra(name, "export", "an export", _PACKAGES)


def write_onnx(
    module: "nn.Module",
    path: PathLike,
    *,
    input_name: str,
    axes: Mapping[int, str],
    checks: Sequence[tuple["Tensor", "Tensor"]],
    tolerance: float,
    metadata: Mapping[str, Any],
    relative: bool = False,
) -> float:
    """Export a module on the CPU from one tensor to `scores`, check it, and only then write it to `path`.

    Args:
        module: What is traced. It is put in evaluation mode.
        path: The file to write.
        input_name: What the file calls its input.
        axes: The names of the input's axes that may have any length.
        checks: Inputs, each with the scores that the model gives it. The first input is traced, so its
            free axes must be longer than 1 and differ from each other.
        tolerance: The largest difference in a score that passes.
        metadata: Entries of the file's metadata, each written as JSON.
        relative: Measure each difference as a share of that input's best score.

    Returns:
        The largest difference that was found.

    Raises:
        ValueError: If the module cannot be exported, or the file fails the check. Nothing is written.
    """
    check_onnx_output(path)
    content = _exported(module, checks[0][0], input_name, axes, metadata)
    difference = _largest_difference(content, input_name, checks, relative)
    if not difference <= tolerance:
        raise ValueError(
            f"in onnxruntime the exported scores differ from the model's by {difference:.2g}, "
            f"where {tolerance:g} is allowed, so {path} was not written"
        )
    with atomic_write(path) as temporary:
        temporary.write_bytes(content)
    return difference


def _exported(
    module: "nn.Module", example: "Tensor", name: str, axes: Mapping[int, str], metadata: Mapping[str, Any]
) -> bytes:
    """Return the file's bytes."""
    import torch

    try:
        with _quietly(), torch.no_grad():
            program: Any = torch.onnx.export(
                module.eval(),
                (example,),
                input_names=[name],
                output_names=["scores"],
                dynamic_shapes=(dict(axes),),
                opset_version=_OPSET,
                optimize=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise ValueError(f"this model cannot be exported: {_first_cause(error)}") from error
    model = program.model
    if sum(value.const_value.nbytes for value in model.graph.initializers.values()) > _MOST_BYTES:
        raise ValueError("this model cannot be exported: its weights exceed the 2 GB that an ONNX file holds")
    _tidy(model)
    model.producer_name, model.producer_version = "pcanet-torch", __version__
    model.metadata_props.update({key: json.dumps(value) for key, value in metadata.items()})
    return program.model_proto.SerializeToString()


def _tidy(model: Any) -> None:
    """Fold constants, and drop repeats and the exporter's notes, whose stack traces hold local paths.

    The exporter's own optimiser also matches patterns, which doubles a plant model's export time.
    """
    from onnx_ir.passes import common
    from onnxscript.optimizer import fold_constants

    with _quietly():
        for step in (
            common.InlinePass(),
            fold_constants,
            common.RemoveUnusedNodesPass(),
            common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
            common.DeduplicateInitializersPass(),
            common.CommonSubexpressionEliminationPass(),
            common.RemoveUnusedNodesPass(),
            common.NameFixPass(),
            common.ClearMetadataAndDocStringPass(),
        ):
            step(model)
    for value in *model.graph.inputs, *model.graph.outputs, *model.graph.initializers.values():
        value.metadata_props.clear()


def _largest_difference(
    content: bytes, name: str, checks: Iterable[tuple["Tensor", "Tensor"]], relative: bool
) -> float:
    """Return how far onnxruntime's scores lie from those expected: NaN for a NaN, inf for another shape."""
    import onnxruntime
    import torch

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    differences = []
    try:
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        for given, expected in checks:
            [scores] = session.run(["scores"], {name: given.numpy(force=True)})
            alike = scores.shape == expected.shape
            gap = np.abs(scores - expected.numpy(force=True)).max() if alike else np.inf
            differences.append(gap / expected.max().item() if relative else gap)
    except MemoryError:
        raise
    except Exception as error:  # onnxruntime's errors have no base class of their own
        raise ValueError(f"onnxruntime cannot run the exported model: {_first_cause(error)}") from error
    return float(np.max(differences))


@contextmanager
def _quietly() -> Iterator[None]:
    """Hold back the exporter's warnings, logs and printed graphs, none of which a user can act on."""
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(redirect_stderr(io.StringIO()))
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.ERROR)
        yield


def _first_cause(error: BaseException) -> str:
    """Return the first line of the error that started a chain."""
    while error.__cause__:
        error = error.__cause__
    return str(error).strip().partition("\n")[0] or type(error).__name__
