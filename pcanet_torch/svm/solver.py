"""The choice between the two solvers, and the memory that they take. It is the same on every device."""

import torch

from .._core.memory import piece_bytes
from .dual import FULL_STEPS, MOST_ROWS, first_working_size, solve_dual
from .feature_matrix import FeatureMatrix, is_tall
from .gram import tile_bytes
from .hessians import spare_bytes
from .objective import Problems, Solution
from .primal import solve_primal
from .products import WORTH_A_TWIN

# Support vectors per column. Nearer to 1 their Gram matrix is all but singular, and full steps cycle.
_MOST_SUPPORT = 0.75


def solve(matrix: FeatureMatrix, problems: Problems) -> Solution:
    """Solve tall features for the weights, and wide ones through their Gram matrix.

    Tall features of many small classes try the Gram matrix first: a class then tends to have fewer support
    vectors than there are columns. Where float32 is too coarse for a Gram matrix it is made again in
    float64. Where the support vectors outgrow it, the solver for the weights takes over.
    """
    if is_tall(matrix.rows, matrix.width):
        if _has_small_classes(matrix.rows, matrix.width, len(problems.targets)):
            most_support = _MOST_SUPPORT * matrix.width
            brief = problems._replace(max_iter=min(problems.max_iter, FULL_STEPS), most_support=most_support)
            if (solution := solve_dual(matrix, brief, torch.float64)).gap <= problems.tol:
                return solution
        matrix.lay_out(spare_bytes(matrix.device))
        return solve_primal(matrix, problems)
    if matrix.holds_bytes:
        dtype = torch.uint8
        # Sparse rows need no tiles, and give a Gram matrix of half the size.
        matrix.compress(4 * min(matrix.rows, MOST_ROWS) ** 2 + 2 * tile_bytes(matrix.device))
    else:
        dtype = torch.float64 if matrix.rows * matrix.width < WORTH_A_TWIN else torch.float32
    solution, exact = solve_dual(matrix, problems, dtype), dtype != torch.float32
    if solution.gap <= problems.tol or (solution.steps >= problems.max_iter and exact):
        return solution
    if matrix.rows > MOST_ROWS:
        return solve_primal(matrix, problems, solution)
    return solution if exact else solve_dual(matrix, problems, torch.float64)


def solver_bytes(rows: int, columns: int, problems: int, device: torch.device) -> int:
    """Estimate the memory that `solve` takes beside the features."""
    tables = 56 * rows * problems + 2 * tile_bytes(device) + spare_bytes(device) + 4 * piece_bytes(device)
    if is_tall(rows, columns):
        spare = spare_bytes(device)
        copies = min(8 * columns**2 * problems, spare) + min(8 * rows * columns, spare)
        gram = 9 * rows**2 if _has_small_classes(rows, columns, problems) else 0
        return tables + max(copies, gram) + 48 * columns * problems + 100 * columns**2
    complete = first_working_size(rows, problems) == rows
    gram = 8 * min(rows, MOST_ROWS) ** 2
    return tables + (gram * 9 // 8 if complete else 2 * gram) + 6 * columns * problems


def _has_small_classes(rows: int, columns: int, problems: int) -> bool:
    """Return whether a Gram matrix of tall features is cheap beside a Hessian for each problem."""
    return rows <= min(100 * problems, 10 * columns, MOST_ROWS // 4)
