"""Passing photos through a fitted identifier's organs, and finding the training photos nearest to them."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core import ranks
from .._core.precision import exact_float32
from .._io.images import Failure
from .._io.labelled import all_failures
from .._io.tables import suggestion
from .copies import FINGERPRINT, thumbnails
from .folds import rows_by
from .photos import Photo, organ_key
from .pictures import batch_size


class Neighbour(NamedTuple):
    """A training photo that is like another photo.

    Attributes:
        image: Its path as training was given it, or its position if it was in memory.
        species: Its species.
        distance: Between the two embeddings. Two training photos usually lie about 1.4 apart.
    """

    image: str
    species: str
    distance: float


class Answers(NamedTuple):
    """All that a model makes of N photos. The rows of those that failed are 0.

    Attributes:
        scores: `(N, species)` in float32.
        failures: The photos that could not be read.
        organs: `(N,)`, the model that counted most for each.
        embeddings: `(N, D)` from that model, or `(N, 0)` if they were not asked for.
        fingerprints: `(N, 3, S, S)`, or without channels if they were not asked for.
    """

    scores: Tensor
    failures: list[Failure]
    organs: Tensor
    embeddings: Tensor
    fingerprints: Tensor


def answer(plants: Any, photos: Sequence[Photo], embed: bool = False, recognise: bool = False) -> Answers:
    """Pass this rank's share of the photos through their organs' models, and gather the answers."""
    plants._require_fitted(plants.species_)
    if embed and plants.models[0].gallery is None:
        raise ValueError("this model was saved by release 0.2, which kept no embeddings: train it again")
    mine, failures = ranks.share(len(photos)), list[Failure]()
    sources = [photo.image for photo in photos]
    shares = _organ_shares(plants, photos, mine, failures)
    organs = shares.argmax(1).to(plants.device)
    scores = torch.zeros(len(mine), len(plants.species_), dtype=torch.float32, device=plants.device)
    width = max(len(model.gallery.centre) for model in plants.models if model.gallery) if embed else 0
    embeddings = scores.new_zeros(len(mine), width)
    fingerprints = scores.new_zeros(len(mine), 3 * recognise, FINGERPRINT, FINGERPRINT, dtype=torch.uint8)
    for organ, share in enumerate(shares.T):
        model, rows = plants.models[organ], [mine[n] for n in share.nonzero()[:, 0].tolist()]
        maker = plants._maker(model.lifts, "backbone" in model.inputs)
        share, columns = share.to(plants.device), organs.new_tensor(model.classes)
        for batch, pixels in maker.read(sources, rows, "Identifying", failures, plants.device):
            pictures, at = maker.split(pixels), organs.new_tensor(batch) - mine.start
            features = model.features(pictures, plants.backbone)
            scores[at[:, None], columns] += share[at, None] * model(features, pictures)
            if embed:
                vectors = model.embed(features) * (organs[at, None] == organ)
                embeddings[at, : vectors.shape[1]] += vectors
            if recognise:
                fingerprints[at] = thumbnails(pictures.unframed(), FINGERPRINT)
    scores, organs, embeddings, fingerprints = map(
        ranks.gather_rows, (scores, organs, embeddings, fingerprints)
    )
    return Answers(scores, all_failures(list(set(failures))), organs, embeddings, fingerprints)


def _organ_shares(plants: Any, photos: Sequence[Photo], mine: range, failures: list[Failure]) -> Tensor:
    """Return `(mine, organs)` weights: 1 for a stated organ, and otherwise how likely each one looks.

    They are on the host, since they say which photos are to be decoded for which organ.
    """
    known = {organ_key(organ): index for index, organ in enumerate(plants.organs_) if organ}
    for organ in sorted({photo.organ for photo in photos} if known else ()):
        if organ and organ_key(organ) not in known:
            hint = suggestion(organ, plants.organs_)
            message = f"no model was trained for the organ {organ!r}{hint}: the likeliest ones answer"
            warnings.warn(message, stacklevel=2)
    stated = [known.get(organ_key(photos[row].organ), -1 if len(plants.organs_) > 1 else 0) for row in mine]
    numbers = torch.arange(len(plants.organs_), device="cpu")
    shares = (numbers.new_tensor(stated)[:, None] == numbers).float()
    if unknown := [row for row, organ in zip(mine, stated, strict=True) if organ < 0]:
        router, maker, sources = plants.models[-1], plants._maker(False, False), [p.image for p in photos]
        likely = torch.zeros_like(shares, device=plants.device)
        for batch, pixels in maker.read(sources, unknown, "Telling organs apart", failures, plants.device):
            likely[numbers.new_tensor(batch) - mine.start] = router.shares(maker.split(pixels))
        shares += likely.cpu()
    return shares


def neighbours(plants: Any, answers: Answers, k: int) -> list[list[Neighbour]]:
    """Return the `k` training photos nearest to each embedding of `answers`."""
    if k < 1:
        raise ValueError(f"k must be 1 or more, got {k}")
    found: dict[int, list[Neighbour]] = {}
    for organ, rows in rows_by(answers.organs.tolist()).items():
        gallery = plants.models[organ].gallery
        for start in range(0, len(rows), size := batch_size(plants.device)):
            some = rows[start : start + size]
            with exact_float32(plants.device):
                distances = gallery.distances(answers.embeddings[some, : len(gallery.centre)])
            nearest, places = distances.topk(min(k, distances.shape[1]), largest=False)
            for row, *each in zip(some, gallery.rows[places].tolist(), nearest.tolist(), strict=True):
                found[row] = [
                    Neighbour._make((*plants._photos[n], far)) for n, far in zip(*each, strict=True)
                ]
    return [found[row] for row in range(len(found))]
