import itertools
import json
from dataclasses import replace

import pytest
import torch

import specbook as sb
from specbook.advisor import trials
from specbook.advisor.advice import Confirmation, Prediction
from specbook.advisor.forecast import Candidate, last_gainful_load, predicted_speedup
from specbook.advisor.simulation import (
    KnownGuesses,
    SimulatedRound,
    Transcript,
    simulate,
    top_tokens_of,
)
from specbook.advisor.trials import pass_curves, plain_answers
from specbook.cli import main, pair
from specbook.drafters.cascade import CascadeDrafter
from specbook.heads.file import save_head
from specbook.timing import interleave
from specbook.timing.intervals import Estimate
from specbook.verify.divergence import Divergence
from support import HEAD_DRAFTERS, byte_tokenizer, random_head, saved, tiny_module

PROMPTS = ["abab abab", "Hello", "xyz"]


@pytest.fixture(scope="module")
def models(tiny_pair):
    return [sb.load(folder, device="cpu") for folder in tiny_pair]


@pytest.fixture(scope="module")
def advice(models):
    return sb.advise(models[0], PROMPTS, models[1], max_new_tokens=12)


@pytest.mark.parametrize("method", ["model", "ngram", "cascade", *HEAD_DRAFTERS])
@pytest.mark.parametrize("ends_early", [False, True])
def test_a_simulation_has_the_rounds_of_the_real_run(method, ends_early, models):
    target, draft = models
    prompt = sb.encode(target, PROMPTS[0])
    if ends_early:
        target = replace(target, eos_token_ids=(sb.generate(target, prompt).tokens[30],))
    (answer,) = plain_answers(target, [prompt], 40, with_states=True)
    drafter = stand_in = {
        "model": sb.ModelDrafter(draft, 3),
        "ngram": sb.NGramDrafter(3),
        "cascade": CascadeDrafter(draft),
    }.get(method) or HEAD_DRAFTERS[method](random_head(method, target), width=[60, 2])
    if method == "model":
        stand_in = KnownGuesses(answer, top_tokens_of(draft, answer), 3)
    real = sb.generate(target, prompt, drafter, max_new_tokens=40).rounds[1:]
    counts = [(record.drafted, record.examined, record.accepted) for record in real]
    assert [each[:3] for each in simulate(target, stand_in, answer, 40)] == counts
    assert sum(examined for _, examined, _ in counts) > 0


def test_predictions_worked_by_hand():
    """Nine tokens after a prompt pass of 1 s, in three rounds of three guesses and 0.3 s."""
    answers = [Transcript([0], [0] * 10, 1.0, torch.empty(0))]
    curve = {1: 1.0, 8: 1.0, 16: 2.0}
    rounds = [[SimulatedRound(3, 3, 2, 0.3)] * 3]
    candidate = Candidate("model", 3, sb.NGramDrafter(), rounds, shared_cost=curve)
    assert predicted_speedup(candidate, answers, curve, [0]).value == pytest.approx(10 / 4.9)
    # With 4 users a round takes 2.3 s for 3 tokens each, and with 6 it takes 3.3 s.
    assert last_gainful_load([candidate], answers, curve) == 4
    assert last_gainful_load([candidate], answers, {1: 1.0, 2: 2.0}) is None


def test_it_predicts_every_method_and_confirms_the_best(models, monkeypatch):
    raced = []

    def a_second_each(work, device):
        raced.append(turns := work())
        return turns, 1.0

    monkeypatch.setattr(interleave, "timed", a_second_each)
    monkeypatch.setattr(trials, "timed", lambda work, device: (None, 1.0))
    advice = sb.advise(models[0], PROMPTS[:2], models[1], max_new_tokens=12)
    assert {each.method for each in advice.predictions} >= {"model", "ngram"}
    best = max(advice.predictions, key=lambda each: each.speedup.value)
    assert (advice.confirmation.method, advice.confirmation.k) == (best.method, best.k)
    assert advice.confirmation.divergences == []
    # With every pass at a second, the race's speed-up is its tokens a round.
    assert advice.confirmation.measured == pytest.approx(best.tokens_per_round)
    assert any(turn.record.drafted for turns in raced if turns for turn in turns)
    assert all(low <= value <= high for value, low, high in (e.speedup for e in advice.predictions))


def with_outcome(advice, predicted, measured, method="model", divergences=()):
    predictions = [
        Prediction(method, 3, 0.8, 2.0, Estimate(*[predicted] * 3)),
        Prediction("ngram", 2, 0.8, 2.0, Estimate(*[predicted - 0.1] * 3)),
    ]
    confirmation = Confirmation(method, 3, 2, predicted, measured, list(divergences))
    return replace(advice, predictions=predictions, confirmation=confirmation)


@pytest.mark.parametrize(
    "outcome", [(1.5, 0.9), (1.5, 1.04), (0.9, 1.2), (2, 2, "model", [Divergence(0, 5, "fault")])]
)
def test_it_says_to_leave_it_off(outcome, advice):
    advice = with_outcome(advice, *outcome)
    assert advice.recommended == ("none", 0, 1.0)
    assert advice.as_text().startswith("Leave it off.")


@pytest.mark.parametrize(("predicted", "warns"), [(1.6, True), (1.8, False), (2.4, True)])
def test_it_warns_when_the_race_is_far_from_its_prediction(predicted, warns, advice):
    assert ("far apart" in with_outcome(advice, predicted, 2.0).as_text()) == warns


