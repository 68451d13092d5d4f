import csv
import json
import os
import signal
import subprocess
import sys

import pytest
import torch
from plant_cases import LOBES, SMALL, write_folders, write_lifeclef

import pcanet_torch
from pcanet_torch.cli import app as cli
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
    summary = json.loads(pcanet("evaluate m train --json").out)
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
    assert (page.count("image/png"), page.count("image/jpeg")) == (4, 3)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train d -o nowhere/m", "nowhere/m: cannot write there"),
        ("train d -o d", "not a plain file"),
        ("train nothing -o m", "nothing: No such file"),
        ("train d -o m --memory 0.01", "memory budget"),
        ("train d -o m --device tpu", "this machine has cpu"),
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
    assert message in output.err and output.err.count("\n") == 1 and not output.out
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


def test_demo(pcanet):
    assert float(pcanet("demo").out.split("never saw: ")[1].split()[0]) > 0.9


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
