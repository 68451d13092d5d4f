"""The SVM against LIBLINEAR on PCANet counts and on embeddings, with the objective and accuracy of each.

Each peer is handed the form that it reads best, made beforehand, and stops at its default tolerance.
Counts are fitted without an intercept, as in the paper, and embeddings with one.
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
from sklearn.svm import LinearSVC
from torch import Tensor

from pcanet_torch import LinearSVM, PCANet
from pcanet_torch._io.images import list_images
from pcanet_torch.svm.products import all_outputs

from ..ceilings import Work
from ..generated import textures
from ..harness import Bench

Split = tuple[Tensor, np.ndarray]

_ORGANS = (9_576, 351), (28_225, 997)  # images and species of LifeCLEF's leaf scans, and of its largest organ
_SOLVERS = {"primal": "-s 2", "dual": "-s 1"}


class Fit(NamedTuple):
    source: Callable[[], list[Split]]
    solver: str  # LIBLINEAR's quicker one
    intercept: bool
    twins: tuple[str, ...] = ()


def run(bench: Bench) -> None:
    for name, fit in _fits(bench).items():
        if any(map(bench.wants, [f"fit, {name}", *(f"{twin}: fit, {name}" for twin in fit.twins)])):
            _compare_fits(bench, f"fit, {name}", fit)
    _decisions(bench)
    if bench.data and bench.device.type == "cpu":
        _sparse_twins(bench)
    for rows in 20_000, 60_000:
        if bench.data and bench.wants(case := f"fit, mnist, {rows:,} digits"):
            _many_digits(bench, case, rows)
    if bench.data and bench.wants(case := "all of MNIST: filters, features, SVM and test"):
        splits = [(images.to(bench.device), labels) for images, labels in _mnist(bench)]
        _end_to_end(bench, case, "mnist", splits)
    for rows, classes in _ORGANS if bench.device.type == "cuda" else ():
        if bench.wants(case := f"{rows:,} generated images, {classes} classes: filters to test"):
            images = textures(rows + classes, 3, 128, 128, bench.device, classes=classes)
            _end_to_end(bench, case, "lifeclef2015", _split(images, np.arange(len(images)) % classes, rows))


def _fits(bench: Bench) -> dict[str, Fit]:
    counts = partial(_generated_counts, bench.device)
    fits = {"generated counts, 500 × 73,728, 20 classes": Fit(counts, "dual", False)}
    for rows, columns, classes, twins in [
        (700, 768, 12, ()),
        (2_000, 384, 50, ()),
        (10_000, 384, 10, ("masked_sums",)),
        (30_000, 128, 10, ()),
    ]:
        source = partial(_embeddings, rows, columns, classes)
        fits[f"generated embeddings, {rows:,} × {columns}, {classes} classes"] = Fit(
            source, "primal", True, twins
        )
    if bench.data:
        leaves = Fit(partial(_kew, bench), "primal", False, ("row_sums",))
        fits["kew-silhouettes, a quarter of the species"] = leaves
        fits["mnist, 2,000 digits"] = Fit(partial(_some_digits, bench), "dual", False)
    return fits


def _compare_fits(bench: Bench, case: str, fit: Fit) -> None:
    (features, labels), test = ((rows.to(bench.device), labels) for rows, labels in fit.source())
    ours = partial(LinearSVM(fit_intercept=fit.intercept).fit, features, labels)
    bench.kernel_share(case, ours, fit.twins)
    contenders: dict[str, Callable[[], Any]] = {"ours": ours}
    if bench.device.type == "cpu" or features.numel() < 2e7:  # a peer would leave a GPU idle for minutes
        contenders |= _peer(fit, features.cpu(), labels)

    def quality(svm: Any) -> dict[str, float]:
        coef, intercept = (torch.as_tensor(part).to(bench.device) for part in (svm.coef_, svm.intercept_))
        weights = torch.cat([coef, intercept.expand(len(coef))[:, None]], 1).double()
        signs = torch.from_numpy(np.where(labels == svm.classes_[:, None], 1, -1)).to(bench.device)
        slack = (1 - signs * all_outputs(features, weights)).clamp(min=0)
        predicted = svm.classes_[all_outputs(test[0], weights).argmax(0).cpu()]
        objective = weights.square().sum() / 2 + slack.square().sum()
        return {"objective": objective.item(), "accuracy": (predicted == test[1]).mean()}

    bench.compare(case, contenders, quality, repeats=2)


def _peer(fit: Fit, features: Tensor, labels: np.ndarray) -> dict[str, Callable[[], Any]]:
    """Return LIBLINEAR on all the threads where that version is installed, and otherwise scikit-learn's."""
    rows = sparse.vstack([sparse.csr_matrix(some.numpy()) for some in features.split(256)])
    rows.data = rows.data.astype(np.float64)
    if not find_spec("liblinear"):
        dual = fit.solver == "dual"
        peer = LinearSVC(dual=dual, tol=0.1 if dual else 1e-4, fit_intercept=fit.intercept, random_state=0)
        return {f"LinearSVC, {fit.solver}": lambda: peer.fit(rows, labels)}

    from liblinear.liblinear import problem

    classes, codes = np.unique(labels, return_inverse=True)
    bias = 1 if fit.intercept else -1
    options = f"{_SOLVERS[fit.solver]} -B {bias} -m {torch.get_num_threads()} -q"
    prepared = problem(codes, rows, bias)
    return {f"liblinear-multicore, {fit.solver}": partial(_multicore, prepared, options, classes)}


