"""Scores for hierarchical multi-label predictions. The truth comes first, as in scikit-learn.

`truth` is (N, L) zeros and ones, dense or sparse, and `scores` is (N, L) on any device. DataFrames
are matched by name. Averages over labels leave out those for which a figure is undefined, and are NaN if
none is left.
"""

from .cafa import fmax, information_accretion, smin
from .curves import auc, average_precision, eer, mean_auprc, pooled_auprc, weighted_auprc
from .ontology import ontology_score
from .sets import hierarchical_scores, scored_labels, scores_at_k

__all__ = [
    "auc",
    "average_precision",
    "eer",
    "fmax",
    "hierarchical_scores",
    "information_accretion",
    "mean_auprc",
    "ontology_score",
    "pooled_auprc",
    "scored_labels",
    "scores_at_k",
    "smin",
    "weighted_auprc",
]
