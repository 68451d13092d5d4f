"""The solver for wide features: Newton's method on a Gram matrix that all the classes share.

The weights are a sum of rows, w = Σ β·x. Given the set S of rows inside the margin, the best β solves
(K_SS + I/2C)·β = y_S, so each step guesses S and solves that exactly. With many rows, the Gram
matrix covers only a working set, and a pass over the features finds the rows that it still lacks.
Classes that have few of those rows in common each go on with a working set of their own.
"""

import math
from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from .._core import ranks
from .._core.memory import piece_bytes
from .._core.progress import task
from .._core.threads import parallel_map
from .feature_matrix import FeatureMatrix
from .gram import gram_matrix
from .linear_systems import solve_positive
from .objective import (
    Patience,
    Problems,
    Solution,
    first_cost,
    next_costs,
    objective,
    slacks,
    step_lengths,
)
from .products import masked_sums

MOST_ROWS = 1 << 15  # of a Gram matrix, which then takes 8.6 GB

# Full Newton steps mostly end in a dozen, but can cycle. After these, problems restart with a line search.
FULL_STEPS = 30
_ROUGH_STEPS = 3  # for a working set that many rows have yet to join
_GROWTH_APART = 480  # rows that may always join one problem's set: two panels of the sparse Gram twin
_NEAR = 0.02  # rows this close to a margin join the working set, and stay in it


def first_working_size(rows: int, problems: int) -> int:
    """Return how many rows to start with: all, unless that costs more than several passes would."""
    affordable = 200 * max(problems, 20)
    return rows if rows <= min(2 * affordable, MOST_ROWS) else min(affordable, MOST_ROWS // 2)


def solve_dual(matrix: FeatureMatrix, problems: Problems, dtype: torch.dtype) -> Solution:
    """Solve with rows multiplied in `dtype`. The gap stays open if the working sets outgrow `MOST_ROWS`."""
    size = first_working_size(matrix.rows, len(problems.targets))
    going = sets = [_WorkingSet(matrix, problems, dtype, size)]
    while going:
        parallel_map(_WorkingSet.solve, sorted(going, key=lambda each: -len(each.rows)))
        if len(sets) == 1 and sets[0].gains_apart():
            going = sets = sets[0].apart()
        if going[0].complete and going[0].trusted:
            outputs = going[0].own_outputs[:, matrix.mine]
        else:
            outputs = matrix.times(_joined([each.weights for each in going]))
            outputs += _joined([each.biases for each in going])[:, None]
        # The sets share the room of one Gram matrix, unless all the rows would have fitted in that.
        entries = {each: each.support() ** 2 if matrix.rows > MOST_ROWS else 0 for each in sets}
        for each, own in zip(going, outputs.chunk(len(going)), strict=True):
            room = MOST_ROWS**2 - sum(entries.values()) + entries[each]
            each.review(own, math.isqrt(max(room, 0)))
        going = [each for each in going if each.solution is None]
    weights, biases, tables, gaps, steps = zip(*(each.solution for each in sets), strict=True)
    return Solution(_joined(weights), _joined(biases), _joined(tables), max(gaps), max(steps))


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts))


