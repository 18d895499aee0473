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


def test_the_warm_up_is_left_out_and_the_contenders_take_turns(monkeypatch):
    now, order = [0.0], []

    def work(name, seconds):
        now[0] += seconds if name in order else 100
        order.append(name)

    monkeypatch.setattr(clock.time, "perf_counter", lambda: now[0])
    works = {"a": lambda: work("a", 1), "b": lambda: work("b", 2)}
    assert clock.compare(works, torch.device("cpu"), repeats=2) == {"a": [1, 1], "b": [2, 2]}
    assert "".join(order) == "ab" + "ab" + "ba"
