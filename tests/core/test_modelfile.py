"""Model files: whole when written, and refused with the reason when not."""

import contextlib
import errno
import json
import os
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file

import hmlc
from pcanet_torch import PCANet, load
from pcanet_torch._core import modelfile
from pcanet_torch._io.files import atomic_write, check_model_output

IMAGES = torch.rand(3, 2, 12, 12, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def net():
    return PCANet(2, (2, 3), (3, 5), 4, pyramid=(2,), normalize="sqrt").fit(IMAGES)


@pytest.fixture
def path(net, tmp_path):
    net.save(tmp_path / "net.safetensors")
    return tmp_path / "net.safetensors"


def test_round_trip(net, path):
    loaded = load(path)
    assert loaded._settings() == net._settings() and torch.equal(loaded(IMAGES), net(IMAGES))
    assert list(path.parent.iterdir()) == [path]


def test_a_forest_with_a_projection_of_one_feature_is_saved(tmp_path):
    rows, labels = torch.arange(40.0)[:, None], [["low"]] * 20 + [["high"]] * 20
    forest = hmlc.HMLCForest.preset("accurate", hmlc.Hierarchy.from_paths(["low", "high"])).fit(rows, labels)
    forest.save(tmp_path / "forest")
    assert torch.equal(hmlc.load(tmp_path / "forest")(rows), forest(rows))


def test_an_unfitted_model_stays_unfitted(path):
    PCANet().save(path)
    with pytest.raises(RuntimeError, match="not fitted"):
        load(path)(torch.rand(1, 3, 20, 20))


@settings(max_examples=200)
@given(place=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 7), cut=st.booleans())
def test_a_damaged_file_is_refused_or_harmless(net, path, place, bit, cut):
    content = bytearray(path.read_bytes())
    index = int(place * len(content))
    content[index] ^= 1 << bit
    damaged = path.with_name("damaged")
    damaged.write_bytes(content[:index] if cut else content)
    try:
        loaded = load(damaged)
    except ValueError as error:
        assert str(damaged) in str(error)
    else:
        assert not cut and torch.equal(loaded(IMAGES), net(IMAGES))


def test_foreign_newer_and_inconsistent_files_say_why(net, path, monkeypatch):
    save_file({"weight": torch.ones(1)}, path)
    with pytest.raises(ValueError, match="not describe a model of ours"):
        load(path)
    with monkeypatch.context() as patch:
        patch.setattr(modelfile, "FORMAT_VERSION", 99)
        net.save(path)
    with pytest.raises(ValueError, match=r"format version 99.*upgrade"):
        load(path)
    net.stages[1].weight = net.stages[1].weight[:-1]
    net.save(path)
    with pytest.raises(ValueError, match="these settings need"):
        load(path)


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(path):
    before = path.read_bytes()
    with contextlib.suppress(KeyboardInterrupt), atomic_write(path) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_an_unwritable_place_is_named(tmp_path):
    for place in tmp_path, tmp_path / "missing" / "model":
        with pytest.raises(OSError, match="cannot write") as caught:
            check_model_output(place, "PCANet")
        assert caught.value.filename == str(place)


def test_models_of_format_1_give_their_answers():
    saved = Path(__file__).parent.parent / "saved"
    net, svm = load(saved / "pcanet-1.safetensors"), load(saved / "svm-1.safetensors")
    expected = json.loads((saved / "pcanet-svm-1.json").read_text())
    images = (torch.arange(1200).reshape(6, 2, 10, 10) ** 2 % 251).byte()
    assert net.counts(images)[0].tolist() == expected["counts"]
    torch.testing.assert_close(svm(net(images)), torch.tensor(expected["scores"]), atol=1e-3, rtol=0)
    assert list(svm.predict(net(images))) == list("abcabc")


def test_a_large_hierarchy_stays_out_of_the_header(tmp_path):
    names = [f"label {number}" for number in range(5000)]
    hmlc.HMLCForest(hmlc.Hierarchy.flat(names)).save(tmp_path / "forest")
    assert int.from_bytes((tmp_path / "forest").read_bytes()[:8], "little") < 10_000
    assert list(hmlc.load(tmp_path / "forest").hierarchy.names) == names


def test_a_full_disk_is_reported_with_the_path(path):
    with pytest.raises(OSError, match="No space") as caught, atomic_write(path):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    assert caught.value.filename == str(path)


def test_only_a_model_of_the_same_kind_may_be_replaced(path):
    check_model_output(path, "LinearSVM", "PCANet")
    check_model_output(Path(__file__).parent.parent / "saved" / "pcanet-1.safetensors", "PCANet")
    with pytest.raises(FileExistsError, match="not a saved LinearSVM"):
        check_model_output(path, "LinearSVM")
    save_file({"weight": torch.ones(1)}, path, {"format": "pt"})
    with pytest.raises(FileExistsError):
        check_model_output(path, "PCANet")
