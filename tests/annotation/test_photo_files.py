import gc

import pytest
import torch

from hmlc.annotation import read_photos


def table(tmp_path, text, hierarchy=None):
    (tmp_path / "photos.csv").write_bytes(text.encode())
    return read_photos(tmp_path / "photos.csv", hierarchy)


@pytest.mark.parametrize(
    "text",
    [
        "image,labels\na.jpg,red@striped\nb.jpg,\n",
        "\ufeffHoliday\r\n\r\nImage; Labels ;note\r\n a.jpg ;warm/red @ striped@;x\r\n;;\r\nb.jpg;;y\r\n",
        "image,red,striped,blue\na.jpg,1,1,0\nb.jpg,0,0,0\n",
        "file\tstriped\tred\na.jpg\tTRUE\t1.0\nb.jpg\tFALSE\t\n",
        "RED,Image,Striped\n1e+00,a.jpg,x\n0,b.jpg,\n",
        "image,label\na.jpg,red\nb.jpg,\n./a.jpg,striped\n",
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
        ("image,words\na.jpg,red\n", False, "line 2: column 'words' holds 'red'.*headed 'labels'"),
        ("image,red,red\na.jpg,1,0\n", False, "column 3 needs"),
        ("image\na.jpg\n", False, "must be a 'labels' column"),
        ("image,labels\na.jpg,sky\nb.jpg,Sky\n", True, "line 3: the label 'Sky' is also written 'sky'"),
        ('image,labels\na.jpg,"sky, sea"\nb.jpg,sky\n', True, "line 2: 'sky, sea' looks like several"),
        ("image,labels\na.jpg,\n", True, "no photo .* has a label"),
    ],
)
def test_faults_are_named_with_their_place(tmp_path, hierarchy, text, flat, message):
    with pytest.raises(ValueError, match=message):
        table(tmp_path, text, None if flat else hierarchy)
