"""The choice between the two solvers, and the memory that they take. It is the same on every device."""

import torch

from .._core import ranks
from .._core.memory import piece_bytes
from .._core.private import multiplies_bytes
from .dual import MOST_ROWS, first_working_size, solve_dual
from .feature_matrix import MOST_FACTORED_COLUMNS, FeatureMatrix
from .gram import tile_bytes
from .hessians import spare_bytes
from .objective import Problems, Solution
from .primal import solve_primal
from .products import WORTH_A_TWIN


def solve(matrix: FeatureMatrix, problems: Problems) -> Solution:
    """Solve tall features for the weights, and wide ones through their Gram matrix.

    Where float32 is too coarse for the Gram matrix it is made again in float64. Where the support vectors
    outgrow it, the solver for the weights takes over.
    """
    if _is_tall(matrix.rows, matrix.width):
        matrix.lay_out(spare_bytes(matrix.device))
        return solve_primal(matrix, problems)
    if matrix.holds_bytes and all(ranks.gather(multiplies_bytes(matrix.device))):
        dtype = torch.uint8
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
    tables = 80 * rows * problems + 2 * tile_bytes(device) + 4 * piece_bytes(device)
    if _is_tall(rows, columns):
        spare = spare_bytes(device)
        copies = min(8 * columns**2 * problems, spare) + min(8 * rows * columns, spare)
        return tables + copies + 48 * columns * problems + 100 * columns**2
    complete = first_working_size(rows, problems) == rows
    gram = 8 * min(rows, MOST_ROWS) ** 2
    return tables + (gram * 9 // 8 if complete else 2 * gram) + 6 * columns * problems


def _is_tall(rows: int, columns: int) -> bool:
    return columns < rows and columns <= MOST_FACTORED_COLUMNS
