"""Sparse features against the same values in a dense matrix."""

import numpy as np
import pytest
import torch
from scipy import sparse

from pcanet_torch import LinearSVM, PCANet, use_backend
from pcanet_torch.svm import dual, feature_matrix, solver
from pcanet_torch.svm.feature_matrix import FeatureMatrix
from pcanet_torch.svm.gram import gram_matrix
from pcanet_torch.svm.objective import Problems
from pcanet_torch.svm.products import products, row_sums
from pcanet_torch.svm.sparse import SparseRows, compressed

CPU = torch.device("cpu")


def counts(rows, columns, largest=9):
    random = np.random.default_rng(0)
    labels = np.arange(rows) % 3
    present = random.random((rows, columns)) < 0.2 * random.random((3, columns))[labels]
    values = (present * random.integers(1, largest + 1, (rows, columns))).astype(np.uint8)
    values[5] = 0
    return values, labels


@pytest.mark.filterwarnings("ignore:Sparse CSR tensor support")
@pytest.mark.parametrize("shape", [(60, 200), (200, 40)], ids=str)
@pytest.mark.parametrize(
    "form",
    [sparse.csr_array, sparse.coo_matrix, lambda values: torch.from_numpy(values).to_sparse()],
    ids=["csr", "coo", "torch"],
)
@pytest.mark.parametrize("scale", [1, 0.3, 1e5])
def test_sparse_features_give_the_model_of_dense_ones(device, shape, form, scale):
    values, labels = counts(*shape)
    values = values * float(scale)
    dense, found = (LinearSVM(0.1 / scale**2, tol=1e-9).to(device) for _ in range(2))
    expected = dense.fit(values, labels)(values)
    torch.testing.assert_close(found.fit(form(values), labels)(form(values)), expected, atol=1e-3, rtol=0)


def test_repeated_and_unsorted_entries_are_added_up_in_a_copy():
    matrix = sparse.csr_array(([1.0, 2, 3], [2, 0, 2], [0, 3]), (1, 3))
    assert SparseRows(matrix)[:, :].tolist() == [[2, 0, 4]]
    assert matrix.indices.tolist() == [2, 0, 2] and matrix.dtype == float


def test_bad_sparse_features_name_their_cause():
    with pytest.raises(ValueError, match="NaN or infinite values in column 1"):
        LinearSVM().fit(sparse.csr_array([[1, 0, 0], [0, np.nan, 0]]), [0, 1])
    with pytest.raises(TypeError, match="real numbers"):
        LinearSVM().fit(1j * sparse.eye_array(2), [0, 1])
    with pytest.raises(ValueError, match="indices must be <"):
        LinearSVM().fit(sparse.csr_array(([1, 1], [0, 7], [0, 1, 2]), (2, 3)), [0, 1])


@pytest.mark.cpu_kernels
@pytest.mark.parametrize(
    ("compress", "largest", "dtype"),
    [(True, 25, torch.int32), (True, 255, torch.float64), (False, 255, torch.float64)],
)
def test_a_gram_matrix_is_exact_and_can_be_extended(monkeypatch, compress, largest, dtype):
    monkeypatch.setattr("pcanet_torch.svm.gram._GROUP", 128)
    values = torch.from_numpy(counts(400, 4500, largest)[0])
    values[7] = 0
    values[7, [0, 2048, -1]] = 255
    matrix = FeatureMatrix(SparseRows(compressed(values)) if compress else values, CPU, True)
    rows, staying = torch.arange(150), torch.arange(3, 150, 2)
    earlier = gram_matrix(matrix, rows, None, torch.uint8)
    more = torch.cat([staying, torch.arange(399, 150, -1)])
    for gram, some in (earlier, rows), (gram_matrix(matrix, more, (earlier, staying), torch.uint8), more):
        assert gram.dtype == dtype
        assert torch.equal(gram.double(), values[some].double() @ values[some].double().T + 1)


