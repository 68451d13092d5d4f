import gc

import pytest
import torch

from hmlc.annotation import read_photos
from hmlc.annotation.table import is_photo_table


def table(tmp_path, text, hierarchy=None, **options):
    (tmp_path / "photos.csv").write_bytes(text.encode())
    return read_photos(tmp_path / "photos.csv", hierarchy, **options)


@pytest.mark.parametrize(
    "text",
    [
        "image,labels\na.jpg,red@striped\nb.jpg,\n",
        "\ufeffHoliday\r\n\r\nImage; Labels ;note\r\n a.jpg ;warm/red @ striped@;x\r\n;;\r\nb.jpg;;y\r\n",
        "image,red,striped,blue\na.jpg,1,1,0\nb.jpg,0,0,0\n",
        "file\tstriped\tred\na.jpg\tTRUE\t1.0\nb.jpg\tFALSE\t\n",
        "RED,Image,Striped\n1e+00,a.jpg,x\n0,b.jpg,\n",
        "image,label\na.jpg,red\nb.jpg,\n./a.jpg,striped\n",
        "image,words\na.jpg,red;striped\nc.jpg,?\nb.jpg,\n",
        "image,words\na.jpg,red;striped\nc.jpg,N/A\nb.jpg,\n",
        "image,red,striped\nc.jpg,#N/A,#N/A\na.jpg,1,1\nb.jpg,0,0\n",
        "image,red,striped\nc.jpg,?,?\na.jpg,1,1\nb.jpg,0,0\n",
        ",filename,red,striped\n0,a.jpg,1,1\n1,b.jpg,0,0\n",
        'SourceFile,Make,Keywords\n./a.jpg,Canon,"warm|red, striped"\n./b.jpg,Canon,\n',
        "id,name,classes\n7,a.jpg,\"['red', 'striped']\"\n9,b.jpg,[]\n",
        "ImageID,Source,LabelName,Confidence\na.jpg,x,red,1\na.jpg,x,blue,0\na.jpg,y,striped,1\nb.jpg,x,red,0\n",
    ],
)
def test_forms_of_one_table(tmp_path, hierarchy, text):
    photos = table(tmp_path, text, hierarchy)
    assert photos.paths == [tmp_path / "a.jpg", tmp_path / "b.jpg"]
    assert torch.equal(photos.Y, hierarchy.encode([["red", "striped"], []]))


@pytest.mark.parametrize("enabled", [True, False])
def test_the_collector_is_left_as_it_was_found(tmp_path, request, enabled):
    request.addfinalizer(gc.enable)
    (gc.enable if enabled else gc.disable)()
    with pytest.raises(ValueError, match="has a label"):
        table(tmp_path, "image,labels\na.jpg,\n")
    assert gc.isenabled() == enabled


def test_flat_labels_stay_text(tmp_path):
    photos = table(tmp_path, "image,labels\na.jpg,01@NA\nb.jpg,1@café\n")
    assert photos.hierarchy.decode(photos.Y) == [["01", "NA"], ["1", "café"]]


@pytest.mark.parametrize(
    ("text", "flat", "message"),
    [
        (
            "image,labels\na.jpg,red\nb.jpg,gren\n",
            False,
            "line 3: unknown label 'gren'.*did you mean 'green'",
        ),
        ("image,red,bleu\na.jpg,1,0\n", False, "column 3: unknown label 'bleu'"),
        ("image,red,blue,Notes\na.jpg,1,0,ok\n", False, "line 2: column 'Notes' holds 'ok'.*--drop Notes"),
        ("image,red,blue\na.jpg,1,?\n", False, "line 2: column 'blue' holds '\\?'"),
        ("image,place,words\na.jpg,Oslo,red\n", False, "which of 'place', 'words'.*--labels"),
        ("image,labels\na.jpg,red@?\n", False, "line 2: '\\?' stands for a photo with no tags"),
        ("image,label,confidence\na.jpg,red,0.2\n", False, "how sure.*--drop confidence"),
        ("image,label,seen\na.jpg,red,1\na.jpg,blue,0\n", False, "how sure.*--drop seen"),
        ("image,label,score\na.jpg,red,95\nb.jpg,red,3\n", False, "how sure.*--drop score"),
        ("image,place,words,notes\na.jpg,Oslo,red,\n", False, "which of 'place', 'words' holds"),
        ("a.jpg,red\nb.jpg,blue\n", False, "line 1: there is no header"),
        ("image,red,red\na.jpg,1,0\n", False, "column 3 needs"),
        ("image\na.jpg\n", False, "must be a 'labels' column"),
        ("image,labels\na.jpg,sky\nb.jpg,Sky\n", True, "line 3: the label 'Sky' is also written 'sky'"),
        ('image,labels\na.jpg,"Paris, Texas"\nb.jpg,sky\n', True, "one label or several.*--separator"),
        ("image,labels\na.jpg,sky\nb.jpg,\uff53ky.\n", True, "line 3: .* is also written 'sky'"),
        ("image,labels\na.jpg,\n", True, "no photo .* has a label"),
    ],
)
def test_faults_are_named_with_their_place(tmp_path, hierarchy, text, flat, message):
    with pytest.raises(ValueError, match=message):
        table(tmp_path, text, None if flat else hierarchy)


