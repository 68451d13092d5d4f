"""Fitting the members of one organ's model, and their weights."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._core import ranks
from .._core.precision import exact_float32
from ..svm.classifier import LinearSVM
from .blend import fit_blend
from .classifiers import Examples, candidates
from .kernel import KernelMember
from .organ import OrganModel

MANY_SPECIES = 2000  # beyond which a backbone gets neither a softmax regression nor PCANet beside it
_LEAST_HELD_OUT = 30  # photos of a kind, for it to have weights of its own
# Their proportions where few photos are held out.
_USUAL_WEIGHTS = {"counts": 1.0, "shape": 1.0, "backbone": 4.0, "kernel": 4.0}


class Features(NamedTuple):
    """What is known of one model's N training photos.

    Attributes:
        counts: This rank's rows of PCANet counts. Without columns, they are no member.
        mine: The positions, among the N, of those rows.
        short: `(N, D)` for each member, with the counts folded.
        found: `(N,)`, whether each shows a lifted leaf.
    """

    counts: Tensor
    mine: Tensor
    short: dict[str, Tensor]
    found: Tensor


def fairly_held_out(examples: Examples) -> Tensor:
    """Return `(N,)`, the held-out photos whose answers say something about the finished model.

    Left out are those whose fold takes over four fifths of their species' photos of their kind (lifted
    leaves, or others): they test a fit that lacks what the finished model has.
    """
    places = examples.truth, examples.folds + 1, examples.found.long()
    counts = places[0].new_zeros(examples.classes, int(examples.folds.max()) + 2, 2)
    counts.index_put_(places, torch.ones_like(places[0]), accumulate=True)
    left = counts.sum(1, keepdim=True) - counts
    return (examples.folds >= 0) & (4 * left >= counts)[places]


def fit_members(
    model: OrganModel, features: Features, examples: Examples, groups: Tensor
) -> tuple[dict[str, Tensor], Tensor]:
    """Fit `model`'s classifiers and blend. Return values and trust for the photos `fairly_held_out`."""
    held, values = fairly_held_out(examples), dict[str, Tensor]()
    trust = torch.ones_like(examples.weights[held])
    if examples.classes == 1:
        return values, trust
    if features.counts.shape[1]:
        mine = examples.take(features.mine)
        weights = mine.weights if model.recipe.balanced else None
        counts = model.svm.cross_fit(features.counts, mine.truth, weights, folds=mine.folds)
        values["counts"] = ranks.gather_rows(counts)[ranks.gather_rows(features.mine).argsort()[held]]

    truth, found = examples.truth[held], features.found[held]
    worth = groups.bincount()[groups[held]].float().rsqrt()
    for name, vectors in features.short.items():
        rows = features.found if name == "shape" else torch.ones_like(held)
        if name != "counts" and rows.any():
            judged, softmax = rows[held], name == "backbone" and examples.classes <= MANY_SPECIES
            with ranks.alone(), exact_float32(model.device):
                model.linear[name], best = min(
                    candidates(vectors[rows], examples.take(rows), held[rows], softmax),
                    key=lambda candidate: fit_blend(candidate[1][None], truth[judged], worth[judged])[1],
                )
            values[name] = best.new_zeros(len(truth), examples.classes).index_put_((judged,), best)

    def weigh(kind: int) -> dict[str, float]:
        rows = (found == kind) | ((found == kind).sum() < _LEAST_HELD_OUT)
        names = [name for name in values if kind or name != "shape"]
        stacked = torch.stack([(values[name] * trust[:, None])[rows] for name in names])
        usual = [_USUAL_WEIGHTS[name] for name in names]
        fitted, _ = fit_blend(stacked, truth[rows], worth[rows], usual)
        return {name: weight for name, weight in zip(names, fitted.tolist(), strict=True) if weight}

    whole, lifted = weigh(0), weigh(1) if model.lifts else {}
    rows = features.found
    parts = {name: features.short[name][rows] for name in lifted if name != "counts"}
    if parts and found.sum() >= _LEAST_HELD_OUT and examples.classes <= MANY_SPECIES:
        model.kernel = KernelMember().to(model.device)
        with exact_float32(model.device):
            best, trust[found] = model.kernel.cross_fit(parts, examples.take(rows), held[rows])
        values["kernel"] = best.new_zeros(len(truth), examples.classes).index_put_((found,), best)
        lifted = {"kernel": 0.0} | weigh(1)

    model.blend = {name: [whole.get(name, 0.0), lifted.get(name, 0.0)] for name in whole | lifted}
    for name in values.keys() - model.blend.keys():
        if name == "counts":
            model.svm = LinearSVM().to(model.device)
        else:
            del model.linear[name]
    return values, trust
