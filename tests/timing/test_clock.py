import torch

from specbook.timing import clock


def test_an_asynchronous_device_is_waited_for_on_both_sides(monkeypatch):
    now, queued = [0.0], [100.0]

    def synchronize(device):
        now[0] += sum(queued)
        queued.clear()

    monkeypatch.setattr(torch.accelerator, "synchronize", synchronize)
    monkeypatch.setattr(clock.time, "perf_counter", lambda: now[0])
    assert clock.timed(lambda: queued.append(3.0), torch.device("cuda")) == (None, 3.0)
