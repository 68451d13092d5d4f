"""The primal solver's Newton systems: (I + 2C·XᵀX)·d = right, over each problem's rows inside the margin."""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from .._core import ranks
from .._core.memory import empty, piece_bytes
from .._core.private import product
from .._core.threads import parallel_map
from .feature_matrix import MOST_FACTORED_COLUMNS, FeatureMatrix
from .linear_systems import conjugate_gradients, solve_positive

MOST_ITERATIVE_STEPS = 40  # Newton steps by conjugate gradients, where factoring can take over

_SMALL = 3e8  # multiply-adds in all the Hessians. Below it, factoring takes fewer calls than iterating
_SHARE = 0.1  # of the residual, which conjugate gradients may leave
_SAMPLE = 6  # rows per column that the preconditioner is made from, at least
_INSIDE = 0.01  # the share of the rows that it takes to be inside a margin


def problems_at_once(matrix: FeatureMatrix) -> int:
    """Return how many problems to solve together, so that their Hessians and tables fit in memory."""
    side = matrix.columns if matrix.width <= MOST_FACTORED_COLUMNS else 1
    # Tables of a value per row are quicker while small. With long rows, sharing each pass matters more.
    quick = max(piece_bytes(matrix.device) // (6 * matrix.rows), matrix.columns // 64)
    return max(1, min(quick, spare_bytes(matrix.device) // (8 * side**2)))


def spare_bytes(device: torch.device) -> int:
    """Return the most that the Hessians may take, and likewise a copy of the features."""
    return piece_bytes(device) * (16 if device.type == "cpu" else 1)


class NewtonSystems:
    """Solves by conjugate gradients for as long as they end quickly, and by factoring from then on.

    The first needs only passes over the rows, and one preconditioner serves all the problems. The second
    does not mind the conditioning, and keeps each XᵀX up to date with the rows that cross the margin.
    """

    def __init__(self, matrix: FeatureMatrix, problems: int, C: float) -> None:
        self.matrix, self.narrow = matrix, matrix.width <= MOST_FACTORED_COLUMNS
        self.small = self.narrow and problems * matrix.rows * matrix.columns**2 < _SMALL
        self.mean_square = 0.0
        if self.narrow:
            cheap = piece_bytes(matrix.device) // (8 * matrix.columns)
            rows = matrix.sample(max(_SAMPLE * matrix.columns, cheap))
            self.sample = matrix.own_rows(matrix.own(rows)[1], torch.float32) / len(rows) ** 0.5
            self.mean_square = float(ranks.add_up(self.sample.square().sum()))
        # Taking rows off a sum leaves their rounding behind, which has to stay far below the identity.
        self.afresh = C * self.mean_square * matrix.rows > 1e12
        self.inverse: tuple[float, Tensor] | None = None
        self.restart()

    def restart(self) -> None:
        """Begin on other problems."""
        self.iterative_steps = 0 if self.small else MOST_ITERATIVE_STEPS
        self.known: tuple[Tensor, Tensor] | None = None  # each problem's rows, and this rank's part of XᵀX

    def solve(self, problems: Tensor, inside: Tensor, right: Tensor, costs: Tensor) -> Tensor:
        """Return the directions of some `problems`, which are among those of the last call.

        `inside` says which rows are inside each margin: as booleans, or as the rows' weights and zeros.
        """
        if self.iterative_steps or not self.narrow:
            direction, ended = self._iterate(inside, right, costs)
            if ended or not self.narrow:
                self.iterative_steps -= 1
                return direction
            self.iterative_steps = 0
        direction = ranks.from_rank(0, self._factor(problems, inside, right, costs))
        return torch.where(direction.isnan(), right, direction)

    def _iterate(self, inside: Tensor, right: Tensor, costs: Tensor) -> tuple[Tensor, bool]:
        """Solve by conjugate gradients, and say whether they ended."""
        if self.narrow:
            inverse = self._preconditioner(float(costs.median()))
            dtype, most = torch.float32, _affordable_steps(inside, self.matrix.columns)
        else:  # nothing is left to take over
            dtype, most = torch.float64, 250
        doubled = 2 * costs[:, None].to(dtype)

        def curve(vectors: Tensor) -> Tensor:
            return vectors.addcmul(doubled, self.matrix.masked_sum(inside, vectors))

        def precondition(vectors: Tensor) -> Tensor:
            # Ranks with other threads or processors round differently, and each step would magnify that.
            return ranks.from_rank(0, product(vectors, inverse)) if self.narrow else vectors.clone()

        direction, ended = conjugate_gradients(curve, precondition, right.to(dtype), _SHARE, most)
        return direction.double(), ended

    @cached_property
    def _moments(self) -> Tensor:
        columns = self.sample.T.contiguous()
        return ranks.add_up(product(columns, columns))

    def _preconditioner(self, cost: float) -> Tensor:
        """Return the inverse of a typical problem's Hessian, from a sample of the rows."""
        if self.inverse is None or self.inverse[0] != cost:
            typical = self._moments * (2 * cost * _INSIDE * self.matrix.rows)
            typical.diagonal().mul_(1.0001).add_(1)  # positive definite in spite of rounding
            lower = torch.linalg.cholesky_ex(typical.mT).L
            lower.diagonal().clamp_(min=1)  # as it is unless factoring failed, when a zero would raise
            self.inverse = cost, torch.cholesky_inverse(lower).mT
        return self.inverse[1]

    def _factor(self, problems: Tensor, inside: Tensor, right: Tensor, costs: Tensor) -> Tensor:
        """Solve by Cholesky, having brought each XᵀX up to date."""
        matrix = self.matrix
        inside = inside.to(torch.promote_types(inside.dtype, torch.int8))
        if self.known is None or self.afresh:
            common = inside.amin(0, keepdim=True)
            shared = right.new_zeros(1, matrix.columns, matrix.columns)
            _add_scatters(shared, matrix, common)
            count = int(problems.max()) + 1
            copies = empty(right, (count, *shared.shape[1:]), right.dtype).copy_(shared)
            self.known = common.repeat(count, 1), copies
        before, scatters = self.known
        signs = inside - before.index_select(0, problems)
        before.index_copy_(0, problems, inside)

        def solve(batch: slice) -> Tensor:
            systems = scatters.index_select(0, problems[batch])
            _add_scatters(systems, matrix, signs[batch])
            scatters.index_copy_(0, problems[batch], systems)
            systems = ranks.add_up(systems).mul_(2 * costs[batch, None, None])
            systems.diagonal(dim1=1, dim2=2).add_(1)
            return solve_positive(systems, right[batch]) if self.small else _solve_used(systems, right[batch])

        size = max(1, piece_bytes(matrix.device) // (16 if right.is_cpu else 4) // scatters[0].nbytes)
        batches = [slice(first, first + size) for first in range(0, len(inside), size)]
        side_by_side = right.is_cpu and ranks.size() == 1
        return torch.cat(parallel_map(solve, batches) if side_by_side else list(map(solve, batches)))


def _affordable_steps(inside: Tensor, columns: int) -> int:
    """Return about how many passes over the rows `inside` the margins cost as much as factoring twice.

    Both are counted in multiply-adds of a matrix product. A pass is bound by memory, and has a fixed cost.
    """
    rows = int(ranks.add_up(inside.count_nonzero()))
    factoring = len(inside) * columns**3 / 3 + 0.4 * rows * columns**2
    one_pass = 8 * rows * columns + 3e7
    return max(16, int(2 * factoring / one_pass))


def _add_scatters(totals: Tensor, matrix: FeatureMatrix, signs: Tensor) -> None:
    """Add to each of `totals` the sum of `sign · x xᵀ` over this rank's rows. Most signs are zero."""
    problems, rows = signs.nonzero(as_tuple=True)
    rows = pad_sequence(rows.split(problems.bincount(minlength=len(signs)).tolist()), True, -1)
    factors = (signs.gather(1, rows.clamp(min=0)) * (rows >= 0))[..., None]
    step = max(256, piece_bytes(totals.device) // (8 * totals[:, 0].nbytes))
    for top in range(0, rows.shape[1], step):
        tile = matrix.own_rows(rows[:, top : top + step].clamp(min=0), totals.dtype)
        totals.baddbmm_((tile * factors[:, top : top + step]).mT, tile)


def _solve_used(systems: Tensor, right: Tensor) -> Tensor:
    """Solve without the columns that are zero in every row inside a margin, where a system is I."""
    used = (systems.diagonal(dim1=1, dim2=2) != 1).any(0).nonzero()[:, 0]
    if len(used) < right.shape[1]:
        systems = systems.index_select(1, used).gather(2, used.expand(len(systems), len(used), -1))
    return right.index_copy(1, used, solve_positive(systems, right[:, used]))
