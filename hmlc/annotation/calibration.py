"""From fused scores to probabilities, by a logistic regression that all labels share.

Besides a label's own score it sees how common the label is, how much else was found in the photo, the score
of the label's parent, and how often the label goes with the tags that were found. It is fitted to held-out
scores, once for leaves and once for the labels above them, and drawn towards leaving scores as they are.
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from ..forest.kernel_ridge import spread_evenly
from ..hierarchy.hierarchy import Hierarchy
from .compact import Compact
from .weights import widened

_MOST_CUE_TAGS = 512  # the commonest tags, whose companions are remembered
_FOUND = 0.05  # the score from which a tag speaks for its companions
_FOLDS = 10
_MOST_CELLS = 1 << 22
_MOST_UNLIKELY = 50_000  # of the cells with neither the label nor a score of 0.1, only so many are kept
_PENALTY = 5.0
_NEWTON_STEPS = 30


class Calibration(Compact):
    """(N, L) fused scores to (N, L) probabilities.

    Attributes:
        cue_tags: (T,) the columns of the tags that speak for others.
        companions: (T, L) the share of a cue tag's photos that have each other label.
        weights, lowest, highest: (2, cues + 1), for leaves and for the other labels: each cue's weight and
            the range that it is kept within. The last cue is the constant 1.
    """

    _halved = ("companions",)

    cue_tags: Tensor
    companions: Tensor
    weights: Tensor
    lowest: Tensor
    highest: Tensor
    _kinds: Tensor
    _parents: Tensor

    def __init__(self, hierarchy: Hierarchy) -> None:
        super().__init__()
        for name in "cue_tags", "companions", "weights", "lowest", "highest":
            self.register_buffer(name, torch.empty(0))
        kinds = torch.ones(len(hierarchy), dtype=torch.int64)
        kinds[list(hierarchy.leaves)] = 0
        parents = [own[0] if own else label for label, own in enumerate(hierarchy.parents)]
        self.register_buffer("_kinds", kinds, persistent=False)
        self.register_buffer("_parents", torch.tensor(parents), persistent=False)

    def fit(self, scores: Tensor, labels: Tensor, groups: Tensor, tags: Tensor, testable: Tensor) -> Tensor:
        """Fit to held-out `scores`, and return their probabilities.

        Args:
            scores, labels: (N, L).
            groups: (N,) integers, equal for relatives.
            tags: (L,) bool, the labels that are the most specific ones of some photo.
            testable: (L,) bool, the labels whose held-out scores say anything.
        """
        counts, frequencies = labels.sum(0) * tags, labels.float().mean(0)
        self.cue_tags = counts.argsort(descending=True, stable=True)[: min(int(tags.sum()), _MOST_CUE_TAGS)]
        together = labels[:, self.cue_tags].float().T @ labels.float()
        self.companions = self._shares(together).half().float()
        company = torch.empty_like(scores)
        for fold in range(_FOLDS):  # a photo's own labels must not be among those that speak for it
            rows = groups % _FOLDS == fold
            others = together - labels[rows][:, self.cue_tags].float().T @ labels[rows].float()
            company[rows] = self._company(scores[rows], self._shares(others))

        rows = spread_evenly(len(scores), max(1, _MOST_CELLS // scores.shape[1]), scores.device)
        worth = groups.bincount()[groups].float().rsqrt()  # n relatives say about as much as √n other photos
        judged = scores[rows], company[rows], frequencies, labels[rows], worth[rows]
        fits = [self._fit_kind(*judged, testable & (self._kinds == kind)) for kind in (0, 1)]
        self.weights, self.lowest, self.highest = (torch.stack(each) for each in zip(*fits, strict=True))
        step = max(1, _MOST_CELLS // 8 // scores.shape[1])
        parts = zip(scores.split(step), company.split(step), strict=True)
        return torch.cat([self._probabilities(*part, frequencies) for part in parts])

    def forward(self, scores: Tensor, frequencies: Tensor) -> Tensor:
        return self._probabilities(scores, self._company(scores, self.companions), frequencies)

    def _probabilities(self, scores: Tensor, company: Tensor, frequencies: Tensor) -> Tensor:
        logits = _log(scores) - _log(1 - scores)
        columns = (table.T[:, self._kinds] for table in (self.weights, self.lowest, self.highest))
        for cue, weight, lowest, highest in zip(
            self._cues(scores, company, frequencies), *columns, strict=True
        ):
            logits.addcmul_(cue.clamp(lowest, highest), weight)
        return torch.where((frequencies > 0) & (frequencies < 1), logits.sigmoid_(), frequencies)

    def _cues(self, scores: Tensor, company: Tensor, frequencies: Tensor) -> Iterator[Tensor]:
        """Yield what the regression sees, each in a shape that broadcasts to (N, L)."""
        own, found = _log(scores), scores[:, self.cue_tags].clamp(min=0)
        yield from (scores, scores.square(), own)
        for context in (
            (frequencies + 1e-4).log(),
            (found.sum(1, keepdim=True) + 0.1).log(),
            found.amax(1, keepdim=True),
            own[:, self._parents],
            (company + 1e-3).log(),
        ):
            yield from (context, context * own)
        yield scores.new_ones(1)

    def _fit_kind(
        self,
        scores: Tensor,
        company: Tensor,
        frequencies: Tensor,
        labels: Tensor,
        worth: Tensor,
        among: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the weights and ranges of the cues for the labels `among`, with (N,) photos' `worth`."""
        telling = (labels | (scores > 0.1)) & among
        unlikely = ~telling & among
        rate = min(1.0, _MOST_UNLIKELY / max(1, int(unlikely.sum())))
        draws = torch.rand(scores.shape, generator=torch.Generator().manual_seed(0), device="cpu")
        cells = (telling | (unlikely & (draws < rate).to(scores.device))).nonzero(as_tuple=True)
        cues = torch.stack([c.expand_as(scores)[cells] for c in self._cues(scores, company, frequencies)], 1)
        if not len(cues):
            return cues.sum(0), cues.sum(0), cues.sum(0)
        start = _log(scores[cells]) - _log(1 - scores[cells])
        counts = torch.where(telling[cells], 1, 1 / rate) * worth[cells[0]]
        weights = _logistic_regression(*map(widened, (cues, start, labels[cells], counts)))
        return weights.float().to(scores.device), cues.amin(0), cues.amax(0)

    def _shares(self, together: Tensor) -> Tensor:
        """Turn counts of photos with both a cue tag and a label into shares of the cue tag's photos."""
        itself = self.cue_tags[:, None]
        return (together / (together.gather(1, itself) + 3)).scatter_(1, itself, 0)

    def _company(self, scores: Tensor, companions: Tensor) -> Tensor:
        """Return how often each label goes with the tags that were found."""
        found = (scores[:, self.cue_tags] - _FOUND).clamp_(min=0)
        return found / (found.sum(1, keepdim=True) + _FOUND) @ companions

    def extra_repr(self) -> str:
        return ""


