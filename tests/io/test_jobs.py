import pytest
import torch

from pcanet_torch._io.jobs import device_for, job


@pytest.mark.parametrize(
    ("named", "photos", "expected"),
    [(None, 1, "cpu"), (None, 10_000, "cuda"), ("cuda:0", 1, "cuda:0"), ("cpu", 10_000, "cpu")],
)
def test_only_a_large_job_takes_the_card_unasked(monkeypatch, named, photos, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with job(named):
        assert device_for(photos, "photos") == torch.device(expected)
