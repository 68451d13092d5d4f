"""Kernel ridge regression on the training rows, as a forest's second opinion.

With d the distance between two rows (see `vectors`) over its median, the kernel is (1 + s·d/4)⁻⁴. The
encoding, the sharpness s and the ridge are those whose leave-one-out answers best add to the trees'
out-of-bag scores on a sample of rows.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pcanet_torch._core import ranks
from pcanet_torch._core.memory import piece_bytes
from pcanet_torch._core.model import Model
from pcanet_torch._core.precision import exact_float32

from . import draws
from .bags import Bags
from .csr import Matrix
from .kernel_ridge import fit_exactly, fit_on_landmarks
from .segments import add_by, offsets_of
from .training_rows import TrainingRows
from .vectors import Encoding, encodings

_FEWEST_ROWS, _JUDGED_ROWS, _JUDGED_LABELS = 24, 2048, 128
_MOST_LABELS, _MOST_VOTED_LABELS, _MOST_TARGETS = 1024, 832, 1 << 27
_OPERATIONS, _FEWEST_LANDMARKS = 0.75e12, 2048
_RIDGES, _SHARPNESSES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0), (1.0, 2.0, 4.0, 8.0, 16.0, 48.0, 144.0)
_LEAST_SHARE, _LEAST_GAIN, _FLATTERY = 0.1, 0.002, 0.01
_STEEPEST = 300  # a steeper kernel would magnify the cosines' rounding past the least ridge
_VOTE_SHARPNESS, _PRIOR_VOTE = 12, 1e-3
_STORED = ("cells", "offsets", "columns", "numbers", "labels", "prior", "coefficients", "targets")


class Answer(NamedTuple):
    """For some rows: the regression, the labels' mean among near rows, and the distance to the nearest."""

    ridge: Tensor
    votes: Tensor
    nearest: Tensor


