"""The split criterion, and the twin of `criterion.list_samples`. A program takes a block of samples."""

import triton
import triton.language as tl
from torch import Tensor

from ..coded_data import CodedData
from ..criterion import Samples
from .shared_triton import LABELS_AT_ONCE, add_to_labels, first_at_least, launchable

_SAMPLES = tl.constexpr(64)


@triton.jit
def split_score(
    allowed: tl.tensor,
    weight: tl.tensor,
    squares: tl.tensor,
    overlap: tl.tensor,
    node_weight: tl.tensor,
    node_squares: tl.tensor,
) -> tl.tensor:
    """Return `criterion.split_scores`, or -inf. The kernel must be launched with `enable_fp_fusion=False`."""
    near, far = weight.to(tl.float64), (node_weight - weight).to(tl.float64)
    score = squares.to(tl.float64) * far + (node_squares - 2 * overlap + squares).to(tl.float64) * near
    return tl.where(allowed, score / tl.where(allowed, near * far, 1), -float("inf"))


def list_samples(data: CodedData, bag: Tensor, nodes: Tensor, count: int) -> Samples:
    width, grid = data.labels.width, (triton.cdiv(count, _SAMPLES.value),)
    owners, rows, weights, overlaps = nodes.new_empty(4, count).unbind()
    samples = Samples(owners, rows, weights, overlaps, nodes.new_zeros(len(nodes), 4))
    tallies, ends = bag.new_zeros(len(nodes), width), (nodes[:, 1] - nodes[:, 0]).cumsum(0)
    labels = data.labels.offsets, data.labels.columns, tallies, width
    _tally[grid](bag, nodes, ends, len(nodes), *samples[:3], count, *labels)
    _total[grid](*samples, count, *labels, data.label_weights)
    return samples


@launchable
def _tally(
    bag: tl.tensor,
    nodes: tl.tensor,
    ends: tl.tensor,
    node_count: int,
    owners: tl.tensor,
    rows: tl.tensor,
    weights: tl.tensor,
    count: int,
    offsets: tl.tensor,
    labels: tl.tensor,
    tallies: tl.tensor,
    width: int,
) -> None:
    sample = tl.program_id(0).to(tl.int64) * _SAMPLES + tl.arange(0, _SAMPLES)
    real, zero = sample < count, tl.zeros_like(sample)
    node = first_at_least(ends, zero, zero + node_count - 1, sample + 1)
    slot = tl.load(nodes + 3 * node + 1) - tl.load(ends + node) + sample
    row, weight = tl.load(bag + 2 * slot, real, other=0), tl.load(bag + 2 * slot + 1, real, other=0)
    tl.store(owners + sample, node, real)
    tl.store(rows + sample, row, real)
    tl.store(weights + sample, weight, real)
    add_to_labels(tallies + node * width, offsets, labels, row, real, weight)


@launchable
def _total(
    owners: tl.tensor,
    rows: tl.tensor,
    weights: tl.tensor,
    overlaps: tl.tensor,
    totals: tl.tensor,
    count: int,
    offsets: tl.tensor,
    labels: tl.tensor,
    tallies: tl.tensor,
    width: int,
    label_weights: tl.tensor,
) -> None:
    sample = tl.program_id(0).to(tl.int64) * _SAMPLES + tl.arange(0, _SAMPLES)
    real = sample < count
    node, row = tl.load(owners + sample, real, other=0), tl.load(rows + sample, real, other=0)
    weight = tl.load(weights + sample, real, other=0)
    start, stop = tl.load(offsets + row, real, other=0), tl.load(offsets + row + 1, real, other=0)
    overlap, own = tl.zeros_like(sample), tl.zeros_like(sample)
    for done in range(0, tl.max(stop - start), LABELS_AT_ONCE):
        place = start[:, None] + done + tl.arange(0, LABELS_AT_ONCE)
        held = place < stop[:, None]
        label = tl.load(labels + place, held, other=0)
        amount = tl.load(label_weights + label, held, other=0) * weight[:, None]
        overlap += tl.sum(amount * tl.load(tallies + node[:, None] * width + label, held, other=0), 1)
        own += tl.sum(amount, 1)
    tl.store(overlaps + sample, overlap, real)
    term = tl.arange(0, 4)[None, :]
    sums = tl.where(term == 2, overlap[:, None], own[:, None])
    sums = tl.where(term == 0, 1, tl.where(term == 1, weight[:, None], sums))
    tl.atomic_add(totals + 4 * node[:, None] + term, sums, real[:, None], sem="relaxed")
