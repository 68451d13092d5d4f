import json
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image

import hmlc
from hmlc.annotation import write_xmp
from hmlc.annotation.xmp import read_keywords
from hmlc.cli.app import main

QUICK = "--descriptors rgb --trees 5 --no-cache --json"
COLORS = {"Water/Sea": (0, 90, 200), "Land/Meadow": (40, 170, 0)}


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run `hmlc` beside a folder `d` in which every other photo is tagged, and a table of those."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    rows = ["image,labels"]
    for label, color in sorted(COLORS.items()):
        Path("d", label).mkdir(parents=True)
        for number in range(10, 34):
            Image.new("RGB", (32, 24), tuple(c + number for c in color)).save(
                path := f"d/{label}/{number}.jpg"
            )
            rows.append(f"{path},{label if number % 2 else '?'}")
            write_xmp(path, [label] * (number % 2))
    Path("t.csv").write_text("\n".join(rows))

    def command(line, status=0):
        monkeypatch.setattr(sys, "argv", ["hmlc", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        output = capsys.readouterr()
        assert (stop.value.code or 0) == status, output.err
        return output

    return command


def test_a_half_tagged_folder_gives_the_model_of_its_table(command):
    Path("d/clip.MOV").touch()
    output = command(f"train d -o archive {QUICK}")
    read = json.loads(output.out)["read"]
    assert (read["rows"], read["untagged"], read["unused"]) == (24, 24, ["d/clip.MOV"])
    assert read["labels"] == ["Land", "Land/Meadow", "Water", "Water/Sea"]
    assert "Untagged photos left out: 24" in output.err and "1 .mov" in output.err
    command(f"train t.csv -o table {QUICK}")
    assert torch.equal(hmlc.load("archive")("d"), hmlc.load("table")("d"))
    by_folders = json.loads(command(f"train d --labels folders -o folders {QUICK}").out)["read"]
    assert (by_folders["rows"], by_folders["labels"]) == (48, read["labels"])


def test_tags_go_back_into_the_archive_past_a_damaged_sidecar(command):
    command(f"train d -o m {QUICK}")
    Path("d/Land/Meadow/10.xmp").write_text("<x:xmp")
    errors = command("predict m d --top 1 --write-xmp", status=1).err
    assert "23 sidecars" in errors and "10.xmp: damaged" in errors
    assert Path("d/Land/Meadow/10.xmp").read_text() == "<x:xmp"
    assert read_keywords("d/Land/Meadow/12.jpg") == [("Land", "Meadow")]
    assert read_keywords("d/Water/Sea/12.jpg") == [("Water", "Sea")]
    assert "0 sidecars" in command("predict m d/Water --top 1 --write-xmp").err


def test_train_prints_held_out_figures_with_the_keys_of_evaluate(command):
    output = command(f"train d -o m --precision 0.9 --memory 2 --report site {QUICK}")
    held_out = json.loads(output.out)["held_out"]
    assert held_out.keys() == json.loads(command("evaluate m d --json").out).keys()
    assert f"Held out: mAP {held_out['macro_ap']:.3f}" in output.err and hmlc.load("m").precision == 0.9
    assert "training photos seem to lack" in Path("site/index.html").read_text("utf-8")


def test_train_says_which_new_photos_its_figures_are_for(command):
    train = "train d --labels folders -o m --descriptors rgb,exif --trees 5 --no-cache"
    assert "for more photos of the same occasions. 48 photos" in command(train).err
    for taken, expected in ("{n}:01:01 10:00", "for photos of new occasions"), ("2020:01:01 10:00", "48 ph"):
        for n, photo in enumerate(Path("d").rglob("*.jpg"), 1950):
            photo.with_suffix(".txt").write_text(f"DateTimeOriginal: {taken.format(n=n)}:00")
        assert expected in command(train).err.partition("Held out")[2]

    header, *rows = Path("t.csv").read_text().splitlines()
    Path("t.csv").write_text("\n".join([f"{header},day", *(f"{row},{n % 6}" for n, row in enumerate(rows))]))
    assert "for photos of new groups" in command(f"train t.csv -o m --group day {QUICK}").err


def test_predict_prints_each_block_before_it_reads_the_next(command, monkeypatch, capsys):
    command(f"train d -o m {QUICK}")
    whole = {style: command(f"predict m d --format {style}").out for style in ("csv", "json")}
    monkeypatch.setattr("hmlc.cli.photos._PHOTOS_AT_ONCE", 20)
    assert command("predict m d --format csv").out.count("\n") == whole["csv"].count("\n")
    entries = json.loads(command("predict m d --format json --scores s.csv").out)
    assert [entry["image"] for entry in entries] == [entry["image"] for entry in json.loads(whole["json"])]
    assert len(Path("s.csv").read_text().splitlines()) == 49

    printed, score = [], hmlc.ImageAnnotator.score_readable
    spy = lambda *args: printed.append(capsys.readouterr().out.count(".jpg")) or score(*args)  # noqa: E731
    monkeypatch.setattr(hmlc.ImageAnnotator, "score_readable", spy)
    command("predict m d --top 1")
    assert printed == [0, 20, 20]
