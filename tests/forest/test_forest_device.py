"""A fit on a GPU stays there."""

import pytest
import torch
from forest_cases import NOMINAL, TREE, assert_same_forest, problem
from mock_device import DEVICE, MockDevice

from hmlc import HMLCForest
from hmlc.forest import kernel_member
from pcanet_torch import use_backend


def messy():
    """Float64 with nominal and missing values, copies, groups and weights."""
    X, Y = (torch.cat([part, part[:40]]) for part in problem(160))
    weights, groups = torch.linspace(0, 1, 200), torch.arange(200) // 2
    return {"X": X.double(), "Y": Y, "sample_weight": weights, "groups": groups, "nominal": NOMINAL}


def sparse_paths():
    leaves = torch.tensor(TREE.leaves)[torch.arange(200) % 4]
    X = torch.randn(200, 30, generator=torch.Generator().manual_seed(0), dtype=torch.float64) + 0.2
    Y = torch.nn.functional.one_hot(leaves, len(TREE))
    return {"X": (X + Y[:, torch.arange(30) % len(TREE)] - 1).relu().to_sparse(), "Y": Y}


@pytest.mark.parametrize("case", [messy, sparse_paths])
def test_the_accurate_preset_sends_only_scalars_and_the_model_to_the_host(case, monkeypatch):
    if case is sparse_paths:  # as for many rows
        monkeypatch.setattr(kernel_member, "_OPERATIONS", 1e4)
        monkeypatch.setattr(kernel_member, "_FEWEST_LANDMARKS", 100)
    there, here = (HMLCForest.preset("accurate", TREE, n_estimators=8, max_depth=3) for _ in range(2))
    with use_backend("torch"), MockDevice() as mock:
        there.fit(**{name: value.to(DEVICE) for name, value in case().items()})
        assert {part.device for part in there.buffers()} == {DEVICE}
    assert there.kernel_.share
    # The products among the eight kinds' two pilots and the truth, and the ends of the paths.
    tables = [(17 * 17, "_products")] + [(4, "path_ends")] * (case is sparse_paths)
    assert [trip for trip in mock.trips if trip[0] > 2] == tables
    assert_same_forest(there, here.fit(**case()))


def test_the_mock_notes_trips_and_refuses_mixed_devices():
    with MockDevice() as mock:
        values = torch.ones(5, device=DEVICE) * 2
        assert (values.cpu() + torch.ones(5)).tolist() == [3] * 5
        with pytest.raises(RuntimeError, match="two devices"):
            values + torch.ones(5)
    assert [size for size, _ in mock.trips] == [5]
