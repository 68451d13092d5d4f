"""The feature matrix as the solvers see it: products taken a tile at a time, over the rows of all ranks."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._core import ranks
from .._core.memory import empty
from .products import WORTH_A_TWIN, all_outputs, masked_sums, pick, products, row_sums, tiles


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
        self.mine = slice(self.first, self.first + len(values))
        self.rows, self.columns = sum(counts), widths[0] + intercept

    def lay_out(self, room: int) -> None:
        """Copy the values into the rows and type that many passes read fastest, if that fits in `room`."""
        values = self.values
        narrow = values.is_floating_point() and values.itemsize <= 4
        dtype = torch.uint8 if self.holds_bytes else torch.float32 if narrow else torch.float64
        if values.numel() < WORTH_A_TWIN:  # plain torch would widen them at every pass
            dtype = torch.float64
        if (values.dtype != dtype or values.stride(1) != 1) and values.numel() * dtype.itemsize <= room:
            self.values = empty(values, values.shape, dtype).copy_(values)

    def own(self, rows: Tensor) -> tuple[Tensor | slice, Tensor]:
        """Return where in `rows` this rank's rows stand, and their numbers in `values`."""
        if len(self.values) == self.rows:
            return slice(None), rows
        places = ((rows >= self.first) & (rows < self.first + len(self.values))).nonzero()[:, 0]
        return places, rows[places] - self.first

    def times(self, weights: Tensor) -> Tensor:
        """Return the float64 outputs `(problems, rows)` of `weights` `(problems, columns)`."""
        if weights.dtype == torch.float64:
            return ranks.gather_rows(all_outputs(self.values, weights).T).T.contiguous()
        width = self.values.shape[1]
        outputs = ranks.gather_rows(products(self.values, weights[:, :width]).double())
        return outputs.T.contiguous() + weights[:, width:].sum(1, keepdim=True)

    def masked_sum(self, factors: Tensor, along: Tensor | None = None) -> Tensor:
        """Return `factors` `(problems, rows)` times the rows. With `along`, each also times its output."""
        return ranks.add_up(masked_sums(self.values, factors[:, self.mine], along)[:, : self.columns])

    def sample(self, size: int) -> Tensor:
        """Return the numbers of `size` rows drawn at random, in order, and the same at every call."""
        if size >= self.rows:
            return torch.arange(self.rows, device=self.device)
        shuffled = torch.randperm(self.rows, generator=torch.Generator().manual_seed(0), device="cpu")
        return shuffled[:size].sort().values.to(self.device)

    def weighted_sum(self, coefficients: Tensor, rows: Tensor) -> Tensor:
        """Return `coefficients` `(problems, rows)` times those rows, in the coefficients' dtype."""
        used = coefficients.any(0)
        coefficients, rows = coefficients[:, used], rows[used]
        places, own = self.own(rows)
        factors = coefficients[:, places]
        total = row_sums(self.values, factors, own)
        return ranks.add_up(torch.cat([total, factors.sum(1, keepdim=True)], 1) if self.intercept else total)

    def own_rows(self, rows: Tensor, dtype: torch.dtype) -> Tensor:
        """Return the rows of `values` with these numbers, in `dtype` and with the intercept's column."""
        tile = pick(self.values, rows.flatten()).to(self.device).to(dtype).unflatten(0, rows.shape)
        return pad(tile, (0, 1), value=1) if self.intercept else tile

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
