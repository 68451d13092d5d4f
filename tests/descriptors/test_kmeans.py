import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from hmlc import use_backend
from hmlc.descriptors import SIFT, KMeans
from hmlc.descriptors.kmeans import nearest_bytes, nearest_floats
from pcanet_torch import LinearSVM
from pcanet_torch._core import private


@settings(max_examples=6)
@given(
    st.integers(0, 140),
    st.integers(1, 300),
    st.sampled_from([1, 37, 128, 165, 384, 1024, 1100]),
    st.booleans(),
)
def test_nearest_is_exact_and_ties_go_to_the_first(backend, count, words, width, extreme):
    generator = torch.Generator().manual_seed(count)
    values = torch.randint(2 if extreme else 256, (count + words, width), generator=generator)
    points, centers = (values * (255 if extreme else 1)).split([count, words])
    expected = (points[:, None] - centers).square().sum(2).argmin(1)
    assert torch.equal(nearest_bytes(points.byte().to(backend), centers.byte().to(backend)).cpu(), expected)


@pytest.fixture
def int8_products(monkeypatch):
    """Take the int8 routes on any processor, and give the shapes of their left factors.

    Without VNNI a stand-in acts as oneDNN does: it gives no product of a matrix whose rows seem to overlap.
    """
    real, shapes = private._int_mm if private.multiplies_bytes(torch.device("cpu")) else None, []

    def multiply(left, right, out=None):
        shapes.append(left.shape)
        if real:
            return real(left, right, out=out)
        sound = left.stride(0) >= left.shape[1] and right.stride(1) >= right.shape[0]
        products = (left.double() @ right.double()).int() * sound
        return products if out is None else out.copy_(products)

    monkeypatch.setattr(private, "_int_mm", multiply)
    monkeypatch.setattr(private, "_has_vnni", lambda: True)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    private.multiplies_bytes.cache_clear()
    yield shapes
    private.multiplies_bytes.cache_clear()


