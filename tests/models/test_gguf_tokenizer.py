"""A GGUF file's tokenizer gives the ids of the one that it was converted from."""

import io
import json

import pytest
import sentencepiece
import transformers
from gguf import TokenType
from tokenizers import pre_tokenizers

import specbook as sb
from models.gguf_writing import wide_module, write_model
from specbook.models.gguf_tokenizer import Vocabulary
from support import byte_tokenizer

TEXTS = [
    "It's 2024, and I'VE paid $1234567.89 for 33 of them.",
    "def f(x):\n    if x:\n\t\treturn  1  # two   spaces\r\n\n",
    "naïve cafe\u0301 🦙🦙 我想在apple工作1314151天",
    "camelCaseWord HTTPServer a/b/\nc",
    "wide" + " " * 21 + "gap",
]
TEMPLATE = "{{ bos_token }}{{ messages[0].content }}{{ eos_token }}"


def from_settings(**settings):
    prefixed = {f"tokenizer.ggml.{key}": value for key, value in settings.items()}
    return Vocabulary(prefixed, "model.gguf").tokenizer()


@pytest.mark.parametrize(
    ("original", "pre"), [("GPT2Tokenizer", "gpt-2"), ("Qwen2Tokenizer", "qwen2")]
)
def test_a_byte_level_tokenizer_matches_its_original(original, pre):
    original = getattr(transformers, original)().train_new_from_iterator(TEXTS, 330)
    ids = original.get_vocab()
    merges = json.loads(original.backend_tokenizer.to_str())["model"]["merges"]
    tokens = sorted(ids, key=ids.get)
    ours = from_settings(
        model="gpt2",
        pre=pre,
        tokens=[*tokens, f"[PAD{len(tokens)}]"],
        merges=[" ".join(pair) for pair in merges],
    )
    assert ours.get_vocab() == ids
    for text in TEXTS:
        assert ours.encode(text) == original.encode(text)
        assert ours.decode(ours.encode(text)) == original.decode(original.encode(text))


@pytest.mark.parametrize(
    ("pre", "words"),
    [
        ("gpt-2", "I|'|VE| 12345| aB|./|\n | 7"),
        ("smollm", "I|'|VE| |1|2|3|4|5| aB|./|\n  |7"),
        ("llama-bpe", "I|'VE| |123|45| aB|./\n| | |7"),
        ("qwen2", "I|'VE| |1|2|3|4|5| aB|./\n| | |7"),
        ("tekken", "I|'VE| |1|2|3|4|5| a|B|./\n| | |7"),
    ],
)
def test_each_pre_tokenizer_cuts_its_own_words(pre, words):
    text = words.replace("|", "")
    tokenizer = from_settings(model="gpt2", pre=pre, tokens=pre_tokenizers.ByteLevel.alphabet())
    pieces = tokenizer.backend_tokenizer.pre_tokenizer.pre_tokenize_str(text)
    assert "|".join(text[start:end] for _, (start, end) in pieces) == words


@pytest.mark.parametrize("has_scores", [True, False])
@pytest.mark.parametrize("has_prefix", [True, False])
def test_a_sentencepiece_vocabulary_matches_sentencepiece(has_prefix, has_scores):
    trained = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS[:2] * 3),
        model_writer=trained,
        model_type="bpe",
        vocab_size=330,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        add_dummy_prefix=has_prefix,
        minloglevel=2,
    )
    original = sentencepiece.SentencePieceProcessor(model_proto=trained.getvalue())
    ids = range(original.vocab_size())
    types = [TokenType.BYTE if original.is_byte(token) else TokenType.NORMAL for token in ids]
    types[:3] = [TokenType.UNKNOWN, TokenType.CONTROL, TokenType.CONTROL]
    ours = from_settings(
        model="llama",
        tokens=[original.id_to_piece(token) for token in ids],
        scores=[original.get_score(token) if has_scores else -1000.0 for token in ids],
        token_type=types,
        bos_token_id=1,
        add_space_prefix=has_prefix,
    )
    for text in TEXTS:
        assert ours.encode(text) == original.encode(text, add_bos=True)
        assert ours.decode(ours.encode(text), skip_special_tokens=True) == text


def chat_model(tmp_path, tokenizer=None, **changes):
    ids = byte_tokenizer().get_vocab()
    markers = ["<s>", "</s>", "<turn>", "<|eom_id|>", "<think>", "[PAD261]"]
    marker_types = [TokenType.CONTROL] * 4 + [TokenType.USER_DEFINED, TokenType.UNUSED]
    vocabulary = {
        "tokens": [*sorted(ids, key=ids.get), *markers],
        "token_type": [int(kind) for kind in [TokenType.NORMAL] * 256 + marker_types],
        "bos_token_id": 256,
        "eos_token_id": 257,
        "eot_token_id": 258,
        "padding_token_id": ids["!"],
    }
    settings = {f"tokenizer.ggml.{key}": value for key, value in (vocabulary | changes).items()}
    settings["tokenizer.chat_template"] = TEMPLATE
    settings["tokenizer.chat_templates"] = ["tool_use"]
    settings["tokenizer.chat_template.tool_use"] = "tools"
    write_model(tmp_path / "model.gguf", wide_module(vocab_size=262), settings=settings)
    return sb.load(tmp_path / "model.gguf", kernel="portable", tokenizer=tokenizer)


def test_markers_templates_and_end_tokens_come_from_the_file(tmp_path):
    model = chat_model(tmp_path, add_bos_token=True)
    tokens = list(sb.encode(model, sb.chat("<think>!")))
    assert tokens == [256, 260, *byte_tokenizer().encode("!"), 257]
    assert model.tokenizer.decode(tokens, skip_special_tokens=True) == "<think>!"
    assert model.tokenizer.get_chat_template(tools=[{}]) == "tools"
    assert model.eos_token_ids == (257, 258, 259)
    assert max(model.token_names) == 260


@pytest.mark.parametrize(
    ("changes", "has_bos"),
    [
        ({}, False),
        ({"add_bos_token": True}, True),
        ({"pre": "llama-bpe"}, True),
        ({"pre": "llama-bpe", "add_bos_token": False}, False),
    ],
)
def test_a_plain_text_starts_with_bos_only_if_the_model_wants_it(changes, has_bos, tmp_path):
    tokens = sb.encode(chat_model(tmp_path, **changes), "a")
    assert list(tokens[:-1]) == ([256] if has_bos else [])


@pytest.mark.parametrize("changes", [{"pre": "newest"}, {"model": "newest"}])
def test_an_unknown_tokenizer_is_named_and_can_be_overridden(changes, tmp_path):
    with pytest.raises(ValueError, match=r"'newest'.*tokenizer="):
        chat_model(tmp_path, **changes)
    model = chat_model(tmp_path, byte_tokenizer(), **changes)
    assert model.eos_token_ids == (257, 258, 259)


def test_a_vocabulary_that_has_lost_its_merges_is_refused():
    with pytest.raises(ValueError, match="no merges"):
        from_settings(model="gpt2", pre="gpt-2", tokens=["a", "b", "ab"])
