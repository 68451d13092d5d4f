"""Small problems with every kind of column, and comparisons of forests."""

import torch

from hmlc import Hierarchy

TREE = Hierarchy.from_paths([f"a{i}/b{j}/c{k}" for i in range(3) for j in range(2) for k in range(2)] + ["d"])
GRAPH = Hierarchy.from_edges(
    [("root", "a"), ("root", "b"), ("a", "c"), ("b", "c"), ("c", "d"), ("a", "e"), ("d", "f"), ("e", "f")]
)
NOMINAL = torch.tensor([False, False, False, True, True, False, False, False])


def problem(rows, seed=0, hierarchy=TREE, missing=0.1):
    """Columns that are real, tied, half zero, nominal (two), binary, mostly zero and constant."""
    generator = torch.Generator().manual_seed(seed)
    X = torch.randn(rows, 8, generator=generator)
    signal = X @ torch.randn(8, len(hierarchy), generator=generator)
    Y = hierarchy.encode(signal + torch.randn(signal.shape, generator=generator) > 3.5)
    X[:, 1] = X[:, 1].round()
    X[:, 2] = X[:, 2].clamp(max=0)
    X[:, 3] = (X[:, 3] * 2).round() % 11
    X[:, 4] = (X[:, 4] > -0.5).float() + (X[:, 4] > 0.5)
    X[:, 5] = X[:, 5] > 0
    X[:, 6] *= X[:, 6].abs() > 1.3
    X[:, 7] = 2.5
    X[:, 1:][torch.rand(rows, 7, generator=generator) < missing] = torch.nan
    return X, Y


def assert_same_forest(one, other):
    """Bit for bit, but for what follows from a kernel member's regression, which is alike to rounding."""
    states = one.state_dict(), other.state_dict()
    if one.kernel_ is not None and one.kernel_.share:
        for name in "kernel_.coefficients", "calibration", "thresholds_":
            torch.testing.assert_close(
                *(s.pop(name) for s in states), rtol=0.01, atol=0.01, check_device=False
            )
    torch.testing.assert_close(*states, rtol=0, atol=0, check_device=False)
