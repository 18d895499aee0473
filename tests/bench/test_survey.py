import pytest

import specbook as sb
from specbook.bench.survey import measure_overlap, measure_trace, measure_trial
from specbook.bench.survey_record import DEPTHS, TEMPERATURES, recorded_survey
from specbook.prompts.tasks import TaskPrompt, task_prompts
from specbook.timing import clock
from specbook.timing.overhead import count_operations
from support import byte_tokenizer

PROMPT = TaskPrompt("chat", "Hello")


@pytest.fixture(scope="module")
def pair(tiny_pair):
    return [sb.load(folder, device="cpu") for folder in tiny_pair]


def rounds_implied_by(matches, k):
    place = rounds = 1
    while place < len(matches):
        place += [*matches[place : place + k], False].index(False) + 1
        rounds += 1
    return rounds


@pytest.mark.parametrize("k", [1, 3, 8])
def test_a_trace_predicts_the_rounds_of_any_depth(pair, k):
    trace = measure_trace(*pair, PROMPT, 60)
    result = sb.generate(pair[0], PROMPT.text, sb.ModelDrafter(pair[1], k), max_new_tokens=60)
    assert 0 < sum(trace.matches) < 60
    assert rounds_implied_by(trace.matches, k) == len(result.rounds)


def test_the_overlap_is_the_sum_of_the_smaller_probabilities():
    p, q = ([*probs, *[0] * 253] for probs in ([0.5, 0.3, 0.2], [0.2, 0.3, 0.5]))
    target = sb.TableModel(p, tokenizer=byte_tokenizer())
    assert set(measure_overlap(target, sb.TableModel(q), PROMPT, 1.0, 12).values) == {0.7}


def test_a_trial_times_every_depth_and_every_size_of_pass(monkeypatch):
    """On a made-up machine, where a token costs the target 10 seconds and the draft model 1."""
    now = [0.0]

    def costing(seconds):
        model = sb.TableModel([0.99] + [0.01 / 255] * 255, tokenizer=byte_tokenizer())

        def compute(tokens, *rest):
            now[0] += seconds * tokens.numel()
            return sb.TableModel.compute(model, tokens, *rest)

        model.compute = compute
        return model

    monkeypatch.setattr(clock.time, "perf_counter", lambda: now[0])
    trial = measure_trial(costing(10), costing(1), PROMPT, [2, None], 7)
    # The target reads the prompt's 5 tokens and 6 more. The draft model reads one fewer.
    assert trial.seconds == {"0": 110, "2": 120, "None": 120}
    assert trial.tokens_per_round == {"0": 1, "2": 7 / 3, "None": 7 / 2}
    assert (trial.target_pass, trial.draft_pass) == ([10, 20, 30, 40, 50, 60], 1)
    assert (trial.target_prompt, trial.draft_prompt) == (50, 5)


def test_the_recorded_survey_covers_its_prompts_and_agrees_with_itself():
    survey = recorded_survey()
    assert [trace.task for trace in survey.traces] == [p.task for p in task_prompts("survey")]
    assert {overlap.temperature for overlap in survey.overlaps} == set(TEMPERATURES)
    assert survey.origin["command"] in repr(survey)
    for trial in survey.trials:
        for k in filter(None, DEPTHS):
            implied = len(trial.trace.tokens) / rounds_implied_by(trial.trace.matches, k)
            assert trial.tokens_per_round[str(k)] == pytest.approx(implied)


def test_operations_are_counted(pair):
    x = pair[0].forward([1]).logits
    assert count_operations(lambda: (x + 1).view(-1).sum()) == 2
