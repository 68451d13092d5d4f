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


def test_an_exported_forest_needs_only_its_own_metadata(command):
    runtime, random, rows = pytest.importorskip("onnxruntime"), np.random.default_rng(0), []
    for _ in range(400):
        a, b, c, soil = *random.normal(size=3), random.choice(["sand", "clay", "peat"])
        seen = np.datetime64("2024-05-01T10:00:00") + random.integers(10**7)
        tags = ["tree/oak"] * int(a + b > 0) + ["herb"] * int(soil == "clay" or b - c > 1)
        rows.append(
            {"a": a, "b": b, "c": "" if c > 1.5 else c, "soil": soil, "seen": seen, "tags": "@".join(tags)}
        )
    for name, some in ("train.csv", rows[:200]), ("test.csv", rows[200:]):
        lines = [rows[0].keys(), *(row.values() for row in some)]
        Path(name).write_text("\n".join(",".join(map(str, line)) for line in lines))
    assert command("train train.csv -o m --trees 16")[0] == 0
    status, _, said = command("export m -o m.onnx")
    assert status == 0 and "takes X as float64" in said

    forest, session = hmlc.load("m"), runtime.InferenceSession("m.onnx")
    assert forest.kernel_.share and len(forest.subsets) and len(forest.projection_columns)
    about = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}

    def number(cell, values, is_time):
        return values.index(cell) if values else cell.astype(int) if is_time else float(cell or "nan")

    columns = list(zip(about["columns"], about["categories"], about["times"], strict=True))
    X = np.array([[number(row[name], *kind) for name, *kind in columns] for row in rows[200:]])
    (scores,), new = session.run(["scores"], {"X": X}), hmlc.read_table("test.csv", like=forest).X
    np.testing.assert_allclose(scores, forest(new), rtol=0, atol=1e-4)
    assert session.run(["scores"], {"X": X[:0]})[0].shape == (0, 3)
    given = [np.array(about["labels"])[row].tolist() for row in scores >= about["thresholds"]]
    assert given == forest.hierarchy.decode(forest.predict(new))
    assert command("export m -o train.csv")[0] != 0 and Path("train.csv").read_text().startswith("a,b")
