import threading

import pytest
import torch

from pcanet_torch import use_backend
from pcanet_torch._core import threads
from pcanet_torch._core.backend import compiler_for
from pcanet_torch._core.threads import parallel_map, parallel_ranges


@pytest.fixture(autouse=True, params=["OpenMP", "no OpenMP"])
def two_threads(request, monkeypatch):
    if request.param == "no OpenMP":
        monkeypatch.setattr(threads, "_openmp_parallel", None)
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_items_run_side_by_side_under_the_callers_back_end():
    both = threading.Barrier(2, timeout=30)
    with use_backend("torch"):
        found = parallel_map(lambda _: (both.wait(), compiler_for(torch.device("cpu"))), range(2))
    assert set(found) == {(0, None), (1, None)}


def test_nested_calls_keep_their_order():
    found = parallel_map(lambda total: [i for part in parallel_ranges(range, total) for i in part], range(20))
    assert found == [list(range(total)) for total in range(20)]


def test_an_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        parallel_map(lambda item: 1 / (item - 7), range(100))
