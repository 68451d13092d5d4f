"""Sharing a forest's trees out among several kinds, by how well small pilot forests do out of bag."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pcanet_torch._core import ranks
from pcanet_torch._core.progress import task

from .ensemble import Grower, Kind
from .predict import Predictor, predictor_of
from .projections import no_projections
from .trees import Trees, join

_HALF_PILOT = 32
_PORTIONS = 12
_NUMBERS_PER_KIND = 1 << 20
_OUT_OF_BAG = 0.37
_JUDGED_CELLS, _CELLS_AT_ONCE, _STEPS = 1 << 23, 1 << 17, 1024


def grow_forest(grower: Grower, kinds: Sequence[Kind], count: int) -> Predictor:
    """Grow `count` trees of one kind, or of the mixture of several that promises most."""
    half = min(_HALF_PILOT, max(count // 8, 1)) if len(kinds) > 1 else 0
    firsts = range(0, len(kinds) * _NUMBERS_PER_KIND, _NUMBERS_PER_KIND)
    pilots: list[list[tuple[Trees, int]]] = [[] for _ in kinds]
    shares = [count]
    if half:
        with task("Trying kinds of trees", 2 * half * len(kinds)) as advance:
            for kind, first, halves in zip(kinds, firsts, pilots, strict=True):
                # Sets of projections alternate, so the halves share no bag.
                halves += [grower.grow(kind, range(first + i, first + 2 * half, 2), advance) for i in (0, 1)]
        products = _products(grower, [grown for halves in pilots for grown in halves])
        shares = ranks.gather(_share_out(products, half * _OUT_OF_BAG, count))[0]

    grown = []
    with task("Growing trees", count) as advance:
        for kind, first, halves, share in zip(kinds, firsts, pilots, shares, strict=True):
            reused = halves[: share // half] if half else []
            advance(half * len(reused))
            grown += reused
            if rest := share - half * len(reused):
                grown.append(grower.grow(kind, range(first + 2 * half, first + 2 * half + rest), advance))
    trees, depths = zip(*grown, strict=True)
    projected = any(kind.projections and share for kind, share in zip(kinds, shares, strict=True))
    projections = grower.projections if projected else no_projections(trees[0].roots.device)
    return predictor_of(join(trees), projections, len(grower.label_weights), max(depths))


def _products(grower: Grower, forests: Sequence[tuple[Trees, int]]) -> NDArray[np.float64]:
    """Inner products among the forests' out-of-bag scores and, last, the truth, all less the labels' means.

    The scores are rounded, so that the sums are exact on every device.
    """
    bags, width = grower.bags, len(grower.label_weights)
    features, _, labels, _ = bags.examples
    rows = bags.sample(max(_JUDGED_CELLS // width, 1))
    features, truth = grower.projections.append(features.take(rows)), labels.take(rows).to_dense()
    means = truth.sum(0) * _STEPS // len(rows)
    reached = []
    for trees, depth in forests:
        forest = predictor_of(trees, no_projections(), width, depth)
        reached.append((forest, forest.leaves(features).masked_fill_(~bags.left_out(trees)[rows], -1)))
    products = torch.zeros(len(forests) + 1, len(forests) + 1, dtype=torch.float64, device=rows.device)
    step = max(_CELLS_AT_ONCE << (0 if rows.is_cpu else 4), width) // width
    for start in range(0, len(rows), step):
        scores: list[Tensor] = [forest.average(leaves[start : start + step]) for forest, leaves in reached]
        block = torch.stack([*scores, truth[start : start + step].float()]).mul_(_STEPS).round_().sub_(means)
        vectors = block.nan_to_num_().flatten(1).double()
        products.addmm_(vectors, vectors.T)
    return products.cpu().numpy()


def _share_out(products: NDArray[np.float64], judges: float, count: int) -> list[int]:
    """Hand out trees in portions, each to the kind that most raises the correlation with the truth.

    A row's score from half a pilot is the mean of only `judges` trees. That noise cancels in products between
    the two halves, which therefore tell how large forests would do.
    """
    fit = (products[0:-1:2, -1] + products[1:-1:2, -1]) / 2
    between = products[0:-1:2, 1:-1:2]
    noise = (np.diag(products)[:-1].reshape(-1, 2).mean(1) - np.diag(between)) * judges / count
    shares = np.zeros(len(fit), np.int64)
    for portion in np.diff(np.arange(_PORTIONS + 1) * count // _PORTIONS):
        trials = (shares + max(portion, 1) * np.eye(len(fit))) / (shares.sum() + max(portion, 1))
        variance = np.einsum("ta,ab,tb->t", trials, between, trials) + np.einsum("ta,a->t", trials, noise)
        shares[(np.einsum("ta,a->t", trials, fit) / np.sqrt(variance.clip(min=1))).argmax()] += portion
    return shares.tolist()
