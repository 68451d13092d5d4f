"""The SVM against LIBLINEAR run to a tight tolerance, by each of its routes."""

import numpy as np
import pytest
import torch
from sklearn.svm import LinearSVC

from pcanet_torch import LinearSVM, load, use_backend
from pcanet_torch._core.private import multiplies_bytes
from pcanet_torch.svm import dual, hessians, solver
from pcanet_torch.svm.feature_matrix import FeatureMatrix
from pcanet_torch.svm.gram import gram_matrix
from pcanet_torch.svm.products import all_outputs, masked_sums, products, row_sums


def counts(rows, columns, classes=3, signal=0.3):
    random = np.random.default_rng(0)
    labels = np.arange(rows) % classes
    rates = 2 * random.random(columns) + signal * random.random((classes, columns))
    return random.poisson(rates[labels]).astype(np.uint8), labels


def objectives(weights, biases, features, labels, C, row_weights=1):
    signs = np.where(labels == np.unique(labels)[-len(weights) :, None], 1, -1)
    slack = np.maximum(0, 1 - signs * (weights @ features.T.astype(float) + biases[:, None]))
    return ((weights**2).sum(1) + biases**2) / 2 + C * (row_weights * slack**2).sum(1)


def assert_as_good_as_liblinear(svm, features, labels, row_weights=1):
    peer = LinearSVC(C=svm.C, fit_intercept=svm.fit_intercept, dual=False, tol=1e-10, max_iter=10_000)
    peer.fit(features.astype(float), labels, row_weights * np.ones(len(labels)))
    count = len(peer.coef_)
    ours = [part.double().cpu().numpy()[-count:] for part in (svm.coef_, svm.bias)]
    theirs = objectives(peer.coef_, peer.intercept_ + np.zeros(count), features, labels, svm.C, row_weights)
    assert svm.converged_
    assert (objectives(*ours, features, labels, svm.C, row_weights) <= theirs * (1 + 1e-5)).all()
    np.testing.assert_allclose(ours[0], peer.coef_, atol=0.02 * np.abs(peer.coef_).max())


@pytest.mark.parametrize("shape", [(70, 301), (300, 20), (90, 91), (80, 200, 2)], ids=str)
@pytest.mark.parametrize(("scale", "intercept"), [(None, False), (1.0, True), (0.037, False)])
def test_reaches_the_optimum(device, shape, scale, intercept):
    features, labels = counts(*shape)
    features = features * np.float32(scale) if scale else features
    svm = LinearSVM(fit_intercept=intercept).fit(torch.from_numpy(features).to(device), labels)
    assert svm(features).shape == (len(labels), len(set(labels))) and svm.device.type == device.type
    assert_as_good_as_liblinear(svm, features, labels)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "route", ["working set", "outgrown working set", "searched steps", "conjugate gradients"]
)
def test_each_route_for_large_inputs_reaches_the_optimum(device, monkeypatch, route, weighted):
    if "working set" in route:
        monkeypatch.setattr(dual, "first_working_size", lambda rows, problems: 40)
        monkeypatch.setattr(dual, "piece_bytes", lambda device: 2 * 8 * 200)  # two problems at a time
    if route == "outgrown working set":
        for module in dual, solver:
            monkeypatch.setattr(module, "MOST_ROWS", 60)
    if route == "searched steps":
        monkeypatch.setattr(dual, "FULL_STEPS", 1)
    if route == "conjugate gradients":
        monkeypatch.setattr(hessians, "MOST_FACTORED_COLUMNS", 0)
    features, labels = counts(200, 30 if route == "conjugate gradients" else 400, signal=1)
    weights = np.arange(200) % 7 / 10 if weighted else None
    svm = LinearSVM(0.5).to(device).fit(features, labels, weights)
    assert_as_good_as_liblinear(svm, features, labels, weights if weighted else 1)


@pytest.mark.parametrize("shape", [(70, 301), (300, 20), (80, 200, 2), (1000, 90)], ids=str)
def test_the_third_argument_weights_the_rows(device, shape):
    features, labels = counts(*shape)
    weights = np.random.default_rng(1).integers(0, 5, len(labels)) ** 2
    svm = LinearSVM(0.01).to(device).fit(features, labels, weights)
    assert_as_good_as_liblinear(svm, features, labels, weights)


@pytest.mark.parametrize("route", ["alone", "then factoring", "failing", "in groups"])
def test_conjugate_gradients_reach_the_optimum(device, monkeypatch, route):
    monkeypatch.setattr(hessians, "_SMALL", 0)
    if route == "then factoring":
        monkeypatch.setattr(hessians, "MOST_ITERATIVE_STEPS", 2)
    if route == "failing":
        monkeypatch.setattr(hessians, "conjugate_gradients", lambda *given: (given[2] * np.nan, False))
    if route == "in groups":
        monkeypatch.setattr(hessians, "MOST_ITERATIVE_STEPS", 1)
        monkeypatch.setattr(hessians, "spare_bytes", lambda device: 2 * 8 * 21**2)
    features, labels = counts(300, 20, signal=1)
    features[:, 3] = 0
    svm = LinearSVM(0.5, fit_intercept=True).to(device).fit(features, labels)
    assert_as_good_as_liblinear(svm, features, labels)