class _WorkingSet:
    """The rows that may matter to some problems, and the problems' coefficients on those rows."""

    def __init__(self, matrix: FeatureMatrix, problems: Problems, dtype: torch.dtype, size: int) -> None:
        self.matrix, self.problems, self.dtype = matrix, problems, dtype
        self.rows, self.least_growth = matrix.sample(size), size // 2
        self.coefficients = self.rows.new_zeros(len(problems.targets), size, dtype=torch.float64)
        self.complete, self.trusted = size == matrix.rows, dtype != torch.float32
        self.steps, self.rough = 0, False
        self.known: tuple[Tensor, Tensor] | None = None  # the last Gram matrix, and its rows that stay
        self.solution: Any = None

    def solve(self) -> None:
        """Solve on these rows alone."""
        matrix, problems, dtype = self.matrix, self.problems, self.dtype
        self.gram, self.known = gram_matrix(matrix, self.rows, self.known, dtype), None
        most_steps = min(_ROUGH_STEPS, problems.max_iter) if self.rough else problems.max_iter
        posed = problems._replace(targets=matrix.at(problems.targets, self.rows), max_iter=most_steps)
        coefficients, taken = _share_out(self.gram, self.coefficients, posed)
        self.coefficients, self.steps = coefficients, self.steps + taken
        self.own_outputs, lengths = _times(coefficients, self.gram), self.gram.diagonal().double().sqrt()
        wanted = problems.kept if self.complete and self.trusted else None
        precision = dtype if dtype == torch.float64 else _precision(coefficients, self.own_outputs, lengths)
        self.weights = matrix.weighted_sum(coefficients[:wanted].to(precision), self.rows)
        self.biases = coefficients.sum(1) * matrix.intercept

    def support(self) -> int:
        """Return how many rows have a coefficient."""
        return int(self.coefficients.any(0).sum())

    def gains_apart(self) -> bool:
        """Return whether a Gram matrix for each problem would cost under half as much as this one.

        Only the sparse twin, whose products are int32, is as quick on small matrices as on large ones.
        """
        if self.complete or self.gram.dtype != torch.int32:
            return False
        return 2 * int(self.coefficients.count_nonzero(1).square().sum()) < self.support() ** 2

    def apart(self) -> list["_WorkingSet"]:
        """Return a working set for each problem. They start with these rows."""
        parts = [copy(self) for _ in self.coefficients]
        for number, part in enumerate(parts):
            own = slice(number, number + 1)
            part.problems = self.problems._replace(targets=self.problems.targets[own])
            part.coefficients, part.own_outputs = self.coefficients[own], self.own_outputs[own]
            part.weights, part.biases = self.weights[own], self.biases[own]
            part.least_growth = _GROWTH_APART
        return parts

    def review(self, outputs: Tensor, most_rows: int) -> None:
        """Set `solution`, or else change the rows for those that the `outputs` of all rows call for."""
        matrix, problems, coefficients = self.matrix, self.problems, self.coefficients
        targets, trusted = problems.targets, self.trusted
        posed, lengths = matrix.at(targets, self.rows), self.gram.diagonal().double().sqrt()
        places, own = matrix.own(self.rows)
        if trusted and not self.complete:
            outputs[:, own] = self.own_outputs[:, places]

        gaps, urgency = self.biases.clone(), self.biases.new_zeros(targets.shape[1])
        staying = coefficients.any(0)
        for group in _groups(len(targets), matrix.rows, matrix.device):
            slack = slacks(targets[group], outputs[group]).index_fill_(1, own, -torch.inf)
            loss = ranks.add_up(slack.clamp(min=0).square_().sum(1))
            inner = self.own_outputs[group] if trusted else matrix.at(outputs[group], self.rows)
            with ranks.alone():
                gaps[group] = _gaps(coefficients[group], posed[group], inner, lengths, problems.C, loss)
            urgency += _nearness(targets[group], slack)[gaps[group] > problems.tol].sum(0)
            staying |= _nearness(posed[group], slacks(posed[group], inner)).any(0)
        urgency, staying = ranks.gather_rows(urgency), staying.nonzero()[:, 0]
        waiting = int(urgency.count_nonzero())
        joining = max(0, min(waiting, max(len(staying) // 2, self.least_growth), most_rows - len(staying)))
        if (not joining and not self.rough) or self.steps >= problems.max_iter:
            self.solution = Solution(self.weights, self.biases, outputs, float(gaps.max()), self.steps)
            return
        self.rows = torch.cat([self.rows[staying], urgency.topk(joining).indices.sort().values])
        self.coefficients = pad(coefficients[:, staying], (0, joining))
        self.known, self.rough = (self.gram, staying), 0 < joining < waiting


def _groups(problems: int, rows: int, device: torch.device) -> list[slice]:
    """Split the problems into groups whose tables of a value per row are small."""
    size = max(1, piece_bytes(device) // (8 * rows))
    return [slice(first, first + size) for first in range(0, problems, size)]


def _nearness(targets: Tensor, slack: Tensor) -> Tensor:
    """Return how far each row is inside a margin that is a little wider than the true one."""
    return slack.add(targets.abs(), alpha=_NEAR).clamp_(min=0)


def _times(coefficients: Tensor, gram: Tensor) -> Tensor:
    """Return `coefficients @ gram`, where most coefficients are zero."""
    return masked_sums(gram, coefficients, None)[:, :-1]


def _precision(coefficients: Tensor, outputs: Tensor, lengths: Tensor) -> torch.dtype:
    """Return float32 unless the rows all but cancel in w, as equal rows of different classes do."""
    terms = (coefficients * lengths).square().sum(1)
    return torch.float64 if (terms > 1e5 * (coefficients * outputs).sum(1)).any() else torch.float32


def _gaps(
    coefficients: Tensor,
    targets: Tensor,
    outputs: Tensor,
    lengths: Tensor,
    C: float,
    outside: Tensor | float = 0,
) -> Tensor:
    """Bound each problem's relative duality gap. `outside` is the squared slack of all other rows."""
    slack, signed = slacks(targets, outputs), targets.sign() * coefficients
    alpha = (signed.clamp(min=0) / targets.abs()).where(targets != 0, 0)
    gap = (C * (slack.clamp(min=0) - alpha / (2 * C)).square() - alpha * slack.clamp(max=0)).sum(1)
    # Multipliers of the wrong sign count as zero, which moves w by at most this far.
    moved = -signed.clamp(max=0) @ lengths
    value = objective((coefficients * outputs).sum(1).abs(), slack, C)
    return (gap + moved.square() / 2 + C * outside) / (value + C * outside)


def _share_out(gram: Tensor, coefficients: Tensor, problems: Problems) -> tuple[Tensor, int]:
    """Run `_newton` on each rank's share of the problems, and join the results."""
    share = ranks.share(len(coefficients))
    own = slice(share.start, share.stop)
    solved, targets, steps = coefficients[own], problems.targets[own], 0
    with ranks.alone(), task("Solving the SVM", len(solved)) as advance:
        for group in _groups(len(solved), len(gram), gram.device):
            steps = max(
                steps, _newton(gram, solved[group], problems._replace(targets=targets[group]), advance)
            )
    return ranks.gather_rows(solved), max(ranks.gather(steps))


def _newton(gram: Tensor, solved: Tensor, problems: Problems, advance: Callable[[float], None]) -> int:
    """Improve the coefficients `solved` in place, and return the number of steps taken."""
    C, lengths = problems.C, gram.diagonal().double().sqrt()
    unsolved = torch.arange(len(solved), device=gram.device)
    targets, coefficients, outputs = problems.targets, solved, _times(solved, gram)
    costs = solved.new_full((len(solved),), C)
    patience = Patience(costs)
    for step in range(problems.max_iter):
        # Half the tolerance is left for the rows outside the working set.
        going = _gaps(coefficients, targets, outputs, lengths, C) > problems.tol / 2
        if step > FULL_STEPS:
            values = objective((coefficients * outputs).sum(1), slacks(targets, outputs), C)
            going &= patience.lasts(unsolved, values, costs == C)
        going = going.nonzero()[:, 0]
        advance(len(unsolved) - len(going))
        unsolved, costs, targets, coefficients, outputs = (
            each[going] for each in (unsolved, costs, targets, coefficients, outputs)
        )
        if not len(unsolved):
            return step
        if step == FULL_STEPS:
            coefficients, outputs = 0 * coefficients, 0 * outputs
            costs[:] = first_cost(float(lengths.square().mean()), C)
        slack = slacks(targets, outputs)
        if step < FULL_STEPS:
            inside = _next_guess(coefficients, targets, slack)
            if inside.sum(1).max() > problems.most_support:
                break
            coefficients = _fit_rows(gram, targets, inside, costs)
            outputs = _times(coefficients, gram)
        else:
            direction = _fit_rows(gram, targets, slack > 0, costs) - coefficients
            change = _times(direction, gram)
            slope, curvature = (direction * outputs).sum(1), (direction * change).sum(1)
            taken = step_lengths(slope, curvature, slack, targets * change, costs)
            coefficients, outputs = coefficients + taken * direction, outputs + taken * change
            costs = next_costs(costs, slack > 0, slacks(targets, outputs) > 0, C)
        # A system that rounding has made singular gives NaN, which ends that problem where it was.
        solved[unsolved] = torch.where(
            coefficients.isfinite().all(1, keepdim=True), coefficients, solved[unsolved]
        )
    return problems.max_iter


def _next_guess(coefficients: Tensor, targets: Tensor, slack: Tensor) -> Tensor:
    """Keep the rows whose multipliers are positive, and add the worst of each side's other rows.

    Adding them all would make the early systems far larger than the last.
    """
    inside = targets * coefficients > 0
    room = min(max(64, int(inside.sum(1).max()) // 2), slack.shape[1])
    for side in 1, -1:
        worst = (slack * ((side * targets > 0) & (coefficients == 0))).topk(room, sorted=False)
        inside |= torch.zeros_like(inside).scatter_(1, worst.indices, worst.values > 0)
    return inside


def _fit_rows(gram: Tensor, targets: Tensor, inside: Tensor, costs: Tensor) -> Tensor:
    """Solve (K_SS + I/2C)·β = y_S for each problem's rows S, with C times each row's weight.

    Systems of like size go in one batch.
    """
    sizes = inside.count_nonzero(1)
    rows = pad_sequence(inside.nonzero()[:, 1].split(sizes.tolist()), True, -1)
    sizes, order = sizes.sort(descending=True)
    solved = torch.zeros_like(targets, dtype=torch.float64)
    listed, batches, start = sizes.tolist(), [], 0
    room = piece_bytes(gram.device) // (32 if gram.is_cpu else 4)
    while start < len(listed) and listed[start]:
        batches.append(slice(start, start + max(1, room // (4 * listed[start] ** 2))))
        start = batches[-1].stop

    def solve(batch: slice) -> tuple[Tensor, Tensor, Tensor]:
        members = order[batch, None]
        chosen = rows[order[batch], : listed[batch.start]]
        real, own = chosen >= 0, targets[members, chosen].double()
        systems = gram[chosen[:, :, None], chosen[:, None, :]].double()
        # A vast diagonal cuts the rows that pad a smaller system off from the others.
        systems.diagonal(dim1=1, dim2=2).add_(torch.where(real, 0.5 / (costs[members] * own.square()), 1e200))
        return members, chosen, solve_positive(systems, own.sign()) * real

    # Side by side on a CPU, unless the systems are large enough to keep its threads busy one at a time.
    spread = gram.is_cpu and listed[0] <= 3000
    for members, chosen, values in parallel_map(solve, batches) if spread else map(solve, batches):
        solved.index_put_((members, chosen), values, accumulate=True)
    return solved
