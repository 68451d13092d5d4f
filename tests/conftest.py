"""Fixtures that run a test on every back end and device that this machine has."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

# The workers share their cores. torch reads this when it is imported.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

import pytest
import torch
from hypothesis import HealthCheck, settings

from pcanet_torch import use_backend
from pcanet_torch._io.files import cache_home

CUDA = torch.cuda.is_available()
if not CUDA:
    os.environ["TRITON_INTERPRET"] = "1"  # read when a kernel is defined, so it comes before any import
# Some tests move the cache folder, and the kernels should not be compiled again for them.
os.environ.setdefault("NUMBA_CACHE_DIR", str(cache_home()))

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not CUDA:
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data: $PCANET_DATA, or ../shared/data."""
    folder = Path(os.environ.get("PCANET_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"needs the real data in {folder}")
    return folder


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return torch.device(request.param)


@pytest.fixture(
    params=[
        "torch",
        pytest.param("numba", marks=pytest.mark.cpu_kernels),
        "triton",
        pytest.param("torch-cuda", marks=pytest.mark.cuda),
    ]
)
def backend(request):
    """Run the test under one back end, and give it the device to put its tensors on.

    Without a GPU, Triton runs in its interpreter on CPU tensors, so keep the inputs small.
    """
    name = request.param.removesuffix("-cuda")
    if name == "triton":
        request.getfixturevalue("triton_kernels")
    with use_backend("auto" if name == "numba" else name):
        yield torch.device("cuda" if CUDA and request.param in ("triton", "torch-cuda") else "cpu")


@pytest.fixture(scope="session")
def triton_kernels():
    """Note each kernel that the interpreter runs, and at the end compile it for three generations of card."""
    pytest.importorskip("triton")
    if CUDA:
        yield
        return
    from triton.runtime.interpreter import InterpretedFunction

    launches = {}
    interpret = InterpretedFunction.run

    def describe(value):
        return torch.empty(0, dtype=value.dtype) if isinstance(value, torch.Tensor) else value

    def run(self, *args, grid, warmup, **kwargs):
        launch = [describe(value) for value in args], {name: describe(v) for name, v in kwargs.items()}
        launches.setdefault((self.fn.__module__, self.fn.__name__), launch)
        return interpret(self, *args, grid=grid, warmup=warmup, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(InterpretedFunction, "run", run)
        yield
    compiled = subprocess.run(
        [sys.executable, "-m", "tests.compile_triton"],
        input=pickle.dumps(launches),
        env=os.environ | {"TRITON_INTERPRET": "0"},
        cwd=ROOT,
        capture_output=True,
    )
    assert compiled.returncode == 0, compiled.stderr.decode()
