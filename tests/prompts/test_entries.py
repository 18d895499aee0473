"""From a file or a list to ids, and to the digest that stored training texts carry."""

import json

import pytest

import specbook as sb
from specbook.prompts.entries import entries_in
from specbook.training.corpus import Corpus
from support import byte_tokenizer, encode_prompts, tiny_module

TEMPLATE = """{% for tool in tools or [] %}[{{ tool.name }}]{% endfor %}{{ tone }}{{ mood }}
{%- for m in messages %}<{{ m.content }}>{% endfor %}"""
BUS = [{"name": "bus"}]


@pytest.fixture(scope="module")
def target():
    tokenizer = byte_tokenizer()
    tokenizer.chat_template = TEMPLATE
    module = tiny_module(vocab_size=256, max_position_embeddings=1024)
    return sb.load(module, device="cpu", tokenizer=tokenizer)


@pytest.fixture
def file(tmp_path):
    own = {"prompt": "a", "tools": BUS, "chat_template_kwargs": {"tone": "Dry"}, "category": "qa"}
    path = tmp_path / "mine.json"
    path.write_text(json.dumps([own, "b"]))
    return path


def decoded(target, encoded):
    return [(target.tokenizer.decode(ids), category) for ids, category in encoded]


def test_a_records_own_settings_join_those_given_for_all(target, file):
    encoded = encode_prompts(target, file, chat_template_kwargs={"mood": "!"})
    assert decoded(target, encoded) == [("[bus]Dry!<a>", "qa"), ("!<b>", None)]


def test_a_list_is_encoded_like_a_file(target):
    encoded = encode_prompts(target, ["a", sb.chat("b")], tools=BUS)
    assert decoded(target, encoded) == [("[bus]<a>", None), ("[bus]<b>", None)]


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"tools": [{"name": "tram"}]}, "prompt 1 has other tools"),
        ({"chat_template_kwargs": {"tone": "Wet"}}, "prompt 1 sets 'tone'"),
    ],
)
def test_neither_of_two_settings_wins_in_silence(keywords, cause, target, file):
    with pytest.raises(ValueError, match=cause):
        encode_prompts(target, file, **keywords)


RELEASED = {
    "a.txt": ("\ufeffCafé?\r\n\r\nTwo words\r\n", "10817efbb4a35125"),
    "a.csv": ('id;instruction;input\r\n1;"Sort\r\nthese";b a\r\n2;Sing;\r\n', "5e8c45ed22a0e747"),
    "spaces.txt": (" Café?  \nTwo words\t\n", "10817efbb4a35125"),
    "spaces.csv": ('id;instruction;input\n1;"Sort\nthese ";b a \n2; Sing ; \n', "5e8c45ed22a0e747"),
    "turns.jsonl": (
        '{"turns": ["a", "b"], "category": "qa"}\n{"prompt": [1, 2]}',
        "5fc15054c058842b",
    ),
    "chats.jsonl": (
        '{"messages": [{"Content": "a", "createdAt": 1, "role": "user"}, {"role": "assistant"}]}\n'
        '{"conversations": [{"from": "human", "value": "b"}, {"from": "gpt", "value": "c"}]}\n'
        '[{"role": "user", "content": [{"type": "text", "text": "d"}, {"text": "e"}]}]',
        "e07dbab7bdeed623",
    ),
}
"""Files, each with the digest that version 0.1.0 stored for it."""


@pytest.mark.parametrize("name", RELEASED)
def test_stored_training_texts_are_still_found(name, target, tmp_path):
    content, digest = RELEASED[name]
    (tmp_path / name).write_bytes(content.encode())
    prompts = [entry.as_request(target) for entry in entries_in(tmp_path / name)]
    assert Corpus(target, tmp_path, 1, prompts).recipe.prompts == digest


@pytest.mark.parametrize("prompts", [None, [sb.chat("a"), sb.chat("b")]])
def test_texts_written_with_other_settings_are_not_reused(prompts, target, tmp_path):
    settings = [{}, {"tools": BUS}, {"chat_template_kwargs": {"tone": "Dry"}}]
    digests = {Corpus(target, tmp_path, 1, prompts, **each).recipe.prompts for each in settings}
    assert len(digests) == 3


def test_long_tools_leave_room_for_the_targets_own_request(target, tmp_path):
    corpus = Corpus(target, tmp_path, 1, rows=1, tools=[{"name": "b" * 300}])
    corpus.write(0)
    text = target.tokenizer.decode(corpus.read([0]).tokens[0])
    assert text.startswith("[" + "b" * 300 + "]<")
