"""Fitting an identifier: read every photo, then fit and blend each organ's members."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor

from .._core import ranks
from .._core.backbone import Backbone
from .._core.precision import exact_float32
from .._core.progress import notice, task
from .._io.images import Failure
from .._io.labelled import all_failures, readable_rows
from .classifiers import Examples
from .copies import FINGERPRINT, THUMBNAIL, near_copies, same_photos, thumbnails
from .folds import assign_folds, merged, plants_of, rows_by
from .gallery import Gallery, structure
from .members import MANY_SPECIES, Features, fairly_held_out, fit_members
from .organ import OrganModel
from .photos import Photo
from .pictures import PictureMaker, Pictures, batch_size
from .relatives import with_bursts, with_lookalikes
from .storage import Storage

_LEAST_LIFTED = 0.4  # of an organ's photos; with fewer, the lifted ones would only be oddities
_PILOT = 40  # photos that are searched for a leaf first, where an organ has many
_COUNTS_IN_EMBEDDING = 0.06  # of their weight in the blend, since they change with every camera's noise
_BORROWED = 12  # photos of each species that an organ lacks
_ROUTER_PHOTOS = 200  # of each organ, for the model that tells organs apart
_MOST_COMPARED = 2000  # photos of one species among which near-copies are looked for at once


class HeldOut(NamedTuple):
    """What training learnt about its photos, which are numbered as they were given.

    Attributes:
        rows: The photos that were held out in some fold.
        scores: `(rows, species)`, their scores from the fits that had not seen their plants.
        copies: Groups of photos that are copies or near-copies of each other.
        single: Organs in which most species seem to be one plant, so that no new plant could be held out.
    """

    rows: list[int]
    scores: Tensor
    copies: list[list[int]]
    single: list[str]


@dataclass
class _Stored:
    """This rank's pictures for one model: matrices, each with the row in it of some photos by number."""

    maker: PictureMaker
    device: torch.device
    parts: list[tuple[Tensor, dict[int, int]]] = field(default_factory=list)

    @property
    def rows(self) -> list[int]:
        return [row for _, slots in self.parts for row in slots]

    def batches(self, only: set[int] | None = None) -> Iterator[Pictures]:
        for matrix, slots in self.parts:
            chosen = [slot for row, slot in slots.items() if only is None or row in only]
            for start in range(0, len(chosen), size := batch_size(self.device)):
                some = torch.tensor(chosen[start : start + size], device="cpu")
                yield self.maker.split(matrix.index_select(0, some).to(self.device))


@dataclass
class _Passes:
    """One view of some stored pictures, as often as a PCANet asks for them."""

    stored: _Stored
    only: set[int]
    view: int

    def __iter__(self) -> Iterator[Tensor]:
        view = self.stored.maker.recipe.views[self.view]
        return (view.images(pictures.views[self.view]) for pictures in self.stored.batches(self.only))


