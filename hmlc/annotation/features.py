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

from ..kernel_ridge import spread_evenly
from .extraction import Extractor
from .intake import CheckedPhoto
from .members import PixelMember

MOST_SAMPLED_PHOTOS = 5000
_MOST_SAMPLED_VALUES = 1 << 26  # of one set


def training_features(
    members: Sequence[PixelMember],
    photos: Sequence[CheckedPhoto],
    extractor: Extractor,
    sampled: int = MOST_SAMPLED_PHOTOS,
) -> list[Any]:
    """Fit the members' projections on `sampled` photos, and return each one's features of this rank's photos.

    They are (n, features) tensors, or SciPy's CSR for the raw values of a bag of words.
    """
    if not members:
        return []
    share = ranks.share(len(photos))
    if members[0].projection is None:
        return [_joined(blocks) for blocks in _raw_blocks(photos[share.start : share.stop], extractor)]
    chosen = set(spread_evenly(len(photos), sampled).tolist())
    first, rest = [row for row in share if row in chosen], [row for row in share if row not in chosen]
    device = extractor.device
    first_places = torch.tensor(first, dtype=torch.int64, device=device) - share.start
    counts = ranks.gather(len(first))
    features = []
    raw = _raw_blocks([photos[row] for row in first], extractor)
    for member, width in zip(members, extractor.widths, strict=True):
        blocks, projection = raw.pop(0), member.projection
        assert projection is not None
        step = math.ceil(sum(counts) / max(_MOST_SAMPLED_VALUES // width, projection.n_components))
        start = -sum(counts[: ranks.rank()]) % step
        with exact_float32(device):
            sample = _dense(_joined(blocks)[start::step], device) if blocks else torch.empty(0, width)
            projection.fit(ranks.gather_rows(sample.to(device)))
            features.append(projection.axes.new_empty(len(share), projection.axes.shape[1]))
            if blocks:
                features[-1][first_places] = torch.cat([projection(_dense(b, device)) for b in blocks])

    done = 0
    for values in extractor.blocks([photos[row] for row in rest]):
        places = [row - share.start for row in rest[done : done + len(values[0])]]
        done += len(places)
        with exact_float32(device):
            for member, own, block in zip(members, features, values, strict=True):
                own[places] = member.features(block)
    return features


def _raw_blocks(photos: Sequence[CheckedPhoto], extractor: Extractor) -> list[list[Any]]:
    """Return each descriptor's values as a list of blocks in main memory, sparse ones as CSR."""
    held: list[list[Any]] = [[] for _ in extractor.descriptors]
    for values in extractor.blocks(photos):
        for blocks, descriptor, block in zip(held, extractor.descriptors, values, strict=True):
            blocks.append(
                _sparse_module().csr_array(block.cpu().numpy()) if descriptor._sparse else block.cpu()
            )
    return held


def _joined(blocks: list[Any]) -> Any:
    return torch.cat(blocks) if isinstance(blocks[0], Tensor) else _sparse_module().vstack(blocks, "csr")


def _dense(block: Any, device: torch.device) -> Tensor:
    return (block if isinstance(block, Tensor) else torch.from_numpy(block.toarray())).to(device)


def _sparse_module() -> Any:
    """Import SciPy, which takes a while, only for a recipe with bags of words."""
    from scipy import sparse

    return sparse
