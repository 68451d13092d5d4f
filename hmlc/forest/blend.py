"""Sharing a forest's trees out among several kinds, by how well small pilot forests do out of bag."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pcanet_torch._core import ranks
from pcanet_torch._core.progress import notice, task

from .bags import Bags
from .ensemble import Grower, Kind
from .predict import Predictor, predictor_of
from .projections import MAX_INPUTS, MAX_SPARSE_CELLS, can_project, no_projections
from .trees import Trees, join

_HALF_PILOT, _LEAST_HALF_PILOT, _PILOT_ROWS = 32, 4, 96_000  # more rows tell as much with fewer trees
_FEWEST_LEAVES = 16  # a blend passes over leaves of more than this part of the rows: they win by chance
_FEWEST_TREES, _LEAF_BYTES, _LABEL_BYTES = 32, 40, 8
_PORTIONS = 12
_NUMBERS_PER_KIND = 1 << 20
_OUT_OF_BAG = 0.37
_JUDGED_CELLS, _CELLS_AT_ONCE, _STEPS = 1 << 23, 1 << 17, 1024


def suitable_kinds(
    bags: Bags, leaves: Sequence[int], splitters: Sequence[str], projections: Sequence[bool], room: float
) -> list[Kind]:
    """List the combinations that suit the data. Leaves grow where few trees would fit in `room` bytes."""
    rows, labels = int(bags.merged_weights.count_nonzero()), bags.examples.labels
    tree_bytes = (1 - _OUT_OF_BAG) * rows * (_LEAF_BYTES + _LABEL_BYTES * len(labels.cells) / labels.height)
    scale = max(math.ceil(_FEWEST_TREES * tree_bytes / room / min(leaves)), 1)
    leaves = [int(leaf) * scale for leaf in leaves]
    leaves = [leaf for leaf in leaves if leaf <= max(rows // _FEWEST_LEAVES, min(leaves))]
    if projections := [bool(wanted) for wanted in projections if not wanted or can_project(bags.examples)]:
        return list(itertools.starmap(Kind, itertools.product(leaves, splitters, projections)))
    raise ValueError(
        f"X is past the limit for projections, {MAX_INPUTS:,} columns or, if it is sparse, "
        f"{MAX_SPARSE_CELLS:,} cells: set projections=False"
    )


def grow_forest(grower: Grower, kinds: Sequence[Kind], count: int, room: float) -> Predictor:
    """Grow `count` trees, or as many as fit in `room` bytes, of the mixture of kinds that promises most."""
    needed = max(_PILOT_ROWS // int(grower.bags.merged_weights.count_nonzero()), _LEAST_HALF_PILOT)
    half = min(_HALF_PILOT, needed, max(count // 8, 1)) if len(kinds) > 1 or room < math.inf else 0
    firsts = range(0, len(kinds) * _NUMBERS_PER_KIND, _NUMBERS_PER_KIND)
    pilots: list[list[tuple[Trees, int]]] = [[] for _ in kinds]
    shares = [count]
    if half:
        with task("Trying kinds of trees", 2 * half * len(kinds)) as advance:
            for kind, first, halves in zip(kinds, firsts, pilots, strict=True):
                # Sets of projections alternate, so the halves share no bag.
                halves += [grower.grow(kind, range(first + i, first + 2 * half, 2), advance) for i in (0, 1)]
        products = _products(grower, [grown for halves in pilots for grown in halves])
        sizes = np.array([sum(part.nbytes for trees, _ in halves for part in trees) for halves in pilots])
        shares = ranks.gather(_share_out(products, half * _OUT_OF_BAG, count, sizes / (2 * half * room)))[0]
        if sum(shares) < count:
            notice(f"Growing {sum(shares)} trees of {count}, to stay within {room / 1e6:g} MB")

    grown = []
    with task("Growing trees", sum(shares)) as advance:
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
    places, own = features.share_of(rows)
    own, truth = grower.projections.append(own), labels.take(rows[places]).to_dense()
    means, rows = ranks.add_up(truth.sum(0)) * _STEPS // len(rows), rows[places]
    reached = []
    for trees, depth in forests:
        forest = predictor_of(trees, no_projections(), width, depth)
        reached.append((forest, forest.leaves(own).masked_fill_(~bags.left_out(trees)[rows], -1)))
    products = torch.zeros(len(forests) + 1, len(forests) + 1, dtype=torch.float64, device=rows.device)
    step = max(_CELLS_AT_ONCE << (0 if rows.is_cpu else 4), width) // width
    for start in range(0, len(rows), step):
        scores: list[Tensor] = [forest.average(leaves[start : start + step]) for forest, leaves in reached]
        block = torch.stack([*scores, truth[start : start + step].float()]).mul_(_STEPS).round_().sub_(means)
        vectors = block.nan_to_num_().flatten(1).double()
        products.addmm_(vectors, vectors.T)
    return ranks.add_up(products).cpu().numpy()


def _share_out(
    products: NDArray[np.float64], judges: float, count: int, sizes: NDArray[np.float64]
) -> list[int]:
    """Hand out trees in portions, each to the kind that most raises the correlation with the truth.

    A row's score from half a pilot is the mean of only `judges` trees. That noise cancels in products between
    the two halves, which therefore tell how large forests would do. `sizes` are each kind's share of the room
    for one tree: a portion is smaller for a kind that would take more than its part.
    """
    fit = (products[0:-1:2, -1] + products[1:-1:2, -1]) / 2
    between = products[0:-1:2, 1:-1:2]
    noise = (np.diag(products)[:-1].reshape(-1, 2).mean(1) - np.diag(between)) * judges
    shares = np.zeros(len(fit), np.int64)
    for done, portion in enumerate(np.diff(np.arange(_PORTIONS + 1) * count // _PORTIONS), 1):
        affordable = (done / _PORTIONS - shares @ sizes) / sizes.clip(min=1e-12)
        portions = affordable.clip(1, max(portion, 1)).astype(np.int64)
        totals = shares.sum() + portions
        trials = (shares + np.diag(portions)) / totals[:, None]
        spread = np.einsum("ta,a->t", trials, noise) / np.minimum(totals * _PORTIONS / done, count)
        variance = np.einsum("ta,ab,tb->t", trials, between, trials) + spread
        best = (np.einsum("ta,a->t", trials, fit) / np.sqrt(variance.clip(min=1))).argmax()
        shares[best] += min(portions[best], portion)
    return shares.tolist()
