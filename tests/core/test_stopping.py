import math

import pytest
import transformers
from tokenizers import Tokenizer, decoders, models

import specbook as sb
from support import greedy, reciting, saying

TARGET = sb.TableModel.random(6, seed=1)
TEXT = greedy(TARGET, [0], 14)
DEPTHS = [0, 1, 2, 3, 5]


@pytest.mark.parametrize("k", DEPTHS)
@pytest.mark.parametrize("ends", [*sorted(set(TEXT)), [TEXT[5], TEXT[3]]])
def test_output_and_stream_end_at_the_first_end_token(ends, k):
    options = {"drafter": sb.ModelDrafter(TARGET, k), "max_new_tokens": 14, "eos_token_id": ends}
    first = min(TEXT.index(end) for end in (ends if isinstance(ends, list) else [ends]))
    result = sb.generate(TARGET, [0], **options)
    assert (result.tokens, result.finish_reason) == (TEXT[: first + 1], "stop")
    assert list(sb.stream(TARGET, [0], **options)) == result.rounds
    assert len(result.rounds) == 1 + math.ceil(first / (k + 1))  # Every guess was kept.


def test_the_models_own_end_token_is_the_default_and_none_turns_it_off():
    target = reciting([1, 2, 3, 1], 4, eos_token_ids=[2])
    assert sb.generate(target, [0], max_new_tokens=4).tokens == [1, 2]
    assert sb.generate(target, [0], max_new_tokens=4, eos_token_id=None).tokens == [1, 2, 3, 1]
    assert sb.generate(target, [0], max_new_tokens=4, eos_token_id=3).tokens == [1, 2, 3]


def test_an_end_token_in_the_prompt_or_in_a_rejected_guess_ends_nothing():
    target = reciting([1, 1, 1, 1], 3, eos_token_ids=[2])
    result = sb.generate(target, [2], sb.ModelDrafter(reciting([2], 3), 2), max_new_tokens=4)
    assert (result.tokens, result.finish_reason) == ([1, 1, 1, 1], "length")
    assert result.rounds[1].guesses == (2, 2)


@pytest.mark.parametrize("limit", range(9))
def test_exactly_max_new_tokens_are_written(limit):
    echo = sb.TableModel([[0.1, 0.9], [0.9, 0.1]])
    result = sb.generate(echo, [0, 1, 0, 1], sb.ModelDrafter(echo, 3), max_new_tokens=limit)
    assert (result.tokens, result.finish_reason) == (([0, 1] * 4)[:limit], "length")
    assert len(result.rounds) == math.ceil((limit + 3) / 4) * bool(limit)


@pytest.mark.parametrize(
    ("limit", "tokens", "reason"),
    [(5, [1, 2, 3], "stop"), (3, [1, 2, 3], "stop"), (2, [1, 2], "length")],
)
def test_an_end_token_inside_an_accepted_block(limit, tokens, reason):
    target = reciting([1, 2, 3, 4, 5], 6, eos_token_ids=[3])
    result = sb.generate(target, [0], sb.ModelDrafter(target, 5), max_new_tokens=limit)
    assert (result.tokens, result.finish_reason) == (tokens, reason)
    assert len(result.rounds) == 2
    assert all(record.accepted <= record.emitted for record in result.rounds)
    assert not any(record.rejected for record in result.rounds)


@pytest.mark.parametrize("k", DEPTHS)
@pytest.mark.parametrize(
    ("stop", "text", "tokens", "reason"),
    [
        ("END", "one EN two ", 14, "stop"),
        (["three", "N t"], "one E", 8, "stop"),
        (["two", "wo"], "one EN ", 10, "stop"),
        ("o", "", 1, "stop"),
        ("three!", "one EN two END three", 20, "length"),
    ],
)
def test_stop_strings_across_tokens_and_rounds(stop, text, tokens, reason, k):
    target, count = saying("one EN two END three")
    result = sb.generate(target, [0], sb.ModelDrafter(target, k), max_new_tokens=count, stop=stop)
    assert (result.text, len(result.tokens), result.finish_reason) == (text, tokens, reason)
    assert len(result.rounds) == 1 + math.ceil((tokens - 1) / (k + 1))


