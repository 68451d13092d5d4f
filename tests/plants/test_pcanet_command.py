import csv
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from plant_cases import LOBES, SMALL, clutter, drawn, write_folders, write_lifeclef

import pcanet_torch
from pcanet_torch.cli import app as cli
from pcanet_torch.cli.writing import copy_into
from pcanet_torch.plants import recipes, study

FORMULA = "=1+1 <b>$\\x$\x1b[2J"


@pytest.fixture
def pcanet(monkeypatch, capsys, tmp_path):
    """Run the command in this process, in `tmp_path`, with a small default recipe."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(recipes.RECIPES, "default", SMALL)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(line, status=0):
        monkeypatch.setattr(sys, "argv", ["pcanet", *line.split()])
        with pytest.raises(SystemExit) as ending:
            cli.main()
        output = capsys.readouterr()
        assert ending.value.code == status, output.err
        return output

    return run


def test_lifeclef_from_training_to_run_files(pcanet, tmp_path):
    write_lifeclef(tmp_path / "train")
    write_lifeclef(tmp_path / "test", [5], labelled=False)
    assert "Training needs about" in pcanet("train train -o m").err
    lines = pcanet("predict m test --format lifeclef --top 2").out.splitlines()
    assert len(lines) == 12 and lines[0].startswith("0Flower5.JPG;700;1;0.")
    lines = pcanet(
        "predict m test --format lifeclef --by observation --top 1 --fusion borda"
    ).out.splitlines()
    assert [line.rpartition(";")[0] for line in lines] == ["005;700;1", "105;701;1", "205;702;1"]
    output = pcanet("evaluate m train --json")
    summary = json.loads(output.out)
    assert "24 of 24 images are training photos" in output.err
    assert (summary["top1"], summary["observations"], summary["organs"]["Leaf"]["images"]) == (1, 12, 12)
    (tmp_path / "test/0Leaf5.xml").write_text("<Image>\n<Author>A & B</Author></Image>")
    output = pcanet("predict m test --format lifeclef --top 1", status=1)
    assert len(output.out.splitlines()) == 5 and "0Leaf5" not in output.out
    assert "5 of 6 were identified" in output.err and "0Leaf5.xml, line 2" in output.err


def test_predict_answers_for_the_readable_and_fails(pcanet, tmp_path):
    write_folders(tmp_path / "d")
    pcanet("train d -o m")
    (tmp_path / "d/Acer mono/1.png").write_text("not a picture")
    (tmp_path / "d/Acer mono/2.xml").write_text("<needless")
    output = pcanet("predict m gone.jpg d --top 1 --format csv", status=1)
    header, *rows = csv.reader(output.out.splitlines())
    assert header == ["image", "rank", "species", "score"] and len(rows) == 14
    assert all(row[0].startswith(os.path.join("d", row[2])) for row in rows)
    assert "gone.jpg: No such file" in output.err and "1.png: not a JPEG" in output.err
    (tmp_path / "d/Acer mono/2.xml").unlink()
    plants = json.loads(pcanet("predict m d --by observation --format json", status=1).out)
    assert {plant["observation"][2:]: plant["candidates"][0]["species"] for plant in plants} == {
        name: name for name in LOBES
    }
    assert (
        "0 of 1 were identified" in pcanet("predict m gone.jpg --by observation --fusion borda", status=1).err
    )
    old = (tmp_path / "m").read_bytes()
    assert "--skip-unreadable" in pcanet("train d -o m", status=1).err
    assert (tmp_path / "m").read_bytes() == old
    assert "1.png" in pcanet("train d -o m --skip-unreadable").err


def test_names_stay_text_in_every_output(pcanet, tmp_path):
    write_folders(tmp_path / "d")
    (tmp_path / "d/Acer mono").rename(tmp_path / "d" / FORMULA)
    pcanet("train d -o m")
    (tmp_path / "d/Salix alba/0.png").rename(tmp_path / "d" / FORMULA / "9.png")
    assert "\x1b" not in pcanet("predict m d").out
    for line in "predict m d --format csv", "predict m d --format lifeclef --by observation":
        output = pcanet(line).out
        assert "'=1+1" in output and ",=" not in output and ";=" not in output
    assert "0.9333" in pcanet("evaluate m d --report r").out
    page = (tmp_path / "r/index.html").read_text()
    assert "<b>" not in page and "taken for Salix alba: 1 of 6" in page
    assert (page.count("image/png"), page.count("image/jpeg")) == (5, 4)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train d -o nowhere/m", "nowhere/m: cannot write there"),
        ("train d -o d", "not a plain file"),
        ("train nothing -o m", "nothing: No such file"),
        ("train d -o m --memory 0.01", "memory budget"),
        ("train d -o m --device tpu", "this machine has cpu"),
        ("train d -o m --filters 4x4", "only with --recipe paper"),
        ("train d -o m --recipe paper --block-size 7", "--block-size takes a value such as 10x10"),
        ("predict net d --confidence 0", "above 0"),
        ("predict net d --decide --format lifeclef", "ranked species only"),
        ("features net d -o t.npy", "t.csv: it exists"),
        ("predict net d", "not a trained plant identifier"),
        ("evaluate t.csv d", "not a model file"),
        ("train t.csv -o m", "t.csv: no column called 'species'"),
    ],
)
def test_errors_are_one_line(pcanet, tmp_path, line, message):
    write_folders(tmp_path / "d", [0])
    (tmp_path / "t.csv").write_text("image,notes\na.jpg,oak\n")
    pcanet_torch.PCANet().save(tmp_path / "net")
    output = pcanet(line, status=1)
    *read, error = output.err.splitlines()
    assert message in error and len(read) == 2 * ("--memory" in line) and not output.out
    assert sorted(os.listdir(tmp_path)) == ["d", "net", "t.csv"]


def test_a_run_file_refuses_files_of_one_name(pcanet, tmp_path):
    write_folders(tmp_path / "d", range(2))
    pcanet("train d -o m")
    output = pcanet("predict m d --format lifeclef", status=1)
    assert not output.out and os.path.join("Acer mono", "0.png") in output.err
    assert len(pcanet("predict m d --format lifeclef --by observation --top 1").out.splitlines()) == 3


@pytest.mark.parametrize(
    ("line", "kept"),
    [
        ("train d -o photo.png", "photo.png"),
        ("train d -o t.csv", "t.csv"),
        ("train d -o net", "net"),
        ("study d -o photo.png", "photo.png"),
        ("evaluate m d --report .", "index.html"),
    ],
)
def test_only_a_file_of_the_kind_written_is_replaced(pcanet, tmp_path, line, kept):
    write_folders(tmp_path / "d", range(2))
    (tmp_path / "photo.png").write_bytes((tmp_path / "d/Acer mono/0.png").read_bytes())
    (tmp_path / "t.csv").write_text("image,species\n")
    (tmp_path / "index.html").write_text("<h1>My site</h1>")
    pcanet_torch.PCANet().save(tmp_path / "net")
    before = (tmp_path / kept).read_bytes()
    assert "is not replaced" in pcanet(line, status=1).err
    assert (tmp_path / kept).read_bytes() == before


def test_study(pcanet, tmp_path, monkeypatch):
    write_folders(tmp_path / "d", range(2))
    values = {"image size": ("size", [40, 128]), "filters": ("filters", [(2, 4), (10, 8)])}
    monkeypatch.setattr(study, "PARAMETERS", values)
    rows = pcanet("study d -o s.png").out.splitlines()[1:]
    assert [int(row.split()[-2]) for row in rows] == [61440, 552960, 6912, 552960]
    assert (tmp_path / "s.png").read_bytes().startswith(b"\x89PNG")
    tried = [("40", 0.9), ("128", 0.8)], [("2x4", 0.83), ("10x8", 0.8)]
    trials = [
        study.Trial(name, *trial, 0.05, 0, 0)
        for name, some in zip(values, tried, strict=True)
        for trial in some
    ]
    assert study.better_options(trials) == ["--image-size 40"]
    pcanet("train d -o m --recipe paper --image-size 40 --filters 2x4")
    [view] = pcanet_torch.load("m").recipe.views
    assert (view.size, view.filters) == (40, (2, 4))


@pytest.fixture
def leaves(tmp_path):
    """Species folders under d/, and under new/ a leaf of each species and a picture of nothing."""
    for species in LOBES:
        for folder, count in ("d", 7), ("new", 1):
            (tmp_path / folder / species).mkdir(parents=True)
            for n in range(count):
                drawn(species, n + 10 * count).save(tmp_path / folder / species / f"{n}.png")
    clutter(0).save(tmp_path / "new/nothing.png")


@pytest.mark.usefixtures("leaves")
def test_train_says_what_it_read_and_reports_on_held_out_answers(pcanet, tmp_path):
    (tmp_path / "d/Salix alba/3.png").rename(tmp_path / "d/Acer mono/stray.png")
    drawn("Acer rubrum", 70).resize((200, 200)).save(tmp_path / "d/Acer rubrum/again.jpg")
    (tmp_path / "d/Acer mono/raw.cr2").touch()
    output = pcanet("train d -o m --json --report r")
    assert "Read 22 photos" in output.err and "plain background in 22 of 22" in output.err
    assert "No photo names its plant" in output.err
    read, figures = json.loads(output.out).values()
    assert (read["rows"], read["labels"], len(read["unused"])) == (22, sorted(LOBES), 1)
    assert figures.keys() == json.loads(pcanet("evaluate m new --json").out).keys()
    assert figures["top1"] == pytest.approx(21 / 22)
    info = json.loads(pcanet("info m --json").out)
    assert (info["labels"], info["held_out"]["top1"]) == (sorted(LOBES), pytest.approx(21 / 22))
    sections = dict(part.split("</h2>") for part in (tmp_path / "r/index.html").read_text().split("<h2>")[1:])
    assert "stray.png" in sections["Likely wrong labels"].split("</tr>")[1]
    assert "again.jpg" in sections["Copies and near-copies"]
    assert "The crop that the model saw" in sections["Commonest confusions"]


@pytest.mark.usefixtures("leaves")
def test_deciding_sorting_and_describing(pcanet, tmp_path):
    pcanet("train d -o m")
    (tmp_path / "sorted/Salix alba").mkdir(parents=True)
    (tmp_path / "sorted/Salix alba/0.png").write_text("mine")
    for _ in range(2):
        output = pcanet("predict m new --decide --confidence 0.6 --format csv --copy-to sorted")
    header, *rows = csv.reader(output.out.splitlines())
    assert header == ["image", "level", "name", "score"]
    assert sorted(row[1:3] for row in rows) == [
        *(["species", name] for name in sorted(LOBES)),
        ["unknown", ""],
    ]
    assert sorted(p.relative_to(tmp_path / "sorted").as_posix() for p in tmp_path.glob("sorted/*/*")) == [
        "Acer mono/0.png",
        "Acer rubrum/0.png",
        "Salix alba/0 (2).png",
        "Salix alba/0.png",
        "unknown/nothing.png",
    ]
    assert (tmp_path / "sorted/Salix alba/0.png").read_text() == "mine"

    for entry in json.loads(pcanet("predict m gone.png d --similar 2 --format json", status=1).out):
        assert [each["image"] == entry["image"] for each in entry["similar"]] == [True, False]
    assert "distance" in pcanet("predict m new --similar 1 --decide").out


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_features_are_written_batch_by_batch(pcanet, tmp_path, monkeypatch, recipe):
    write_folders(tmp_path / "d", range(4))
    pcanet(f"train d -o m --recipe {recipe}")
    monkeypatch.setattr(cli, "_FEATURE_ROWS", 2)
    assert "0 of 1 were described" in pcanet("features m a.png -o f.npy", status=1).err
    assert sorted(os.listdir(tmp_path)) == ["d", "m"]
    for _ in range(2):
        assert "12 of 15 were described" in pcanet("features m a.png b.png c.png d -o f.npy", status=1).err
    header, *paths = (tmp_path / "f.csv").read_text().splitlines()
    assert header == "image" and len(paths) == 12
    np.testing.assert_allclose(np.load("f.npy"), pcanet_torch.load("m").embed(paths), atol=1e-3)


def test_a_name_cannot_send_a_copy_out_of_its_folder(tmp_path):
    (tmp_path / "a.jpg").write_text("a")
    for name in "..", "../b", "/c", "d" * 300:
        copy_into(tmp_path / "sorted", name, tmp_path / "a.jpg")
    assert len(list(tmp_path.glob("sorted/*/a.jpg"))) == 4


def test_demo(pcanet):
    lines = pcanet("demo").out.splitlines()
    for line in lines[1:5]:
        assert line.count(line.split(",")[0]) == 2, "the species that was drawn is the answer"
    assert all("unknown" in line for line in lines[5:7])


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "pcanet_torch", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "predict" in result.stdout and " torch\n" not in result.stderr


def test_two_ranks_train_and_predict_as_one_process_does(tmp_path):
    def torchrun(*arguments):
        launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
        command = [*launch, "--nproc-per-node=2", "-m", "pcanet_torch", *arguments, "--device", "cpu"]
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else None
        return subprocess.run(command, capture_output=True, text=True, timeout=300, env=environment)

    data = write_lifeclef(tmp_path / "d", range(3))
    note = data / "0Leaf0.xml"  # an organ with one image, so that one rank has none of it
    note.write_text(note.read_text(encoding="utf-8").replace(">Leaf<", ">Stem<"), encoding="utf-8")
    trained = torchrun("train", data, "-o", tmp_path / "m")
    assert trained.returncode == 0, trained.stderr
    expected = pcanet_torch.PlantIdentifier().fit(data)(data)
    torch.testing.assert_close(pcanet_torch.load(tmp_path / "m")(data), expected, atol=0.01, rtol=0)
    predicted = torchrun("predict", tmp_path / "m", data, "gone.jpg", "--format", "json")
    assert predicted.returncode != 0 and "gone.jpg: No such file" in predicted.stderr
    scores = [answer["candidates"][0]["score"] for answer in json.loads(predicted.stdout)]
    assert scores == pytest.approx(expected.amax(1).tolist(), abs=0.01)


def test_export_replaces_only_an_onnx_file(pcanet, tmp_path):
    pytest.importorskip("onnxruntime")
    shutil.copy(Path(__file__).parent.parent / "saved/plants-1.safetensors", "m")  # it crops, and has organs
    assert "is not an ONNX file" in pcanet("export m -o m", status=1).err
    (tmp_path / "m.onnx").write_bytes(b"\x08\x0a\x12\x03old")
    assert "Wrote m.onnx" in pcanet("export m -o m.onnx").err
    assert b"Salix alba" in (tmp_path / "m.onnx").read_bytes()