def tags(photos):
    return photos.hierarchy.decode(photos.Y, most_specific=True)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("image,tags\na.jpg,oak bark\nb.jpg,elm", {"separator": " "}, [["bark", "oak"], ["elm"]]),
        ("image,tags\na.jpg,white oak\nb.jpg,elm", {}, [["white oak"], ["elm"]]),
        ("image,tags\na.jpg,Trees|Oak\nb.jpg,Trees", {}, [["Trees/Oak"], ["Trees"]]),
        ("image,a,b\na.jpg,Trees,Oak\nb.jpg,Trees,\nc.jpg,?,", {"levels": "a,b"}, [["Trees/Oak"], ["Trees"]]),
        ("image,a,b,c\na.jpg,oak,bark,x", {"labels": ["a", "b"]}, [["bark", "oak"]]),
        ("image,oak,elm,is_valid\na.jpg,1,0,True", {"drop": ["is_valid"]}, [["oak"]]),
        ("image,oak,elm,notes\na.jpg,1,0,seen", {"labels": "oak, elm"}, [["oak"]]),
        ("image,a,b,c\na.jpg,oak,bark,", {"labels": "a,b,c"}, [["bark", "oak"]]),
        ("image,tag,present\na.jpg,oak,1\nb.jpg,oak,0", {}, [["oak"], []]),
        ("image_id,label\n1.jpg,0\n2.jpg,1", {}, [["0"], ["1"]]),
        ("annotator,choice,id,image,reviewed\n1,oak,7,a.jpg,\n1,elm,8,b.jpg,", {}, [["oak"], ["elm"]]),
        ("image,oak\n1.jpg,0\n2.jpg,1", {}, [[], ["oak"]]),
    ],
)
def test_options_and_headers_say_where_the_tags_are(tmp_path, text, options, expected):
    assert tags(table(tmp_path, text, **options)) == expected


@pytest.mark.parametrize(("yes", "no"), [("1", "-1"), ("ja", "nein")])
def test_other_words_for_yes_and_no_do_not_become_tags(tmp_path, yes, no):
    with pytest.raises(ValueError, match="not 0 or 1"):
        table(tmp_path, f"image,oak,elm\na.jpg,{yes},{no}\nb.jpg,{no},{yes}", labels="oak,elm")


def test_the_summary_says_what_was_left_out(tmp_path):
    summary = table(tmp_path, "id,image,tags,annotator\n1,a.jpg,tree/oak,7\n2,b.jpg,?,7").summary
    assert summary.lines() == [
        "Read 1 photo, labelled by column 'tags'",
        "2 labels in 2 levels: tree, tree/oak",
        "Columns left out: id, annotator",
        "Untagged photos left out: 1",
    ]
    assert summary.to_json()["unused"] == ["id", "annotator"]


def test_unknown_tags_can_be_passed_over(tmp_path, hierarchy):
    with pytest.warns(UserWarning, match="lacks: zebra, warm/pink"):
        photos = table(tmp_path, "image,tags\na.jpg,RED@zebra\nb.jpg,warm|pink", hierarchy, skip_unknown=True)
    assert torch.equal(photos.Y, hierarchy.encode([["red"], ["warm"]]))


@pytest.mark.parametrize(
    ("text", "photos"),
    [
        ("image,labels\ngone.jpg,oak", True),
        ("image_name,tags\ntrain_0,haze", True),
        ("id,label\nhere,3", True),
        ("id,file,label,lead_time,annotator\n1,here.jpg,oak,2.5,7", True),
        ("gone.jpg,oak\nhere.jpg,elm", True),
        ("filename,width,length,label\ngone.jpg,2.5,7.1,oak", False),
        ("id,colour,label\n1,red,oak", False),
    ],
)
def test_a_table_of_photos_is_told_from_one_of_features(tmp_path, text, photos):
    (tmp_path / "here.jpg").touch()
    (tmp_path / "t.csv").write_text(text)
    assert is_photo_table(tmp_path / "t.csv") == photos


@pytest.mark.parametrize(
    ("name", "options", "count", "names"),
    [
        ("spaces", {"separator": " "}, 12, "bark elm oak"),
        ("commas", {}, 12, "bark bud elm leaf oak"),
        ("lists", {}, 12, "bark elm oak"),
        ("label_studio", {}, 12, "bark elm oak"),
        ("bar_paths", {}, 12, "Animals Animals/Owl Plants Plants/Elm Plants/Oak"),
        ("slash_paths", {}, 12, "Plants Plants/Elm Plants/Oak"),
        ("confidence", {}, 12, "elm oak"),
        ("split_column", {"drop": "is_valid"}, 12, "elm oak"),
        ("remarks_column", {"drop": "Remarks"}, 2, "elm oak"),
        ("index_column", {}, 12, "elm oak"),
        ("no_extension", {}, 12, "elm oak"),
        ("first_row_jp2", {}, 3, "elm oak"),
    ],
)
def test_outside_tables(shared_data, name, options, count, names):
    photos = read_photos(shared_data.parent / f"inputs/tags_{name}.csv", **options)
    assert photos.hierarchy.names == tuple(names.split())
    assert sum(path.is_file() for path in photos.paths) == count
    assert name != "confidence" or (photos.Y.sum(1) == 1).all()


def test_planet_has_seventeen_tags(shared_data):
    photos = read_photos(shared_data / "outside-files/tags/planet.csv")
    assert photos.Y.shape == (2000, 17) and tags(photos)[0] == ["haze", "primary"]
