import pytest
import torch

from specbook.backends.cpu.threads import THREADS, FreeCores


@pytest.fixture
def two_threads(monkeypatch):
    """The tests usually run on one thread, and beside each other, which would drop a second."""
    if THREADS.most < 2:
        pytest.skip("there is only one core")
    monkeypatch.setattr(THREADS, "free_cores", FreeCores())
    monkeypatch.setattr(THREADS.free_cores, "note", lambda *_: None)
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    assert THREADS.count() == 2
    yield
    torch.set_num_threads(before)
