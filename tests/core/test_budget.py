import pytest
import torch
from PIL import Image

from pcanet_torch import PlantIdentifier
from pcanet_torch._core import budget
from pcanet_torch.plants import storage
from pcanet_torch.plants.recipes import RECIPES


def train():
    return PlantIdentifier("paper").fit([Image.new("L", (8, 8))] * 2, ["oak", "elm"])


@pytest.mark.parametrize(
    ("groups", "file"),
    [
        ("0::/", "memory.max"),
        ("0::/slurm/job_7/step_0", "slurm/job_7/memory.max"),
        ("3:cpu,cpuacct:/a\n2:memory:/slurm/job_7/step_0", "memory/slurm/job_7/memory.limit_in_bytes"),
        ("2:memory:/docker/abc", "memory/memory.limit_in_bytes"),
    ],
)
def test_a_control_group_limits_training(tmp_path, monkeypatch, groups, file):
    (tmp_path / "own").write_text(groups + "\n")
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text("400000000\n")
    monkeypatch.setattr(budget, "_GROUPS", tmp_path)
    monkeypatch.setattr(budget, "_OWN_GROUPS", tmp_path / "own")
    with pytest.raises(MemoryError, match=r"budget is 0\.3 GB"):
        train()


@pytest.mark.parametrize("allotted", [{"MEM_PER_NODE": "400"}, {"MEM_PER_CPU": "100", "CPUS_ON_NODE": "4"}])
def test_slurm_limits_training(monkeypatch, allotted):
    for name, value in allotted.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    with pytest.raises(MemoryError, match=r"budget is 0\.3 GB"):
        train()


def test_a_card_that_is_too_small_is_refused_before_any_work(monkeypatch):
    monkeypatch.setattr(storage, "card_budget", lambda device: 2e9)
    with pytest.raises(MemoryError, match=r"on cuda:0, which has 2\.0 GB free"):
        storage.Storage(RECIPES["paper"], [(28_225, 997)], 3 * 128**2, None, torch.device("cuda:0"))
