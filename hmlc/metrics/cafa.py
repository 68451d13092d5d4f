"""Fmax and Smin, by which the CAFA challenges judge predictions of protein function."""

import numpy as np
import torch
from torch import Tensor

from pcanet_torch._core.arrays import ArrayLike, as_tensor
from pcanet_torch._core.memory import piece_bytes

from ..decisions import cap_by_parents, raise_to_children, with_ancestors
from ..hierarchy.hierarchy import Hierarchy
from ..hierarchy.labels import LabelsLike, MatrixLike
from ..hierarchy.matrices import paired, refuse_nan
from .sets import GO_ROOTS, scored_labels

_THRESHOLDS = 100


def fmax(
    truth: MatrixLike, scores: MatrixLike, hierarchy: Hierarchy | None = None, *, namespace: str | None = None
) -> float:
    """Return the best F1 of the rows' mean precision and mean recall, at thresholds 0.01, 0.02, … 1.

    Rows with no true label are left out, and precision is averaged over the rows that are given a label.

    Args:
        truth: (N, L) zeros and ones.
        scores: (N, L) from 0 to 1.
        hierarchy: Sets the ancestors in `truth`, raises each score to its descendants' greatest, and leaves
            out the Gene Ontology's roots.
        namespace: A label, such as "GO:0008150". Only it and those below it are scored.

    Example:
        >>> round(fmax([[1, 1, 0], [0, 0, 1]], [[0.9, 0.2, 0.4], [0.1, 0.1, 0.6]]), 3)
        0.909
    """
    truth, scores = _consistent(truth, scores, hierarchy)
    return _best_f1(*_within(hierarchy, namespace, truth, scores))


def smin(
    truth: MatrixLike,
    scores: MatrixLike,
    hierarchy: Hierarchy | None = None,
    information: ArrayLike | None = None,
    *,
    namespace: str | None = None,
) -> float:
    """Return the least semantic distance at thresholds 0.01, 0.02, … 1, in bits. Lower is better.

    The distance is the root of the summed squares of two means over rows: the information in the labels
    that are missed, and that in the labels that are wrong.

    Args:
        truth, scores, hierarchy, namespace: As for `fmax`.
        information: (L,) bits for each label, usually `information_accretion` of the training labels.
            By default it is that of `truth`.

    Example:
        >>> smin([[1, 1, 0]], [[0.9, 0.2, 0.4]], information=[1, 3, 2])
        2.0
    """
    truth, scores = _consistent(truth, scores, hierarchy)
    width = truth.shape[1]
    if information is None:
        information = information_accretion(truth, hierarchy or Hierarchy.flat(map(str, range(width))))
    bits = as_tensor(information)
    if bits.shape != (width,) or not (bits.isfinite() & (bits >= 0)).all():
        raise ValueError(f"information must hold {width} numbers from 0 up, one for each label")
    return _least_distance(*_within(hierarchy, namespace, truth, scores, bits))


def information_accretion(labels: LabelsLike, hierarchy: Hierarchy) -> Tensor:
    """Return (L,) float64 bits: −log₂ of the share of rows with a label among those with all its parents.

    One more row that has every label is counted, so that no figure is infinite.

    Args:
        labels: Anything that `Hierarchy.encode` takes.
        hierarchy: The labels.

    Example:
        >>> information_accretion(["owl", "bird", "bird"], Hierarchy.from_paths(["bird/owl"])).tolist()
        [0.0, 1.0]
    """
    lines = np.ascontiguousarray(hierarchy.encode(labels).numpy().T)
    counts = {parents: lines[list(parents)].all(0).sum() for parents in set(hierarchy.parents)}
    with_parents = np.array([counts[parents] for parents in hierarchy.parents])
    return torch.from_numpy(np.log2((with_parents + 1) / (lines.sum(1) + 1)))


def gene_ontology_figures(truth: Tensor, scores: Tensor, hierarchy: Hierarchy) -> dict[str, float]:
    """Return "fmax_mf", "smin_mf" and so on, for each of the Gene Ontology's roots that is a top label."""
    tops = [name for name, parents in zip(hierarchy.names, hierarchy.parents, strict=True) if not parents]
    roots = {short: name for name in tops if (short := GO_ROOTS.get(name.replace(":", "")))}
    if not roots:
        return {}
    sides = *_consistent(truth, scores, hierarchy), information_accretion(truth, hierarchy)
    parts = {short: _within(hierarchy, name, *sides) for short, name in roots.items()}
    figures = {f"fmax_{short}": _best_f1(*part[:2]) for short, part in parts.items()}
    return figures | {f"smin_{short}": _least_distance(*part) for short, part in parts.items()}


def _consistent(truth: MatrixLike, scores: MatrixLike, hierarchy: Hierarchy | None) -> tuple[Tensor, Tensor]:
    """Return the truth with its ancestors, and the scores raised to their descendants' greatest."""
    truth, scores = paired(truth, scores, hierarchy=hierarchy)
    refuse_nan(scores)
    if scores.numel() and not 0 <= scores.min() <= scores.max() <= 1:
        raise ValueError(f"the scores must lie from 0 to 1, got {scores.min():.3g} to {scores.max():.3g}")
    if hierarchy is None:
        return truth, scores
    pieces = scores.split(1 + piece_bytes(scores.device) // (16 * len(hierarchy)))
    return with_ancestors(truth, hierarchy), torch.cat([raise_to_children(own, hierarchy) for own in pieces])


def _within(hierarchy: Hierarchy | None, namespace: str | None, *tables: Tensor) -> list[Tensor]:
    """Return the tables with only the columns of the labels to score."""
    if hierarchy is None:
        if namespace is not None:
            raise ValueError(f"the namespace {namespace!r} is a label of a hierarchy, so pass that too")
        return list(tables)
    among = scored_labels(hierarchy)
    if namespace is not None:
        others = torch.arange(len(hierarchy))[None] != hierarchy.index(namespace)
        among &= ~cap_by_parents(others, hierarchy)[0]  # capping clears all below it
    return [table[..., among.to(table.device)] for table in tables]


def _tallies(truth: Tensor, scores: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return each row's weight of right and of wrong labels at each threshold, and that of its true labels.

    Rows that have no true label are left out.
    """
    thresholds = (torch.arange(1, _THRESHOLDS + 1, dtype=torch.float64) / _THRESHOLDS).to(scores)
    rows, labels = (truth | (scores >= thresholds[0])).nonzero(as_tuple=True)
    missed = _THRESHOLDS - torch.bucketize(scores[rows, labels], thresholds, right=True)
    amounts = weights.to(scores.device, torch.float64)[labels]
    tallies = amounts.new_zeros(len(truth), 2, _THRESHOLDS + 1)
    tallies.index_put_((rows, truth[rows, labels].long(), missed), amounts, accumulate=True)
    wrong, right = tallies[truth.any(1)].cumsum_(2).unbind(1)
    return right[:, :-1], wrong[:, :-1], right[:, -1:]


def _best_f1(truth: Tensor, scores: Tensor) -> float:
    right, wrong, true = _tallies(truth, scores, torch.ones(truth.shape[1]))
    precision, recall = (right / (right + wrong)).nanmean(0), (right / true).mean(0)
    return float((2 * precision * recall / (precision + recall)).where(recall != 0, 0).max())


def _least_distance(truth: Tensor, scores: Tensor, bits: Tensor) -> float:
    right, wrong, true = _tallies(truth, scores, bits)
    return float(torch.hypot((true - right).mean(0), wrong.mean(0)).min())
