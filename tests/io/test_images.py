import io
import os
import struct
import threading
import zlib

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageCms

from pcanet_torch._io.images import list_images, load_image, open_image, read_ahead, unreadable

GREY = (np.add.outer(np.arange(24) * 3, np.arange(40) * 4) % 256).astype(np.uint8)
COLOR = np.stack([GREY, GREY[::-1], 255 - GREY], axis=2)


def pixels(source, **options):
    return load_image(source, **options).permute(1, 2, 0).numpy()


@pytest.mark.parametrize(
    "name",
    ["a.png", "a.TIF", "a.Bmp", "a.webp", "a.ppm", "é x.PNG", "a.jp2", "a.tga", "a.pcx", "a.qoi", "a.sgi"],
)
def test_lossless_formats_give_the_same_pixels(tmp_path, name):
    Image.fromarray(COLOR).save(tmp_path / name, lossless=True)
    assert np.array_equal(pixels(*list_images(tmp_path)), COLOR)


@pytest.mark.parametrize(
    ("image", "name"),
    [
        (Image.fromarray(GREY), "a.pgm"),
        (Image.fromarray(GREY).convert("P"), "a.png"),
        (Image.fromarray(GREY).convert("LA"), "a.png"),
        (Image.fromarray(GREY).convert("CMYK"), "a.tif"),
        (Image.fromarray(GREY).convert("I"), "a.tif"),
        (Image.fromarray(GREY / np.float32(255)), "a.tif"),
        *[(Image.fromarray(GREY * np.uint16(257)), f"a.{kind}") for kind in ("png", "tif", "pgm")],
    ],
)
def test_colour_modes_give_the_same_pixels(tmp_path, image, name):
    image.save(tmp_path / name)
    assert np.array_equal(pixels(tmp_path / name), np.dstack([GREY] * 3))
    assert np.array_equal(pixels(image), np.dstack([GREY] * 3))


def test_transparency_goes_over_white(tmp_path):
    alpha = np.where(GREY > 100, 255, 0).astype(np.uint8)
    Image.fromarray(np.dstack([COLOR, alpha])).save(tmp_path / "a.png")
    assert np.array_equal(pixels(tmp_path / "a.png"), np.where(alpha[..., None], COLOR, 255))
    Image.fromarray(GREY).save(tmp_path / "b.png", transparency=7)
    assert np.array_equal(pixels(tmp_path / "b.png")[..., 0], np.where(GREY == 7, 255, GREY))


@pytest.mark.parametrize("kind", ["png", "tif", "webp"])
def test_orientation_is_applied_once(tmp_path, kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(COLOR)).save(tmp_path / f"a.{kind}", exif=exif, lossless=True)
    assert np.array_equal(pixels(open_image(tmp_path / f"a.{kind}")), COLOR)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("exif", [b"Exif\0\0nonsense", b"Exif\0\0II*\0\xff\xff\xff\x7f"])
def test_broken_exif_is_tolerated(tmp_path, exif):
    for kind in ("png", "jpg"):
        Image.fromarray(COLOR).save(tmp_path / f"a.{kind}", exif=exif)
        assert pixels(tmp_path / f"a.{kind}").shape == COLOR.shape


def test_tensors_and_arrays(device):
    tensor = torch.from_numpy(COLOR).permute(2, 0, 1).to(device)
    for source in (COLOR, tensor, tensor / 255, (tensor / 255).half(), COLOR * np.uint16(257)):
        assert np.array_equal(pixels(source), COLOR)
    assert len(list_images([tensor, tensor.expand(2, -1, -1, -1)])) == 3
    for bad, cause in [(tensor * 1.0, r"\[0, 1\]"), (tensor * np.nan, "nan"), (tensor[:2], "shape")]:
        with pytest.raises(ValueError, match=cause):
            load_image(bad)


