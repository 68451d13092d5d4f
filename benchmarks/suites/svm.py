"""The SVM against LIBLINEAR, with the objective that each reaches, and its estimators against scikit-learn's.

Each peer is handed the form that it reads best, made beforehand, and stops at its default tolerance.
Where that leaves liblinear-multicore over 1% above the optimum of a tall problem, it also runs to 1e-4.
"""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from sklearn.datasets import load_digits, load_iris
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from torch import Tensor

from pcanet_torch import LinearSVM, PCANet
from pcanet_torch._io.images import list_images, load_image
from pcanet_torch.estimators import LinearSVMClassifier, PCANetTransformer
from pcanet_torch.svm.products import all_outputs

from ..ceilings import Work
from ..generated import textures
from ..harness import Bench

Split = tuple[Tensor, np.ndarray]

_SOLVERS = {"primal": "-s 2", "primal to 1e-4": "-s 2 -e 1e-4", "dual": "-s 1"}
_PRIMAL, _CLOSE, _BOTH = ("primal",), ("primal", "primal to 1e-4"), ("primal", "dual")


class Fit(NamedTuple):
    source: Callable[[], list[Split]]
    solvers: tuple[str, ...] = _PRIMAL  # of liblinear-multicore
    C: float = 1
    scikit_learn: str | None = "primal"  # None where it would repeat a solver on one thread for many seconds


def run(bench: Bench) -> None:
    for name, fit in _fits(bench).items():
        if bench.wants(case := f"fit, {name}"):
            _compare_fits(bench, case, fit)
    _decisions(bench)
    _estimators(bench)
    if bench.data and bench.wants(case := "all of MNIST: filters, features, SVM and test"):
        splits = [(images.to(bench.device), labels) for images, labels in _mnist(bench)]
        _end_to_end(bench, case, "mnist", splits)
    if bench.device.type == "cuda" and bench.wants(
        case := "9,576 generated images, 351 classes: filters to test"
    ):
        images = textures(9576 + 351, 3, 128, 128, bench.device, classes=351)
        labels = np.arange(len(images)) % 351
        _end_to_end(
            bench, case, "lifeclef2015", [(images[:9576], labels[:9576]), (images[9576:], labels[9576:])]
        )


def _fits(bench: Bench) -> dict[str, Fit]:
    counts = partial(_generated_counts, bench.device)
    fits = {
        "iris, 120 × 4": Fit(partial(_bundled, load_iris)),
        "digits, 1,437 × 64": Fit(partial(_bundled, load_digits), _CLOSE),
        "generated counts, 1,000 × 73,728, 20 classes": Fit(counts, _BOTH, 1, "dual"),
        "generated words, 4,000 × 20,000, 0.4% non-zero": Fit(_words, _BOTH, 1, "dual"),
    }
    for rows, columns, classes, signal, C in [
        (5_000, 128, 10, 0.3, 1),
        (50_000, 128, 10, 0.3, 1),
        (500_000, 128, 10, 0.3, 1),
        (20_000, 300, 2, 0.1, 100),
        (6_000, 256, 200, 0.5, 1),
        (4_000, 768, 10, 0.15, 0.01),
        (2_000, 10_000, 2, 0.03, 1),
        (2_000, 10_000, 10, 0.03, 1),
    ]:
        name = f"generated floats, {rows:,} × {columns:,}, {classes} classes" + (C != 1) * f", C = {C}"
        source = partial(_floats, rows, columns, classes, signal)
        tall = Fit(source, _PRIMAL, C, "primal" if rows * classes < 1e6 else None)
        fits[name] = tall if rows > columns else Fit(source, _BOTH, C, "dual")
    if bench.data:
        fits["MNIST pixels as bytes, 10,000 × 784"] = Fit(partial(_pixels, bench, False), _CLOSE, 1, None)
        fits["MNIST pixels from 0 to 1, 10,000 × 784"] = Fit(partial(_pixels, bench, True), _CLOSE)
        fits["MNIST pixels from 0 to 1, 10,000 × 784, C = 0.01"] = Fit(partial(_pixels, bench, True), C=0.01)
        fits["swedish-leaves"] = Fit(partial(_plants, bench, "swedish-leaves"), scikit_learn="dual")
        fits["oxford-flowers"] = Fit(partial(_plants, bench, "oxford-flowers"), _BOTH, scikit_learn=None)
        fits["kew-silhouettes"] = Fit(partial(_plants, bench, "kew-silhouettes"), scikit_learn=None)
        net = PCANet.preset("mnist").to(bench.device)
        fits["mnist"] = Fit(lambda: _counts(net, _mnist(bench)), ("dual",), scikit_learn=None)
    return fits


