"""How much each column matters to a forest."""

from collections.abc import Callable

import torch
from torch import Tensor

from pcanet_torch._core.progress import track

from . import draws
from .csr import Matrix
from .predict import Predictor, step
from .segments import add_by, spread
from .trees import COLUMN, WHOLE, Trees
from .validation import Examples

_WALKS_AT_ONCE, _CELLS_AT_ONCE = 1 << 15, 1 << 25
_FEW_COLUMNS = 128  # up to here, all rows walk again for each column sooner than detours are found

Errors = Callable[[Tensor, Tensor], Tensor]


def genie3_importances(forest: Predictor, columns: int) -> Tensor:
    """Sum the splits' gains by column. A projection's go to its inputs, by their squared weights."""
    trees, projections = forest.trees, forest.projections
    gains = add_by(trees.splits[:, COLUMN], trees.split_gains.double(), columns + projections.width)
    power = projections.projection_weights.flatten(1).double().square()
    passed_on = (power / power.sum(0).clamp(min=1)) @ gains[columns:]
    gains = gains[:columns].index_add(0, projections.projection_columns, passed_on)
    return (gains / gains.sum()).nan_to_num().float()


def permutation_importances(
    forest: Predictor, examples: Examples, counted: Tensor, label_weights: Tensor, seed: int
) -> Tensor:
    """The relative rise in error when a column is shuffled, over the `counted` (rows, trees) pairs."""
    features = examples.features.own
    errors = _squared_errors(forest.trees, examples, label_weights)
    donors = draws.shuffle(seed, features.height, counted.device)
    rows, trees = counted.nonzero().unbind(1)
    leaves = forest.leaves(features)[rows, trees]
    before = errors(rows, leaves)
    rises = before.new_zeros(features.width)
    if forest.projections.width or features.width <= _FEW_COLUMNS:  # detours cannot follow projections
        X, pairs = features.to_dense().clone(), rows * counted.shape[1] + trees
        for column in track(range(features.width), "Shuffling columns"):
            own = X[:, column].clone()
            X[:, column] = own[donors]
            reached = forest.leaves(Matrix.dense(X)).take(pairs)
            X[:, column] = own
            moved = (reached != leaves).nonzero()[:, 0]
            rises[column] = (errors(rows.take(moved), reached.take(moved)) - before.take(moved)).sum()
    else:
        batches = torch.arange(len(rows), device=rows.device).split(_WALKS_AT_ONCE)
        for some in track(batches, "Shuffling columns"):
            walks, columns, reached = _detours(forest.trees, features, rows[some], trees[some], donors)
            rises.index_add_(0, columns, errors(rows[some][walks], reached) - before[some][walks])
    return (rises / before.sum()).nan_to_num(0, torch.inf).float()


def _detours(
    forest: Trees, features: Matrix, rows: Tensor, trees: Tensor, donors: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Find every (walk, column) where taking the column from the donor leads to another leaf, and that leaf.

    Only the columns on a walk's own way can do so, which spares trying all of a wide matrix.
    """
    subsets = forest.subsets if len(forest.subsets) else None

    def down(links: Tensor, sources: Tensor) -> Tensor:
        values = features.at(sources, forest.splits[links, COLUMN].long())
        return step(links, values, forest.splits, forest.split_thresholds, subsets)

    links, walks = forest.roots[trees].long(), torch.arange(len(rows), device=rows.device)
    forks = [walks[:0]]
    while (going := links >= 0).any():
        links, walks = links[going], walks[going]
        own = down(links, rows[walks])
        forks.append(
            (walks * features.width + forest.splits[links, COLUMN])[down(links, donors[rows[walks]]) != own]
        )
        links = own
    pairs = torch.cat(forks).unique()
    walks, columns = pairs // features.width, pairs % features.width
    links = forest.roots[trees[walks]].long()
    while len(going := (links >= 0).nonzero()[:, 0]):
        sources, swapped = rows[walks[going]], forest.splits[links[going], COLUMN] == columns[going]
        links[going] = down(links[going], torch.where(swapped, donors[sources], sources))
    return walks, columns, ~links


def _squared_errors(trees: Trees, examples: Examples, label_weights: Tensor) -> Errors:
    """Return the function that gives Σ w·(y - p)² for rows and leaves, times the rows' own weights."""
    labels, starts = examples.labels, trees.leaf_offsets
    assert labels.offsets is not None and labels.columns is not None
    offsets, columns, held, listed = labels.offsets, labels.columns, labels.offsets.diff(), starts.diff()
    unpredicted = add_by(torch.repeat_interleave(held), label_weights[columns], labels.height)
    shares = trees.leaf_shares.double() / WHOLE
    weighted = Matrix(label_weights[trees.leaf_labels] * shares, starts, trees.leaf_labels, labels.width)
    owners, places = spread(starts[:-1], starts[1:])
    squares = add_by(owners, (weighted.cells * shares).take(places), len(listed))
    most = min(_WALKS_AT_ONCE, 1 + _CELLS_AT_ONCE // labels.width)

    def errors(rows: Tensor, leaves: Tensor) -> Tensor:
        if len(rows) > most:
            return torch.cat(list(map(errors, rows.split(most), leaves.split(most))))
        leaves = leaves.long()
        # Search leaves with many labels for those of the row, and read the others whole.
        if listed.take(leaves).sum() > held.take(rows).sum() * labels.width.bit_length():
            walks, places = spread(offsets[rows], offsets[rows + 1])
            hits = weighted.at(leaves[walks], columns[places])
        else:
            distinct, which = rows.unique_consecutive(return_inverse=True)
            walks, places = spread(starts.take(leaves), starts.take(leaves + 1))
            cells = (which * labels.width).take(walks) + trees.leaf_labels.take(places)
            hits = weighted.cells.take(places) * labels.take(distinct).to_dense().take(cells)
        total = unpredicted.take(rows) + squares.take(leaves) - 2 * add_by(walks, hits, len(rows))
        return total if examples.weights is None else total * examples.weights[rows]

    return errors
