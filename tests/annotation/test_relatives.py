from types import SimpleNamespace

import pytest
import torch
from PIL import Image
from torch import nn

import hmlc
from hmlc import ImageAnnotator
from hmlc.annotation import TaggedPhotos, evaluate_photos, read_photos
from hmlc.annotation.relatives import relative_groups


def random(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def grouped(centres, spread, tags):
    """The groups of photos in two sets, each at a squared distance of about `spread` from its like."""
    noise = nn.functional.normalize(random(*centres.shape, seed=1) - 0.5) * (spread / 2) ** 0.5
    rows = nn.functional.normalize(centres - 0.5) + noise
    photos = [SimpleNamespace(key=row, exif={}) for row in range(len(rows))]
    return relative_groups(photos, [rows, rows], tags)


def test_copies_are_held_out_together(tmp_path):
    generator = torch.Generator().manual_seed(0)
    pictures = nn.functional.interpolate(torch.rand(80, 3, 4, 4, generator=generator), 48, mode="bilinear")
    labels = torch.rand(80, 4, generator=generator) < 0.3  # which no pixel tells
    altered = [
        (picture * 0.9).flip(2) for picture in nn.functional.interpolate(pictures[40:], 40, mode="area")
    ]
    annotator = ImageAnnotator(hmlc.Hierarchy.flat(list("abcd")), ["rgb", "hsv", "gist"])
    with pytest.warns(UserWarning, match="nothing was learnt"):
        held = annotator.cross_fit([*pictures, *pictures[:40], *altered], labels.repeat(2, 1))
    assert hmlc.metrics.auc(labels.repeat(2, 1)[held.rows], held.scores) < 0.62


@pytest.mark.filterwarnings("ignore:nothing was learnt")
@pytest.mark.parametrize("raw", [False, True])
def test_crops_do_not_raise_the_held_out_figures(raw):
    pictures = nn.functional.interpolate(random(60, 3, 3, 3), 48, mode="bilinear")
    windows = (0, 0, 44), (8, 0, 40), (0, 10, 38), (6, 6, 36)
    crops = [each[:, y : y + side, x : x + side] for y, x, side in windows for each in pictures]
    hierarchy = hmlc.Hierarchy.flat(list("abcdefgh"))
    photos = TaggedPhotos(crops, (random(60, 8, seed=1) < 0.3).repeat(4, 1), hierarchy)  # no pixel tells
    settings = {"n_components": None, "kernel": False, "n_estimators": 20} if raw else {}
    annotator = ImageAnnotator(hierarchy, ["rgb", "hsv"], **settings)
    held_out = annotator.cross_fit(photos.paths, photos.Y)
    assert evaluate_photos(annotator, photos, held_out=held_out)["mean_auc"] < 0.62


def test_only_the_photos_that_have_relatives_are_grouped():
    sources = torch.cat([torch.arange(100), torch.arange(30).repeat(3)])
    groups = grouped(random(100, 40)[sources], 0.25, (random(100, 12, seed=2) < 0.5)[sources])
    assert torch.equal(groups, groups[sources]) and len(groups.unique()) >= 97


@pytest.mark.parametrize(("spread", "shared_tag"), [(0.25, False), (0.5, True)])
def test_all_photos_of_a_subject_are_not_taken_for_one_burst(spread, shared_tag):
    subjects = torch.arange(10).repeat(16)
    tags = torch.cat([subjects[:, None] == torch.arange(10), torch.full((160, 1), shared_tag)], 1)
    assert grouped(random(10, 40)[subjects], spread, tags).bincount().max() <= 8


def test_the_kinds_of_one_tag_are_not_taken_for_bursts():
    kinds = torch.arange(15).repeat(16)
    assert grouped(random(15, 40)[kinds], 0.25, kinds[:, None] // 3 == torch.arange(5)).bincount().max() <= 9


def test_the_time_of_an_occasion_is_not_learnt_as_its_tag(tmp_path):
    tags = random(30, 4) < 0.4
    for n in range(180):
        occasion, shot = divmod(n, 6)
        Image.new("RGB", (8, 8), (n, 0, 0)).save(tmp_path / f"{n:03}.png")
        taken = f"2020:{occasion % 12 + 1}:{occasion % 28 + 1} {occasion % 23}:{8 * shot:02}:00"
        (tmp_path / f"{n:03}.txt").write_text(f"DateTimeOriginal: {taken}")
    annotator = ImageAnnotator(hmlc.Hierarchy.flat(list("abcd")), ["exif"], n_estimators=30)
    with pytest.warns(UserWarning, match="nothing was learnt"):
        annotator.fit(tmp_path, tags.repeat_interleave(6, 0))


def test_the_time_within_one_long_occasion_is_not_learnt(tmp_path):
    for n in range(120):
        Image.new("RGB", (8, 8), (n, 0, 0)).save(tmp_path / f"{n:03}.png")
        (tmp_path / f"{n:03}.txt").write_text(f"DateTimeOriginal: 2020:06:05 {10 + n // 60}:{n % 60:02}:00")
    annotator = ImageAnnotator(hmlc.Hierarchy.flat(list("abcd")), ["exif"], n_estimators=30)
    with pytest.warns(UserWarning, match="nothing was learnt"):
        annotator.fit(tmp_path, [["abcd"[n // 30]] for n in range(120)])


def test_given_groups_are_held_out_together():
    groups = torch.arange(8).repeat(12)  # too large to be taken for bursts
    pictures = random(8, 3, 1, 1)[groups] * 0.7 + 0.3 * random(96, 3, 16, 16, seed=1)
    labels, names = (random(8, 8, seed=2) < 0.4)[groups], [f"day {n}" for n in groups.tolist()]
    annotator = ImageAnnotator(hmlc.Hierarchy.flat(list("abcdefgh")), ["rgb"])
    held = annotator.cross_fit(pictures, labels)
    assert hmlc.metrics.auc(labels[held.rows], held.scores) > 0.8
    with pytest.warns(UserWarning, match="nothing was learnt"):
        held = annotator.cross_fit(pictures, labels, groups=names)
    assert hmlc.metrics.auc(labels[held.rows], held.scores) < 0.6
    for wrong, message in (names[1:], "96 images but 95"), (["one"] * 96, "of one group"):
        with pytest.raises(ValueError, match=message):
            annotator.fit(pictures, labels, groups=wrong)


@pytest.mark.parametrize(
    ("keys", "expected"), [("abcdefgh", "00224467"), ("abacdeff", "00004466"), ("abacadae", "00224467")]
)
def test_copies_join_given_groups_unless_that_chains_them_all(keys, expected):
    photos = [SimpleNamespace(key=key, exif={}) for key in keys]
    groups = relative_groups(
        photos, [], torch.ones(8, 1, dtype=torch.bool), torch.tensor([5, 5, 3, 3, 9, 9, 1, 2])
    )
    assert "".join(map(str, groups.tolist())) == expected


def test_groups_come_from_a_column_or_from_folders(tmp_path):
    (table := tmp_path / "t.csv").write_text(
        "image,what,day\na/1.jpg,x,mon\nb/2.jpg,y,\na/1.jpg,y,mon\nb/3.jpg,?,tue"
    )
    assert read_photos(table, group="day").groups == ["mon", ""]
    assert read_photos(table, labels="what", group="folders").groups == [
        str(tmp_path / name) for name in "ab"
    ]
    table.write_text("image,what,day\n1.jpg,x,mon\n1.jpg,y,tue")
    with pytest.raises(ValueError, match="'tue' here, but 'mon'"):
        read_photos(table, group="day")


def observed(path, cells, tags="abababab", header="image,tags,Observation ID", start=0):
    rows = (f"{n % 8}.jpg,{tags[n % 8]},{cell}" for n, cell in enumerate(cells.split(), start))
    path.write_text("\n".join([header, *rows]))
    return path


@pytest.mark.parametrize(
    ("cells", "tags", "options", "grouped"),
    [
        ("5 5 6 6 7 7 8 8", "abababab", {}, False),  # every group has every tag
        ("5 6 5 6 7 8 7 8", "abababab", {}, True),
        ("5 6 5 6 7 8 7 8", "abababab", {"group": ""}, False),
        ("5 6 5 6 7 8 7 8", "abababab", {"drop": "Observation ID"}, False),
        ("5 6 5 6 7 8 7 8", "abababab", {"labels": "Observation ID"}, False),
        ("5 6 5 6 7 8 7 8", "abababab", {"group": "folders"}, False),
        ("5 6 5 6 7 8 7 8", "ababcdcd", {}, False),  # one group a tag
        ("5 6 5 6 7 8 7 8", "a?a?????", {}, False),
        ("5 6 5 6 7 8 7 8 9", "abababab", {}, False),  # the first photo is in two
        ("ok ok ok ok 5 6 7 ok", "abababab", {}, False),
        ("2 3 4 5 6 7 8 9", "abababab", {}, False),
    ],
)
def test_a_column_of_observations_names_the_groups_unasked(tmp_path, cells, tags, options, grouped):
    photos = read_photos(observed(tmp_path / "t.csv", cells, tags), **options)
    assert (photos.groups == cells.split()) == grouped
    assert ("Grouped by: Observation ID" in photos.summary.lines()) == grouped
    assert ("Observation ID" in photos.summary.columns) == (not grouped and "labels" not in options)


def test_observations_are_judged_over_all_tables_and_are_never_taken_for_tags(tmp_path):
    first = observed(tmp_path / "a.csv", "5 6 5 6 NA N/A 7", header="image,species,event_id")
    second = observed(tmp_path / "b.csv", "6", header="image,species,event_id", start=7)
    (third := tmp_path / "c.csv").write_text("image,tags\n0.jpg,c")
    photos = read_photos([third, first, second])
    assert photos.groups == ["5", "6", "5", "6", "", "", "7", "6"] and len(photos.hierarchy) == 3
