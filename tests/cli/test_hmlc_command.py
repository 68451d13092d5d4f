import csv
import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import hmlc
from hmlc.cli import listing
from hmlc.cli.app import main

ROOT = Path(__file__).parents[2]
LOOPBACK = "lo" if sys.platform == "linux" else "lo0"
LABELS = ["animal/=cat", "animal/<owl>", "plant"]


def arff(rows, flipped=False, seed=0):
    """The colour gives the label. `flipped` lists columns, values and classes in the other order."""
    step, random = -1 if flipped else 1, np.random.default_rng(seed)
    colours = ["red", "green", "blue"]
    columns = [
        f"colour {{{','.join(colours[::step])}}}",
        "noise numeric",
        f"class hierarchical {','.join(LABELS[::step])}",
    ]
    cells = [[colours[row % 3], f"{random.random():.3f}", LABELS[row % 3]] for row in range(rows)]
    header = "".join(f"@attribute {column}\n" for column in columns[::step])
    return header + "@data\n" + "".join(",".join(row[::step]) + "\n" for row in cells)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run `hmlc` in a folder with a training and a test file, and return (status, output, errors)."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    Path("train.arff").write_text(arff(61))
    Path("test.ARFF").write_text(arff(6, flipped=True, seed=1))
    Path("photos.csv").write_text("image,oak\na.jpg,0.5\n")

    def command(line):
        monkeypatch.setattr(sys, "argv", ["hmlc", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    assert command("train train.arff -o model --trees 30")[:2] == (0, "")
    return command


def test_evaluate_matches_a_reordered_file_and_writes_a_report(command):
    status, output, _ = command("evaluate model test.ARFF --json --report out/report")
    result = json.loads(output)
    assert (status, result["rows"], result["labels"], result["pooled_auprc"]) == (0, 6, 4, pytest.approx(1))
    page = Path("out/report/index.html").read_text()
    assert "&lt;owl&gt;" in page and "<owl>" not in page and "image/png" in page
    assert json.loads(command("evaluate model test.ARFF --json --leaves")[1])["labels"] == 3
    assert "pooled AUPRC" in command("evaluate model test.ARFF")[1]


def test_predict_in_each_format(command):
    _, output, _ = command("predict model test.ARFF --format csv --top 1 --leaves --scores scores.csv")
    assert [row[:3] for row in csv.reader(io.StringIO(output))][:3] == [
        ["row", "rank", "label"],
        ["1", "1", "animal/=cat"],
        ["2", "1", "animal/<owl>"],
    ]
    header, *rows = csv.reader(Path("scores.csv").read_text().splitlines())
    assert header == ["row", "animal", "'=cat", "<owl>", "plant"]
    forest = hmlc.load("model")
    np.testing.assert_allclose(
        np.array(rows, float)[:, 1:], forest(hmlc.read_arff("test.ARFF", forest).X), atol=1e-6
    )
    entries = json.loads(command("predict model test.ARFF --format json")[1])
    assert [[label["label"] for label in entry["labels"]] for entry in entries[1:3]] == [
        ["animal", "animal/<owl>"],
        ["plant"],
    ]
    assert command("predict model . --top 1")[1].count("\n") == 1 + 6 + 61


def test_a_score_file_spells_every_number_as_python_does_and_may_be_replaced(tmp_path):
    scores = torch.rand(99, 3, generator=torch.Generator().manual_seed(0)) ** 9
    scores[:2] = torch.tensor([[torch.nan] * 3, [0, 1 - 1e-8, 1e-7]])
    hierarchy = hmlc.Hierarchy.flat(["a", "b", "c"])
    answers = listing.Answers("row", ["", "é,\n", *range(97)], scores, scores > 0, hierarchy, {0: "lost"})
    with listing.score_file(tmp_path / "s", "row", hierarchy) as add:
        add(answers)
    _, *lines = (tmp_path / "s").read_text("utf-8").splitlines()
    assert lines[:2] == ['"",,,', '"é,\\n",0.0000000,1.0000000,0.0000001']
    assert lines[2:] == [f"{n},{a:.7f},{b:.7f},{c:.7f}" for n, (a, b, c) in enumerate(scores[2:].tolist())]
    listing.check_scores_output(tmp_path / "s")


def test_a_table_from_training_to_answers_with_its_ids(command):
    start = 1_700_000_000
    rows = [f"p{n:03};{start + n};{n % 4};a note {n};{'AB'[n // 30]};{'xy'[n // 15 % 2]}" for n in range(60)]
    Path("own.csv").write_text("\n".join(["plot;time;site;note;order;family", *rows]))
    status, output, errors = command(
        "train own.csv -o own --levels order,family --group site --json --report out"
    )
    read, held_out = json.loads(output).values()
    assert (status, read["rows"], read["features"], read["unused"]) == (
        0,
        60,
        ["time"],
        ["plot", "site", "note"],
    )
    assert read["labels"] == ["A", "A/x", "A/y", "B", "B/x", "B/y"]
    assert "'order', 'family'" in errors and "in 2 levels" in errors and "note (text)" in errors
    figures = json.loads(command("evaluate own own.csv --json")[1])
    assert held_out.keys() == figures.keys() and 0.9 < held_out["micro_ap"] <= figures["micro_ap"]
    assert "Out-of-bag" in Path("out/index.html").read_text()
    Path("new.csv").write_text(f"Time,Plot\n{start + 5},007\n{start + 50},=1\n")
    listed = csv.reader(io.StringIO(command("predict own new.csv --top 1 --leaves --format csv")[1]))
    assert [row[:3] for row in listed][1:] == [["007", "1", "A/x"], ["'=1", "1", "B/y"]]


def test_a_row_without_labels_keeps_its_line_and_its_key(command):
    Path("new.arff").write_text(
        "@attribute id key\n@attribute noise real\n@attribute colour {x}\n@data\nq7,1,x\n"
    )
    command("train train.arff -o model --recipe paper")
    assert command("predict model new.arff --threshold 1 --format csv")[1] == "row,rank,label,score\nq7,,,\n"


def test_outside_files_that_cannot_serve_are_refused_with_the_cause(command, shared_data):
    for name in "text_only.arff", "rules_wrong_key.json":
        Path(name).write_bytes((shared_data.parent / "inputs" / name).read_bytes())
    assert "there is 'text' (text)" in command("train text_only.arff -o m")[2]
    assert "unknown rule 'exclusives'" in command("train train.arff --rules rules_wrong_key.json -o m")[2]


def test_rules_and_a_hierarchy_come_from_files(command):
    Path("rules.json").write_text('{"none_of": {"fungus": ["animal", "plant"]}}')
    Path("tree.txt").write_text("\n".join([*LABELS, "fungus"]))
    command("train train.arff -o model --hierarchy tree.txt --rules rules.json --recipe paper")
    assert "fungus" not in command("predict model test.ARFF")[1]
    assert "fungus" in command("predict model test.ARFF --threshold 1")[1]


def test_photos_from_a_table_to_labels(command):
    Path("photos").mkdir()
    noise = np.random.default_rng(0).integers(0, 80, (18, 32, 32, 3))
    for n, pixels in enumerate(noise):
        Image.fromarray((pixels + 170 * np.eye(3)[n % 3]).astype(np.uint8)).save(f"photos/{n:02}.png")
    Path("photos.csv").write_text(
        "image,labels\n" + "".join(f"photos/{n:02}.png,{LABELS[n % 3]}\n" for n in range(18))
    )
    Path("tree.txt").write_text("\n".join(LABELS))
    assert (
        command("train photos.csv -o tagger --hierarchy tree.txt --descriptors rgb --trees 20 --no-cache")[0]
        == 0
    )
    assert json.loads(command("evaluate tagger photos.csv --json --leaves")[1])["mean_auc"] == pytest.approx(
        1
    )
    assert "kernel" in command("evaluate tagger photos.csv")[1]
    info = json.loads(command("info tagger --json")[1])
    assert (info["kind"], info["members"][-1]) == ("ImageAnnotator", "kernel")
    assert info["held_out"]["mean_auc"] > 0.9
    assert "for forests" in command("predict tagger photos --similar 1")[2]

    Path("photos/01.png").write_text("not a picture")
    status, output, errors = command("predict tagger photos --top 1 --format csv --scores scores.csv")
    assert [row[2] for row in csv.reader(io.StringIO(output))][1:5] == [LABELS[0], "", LABELS[2], LABELS[0]]
    assert status == 1 and "01.png" in errors
    assert Path("scores.csv").read_text().splitlines()[2] == "photos/01.png,,,,"
    entries = json.loads(command("predict tagger photos.csv --format json")[1])
    assert [bool(entry["labels"]) + 2 * ("error" in entry) for entry in entries[:3]] == [1, 2, 1]
    Path("other.tsv").write_text("labels\timage\nplant\tphotos/02.png\n")
    assert "photos/02.png,1,plant" in command("predict tagger other.tsv --format csv")[1]
    hmlc.ImageAnnotator(hmlc.Hierarchy.flat(LABELS), descriptors=["rgb"]).save("untrained")
    assert "never trained" in command("predict untrained photos")[2]
    assert "cannot read ARFF" in command("predict tagger test.ARFF")[2]
    assert "is not replaced" in command("train photos.csv -o photos/00.png --skip-unreadable --no-cache")[2]
    own = hmlc.ImageAnnotator(hmlc.Hierarchy.flat(LABELS), [nn.AdaptiveAvgPool2d(1)], n_estimators=2)
    own.fit(["photos/00.png", "photos/02.png"], [["plant"], []]).save("own")
    assert "attach(module)" in command("predict own photos")[2]


def test_rows_with_missing_labels_are_left_out(command):
    Path("more.arff").write_text(arff(3).replace(",plant\n", ",?\n").replace("<owl>,?", "<owl>,plant"))
    _, _, errors = command("train train.arff more.arff -o model --trees 2")
    assert "left out 1 of 64 rows" in errors and "63 rows" in errors


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train absent.arff -o nowhere/model", "nowhere/model: cannot write there"),
        ("train absent.arff -o model", "absent.arff: No such file"),
        ("train train.arff -o train.arff", "is not replaced"),
        ("train train.arff photos.csv -o model", "mixes photos"),
        ("train train.arff -o model --no-cache", "for photos"),
        ("train train.arff -o model --rules train.arff", "train.arff: .* rules look like"),
        ("predict model test.ARFF --top 2 --threshold 0.5", "not both"),
        ("predict model test.ARFF --scores model", "is not replaced"),
        ("predict model . --scores test.ARFF", "is not replaced"),
        ("predict model . --scores photos.csv", "is not replaced"),
        ("predict model a.jpg", "trained on features"),
        ("train train.arff -o model --labels colur", "did you mean 'colour'"),
        ("predict train.arff test.ARFF", "not a model file"),
        ("evaluate model model", "model, line 1: not UTF-8"),
    ],
)
def test_an_error_is_one_line_and_loses_nothing(command, line, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, output, errors = command(line)
    assert (status, output, errors.count("\n")) == (1, "", 1)
    assert re.search(message, errors)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_the_demo_tags_landscapes_and_not_noise(command):
    status, output, _ = command("demo")
    assert status == 0
    tags = ["sky/sunset", "water/sea", "sky/day", "land/meadow", "sky/night", "land/desert"]
    assert sorted(re.findall(r"\w+/\w+", output.split("noise")[0])) == sorted(tags)
    assert "/" not in output.split("noise")[1].split("\n\n")[0]


def python(*arguments):
    environment = os.environ | {
        "PYTHONPATH": str(ROOT),
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": LOOPBACK,
    }
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_help_does_not_import_torch():
    done = python("-X", "importtime", "-m", "hmlc", "train", "--help")
    assert "--recipe" in done.stdout
    assert not re.search(r"\| +(torch|numpy)$", done.stderr, re.MULTILINE)


def test_two_ranks_give_what_one_does(command):
    torchrun = "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    torchrun += " --local-addr 127.0.0.1 -m hmlc"
    python(*f"{torchrun} train train.arff -o shared --trees 30 --device cpu".split())
    together = python(*f"{torchrun} predict shared train.arff --top 4 --device cpu".split())
    assert together.stdout == command("predict model train.arff --top 4 --device cpu")[1]