def test_reduced_decoding_agrees_between_jpeg_and_png(tmp_path):
    large = Image.fromarray(COLOR).resize((800, 480), Image.Resampling.BICUBIC)
    large.save(tmp_path / "a.jpg", quality=95)
    large.save(tmp_path / "a.png")
    jpeg, png = (open_image(tmp_path / name, at_least=100) for name in ("a.jpg", "a.png"))
    assert jpeg.size == png.size == (200, 120)
    assert np.abs(np.asarray(jpeg, int) - np.asarray(png, int)).mean() < 1.5
    assert load_image(large, longest=50).shape == (3, 30, 50)
    assert load_image(large, size=(7, 9)).shape == (3, 7, 9)


@pytest.mark.parametrize("pixels", [GREY, COLOR])
def test_a_resized_picture_has_pillows_bytes(pixels):
    expected = Image.fromarray(pixels).resize((9, 31), Image.Resampling.BILINEAR).convert("RGB")
    assert np.array_equal(load_image(pixels, size=(31, 9)).permute(1, 2, 0), expected)


def test_a_file_is_read_whole_whatever_its_length_and_from_a_pipe(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (400, 400, 3), np.uint8)
    Image.fromarray(noise).save(tmp_path / "a.png")
    assert np.array_equal(pixels(tmp_path / "a.png"), noise)
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[(tmp_path / "a.png").read_bytes()], daemon=True).start()
    assert np.array_equal(pixels(pipe), noise)


def test_leftovers_and_link_loops_are_passed_over(tmp_path):
    for name in ("b/1.JPG", "a.png", ".x.png", "b/._1.JPG", "__MACOSX/b/1.JPG", "b/Thumbs.db"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "b/up").symlink_to(tmp_path)
    assert list_images(tmp_path) == [tmp_path / "a.png", tmp_path / "b/1.JPG"]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    Image.new("L", (1, 1)).save(data := io.BytesIO(), "PNG")
    png = bytearray(data.getvalue())
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "a.png").write_bytes(png)
    with pytest.raises(ValueError, match=r"a\.png.*160,000,000"):
        open_image(tmp_path / "a.png")


