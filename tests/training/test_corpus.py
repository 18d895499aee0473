"""The texts that a head learns from."""

from itertools import groupby

import pytest
import torch

import specbook as sb
from specbook.training.corpus import Corpus
from support import byte_tokenizer, greedy, tiny_module

PROMPTS = [[1, 2, first, *range(3, 3 + first % 4)] for first in range(20)]
TEMPLATE = """{% for m in messages %}
{%- if m.role == "system" %}{{ raise_exception("no system role") }}{% endif -%}
<u>{{ m.content }}</u>{% endfor %}<a>"""


def written(target, folder, prompts=PROMPTS, tokens=18 * 20, **options):
    corpus = Corpus(target, folder, tokens, prompts, **({"length": 20, "rows": 6} | options))
    for number in corpus.missing():
        corpus.write(number)
    return corpus


def prompt_of(tokens, in_answer):
    return tokens[: in_answer.tolist().index(True)].tolist()


@pytest.fixture(scope="module")
def target(tiny_llama):
    return sb.load(tiny_llama[0], device="cpu")


@pytest.fixture(scope="module")
def chatting():
    tokenizer = byte_tokenizer()
    tokenizer.chat_template = TEMPLATE
    module = tiny_module(vocab_size=256, max_position_embeddings=256)
    return sb.load(module, device="cpu", tokenizer=tokenizer)


@pytest.mark.parametrize("model_type", ["llama", "bloom"], ids=["side by side", "one at a time"])
def test_stored_states_are_those_of_a_plain_pass(model_type, tmp_path):
    module = tiny_module(model_type)
    corpus = written(sb.load(module, device="cpu"), tmp_path)
    texts = corpus.read([17, 0, 7, -1])
    wanted = module.base_model(texts.tokens).last_hidden_state
    torch.testing.assert_close(texts.hidden.float(), wanted, atol=5e-3, rtol=1e-3)


def test_held_out_prompts_are_never_trained_on_and_get_greedy_answers(target, tiny_llama, tmp_path):
    corpus = written(target, tmp_path, PROMPTS * 2)
    training, (held_out,) = corpus.read(range(len(corpus))), corpus.held_out()
    trained_on, kept_back = (
        {tuple(prompt_of(*text)) for text in zip(texts.tokens, texts.in_answer, strict=True)}
        for texts in (training, held_out)
    )
    assert (len(trained_on), len(kept_back)) == (18, 2)
    assert trained_on | kept_back == set(map(tuple, PROMPTS))
    prompt = prompt_of(held_out.tokens[0], held_out.in_answer[0])
    assert held_out.tokens[0].tolist() == prompt + greedy(tiny_llama[1], prompt, 20 - len(prompt))


def test_a_request_of_its_own_sits_inside_the_chat_template(chatting, tmp_path):
    texts = written(chatting, tmp_path, None, tokens=800, length=200).read(range(4))
    prompts = [prompt_of(*text) for text in zip(texts.tokens, texts.in_answer, strict=True)]
    for prompt in map(chatting.tokenizer.decode, prompts):
        assert prompt.startswith("<u>")
        assert prompt.endswith("</u><a>")
    assert len(set(map(tuple, prompts))) == 4


def test_a_new_request_follows_an_end_token(tiny_llama, tmp_path):
    target = sb.load(tiny_llama[0], device="cpu")
    target.eos_token_ids = tuple(range(0, 32, 2))
    texts = written(target, tmp_path).read([0])
    runs = groupby(
        zip(texts.in_answer[0].tolist(), texts.tokens[0].tolist(), strict=True),
        key=lambda each: each[0],
    )
    first, answer, second, *_ = [[token for _, token in run] for _, run in runs]
    assert first in PROMPTS
    assert [token % 2 for token in answer] == [1] * (len(answer) - 1) + [0]
    assert second in PROMPTS


def test_only_missing_shards_are_written_and_they_come_out_the_same(target, tmp_path):
    corpus = written(target, tmp_path)
    before = corpus.read(range(18))
    (tmp_path / "texts-00001.safetensors").unlink()
    assert corpus.missing() == [1]
    torch.testing.assert_close(written(target, tmp_path).read(range(18)), before, atol=0, rtol=0)
    assert Corpus(target, tmp_path, 24 * 20, PROMPTS, length=20, rows=6).missing() == [3]


@pytest.mark.parametrize(
    ("change", "named"), [({"seed": 1}, "seed"), ({"prompts": PROMPTS[1:]}, "prompts")]
)
def test_texts_made_in_another_way_are_not_mixed_in(change, named, target, tmp_path):
    written(target, tmp_path)
    with pytest.raises(ValueError, match=named):
        written(target, tmp_path, **change)
    with pytest.raises(ValueError, match="another target"):
        written(sb.load(tiny_module(seed=1), device="cpu"), tmp_path)


def test_a_template_that_changes_with_the_date_does_not_stop_a_resume(
    chatting, tmp_path, monkeypatch
):
    chats = [sb.chat("a"), sb.chat("b")]
    written(chatting, tmp_path, chats, tokens=1)
    monkeypatch.setattr(chatting.tokenizer, "chat_template", "Friday" + TEMPLATE)
    assert Corpus(chatting, tmp_path, 1, chats, length=20, rows=6).missing() == []


def test_the_draft_vocabulary_is_the_commonest_tokens(target, tmp_path):
    corpus = written(target, tmp_path)
    uses = corpus.read(range(18)).tokens.flatten().bincount(minlength=32)
    assert uses[corpus.commonest_tokens(5)].sum() == uses.topk(5).values.sum()
    assert corpus.commonest_tokens(99).tolist() == list(range(32))
    assert corpus.preamble() == 2


@pytest.mark.parametrize(
    ("sizes", "limit"),
    [({"tokens": 10**15}, "has room for"), ({"tokens": 64, "rows": 10**9}, "rows.*limit is")],
)
def test_an_absurd_budget_is_refused_before_any_text_is_written(sizes, limit, tiny_llama, tmp_path):
    with pytest.raises(ValueError, match=limit):
        Corpus(sb.load(tiny_llama[0], device="cpu"), tmp_path / "new", prompts=[[1], [2]], **sizes)
