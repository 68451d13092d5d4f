import json
import shutil
import subprocess

import pytest
import torch
from PIL import Image
from pillow_heif import from_pillow

from hmlc import Hierarchy
from hmlc.annotation import read_photos, write_xmp
from hmlc.annotation.xmp import read_keywords

NAMESPACES = (
    'xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:lr="http://ns.adobe.com/lightroom/1.0/" '
    'xmlns:digiKam="http://www.digikam.org/ns/1.0/" xmlns:xmp="http://ns.adobe.com/xap/1.0/"'
)


def packet(body="", attributes="", **lists):
    for name, entries in lists.items():
        name, items = name.replace("_", ":"), "".join(f"<rdf:li>{entry}</rdf:li>" for entry in entries)
        body += f"<{name}><rdf:Bag>{items}</rdf:Bag></{name}>"
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/">'
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f'<rdf:Description rdf:about="" {NAMESPACES} {attributes}>{body}</rdf:Description>'
        "</rdf:RDF></x:xmpmeta>"
    ).encode()


def photo(path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.new("RGB", (16, 16), "green")
    (from_pillow(image) if path.suffix == ".heic" else image).save(path, **options)
    return path


def tags(photos):
    rows = photos.hierarchy.decode(photos.Y, most_specific=True)
    return {path.name: row for path, row in zip(photos.paths, rows, strict=True)}


@pytest.fixture
def exiftool():
    if not shutil.which("exiftool"):
        pytest.skip("needs ExifTool")
    return lambda *arguments: subprocess.run(["exiftool", *arguments], check=True, capture_output=True).stdout


@pytest.mark.parametrize(
    "content",
    [
        packet(dc_subject=["Plants", "Oak", "café"], lr_hierarchicalSubject=["Plants|Oak"]),
        packet(dc_subject=["Oak", "café"], digiKam_TagsList=["Plants/Oak", "café"]),
        packet(dc_subject=["jpg", "café"], lr_hierarchicalSubject=["darktable|format|jpg", "Plants|Oak"]),
        packet("<lr:hierarchicalSubject>Plants|Oak</lr:hierarchicalSubject>", 'dc:subject="café"'),
        b"\n" + packet(dc_subject=[" Plants | Oak ", "", "cafe\u0301"]) + b"\0",
        packet(dc_subject=["Plants|Oak", "café"])
        .decode()
        .replace("dc:", "d:")
        .replace(":dc", ":d")
        .encode("utf-16"),
    ],
)
@pytest.mark.parametrize("name", ["a.jpg.xmp", "a.XMP"])
def test_sidecars_of_each_manager(tmp_path, content, name):
    (tmp_path / name).write_bytes(content)
    assert sorted(read_keywords(photo(tmp_path / "a.jpg"))) == [("Plants", "Oak"), ("café",)]
    assert write_xmp(tmp_path / "a.jpg", ["Plants/Elm"]) == tmp_path / name
    assert sorted(read_keywords(tmp_path / "a.jpg")) == [("Plants", "Elm"), ("Plants", "Oak"), ("café",)]


def test_an_archive_leaves_out_what_has_no_tags(tmp_path):
    photo(
        tmp_path / "a.jpg",
        xmp=packet(lr_hierarchicalSubject=["Music|AC/DC"], digiKam_TagsList=["Music/AC/DC"]),
    )
    photo(tmp_path / "b.heic", xmp=packet(lr_hierarchicalSubject=["Plants|Oak"], dc_subject=["sky"]))
    photo(tmp_path / "c.webp", xmp=packet(dc_subject=["oak"]))
    write_xmp(tmp_path / "c.webp", ["sky"])
    photo(
        tmp_path / "d.jpg",
        xmp=packet("<xmp:Made><rdf:Description><dc:subject>old</dc:subject></rdf:Description></xmp:Made>"),
    )
    photo(tmp_path / "e.jpg").with_suffix(".xmp").write_text("<x:xmpmeta")
    (tmp_path / "f.CR2").touch()
    with pytest.warns(UserWarning, match=r"e\.xmp: damaged"):
        photos = read_photos(tmp_path)
    assert tags(photos) == {
        "a.jpg": ["Music/AC/DC"],
        "b.heic": ["Plants/Oak", "sky"],
        "c.webp": ["Plants/Oak", "sky"],
    }
    assert photos.summary.unlabelled == 1
    assert photos.summary.to_json()["passed_over"] == {".jpg": 1, ".cr2": 1}


def test_a_path_written_as_one_keyword_is_that_path(tmp_path):
    photo(tmp_path / "a.jpg", xmp=packet(digiKam_TagsList=["Plants/Oak/bark"]))
    photo(tmp_path / "b.jpg", xmp=packet(dc_subject=["Plants/Oak"]))
    assert tags(read_photos(tmp_path)) == {"a.jpg": ["Plants/Oak/bark"], "b.jpg": ["Plants/Oak"]}


def test_iptc_keywords_in_a_png(tmp_path, exiftool):
    exiftool("-Keywords=café", "-Keywords=sea", "-City=Oslo", photo(tmp_path / "a.png"))
    assert read_keywords(tmp_path / "a.png") == [("café",), ("sea",)]


def test_folders_as_tags(tmp_path):
    for name in "Plants/Oak/a.jpg", "plants/b.jpg", "Plants/Elm/c.jpg", "train/d.jpg", "e.jpg":
        photo(tmp_path / name)
    photos = read_photos(tmp_path, labels="folders")
    assert tags(photos) == {
        "a.jpg": ["Plants/Oak"],
        "b.jpg": ["Plants"],
        "c.jpg": ["Plants/Elm"],
        "d.jpg": ["train"],
    }
    assert photos.summary.unlabelled == 1
    with pytest.raises(ValueError, match="--labels folders"):
        read_photos(tmp_path)
    photo(tmp_path / "test/f.jpg")
    with pytest.raises(ValueError, match=r"did you mean .*train"):
        read_photos(tmp_path, labels="folders")


def test_a_folder_tagged_by_exiftool_reads_as_its_table(tmp_path, exiftool):
    paths = [
        photo(tmp_path / "d" / name)
        for name in ("1.jpg", "2.png", "3.tif", "4.heic", "5.jpg", "6.tif", "7.jpg", "8.jpg")
    ]
    others = [photo(tmp_path / name) for name in ("a.gif", "a.jp2", "a.webp", "a.avif")]
    oak = "-XMP-lr:HierarchicalSubject=Plants|Oak", "-XMP-dc:Subject=Oak", "-XMP-dc:Subject=café"
    exiftool(
        *(*oak, "-overwrite_original", *paths[:4], *others, "-execute"),
        *("-IPTC:Keywords=café", "-IPTC:Keywords=sea", "-overwrite_original", *paths[4:6], "-execute"),
        *("-XMP-digiKam:TagsList=Plants/Elm", "-o", tmp_path / "d/7.xmp"),
    )
    assert [read_keywords(path) for path in others] == [[("Plants", "Oak"), ("café",)]] * 4
    labels = ["Plants/Oak@café"] * 4 + ["café@sea"] * 2 + ["Plants/Elm"]
    rows = [f"d/{path.name},{row}" for path, row in zip(paths, labels, strict=False)]
    (tmp_path / "t.csv").write_text("\n".join(["image,labels", *rows]), "utf-8")
    archive, table = read_photos(tmp_path / "d"), read_photos(tmp_path / "t.csv")
    assert (archive.paths, archive.hierarchy) == (table.paths, table.hierarchy) and torch.equal(
        archive.Y, table.Y
    )


def test_exiftool_reads_back_the_old_entries_and_the_new_tags(tmp_path, exiftool):
    old, new = tmp_path / "a.xmp", tmp_path / "b.jpg.xmp"
    old.write_bytes(
        packet("<!-- mine -->", 'xmp:Rating="4" xmp:Label="two&#xA;lines"', digiKam_TagsList=["sea"])
    )
    exiftool(
        "-overwrite_original", "-Subject=sea", "-Subject=Sky", "-Title=A & <b>", "-o", tmp_path / "c.xmp"
    )

    def read(*paths):
        return json.loads(exiftool("-json", "-XMP:all", "-Warning", "-validate", *paths))

    before = read(old, tmp_path / "c.xmp")
    for name in "a.jpg", "b.jpg", "c.jpg":
        write_xmp(tmp_path / name, ["Plants/R&D <1>", "sky"])
    added = {"Subject": ["R&D <1>", "sky"], "HierarchicalSubject": ["Plants|R&D <1>", "sky"]}
    assert read(old, tmp_path / "c.xmp", new) == [
        before[0] | added | {"TagsList": ["sea", "Plants/R&D <1>", "sky"]},
        before[1] | added | {"Subject": ["sea", "Sky", "R&D <1>"]},
        {"SourceFile": str(new), "Validate": "OK"} | added,
    ]
    assert b"<!-- mine -->" in old.read_bytes() and b"two&#10;lines" in old.read_bytes()


def test_a_sidecar_that_two_photos_share_gets_the_tags_of_neither(tmp_path):
    first, second, shared = photo(tmp_path / "a.jpg"), photo(tmp_path / "a.png"), tmp_path / "a.xmp"
    write_xmp(first, ["old"]).rename(shared)
    assert [write_xmp(first, ["horse"]).name, write_xmp(second, ["jet"]).name] == ["a.jpg.xmp", "a.png.xmp"]
    assert sorted(read_keywords(second)) == [("jet",), ("old",)]


def test_writing_touches_no_photo_and_changes_nothing_the_second_time(tmp_path):
    content = photo(tmp_path / "a.jpg").read_bytes()
    graph = Hierarchy.from_edges([("Music", "AC/DC"), ("Bands", "AC/DC")])
    assert write_xmp(tmp_path / "a.jpg", []) is None and len(list(tmp_path.iterdir())) == 1
    sidecar = write_xmp(tmp_path / "a.jpg", ["AC/DC"], graph)
    state = sidecar.stat()
    assert write_xmp(tmp_path / "a.jpg", ["AC/DC"], graph) is None and sidecar.stat().st_ino == state.st_ino
    assert (
        sorted(tmp_path.iterdir()) == [tmp_path / "a.jpg", sidecar]
        and (tmp_path / "a.jpg").read_bytes() == content
    )
    assert read_keywords(tmp_path / "a.jpg") in ([("Music", "AC/DC")], [("Bands", "AC/DC")])


@pytest.mark.parametrize(
    ("content", "mode", "message"),
    [
        (packet()[:-9], 0o644, "damaged"),
        (b"", 0o644, "damaged"),
        (b"<a/>", 0o644, "not XMP"),
        (packet(), 0o444, "read-only"),
    ],
)
def test_a_damaged_or_read_only_sidecar_stays_as_it_was(tmp_path, content, mode, message):
    (sidecar := tmp_path / "a.xmp").write_bytes(content)
    sidecar.chmod(mode)
    with pytest.raises((ValueError, PermissionError), match=message):
        write_xmp(tmp_path / "a.jpg", ["oak"])
    assert list(tmp_path.iterdir()) == [sidecar] and sidecar.read_bytes() == content
