"""The benchmark runner keeps and reports what it measures. No test looks at a speed."""

import json
import sys

import pytest
import torch

from benchmarks.harness import RESULTS, Bench, SelfTimed
from benchmarks.tables import DOCS, describe, lead, write_pages


def test_a_rerun_replaces_its_own_row_only(tmp_path):
    bench = Bench("svm", torch.device("cpu"), None, "^kept", tmp_path / "results.json")
    for case, answer in ("kept", 1), ("kept too", 2), ("left out", 3), ("kept", 4):
        bench.compare(
            case, {"ours": lambda answer=answer: answer}, lambda found: {"answer": found}, repeats=0
        )
    rows = json.loads(bench.results.read_text())
    assert {row["case"]: row["contenders"]["ours"]["quality"]["answer"] for row in rows} == {
        "kept": 4,
        "kept too": 2,
    }


@pytest.mark.skipif(sys.platform != "linux", reason="peaks are read from /proc")
def test_a_childs_peak_is_its_own(tmp_path):
    bench = Bench("svm", torch.device("cpu"), None, "", tmp_path / "results.json")
    child = "import time; held = b'x' * 60_000_000; time.sleep(1)"
    bench.compare("child", {"ours": lambda: bench.python("-c", child)}, repeats=0)
    assert 60 < json.loads(bench.results.read_text())[0]["contenders"]["ours"]["peak_mb"] < 120


def test_a_contender_may_time_itself(tmp_path):
    bench = Bench("clus", torch.device("cpu"), None, "", tmp_path / "results.json")
    bench.compare("own clock", {"peer": lambda: SelfTimed(1.5, 7)}, lambda found: {"answer": found})
    timing = json.loads(bench.results.read_text())[0]["contenders"]["peer"]
    assert (timing["first_call"], timing["seconds"], timing["quality"]) == (1.5, 1.5, {"answer": 7})


def test_the_lead_is_over_the_fastest_peer():
    seconds = {"ours": 2, "ours, smaller": 1, "slow": 20, "fast": 6}
    assert lead({"contenders": {name: {"seconds": value} for name, value in seconds.items()}}) == 3


def test_a_row_says_when_a_peer_is_more_accurate():
    def lead_cell(peer):
        timing = {"seconds": 1, "first_call": 1, "peak_mb": 0}
        contenders = {
            "ours": timing | {"quality": {"top-1": 0.83}},
            "peer": timing | {"quality": {"top-1": peer}},
        }
        return describe({"case": "leaves", "contenders": contenders, "figures": {}})[3]

    assert (lead_cell(0.9), lead_cell(0.8)) == ("1.0×, but a peer is more accurate", "1.0×")


def test_the_manuals_tables_are_those_of_the_results_file(tmp_path):
    pages = {name: (DOCS / name).read_text("utf-8") for name in ("benchmarks.md", "figures.md")}
    (tmp_path / "benchmarks.md").write_text(pages["benchmarks.md"], "utf-8")
    write_pages(RESULTS, tmp_path)
    assert {name: (tmp_path / name).read_text("utf-8") for name in pages} == pages