def _compare_fits(bench: Bench, case: str, fit: Fit) -> None:
    (features, labels), test = ((rows.to(bench.device), labels) for rows, labels in fit.source())
    rows, columns = features.shape
    contenders: dict[str, Callable[[], Any]] = {"ours": lambda: LinearSVM(fit.C).fit(features, labels)}
    if bench.device.type == "cpu" or features.numel() < 2e7:  # a peer would leave a GPU idle for minutes
        contenders |= _peers(fit, features.cpu(), labels)

    def quality(svm: Any) -> dict[str, float]:
        weights = torch.as_tensor(svm.coef_).to(bench.device, torch.float64)
        weights = torch.cat([-weights, weights]) if len(weights) == 1 else weights
        signs = torch.from_numpy(np.where(labels == svm.classes_[:, None], 1, -1)).to(bench.device)
        slack = (1 - signs * all_outputs(features, weights)).clamp(min=0)
        predicted = svm.classes_[all_outputs(test[0], weights).argmax(0).cpu()]
        objective = weights.square().sum() / 2 + fit.C * slack.square().sum()
        return {"objective": objective.item(), "accuracy": (predicted == test[1]).mean()}

    # Half a Gram matrix, where one covers all the rows. How many passes the others need depends on the data.
    gram = rows**2 * columns if rows <= min(columns, 8000) and features[0].bool().float().mean() > 0.02 else 0
    work = Work(**{"flops" if features.is_floating_point() else "byte_ops": gram}, bytes=features.nbytes)
    bench.compare(case, contenders, quality, repeats=3, work=work)


def _peers(fit: Fit, features: Tensor, labels: np.ndarray) -> dict[str, Callable[[], Any]]:
    rows = sparse.vstack([sparse.csr_matrix(some.numpy()) for some in features.split(256)])
    rows.data = rows.data.astype(np.float64)
    peers: dict[str, Callable[[], Any]] = {}
    if find_spec("liblinear"):
        from liblinear.liblinear import problem

        classes, codes = np.unique(labels, return_inverse=True)
        prepared = problem(codes, rows)
        threads = torch.get_num_threads() if rows.nnz > 1e5 else 1  # threads slow a small problem down
        for name in fit.solvers:
            options = f"{_SOLVERS[name]} -c {fit.C} -m {threads} -q"
            peers[f"liblinear-multicore, {name}"] = partial(_multicore, prepared, options, classes)
    if fit.scikit_learn or not peers:
        solver = fit.scikit_learn or ("primal" if rows.shape[0] > rows.shape[1] else "dual")
        dual = solver == "dual"
        given = rows if rows.nnz < 0.9 * features.numel() else features.double().numpy()
        peer = LinearSVC(C=fit.C, dual=dual, tol=0.1 if dual else 1e-4, fit_intercept=False, random_state=0)
        peers[f"LinearSVC, {solver}"] = lambda: peer.fit(given, labels)
    return peers


def _multicore(problem: Any, options: str, classes: np.ndarray) -> Any:
    from liblinear.liblinearutil import train

    threads = torch.get_num_threads()
    model = train(problem, options)
    torch.set_num_threads(threads)  # it shares torch's OpenMP, and leaves its own count behind
    order = np.array(model.get_labels())
    weights = np.ctypeslib.as_array(model.w, (problem.n, len(order) if len(order) > 2 else 1)).T
    # The weights of two classes are those of the one that came first.
    weights = weights[order.argsort()] if len(order) > 2 else weights * (order[0] - order[1])
    return SimpleNamespace(coef_=weights, classes_=classes)


def _decisions(bench: Bench) -> None:
    for rows, columns, classes, kind in [
        (1, 784, 10, "floats"),
        (10_000, 784, 10, "floats"),
        (100_000, 784, 10, "floats"),
        (10_000, 512, 300, "floats"),
        (1, 552_960, 15, "counts"),
        (1, 552_960, 15, "counts, compact weights"),
        (1_000, 73_728, 10, "counts"),
        (200, 73_728, 300, "counts, compact weights"),
    ]:
        if bench.wants(case := f"decision values, {rows:,} × {columns:,} {kind}, {classes} classes"):
            generator = torch.Generator().manual_seed(0)
            shape = max(rows, classes), columns
            features = torch.randint(9, shape, generator=generator, dtype=torch.uint8).to(bench.device)
            features = features / 9 if kind == "floats" else features
            svm = LinearSVM(compact="compact" in kind).fit(features[:classes], range(classes))
            _compare_decisions(bench, case, svm, features[:rows])


def _compare_decisions(bench: Bench, case: str, svm: LinearSVM, features: Tensor) -> None:
    weights, array, peer = svm.coef_, features.cpu().numpy(), LinearSVC()
    peer.coef_, peer.intercept_ = weights.cpu().numpy(), svm.bias.cpu().numpy()
    exact = all_outputs(features, weights.double()).T.cpu()
    bench.compare(
        case,
        {
            "ours": lambda: svm(features),
            "torch's linear": lambda: torch.nn.functional.linear(features.float(), weights, svm.bias),
            "LinearSVC, in float32": lambda: peer.decision_function(array),
        },
        lambda found: {"error": float((torch.as_tensor(found).cpu() - exact).abs().max())},
        work=Work(flops=2 * features.numel() * len(weights), bytes=features.nbytes + svm.weight.nbytes),
    )


