"""The settings handed to other engines. Those for transformers are run here."""

import ast
import json
import shlex
import sys
from pathlib import Path

import pytest
import torch
import transformers

from specbook.advisor.handoff import METHODS, engine_settings
from support import byte_tokenizer, greedy

AWKWARD = ['my models/it\'s "new"', "a;b $HOME `c` & d", "C:\\new\\modèle", "two\nlines"]


def written(engine, method, k=3, target="big", draft="small", **options):
    everything = engine_settings(method, k, target, draft, **options)
    return next(entry for entry in everything if entry.engine.startswith(engine))


def words(engine, *arguments, **options):
    return shlex.split(written(engine, *arguments, **options).settings.replace(" \\\n", " "))


def after(flag, command):
    return command[command.index(flag) + 1]


def vllm_config(*arguments, **options):
    return json.loads(after("--speculative-config", words("vLLM", *arguments, **options)))


@pytest.fixture(scope="module")
def pair(tiny_pair, tmp_path_factory):
    """The tiny pair under awkward names, in float32 so that no near-tie changes a token."""
    names = ["it's big", "a draft" if sys.platform == "win32" else 'a "draft"']
    folders = [str(tmp_path_factory.mktemp("pair") / name) for name in names]
    for source, folder in zip(tiny_pair, folders, strict=True):
        module = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
        module.save_pretrained(folder)
        byte_tokenizer().save_pretrained(folder)
    return folders


def run(code):
    """The variables that `code` leaves, and the guesses in each of its target's passes."""
    variables, widths = {}, []

    def record(module, arguments, output):
        if module is variables.get("target"):
            widths.append(output.logits.shape[1] - 1)

    with torch.nn.modules.module.register_module_forward_hook(record):
        exec(code, variables)
    return variables, widths


@pytest.mark.parametrize("method", ["model", "ngram"])
@pytest.mark.parametrize("k", [2, 5])
def test_the_transformers_code_writes_the_greedy_tokens_from_drafts_of_k(method, k, pair):
    variables, guesses = run(written("transformers", method, k, *pair).settings)
    prompt = variables["inputs"]["input_ids"][0].tolist()
    wanted = greedy(variables["target"].cpu(), prompt, 64)
    assert variables["output"][0].tolist() == prompt + wanted
    assert max(guesses) == k
    if method == "model":
        # Only the last k tokens leave no room for a whole draft.
        assert set(guesses[:-k]) == {k}
        assert len(guesses) < 64


@pytest.mark.parametrize("name", AWKWARD)
def test_a_name_stays_text_in_python_json_and_the_shell(name):
    names = {"target": name, "draft": f"{name}2"}
    code = ast.parse(written("transformers", "model", **names).settings)
    constants = {node.value for node in ast.walk(code) if isinstance(node, ast.Constant)}
    assert set(names.values()) <= constants
    assert after("serve", words("vLLM", "model", **names)) == name
    assert vllm_config("model", **names)["model"] == names["draft"]
    sglang = words("SGLang", "model", **names)
    assert after("--model-path", sglang) == name
    assert after("--speculative-draft-model-path", sglang) == names["draft"]


@pytest.mark.parametrize(("name", "meant"), [("-big", "./-big"), ("~/big", Path.home() / "big")])
def test_a_folder_keeps_its_meaning_inside_quotes(name, meant):
    assert after("serve", words("vLLM", "ngram", target=name)) == str(meant)


@pytest.mark.parametrize("method", ["model", "ngram", "eagle3", "mtp", "block"])
def test_each_server_is_given_the_depth_in_its_own_terms(method):
    assert vllm_config(method, 5)["num_speculative_tokens"] == 5
    sglang = words("SGLang", method, 5)
    assert after("--speculative-num-draft-tokens", sglang) == "6"
    if method in ("model", "eagle3", "mtp"):
        assert after("--speculative-num-steps", sglang) == "5"
        assert after("--speculative-eagle-topk", sglang) == "1"
        assert after("--spec-draft-n-max", words("llama.cpp", method, 5)) == "5"


