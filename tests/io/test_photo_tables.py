import pytest

from pcanet_torch._io.photo_tables import find_photos, open_photo_table


def found(folder, text, files, root=None):
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    (folder / "t.csv").write_text(text, "utf-8")
    root = root and folder / root
    paths = find_photos(*open_photo_table(folder / "t.csv", root=root), root)
    return [path.relative_to(folder).as_posix() for path in paths]


@pytest.mark.parametrize(
    ("cell", "root"),
    [
        ("sub/Café.jpg", None),
        ("SUB\\cafe\u0301.JPG", None),
        (".\\sub\\Café.jpg", None),
        ("sub/Café", None),
        ("C:\\Users\\me\\sub\\Café.jpg", None),
        ("\\\\server\\share\\sub\\Café.jpg", None),
        ("/kaggle/input/set/sub/Café.jpg", None),
        ("/data/local-files/?d=sub/Caf%C3%A9.jpg", None),
        ("s3://bucket/sub/Café.jpg?size=large", None),
        ("/data/upload/3/0a1b2c3d-Café.jpg", "sub"),
        ("https://photos.example/Café.jpg", "sub"),
        ("/data/local-files/?d=Café.jpg", "sub"),
        ("Café", "sub"),
        ("elsewhere/Café.jpg", "sub"),
        ("Café.jpg", "."),
    ],
)
def test_a_path_is_found_as_other_systems_write_it(tmp_path, cell, root):
    text = f"image,tags\n{cell},x\ngone.jpg,x\n"
    first, second = found(tmp_path, text, ["sub/Café.jpg", "sub/Café.xml"], root)
    assert first == "sub/Café.jpg" and second == ("sub/gone.jpg" if root == "sub" else "gone.jpg")


@pytest.mark.parametrize(
    "text",
    [
        ",filename,tags\n0,7.jpg,x",
        "id,picture,tags\n0,7.jpg,x",
        "tags,Image ID\nx,7",
        "id,image_url,name\n7,https://photos.example/1/medium.jpg,x",
        "picture,filename,tags\n7.jpg,0.jpg,x",
        "0,1\n7.jpg,x",
        "id,mask,img_path\n1,0.jpg,7.jpg",
        "Unnamed: 0,number,tags\n0,7,x",
        "Our photos\n\nFile name,tags\n7.jpg,x",
    ],
)
@pytest.mark.filterwarnings("ignore:.*the header is on")
def test_the_column_of_photos_is_found(tmp_path, text):
    assert found(tmp_path, text, ["7.jpg", "0.jpg"]) == ["7.jpg"]


def test_an_upload_may_have_kept_label_studios_prefix(tmp_path):
    text = "image\n/data/upload/1/0a1b2c3d-a.jpg"
    assert found(tmp_path, text, ["0a1b2c3d-a.jpg", "a.jpg"]) == ["0a1b2c3d-a.jpg"]


def test_row_numbers_do_not_stand_in_for_missing_photos(tmp_path):
    assert found(tmp_path, "id,image_id\n1,gone", ["1.jpg"]) == ["gone"]


def test_a_missing_photo_is_not_replaced_by_a_namesake(tmp_path):
    text = "image\nC:\\pics\\beach\\1.jpg\nC:\\pics\\beach\\2.jpg\ntown/2.jpg"
    paths = found(tmp_path, text, ["beach/1.jpg", "2.jpg"])
    assert [(tmp_path / path).exists() for path in paths] == [True, False, False]


@pytest.mark.parametrize(
    ("text", "root", "message"),
    [
        ("image\nC:\\beach\\a.jpg\nC:\\town\\a.jpg", None, "line 3: .* both lead to .*--root"),
        ("image\na", None, r"line 2: 'a' may be .*a\.jpg or .*a\.png"),
        ("image\nb.jpg", ".", "line 2: 'b.jpg' may be .*x.* or .*y"),
        ("image\nb.jpg", "nowhere", "nowhere is not a folder"),
        ("image\nhttps://photos.example/c.jpg", None, "nothing is downloaded"),
        ("image\n/data/upload/1/0a1b2c3d-a.jpg\n/data/upload/1/4e5f6a7b-a.jpg", None, "both lead to"),
        ("b,oak\nc,elm", "x", "no header above the first image, 'b'"),
        ("id,seen,image_url\n7,2020,https://photos.example/c.jpg", None, "nothing is downloaded"),
        ("image,tags\n,x", None, "line 2: the image's path is empty"),
    ],
)
def test_doubtful_paths_are_refused(tmp_path, text, root, message):
    with pytest.raises(ValueError, match=message):
        found(tmp_path, text, ["a.jpg", "a.png", "x/b.jpg", "y/b.jpg"], root)
