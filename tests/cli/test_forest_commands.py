"""What the commands say of a forest: held-out figures, paths, precision, similar rows and `info`."""

import csv
import io
import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import hmlc
from hmlc.cli.app import main


def table(rows, seed, repeats=1):
    """Three overlapping classes. Each plant is measured `repeats` times, with nearly the same result."""
    random, lines = np.random.default_rng(seed), ["id,plant,a,b,c,label"]
    for row in range(rows):
        values = random.normal(size=3) + 1.5 * np.eye(3)[row % 3]
        for again in range(repeats):
            cells = ",".join(f"{value + again / 1000:.4f}" for value in values)
            lines.append(f"s{seed}-{row}-{again},p{row},{cells},{['tree/oak', 'tree/elm', 'herb'][row % 3]}")
    return "\n".join(lines)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    Path("train.csv").write_text(table(300, 0, repeats=2))
    Path("test.csv").write_text(table(600, 1))

    def command(line):
        monkeypatch.setattr(sys, "argv", ["hmlc", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return command


TRAIN = "train train.csv -o model --id id --group plant --trees 32"


def test_held_out_figures_hold_for_new_plants_and_stay_in_the_model(command):
    _, output, messages = command(f"{TRAIN} --json")
    held_out, new = json.loads(output)["held_out"], json.loads(command("evaluate model test.csv --json")[1])
    assert held_out["micro_ap"] == pytest.approx(new["micro_ap"], abs=0.04)
    assert f"Held out: micro AP {held_out['micro_ap']:.3f}" in messages
    assert re.search("Guessing by frequency: .* exactly right 0.333", messages)
    info = json.loads(command("info model --json")[1])
    assert info["held_out"]["micro_ap"] == held_out["micro_ap"]
    assert (info["release"], info["trained_on"], info["rows"]) == (hmlc.__version__, ["train.csv"], 600)
    assert re.search("keeps training rows +yes", command("info model")[1])


def test_paths_confidence_and_similar_rows(command):
    command(TRAIN)

    def labels(options):
        entries = json.loads(command(f"predict model test.csv --format json {options}")[1])
        return {tuple(item["label"] for item in entry["labels"]) for entry in entries}

    whole = {("tree", "tree/oak"), ("tree", "tree/elm"), ("herb",)}
    assert labels("") == labels("--single-path") == whole
    assert labels("--confidence 0.8") == whole | {("tree",), ()}
    assert "neither" in command("predict model test.csv --single-path --top 2")[2]
    header, *rows = csv.reader(io.StringIO(command("predict model train.csv --similar 2 --format csv")[1]))
    assert header == ["row", "rank", "similar", "distance"]
    assert {row[2] for row in rows[:2]} == {"s0-0-0", "s0-0-1"} and len(rows) == 1200


def test_a_wanted_precision_holds_for_new_rows(command):
    command(f"{TRAIN} --precision 0.7")
    new = json.loads(command("evaluate model test.csv --json")[1])
    assert new["hierarchical_precision"] == pytest.approx(0.7, abs=0.05)


def test_the_papers_forest_keeps_no_rows(command):
    command(f"{TRAIN} --recipe paper")
    assert re.search("keeps training rows +no", command("info model")[1])
    assert "keeps no training rows" in command("predict model test.csv --similar 1")[2]
