from collections import Counter

import pytest
import torch
from plant_cases import write_folders, write_lifeclef

from pcanet_torch.plants import Photo, read_photos, validation_split
from pcanet_torch.plants.inputs import labelled_photos, query_photos


def test_species_folders_merge_spellings_and_pass_over_leftovers(tmp_path):
    write_folders(tmp_path)
    for name in "acer_Rubrum/x.png", "__MACOSX/Salix alba/0.png", "Salix alba/Thumbs.db", "cover.jpg":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "Salix alba/0.xml").write_text("<annotation><object/></annotation>")
    with pytest.warns(UserWarning, match=r"cover\.jpg"):
        counts = Counter(photo.species for photo in read_photos(tmp_path))
    assert counts == {"Acer rubrum": 6, "Acer mono": 5, "Salix alba": 5}


def test_a_folder_of_splits_is_not_two_species(tmp_path):
    write_folders(tmp_path / "train")
    write_folders(tmp_path / "test")
    with pytest.raises(ValueError, match=r"did you mean .*train"):
        read_photos(tmp_path)


def test_csv_columns_are_found_by_name(tmp_path):
    (tmp_path / "t.csv").write_text(
        "Organ;Observation ID;Species;Image;notes\nLeafScan;01;NA;a.jpg;x\nleaf scan;1;Acer  mono;b.jpg\n"
    )
    assert read_photos(tmp_path / "t.csv") == [
        Photo(tmp_path / "a.jpg", "NA", organ="LeafScan", observation="01"),
        Photo(tmp_path / "b.jpg", "Acer mono", organ="LeafScan", observation="1"),
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("b.jpg,,2", "line 3: the species is missing"),
        ("a.jpg,elm,2", "line 3: image .* has species 'elm', but 'oak' in .*line 2"),
        ("b.jpg,elm,1", "line 3: observation '1' has species 'elm'"),
    ],
)
def test_contradictions_name_their_line(tmp_path, row, message):
    (tmp_path / "t.csv").write_text(f"image,species,observation\na.jpg,oak,1\n{row}\n")
    with pytest.raises(ValueError, match=message):
        read_photos(tmp_path / "t.csv")


def test_lifeclef_tags_are_read_by_name(tmp_path):
    folder = write_lifeclef(tmp_path / "train", [0])
    clean = read_photos(folder)
    assert clean[0] == Photo(folder / "0Flower0.JPG", "Acer rubrum", "", "", "Flower", "000", "Zoé", "700")
    note = folder / "0Flower0.xml"
    text = note.read_text(encoding="utf-8")
    for untidy in (
        ("\ufeff" + text.replace("\n", "\r\n")).encode(),
        ("\n " + text.replace("ClassId>", "CLASSID>").replace("Acer r", "\n Acer  r")).encode(),
        text.replace("UTF-8", "ISO-8859-1").encode("latin-1"),
    ):
        note.write_bytes(untidy)
        assert read_photos(folder) == clean
    note.write_text(text.replace("Zoé", "A & B"))
    with pytest.raises(ValueError, match=r"0Flower0\.xml, line 5"):
        read_photos(folder)
    note.unlink()
    with pytest.raises(ValueError, match=r"0Flower0\.JPG has no XML"):
        read_photos(folder)


def test_lifeclef_test_files_can_be_identified_but_not_trained_on(tmp_path):
    folder = write_lifeclef(tmp_path / "test", [0], labelled=False)
    assert [photo.organ for photo in query_photos(folder, "Stem")] == ["Flower", "Leaf"] * 3
    with pytest.raises(ValueError, match="species is missing"):
        read_photos(folder)


def test_the_split_is_stratified_and_keeps_observations_together():
    photos = [Photo(f"{s}{n}.jpg", s, observation=f"{s}{n // 2}") for s in "abc" for n in range(24)]
    photos += [Photo(f"{n}.jpg", "lone", observation="x") for n in range(5)]
    training, validation = validation_split(photos, seed=1)
    assert Counter(photo.species for photo in validation) == {"a": 6, "b": 6, "c": 6}
    assert not {photo.observation for photo in training} & {photo.observation for photo in validation}
    assert sorted(training + validation) == sorted(photos)
    assert validation_split(photos, seed=1)[1] == validation != validation_split(photos, seed=2)[1]


def test_a_file_listed_twice_is_not_on_both_sides():
    training, validation = validation_split([Photo(f"{n}.jpg", "oak") for n in range(20)] * 2)
    assert len(validation) == 10 and not set(training) & set(validation)


def test_one_epithet_in_two_genera_is_not_merged(tmp_path):
    (tmp_path / "t.csv").write_text("image,genus,species\na,Salix,alba\nb,salix,alba\nc,Abies,alba\n")
    with pytest.raises(ValueError, match=r"line 4: species 'alba' has genus 'Abies'.*whole name"):
        read_photos(tmp_path / "t.csv")


def test_a_class_id_stands_for_one_species():
    photos = [Photo("a", class_id="7"), Photo("b", "oak", class_id="7"), Photo("c", class_id="8")]
    assert [photo.species for photo in labelled_photos(photos)] == ["oak", "oak", "8"]
    with pytest.raises(ValueError, match="ClassId '7' has species 'elm'"):
        labelled_photos([photos[1], Photo("d", "elm", class_id="7")])


def test_species_may_be_numbers_but_not_empty_cells():
    photos = labelled_photos(["a", "b", "c"], [torch.tensor(1), 1, "None"])
    assert [photo.species for photo in photos] == ["1", "1", "None"]
    assert labelled_photos([Photo("a", 1, observation=float("nan"))]) == [Photo("a", "1")]
    for empty in None, float("nan"):
        with pytest.raises(ValueError, match="photo 1: the species is missing"):
            labelled_photos(["a", "b"], ["oak", empty])
    assert query_photos(iter(photos)) == photos


def test_no_picture_is_lost_in_silence(tmp_path):
    folder = write_lifeclef(tmp_path / "clef", [0])
    (folder / "0Leaf0.png").touch()
    assert len(read_photos(folder)) == 7
    folder = write_folders(tmp_path / "folders", [0])
    (folder / "Acer mono/0.png").rename(folder / "Acer mono/0.cr2")
    with pytest.warns(UserWarning, match="no image, such as Acer mono"):
        read_photos(folder)
