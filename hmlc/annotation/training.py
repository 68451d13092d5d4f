"""An annotator's training, from reading the photos to the thresholds."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pcanet_torch._core import ranks
from pcanet_torch._core.precision import exact_float32
from pcanet_torch._core.progress import notice
from pcanet_torch._io.images import ImageSource

from ..forest.validation import Groups
from .budget import Budget
from .cache import Cache
from .ensemble import Ensemble
from .exif import MINUTE
from .extraction import Extractor, fit_codebooks
from .features import principal_components, training_features
from .fusion import Evidence, Fusion, most_specific
from .intake import CheckedPhoto, given_groups, training_photos
from .members import ExifMember, PixelMember, grow_forests
from .relatives import COMPONENTS, learnable_exif, relative_groups
from .weights import has_learnt, learnt_weights, testable_labels


class HeldOut(NamedTuple):
    """Training photos' scores from fits that saw neither the photo nor a relative of it.

    Attributes:
        rows: The positions, in the list given to `cross_fit`, of the n photos that could be read.
        scores: (n, L).
        members: The (n, L) scores of each member that has its own, by name.
    """

    rows: list[int]
    scores: Tensor
    members: dict[str, Tensor]


def train(
    model: Ensemble,
    sources: Sequence[ImageSource],
    truth: Tensor,
    groups: "Groups | None",
    skip: bool,
) -> HeldOut:
    """Fit `model` to photos with (N, L) labels. Those that cannot be read are an error unless `skip`."""
    codes = given_groups(groups, len(sources), model.device)
    cache, members = Cache(model.cache), model._pixel_members()
    width = sum(member.projection.n_components for member in members if member.projection)
    budget = Budget(model.memory, len(sources), width, len(model.hierarchy), model.device)
    photos = training_photos(sources, truth, model.longest, None in model.descriptors.values(), skip, cache)
    if not members and not any(photo.exif for photo in photos):
        raise ValueError("no photo has EXIF, so there is nothing to learn from: add another descriptor")
    learners = [member.descriptor for member in members if member.learns_codebook]
    fit_codebooks(learners, photos, model.codebook_photos, model.longest, cache)
    extractor = Extractor([member.descriptor for member in members], model.longest, cache, model.device)
    features = training_features(members, photos, extractor, budget)
    cache.trim()
    rows = [photo.row for photo in photos]
    with exact_float32(model.device):
        return _learn(model, photos, features, truth[rows], None if codes is None else codes[rows], budget)


def _learn(
    model: Ensemble,
    photos: list[CheckedPhoto],
    features: list[Any],
    truth: Tensor,
    codes: Tensor | None,
    budget: Budget,
) -> HeldOut:
    """Fit the kernel member, the forests and the fusion. `features` are of this rank's photos."""
    raw = model.n_components is None
    components = [
        ranks.gather_rows(principal_components(own, COMPONENTS, model.device) if raw else own)
        for own in features
    ]
    groups = relative_groups(photos, components, most_specific(truth, model.hierarchy), codes)
    if related := int((groups.bincount()[groups] > 1).sum()):
        relatives = (
            "copies, crops or other shots of one occasion"
            if codes is None
            else "others of their group, or copies"
        )
        notice(f"{related:,} photos have {relatives}, and are held out with them")
    testable, given = testable_labels(truth, groups), model._given_weights()
    model._testable = testable
    kernel = distances = None
    if model.ridge and (given is None or given[-1]):
        kernel, distances = model.ridge.fit(components, truth, groups, budget.landmarks())

    share, own = ranks.share(len(photos)), iter(features)
    exif = learnable_exif(photos, groups)
    model._without_occasion = sum(not {MINUTE, "hour"} <= tags.keys() for tags in exif)
    exif = exif[share.start : share.stop]
    inputs = [exif if isinstance(member, ExifMember) else next(own) for member in model.members]
    wanted = None if given is None else [place for place in range(len(inputs)) if given[place]]
    held = grow_forests(model.members, inputs, truth, groups if testable.any() else None, kernel, wanted)
    held |= {} if kernel is None else {len(inputs): kernel}

    places, members = list(held), torch.stack(list(held.values()))
    weights = members.new_zeros(len(model._all_names()), truth.shape[1])
    if given is None:
        weights[places] = learnt_weights(members, truth, testable)
    else:
        weights[places] = members.new_tensor(given)[places, None] / sum(given)
    if not has_learnt(members, truth, testable):
        testable = torch.zeros_like(testable)  # calibrating on chance could turn the ranking over
        warnings.warn(
            f"nothing was learnt that holds for new photos: held out, these {len(photos):,} score no "
            "better than by guessing. Give more, and different, photos of each tag",
            stacklevel=5,
        )
    model.fusion = Fusion(model.hierarchy).to(model.device)
    evidence = Evidence(members, distances, truth, groups, testable if given is None else None)
    scores = model.fusion.fit(evidence, weights, model.balance, model.precision)
    for member, used in zip(model.members, model._in_use(), strict=False):
        if isinstance(member, PixelMember) and not used:
            member.drop_projection()
    by_name = {
        model._all_names()[place]: each.clamp_(0, 1) for place, each in zip(places, members, strict=True)
    }
    return HeldOut([photo.row for photo in photos], scores, by_name)
