import pytest
from PIL import Image

from hmlc.annotation import read_exif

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


@pytest.mark.parametrize(("name", "dash"), [("im7.txt", "-"), ("im7.txt", ""), ("meta/exif/exif7.txt", "-")])
def test_a_tag_on_one_line_and_its_value_on_the_next(tmp_path, name, dash):
    pairs = [line.split(":", 1) for line in TYPED.splitlines()[2:]]
    text = "".join(f"{dash}{tag}\r\n{value.strip()}\r\n" for tag, value in pairs)
    (tmp_path / "meta/exif").mkdir(parents=True)
    (tmp_path / name).write_bytes(text.encode())
    assert read_exif(tmp_path / "im7.jpg") == pytest.approx(TAGS)
    (tmp_path / name).write_text(f"{dash}Software\n-Compression\nJPEG\n{dash}Exposure Bias\n-1/2 EV")
    assert read_exif(tmp_path / "im7.jpg") == {"exposure_bias": -0.5}


def test_a_heic_photo_has_exif_too(tmp_path):
    from pillow_heif import from_pillow

    exif = Image.Exif()
    exif[0x010F] = "Apple"
    from_pillow(Image.new("RGB", (16, 16))).save(tmp_path / "a.HEIC", exif=exif.tobytes())
    assert read_exif(tmp_path / "a.HEIC") == {"make": "apple"}
