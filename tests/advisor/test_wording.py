"""What a piece of advice prints works when pasted, and what it saves names no folder."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import pytest

import specbook as sb
from specbook.advisor.findings import Confirmation, Prediction
from specbook.advisor.handoff import METHODS
from specbook.cli.drafters import Choice
from specbook.heads.file import shipped_paths
from specbook.timing.intervals import Estimate

STORED = sb.Advice.read(Path(__file__).with_name("version_1") / "advice.json")


def advice_for(speedups, **changes):
    """Advice in which the first of `speedups` won its race."""
    predictions = [
        Prediction(method, 3, 0.8, 2.0, Estimate(speedup, speedup, speedup))
        for method, speedup in speedups.items()
    ]
    race = Confirmation(predictions[0].method, 3, 2, 2.0, 2.0, [], "on", (1.9, 2.1))
    return replace(STORED, predictions=predictions, confirmation=race, **changes)


def drafter_flag(advice):
    (line,) = [line for line in advice.as_text().splitlines() if "use --drafter" in line]
    (value,) = shlex.split(line.partition("use --drafter")[2])
    return value


@pytest.mark.parametrize("method", ["auto", *METHODS[1:]])
def test_the_drafter_flag_parses_as_it_is_printed(method, tmp_path):
    head = tmp_path / "it's my head=1:2.safetensors"
    has_head = bool(shipped_paths(method))
    if has_head:
        head.write_bytes(shipped_paths(method)[0].read_bytes())
    choice = Choice.parse(drafter_flag(advice_for({method: 2.0}, head=str(head))))
    ((_, settings),) = choice.parts
    assert settings.get("k") == (None if method == "auto" else 3)
    assert settings.get("path") == (str(head) if has_head else None)


@pytest.mark.parametrize("head", ["a,b.safetensors", "c++/b.safetensors"])
def test_a_path_that_the_flag_cannot_take_is_not_offered(head):
    advice = advice_for({"mtp": 2.0}, head=head)
    assert drafter_flag(advice) == "mtp:k=3,path=NEW_PATH"
    assert "Copy the head to NEW_PATH" in advice.as_text()


@pytest.mark.parametrize(
    ("gap", "accepting"),
    [
        (0, ["transformers", "vLLM", "SGLang", "llama.cpp"]),
        (1, ["llama.cpp"]),
        (-128, ["llama.cpp"]),
        (129, []),
    ],
)
def test_only_an_engine_that_takes_the_vocabularies_gets_the_draft_model(gap, accepting):
    advice = advice_for({"model": 2.0}, vocab_sizes={"target": 1000, "draft": 1000 + gap})
    assert [each.engine.split()[0] for each in advice.engines if each.settings] == accepting
    for each in advice.engines:
        assert ("refuses this draft model" in each.note) == (not each.settings)


def test_an_engine_that_refuses_the_draft_model_gets_the_best_method_that_it_runs():
    speedups = {"model": 2.0, "mtp": 1.8, "ngram": 1.2, "eagle3": 1.5}
    advice = advice_for(speedups, vocab_sizes={"target": 1000, "draft": 990})
    transformers, vllm, sglang, llama_cpp = advice.engines
    assert "prompt_lookup_num_tokens=3" in transformers.settings
    assert "ngram with k = 3, which was predicted at 1.20×" in transformers.note
    assert '"method": "eagle3"' in vllm.settings
    assert "EAGLE3" in sglang.settings
    assert "draft-simple" in llama_cpp.settings


@pytest.mark.parametrize("method", ["model", "eagle3"])
def test_only_the_printed_settings_keep_the_folders(method, tmp_path):
    paths = {name: f"/home/secret/{name}" for name in ("target", "draft", "head")}
    advice = advice_for({method: 2.0}, vocab_sizes={"target": 9, "draft": 9}, **paths)
    assert "vllm serve /home/secret/target" in advice.as_text()
    assert "Measured: target on" in advice.as_text()
    assert "secret" not in advice.to_json()
    assert json.loads(advice.to_json())["head"] == "head"
    file = tmp_path / "advice.json"
    file.write_text(advice.to_json(include_private=True))
    assert sb.Advice.read(file) == advice
