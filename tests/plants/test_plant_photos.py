from collections import Counter

import pytest
import torch
from plant_cases import write_folders, write_lifeclef

from pcanet_torch.plants import Photo, read_photos, validation_split
from pcanet_torch.plants.inputs import labelled_photos, query_photos, read_labelled
from pcanet_torch.plants.photos import genus_of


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
    with pytest.warns(match=r"passed over: 1 \.cr2"), pytest.warns(match="no image, such as Acer mono"):
        read_photos(folder)


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


@pytest.mark.parametrize(
    ("text", "unused"),
    [
        ("image_name;organ;species_id;obs_id;license;species\n7.jpg;leaf;100;7;cc;Salix alba", ["license"]),
        ("Filename,Label,Species,Observation ID\n7.jpg,0,Salix alba,7.0", ["Label"]),
        (
            "id,species_guess,image_url,scientific_name\n7,tree,https://x.example/m.jpg,Salix alba\n"
            "8,willows,https://x.example/n.jpg,Salix",
            ["species_guess", "image_url"],
        ),
        (
            "gbifID\tclass\tspecies\ttaxonRank\tscientificName\n"
            "7\tA\tSalix alba\tSPECIES\tSalix alba L.\n8\tA\t\tGENUS\tSalix L.",
            ["class", "scientificName"],
        ),
        ("file,class_id,class_name,plant_id\n7.jpg,0,Salix alba,7", []),
        ("file,genus,specificEpithet,occurrenceID\n7.jpg,Salix,alba,7", []),
        (",path,label,specimen_id\n0,7.jpg,Salix alba,7\n1,8.jpg,?,8", [""]),
        (",path,label,specimen_id\n0,7.jpg,Salix alba,7\n1,8.jpg,#N/A,8", [""]),
    ],
)
def test_other_tools_column_names(tmp_path, text, unused):
    (touch(tmp_path, "images/100/7.jpg") / "t.csv").write_text(text)
    [photo], summary = read_labelled(tmp_path / "t.csv", root=tmp_path / "images")
    assert (photo.image, photo.species, photo.observation) == (
        tmp_path / "images/100/7.jpg",
        "Salix alba",
        "7",
    )
    assert summary.columns == unused and summary.unlabelled == text.count("\n") - 1


@pytest.mark.parametrize(
    ("taxon", "class_id"),
    [
        ("<Species>alba</Species><Genus>Salix</Genus>", ""),
        ("<Genus>Salix</Genus><Species>Salix alba</Species>", "12"),
        ("<Genus>Salix L.</Genus><Species>alba L.</Species>", "Salix alba"),
    ],
)
def test_imageclefs_nested_xml(tmp_path, taxon, class_id):
    facts = f"<IndividualPlantId>4</IndividualPlantId><Taxon>{taxon}</Taxon><ClassId>{class_id}</ClassId>"
    (touch(tmp_path, "1.jpg") / "1.xml").write_text(f"<Image>{facts}</Image>")
    assert read_photos(tmp_path) == [
        Photo(tmp_path / "1.jpg", "Salix alba", "Salix", observation="4", class_id=class_id)
    ]


@pytest.mark.parametrize(
    "name", ["5. Quercus robur", "005_Quercus_robur", "5-Quercus robur", "× Quercus x", "Quercus"]
)
def test_a_number_is_not_the_genus(name):
    assert genus_of(Photo("", name)) == "Quercus" and genus_of("1355868") == "1355868"


@pytest.mark.parametrize(
    ("tops", "subfolders", "meant"),
    [
        ("val,test,train", "oak,elm", "train"),
        ("images_test,images_train", "1355868,1355920", "images_train"),
        ("grayscale,color", "Salix alba,Ulmus minor", "color"),
        ("Original Images,Augmented Images", "Salix alba,Ulmus minor", "Augmented Images"),
        ("images", "oak,elm", "images"),
        ("train,test", ".", "train.csv"),
        ("images", ".", "train.csv"),
        ("masks,images", ".", "train.csv"),
        ("images", "train,val", "images"),
        ("oak,elm,Val di Non apple", "leaves,bark,flowers", None),
        ("oak,elm", "plant1,plant2,train,test", None),
        ("Salix alba,Ulmus minor", "spring,summer,autumn", None),
    ],
)
def test_a_data_sets_top_folder_is_refused(tmp_path, tops, subfolders, meant):
    touch(tmp_path, *(f"{top}/{sub}/0.jpg" for top in tops.split(",") for sub in subfolders.split(",")))
    if subfolders == ".":
        touch(tmp_path, "sample.csv", "train.csv")
    if meant:
        with pytest.raises(ValueError, match=rf"did you mean .*/{meant}\?"):
            read_photos(tmp_path)
    else:
        assert {photo.species for photo in read_photos(tmp_path)} == set(tops.split(","))


@pytest.mark.parametrize(
    "others", [["oak/0.jpg", "elm/0.jpg"], ["all/cover.jpg", "grey/oak/0.jpg", "grey/elm/0.jpg"]]
)
def test_a_second_copy_of_the_species_folders_is_not_a_species(tmp_path, others):
    touch(tmp_path, "all/oak/0.jpg", "all/elm/0.jpg", *others)
    with pytest.raises(ValueError, match=r"did you mean .*/all\?"):
        read_photos(tmp_path)


def test_one_file_under_two_species_gets_a_warning(tmp_path):
    write_folders(tmp_path)
    (tmp_path / "Salix alba/copy.png").write_bytes((tmp_path / "Acer mono/1.png").read_bytes())
    with pytest.warns(UserWarning, match=r"1\.png \(Acer mono\) and .*copy\.png \(Salix alba\)$"):
        labelled_photos(tmp_path)


def test_outside_layouts(shared_data):
    inputs = shared_data.parent / "inputs"
    for name in (
        "plants_obs_id.csv",
        "plants_filename.csv",
        "plants_scientific_name.csv",
        "clef_taxon",
        "avif",
    ):
        first = read_photos(inputs / name)[0]
        assert first.species == "Salix alba" and first.image.is_file()
        assert first.observation == "0" * (name in ("plants_obs_id.csv", "clef_taxon"))
    assert len(read_photos(inputs / "raw_files")) == 8
    for name, meant in (
        ("split_folders", "train"),
        ("split_folders_named", "images_train"),
        ("version_folders", "color"),
    ):
        with pytest.raises(ValueError, match=f"did you mean .*{name}/{meant}"):
            read_photos(inputs / name)
