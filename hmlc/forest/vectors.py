"""Rows as vectors of small whole numbers, and the angles between them.

Products of such vectors are exact in float32, so that a row is as near to another in every batch and on
every device.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .csr import Matrix
from .projections import MAX_INPUTS, choose_inputs, standardised
from .segments import add_by, spread
from .validation import Examples

_LENGTH = 512  # of a usual standardised vector
_LIFT = _LENGTH**2 / 4
_LARGEST = 127
_MOST_COLUMNS = 1 << 15


class Encoding(NamedTuple):
    """How rows become vectors.

    Attributes:
        sources: (S,) int64, rising: the columns that are read.
        inputs, centres, scales, reaches: As in `Projections`, with `inputs` counted in `sources`.
        gains: What each standardised input is multiplied by. If there are none, the columns are kept in
            their given proportions, which suits embeddings and TF-IDF.
    """

    sources: Tensor
    inputs: Tensor
    centres: Tensor
    scales: Tensor
    reaches: Tensor
    gains: Tensor

    @property
    def width(self) -> int:
        return self.gains.shape[0] or self.sources.shape[0]

    def vectors(self, features: Matrix) -> Tensor:
        """Return (rows, width) whole numbers as float32. A missing value gives 0."""
        X = _columns(features, self.sources)
        if self.gains.shape[0]:
            return (standardised(X, *self[1:5]).float() * self.gains).round()
        X = X.nan_to_num(0)
        return (X / X.abs().amax(1, keepdim=True).clamp(min=1e-30) * _LARGEST).round().float()

    def inverse_lengths(self, squares: Tensor) -> Tensor:
        """Return one over the lengths of lifted vectors, given their squared lengths before the lift."""
        return 1 / (squares + self._lift).sqrt()

    @property
    def _lift(self) -> float:
        """The square of a coordinate that all vectors share. It lets angles tell lengths apart."""
        return _LIFT if self.gains.shape[0] else 1

    def distances(self, vectors: Tensor, others: Matrix, inverse_lengths: Tensor) -> Tensor:
        """Return (rows, others) one less the cosine of the angle, given the others' `inverse_lengths`."""
        if others.offsets is None or others.columns is None:
            products = vectors @ others.cells.float().T
        else:
            products = functional.embedding_bag(
                others.columns.long(),
                vectors.T.contiguous(),
                others.offsets[:-1],
                mode="sum",
                per_sample_weights=others.cells.float(),
            ).T.contiguous()
        own = self.inverse_lengths(vectors.square().sum(1, keepdim=True))
        return products.add_(self._lift).mul_(-own).mul_(inverse_lengths).add_(1).clamp_(min=0)


def encodings(examples: Examples, rows: Tensor, importances: Tensor) -> Iterator[Encoding]:
    """Yield the encodings that suit these `rows`: the columns as given, and standardised by `importances`."""
    features, used = examples.features.take(rows).without_empty_columns()
    cells, _, columns, width = features
    nominal, importances, none = examples.nominal[used], importances[used], importances[:0]
    filled = cells.count_nonzero(0) if columns is None else add_by(columns, (cells != 0).long(), width)
    large = (cells > 1).sum(0) if columns is None else add_by(columns, (cells > 1).long(), width)
    if len(kept := _best(filled * ~(nominal & (large > 0)), _MOST_COLUMNS)):
        yield Encoding(used[kept], none.int(), none, none, none, none)
    is_text = width > MAX_INPUTS and 5 * filled.sum() < width * len(rows)
    if not is_text and len(kept := _best(importances, MAX_INPUTS)):
        X = _columns(features, kept)
        inputs = choose_inputs(lambda some: X.T[some], len(X), nominal[kept], X.dtype)
        gains = importances[kept][inputs[0]].double().sqrt()
        length = (standardised(X, *inputs) * gains).square().sum(1).mean().sqrt().clamp(min=1e-3)
        yield Encoding._make([used[kept], *inputs, (gains * _LENGTH / length).float()])


def _best(merits: Tensor, most: int) -> Tensor:
    """Return the places of the highest positive `merits`, rising."""
    best = merits.argsort(descending=True, stable=True)[:most]
    return best[merits[best] > 0].sort()[0]


def _columns(features: Matrix, wanted: Tensor) -> Tensor:
    """Return the `wanted` columns, which rise, as a dense tensor."""
    if features.offsets is None or features.columns is None:
        return features.cells.index_select(1, wanted)
    rows, places = spread(features.offsets[:-1], features.offsets[1:])
    columns = features.columns[places].long()
    found = torch.searchsorted(wanted, columns).clamp_(max=len(wanted) - 1)
    kept = wanted[found] == columns
    dense = features.cells.new_zeros(features.height, len(wanted))
    return dense.index_put_((rows[kept], found[kept]), features.cells[places[kept]])
