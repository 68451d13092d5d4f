"""From the trees' scores to the forest's, and fitting those steps and the thresholds out of bag."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from pcanet_torch._core import ranks
from pcanet_torch._core.memory import in_pieces
from pcanet_torch._core.progress import task

from ..decisions import cap_by_parents
from ..hierarchy.hierarchy import Hierarchy
from .bags import Bags
from .calibration import Evidence, Paths, calibrate, fit_calibration
from .csr import Matrix
from .importances import genie3_importances
from .kernel_member import Answer, KernelMember
from .predict import Predictor
from .segments import add_by, extreme_by

_JUDGED_CELLS = 1 << 25  # rows times labels on which calibration and thresholds are chosen


class Scoring(NamedTuple):
    """What follows the trees: the kernel member's say, calibration, and capping children by their parents.

    `frequencies` and `weights` are empty without calibration. `steps` are as for `cap_by_parents`.
    """

    hierarchy: Hierarchy
    kernel: KernelMember | None
    frequencies: Tensor
    weights: Tensor
    paths: Paths | None
    steps: Sequence[Tensor] | None = None

    def of_new_rows(self, scores: Tensor, features: Matrix) -> Tensor:
        """Return the final scores of rows to which the trees give these `scores`."""
        pays = self.kernel is not None and self.kernel.share
        return self.finish(self.evidence(scores, self.kernel(features) if pays else None))  # type: ignore[misc]

    def evidence(self, scores: Tensor, answer: Answer | None) -> Evidence:
        """Blend in the kernel member's `answer`. For labels that it does not cover, the trees stand in."""
        if answer is None or self.kernel is None:
            return Evidence(scores, scores)
        ridge, votes = (scores.index_copy(1, self.kernel.labels, part) for part in answer[:2])
        blend = scores + self.kernel.share * (ridge.clamp(0, 1) - scores)
        return Evidence(blend, scores, Answer(ridge, votes, answer.nearest))

    def finish(self, evidence: Evidence) -> Tensor:
        """Return the calibrated scores, with no child above its parent."""
        scores = evidence.blend
        if self.weights.shape[0]:
            scores = calibrate(evidence, self.frequencies, self.weights, self.paths)
        elif evidence.kernel is None:
            return scores
        return cap_by_parents(scores, self.hierarchy, self.steps)


class OutOfBag:
    """Scores the training rows by the members that have not seen them.

    Attributes:
        scoring: The steps that have been fitted so far.
        judged: The rows on which choices are made.
    """

    def __init__(self, predictor: Predictor, bags: Bags, hierarchy: Hierarchy, paths: Paths | None) -> None:
        self._predictor, self._bags, self._left_out = predictor, bags, bags.left_out(predictor.trees)
        self._answers: Answer | None = None
        none = self._left_out.new_empty(0, dtype=torch.float32)
        self.scoring = Scoring(hierarchy, None, none, none, paths)
        self.judged = bags.sample(max(_JUDGED_CELLS // len(hierarchy), 1))

    def _tree_scores(self, rows: Tensor) -> Tensor:
        places, own = self._bags.examples.features.share_of(rows)
        scores = self._predictor.scores(own, self._left_out[rows[places]])
        return scores if ranks.size() == 1 else ranks.gather_rows(scores)[ranks.gather_rows(places).argsort()]

    @cached_property
    def _judged_scores(self) -> Tensor:
        return self._tree_scores(self.judged)

    def _evidence(self, rows: Tensor, scores: Tensor) -> Evidence:
        answer = None if self._answers is None else Answer(*(part[rows] for part in self._answers))
        return self.scoring.evidence(scores, answer)

    def truth(self, rows: Tensor) -> Tensor:
        """Return the (rows, labels) indicators."""
        return self._bags.examples.labels.take(rows).to_dense()

    def add_kernel(self, by_name: Tensor, calibrated: bool) -> None:
        """Fit the kernel member. `by_name` has the labels in the order of their names."""
        kernel = KernelMember().to(self.judged.device)
        importances = genie3_importances(self._predictor, self._bags.examples.features.width)
        votes = calibrated and self.scoring.paths is None
        with task("Fitting the kernel member"):
            self._answers = kernel.fit(self._bags, self._tree_scores, importances, by_name, votes)
        self.scoring = self.scoring._replace(kernel=kernel)

    def add_calibration(self) -> None:
        """Fit the calibration."""
        frequencies = (self.truth(self.judged).sum(0).double() / len(self.judged)).float()
        unseen = ~self._judged_scores[:, 0].isnan()
        rows = self.judged[unseen]
        evidence = self._evidence(rows, self._judged_scores[unseen])
        weights = fit_calibration(self.truth(rows), evidence, frequencies, self.scoring.paths)
        self.scoring = self.scoring._replace(frequencies=frequencies, weights=weights)

    def scores(self, rows: Tensor) -> Tensor:
        """Return the final (rows, labels) scores, with NaN for a row that every tree has seen."""
        scores = self._judged_scores.clone() if torch.equal(rows, self.judged) else self._tree_scores(rows)

        def finish(some: slice) -> None:
            scores[some] = self.scoring.finish(self._evidence(rows[some], scores[some]))

        in_pieces(finish, len(rows), 32 * scores.shape[1], scores.device)
        return scores


def path_ends(bags: Bags, hierarchy: Hierarchy) -> list[int]:
    """Return the labels at which the rows' paths end if each row has exactly one, and otherwise none."""
    if any(len(parents) > 1 for parents in hierarchy.parents):
        return []
    rows = bags.weights.nonzero()[:, 0]
    holders, labels = bags.examples.labels.non_zeros(rows)
    depths = torch.tensor(hierarchy.depths, device=rows.device)[labels]
    deepest = extreme_by(holders, depths, len(rows), "amax", -1)
    if not torch.equal(deepest, add_by(holders, torch.ones_like(holders), len(rows))):
        return []
    return labels[depths == deepest[holders]].bincount().nonzero()[:, 0].tolist()


def paths_to(ends: Sequence[int], hierarchy: Hierarchy, device: torch.device) -> Paths:
    """Return the paths of a tree that lead to these labels."""
    none = len(hierarchy)
    parents = torch.tensor([*((*own, none)[0] for own in hierarchy.parents), none])
    levels = [torch.tensor(ends, dtype=torch.int64)]
    while (parents[levels[-1]] != none).any():
        levels.append(parents[levels[-1]])
    return Paths(torch.stack(levels, 1).to(device), parents[:-1].to(device))
