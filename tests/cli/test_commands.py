import json
import re
from dataclasses import replace

import pytest

import specbook as sb
from specbook.api.view import printable
from specbook.cli import main, pair
from support import byte_tokenizer, saved, tiny_module


@pytest.fixture
def models(tiny_pair):
    target, draft = map(str, tiny_pair)
    return ["--target", target, "--draft", draft, "--device", "cpu", "--max-new-tokens", "12"]


@pytest.mark.parametrize("drafter", ["model", "none"])
def test_generate_prints_the_text_and_its_figures(models, tiny_pair, drafter, capsys):
    assert main(["generate", "Hello", "--drafter", drafter, *models]) == 0
    printed = capsys.readouterr()
    expected = sb.generate(sb.load(tiny_pair[0], device="cpu"), "Hello", max_new_tokens=12)
    assert printed.out == printable(expected.text) + "\n"
    assert re.search(r"12 tokens, .* tokens/s", printed.err)
    assert ("acceptance rate" in printed.err) == (drafter == "model")


def test_generate_colours_each_role(models, capsys):
    main(["generate", "Hello", "--color", "always", "-k", "3", *models, "--max-new-tokens", "60"])
    assert set(re.findall(r"\x1b\[([\d;]+)m", capsys.readouterr().out)) == {
        "0",
        "32",
        "9;31",
        "4;94",
    }


def test_generate_passes_on_its_sampling_options(models, tiny_pair, capsys):
    flags = "--temperature 1.5 --top-k 20 --top-p 0.9 --repetition-penalty 1.2 --seed 4"
    main(["generate", "Hello", "--drafter", "none", *flags.split(), *models])
    options = {"temperature": 1.5, "top_k": 20, "top_p": 0.9, "repetition_penalty": 1.2, "seed": 4}
    expected = sb.generate(
        sb.load(tiny_pair[0], device="cpu"), "Hello", max_new_tokens=12, **options
    )
    assert capsys.readouterr().out == printable(expected.text) + "\n"


def test_bench_compares_three_methods_and_saves_what_it_shows(models, tmp_path, capsys):
    file = tmp_path / "report.json"
    assert main(["bench", "--per-task", "1", "--json", str(file), *models]) == 0
    shown, report = capsys.readouterr().out, json.loads(file.read_text())
    assert list(report["summary"]) == ["plain", "model", "transformers"]
    assert report["summary"]["model"]["identical"] == report["summary"]["model"]["runs"] == 7
    assert report["summary"]["model"]["tokens_per_round"] > 1
    trials = report["settings"]["peer_trials"]
    assert set(trials) == {"float32", "bfloat16"}
    assert report["settings"]["peer_dtype"] == max(trials, key=trials.get)
    assert report["hardware"]["threads"] >= 1
    assert {"torch", "transformers"} <= set(report["versions"])
    assert "comes from speculation" in shown

    assert main(["bench", "--show", str(file)]) == 0
    assert capsys.readouterr().out == shown


@pytest.mark.parametrize("drafter", ["model", "none"])
def test_bench_races_the_chapters_engine(drafter, models, capsys):
    flags = ["--scratch", "--drafter", drafter, "--per-task", "1", "--no-peer"]
    assert main(["bench", *flags, *models]) == 0
    assert re.search(r"\| the chapters' engine .* 7 of 7", capsys.readouterr().out)


def test_bench_prints_nothing_but_json_when_no_file_is_named(models, capsys):
    main(["bench", "--per-task", "1", "--repeats", "2", "--no-peer", *models, "--json"])
    assert len(json.loads(capsys.readouterr().out)["runs"]) == 7 * 2 * 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["generate", " "], "prompt is empty"),
        (["generate", "hi", "--temperature", "-1"], "temperature"),
        (["generate", "hi", "--top-p", "2"], "top_p"),
        (["generate", "hi", "-k", "-1"], "--k"),
        (["generate", "hi", "--seed", "-1"], "--seed"),
        (["generate", "hi", "--stop", ""], "--stop"),
        (["bench", "--max-new-tokens", "0"], "--max-new-tokens"),
        (["bench", "--per-task", "0"], "per_task"),
        (["bench", "--repeats", "0"], "--repeats"),
        (["generate", "hi", "--drafter", "none", "-k", "-1"], "--k"),
        (["generate", "hi", "--drafter", "auto", "-k", "2"], "its own depth"),
        (["bench", "--column", "ask"], "--prompts"),
        (["bench", "--users", "0"], "--users"),
        (["bench", "--users", "-k", "3"], "takes no --k"),
        (["bench", "--random-weights", "--target", "x"], "takes no --target"),
        (["bench", "--scratch", "--temperature", "1"], "--scratch races greedy"),
        (["bench", "--scratch", "--users"], "takes no --scratch"),
        (["bench", "--scratch", "--random-weights"], "takes no --scratch"),
        (["bench", "--temperature", "-1"], "--temperature"),
        (["bench", "--top-k", "0"], "top_k"),
        (["bench", "--users", "--top-p", "0.9"], "takes no --top-p"),
        (["bench", "--scratch", "--repetition-penalty", "1.2"], "--scratch races greedy"),
        (["advise", "--prompts", "absent", "--min-p", "2"], "min_p"),
        (["bench", "--json", "no/such/folder/report.json"], "cannot write"),
        (["bench", "--show", "no-such-report.json"], "no-such-report.json"),
    ],
)
def test_a_mistake_is_named_before_any_model_loads(arguments, cause, monkeypatch, capsys):
    monkeypatch.setattr(pair, "load", lambda *_, **__: pytest.fail("a model was loaded"))
    assert main(arguments) == 2
    assert cause in capsys.readouterr().err


