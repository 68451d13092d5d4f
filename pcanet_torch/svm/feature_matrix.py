"""The feature matrix as the solvers see it: products taken a tile at a time, over the rows of all ranks."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._core import ranks
from .._core.backend import compiler_for
from .._core.memory import empty
from .products import WORTH_A_TWIN, all_outputs, masked_sums, pick, products, row_sums, tiles
from .sparse import Matrix, SparseRows, compressed, gains_from_compression

MOST_FACTORED_COLUMNS = 2048  # beside the intercept's, in a Hessian that is factored
_WORTH_COMPRESSING = 2e11  # multiply-adds in the product of all the rows with each other


def is_tall(rows: int, columns: int) -> bool:
    """Return whether features have more rows than columns, and few enough columns to factor a Hessian."""
    return columns < rows and columns <= MOST_FACTORED_COLUMNS


class FeatureMatrix:
    """Every rank's `values` one under another, with a last column of ones if there is an intercept.

    Row numbers count across the ranks, and each method gives every rank the same answer. The exceptions are
    tables of a value per problem and row, of which a rank takes and is given only its own rows.

    Attributes:
        width: The columns of `values`. `columns` also counts the intercept's.
        mine: This rank's rows among all the `rows`.
        bounds: Each column's lowest and highest value, `(2, width)` on the host. None for wide bytes.
        holds_bytes: Whether all values are whole numbers from 0 to 255.
    """

    def __init__(self, values: Matrix, device: torch.device, intercept: bool) -> None:
        # Features stay on the host if a GPU has no room to spare, and each pass then brings them in tiles.
        if isinstance(values, Tensor) and (
            device.type == "cpu"
            or (device.type == "cuda" and 3 * values.nbytes < torch.cuda.mem_get_info(device)[0])
        ):
            values = values.to(device)
        self.values, self.device, self.intercept = values, device, intercept
        counts, widths, kinds = zip(*ranks.gather((*values.shape, values.dtype)), strict=True)
        if len(set(widths)) > 1:
            raise ValueError(f"the ranks have different numbers of features: {widths}")
        self.width: int = widths[0]
        self.bounds, self.holds_bytes = None, True
        if is_tall(sum(counts), self.width) or not set(kinds) <= {torch.uint8, torch.bool}:
            self.bounds, self.holds_bytes = _survey(self.values)
        self.first = sum(counts[: ranks.rank()])
        self.mine = slice(self.first, self.first + len(values))
        self.rows, self.columns = sum(counts), self.width + intercept

    def lay_out(self, room: int) -> None:
        """Copy the values into the rows and type that many passes read fastest, if that fits in `room`."""
        values = self.values
        narrow = values.dtype.is_floating_point and values.dtype.itemsize <= 4
        dtype = torch.uint8 if self.holds_bytes else torch.float32 if narrow else torch.float64
        if values.numel() < WORTH_A_TWIN:  # plain torch would widen them at every pass
            dtype = torch.float64
        if values.numel() * dtype.itemsize > room:
            return
        values = values[:, :]
        if values.dtype != dtype or values.stride(1) != 1:
            values = empty(values, values.shape, dtype).copy_(values)
        self.values = values

    def compress(self, room: int) -> None:
        """Copy many rows of mostly zero bytes into a sparse matrix, if that fits in `room`."""
        values, has_twins = self.values, ranks.size() == 1 and compiler_for(self.device) == "numba"
        if not isinstance(values, Tensor) or values.dtype != torch.uint8 or not values.is_contiguous():
            return
        many = self.rows**2 * self.width >= _WORTH_COMPRESSING
        if has_twins and many and gains_from_compression(values, room):
            self.values = SparseRows(compressed(values))

    def numel(self) -> int:
        """Return how many values this rank has."""
        return self.values.numel()

    def own(self, rows: Tensor) -> tuple[Tensor | slice, Tensor]:
        """Return where in `rows` this rank's rows stand, and their numbers in `values`."""
        if len(self.values) == self.rows:
            return slice(None), rows
        places = ((rows >= self.first) & (rows < self.first + len(self.values))).nonzero()[:, 0]
        return places, rows[places] - self.first

    def at(self, table: Tensor, rows: Tensor) -> Tensor:
        """Return the entries of a `(problems, own rows)` table for these `rows` of all ranks."""
        places, own = self.own(rows)
        return _assembled(table.index_select(1, own).T, places, len(rows)).T.contiguous()

    def times(self, weights: Tensor) -> Tensor:
        """Return float64 outputs `(problems, own rows)`. Only float64 `weights` may end in an intercept."""
        if weights.dtype == torch.float64:
            return all_outputs(self.values, weights)
        return products(self.values, weights, torch.float64).T.contiguous()

    def masked_sum(self, factors: Tensor, along: Tensor | None = None) -> Tensor:
        """Return `factors` `(problems, own rows)` times the rows, and with `along` times their outputs."""
        return ranks.add_up(masked_sums(self.values, factors, along)[:, : self.columns])

    def sample(self, size: int) -> Tensor:
        """Return the numbers of `size` rows drawn at random, in order, and the same at every call."""
        if size >= self.rows:
            return torch.arange(self.rows, device=self.device)
        shuffled = torch.randperm(self.rows, generator=torch.Generator().manual_seed(0), device="cpu")
        return shuffled[:size].sort().values.to(self.device)

    def weighted_sum(self, coefficients: Tensor, rows: Tensor) -> Tensor:
        """Return `coefficients` `(problems, rows)` times those rows of `values`, in their own dtype."""
        used = coefficients.any(0)
        coefficients, rows = coefficients[:, used], rows[used]
        places, own = self.own(rows)
        return ranks.add_up(row_sums(self.values, coefficients[:, places], own))

    def own_rows(self, rows: Tensor, dtype: torch.dtype) -> Tensor:
        """Return the rows of `values` with these numbers, in `dtype` and with the intercept's column."""
        tile = pick(self.values, rows.flatten()).to(self.device).to(dtype).unflatten(0, rows.shape)
        return pad(tile, (0, 1), value=1) if self.intercept else tile

    def column_share(self, rows: Tensor, columns: slice, dtype: torch.dtype) -> Tensor:
        """Return this rank's share of `columns`, for `rows` of all ranks."""
        places, own = self.own(rows)
        tile = _assembled(pick(self.values, own, columns).to(self.device).to(dtype), places, len(rows))
        share = ranks.share(tile.shape[1])
        return tile[:, share.start : share.stop]


