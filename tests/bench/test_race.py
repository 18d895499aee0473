"""`sb.race`, as a reader with a drafter or a rule of their own would use it."""

import json
from dataclasses import asdict

import pytest
import torch

import specbook as sb
from specbook.prompts.entry import Entry
from specbook.prompts.tasks import task_prompts
from support import Proposing, byte_tokenizer, reciting

TARGET = sb.TableModel.random(4, 0)
DRAFTER = sb.ModelDrafter(sb.TableModel.random(4, 1), 2)
PROMPTS = [[0], [1], [2]]


def talker():
    return sb.TableModel([0.9] + [0.1 / 255] * 255, tokenizer=byte_tokenizer(), context_length=4096)


def keep_everything(draft, target_probs, chance):
    return sb.Verdict(list(range(len(draft))), int(target_probs[-1].argmax()))


def test_the_runs_are_flat_records_of_what_generate_does():
    settings = {"max_new_tokens": 20, "temperature": 0.8, "top_k": 3, "eos_token_id": 3}
    report = sb.race(TARGET, PROMPTS, {"mine": DRAFTER}, seed=5, **settings)
    assert [run.method for run in report.runs] == ["plain", "mine"] * 3
    for number, run in enumerate(report.select("mine")):
        result = sb.generate(TARGET, PROMPTS[number], DRAFTER, seed=5 + number, **settings)
        assert (run.tokens, run.accepted) == (len(result.tokens), result.accepted)
        assert all(isinstance(cell, str | int | float | None) for cell in asdict(run).values())


def test_its_file_opens_again(tmp_path):
    report = sb.race(TARGET, PROMPTS, {"mine": DRAFTER}, max_new_tokens=6)
    (tmp_path / "race.json").write_text(report.to_json(include_private=True))
    assert sb.Report.read(tmp_path / "race.json") == report
    assert "3 of 3" in repr(report)


def test_a_lossy_rule_races_the_usual_one_and_is_no_fault():
    wrong = Proposing(lambda row: sb.Draft.chain([9, 9]))
    drafters = {"usual": wrong, "lossy": (wrong, keep_everything)}
    report = sb.race(reciting([1, 2, 3], 10), [[0]], drafters, max_new_tokens=7)
    assert [run.verdict for run in report.runs] == [None, None, "own rule"]
    assert [run.accepted for run in report.runs] == [0, 0, 4]
    assert report.divergences == []
    assert "under its own rule" in report.as_text()
    assert "fault" not in report.as_text() + report.to_json()


def test_plain_decoding_does_not_use_the_rule():
    def always_nine(draft, target_probs, chance):
        return sb.Verdict([], 9)

    drafters = {"mine": sb.NGramDrafter()}
    report = sb.race(reciting([1, 2], 10), [[0]], drafters, max_new_tokens=3, rule=always_nine)
    assert [run.differs_at for run in report.runs] == [None, 0]


@pytest.mark.parametrize(("seed", "is_repeatable"), [(None, False), (0, True)])
def test_only_the_callers_seed_switches_off_the_clocks(seed, is_repeatable):
    seen = set()
    drafter = Proposing(lambda row: seen.add(row.call.is_repeatable) or sb.Draft())
    sb.race(TARGET, PROMPTS, {"mine": drafter}, max_new_tokens=4, seed=seed)
    assert seen == {is_repeatable}


def test_a_prompt_that_comes_twice_is_not_remembered_in_between():
    target = reciting(list(range(2, 30)), 40)
    report = sb.race(target, [[0], [0], [1]], {"suffix": sb.SuffixDrafter()}, max_new_tokens=20)
    assert [run.accepted > 0 for run in report.select("suffix")] == [False, False, True]


def test_methods_that_share_a_memory_do_not_tell_each_other_the_answer():
    target = reciting(list(range(2, 30)), 40)
    suffix = sb.SuffixDrafter()
    drafters = {"alone": suffix, "first": sb.FallbackDrafter(suffix, sb.NGramDrafter())}
    report = sb.race(target, [[0], [1]], drafters, max_new_tokens=20)
    for method in drafters:
        assert [run.accepted > 0 for run in report.select(method)] == [False, True]


def test_each_run_has_its_own_processor():
    class Counting:
        calls = 0

        def __call__(self, input_ids, scores):
            self.calls += 1
            forced = torch.full_like(scores, -torch.inf)
            forced[0, min(self.calls, 3)] = 0
            return forced

    processor = Counting()
    settings = {"logits_processor": processor, "eos_token_id": 3}
    report = sb.race(TARGET, PROMPTS, {"mine": DRAFTER}, **settings)
    assert {(run.tokens, run.verdict) for run in report.runs} == {(3, None)}
    assert processor.calls == 0


def test_only_the_books_own_prompts_are_saved_unless_asked(tmp_path):
    published = task_prompts("report")[0].text
    records = [{"ask": "a secret", "category": "code"}, {"ask": published, "category": "qa"}]
    file = tmp_path / "prompts.json"
    file.write_text(json.dumps(records))
    settings = {"column": "ask", "max_new_tokens": 3, "stop": "secret word"}
    report = sb.race(talker(), file, {"mine": sb.NGramDrafter()}, **settings)
    assert "secret" not in report.to_json() + report.as_text()
    saved = json.loads(report.to_json())["runs"][::2]
    assert [(run["task"], run["prompt"]) for run in saved] == [
        ("code", "prompt 1"),
        ("qa", published),
    ]
    assert "a secret" in report.to_json(include_private=True)


def test_names_and_categories_stay_text():
    prompts = [Entry([0], category="1.10"), Entry([1], category="1e3")]
    report = sb.race(TARGET, prompts, {"<b>a|\nb\x1b[2J": DRAFTER}, max_new_tokens=3)
    text = report.as_text()
    assert "| 1.10 " in text
    assert "| 1e3 " in text
    assert "| <b>a\\| b\\x1b[2J " in text
    assert "<b>" not in report._repr_html_()


def test_answers_that_end_at_once_still_give_a_report():
    report = sb.race(TARGET, PROMPTS, {"mine": DRAFTER}, max_new_tokens=1)
    assert "later token" not in report.as_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"target": "gpt2"}, "target must be a model"),
        ({"prompts": []}, "prompts is empty"),
        ({"prompts": [[0], [99]]}, r"prompts\[1\]"),
        ({"drafters": DRAFTER}, "must be a dict"),
        ({"drafters": {}}, "at least one"),
        ({"drafters": {"plain": DRAFTER}}, "choose another"),
        ({"drafters": {1: DRAFTER}}, "names"),
        ({"drafters": {"mine": sb.NGramDrafter}}, "mine"),
        ({"drafters": {"mine": (DRAFTER, "greedy")}}, "mine.*rule must be"),
        ({"max_new_tokens": 0}, "max_new_tokens"),
        ({"repeats": 0}, "repeats"),
        ({"seed": -1}, "seed"),
        ({"top_p": 2}, "top_p"),
        ({"temprature": 1}, "no setting 'temprature'"),
        ({"cache": sb.PrefixCache()}, "cache"),
        ({"stop": "."}, "no tokenizer"),
        ({"progress": True}, "progress"),
    ],
)
def test_a_bad_argument_is_named_before_any_pass(arguments, cause, monkeypatch):
    monkeypatch.setattr(sb.TableModel, "compute", lambda *_: pytest.fail("a pass was run"))
    usual = {"target": TARGET, "prompts": PROMPTS, "drafters": {"mine": DRAFTER}}
    with pytest.raises(ValueError, match=cause):
        sb.race(**usual | arguments)