def test_bench_leaves_out_the_peer_when_the_vocabularies_differ(models, tmp_path, capsys):
    saved(tiny_module(vocab_size=260, max_position_embeddings=1024), tmp_path)
    assert main(["bench", "--per-task", "1", *models, "--draft", str(tmp_path), "--json"]) == 0
    printed = capsys.readouterr()
    assert list(json.loads(printed.out)["summary"]) == ["plain", "model"]
    assert "left out" in printed.err


def test_a_length_shortened_by_the_profile_is_announced(models, monkeypatch, capsys):
    quick = replace(pair.choose_profile(), max_new_tokens=2, notice="Memory is short.")
    monkeypatch.setattr(pair, "choose_profile", lambda: quick)
    main(["generate", "Hello", *models[:-2]])
    assert "Memory is short." in capsys.readouterr().err


def test_generate_does_without_a_default_draft_that_does_not_fit(
    models, tmp_path, monkeypatch, capsys
):
    saved(tiny_module(vocab_size=256), tmp_path)
    byte_tokenizer(reverse=True).save_pretrained(tmp_path)
    profile = pair.choose_profile()
    other = replace(profile, draft=profile.draft._replace(id=str(tmp_path)))
    monkeypatch.setattr(pair, "choose_profile", lambda: other)
    assert main(["generate", "Hello", *models[:2], *models[4:]]) == 0
    assert "left out" in capsys.readouterr().err
    assert main(["generate", "Hello", *models, "--draft", str(tmp_path)]) == 2


def test_bench_takes_a_file_a_temperature_and_a_longer_context(models, tmp_path, capsys):
    (file := tmp_path / "mine.jsonl").write_text('{"prompt": "Hi"}\n{"turns": ["Ho"]}\n')
    flags = ["--prompts", str(file), "--temperature", "0.7", "--context", "100", "--json"]
    assert main(["bench", *models, *flags]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [run["prompt"] for run in report["runs"]] == ["prompt 1"] * 2 + ["prompt 2"] * 2
    assert report["summary"]["model"]["identical"] is None
    for run in report["runs"]:
        assert run["prompt_tokens"] > 100
        assert sum(run["split"].values()) == pytest.approx(run["seconds"])


@pytest.mark.parametrize("command", ["bench", "advise"])
def test_the_sampling_flags_reach_the_report(command, models, tmp_path, capsys):
    file = tmp_path / "mine.txt"
    file.write_text("Hi\nHo\n")
    flags = ["--temperature", "0.7", "--top-k", "5", "--top-p", "0.9", "--min-p", "0.1"]
    flags += ["--repetition-penalty", "1.2", "--prompts", str(file)]
    assert main([command, *models, *flags]) == 0
    wanted = "temperature 0.7, top-k 5, top-p 0.9, min-p 0.1, repetition penalty 1.2"
    assert wanted in capsys.readouterr().out


def test_bench_under_load_keeps_every_row_busy_and_saves_what_it_shows(models, tmp_path, capsys):
    file = tmp_path / "users.json"
    assert main(["bench", *models, "--users", "3,1", "--json", str(file)]) == 0
    shown, runs = capsys.readouterr().out, json.loads(file.read_text())["runs"]
    assert [run["users"] for run in runs] == [1] * 6 + [3] * 6
    by_method = {run["method"]: run for run in runs[6:]}
    for method, run in by_method.items():
        assert sum(run["tokens"]) == 3 * run["passes"] + run["accepted"], method
    assert 0 < by_method["depth 1"]["drafted"] <= 3 * by_method["depth 1"]["passes"]
    assert by_method["depth 7"]["drafted"] > by_method["depth 3"]["drafted"]
    assert "plain decoding's tokens" in shown
    main(["bench", "--show", str(file)])
    assert capsys.readouterr().out == shown


@pytest.mark.parametrize("command", [["bench", "--no-peer"], ["advise"]])
def test_the_column_reaches_the_reader(command, models, tmp_path, capsys):
    (file := tmp_path / "mine.csv").write_text("id;ask\n1;Hi\n2;Ho\n")
    flags = ["--prompts", str(file), "--column", "ask", "--include-private", "--json"]
    assert main([*command, *models, *flags]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report.get("prompts") == 2 or {run["prompt"] for run in report["runs"]} == {"Hi", "Ho"}