def _estimators(bench: Bench) -> None:
    def both() -> dict[str, Any]:
        return {"ours": LinearSVMClassifier(device=bench.device), "LinearSVC": LinearSVC(fit_intercept=False)}

    def accuracy(truth: np.ndarray) -> Callable[[Any], dict[str, float]]:
        return lambda predicted: {"accuracy": (predicted == truth).mean()}

    def fit_and_predict(case: str, estimators: dict[str, Any], splits: list[Split]) -> None:
        (X, y), (test, truth) = ((rows.double().numpy(), labels) for rows, labels in splits)
        contenders = {name: partial(lambda e: e.fit(X, y).predict(test), e) for name, e in estimators.items()}
        bench.compare(case, contenders, accuracy(truth), repeats=3)

    if bench.wants(case := "estimator: fit and predict, 10,000 × 200 float64, 5 classes"):
        fit_and_predict(case, both(), _floats(10_000, 200, 5, 0.2))
    if bench.wants(case := "estimator: our PCANetTransformer and either SVM, digits"):
        net = PCANetTransformer(filters=(8, 6), kernel_size=3, block_size=4, device=bench.device)
        fit_and_predict(
            case, {name: make_pipeline(net, e) for name, e in both().items()}, _bundled(load_digits)
        )
    for rows in 1, 100_000:
        if bench.wants(case := f"estimator: predict, {rows:,} × 200 float64, 5 classes"):
            features, y = _floats(max(rows, 1000), 200, 5, 0.2)[0]
            X = features.double().numpy()
            contenders = {n: partial(e.fit(X[:1000], y[:1000]).predict, X[:rows]) for n, e in both().items()}
            bench.compare(case, contenders, accuracy(y[:rows]), work=Work(bytes=X[:rows].nbytes))


def _end_to_end(bench: Bench, case: str, preset: str, splits: list[Split]) -> None:
    def error() -> float:
        train, test = _counts(PCANet.preset(preset), splits)
        return (LinearSVM().fit(*train).predict(test[0]).cpu().numpy() != test[1]).mean()

    bench.compare(
        case, {"ours": error}, lambda found: {"error": found}, repeats=int(bench.device.type == "cuda")
    )


def _counts(net: PCANet, splits: list[Split]) -> list[Split]:
    net.fit(splits[0][0])
    return [(net.counts(images), labels) for images, labels in splits]


def _plants(bench: Bench, name: str) -> list[Split]:
    assert bench.data
    prepare = PCANet.preset_transform("lifeclef2015")
    splits = []
    for part in "train", "test":
        paths: list[Any] = list_images(bench.data / name / part)
        images = torch.stack([load_image(path, size=(128, 128)) for path in paths])
        splits.append(
            (prepare(images.to(bench.device)), np.array([Path(path).parent.name for path in paths]))
        )
    return _counts(PCANet.preset("lifeclef2015"), splits)


def _mnist(bench: Bench) -> list[Split]:
    assert bench.data
    with np.load(bench.data / "mnist.npz") as arrays:
        return [
            (torch.from_numpy(arrays[f"x_{part}"])[:, None], arrays[f"y_{part}"])
            for part in ("train", "test")
        ]


def _pixels(bench: Bench, scaled: bool) -> list[Split]:
    splits = [(images[:10_000].flatten(1), labels[:10_000]) for images, labels in _mnist(bench)]
    return [(rows / 255 if scaled else rows, labels) for rows, labels in splits]


def _split(features: Tensor, labels: np.ndarray, rows: int) -> list[Split]:
    return [(features[:rows], labels[:rows]), (features[rows:], labels[rows:])]


def _bundled(load: Callable[..., Any]) -> list[Split]:
    X, y = load(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    return _split(torch.from_numpy(X[order]), y[order], len(y) * 4 // 5)


def _generated_counts(device: torch.device) -> list[Split]:
    images = textures(1200, 1, 28, 28, device, classes=20)
    return _counts(PCANet.preset("mnist"), _split(images, np.arange(1200) % 20, 1000))


def _floats(rows: int, columns: int, classes: int, signal: float) -> list[Split]:
    random, labels = np.random.default_rng(0), np.arange(rows * 6 // 5) % classes
    values = random.standard_normal((len(labels), columns), np.float32)
    values += (signal * random.standard_normal((classes, columns), np.float32))[labels]
    return _split(torch.from_numpy(values), labels, rows)


def _words() -> list[Split]:
    """Texts of 100 words by Zipf's law, of which 15 depend on the class, as rows of unit length."""
    random, labels = np.random.default_rng(0), np.arange(4800) % 20
    words = (20_000 ** random.random((4800, 100))).astype(int)
    words[:, :15] = (words[:, :15] + 37 * labels[:, None]) % 20_000
    counts = torch.zeros(4800, 20_000).scatter_add_(1, torch.from_numpy(words), torch.ones(4800, 100))
    return _split(counts.div_(100).sqrt_(), labels, 4000)
