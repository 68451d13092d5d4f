"""How much each column matters to a forest."""

from collections.abc import Callable

import torch
from torch import Tensor

from pcanet_torch.progress import track

from . import draws
from .inputs import Examples
from .matrix import Matrix, add_by, spread
from .predict import Predictor, step
from .trees import COLUMN, WHOLE, Trees

_WALKS_AT_ONCE = 1 << 15

Errors = Callable[[Tensor, Tensor], Tensor]


def genie3(forest: Predictor, columns: int) -> Tensor:
    """The gains of the splits, by column. A projection's go to its inputs, by their squared weights."""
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
    features = examples.features
    errors = _squared_errors(forest.trees, examples, label_weights)
    donors = draws.shuffle(seed, features.height, counted.device)
    rows, trees = counted.nonzero().unbind(1)
    leaves = forest.leaves(features)[rows, trees].long()
    before = torch.cat(list(map(errors, rows.split(_WALKS_AT_ONCE), leaves.split(_WALKS_AT_ONCE))))
    rises = before.new_zeros(features.width)
    if forest.projections.width:  # every column moves every projection
        X = features.to_dense().clone()
        for column in track(range(features.width), "Shuffling columns"):
            own = X[:, column].clone()
            X[:, column] = own[donors]
            reached = forest.leaves(Matrix.dense(X))[rows, trees].long()
            X[:, column] = own
            for moved in (reached != leaves).nonzero()[:, 0].split(_WALKS_AT_ONCE):
                rises[column] += (errors(rows[moved], reached[moved]) - before[moved]).sum()
    else:
        for some in track(
            torch.arange(len(rows), device=rows.device).split(_WALKS_AT_ONCE), "Shuffling columns"
        ):
            walks, columns, reached = _detours(forest.trees, features, rows[some], trees[some], donors)
            rises.index_add_(0, columns, errors(rows[some][walks], reached) - before[some][walks])
    return (rises / before.sum()).nan_to_num(0, torch.inf).float()


def _detours(
    forest: Trees, features: Matrix, rows: Tensor, trees: Tensor, donors: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Find every (walk, column) where taking the column from the donor leads to another leaf, and that leaf.

    Only the columns on a walk's own way can do so, which spares trying all of a wide matrix.
    """

    def down(links: Tensor, sources: Tensor) -> Tensor:
        values = features.at(sources, forest.splits[links, COLUMN].long())
        return step(links, values, forest.splits, forest.split_thresholds, forest.subsets)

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
    offsets, columns = labels.offsets, labels.columns
    predictions = Matrix(trees.leaf_shares.double() / WHOLE, starts, trees.leaf_labels, labels.width)
    owners, places = spread(starts[:-1], starts[1:])
    weighted = label_weights[trees.leaf_labels[places]] * predictions.cells[places].square()
    squares = add_by(owners, weighted, len(starts) - 1)

    def errors(rows: Tensor, leaves: Tensor) -> Tensor:
        holders, places = spread(offsets[rows], offsets[rows + 1])
        held = columns[places]
        hits = label_weights[held] * (1 - 2 * predictions.at(leaves[holders], held))
        total = squares[leaves] + add_by(holders, hits, len(rows))
        return total if examples.weights is None else total * examples.weights[rows]

    return errors