@pytest.mark.parametrize("k", range(7))
def test_wide_characters_split_at_any_round_boundary(k):
    text = "a😀b 你好, 👩‍👩‍👧 é \N{REPLACEMENT CHARACTER}!"
    target, count = saying(text)
    rounds = list(sb.stream(target, [0], sb.ModelDrafter(target, k), max_new_tokens=count))
    assert rounds[1].emitted == k + 1
    assert "".join(record.text for record in rounds) == text


def test_a_character_cut_by_the_limit_reads_as_the_tokenizer_reads_it():
    target, _ = saying("ab😀")
    result = sb.generate(target, [0], max_new_tokens=4)
    assert result.text == target.tokenizer.decode(result.tokens) == "ab\N{REPLACEMENT CHARACTER}"


def test_spaces_survive_a_tokenizer_that_strips_the_first_one():
    backend = Tokenizer(models.WordLevel({"▁a": 0, "▁b": 1, "c": 2, "<s>": 3}, "<s>"))
    backend.decoder = decoders.Metaspace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>")
    target = reciting([0, 1, 2, 3, 0], 4, tokenizer=tokenizer)
    assert sb.generate(target, [0], max_new_tokens=5).text == " a bc a"


@pytest.mark.parametrize("draft_context", [4, 26, 27, 29, 32, 64])
def test_a_full_context_ends_the_text_whatever_the_drafts_context(draft_context):
    target = sb.TableModel.random(5, seed=2, context_length=32)
    draft = sb.TableModel.random(5, seed=2, context_length=draft_context)
    prompt = [1, 2, 3, 4, 0] * 5
    result = sb.generate(target, prompt, sb.ModelDrafter(draft, 4), max_new_tokens=50)
    assert (result.tokens, result.finish_reason) == (greedy(target, prompt, 7), "length")
    assert result.rounds[1].drafted == max(0, min(4, draft_context - 25))


def sentencepiece_like():
    backend = Tokenizer(models.WordLevel({"▁a": 0, "▁b": 1, "c": 2, "<s>": 3, "<t>": 4}, "<s>"))
    backend.decoder = decoders.Metaspace()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", pad_token="<t>"
    )
    tokenizer.chat_template = "{{ messages[0].content }}"
    return tokenizer


@pytest.mark.parametrize(
    ("prompt", "stop", "text"),
    [([0], (), " bc"), ([0], " b", ""), ([3], (), "bc"), (sb.chat("c"), (), "bc")],
)
def test_a_continuation_keeps_its_first_space_and_a_new_message_does_not(prompt, stop, text):
    target = reciting([1, 2], 5, tokenizer=sentencepiece_like())
    assert sb.generate(target, prompt, max_new_tokens=2, stop=stop).text == text


@pytest.mark.parametrize("k", [0, 3])
@pytest.mark.parametrize(
    ("stop", "text", "tokens"),
    [
        ("<s>", "c", 2),
        ("<s> b", "cc", 5),
        ("b<t>", "cc ", 6),
        ("<s><t>", "cc bc", 7),
        ("cc", "", 3),
        ("s", "cc bc", 7),
    ],
)
def test_a_stop_string_may_name_special_tokens_which_stay_out_of_the_text(stop, text, tokens, k):
    target = reciting([2, 3, 2, 3, 1, 4, 2], 5, tokenizer=sentencepiece_like())
    result = sb.generate(target, [0], sb.ModelDrafter(target, k), max_new_tokens=7, stop=stop)
    assert (result.text, len(result.tokens), result.accepted > 0) == (text, tokens, k > 0)