def _log(scores: Tensor) -> Tensor:
    """Return a logarithm that goes on ranking scores a little below 0."""
    return functional.softplus(scores, beta=50).add_(0.003).log_()


def _logistic_regression(cues: Tensor, start: Tensor, truth: Tensor, counts: Tensor) -> Tensor:
    """Return the weights that best correct the logits `start`, by Newton's method. The last cue is 1."""
    centres, spreads = cues.mean(0), cues.std(0, correction=0).clamp(min=0.05)
    centres[-1], spreads[-1] = 0, 1
    cues = (cues - centres) / spreads
    penalty = _PENALTY * torch.eye(cues.shape[1], dtype=cues.dtype, device=cues.device)

    def loss(weights: Tensor) -> Tensor:
        logits = start + cues @ weights
        return counts @ (functional.softplus(logits) - truth * logits) + weights @ penalty @ weights / 2

    weights = cues.new_zeros(cues.shape[1])
    for _ in range(_NEWTON_STEPS):
        chances = (start + cues @ weights).sigmoid()
        curvature = (cues.T * (counts * chances * (1 - chances))) @ cues + penalty
        step = torch.linalg.solve(curvature, cues.T @ (counts * (truth - chances)) - penalty @ weights)
        before = loss(weights)
        while loss(weights + step) > before:
            step /= 2
        weights += step
        if step.abs().max() < 1e-5:
            break
    weights /= spreads
    weights[-1] -= weights @ centres
    return weights
