"""The training photos' features: each set's principal components, or its raw values.

Only the photos that the components are learnt from are ever held as raw descriptors. The others are
projected as they are described, which takes a tenth of the memory.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pcanet_torch._core import ranks
from pcanet_torch._core.precision import exact_float32

from ..forest.kernel_ridge import spread_evenly
from .budget import Budget
from .cache import digest
from .extraction import Extractor
from .intake import CheckedPhoto
from .members import PixelMember
from .projection import Projection
from .reuse import FittedStore

_MOST_SAMPLED_VALUES = 1 << 26  # of one set
_BLOCK = 1000
_PROJECTION_GROWTH = 1.1  # cached components serve until there are this many times as many photos


def training_features(
    members: Sequence[PixelMember], photos: Sequence[CheckedPhoto], extractor: Extractor, budget: Budget
) -> list[Any]:
    """Fit the members' projections, and return each one's features of this rank's photos.

    They are (n, features) tensors, or SciPy's CSR for the raw values of a bag of words.
    """
    if not members:
        return []
    share, device = ranks.share(len(photos)), extractor.device
    if members[0].projection is None:
        raw = _raw_blocks(photos[share.start : share.stop], extractor, budget)
        return [_joined(raw.pop(0)) for _ in members]
    widths = zip(extractor.widths, extractor.descriptors, strict=True)
    sampled = budget.sampled_photos(sum(width // 4 if d._sparse else width for width, d in widths))
    projections: list[Any] = [member.projection for member in members]
    sections = [digest(s, f"{p} of {sampled}") for s, p in zip(extractor.sections, projections, strict=True)]
    store = FittedStore(extractor.cache, photos, _PROJECTION_GROWTH)
    known = all(map(store.restore, projections, sections))

    chosen = [] if known else spread_evenly(len(photos), sampled).tolist()
    first, rest = [row for row in chosen if row in share], sorted(set(share) - set(chosen))
    raw = _raw_blocks([photos[row] for row in first], extractor, None)
    features = []
    with exact_float32(device):
        for member, projection, section, width in zip(
            members, projections, sections, extractor.widths, strict=True
        ):
            blocks = raw.pop(0) or [torch.empty(0, width, dtype=torch.float32)]
            if not known:
                member.fit_projection(_sample(_joined(blocks), device))
                store.keep(projection, section, [photos[row] for row in chosen])
            components = torch.cat([projection(_dense(block, device)) for block in blocks])
            features.append(components.new_empty(len(share), components.shape[1]))
            features[-1][[row - share.start for row in first]] = components

    places = [row - share.start for row in rest]
    for values in extractor.blocks([photos[row] for row in rest]):
        count = len(values[0])
        with exact_float32(device):
            for projection, own, block in zip(projections, features, values, strict=True):
                own[places[:count]] = projection(block)
        del places[:count]
    return features


def principal_components(values: Any, count: int, device: torch.device) -> Tensor:
    """Return `count` components of one set's raw `values`, for a recipe that has none of its own."""
    step = math.ceil(values.shape[0] / _BLOCK)
    projection = Projection(count, 0).to(device).fit(_sample(values[::step], device).clone())
    starts = range(0, values.shape[0], _BLOCK)
    return torch.cat([projection(_dense(values[start : start + _BLOCK], device)) for start in starts])


def _raw_blocks(
    photos: Sequence[CheckedPhoto], extractor: Extractor, budget: Budget | None
) -> list[list[Any]]:
    """Return each descriptor's values as blocks, CSR if sparse. The first shows if all fit the `budget`."""
    held: list[list[Any]] = [[] for _ in extractor.descriptors]
    for values in extractor.blocks(photos):
        for blocks, descriptor, block in zip(held, extractor.descriptors, values, strict=True):
            blocks.append(_scipy().csr_array(block.cpu().numpy()) if descriptor._sparse else block)
        if budget is not None and len(held[0]) == 1:
            size = sum(block.nbytes if isinstance(block, Tensor) else 8 * block.nnz for [block] in held)
            budget.require(1.5 * size / len(values[0]) * len(photos))
    return held


def _sample(rows: Any, device: torch.device) -> Tensor:
    """Return all ranks' `rows`, at even steps if they are many and wide."""
    counts = ranks.gather(rows.shape[0])
    step = math.ceil(sum(counts) / max(_MOST_SAMPLED_VALUES // rows.shape[1], 500))
    return ranks.gather_rows(_dense(rows[-sum(counts[: ranks.rank()]) % step :: step], device).contiguous())


def _joined(blocks: list[Any]) -> Any:
    return torch.cat(blocks) if isinstance(blocks[0], Tensor) else _scipy().vstack(blocks, "csr")


def _dense(block: Any, device: torch.device) -> Tensor:
    return (block if isinstance(block, Tensor) else torch.from_numpy(block.toarray())).to(device)


def _scipy() -> Any:
    """Import SciPy's sparse arrays, which takes a while, only for a recipe with bags of words."""
    from scipy import sparse

    return sparse
