"""--tools and --chat-template-kwargs, a file's categories, and what a head records of them."""

import json
import shlex
import shutil

import pytest

import specbook as sb
from specbook.api import chat_template
from specbook.cli import main, pair
from specbook.drafters.kinds import load_head
from support import byte_tokenizer

TEMPLATE = """{% for tool in tools or [] %}[{{ tool.name }}]{% endfor %}{{ tone }}
{%- for m in messages %}<{{ m.content }}>{% endfor %}"""
SHORT = "--device cpu --max-new-tokens 4"
COMMANDS = {
    "generate": f"generate Hi --drafter none {SHORT}",
    "advise": f"advise --prompts inner/mine.txt {SHORT}",
    "bench": f"bench --prompts inner/mine.txt --drafter ngram {SHORT}",
    "train-head": "train-head --prompts inner/mine.txt --device cpu --tokens 64 --length 32 "
    "--rows 2 --batch-tokens 64 --epochs 1",
}
FLAGS = ["--tools", "inner/tools.json", "--chat-template-kwargs", '{"tone": "Dry"}']


@pytest.fixture(autouse=True)
def files(tiny_pair, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_pair[0], "inner/model")
    tokenizer = byte_tokenizer()
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained("inner/model")
    (tmp_path / "inner/mine.txt").write_text("Hi\nHo\n")
    (tmp_path / "inner/tools.json").write_text('[{"name": "bus"}]', encoding="utf-8-sig")


@pytest.fixture
def rendered(monkeypatch):
    """Every text that a chat became."""
    texts = set()

    def watched(*arguments):
        text = chat_template.chat_text(*arguments)
        texts.add(text)
        return text

    monkeypatch.setattr("specbook.api.prompt.chat_text", watched)
    return texts


def run(command, *flags):
    return main([*COMMANDS[command].split(), "--target", "inner/model", *flags])


@pytest.mark.parametrize("command", COMMANDS)
def test_the_flags_reach_the_template(command, rendered):
    assert run(command, *FLAGS) == 0
    assert "[bus]Dry<Hi>" in rendered
    assert "<Hi>" not in rendered


def test_advise_takes_them_as_keywords(rendered):
    target = sb.load("inner/model", device="cpu")
    keywords = {"tools": [{"name": "bus"}], "chat_template_kwargs": {"tone": "Dry"}}
    sb.advise(target, ["Hi", "Ho"], max_new_tokens=4, **keywords)
    assert rendered == {"[bus]Dry<Hi>", "[bus]Dry<Ho>"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("generate Hi --raw --tools inner/tools.json", "--raw"),
        ("generate Hi --tools inner/mine.txt", "not a JSON list of tools"),
        ("advise --prompts inner/mine.txt --tools none.json", "none.json"),
        ("bench --chat-template-kwargs {tone:1}", "must be a JSON object"),
        ("bench --chat-template-kwargs [1]", "must be a JSON object"),
        ("bench --random-weights --tools inner/tools.json", "takes no --tools"),
    ],
)
def test_a_bad_flag_is_refused_before_any_model_loads(arguments, cause, monkeypatch, capsys):
    monkeypatch.setattr(pair, "load", lambda *_, **__: pytest.fail("a model was loaded"))
    assert main(arguments.split()) == 2
    assert cause in capsys.readouterr().err


def test_a_category_is_the_prompts_task(tmp_path, capsys):
    categories = ["qa", "qa", "sums\x1b[2J", None]
    rows = [{"turns": ["Hi"], "category": category} for category in categories]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    assert run("bench", "--prompts", "rows.json", "--per-task", "1", "--json") == 0
    printed = capsys.readouterr()
    tasks = [each["task"][:5] for each in json.loads(printed.out)["runs"][::2]]
    assert [tasks[0], tasks[1][:4], *tasks[2:]] == ["qa", "sums", "yours"]
    assert "\x1b" not in printed.err


def test_a_head_records_no_folder_and_no_text(tmp_path):
    assert run("train-head", *FLAGS) == 0
    words = shlex.split(load_head("mtp.safetensors").record["command"])
    recorded = dict(zip(words[2::2], words[3::2], strict=True))
    assert recorded["--target"] == "model"
    assert recorded["--prompts"] == "mine.txt"
    assert recorded["--tools"] == "tools.json"
    stored = (tmp_path / "mtp.safetensors").read_bytes()
    assert b"inner" not in stored
    assert "Dry" not in " ".join(words)
