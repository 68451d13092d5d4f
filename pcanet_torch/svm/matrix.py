"""The feature matrix as the solvers see it: products taken a tile at a time, over the rows of all ranks."""

import torch
from torch import Tensor

from .. import ranks
from ..memory import in_pieces
from .products import pick, products, row_sums, tiles


class FeatureMatrix:
    """Every rank's `values` one under another, with a last column of ones if there is an intercept.

    Row numbers count across the ranks, and each method gives every rank the same answer.
    """

    def __init__(self, values: Tensor, device: torch.device, intercept: bool) -> None:
        self.values, self.device, self.intercept = values, device, intercept
        counts, widths, surveys = zip(*ranks.gather((*values.shape, _survey(values))), strict=True)
        if len(set(widths)) > 1:
            raise ValueError(f"the ranks have different numbers of features: {widths}")
        if not all(finite for finite, _ in surveys):
            raise ValueError("features has NaN or infinite values")
        self.holds_bytes = all(whole for _, whole in surveys)
        self.first = sum(counts[: ranks.rank()])
        self.rows, self.columns = sum(counts), widths[0] + intercept

    def own(self, rows: Tensor) -> tuple[Tensor | slice, Tensor]:
        """Return where in `rows` this rank's rows stand, and their numbers in `values`."""
        if len(self.values) == self.rows:
            return slice(None), rows
        places = ((rows >= self.first) & (rows < self.first + len(self.values))).nonzero()[:, 0]
        return places, rows[places] - self.first

    def times(self, weights: Tensor, rows: Tensor | None = None) -> Tensor:
        """Return the float64 outputs `(problems, rows)` of `weights` `(problems, columns)`."""
        width = self.values.shape[1]
        if rows is None:
            outputs = ranks.gather_rows(products(self.values, weights[:, :width], weights.dtype))
        else:
            places, own = self.own(rows)
            outputs = weights.new_zeros(len(rows), len(weights), dtype=torch.float64)
            outputs[places] = products(self.values, weights[:, :width], weights.dtype, own)
            outputs = ranks.add_up(outputs)
        return outputs.T.contiguous() + weights[:, width:].sum(1, keepdim=True)

    def weighted_sum(self, coefficients: Tensor, rows: Tensor) -> Tensor:
        """Return `coefficients` `(problems, rows)` times those rows, in the coefficients' dtype."""
        used = coefficients.any(0)
        coefficients, rows = coefficients[:, used], rows[used]
        places, own = self.own(rows)
        factors = coefficients[:, places]
        total = row_sums(self.values, factors, own)
        return ranks.add_up(torch.cat([total, factors.sum(1, keepdim=True)], 1) if self.intercept else total)

    def scatter(self, rows: Tensor) -> Tensor:
        """Return the sum of `x xᵀ` over `rows`, in float64."""
        own = self.own(rows)[1]
        total = torch.zeros(self.columns, self.columns, dtype=torch.float64, device=self.device)

        def add(piece: slice) -> None:
            tile = total.new_ones(piece.stop - piece.start, self.columns)
            tile[:, : self.values.shape[1]] = pick(self.values, own[piece])
            total.addmm_(tile.T, tile)

        in_pieces(add, len(own), 8 * self.columns, self.device)
        return ranks.add_up(total)

    def column_share(self, rows: Tensor | None, columns: slice, dtype: torch.dtype) -> Tensor:
        """Return this rank's share of `columns`, for `rows` of all ranks (None: every row)."""
        band = self.values[:, columns]
        if rows is None:
            tile = ranks.gather_rows(band.to(self.device).to(dtype))
        else:
            places, own = self.own(rows)
            tile = pick(band, own).to(self.device).to(dtype)
            if ranks.size() > 1:
                spread = tile.new_zeros(len(rows), tile.shape[1])
                spread[places] = tile
                tile = ranks.add_up(spread)
        share = ranks.share(tile.shape[1])
        return tile[:, share.start : share.stop]


def _survey(values: Tensor) -> tuple[bool, bool]:
    """Return whether all values are finite, and whether all are whole numbers from 0 to 255."""
    finite = whole = True
    if values.dtype not in (torch.uint8, torch.bool):
        dtype = torch.float64 if values.dtype == torch.float64 else torch.float32
        for *_, tile in tiles(values, None, dtype, values.device):
            low, high = torch.stack(tile.aminmax()).tolist()
            finite = finite and float("-inf") < low <= high < float("inf")
            whole = whole and 0 <= low <= high <= 255 and not tile.frac().amax()
    return finite, whole