def _multicore(problem: Any, options: str, classes: np.ndarray) -> Any:
    from liblinear.liblinearutil import train

    threads = torch.get_num_threads()
    model = train(problem, options)
    torch.set_num_threads(threads)  # it shares torch's OpenMP, and leaves its own count behind
    order = np.array(model.get_labels())
    weights = np.ctypeslib.as_array(model.w, (problem.n, len(order))).T[order.argsort()]
    coef, intercept = (weights[:, :-1], weights[:, -1]) if problem.bias > 0 else (weights, 0.0)
    return SimpleNamespace(coef_=coef, intercept_=intercept, classes_=classes)


def _many_digits(bench: Bench, case: str, rows: int) -> None:
    """Compare with scikit-learn on sparse counts, and time ours on the dense ones too."""
    (images, labels), (test_images, test_labels) = _mnist(bench)
    images, labels = images[:rows].to(bench.device), labels[:rows]
    net = PCANet.preset("mnist").fit(images)
    counts, test = net.counts(images, sparse=True), net.counts(test_images[:5000], sparse=True)
    contenders: dict[str, Callable[[], Any]] = {
        "ours": lambda: LinearSVM(fit_intercept=False).to(bench.device).fit(counts, labels),
    }
    if rows <= 20_000:  # with more, the peer needs the memory
        dense = net.counts(images)
        contenders["ours, from dense counts"] = lambda: LinearSVM(fit_intercept=False).fit(dense, labels)
    if bench.device.type == "cpu":
        peer = LinearSVC(dual=True, tol=0.1, fit_intercept=False, random_state=0)
        contenders["LinearSVC, dual"] = partial(peer.fit, counts.astype(np.float64, copy=False), labels)
    bench.compare(case, contenders, lambda svm: {"accuracy": svm.score(test, test_labels[:5000])}, repeats=2)


def _sparse_twins(bench: Bench) -> None:
    jobs = {
        "sparse counts, mnist, 2,000 digits": ["compressed"],
        "fit, mnist, 2,000 sparse digits": ["lower_products", "row_sums"],
        "decision values, mnist, 2,000 sparse digits": ["products"],
    }
    if not any(bench.wants(f"{twin}: {name}") for name, twins in jobs.items() for twin in twins):
        return
    images, labels = (part[:2000] for part in _mnist(bench)[0])
    count = partial(PCANet.preset("mnist").fit(images).counts, images, sparse=True)
    counts = count()
    fit = partial(LinearSVM(fit_intercept=False).fit, counts, labels)
    for (name, twins), job in zip(jobs.items(), [count, fit, partial(fit(), counts)], strict=True):
        bench.kernel_share(name, job, twins)