class KernelMember(Model):
    """The encoded training rows and, where it pays, a regression on the first of them, the landmarks.

    Attributes:
        cells, offsets, columns: The rows' int16 vectors, as in a `Matrix`. The last two are empty if dense.
        numbers: Each one's position among the rows that `fit` was given.
        labels, prior: The labels that the regression covers, and their frequencies.
        coefficients, targets: (landmarks, labels) float32. Without `targets` there are no votes.
        share: The regression's weight beside the trees, or 0 if it is left out.
    """

    cells: Tensor
    offsets: Tensor
    columns: Tensor
    numbers: Tensor
    labels: Tensor
    prior: Tensor
    coefficients: Tensor
    targets: Tensor
    _inverse_lengths: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.share, self.sharpness, self.median, self._landmark_cells = 0.0, 1.0, 1.0, 0
        for name in *Encoding._fields, *_STORED:
            self.register_buffer(name, torch.empty(0))
        self.register_buffer("_inverse_lengths", torch.empty(0), persistent=False)

    @property
    def encoding(self) -> Encoding:
        return Encoding(*(getattr(self, name) for name in Encoding._fields))

    def fit(
        self, bags: Bags, trees: Callable[[Tensor], Tensor], importances: Tensor, by_name: Tensor, votes: bool
    ) -> Answer | None:
        """Fit, and return each row's answer from a fit without its group, or None if it does not pay.

        Args:
            bags: The rows, with their weights and groups.
            trees: From row numbers to their out-of-bag scores.
            importances: (F,) the trees' use of each column.
            by_name: The labels in the order of their names, which breaks ties.
            votes: Whether answers are to have votes.
        """
        features, _, labels, _ = bags.examples
        rows = bags.merged_weights.nonzero()[:, 0]
        rows = self.numbers = rows[draws.shuffle(bags.seed, len(rows), rows.device)]
        groups = rows if bags.grouping is None else bags.grouping.leaders[rows]
        counts = labels.non_zeros(rows)[1].bincount(minlength=labels.width)[by_name]
        most = min(
            _MOST_VOTED_LABELS if votes else _MOST_LABELS,
            _MOST_TARGETS // len(rows),
            int(counts.count_nonzero()),
        )
        covered = by_name[counts.argsort(descending=True, stable=True)[:most]]
        truth = torch.cat([labels.take(some).to_dense()[:, covered] for some in rows.split(_JUDGED_ROWS)])
        with exact_float32(self.device):
            sample, judged = rows[:_JUDGED_ROWS], covered[:_JUDGED_LABELS]
            candidates = list(encodings(bags.examples, rows[: 4 * _JUDGED_ROWS], importances))
            if not candidates:
                candidates = [Encoding(rows[:1] * 0, rows[:0].int(), *[importances[:0]] * 4)]
            trial = features.take(sample), labels.take(sample).to_dense()[:, judged].float()
            choice = _choose(candidates, *trial, trees(sample)[:, judged], groups[:_JUDGED_ROWS])
            best, self.median, self.sharpness, ridge, self.share = ranks.gather(choice)[0]
            self._store(candidates[best], features)
            if not self.share:
                return None
            self.labels = covered
            left_out = self._regress(truth.float(), bags.weights[rows].float(), groups, ridge, votes)
            return self._of_all_rows(bags, left_out, groups)

    def _store(self, encoding: Encoding, features: TrainingRows) -> None:
        """Keep the encoding, and the vectors of the rows in `numbers`, compressed if that is smaller."""
        for name, tensor in encoding._asdict().items():
            setattr(self, name, tensor)
        parts, is_sparse = [], None
        for some in self.numbers.split(self._step(0)):
            vectors = Matrix.dense(encoding.vectors(features.take(some)).short())
            if is_sparse is None:
                is_sparse = bool(20 * vectors.cells.count_nonzero() < vectors.cells.numel())
            parts.append(vectors.compressed() if is_sparse else vectors)
        self.cells = torch.cat([part.cells for part in parts])
        self.offsets, self.columns = self.numbers[:0].clone(), self.numbers[:0].int()
        if is_sparse:
            self.offsets = offsets_of(torch.cat([p.offsets.diff() for p in parts if p.offsets is not None]))
            self.columns = torch.cat([part.columns for part in parts if part.columns is not None])
        self.labels, self.prior = self.numbers[:0].clone(), self.cells.new_empty(0, dtype=torch.float32)
        self.coefficients, self.targets = self.prior.new_empty(2, 0, 0).unbind()
        self._prepare()

    def _regress(self, truth: Tensor, weights: Tensor, groups: Tensor, ridge: float, votes: bool) -> Tensor:
        """Set the coefficients, and return the left-out answers for the rows in `numbers`."""
        total = len(truth)
        count = max(math.isqrt(int(_OPERATIONS / 4 / total)), _FEWEST_LANDMARKS)
        count = total if 2 / 3 * total**3 <= _OPERATIONS else min(count, total)
        self.coefficients, self.targets = truth[:count], truth[: count * votes].clone()
        self._prepare()
        roots = (weights / weights.mean()).clamp(1e-3, 30).sqrt()[:, None]
        self.prior = (truth * roots.square()).mean(0) / roots.square().mean()

        def kernel(rows: Tensor) -> Tensor:
            values = truth.new_empty(len(rows), count)
            for some, part in zip(
                rows.split(self._step(count)), values.split(self._step(count)), strict=True
            ):
                distances = self._distances(self._rows().take(some).to_dense().float())
                torch.mul(_kernel(distances, self.sharpness), roots[some], out=part).mul_(roots[:count].T)
            return values

        landmarks = torch.arange(count, device=self.device)
        fit = fit_on_landmarks(kernel, landmarks, (truth - self.prior) * roots, ridge, groups, by_ranks=True)
        self.coefficients = ranks.from_rank(0, fit.coefficients * roots[:count])
        return ranks.from_rank(0, fit.left_out / roots + self.prior)

    def _of_all_rows(self, bags: Bags, left_out: Tensor, groups: Tensor) -> Answer:
        """Return the answers for all rows: a copy has its original's, and one of weight 0 a new row's."""
        features, count = bags.examples.features, len(self.coefficients)
        ridge = left_out.new_empty(features.height, len(self.labels))
        ridge[self.numbers] = left_out
        answer = Answer(ridge, ridge.new_zeros(ridge.shape) if len(self.targets) else ridge, ridge[:, :1] * 0)
        places = torch.arange(len(groups), device=self.device)
        for some in places.split(self._step(count)) if len(self.targets) else ():
            distances = self._distances(self._rows().take(some).to_dense().float())
            distances.masked_fill_(groups[some, None] == groups[:count], 2 / self.median)
            answer.votes[self.numbers[some]], answer.nearest[self.numbers[some]] = self._votes(distances)
        unused = (bags.weights == 0).nonzero()[:, 0]
        for some in unused.split(self._step(count)) if len(unused) else ():
            for whole, part in zip(answer, self(features.take(some)), strict=True):
                whole[some] = part
        return (
            answer if bags.grouping is None else Answer(*(part[bags.grouping.originals] for part in answer))
        )

    def forward(self, features: Matrix) -> Answer:
        """Return the answers for new rows, for the `labels`."""
        step = self._step(self.coefficients.shape[0])
        if not torch.compiler.is_compiling() and features.height > step:
            parts = [self(features.rows(start, start + step)) for start in range(0, features.height, step)]
            return Answer(*map(torch.cat, zip(*parts, strict=True)))
        with exact_float32(self.device):
            distances = self._distances(self.encoding.vectors(features))
            votes = self._votes(distances) if self.targets.shape[0] else None
            ridge = _kernel(distances, self.sharpness) @ self.coefficients + self.prior
        return Answer(ridge, *(votes or (ridge, ridge[:, :1] * 0)))

    def nearest(self, features: Matrix, count: int) -> tuple[Tensor, Tensor]:
        """Return the distances to each row's `count` nearest training rows, and their `numbers`."""
        rows, found = self._rows(), []
        rows, step = rows._replace(cells=rows.cells.float()), self._step(rows.height)
        with exact_float32(self.device):
            for start in range(0, max(features.height, 1), step):
                vectors = self.encoding.vectors(features.rows(start, start + step))
                distances = self.encoding.distances(vectors, rows, self._inverse_lengths)
                found.append(distances.topk(min(count, rows.height), largest=False))
        distances, places = map(torch.cat, zip(*found, strict=True))
        return distances, self.numbers[places]

    def _step(self, others: int) -> int:
        """Return how many rows to set against so many `others` at once."""
        return max(piece_bytes(self.device) // (8 * (others + 2 * self.encoding.width)), 32)

    def _rows(self) -> Matrix:
        if self.offsets.shape[0]:
            return Matrix(self.cells, self.offsets, self.columns, self.encoding.width)
        return Matrix.dense(self.cells)

    def _distances(self, vectors: Tensor) -> Tensor:
        """Return the distances to the landmarks, in medians."""
        count, cells = self.coefficients.shape[0], self._landmark_cells
        landmarks = self._rows().rows(0, count)
        if landmarks.columns is not None:
            landmarks = landmarks._replace(cells=self.cells[:cells], columns=self.columns[:cells])
        return self.encoding.distances(vectors, landmarks, self._inverse_lengths[:count]).mul_(
            1 / self.median
        )

    def _votes(self, distances: Tensor) -> tuple[Tensor, Tensor]:
        weights = (distances * -_VOTE_SHARPNESS).clamp_(min=-30).exp_()
        votes = weights @ self.targets + _PRIOR_VOTE * self.prior
        return votes / (weights.sum(1, keepdim=True) + _PRIOR_VOTE), distances.amin(1, keepdim=True).clamp(
            max=1
        )

    def _prepare(self) -> None:
        if len(self.offsets):
            squares = add_by(
                torch.repeat_interleave(self.offsets.diff()), self.cells.float() ** 2, len(self.numbers)
            )
            self._landmark_cells = int(self.offsets[len(self.coefficients)])
        else:
            squares = torch.cat([part.float().square().sum(1) for part in self.cells.split(self._step(0))])
        self._inverse_lengths = self.encoding.inverse_lengths(squares)

    def _facts(self) -> dict[str, Any]:
        return {"share": self.share, "sharpness": self.sharpness, "median": self.median}

    def _restore(self, facts: dict[str, Any]) -> None:
        self.share, self.sharpness, self.median = (float(facts[key]) for key in self._facts())

    def check(self, columns: int, labels: int) -> None:
        """Raise `ValueError` unless loaded tensors suit so many `columns` and `labels`, and each other."""
        encoding, rows, count = self.encoding, self._rows(), len(self.coefficients)
        ranges = (
            (encoding.sources, columns),
            (encoding.inputs, len(encoding.sources)),
            (self.labels, labels),
            (self.columns, encoding.width),
            (self.offsets.diff(), encoding.width + 1),
        )
        ends = self.offsets[[0, -1]].tolist() if len(self.offsets) else None
        if not (
            all(not part.is_floating_point() and ((part >= 0) & (part < n)).all() for part, n in ranges)
            and len({part.shape for part in encoding[1:]}) == 1
            and (rows.height, rows.width) == (len(self.numbers), encoding.width)
            and (ends is None or ends == [0, len(self.cells)] == [0, len(self.columns)])
            and self.coefficients.shape[1:] == self.labels.shape == self.prior.shape
            and self.targets.shape in ((0, len(self.labels)), self.coefficients.shape)
            and self.coefficients.dtype == self.targets.dtype == torch.float32
            and bool(self.share) <= count <= rows.height
            and self.coefficients.isfinite().all()
            and min(self.median, self.sharpness) > 0
        ):
            raise ValueError("the forest is damaged: the parts of its kernel member do not match")
        self._prepare()


def _kernel(distances: Tensor, sharpness: float) -> Tensor:
    """Turn distances into the kernel's values, in place."""
    return distances.mul_(sharpness / 4).add_(1).reciprocal_().square_().square_()


def _choose(
    candidates: list[Encoding], features: Matrix, truth: Tensor, trees: Tensor, groups: Tensor
) -> tuple[int, float, float, float, float]:
    """Return the best candidate's index and median distance, the sharpness, the ridge and the share."""
    if len(truth) < _FEWEST_ROWS or not truth.shape[1]:
        return len(candidates) - 1, 1.0, 1.0, 1.0, 0.0
    prior = truth.mean(0)
    truth, trees = truth - prior, (trees - prior).nan_to_num_()
    distances = [_among(encoding, features) for encoding in candidates]
    medians = [
        max(float(each[::7, ::5].median()), float(each.mean()) / 4, _SHARPNESSES[2] / _STEEPEST)
        for each in distances
    ]

    @cache
    def trial(view: int, sharpness: int, ridge: int) -> tuple[float, float]:
        if _SHARPNESSES[sharpness] > _STEEPEST * medians[view] and sharpness > 2:
            return math.inf, 0.0
        kernel = _kernel(distances[view] / medians[view], _SHARPNESSES[sharpness])
        error, share = _best_blend(truth, trees, fit_exactly(kernel, truth, _RIDGES[ridge], groups).left_out)
        # The importances have seen the labels, which flatters them where there are few rows for a column.
        return error * (1 + _FLATTERY * min(len(candidates[view].gains) / len(truth), 2)), share

    view = min(range(len(candidates)), key=lambda view: trial(view, 2, 3))
    ridge = _descend(partial(trial, view, 2), 3, len(_RIDGES))
    sharpness = _descend(lambda place: trial(view, place, ridge), 2, len(_SHARPNESSES))
    ridge = _descend(partial(trial, view, sharpness), ridge, len(_RIDGES))
    error, share = trial(view, sharpness, ridge)
    pays = share >= _LEAST_SHARE and error < (1 - _LEAST_GAIN) * _best_blend(truth, trees, trees * 0)[0]
    return view, medians[view], _SHARPNESSES[sharpness], _RIDGES[ridge], round(share, 2) * pays


def _among(encoding: Encoding, features: Matrix) -> Tensor:
    """Return the distances among some rows."""
    vectors = encoding.vectors(features)
    others = Matrix.dense(vectors)
    if 20 * vectors.count_nonzero() < vectors.numel():
        others = others.compressed()
    return encoding.distances(vectors, others, encoding.inverse_lengths(vectors.square().sum(1)))


def _best_blend(truth: Tensor, trees: Tensor, kernel: Tensor) -> tuple[float, float]:
    """Return the least squared error of any positive mix of two centred answers, and the second's share."""
    vectors = torch.stack([trees, kernel, truth]).flatten(1).double()
    products, shares = vectors @ vectors.T, torch.arange(21, dtype=torch.float64, device=truth.device) / 20
    mixes = torch.stack([1 - shares, shares], 1)
    explained = (mixes @ products[:2, 2]).clamp(min=0) ** 2 / (
        (mixes @ products[:2, :2] * mixes).sum(1) + 1e-9
    )
    return float(products[2, 2] - explained.max()), float(shares[explained.argmax()])


def _descend(error: Callable[[int], tuple[float, float]], place: int, count: int) -> int:
    """Step through `range(count)` from `place` for as long as the error falls."""
    for step in -1, 1:
        while 0 <= place + step < count and error(place + step) < error(place):
            place += step
    return place