def test_the_costs_of_passes_keep_their_ratios_on_a_machine_that_drifts(monkeypatch):
    clock = itertools.count()

    def drifting(work, device):
        (size,) = work.args
        return None, (1 + 0.1 * (size - 1)) * 1.02 ** next(clock)

    monkeypatch.setattr(trials, "timed", drifting)
    target = sb.TableModel([0.5, 0.5])
    curve = pass_curves({"target": target}, plain_answers(target, [[0]], 4, False))["target"]
    wanted = {size: 1 + 0.1 * (size - 1) for size in curve}
    assert {size: curve[size] / curve[1] for size in curve} == pytest.approx(wanted, rel=0.03)


@pytest.mark.parametrize(("tokens", "seconds", "turns"), [(4, 60, 3), (640, 60, 20), (640, -1, 3)])
def test_a_full_sample_times_each_pass_many_times(tokens, seconds, turns, monkeypatch):
    sizes = []
    monkeypatch.setattr(trials, "timed", lambda work, _: (sizes.extend(work.args), 1.0))
    monkeypatch.setattr(trials, "TIMING_SECONDS", seconds)
    answer = Transcript([0], [0] * tokens, 1.0, torch.empty(0))
    pass_curves({"target": sb.TableModel([0.5, 0.5])}, [answer])
    assert sizes.count(6) == turns


def test_no_prompt_is_charged_for_allocating_the_cache(models, monkeypatch):
    allocated, real = [], trials.interleave

    def watched(jobs):
        allocated.append(len(jobs["plain"].call.cache.keys))
        lanes = real(jobs)
        allocated.append(len(jobs["plain"].call.cache.keys))
        return lanes

    monkeypatch.setattr(trials, "interleave", watched)
    answers = plain_answers(models[0], [[1, 2], [3]], 5, with_states=False)
    assert allocated[0] == allocated[1] > 0
    solo = [sb.generate(models[0], each.prompt, max_new_tokens=5).tokens for each in answers]
    assert [each.tokens for each in answers] == solo


def test_the_report_shows_the_figure_that_fell_short(advice):
    raced_well = with_outcome(advice, 1.2, 1.2).confirmation
    advice = replace(with_outcome(advice, 0.97, 1.2), confirmation=raced_well)
    assert advice.recommended.method == "none"
    assert "The best prediction was 0.97×" in advice.as_text()


def test_a_gain_is_recommended_with_the_engines_settings(advice):
    advice = with_outcome(advice, 1.5, 1.4)
    assert json.loads(advice.to_json())["recommended"] == {
        "method": "model",
        "k": 3,
        "speedup": 1.4,
    }
    assert '"num_speculative_tokens": 3' in advice.as_text()
    assert '"method": "ngram"' in with_outcome(advice, 1.5, 1.4, "auto").as_text()


def test_a_models_name_stays_text(advice):
    advice = replace(with_outcome(advice, 1.5, 1.4), target="<script>\x1b[2J")
    assert "<script>" not in advice._repr_html_()
    assert "\x1b" not in advice.as_text()


def test_the_command_counts_the_prompts_and_considers_a_head(models, tiny_pair, tmp_path, capsys):
    file, head = tmp_path / "PROMPTS.TXT", tmp_path / "head.safetensors"
    file.write_text("\n\n".join(PROMPTS), encoding="utf-8-sig", newline="\r\n")
    save_head(random_head("block", models[0]), head)
    flags = ["--target", str(tiny_pair[0]), "--head", str(head), "--prompts", str(file)]
    assert main(["advise", *flags, "--sample", "2", "--max-new-tokens", "6", "--json"]) == 0
    printed = capsys.readouterr()
    report = json.loads(printed.out)
    assert (report["prompts"], report["prompts_measured"]) == (3, 2)
    assert [each["k"] for each in report["predictions"] if each["method"] == "block"] == [1, 2, 3]
    assert (report["target"], report["head"]) == (str(tiny_pair[0]), str(head))
    assert "Confirming" in printed.err


def test_answers_that_end_at_once_leave_nothing_to_speed_up():
    target = sb.TableModel([1.0, 0.0], eos_token_ids=[0])
    assert sb.advise(target, [[1], [0]]).recommended.method == "none"


def test_a_pair_with_different_tokenizers_is_refused(models, tmp_path):
    saved(tiny_module(vocab_size=256), tmp_path)
    byte_tokenizer(reverse=True).save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="different tokenizers"):
        sb.advise(models[0], PROMPTS, sb.load(tmp_path, device="cpu"))


@pytest.mark.parametrize("command", ["advise", "bench"])
def test_a_bad_file_is_refused_before_any_model_loads(command, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(pair, "load", lambda *_, **__: pytest.fail("a model was loaded"))
    (tmp_path / "prompts.csv").write_text("id,ask\n1,Hello\n")
    assert main([command, "--prompts", str(tmp_path / "prompts.csv")]) == 2
    assert "--column" in capsys.readouterr().err
    (file := tmp_path / "prompts.json").write_text('["Hello"]')
    assert main([command, "--prompts", str(file), "--json", str(file)]) == 2
    assert file.read_text() == '["Hello"]'
