"""Columns as people have them: long numbers, times, mistyped categories, outliers and hashed words."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from forest_cases import NOMINAL, TREE, assert_same_forest, problem

import hmlc
from hmlc import Hierarchy, HMLCForest, use_backend

FLAT = Hierarchy.flat(["no", "yes"])
STEPS = np.random.default_rng(0).integers(0, 3600, 900)
LATE = STEPS // 45 % 2 == 1
START = 1_700_000_000


def labels_of(flags):
    return np.stack([~flags, flags], 1)


def accuracy(forest, X, flags):
    return (forest(X).argmax(1).numpy() == flags).mean()


LONG_NUMBERS = {
    "unix times": lambda: START + STEPS[:, None] * 1.0,
    "codes": lambda: 4_006_381_333_000 + STEPS[:, None],
    "dates": lambda: 20_240_101 + STEPS[:, None] // 45,
    "coordinates": lambda: 48.858 + STEPS[:, None] * 1e-7,
    "two far ranges": lambda: (STEPS + np.where(STEPS < 1800, 4e12, 9e12))[:, None],
    "tensor": lambda: torch.from_numpy(START + STEPS[:, None]),
    "lists": lambda: (START + STEPS[:, None]).tolist(),
    "masked": lambda: np.ma.array(START + STEPS[:, None]),
    "sparse": lambda: scipy.sparse.csr_array(START + STEPS[:, None]),
    "nullable frame": lambda: pd.DataFrame({"t": START + STEPS}, dtype="Int64"),
    "datetimes": lambda: pd.DataFrame({"t": pd.to_datetime(START + STEPS, unit="s")}),
    "days": lambda: pd.DataFrame({"t": pd.to_datetime(19_000 + STEPS // 45, unit="D").date}),
    "durations": lambda: pd.DataFrame({"t": pd.to_timedelta(START + STEPS, unit="s")}),
}


@pytest.mark.parametrize("form", LONG_NUMBERS)
def test_long_numbers_do_as_well_as_with_their_start_subtracted(form, tmp_path):
    X, small = LONG_NUMBERS[form](), STEPS[:, None] * 1.0
    HMLCForest(FLAT, 10).fit(X[:700], labels_of(LATE[:700])).save(tmp_path / "forest.safetensors")
    wanted = accuracy(HMLCForest(FLAT, 10).fit(small[:700], labels_of(LATE[:700])), small[700:], LATE[700:])
    assert accuracy(hmlc.load(tmp_path / "forest.safetensors"), X[700:], LATE[700:]) >= wanted - 0.01 > 0.85


@pytest.mark.parametrize("unknown", [0, -9999])
def test_times_beside_a_code_for_unknown_keep_their_digits(unknown):
    known = np.arange(900) % 5 > 0
    X, flags = np.where(known, START + STEPS, unknown)[:, None], known & (STEPS // 150 % 2 == 1)
    forest = HMLCForest(FLAT, 16).fit(X[:700], labels_of(flags[:700]))
    assert accuracy(forest, X[700:], flags[700:]) > 0.96
    with pytest.warns(UserWarning, match="X is float32"):
        forest(X.astype(np.float32))


@pytest.mark.parametrize("splitter", ["best", "random"])
def test_every_back_end_grows_the_same_float64_forest(backend, splitter):
    X, Y = problem(60)
    X = X.double()
    X[:, 0] += START
    settings = {"max_features": 4, "max_depth": 2, "splitter": splitter}
    with use_backend("torch"):
        defined = HMLCForest(TREE, 1, **settings).fit(X, Y, nominal=NOMINAL)
        expected = defined(X)
    forest = HMLCForest(TREE, 1, **settings).fit(X.to(backend).to_sparse(), Y, nominal=NOMINAL)
    assert forest.feature_dtype == torch.float64
    assert_same_forest(forest, defined)
    assert torch.equal(forest(X.to(backend)).cpu(), expected)


def test_measurements_in_float64_give_the_float32_forest():
    X = np.random.default_rng(0).normal(size=(900, 3))
    forests = [HMLCForest(FLAT, 2).fit(given, labels_of(LATE)) for given in (X, X.astype(np.float32))]
    assert_same_forest(*forests)


def test_times_are_described_as_times_and_read_in_any_zone():
    frame = pd.DataFrame({"when": pd.to_datetime(["2024-01-01 10:00:00", "2024-01-01 10:00:02", None])})
    tree = HMLCForest(FLAT, 1, bootstrap=False).fit(frame, [["no"], ["yes"], ["yes"]])
    assert tree.describe().startswith("if when <= 2024-01-01 10:00:01:")
    assert torch.equal(
        tree(frame.assign(when=frame.when.dt.tz_localize("UTC").dt.tz_convert("CET"))), tree(frame)
    )
    with pytest.raises(TypeError, match="column 'when' of X should hold times"):
        tree(frame.assign(when=1))
    tree.fit([[START], [START + 1]], [["no"], ["yes"]])
    assert tree.describe().startswith("if x[0] <= 1700000000.5:")


def test_an_array_does_not_stand_in_for_a_frame_with_categories(tmp_path):
    frame = pd.DataFrame({"shop": pd.Categorical(STEPS % 12 + 1)})
    HMLCForest(FLAT, 3).fit(frame, labels_of(STEPS % 2 == 0)).save(tmp_path / "forest.safetensors")
    forest = hmlc.load(tmp_path / "forest.safetensors")
    for array in frame.to_numpy(), torch.tensor(frame.to_numpy()):
        with pytest.raises(TypeError, match="X must be a DataFrame"):
            forest(array)
    assert accuracy(forest, pd.DataFrame(frame.to_numpy(), columns=["shop"]), STEPS % 2 == 0) == 1


@pytest.mark.filterwarnings("error")
def test_categories_match_in_any_case_and_spacing_and_unknown_ones_are_reported():
    frame = pd.DataFrame({"colour": np.where(LATE, "red", "dark blue")})
    forest = HMLCForest(FLAT, 3).fit(frame, labels_of(LATE))
    for typed in frame.colour.str.title(), " " + frame.colour, frame.colour.str.replace(" ", "\xa0"):
        assert accuracy(forest, frame.assign(colour=typed), LATE) == 1
    with pytest.warns(UserWarning, match="column 'colour' of X has unknown values.*'rouge'"):
        forest(frame.replace("red", "rouge"))
    alleles = pd.DataFrame({"allele": np.where(LATE, "A", "a")})
    assert accuracy(forest.fit(alleles, labels_of(LATE)), alleles, LATE) == 1


def test_frames_of_features_labels_and_weights_are_paired_by_index():
    names = [f"row {number}" for number in range(900)]
    X, Y = pd.DataFrame({"step": STEPS}, names), pd.DataFrame(labels_of(LATE), names, FLAT.names)
    weights = pd.Series(STEPS % 3, names)
    assert_same_forest(
        HMLCForest(FLAT, 2).fit(X, Y.sort_index(), weights[::-1]), HMLCForest(FLAT, 2).fit(X, Y, weights)
    )


@pytest.mark.parametrize("outliers", [1, 50])
def test_rows_of_minus_9999_do_not_spoil_the_projections(outliers):
    X = np.random.default_rng(0).normal(size=(3000, 20))
    flags, spoilt = X.sum(1) > 0, X[:1000].copy()
    spoilt[:outliers] = -9999
    forest = HMLCForest.preset("accurate", FLAT, n_estimators=32)
    clean = accuracy(forest.fit(X[:1000], labels_of(flags[:1000])), X[1000:], flags[1000:])
    assert accuracy(forest.fit(spoilt, labels_of(flags[:1000])), X[1000:], flags[1000:]) > clean - 0.01


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory as Linux reports it")
def test_memory_follows_the_non_zeros_of_hashed_columns():
    program = """
import resource, scipy.sparse, hmlc
labels = hmlc.Hierarchy.flat(["a", "b"])
forest = hmlc.HMLCForest.preset("accurate", labels, n_estimators=8, max_features=None)
def fit(step):
    X = scipy.sparse.csr_array(([1.0] * 40, [step, 2 * step] * 20, range(41)), (40, 4 * step))
    assert forest.fit(X, [["a"], ["b"]] * 20)(X[:2]).argmax(1).tolist() == [0, 1]
    assert f"x[{step}]" in forest.describe() or f"x[{2 * step}]" in forest.describe()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
before = fit(1 << 10)
assert fit(1 << 18) - before < 100_000 and fit(1 << 22) - before < 300_000
"""
    subprocess.run([sys.executable, "-c", program], check=True)