def test_failures_are_collected_and_rows_keep_their_place(tmp_path):
    Image.fromarray(COLOR).save(tmp_path / "good.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "good.jpg").read_bytes()[:-60])
    (tmp_path / "text.jpg").write_text("hello")
    paths = [tmp_path / f"{name}.jpg" for name in ("cut", "good", "missing", "text", "good")]
    failures = []
    assert [row for row, _ in read_ahead(load_image, paths, failures, ahead=2)] == [1, 4]
    assert [failure.row for failure in failures] == [0, 2, 3]
    listing = str(unreadable(failures, "mend them"))
    assert all(cause in listing for cause in ("truncated", "No such file", "not a JPEG"))
    with pytest.raises(ValueError, match=r"cut\.jpg"):
        list(read_ahead(load_image, paths))


def test_reading_stays_a_bounded_way_ahead():
    started = []
    stream = read_ahead(started.append, range(1000), ahead=5)
    next(stream)
    assert len(started) == max(5, torch.get_num_threads())


def test_one_source_needs_no_thread_and_a_fault_is_not_a_failure():
    assert list(read_ahead(lambda _: threading.current_thread(), [0])) == [(0, threading.current_thread())]
    with pytest.raises(ZeroDivisionError):
        list(read_ahead(lambda number: 1 / number, range(-50, 50), []))


def test_outside_samples(shared_data):
    folder = shared_data / "image-files"
    for path in list_images(folder / "cameras"):
        assert load_image(path, size=(32, 32)).float().std() > 0
    upright = load_image(folder / "orientation/Landscape_1.jpg", longest=90).float()
    for path in list_images(folder / "orientation"):
        assert (load_image(path, longest=90) - upright).abs().mean() < 3, path
    for path in (folder / "png").glob("basi*"):
        twin = path.with_name(path.name.replace("basi", "basn"))
        assert torch.equal(load_image(path), load_image(twin))
        assert load_image(path).float().mean() < 250
    for path in (folder / "png").glob("tb*"):
        assert load_image(path)[:, 0, 0].tolist() == [255] * 3, path


def test_one_unread_pil_image_may_stand_many_times_in_a_list(tmp_path):
    Image.fromarray(COLOR).resize((900, 900)).save(tmp_path / "a.png")
    with Image.open(tmp_path / "a.png") as image:
        found = [picture for _, picture in read_ahead(load_image, [image] * 4)]
    assert all(torch.equal(picture, load_image(tmp_path / "a.png")) for picture in found)


def test_a_long_list_of_failures_is_cut_short():
    failures = []
    assert not list(read_ahead(load_image, [f"gone{number}.jpg" for number in range(25)], failures))
    listing = str(unreadable(failures, "mend them"))
    assert listing.count("gone") == 10 and listing.endswith("and 15 more")


def write_tiff(path, values, *, bits=None, photometric=1, strip=None, order="<", extra=()):
    """An uncompressed TIFF of kinds that Pillow does not write."""
    height, width, samples = np.atleast_3d(values).shape
    strip = strip or values.tobytes()
    tags = {256: width, 257: height, 258: bits or 8 * values.itemsize, 259: 1, 262: photometric, 273: 8}
    tags |= {277: samples, 278: height, 279: len(strip), 339: "uif".index(values.dtype.kind) + 1}
    tags = dict(sorted((tags | dict(extra)).items()))
    entries = b"".join(struct.pack(f"{order}HHII", tag, 4, 1, value) for tag, value in tags.items())
    path.write_bytes(
        struct.pack(f"{order}2sHI", b"II" if order == "<" else b"MM", 42, 8 + len(strip))
        + strip
        + struct.pack(f"{order}H", len(tags))
        + entries
        + bytes(4)
    )
    return path


def with_one_pixel(values, value):
    values = values.copy()
    values[0, 0] = value
    return values


DEEP = GREY.astype(np.uint16)
FLOATS = GREY / np.float32(255)


@pytest.mark.parametrize(
    ("values", "photometric"),
    [
        (65535 - DEEP * 257, 0),
        (1 - FLOATS, 0),
        *[(with_one_pixel(FLOATS, stray), 1) for stray in (1.001, 40, np.inf, np.nan, -9999)],
        *[(FLOATS * white, 1) for white in (255, 4095, 65535)],
        (FLOATS * 2 - 1, 1),
        *[(DEEP << shift, 1) for shift in (0, 2, 4, 6, 8)],
        (with_one_pixel(DEEP << 4, 65535), 1),
        (GREY.astype(np.uint32) << 24, 1),
        ((GREY ^ 128).view(np.int8), 1),
        ((DEEP * 257 ^ 32768).view(np.int16), 1),
    ],
)
def test_deep_grey_looks_like_the_8_bit_file(tmp_path, values, photometric):
    found = pixels(write_tiff(tmp_path / "a.tif", values, photometric=photometric))[..., 0]
    assert np.abs(found.astype(int) - GREY).ravel()[1:].max() <= (4 if values.dtype == np.int16 else 1)


def test_a_dark_picture_stays_dark_where_its_range_is_known(tmp_path):
    dark = DEEP // 16
    assert np.array_equal(pixels(write_tiff(tmp_path / "a.tif", dark * 257))[..., 0], dark)
    packed = np.packbits(np.unpackbits((dark << 4).astype(">u2").view(np.uint8)).reshape(-1, 16)[:, 4:])
    assert np.array_equal(
        pixels(write_tiff(tmp_path / "b.tif", dark, bits=12, strip=packed.tobytes()))[..., 0], dark
    )
    assert not pixels(write_tiff(tmp_path / "c.tif", 0 * FLOATS)).any()


@pytest.mark.parametrize("shift", [0, 2, 4, 8])
def test_colour_scans_of_fewer_bits_than_their_file(tmp_path, shift):
    values = COLOR.astype(np.uint16) << shift
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    chunks = [b"IHDR" + struct.pack(">IIBB3x", 40, 24, 16, 2), b"IDAT" + rows, b"IEND"]
    framed = (
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    for source in tmp_path / "a.png", write_tiff(tmp_path / "a.tif", values, photometric=2), values:
        assert np.array_equal(pixels(source), COLOR)


def test_files_that_cannot_be_read_say_what_they_are(tmp_path):
    with pytest.raises(ValueError, match=r"a\.tif: a kind of TIFF that cannot be read"):
        load_image(write_tiff(tmp_path / "a.tif", COLOR / np.float32(255), photometric=2))
    Image.fromarray(COLOR).save(tmp_path / "a.jpg", "EPS")
    with pytest.raises(ValueError, match="not a JPEG"):
        load_image(tmp_path / "a.jpg")


@pytest.mark.parametrize("kind", ["png", "tif", "webp"])
def test_a_colour_profile_is_applied_once(tmp_path, kind):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    for profile, expected, error in (swapped, COLOR[..., ::-1], 1), (srgb, COLOR, 0), (b"damaged", COLOR, 0):
        Image.fromarray(COLOR).save(tmp_path / f"a.{kind}", icc_profile=profile, lossless=True)
        assert np.abs(pixels(open_image(tmp_path / f"a.{kind}")).astype(int) - expected).max() <= error


@pytest.mark.parametrize("name", ["a.HEIC", "a.avif", "renamed.jpg"])
def test_phone_photos_are_read_upright(tmp_path, name):
    from pillow_heif import from_pillow

    exif, image = Image.Exif(), Image.fromarray(np.rot90(COLOR))
    exif[0x0112] = 6
    (image if name == "a.avif" else from_pillow(image)).save(tmp_path / name, exif=exif.tobytes(), quality=95)
    assert np.abs(pixels(*list_images(tmp_path)).astype(int) - COLOR).mean() < 4


def test_outside_phone_photos_scans_and_profiles(shared_data):
    photos, inputs = list_images(shared_data / "outside-files/phone"), shared_data.parent / "inputs"
    assert [load_image(path, longest=64).float().std() > 20 for path in photos] == [True, True]
    for name in "grey_10_bits_in_16.tif", "grey_8_bits_in_16.png":
        assert (pixels(inputs / name).min(), pixels(inputs / name).max()) == (80, 255)
    assert np.abs(pixels(inputs / "red_prophoto.png")[0, 0] - np.array([220, 30, 40])).max() < 8
    assert pixels(inputs / "signed_bytes.tif")[0, :, 0].tolist() == [127, 128, 224]
    with pytest.raises(ValueError, match="a kind of TIFF that cannot be read"):
        load_image(inputs / "float_rgb.tif")


def test_a_folder_without_images_says_what_it_holds(tmp_path):
    for name in "1.CR2", "2.cr2", "3.mov":
        (tmp_path / name).touch()
    with pytest.raises(ValueError, match=r"no images .* only 2 \.cr2, 1 \.mov"):
        list_images(tmp_path)


def test_a_compressed_big_endian_float_tiff(tmp_path):
    strip = zlib.compress(FLOATS.astype(">f4").tobytes())
    path = write_tiff(tmp_path / "a.tif", FLOATS, strip=strip, order=">", extra={259: 8})
    assert np.array_equal(pixels(path)[..., 0], GREY)


@pytest.mark.parametrize("white", [4095, 65535])
def test_deep_colour_in_planes_is_read_or_refused_but_not_scrambled(tmp_path, white):
    planes = np.rint(COLOR.transpose(2, 0, 1) / 255 * white).astype(np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", planes, photometric="rgb", planarconfig="separate")
    try:
        assert np.abs(pixels(tmp_path / "a.tif").astype(int) - COLOR).max() <= 1
    except ValueError as error:  # older Pillows cannot unpack it
        assert "a kind of TIFF" in str(error)