@pytest.mark.cpu_kernels
@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_sparse_products_match_float64(backend):
    values, generator = torch.from_numpy(counts(40, 9001, 255)[0]), torch.Generator().manual_seed(0)
    weights, factors = (torch.randn(19, size, generator=generator) for size in (9001, 40))
    order = torch.randperm(40, generator=generator)
    with use_backend(backend):
        rows = SparseRows(compressed(values))
        found = products(rows, weights, torch.float64), row_sums(rows, factors, order).double()
    assert torch.equal(rows[:, :], values)
    expected = values.double() @ weights.double().T, factors.double() @ values[order].double()
    torch.testing.assert_close(found, expected, rtol=0, atol=2e-6 * expected[0].abs().max())


@pytest.mark.cpu_kernels
def test_many_dense_rows_of_sparse_counts_are_compressed(monkeypatch):
    values, labels = counts(600, 700)
    expected = LinearSVM(tol=1e-9).fit(values, labels).coef_
    calls = []
    monkeypatch.setattr(feature_matrix, "_WORTH_COMPRESSING", 0)
    monkeypatch.setattr(feature_matrix, "compressed", lambda given: calls.append(1) or compressed(given))
    monkeypatch.setattr(dual, "first_working_size", lambda rows, problems: 60)
    svm = LinearSVM(tol=1e-9).fit(values, labels)
    assert calls and svm.converged_
    torch.testing.assert_close(svm.coef_, expected, atol=1e-5, rtol=0)


@pytest.mark.cpu_kernels
@pytest.mark.parametrize(("most_rows", "intercept"), [(1000, False), (120, True)])
def test_classes_with_few_support_vectors_in_common_are_solved_apart(monkeypatch, most_rows, intercept):
    values, labels = counts(300, 900)[0], np.arange(300) % 3
    values[np.arange(300), labels] = 40
    options = {"C": 0.01, "fit_intercept": intercept, "tol": 1e-9}
    rows = {"labels": labels, "sample_weight": 1 + np.arange(300) % 2, "folds": np.arange(300) % 5 // 4 - 1}
    expected = LinearSVM(**options).fit(values, **rows)
    monkeypatch.setattr(dual, "first_working_size", lambda rows, problems: 100)
    monkeypatch.setattr(dual, "_GROWTH_APART", 40)
    monkeypatch.setattr(dual._WorkingSet, "gains_apart", lambda self: True)
    for module in dual, solver:
        monkeypatch.setattr(module, "MOST_ROWS", most_rows)
    found = LinearSVM(**options).fit(sparse.csr_array(values), **rows)
    assert found.converged_
    torch.testing.assert_close(found(values), expected(values), atol=1e-3, rtol=0)
    torch.testing.assert_close(found.held_out_, expected.held_out_, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("dtype", "shared", "gains"), [(torch.int32, 0, True), (torch.int32, 9, False), (torch.float64, 0, False)]
)
def test_classes_part_only_where_that_saves_products(dtype, shared, gains):
    matrix = FeatureMatrix(torch.zeros(20, 30, dtype=torch.uint8), CPU, False)
    working = dual._WorkingSet(matrix, Problems(torch.ones(10, 20), 10, 1, 1e-6, 9), torch.uint8, 10)
    working.coefficients = torch.eye(10).index_fill(1, torch.arange(shared), 1)
    working.gram = torch.eye(10, dtype=dtype)
    assert working.gains_apart() == gains


def test_pcanet_gives_sparse_counts(device, monkeypatch):
    monkeypatch.setattr("pcanet_torch.pcanet.network.piece_bytes", lambda device: 1)
    images = torch.rand(7, 1, 12, 12, generator=torch.Generator().manual_seed(0))
    net = PCANet(1, (2, 6), 3, 4).to(device).fit(images)
    found, labels = net.counts(list(zip(images, "abcdefg", strict=True)), sparse=True, return_labels=True)
    assert found.dtype == np.uint8 and list(labels) == list("abcdefg")
    np.testing.assert_array_equal(found.toarray(), net.counts(images).cpu())
    assert net.counts(images[0], sparse=True).shape == (1, found.shape[1])
    with pytest.raises(ValueError, match="either"):
        net.counts(images, sparse=True, out=found.toarray())
