import os
import shutil

import pytest
import torch
from annotator_cases import small
from PIL import Image
from torch import nn

from hmlc.annotation import extraction

pytestmark = pytest.mark.filterwarnings("ignore:nothing was learnt")


@pytest.fixture
def decoded(monkeypatch):
    """The photos that have been decoded for descriptors."""
    seen, load = [], extraction.load_image
    monkeypatch.setattr(
        extraction, "load_image", lambda path, **size: seen.append(path) or load(path, **size)
    )
    return seen


def test_the_cache_saves_work_and_survives_damage(fitted, hierarchy, train, tmp_path, decoded):
    def decodes(**settings):
        decoded.clear()
        annotator = small(hierarchy, cache=tmp_path, **settings).fit(train.paths, train.Y)
        return len(decoded), annotator

    assert decodes()[0] == 2 * 48
    assert decodes(n_estimators=3)[0] == 0
    keys = sorted(path.name for path in tmp_path.glob("*/*") if path.stat().st_size == 4 + 4 * 944)  # LBP's
    for path in tmp_path.glob(f"*/{keys[0]}"):
        path.write_bytes(path.read_bytes()[:-4])
    for path in tmp_path.glob(f"*/{keys[1]}"):
        shutil.copy(path.with_name(keys[2]), path)
    count, mended = decodes()
    assert count == 2
    torch.testing.assert_close(mended(train.paths), fitted(train.paths))
    assert decodes(longest=40)[0] == 2 * 48


def test_the_cache_notices_new_pixels_and_new_code(hierarchy, train, tmp_path, decoded, monkeypatch):
    class Mean(nn.Module):
        def forward(self, images):
            return images.mean((2, 3))

    paths = [shutil.copy(path, tmp_path) for path in train.paths[:6]]
    annotator = small(hierarchy, [Mean()], cache=tmp_path / "cache").fit(paths, train.Y[:6])
    shutil.copy(train.paths[7], paths[0])
    annotator.fit(paths, train.Y[:6])
    assert len(decoded) == 7
    monkeypatch.setattr(Mean, "forward", lambda self, images: images.std((2, 3)))
    annotator.fit(paths, train.Y[:6])
    assert len(decoded) == 13


def test_the_cache_drops_the_least_recently_used_and_nothing_else(hierarchy, train, tmp_path, monkeypatch):
    def entries_after(rows):
        for path in tmp_path.glob("*/*"):
            os.utime(path, (path.stat().st_mtime - 100,) * 2)
        small(hierarchy, ["lbp"], n_components=None, kernel=False, cache=tmp_path).fit(
            train.paths[rows], train.Y[rows]
        )
        return set(tmp_path.glob("*/*"))

    (tmp_path / ("0" * 32)).mkdir()
    (foreign := tmp_path / ("0" * 32) / ("1" * 32)).write_bytes(bytes(50_000))
    monkeypatch.setattr("hmlc.annotation.cache._MOST_UNUSED_BYTES", 12 * 4096)  # two files a photo
    first = entries_after(slice(0, 6))
    second = entries_after(slice(6, 12)) - first
    last = entries_after(slice(12, 18))
    assert first & last == {foreign} and second < last
    assert len(list(tmp_path.glob("hmlc-readable/*"))) == 12


def test_added_photos_and_keywords_cost_only_the_new_photos(hierarchy, train, tmp_path, decoded):
    paths = [shutil.copy(path, tmp_path) for path in train.paths]
    small(hierarchy, cache=tmp_path / "cache").fit(paths[:40], train.Y[:40])
    with Image.open(paths[0]) as image:
        image.save(paths[0], dpi=(300, 300))  # other bytes, the same pixels
    decoded.clear()
    small(hierarchy, cache=tmp_path / "cache").fit(paths, train.Y)
    assert sorted(decoded) == sorted(paths[40:])


def test_the_cache_leaves_room_for_the_model(hierarchy, train, tmp_path, monkeypatch):
    monkeypatch.setattr("hmlc.annotation.cache._LEAST_FREE_BYTES", 1 << 62)
    with pytest.warns(UserWarning, match="nearly full"):
        small(hierarchy, ["rgb"], cache=tmp_path).fit(train.paths, train.Y)
    assert not list(tmp_path.iterdir())


def test_an_unwritable_cache_is_only_a_warning(hierarchy, train):
    with pytest.warns(UserWarning, match="without the cache"):
        assert small(hierarchy, ["rgb"], cache=train.paths[0]).fit(train.paths, train.Y).annotate(train.paths)
