import pytest
import torch

from specbook.timing import clock, racer
from specbook.timing.progress import progress_line
from specbook.timing.racer import Lap, Step

CPU = torch.device("cpu")


def steps(name, count, progress, order):
    for _ in range(count):
        order.append(name)
        yield Step(progress)


def test_the_warm_up_is_left_out_and_the_contenders_take_turns(monkeypatch):
    now = [0.0]
    order = []

    def work(name, seconds):
        now[0] += seconds if name in order else 100
        order.append(name)

    monkeypatch.setattr(clock.time, "perf_counter", lambda: now[0])
    works = {"a": lambda: work("a", 1), "b": lambda: work("b", 2)}
    assert racer.compare(works, CPU, repeats=2) == {"a": [1, 1], "b": [2, 2]}
    assert "".join(order) == "ab" + "ab" + "ba"


@pytest.mark.parametrize(
    ("rules", "wanted"),
    [
        ({}, "abaaaabaaa"),
        ({"whole_runs": True}, "aaaaaaaabb"),
        ({"goal": 4}, "abaaa"),
    ],
)
def test_who_goes_next(rules, wanted):
    order = []
    runs = {"a": steps("a", 8, 1, order), "b": steps("b", 2, 4, order)}
    racer.take_turns(runs, CPU, **rules)
    assert "".join(order) == wanted


def test_the_others_stop_where_the_pacemaker_did():
    runs = {"ours": steps("ours", 2, 3, []), "plain": steps("plain", 99, 1, [])}
    assert racer.take_turns(runs, CPU, pacemaker="ours")["plain"].progress == 6


@pytest.mark.parametrize(("device", "warm_up"), [("cpu", (4, 4)), ("cuda", (30, 96))])
def test_a_warm_up_is_short_on_a_cpu_and_the_whole_run_on_a_gpu(device, warm_up, monkeypatch):
    monkeypatch.setattr(torch.accelerator, "synchronize", lambda device: None)
    asked = []

    def contender(lap: Lap):
        prompt, tokens = lap.shorten([0] * 30, 96)
        asked.append((len(prompt), tokens))
        yield Step(tokens)

    assert racer.race({"a": contender}, torch.device(device))["a"].progress == 96
    assert asked == [warm_up, (30, 96)]


def test_a_line_of_progress_has_the_time_left():
    assert progress_line("step", 3, 10, seconds=30) == "step 3 of 10, 01:10 left"
