import json
import sys

import pytest
import torch

from pcanet_torch._io.images import load_image
from pcanet_torch._io.images.resizing import stretch_photo
from pcanet_torch._io.onnx import PHOTO_AXES, check_onnx_output, write_onnx

runtime = pytest.importorskip("onnxruntime")
ROWS = torch.arange(6.0).view(3, 2)


def write(module, path, expected):
    settings = dict(input_name="X", axes={0: "rows"}, tolerance=1e-4, metadata={"labels": ["é", "b"]})
    return write_onnx(module, path, checks=[(ROWS, expected)], **settings)


def test_one_quiet_file_holds_the_labels_and_no_local_paths(tmp_path, capfd):
    module, path = torch.nn.Linear(2, 2), tmp_path / "a.onnx"
    assert write(module, path, module(ROWS)) < 1e-5
    check_onnx_output(path)
    assert list(tmp_path.iterdir()) == [path] and capfd.readouterr() == ("", "")
    assert b".py" not in path.read_bytes() and b"pkg.torch" not in path.read_bytes()
    session = runtime.InferenceSession(path)
    assert json.loads(session.get_modelmeta().custom_metadata_map["labels"]) == ["é", "b"]
    assert session.run(["scores"], {"X": ROWS[:1].numpy()})[0].shape == (1, 2)


@pytest.mark.parametrize("expected", [ROWS + 1e-3, ROWS * torch.nan, ROWS[:1]])
def test_a_file_that_fails_the_check_is_not_kept(tmp_path, expected):
    with pytest.raises(ValueError, match="differ from the model's"):
        write(torch.nn.ReLU(), tmp_path / "a.onnx", expected)
    assert not list(tmp_path.iterdir())


def test_refusals_name_the_cause(tmp_path, monkeypatch, capfd):
    class Branching(torch.nn.Module):
        def forward(self, rows):
            return rows if rows.sum() > 0 else -rows

    with pytest.raises(ValueError, match=r"cannot be exported: .*data-dependent"):
        write(Branching(), tmp_path / "a.onnx", ROWS)
    assert capfd.readouterr() == ("", "")
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="not an ONNX file"):
        check_onnx_output(tmp_path / "notes.txt")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install onnx onnxscript onnxruntime.*\[export\]"):
        check_onnx_output(tmp_path / "a.onnx")


def test_a_photo_of_any_size_is_stretched_as_pillow_does(tmp_path):
    class Stretch(torch.nn.Module):
        def forward(self, photo):
            return stretch_photo(photo, (40, 48)).float()

    seed = torch.Generator().manual_seed(0)
    sizes = (70, 90), (40, 48), (20, 700), (5, 1), (900, 30)
    photos = [torch.randint(256, (*size, 3), dtype=torch.uint8, generator=seed) for size in sizes]
    checks = [(photo, load_image(photo, size=(40, 48))[None].float()) for photo in photos]
    settings = dict(input_name="image", axes=PHOTO_AXES, tolerance=1, metadata={})
    assert write_onnx(Stretch(), tmp_path / "a.onnx", checks=checks, **settings) <= 1