@pytest.mark.parametrize("count", [1, 2, 2049])  # the last leaves a tile of one row
def test_the_strides_of_byte_points_do_not_matter(int8_products, count):
    centers = torch.randint(256, (64, 128), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    model = KMeans(64, max_iter=1).fit(centers)
    for first in 5, 41:
        expected = (first + torch.arange(count)) % 64
        columns = model.centers[expected].T.clone(memory_format=torch.contiguous_format)
        assert torch.equal(model(columns.T), expected)
    assert (count % 2048, 128) in int8_products


def test_the_strides_of_byte_features_do_not_matter_to_the_svm(int8_products):
    columns = torch.randint(256, (3000, 33), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    labels = torch.arange(33) % 3
    found, expected = (LinearSVM().fit(rows, labels)(columns.T) for rows in (columns.T, columns.T.float()))
    assert len(int8_products) > 1
    torch.testing.assert_close(found, expected, atol=0.02, rtol=0)


@pytest.mark.parametrize("shape", [(1, 40, 7), (7, 40, 1), (1, 40, 1), (5, 1, 6), (1, 1, 1)])
def test_int8_products_are_right_for_any_strides(int8_products, shape):
    (rows, depth, columns), generator = shape, torch.Generator().manual_seed(0)
    left, right = (torch.randint(-50, 50, (depth, n), generator=generator) for n in (rows, columns))
    out = torch.full((rows, columns), -1, dtype=torch.int32)
    assert torch.equal(private.int8_product(left.char().T, right.char().T, out=out), (left.T @ right).int())


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU runs the form of the kernel that suits it")
@pytest.mark.parametrize("step", ["interpret", "compile"])
def test_the_int8_form_of_the_triton_kernel(step):
    """The other tests take the float32 form, which is the one that has to compile for sm_75."""
    pytest.importorskip("triton")
    program = {
        "interpret": """
points, centers = torch.randint(256, (270, 165), generator=torch.manual_seed(0)).split([130, 140])
expected = (points[:, None] - centers).square().sum(2).argmin(1)
assert torch.equal(twin.launch(points.byte(), centers.byte(), True), expected)
""",
        "compile": """
from tests.compile_triton import compile_launch
args = [torch.empty(0, dtype=kind) for kind in (torch.int8, torch.int8, torch.int32, torch.int64)] + [128] * 3
for capability in 80, 90:
    options = {"TILE": 128, "IN_BYTES": True, "num_warps": 8}
    assert "s32.s8.s8" in compile_launch(twin._nearest, args, options, capability).asm["ptx"]
""",
    }[step]
    subprocess.run(
        [sys.executable, "-c", "import torch, hmlc.descriptors.kernels.kmeans_triton as twin" + program],
        env=os.environ | {"TRITON_INTERPRET": str(int(step == "interpret"))},
        cwd=Path(__file__).parents[2],
        check=True,
    )


@settings(max_examples=20)
@given(
    st.sampled_from([11, 65, 520]),
    st.sampled_from([3, 64, 130]),
    st.sampled_from([1, 3, 9]),
    st.sampled_from([1e-6, 1, 1e9]),
)
def test_nearest_float_centre_survives_outliers_and_any_scale(device, words, width, power, scale):
    values = torch.randn(words + 90, width, generator=torch.Generator().manual_seed(words)) ** power * scale
    points, centers = values[:100], values[90:]
    distances = torch.cdist(points.double(), centers.double())
    found = distances.gather(1, nearest_floats(points.to(device), centers.to(device)).cpu()[:, None])[:, 0]
    assert (found <= distances.amin(1) * (1 + 1e-4)).all()


def test_nearest_is_a_registered_operator(device):
    args = tuple(torch.randint(256, (2, 5, 8), dtype=torch.uint8, device=device))
    checks = "test_schema", "test_faketensor"
    results = torch.library.opcheck(torch.ops.pcanet_torch.nearest_bytes, args, test_utils=checks)
    assert set(results.values()) == {"SUCCESS"}


def test_one_seed_gives_the_same_centres_on_every_back_end(crops, backend):
    with use_backend("torch"):
        points = SIFT()(crops[:3])
        expected = KMeans(9, max_iter=3).fit(points).centers
    model = KMeans(9, max_iter=3).fit(points.to(backend))
    assert model.centers.device.type == backend.type and torch.equal(model.centers.cpu(), expected)
    assert not torch.equal(
        KMeans(9, max_iter=3, random_state=1).fit(points.to(backend)).centers.cpu(), expected
    )


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_error_is_that_of_scikit_learn(crops, dtype):
    from sklearn import cluster

    points = SIFT()(crops).to(dtype)
    model = KMeans(30).fit(points)
    ours = (points.float() - model.centers[model(points)]).square().sum()
    assert (
        ours < 1.03 * cluster.KMeans(30, init="random", n_init=1, random_state=0).fit(points.float()).inertia_
    )


def test_floats_far_from_the_origin_keep_their_clusters():
    points = 1e5 + torch.tensor([[0.0], [0.1], [5.0], [5.1]])
    words = KMeans(2).fit(points)(points)
    assert words[0] == words[1] != words[2] == words[3]


def test_empty_clusters_start_again():
    points = torch.cat([torch.zeros(40, 1), torch.arange(1.0, 21)[:, None] * 10]).byte()
    assert len(KMeans(6).fit(points).centers.unique()) == 6


def test_fewer_points_than_clusters():
    with pytest.warns(UserWarning, match="only 3 points for 8 clusters"):
        assert KMeans(8).fit(torch.eye(3)).centers.shape == (3, 3)


def test_bad_input_is_named():
    with pytest.raises(RuntimeError, match="not fitted"):
        KMeans(2)(torch.eye(3))
    with pytest.raises(ValueError, match="NaN"):
        KMeans(2).fit(torch.eye(3).log())
    with pytest.raises(ValueError, match="NaN"):
        KMeans(2).fit(torch.eye(3))(torch.eye(3) / torch.eye(3))
    with pytest.raises(ValueError, match="2 columns, but the centres 3"):
        KMeans(2).fit(torch.eye(3))(torch.eye(2))
    with pytest.raises(ValueError, match="n_clusters"):
        KMeans(0)
