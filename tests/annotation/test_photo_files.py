import gc

import pytest
import torch
from PIL import Image

from hmlc.annotation import read_exif, read_photos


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


TAGS = {"exposure_time": 1 / 160, "exposure_bias": 0, "f_number": 7.1, "focal_length": 135, "iso": 100}
TAGS |= {"flash_fired": 1, "width": 100, "height": 68, "year": 2008, "month": 5, "hour": 15 + 56 / 60}
TAGS |= {"metering_mode": "5", "make": "canon", "model": "canon eos 40d", "software": "gimp 2.4.5"}

EXIFTOOL = """Make                  : Canon
Camera Model Name     : Canon EOS 40D
Software              : GIMP 2.4.5
Exposure Time         : 1/160
F Number              : 7.1
ISO                   : 100
Date/Time Original    : 2008:05:30 15:56:01
Exposure Compensation : 0
Metering Mode         : Multi-segment
Flash                 : On, Fired
Focal Length          : 135.0 mm (35 mm equivalent: 216.0 mm)
Exif Image Width      : 100
Exif Image Height     : 68
GPS Latitude          : 43 deg 28' 2.81" N
"""
TYPED = """\ufeffMy photo\r
\r
MAKE:canon\r
model: Canon  EOS 40D \r
Software: GIMP 2.4.5\r
Exposure: 0,00625 sec (1/160)\r
Aperture: f/7,1\r
ISO Speed: 100\r
Date and Time (Original): 2008-05-30 3:56 PM\r
Exposure Bias: 0/6 EV\r
Metering Mode: Pattern\r
Flash: Flash fired, no return detected\r
Focal Length: 135 mm\r
Pixel X-Dimension: 100\r
Pixel Y-Dimension: 68\r
"""


@pytest.mark.parametrize(("name", "text"), [("a.txt", EXIFTOOL), ("a.jpg.txt", TYPED)])
def test_text_files_give_what_the_camera_wrote(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_exif(tmp_path / "a.jpg") == pytest.approx(TAGS)


def test_real_cameras(shared_data):
    folder = shared_data / "image-files" / "cameras"
    assert read_exif(folder / "Canon_40D.jpg") == pytest.approx(TAGS)
    photos = [read_exif(path) for path in folder.iterdir()]
    assert sum("exposure_time" in tags for tags in photos) >= 15
    assert all(tags.keys() <= TAGS.keys() for tags in photos)


@pytest.mark.parametrize(
    ("line", "tags"),
    [
        ("Pixel X-Dimension: 4,000", {"width": 4000}),
        ("ExposureBiasValue: −2/3", {"exposure_bias": -2 / 3}),
        ("Flash: Off, Did not fire", {"flash_fired": 0}),
        ("Flash: 0x19", {"flash_fired": 1}),
        ("Flash: None", {"flash_fired": 0}),
        ("Flash: Auto", {}),
        ("[EXIF]   ISO : 200\n  exif:FNumber=28/10", {"iso": 200, "f_number": 2.8}),
        ("Flash: 16", {"flash_fired": 0}),
        ("Metering Mode: Center-weighted average", {"metering_mode": "2"}),
        ("DateTimeOriginal: 2020:01:02", {"year": 2020, "month": 1}),
        ("DateTimeOriginal: 0000:00:00 00:00:00\nFNumber: undef\nExposureTime: 1/0\nMeteringMode: 0", {}),
        ("a caption, not tags", {}),
        ("On the beach\nModel: Ada Secret\nISO: 100", {"iso": 100}),
        ("Model: Ada Secret\nMake: Canon\nCamera Model Name: 40D", {"make": "canon", "model": "40d"}),
        ("[IFD0] Model : 40D", {"model": "40d"}),
    ],
)
def test_values_as_programs_write_them(tmp_path, line, tags):
    (tmp_path / "a.txt").write_text(line, "utf-8")
    assert read_exif(tmp_path / "a.jpg") == pytest.approx(tags)


def test_an_ambiguous_date_is_refused(tmp_path):
    (tmp_path / "a.txt").write_text("Make: x\nDateTimeOriginal: 01/02/2024")
    with pytest.raises(ValueError, match=r"a\.txt, line 2: .*year first"):
        read_exif(tmp_path / "a.jpg")


def test_broken_exif_counts_as_absent(tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "a.jpg", exif=b"Exif\0\0not a tiff header")
    assert read_exif(tmp_path / "a.jpg") == {}