def _decisions(bench: Bench) -> None:
    for rows, columns, classes, kind in [
        (10_000, 768, 100, "floats"),
        (1, 552_960, 15, "counts, compact weights"),
        (1_000, 73_728, 10, "counts"),
    ]:
        case = f"decision values, {rows:,} × {columns:,} {kind}, {classes} classes"
        generator = torch.Generator().manual_seed(0)
        shape = max(rows, classes), columns
        features = torch.randint(9, shape, generator=generator, dtype=torch.uint8).to(bench.device)
        features = features / 9 if kind == "floats" else features
        svm = LinearSVM(compact="compact" in kind).fit(features[:classes], range(classes))
        if bench.wants(case):
            _compare_decisions(bench, case, svm, features[:rows])
        if kind == "counts":
            bench.kernel_share(case, partial(svm, features), ["products"])


def _compare_decisions(bench: Bench, case: str, svm: LinearSVM, features: Tensor) -> None:
    weights, array, peer = svm.coef_, features.cpu().numpy(), LinearSVC()
    peer.coef_, peer.intercept_ = weights.cpu().numpy(), svm.bias.cpu().numpy()
    exact = all_outputs(features, weights.double()).T.cpu() + svm.bias.cpu()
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


def _end_to_end(bench: Bench, case: str, preset: str, splits: list[Split]) -> None:
    def error() -> float:
        (images, labels), (test_images, test_labels) = splits
        counts = partial(PCANet.preset(preset).fit(images).counts, sparse=bench.device.type == "cpu")
        return 1 - LinearSVM(fit_intercept=False).fit(counts(images), labels).score(
            counts(test_images), test_labels
        )

    bench.compare(
        case, {"ours": error}, lambda found: {"error": found}, repeats=int(bench.device.type == "cuda")
    )


def _counts(net: PCANet, splits: list[Split]) -> list[Split]:
    net.fit(splits[0][0])
    return [(net.counts(images), labels) for images, labels in splits]


def _kew(bench: Bench) -> list[Split]:
    assert bench.data
    prepare = PCANet.preset_transform("lifeclef2015")
    splits = []
    for part in "train", "test":
        species = sorted((bench.data / "kew-silhouettes" / part).iterdir())[::4]
        paths: list[Any] = list_images(species)
        splits.append((prepare(paths).to(bench.device), np.array([Path(path).parent.name for path in paths])))
    return _counts(PCANet.preset("lifeclef2015"), splits)


def _mnist(bench: Bench) -> list[Split]:
    assert bench.data
    with np.load(bench.data / "mnist.npz") as arrays:
        return [
            (torch.from_numpy(arrays[f"x_{part}"])[:, None], arrays[f"y_{part}"])
            for part in ("train", "test")
        ]


def _some_digits(bench: Bench) -> list[Split]:
    splits = [(images[:2000].to(bench.device), labels[:2000]) for images, labels in _mnist(bench)]
    return _counts(PCANet.preset("mnist"), splits)


def _split(features: Tensor, labels: np.ndarray, rows: int) -> list[Split]:
    return [(features[:rows], labels[:rows]), (features[rows:], labels[rows:])]


def _generated_counts(device: torch.device) -> list[Split]:
    images = textures(600, 1, 28, 28, device, classes=20)
    return _counts(PCANet.preset("mnist"), _split(images, np.arange(600) % 20, 500))


def _embeddings(rows: int, columns: int, classes: int) -> list[Split]:
    """Return Gaussian classes off the origin, whose variance falls as 1/k over the principal directions."""
    random, labels = np.random.default_rng(0), np.arange(rows * 6 // 5) % classes
    values = random.standard_normal((len(labels), columns))
    values += 0.3 * random.standard_normal((classes, columns))[labels]
    rotation = np.linalg.qr(random.standard_normal((columns, columns)))[0]
    values = values / np.sqrt(np.arange(1, columns + 1)) @ rotation + 0.1 * random.standard_normal(columns)
    return _split(torch.from_numpy(8 * values).float(), labels, rows)
