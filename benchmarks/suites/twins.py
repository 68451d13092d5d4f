"""Each fused twin against its plain-torch definition, replaying the calls that a usual job makes."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch

from hmlc import Hierarchy, HMLCForest, decisions, descriptors, metrics
from pcanet_torch import LinearSVM, PCANet, use_backend
from pcanet_torch._core import backend

from ..generated import textures
from ..harness import Bench

Calls = dict[str, list[tuple[tuple[Any, ...], dict[str, Any]]]]


def run(bench: Bench) -> None:
    calls: Calls = defaultdict(list)
    with _noting(calls):
        for job in _pcanet, _svm, _forest, _descriptors:
            job(bench.device)
    for address, made in sorted(calls.items()):
        twin, definition = backend.import_twin(address), backend.definitions[address]
        contenders = {
            "ours": partial(_replay, twin, made),
            "plain torch": partial(_replay_plainly, definition, made, bench.device),
        }
        bench.compare(
            f"{definition.__module__}.{definition.__name__}", contenders, repeats=3, calls=len(made)
        )
    compiler = backend.compiler_for(bench.device) or "none"
    if missed := [address for address in backend.definitions.keys() - calls if compiler in address]:
        raise RuntimeError(f"no job here reaches these twins: {', '.join(missed)}")


@contextmanager
def _noting(calls: Calls) -> Iterator[None]:
    """Keep the arguments of every call that a twin takes."""
    import_twin = backend.import_twin

    def call(address: str, *args: Any, **kwargs: Any) -> Any:
        result = import_twin(address)(*args, **kwargs)
        if result is not NotImplemented:
            calls[address].append((args, kwargs))
        return result

    with patch.object(backend, "import_twin", lambda address: partial(call, address)):
        yield


def _replay(function: Callable[..., Any], calls: list[Any]) -> None:
    with torch.inference_mode():  # some outputs were made in it
        for args, kwargs in calls:
            function(*args, **kwargs)


def _replay_plainly(definition: Callable[..., Any], calls: list[Any], device: torch.device) -> None:
    with use_backend("torch"), backend.exact_float32(device):
        _replay(definition, calls)


def _photos(count: int, device: torch.device) -> torch.Tensor:
    return (255 * textures(count, 3, 375, 500, device)).byte()


def _pcanet(device: torch.device) -> None:
    for preset, count in ("lifeclef2015", 8), ("cifar10", 32):
        images = PCANet.preset_transform(preset)(_photos(count, device))
        PCANet.preset(preset).fit(images)(images)


def _svm(device: torch.device) -> None:
    digits = textures(500, 1, 28, 28, device, classes=10)
    tall = textures(20_000, 1, 16, 16, device, classes=10).flatten(1)
    for features in PCANet.preset("mnist").fit(digits).counts(digits), tall:
        LinearSVM().fit(features, torch.arange(len(features)) % 10)(features)


def _forest(device: torch.device) -> None:
    generator = torch.Generator().manual_seed(0)
    hierarchy = Hierarchy.from_paths([f"{leaf % 8}/{leaf % 64}/{leaf}" for leaf in range(400)])
    rows = torch.rand(3000, 60, generator=generator)
    chosen = rows @ torch.randn(60, len(hierarchy.names), generator=generator) > 9
    truth = decisions.with_ancestors(chosen.to(device), hierarchy)
    rows[:, :10] = (8 * rows[:, :10]).floor()
    forest = HMLCForest(hierarchy, n_estimators=10, random_state=0)
    scores = forest.fit(rows.to(device), truth, nominal=torch.arange(60) < 10)(rows)
    metrics.auc(truth, scores)
    metrics.scores_at_k(truth, decisions.cap_by_parents(scores, hierarchy))


def _descriptors(device: torch.device) -> None:
    photos = _photos(4, device)
    learnt = [descriptors.BagOfWords("opponent", where, n_words=200) for where in ("dense", "harris")]
    modules = [module.fit(photos) for module in (*learnt, descriptors.FisherVector("texture"))]
    modules += [descriptors.RGBHistogram(), descriptors.HSVHistogram(), descriptors.LBP(), descriptors.GIST()]
    descriptors.describe_all([module.to(device) for module in modules], photos)
    for other in photos / 255, photos.to(memory_format=torch.channels_last):
        descriptors.LBP().to(device)(other)
    descriptors.KMeans(500).fit(textures(20_000, 1, 8, 16, device).flatten(1))
