import pytest

import specbook as sb
from specbook.timing import clock
from specbook.timing.timeline import timed_generate
from support import Proposing


def test_a_rounds_parts_add_up_to_its_time(monkeypatch):
    now = [0.0]

    def spending(seconds, work):
        def slowed(*arguments):
            now[0] += seconds
            return work(*arguments)

        return slowed

    target, drafter = sb.TableModel([0.9, 0.1]), sb.NGramDrafter(2)
    monkeypatch.setattr(clock.time, "perf_counter", lambda: now[0])
    drafter.propose = spending(1, drafter.propose)
    target.compute = spending(10, target.compute)
    drafter.observe = drafter.observe_end = spending(1000, drafter.observe)
    rule = spending(100, sb.accept_greedy)
    run = timed_generate(target, [0], drafter, max_new_tokens=7, rule=rule)
    assert run.round_seconds == [110, 1111, 1111]
    assert run.phase_seconds == {"draft": 2, "verify": 20, "accept": 200, "host": 2000}
    assert run.first_token_seconds == 110


def test_a_timed_drafters_fault_is_still_laid_at_its_door():
    with pytest.raises(ValueError, match="Proposing's draft"):
        timed_generate(sb.TableModel([1.0]), [0], Proposing(lambda row: [0]))