def _assembled(part: Tensor, places: Tensor | slice, rows: int) -> Tensor:
    """Return that many `rows`, with each rank's `part` in its `places`."""
    if ranks.size() == 1:
        return part
    whole = part.new_zeros(rows, part.shape[1])
    whole[places] = part
    return ranks.add_up(whole)


def _survey(values: Matrix) -> tuple[Tensor, bool]:
    """Return the bounds of each column over all ranks, and whether all values are bytes. Refuse NaN."""
    dtype = values.dtype if values.dtype in (torch.uint8, torch.float32) else torch.float64
    low = torch.full((values.shape[1],), torch.inf, dtype=torch.float64, device=values.device)
    high, whole = -low, True
    for _, columns, tile in tiles(values, None, dtype, values.device):
        low[columns], high[columns] = low[columns].minimum(tile.amin(0)), high[columns].maximum(tile.amax(0))
        whole = whole and (dtype == torch.uint8 or not tile.frac().amax())
    lows, highs, wholes = zip(*ranks.gather((low.cpu(), high.cpu(), whole)), strict=True)
    bounds = torch.stack([torch.stack(lows).amin(0), torch.stack(highs).amax(0)])
    if len(unusable := (~bounds.isfinite().all(0)).nonzero()):
        raise ValueError(f"features has NaN or infinite values in column {int(unusable[0])}")
    return bounds, all(wholes) and bool(bounds.min() >= 0 and bounds.max() <= 255)