@pytest.mark.parametrize("k", [1, 2, 8])
def test_llama_cpp_never_matches_more_tokens_than_it_drafts(k):
    command = words("llama.cpp", "ngram", k)
    match, depth = (int(after(f"--spec-ngram-simple-size-{size}", command)) for size in "nm")
    assert 1 <= match <= depth == k


@pytest.mark.parametrize(
    ("engine", "flag", "methods"),
    [
        ("vLLM", '"draft_sample_method": "probabilistic"', {"model", "eagle3", "mtp", "block"}),
        ("SGLang", "--speculative-use-rejection-sampling", {"eagle3", "mtp"}),
        ("llama.cpp", "--spec-draft-sampling probabilistic", {"model", "mtp"}),
    ],
)
def test_drafts_are_sampled_only_where_the_engine_can(engine, flag, methods):
    assert {m for m in METHODS if flag in written(engine, m, temperature=0.7).settings} == methods
    assert not any(flag in written(engine, method).settings for method in METHODS)


def test_the_transformers_code_samples_from_the_whole_distribution(pair):
    code = written("transformers", "model", 3, *pair, temperature=2.0).settings
    assert "temperature=2.0, top_k=0" in code
    assert not torch.equal(run(code)[0]["output"], run(code)[0]["output"])


def test_an_eagle3_head_is_exported_and_then_served():
    command = words("vLLM", "eagle3", head="my head.safetensors")
    assert command[:5] == ["specbook", "export-head", "my head.safetensors", "--target", "big"]
    assert vllm_config("eagle3")["model"] == after("--out", command)


def test_the_last_load_becomes_a_schedule_or_a_warning():
    key = "num_speculative_tokens_per_batch_size"
    assert vllm_config("model", 3, last_load=8)[key] == [[1, 8, 3], [9, 9, 0]]
    assert key not in vllm_config("model")
    for engine in ("SGLang", "llama.cpp"):
        assert "8 users" in written(engine, "model", last_load=8).note


@pytest.mark.parametrize("method", METHODS)
def test_the_notes_admit_what_was_not_run_and_what_does_not_load(method):
    everything = engine_settings(method, 3, "big", "small")
    engines = [entry.engine.split()[0] for entry in everything]
    assert engines == ["transformers", "vLLM", "SGLang", "llama.cpp"]
    for engine, settings, note in everything:
        was_run = engine.startswith(("transformers", "llama")) and method in (
            "model",
            "ngram",
            "eagle3",
        )
        assert ("has not run" in note) != was_run or not settings
        assert ("do not load" in note) == (method in ("mtp", "block", "medusa"))
        assert "small" not in settings or method == "model"
    assert any(entry.settings for entry in everything) == (method not in ("none", "medusa"))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"method": "eagle"}, "method must be one of"),
        ({"k": 0}, "k must be"),
        ({"target": ""}, "target must be"),
        ({"draft": None}, "draft must be"),
        ({"last_load": 0}, "last_load must be"),
    ],
)
def test_a_bad_argument_is_named(changes, cause):
    with pytest.raises(ValueError, match=cause):
        engine_settings(**({"method": "model", "k": 3, "target": "a", "draft": "b"} | changes))


def test_llama_cpp_gets_the_users_own_gguf_files(tmp_path):
    blob = tmp_path / "sha256-0123"
    blob.write_bytes(b"GGUF")
    files = {"target": str(blob), "draft": "owner/repository/small.gguf"}
    command = words("llama.cpp", "model", **files)
    assert after("--model", command) == str(blob)
    assert after("--spec-draft-model", command) == "small.gguf"
    assert written("llama.cpp", "model", **files).note == f"First download {files['draft']}."
    assert written("vLLM", "model", **files).settings == ""
