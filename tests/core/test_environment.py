"""The library beside other code and on other machines: flags, forks, caches, targets and compilers."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import pcanet_torch
from pcanet_torch import PCANet, use_backend
from pcanet_torch._core import backend
from pcanet_torch._core.precision import exact_float32

PACKAGE = Path(pcanet_torch.__file__).parent


def python(script, *arguments, folder=PACKAGE.parent, **environment):
    """Run a script, or with "-m" a module, in a new interpreter. None removes a variable."""
    variables = os.environ | {"PYTHONPATH": str(folder)} | environment
    return subprocess.run(
        [sys.executable, *["-c"] * (script != "-m"), script, *arguments],
        env={name: str(value) for name, value in variables.items() if value is not None},
        cwd=folder,
        capture_output=True,
        timeout=600,
    )


def output(*arguments, **options):
    done = python(*arguments, **options)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().strip()


def test_precision_flags_are_left_alone_during_a_fit_and_after_it():
    script = """
import torch
from pcanet_torch import LinearSVM, PCANet
from torch.utils.data import DataLoader

def batch(images):
    assert torch.backends.cudnn.allow_tf32
    with torch.backends.cudnn.flags(enabled=True):
        return torch.stack(images)

LinearSVM().fit(torch.eye(4), [0, 1, 0, 1])
torch.backends.fp32_precision = "ieee"
print(torch.backends.cudnn.conv.fp32_precision)
torch.backends.fp32_precision = "none"
PCANet(1, (2, 2), 3, 4).fit(DataLoader(list(torch.rand(4, 1, 8, 8)), 2, collate_fn=batch))
"""
    assert output(script) == "ieee"


def test_products_stay_exact_under_flags_that_stay_as_they_are(device, monkeypatch):
    monkeypatch.setattr("pcanet_torch._core.precision.cpu_rounds_products", lambda: True)
    left, right = torch.rand(2, 40, 40, generator=torch.Generator().manual_seed(0)).to(device)
    expected = (left.double() @ right.double()).float()
    torch.set_float32_matmul_precision("medium")
    try:
        with exact_float32(device):
            assert torch.backends.mkldnn.matmul.fp32_precision == "bf16"
            assert torch.backends.cuda.matmul.allow_tf32
            out, added = torch.empty_like(left), torch.zeros_like(left)
            torch.mm(left, right, out=out)
            added.addmm_(left, right)
            found = [left @ right, torch.einsum("ij,jk", left, right), out, added]
    finally:
        torch.set_float32_matmul_precision("highest")
    assert all(torch.equal(product, expected) for product in found)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_process_fits_and_predicts_after_its_parent_has():
    script = """
import multiprocessing, torch
from pcanet_torch import LinearSVM

def fit():
    rows = torch.rand(2000, 100)
    LinearSVM().fit(rows, rows[:, 0] > 0.5).predict(rows)

torch.set_num_threads(2)
fit()
child = multiprocessing.get_context("fork").Process(target=fit, daemon=True)
child.start()
child.join(60)
fit()
print(child.exitcode, torch.get_num_threads())
"""
    assert output(script) == "0 2"


def test_cached_kernels_follow_their_helpers_and_lie_outside_the_package(tmp_path):
    site = tmp_path / "site"
    kernels = site / "pcanet_torch" / "extra" / "kernels"
    shutil.copytree(PACKAGE, site / "pcanet_torch", ignore=shutil.ignore_patterns("__pycache__"))
    kernels.mkdir(parents=True)
    (kernels / "loop.py").write_text(
        "from ..._core.jit import compiled\nfrom ..limits import LIMIT\n"
        "@compiled\ndef limit():\n    return LIMIT\n"
    )
    script = "from pcanet_torch.extra.kernels.loop import limit; print(limit(), len(limit.stats.cache_hits))"
    options = dict(folder=site, XDG_CACHE_HOME=tmp_path / "cache", NUMBA_CACHE_DIR=None)
    for limit, expected in ("1", "1 0"), ("1", "1 1"), ("22", "22 0"):
        (kernels.parent / "limits.py").write_text(f"LIMIT = {limit}\n")
        assert output(script, **options) == expected
    assert output(script, **options | {"XDG_CACHE_HOME": kernels / "loop.py"}) == "22 0"  # cannot be made
    assert not list(site.rglob("*.nb?"))


def test_a_generic_target_has_narrow_vectors_and_reads_every_float16():
    script = """
import numba, numpy as np
from pcanet_torch._core.simd import WIDE, load, store

@numba.njit
def widen(bits, out):
    for at in range(0, len(bits), WIDE):
        store(out, at, load(bits, at, WIDE))

bits, out = np.arange(1 << 16).astype(np.int16), np.empty(1 << 16, np.float32)
widen(bits, out)
finite = np.isfinite(bits.view(np.float16))
print(WIDE, np.array_equal(out[finite], bits.view(np.float16)[finite]))
"""
    assert output(script, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES=None) == "16 True"


def test_without_a_c_compiler_triton_gives_way_with_one_warning(monkeypatch):
    def launch(*args, **kwargs):
        raise RuntimeError("Failed to find C compiler. Please specify via CC environment variable")

    pytest.importorskip("triton")
    images = torch.rand(4, 1, 12, 12)
    with use_backend("torch"):
        expected = PCANet(1, (2, 2), 3, 4).fit(images)(images)
    monkeypatch.setattr(backend, "import_twin", lambda address: launch)
    monkeypatch.setattr(backend, "_unusable", set(), raising=False)
    with use_backend("triton"), pytest.warns(UserWarning, match="C compiler") as warned:
        assert torch.equal(PCANet(1, (2, 2), 3, 4).fit(images)(images), expected)
    assert len(warned) == 1


@pytest.mark.parametrize("package", ["pcanet_torch", "hmlc"])
def test_a_command_gives_its_version_and_a_traceback_when_asked(package):
    assert output("-m", package, "--version").endswith(f" {pcanet_torch.__version__}")
    for options in [], ["--traceback"]:
        failed = python("-m", package, *options, "train", "absent", "-o", "absent/model")
        assert failed.returncode == 1 and (b"Traceback" in failed.stderr) == bool(options)


@pytest.mark.skipif(sys.platform != "linux", reason="asks GNU's OpenMP")
def test_a_command_lets_idle_threads_sleep_and_writes_utf8():
    script = """
from pcanet_torch.cli.app import app, main

@app.command()
def say():
    import torch
    print("Quercus × rosacea, 桜")

main()
"""
    unset = dict.fromkeys(["OMP_WAIT_POLICY", "GOMP_SPINCOUNT"])
    done = python(script, "say", PYTHONIOENCODING="cp1252", OMP_DISPLAY_ENV="verbose", **unset)
    assert done.stdout.decode() == "Quercus × rosacea, 桜\n"
    assert b"GOMP_SPINCOUNT = '1000'" in done.stderr


def test_submodules_are_there_after_importing_the_package():
    script = "import hmlc, hmlc.__main__; print(hmlc.annotation.read_photos.__name__, hmlc.__version__)"
    assert output(script) == f"read_photos {pcanet_torch.__version__}"