@pytest.mark.parametrize(("signal", "separable"), [(5, True), (0, False)])
def test_many_small_classes_need_the_primal_solver_only_if_they_overlap(monkeypatch, signal, separable):
    calls, primal = [], solver.solve_primal
    monkeypatch.setattr(solver, "solve_primal", lambda *given: calls.append(1) or primal(*given))
    features, labels = counts(600 if separable else 790, 300 if separable else 80, 8, signal)
    assert_as_good_as_liblinear(LinearSVM().fit(features, labels), features, labels)
    assert bool(calls) != separable


def test_a_preconditioner_that_cannot_be_factored_does_not_end_the_fit(monkeypatch):
    monkeypatch.setattr(hessians, "_SMALL", 0)
    monkeypatch.setattr(hessians, "_INSIDE", 1 / 600)
    monkeypatch.setattr(hessians.NewtonSystems, "_moments", torch.eye(5) / -1.0001)  # a pivot of zero
    features, labels = counts(300, 4, signal=1)
    assert_as_good_as_liblinear(LinearSVM().fit(features, labels), features, labels)


@pytest.mark.parametrize("scale", [25, 25.3])
def test_one_row_under_two_labels_leaves_the_others_right(device, scale):
    features, labels = counts(60, 5000)
    features = np.minimum(features, 10) * np.float32(scale)
    features[1] = features[0]
    svm = LinearSVM().to(device).fit(features, labels)
    margins = svm(features).cpu().numpy() * np.where(labels[:, None] == range(3), 1, -1)
    assert svm.converged_ and margins[2:].min() > 0.999
    np.testing.assert_allclose(margins[:2, :2], 0, atol=1e-3)


def test_large_features_far_from_the_origin_converge(device):
    features, labels = counts(150, 100, signal=10)
    assert LinearSVM().to(device).fit(1e4 * features + 1e6, labels).n_iter_ < 100


def test_threads_factor_under_inference_mode():
    features, labels = counts(400, 300, signal=1)
    with torch.inference_mode():
        assert LinearSVM().fit(features, labels).converged_


@pytest.mark.parametrize("int8", [True, False])
def test_byte_products_are_exact_past_int32(device, monkeypatch, int8):
    monkeypatch.setattr("pcanet_torch.svm.gram.multiplies_bytes", lambda device: int8)
    if not multiplies_bytes(device):  # its product of int8 may saturate
        monkeypatch.setattr(
            "pcanet_torch.svm.gram.int8_product", lambda left, right: left.int() @ right.int().T
        )
    values = torch.randint(
        0, 256, (37, 140_001), generator=torch.Generator().manual_seed(0), dtype=torch.uint8
    )
    values[0], values[1] = 0, 255
    values[:, :9000] //= 8  # small enough for float32
    gram = gram_matrix(
        FeatureMatrix(values.to(device), device, False), torch.arange(37).to(device), None, torch.uint8
    )
    assert torch.equal(gram.cpu(), values.double() @ values.double().T)


@pytest.mark.parametrize("shape", [(60, 200), (120, 10), (60, 200, 2)], ids=str)
def test_held_out_values_come_from_fits_without_the_fold(device, shape):
    features, labels = counts(*shape)
    folds = np.arange(len(labels)) // 7 % 4 - 1
    svm = LinearSVM(tol=1e-10).to(device).fit(features, labels, folds=folds)
    assert torch.equal(
        svm.held_out_, LinearSVM(tol=1e-10).to(device).cross_fit(features, labels, folds=folds)
    )
    for fold in -1, 0, 2:
        training = (folds != fold) | (folds < 0)
        expected = LinearSVM(tol=1e-10).fit(features[training], labels[training])(features[folds == fold])
        torch.testing.assert_close(svm.held_out_.cpu()[folds == fold], expected, atol=1e-4, rtol=0)


def test_compact_weights_keep_the_ranking(tmp_path):
    features, labels = counts(120, 4000, 8, signal=1)
    names = np.array(list("abcdefgh"))[labels]
    full = LinearSVM().fit(features[:80], names[:80])
    LinearSVM(compact=True).fit(features[:80], names[:80]).save(tmp_path / "svm")
    compact = load(tmp_path / "svm")
    assert compact.weight.nbytes == full.weight.nbytes // 2
    assert torch.equal(compact(features[80:]).argsort(1), full(features[80:]).argsort(1))
    assert list(compact.predict(features[80:])) == list(names[80:])


@pytest.mark.parametrize("shape", [(200, 400), (300, 20)], ids=str)
def test_says_when_it_did_not_converge(shape):
    with pytest.warns(RuntimeWarning, match="did not converge"):
        svm = LinearSVM(max_iter=1).fit(*counts(*shape, signal=2))
    assert not svm.converged_ and svm.gap_ > svm.tol