class Training:
    """One run of `PlantIdentifier.fit`. Making it reads every photo, and `run` fits the models.

    Attributes:
        organs: Each organ's readable photos, by their numbers in `photos`.
        species: Their species, sorted.
        fingerprints: After `run`, `(photos, 3, S, S)` thumbnails by which they can be recognised.
    """

    def __init__(
        self,
        photos: Sequence[Photo],
        maker: PictureMaker,
        backbone: Backbone | None,
        memory: float | None,
        seed: int,
        device: torch.device,
        skip_unreadable: bool,
    ) -> None:
        self.photos, self.maker, self.backbone, self.seed, self.device = photos, maker, backbone, seed, device
        self.recipe, self.sources = maker.recipe, [photo.image for photo in photos]
        self._list(range(len(photos)))
        sizes = [self._size(rows) for rows in self.organs.values()]
        self.with_counts = backbone is None or len(self.species) <= MANY_SPECIES
        if not self.with_counts:
            notice(f"With over {MANY_SPECIES:,} species, PCANet is left out beside the backbone")
        self.storage = Storage(self.recipe, sizes, maker.row_bytes, memory, device, self.with_counts)
        failures: list[Failure] = []
        self.stored = {
            organ: self._read(_Stored(self._maker_for(rows), device), rows, failures)
            for organ, rows in self.organs.items()
        }
        self._list(readable_rows(len(photos), all_failures(failures), skip_unreadable))
        self.fingerprints = torch.zeros(
            len(photos), 3, FINGERPRINT, FINGERPRINT, dtype=torch.uint8, device=device
        )
        self._copies: list[list[int]] = []

    def run(self) -> tuple[list[OrganModel], HeldOut]:
        """Return a model for each organ, then one that tells them apart if there are several."""
        column = {name: index for index, name in enumerate(self.species)}
        models, held, scores, single = [], [], [], []
        for organ, rows in self.organs.items():
            stored = self.stored.pop(organ)
            count = len({self.photos[row].species for row in rows})
            notice(f"{organ or 'Training'}: {len(rows):,} images of {count:,} species")
            if stored.maker.lifts:
                self._settle_framing(stored, len(rows))
            borrowed = self._borrowed(rows)
            self._read_again(stored, borrowed)
            labels = {row: column[self.photos[row].species] for row in sorted(rows + borrowed)}
            model, out, given, lone = self._fit(stored, labels, set(borrowed), routes=False)
            models.append(model)
            held += out
            single += [organ] * lone
            scores.append(given.new_zeros(len(out), len(column)))
            scores[-1][:, model.classes] = given
        if len(self.organs) > 1:
            models.append(self._router())
        groups = rows_by(merged(range(len(self.photos)), self._copies)).values()
        return models, HeldOut(held, torch.cat(scores), [rows for rows in groups if len(rows) > 1], single)

    def _list(self, rows: Sequence[int]) -> None:
        self.species = sorted({self.photos[row].species for row in rows})
        if len(self.species) < 2:
            raise ValueError(f"every image is of {self.species[0]!r}: training needs at least two species")
        by_organ = rows_by(self.photos[row].organ for row in rows)
        self.organs = {organ: [rows[n] for n in by_organ[organ]] for organ in sorted(by_organ)}

    def _size(self, rows: list[int]) -> tuple[int, int]:
        """Return the numbers of photos and species that an organ's model is fitted to."""
        rows = rows + self._borrowed(rows)
        return len(rows), len({self.photos[row].species for row in rows})

    def _borrowed(self, rows: list[int]) -> list[int]:
        """Return other organs' photos of the species that `rows` lack, so that these can be named too."""
        if not self.recipe.balanced:
            return []
        known = {self.photos[row].species for row in rows}
        others = [
            row for each in self.organs.values() for row in each if self.photos[row].species not in known
        ]
        lacking = rows_by(self.photos[row].species for row in others).values()
        return sorted(others[n] for each in lacking for n in each[:: math.ceil(len(each) / _BORROWED)])

    def _read(self, stored: _Stored, rows: list[int], failures: list[Failure]) -> _Stored:
        """Add this rank's share of `rows` to `stored`."""
        mine, slots = rows[ranks.rank() :: ranks.size()], dict[int, int]()
        matrix = self.storage.matrix("pictures", len(mine), stored.maker.row_bytes, torch.uint8)
        for batch, pictures in stored.maker.read(self.sources, mine, "Reading images", failures, self.device):
            matrix[len(slots) : len(slots) + len(batch)] = pictures
            slots |= {row: len(slots) + n for n, row in enumerate(batch)}
        stored.parts.append((matrix, slots))
        return stored

    def _read_again(self, stored: _Stored, rows: list[int]) -> _Stored:
        """`_read` photos that could be read a moment ago."""
        failures: list[Failure] = []
        self._read(stored, rows, failures)
        readable_rows(len(self.photos), all_failures(failures), skip_unreadable=False)
        return stored

    def _maker_for(self, rows: list[int]) -> PictureMaker:
        """Return a maker that looks for no leaves, if a sample shows that they are far too few to lift."""
        if not self.maker.lifts or len(rows) < 3 * _PILOT:
            return self.maker
        sample = random.Random(self.seed).sample(rows, _PILOT)
        batches = self.maker.read(self.sources, sample, "Looking for leaves", [], self.device)
        found = [leaf for _, pixels in batches for leaf in self.maker.split(pixels).found().tolist()]
        if sum(found) >= _LEAST_LIFTED / 2 * len(found):
            return self.maker
        self._tell_of_leaves(sum(found), len(found), "sampled images")
        return replace(self.maker, lifts=False)

    def _settle_framing(self, stored: _Stored, total: int) -> None:
        """Stretch the lifted leaves too if they are few, so that one model treats its photos alike."""
        found = [leaf for pictures in stored.batches() for leaf in pictures.found().tolist()]
        mine = [row for row, leaf in zip(stored.rows, found, strict=True) if leaf]
        lifted = sorted(row for part in ranks.gather(mine) for row in part)
        self._tell_of_leaves(len(lifted), total, "images")
        if len(lifted) < _LEAST_LIFTED * total:
            for row in mine:
                del stored.parts[0][1][row]
            stored.maker = replace(stored.maker, lifts=False)
            self._read_again(stored, lifted)

    def _tell_of_leaves(self, found: int, total: int, images: str) -> None:
        whole = ", so all are taken whole" * (found < _LEAST_LIFTED * total)
        notice(f"Found a leaf on a plain background in {found:,} of {total:,} {images}{whole}")
        if self.backbone is None and found < 0.9 * total:
            notice("The others look like field photos, on which --backbone dinov2 is far more accurate")

    def _router(self) -> OrganModel:
        pick = random.Random(self.seed).sample
        samples = [pick(rows, min(len(rows), _ROUTER_PHOTOS)) for rows in self.organs.values()]
        labels = dict(sorted((row, organ) for organ, rows in enumerate(samples) for row in rows))
        stored = _Stored(replace(self.maker, lifts=False, backbone_size=None), self.device)
        return self._fit(self._read_again(stored, list(labels)), labels, set(), routes=True)[0]

    def _fit(
        self, stored: _Stored, labels: dict[int, int], borrowed: set[int], routes: bool
    ) -> tuple[OrganModel, list[int], Tensor, bool]:
        """Fit one model to photos' `labels`.

        Return it, the photos that were held out, their scores, and whether most species seem one plant.
        """
        model, rows = OrganModel(self.recipe, stored.maker.lifts).to(self.device), list(labels)
        model.classes = sorted(set(labels.values()))
        sample = set(rows[:: math.ceil(len(rows) / (self.recipe.filter_images or len(rows)))])
        for n, net in enumerate(model.nets):
            net.fit(_Passes(stored, sample, n))
        backbone = None if routes else self.backbone
        features, fingerprints, small, structures = self._describe(model, stored, rows, backbone)

        place = {label: index for index, label in enumerate(model.classes)}
        truth = [place[label] for label in labels.values()]
        with exact_float32(self.device):
            copies = self._find_copies(fingerprints, small, features.found, truth)
        within = [(a, b) for a, b in copies if truth[a] == truth[b]]
        photos, found, single = [self.photos[row] for row in rows], features.found, False
        groups = merged(plants_of(photos), within)
        if not routes and sum(not photo.observation for photo in photos) > len(photos) / 2:
            groups = with_bursts(groups, photos)
            vectors = features.short["backbone" if backbone else "counts"]
            groups, single = with_lookalikes(groups, vectors, fingerprints, truth, found)
        examples = self._examples(truth, groups, [row in borrowed for row in rows], found)
        plants = torch.tensor(groups, device=self.device)
        values, trust = fit_members(model, features, examples, plants)
        self.storage.put_away(model.svm)
        if routes:
            return model, [], torch.empty(0), False

        self.fingerprints[rows] = fingerprints
        self._copies += [[rows[a], rows[b]] for a, b in copies]
        weights = {name: max(model.blend.get(name, [0])) for name in features.short}
        for name in model.kernel.inputs if model.kernel else ():
            weights[name] += model.blend["kernel"][1] / 2 + 0.1
        weights["counts"] = _COUNTS_IN_EMBEDDING * weights.get("counts", 0)
        shares = {name: weight / sum(weights.values()) for name, weight in weights.items()}
        held, familiarity = fairly_held_out(examples), torch.ones_like(trust)
        with exact_float32(self.device):
            numbers = torch.tensor(rows, device=self.device)
            model.gallery = gallery = Gallery().to(self.device).fit(features.short, shares, found, numbers)
            if self.recipe.rejects:
                nearest = gallery.set_limits(found, structures, examples.truth, plants, held)
                familiarity = gallery.familiarity(nearest, found[held], structures[held])
        if not values:
            return model, [], torch.empty(0, 1, dtype=torch.float32, device="cpu"), False
        scores = model.scores(values, found[held], trust, familiarity).cpu()
        return model, numbers[held].tolist(), scores, single

    def _describe(
        self, model: OrganModel, stored: _Stored, rows: list[int], backbone: Backbone | None
    ) -> tuple[Features, Tensor, Tensor, Tensor]:
        """Return features, fingerprints, thumbnails and `structure`. All but the counts are every rank's."""
        with_counts = self.with_counts or backbone is None or len(model.classes) == 1
        members = ["counts"] * with_counts + ["shape"] * model.lifts + ["backbone"] * (backbone is not None)
        width, dtype = sum(self.recipe.feature_lengths) * with_counts, self.recipe.feature_type
        counts, done = self.storage.matrix("features", len(stored.rows), width, dtype), 0
        described: list[Tensor] = []
        # A rank without a photo describes a blank one, to learn the shapes of what it gathers.
        blank = stored.maker.split(
            torch.zeros(1, stored.maker.row_bytes, dtype=torch.uint8, device=self.device)
        )
        with task("Describing images", len(counts)) as advance:
            for pictures in stored.batches() if len(counts) else [blank]:
                features = model.features(pictures, backbone, members)
                size = min(len(pictures.cover), len(counts))
                if with_counts:
                    counts[done : done + size] = features["counts"][:size]
                parts = (
                    pictures.found(),
                    thumbnails(pictures.unframed(), FINGERPRINT),
                    thumbnails(pictures.views[-1], THUMBNAIL),
                    structure(pictures.views[0]),
                    *model.short(features).values(),
                )
                # Kept batch by batch, they would pin the heap's large blocks: over half a megabyte a photo.
                described = described or [part.new_empty(len(counts), *part.shape[1:]) for part in parts]
                for whole, part in zip(described, parts, strict=True):
                    whole[done : done + size] = part[:size]
                done += size
                advance(size)
        place = {row: index for index, row in enumerate(rows)}
        mine = torch.tensor([place[row] for row in stored.rows], dtype=torch.int64, device=self.device)
        order = ranks.gather_rows(mine).argsort()
        found, fingerprints, small, structures, *short = (
            ranks.gather_rows(each)[order] for each in described
        )
        named = dict(sorted(zip(members, short, strict=True)))
        return Features(counts, mine, named, found), fingerprints, small, structures

    def _find_copies(
        self, fingerprints: Tensor, small: Tensor, found: Tensor, truth: list[int]
    ) -> list[list[int]]:
        """Return pairs of positions that hold one photo, or near-copies of one class."""
        pairs = same_photos(fingerprints, fingerprints)
        for (_, lifted), each in rows_by(zip(truth, found.tolist(), strict=True)).items():
            for start in range(0, len(each), _MOST_COMPARED):
                some = each[start : start + _MOST_COMPARED]
                near = near_copies(small[some], lifted).tolist()
                # Where small steps link a whole class, it is a smooth series and not one photo's copies.
                if len(set(merged(range(len(some)), near))) > 1:
                    pairs += [[some[a], some[b]] for a, b in near]
        return [[a, b] for a, b in pairs if a != b]

    def _examples(self, truth: list[int], groups: list[int], borrowed: list[bool], found: Tensor) -> Examples:
        """Deal the photos into folds, and weigh them: each class alike, and a plant by its photos' root."""
        folds = torch.tensor(assign_folds(truth, groups, self.recipe.folds, self.seed), device=self.device)
        kept_in = torch.tensor(borrowed, device=self.device) | (folds >= self.recipe.held_folds(len(truth)))
        labels, plants, classes = folds.new_tensor(truth), folds.new_tensor(groups), max(truth) + 1
        weights = torch.ones_like(labels, dtype=torch.float32)
        if self.recipe.balanced:
            weights = plants.bincount()[plants].float().rsqrt()
            weights = weights / weights.new_zeros(classes).index_add_(0, labels, weights)[labels]
        return Examples(labels, weights / weights.mean(), folds.masked_fill(kept_in, -1), found, classes)