@pytest.mark.parametrize(
    ("features", "labels", "cause"),
    [
        ([[1.0, np.nan], [0, 1]], [0, 1], "NaN"),
        ([[1.0], [0]], [0, 1, 1], "one value for each of the 2 rows"),
        ([[1.0], [0]], ["a", "a"], "two classes"),
        ([[1.0], [0]], ["a", None], "none missing"),
        ([[1.0], [0]], ["a", np.nan], "none missing"),
        ([1.0, 0], [0, 1], r"\(N, D\)"),
    ],
)
def test_bad_input_names_its_cause(features, labels, cause):
    with pytest.raises(ValueError, match=cause):
        LinearSVM().fit(features, labels)


def test_prediction_checks_its_input():
    with pytest.raises(RuntimeError, match="not fitted"):
        LinearSVM()(torch.ones(1, 2))
    svm = LinearSVM().fit(torch.eye(2), [5, 3])
    assert svm.predict(torch.eye(2)).tolist() == [5, 3]
    assert svm(torch.empty(0, 2)).shape == (0, 2)
    with pytest.raises(ValueError, match="3 columns"):
        svm(torch.ones(1, 3))
    for bad in np.nan, np.inf:
        with pytest.raises(ValueError, match="row 1 of features has NaN"):
            svm.predict([[0, 1], [bad, 0]])


@pytest.mark.cpu_kernels
@pytest.mark.parametrize(
    ("rows", "columns", "problems"), [(1, 270_001, 9), (67, 4133, 6), (261, 33_001, 19), (2100, 300, 3)]
)
def test_products_with_bytes_match_float64(rows, columns, problems):
    generator = torch.Generator().manual_seed(0)
    values = torch.randint(0, 256, (rows, columns), generator=generator, dtype=torch.uint8)
    order = torch.randperm(rows, generator=generator)
    weights = torch.randn(problems, columns, generator=generator).half()
    factors = torch.randn(problems, rows, generator=generator).clamp(min=0)
    for found, expected in [
        (products(values, weights, torch.float32).double(), values.double() @ weights.double().T),
        (products(values, weights.float(), torch.float64), values.double() @ weights.double().T),
        (products(values.float(), weights, torch.float64), values.double() @ weights.double().T),
        (row_sums(values, factors, order).double(), factors.double() @ values[order].double()),
    ]:
        torch.testing.assert_close(found, expected, rtol=0, atol=2e-6 * expected.abs().max())


@pytest.mark.parametrize("rows", [3, 700])
def test_products_stay_in_float32_under_the_autocast_of_the_weights_device(device, rows):
    values, weights = torch.randn(rows + 9, 500, generator=torch.Generator().manual_seed(0)).split([rows, 9])
    with torch.autocast(device.type):  # the kernel's wrapper knows only the device of the values
        found = products.__wrapped__(values, weights.to(device), torch.float32)
    torch.testing.assert_close(found.cpu().double(), values.double() @ weights.double().T, rtol=0, atol=2e-4)


@pytest.mark.cpu_kernels
@pytest.mark.parametrize("backend", ["auto", "torch"])
@pytest.mark.parametrize(("dtype", "intercept"), [(torch.uint8, True), (torch.float32, False)])
def test_masked_passes_match_float64(monkeypatch, backend, dtype, intercept):
    if intercept:  # as with sums too large for each thread to have its own
        monkeypatch.setattr("pcanet_torch.svm.kernels.passes_numba.piece_bytes", lambda device: 1)
    generator = torch.Generator().manual_seed(0)
    values = torch.randint(0, 256, (4099, 140), generator=generator).to(dtype)[:, 2:133]
    weights = torch.randn(5, 131 + intercept, generator=generator, dtype=torch.float64)
    factors = torch.randn(5, 4099, generator=generator, dtype=torch.float64).clamp(min=0)
    weights[1] = factors[2] = 0
    rows = torch.cat([values.double(), torch.ones(4099, 1)], 1)
    outputs = weights @ rows[:, : 131 + intercept].T
    with use_backend(backend):
        torch.testing.assert_close(all_outputs(values, weights), outputs)
        torch.testing.assert_close(masked_sums(values, factors, None), factors @ rows)
        assert masked_sums(values, factors[:0], None).shape == (0, 132)  # a rank may be left no problem
        found, expected = masked_sums(values, factors > 0, weights.float()), outputs * (factors > 0) @ rows
    torch.testing.assert_close(found.double(), expected, rtol=0, atol=1e-5 * expected.abs().max())


def test_stops_early_and_says_so_when_rounding_bars_the_way():
    features, labels = counts(60, 5000)
    features = np.minimum(features, 10) * 25
    features[1] = features[0]
    with pytest.warns(RuntimeWarning, match="Rounding stops it"):
        assert LinearSVM(C=1e6).fit(features, labels).n_iter_ < 200
