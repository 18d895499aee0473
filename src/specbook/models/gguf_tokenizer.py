"""The tokenizer, chat template and end tokens in a GGUF file.

The file has the vocabulary whole. But it has only a name for the pre-tokenizer, the rule that cuts
a text into words before any merging, so the rules are here.
"""

from typing import Any, NamedTuple

from gguf import TokenType
from tokenizers import AddedToken, Regex, Tokenizer, decoders, normalizers, pre_tokenizers
from tokenizers.models import BPE
from tokenizers.processors import TemplateProcessing
from transformers import PreTrainedTokenizerFast

from specbook.models.checkpoint import reading

CONTRACTION = r"'s|'t|'re|'ve|'m|'ll|'d"
LEAD = r"[^\r\n\p{L}\p{N}]?"
SIGNS = r" ?[^\s\p{L}\p{N}]+"
SPACES = r"\s+(?!\S)|\s+"
LINES = r"\s*[\r\n]+"
UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
DIGIT = r"\p{N}"

GPT2_WORDS = rf"{CONTRACTION}| ?\p{{L}}+| ?{DIGIT}+|{SIGNS}|{SPACES}"
LETTERS = rf"(?i:{CONTRACTION})|{LEAD}\p{{L}}+"
LLAMA3_WORDS = rf"{LETTERS}|{DIGIT}{{1,3}}|{SIGNS}[\r\n]*|{LINES}|{SPACES}"
QWEN2_WORDS = rf"{LETTERS}|{DIGIT}|{SIGNS}[\r\n]*|{LINES}|{SPACES}"
CASED_LETTERS = rf"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*"
TEKKEN_WORDS = rf"{CASED_LETTERS}|{DIGIT}|{SIGNS}[\r\n/]*|{LINES}|{SPACES}"


class PreTokenizer(NamedTuple):
    """What a name in the file stands for.

    Attributes:
        patterns: Each in turn cuts the text, and its matches become pieces.
        keeps_known_words: Whether a word that is in the vocabulary is taken without merging.
        composes: Whether a letter and its accent are first made one character.
        adds_bos: Whether a text starts with the BOS token, if the file does not say.
    """

    patterns: tuple[str, ...]
    keeps_known_words: bool = False
    composes: bool = False
    adds_bos: bool = False


LLAMA3 = PreTokenizer((LLAMA3_WORDS,), keeps_known_words=True, adds_bos=True)
QWEN2 = PreTokenizer((QWEN2_WORDS,), composes=True)
PRE_TOKENIZERS = {
    "gpt-2": PreTokenizer((GPT2_WORDS,)),
    "smollm": PreTokenizer((DIGIT, GPT2_WORDS)),
    "llama-bpe": LLAMA3,
    "llama3": LLAMA3,
    "llama-v3": LLAMA3,
    "smaug-bpe": PreTokenizer((LLAMA3_WORDS,), keeps_known_words=True),
    "qwen2": QWEN2,
    "deepseek-r1-qwen": QWEN2,
    "tekken": PreTokenizer((TEKKEN_WORDS,), keeps_known_words=True, adds_bos=True),
}
ROLES = {"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "pad_token": "padding"}
"""What `transformers` calls the tokens that a template may use, and what GGUF does."""
USUAL_ENDS = ("<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>")
"""Llama 3 and Qwen have several end tokens, but their files often list one. Like llama.cpp, we
know the others by name."""
SPACE = "▁"
"""How SentencePiece writes a space."""


class Vocabulary:
    """The `settings` of the file `name` that are about tokens."""

    def __init__(self, settings: dict[str, Any], name: str) -> None:
        self.settings = settings
        self.name = name
        self.tokens = self.get("tokens", [])
        self.types = self.get("token_type") or [TokenType.NORMAL] * len(self.tokens)

    def get(self, key: str, default: Any = None) -> Any:
        return self.settings.get(f"tokenizer.ggml.{key}", default)

    def id_of(self, role: str) -> int | None:
        """The token with a `role` such as "bos". Some files write a huge id to mean none."""
        token = self.get(f"{role}_token_id")
        return token if token in range(len(self.tokens)) else None

    def ids_by_name(self) -> dict[str, int]:
        ids: dict[str, int] = {}
        for token, name in enumerate(self.tokens):
            if name != f"[PAD{token}]":  # A row of the embedding that no token uses.
                ids.setdefault(name, token)
        return ids

    def end_tokens(self) -> list[int]:
        with reading(self.name, "tokenizer"):
            ends = [self.id_of(role) for role in ("eos", "eot", "eom")]
            for token, name in enumerate(self.tokens):
                if name in USUAL_ENDS and self.types[token] == TokenType.CONTROL:
                    ends.append(token)
        return [token for token in ends if token is not None]

    def tokenizer(self) -> Any:
        """As `transformers` would load it from the original model. None if the file has none."""
        model = str(self.get("model", "none"))
        rule = str(self.get("pre", "default"))
        if model in ("none", "no_vocab"):
            return None
        if model not in ("gpt2", "llama"):
            raise self._unknown("kind of tokenizer", model)
        if model == "gpt2" and rule not in PRE_TOKENIZERS:
            raise self._unknown("pre-tokenizer", rule)

        with reading(self.name, "tokenizer"):
            ids = self.ids_by_name()
            if model == "llama":
                backend = self._sentencepiece(ids)
                adds_bos = True
            else:
                backend = self._byte_level(ids, PRE_TOKENIZERS[rule])
                adds_bos = PRE_TOKENIZERS[rule].adds_bos
            backend.add_tokens(self._markers(ids))
            backend.post_processor = self._frame(adds_bos)
            return PreTrainedTokenizerFast(
                tokenizer_object=backend,
                chat_template=self._chat_template(),
                clean_up_tokenization_spaces=False,
                **self._named_tokens(),
            )

    def _unknown(self, part: str, value: str) -> ValueError:
        return ValueError(
            f"{self.name} has the {part} {value!r:.40}, which specbook does not know: override it "
            "with sb.load(..., tokenizer=AutoTokenizer.from_pretrained(the_original_model))"
        )

    def _byte_level(self, ids: dict[str, int], rule: PreTokenizer) -> Tokenizer:
        merges = []
        for merge in self.get("merges", []):
            left, right = merge.split(" ")
            merges.append((left, right))
        longest = max(len(name) for name in ids if self.types[ids[name]] == TokenType.NORMAL)
        if not merges and longest > 1:
            raise ValueError("it has no merges")
        backend = Tokenizer(BPE(ids, merges, ignore_merges=rule.keeps_known_words))
        if rule.composes:
            backend.normalizer = normalizers.NFC()
        cuts = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in rule.patterns]
        to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        backend.pre_tokenizer = pre_tokenizers.Sequence([*cuts, to_bytes])
        backend.decoder = decoders.ByteLevel()
        return backend

    def _sentencepiece(self, ids: dict[str, int]) -> Tokenizer:
        merges = self._merges_by_score(ids)
        backend = Tokenizer(BPE(ids, merges, byte_fallback=True))
        steps = [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
        prepend = "never"
        if self.get("add_space_prefix", True):
            prepend = "first"
            steps.append(decoders.Strip(" ", left=1))
        backend.pre_tokenizer = pre_tokenizers.Metaspace(SPACE, prepend, split=False)
        backend.decoder = decoders.Sequence(steps)
        return backend

    def _merges_by_score(self, ids: dict[str, int]) -> list[tuple[str, str]]:
        """SentencePiece lists no merges. It joins the two neighbours that make the best token."""
        pieces = {name: token for name, token in ids.items() if self._is_a_piece(token)}
        scores = self.get("scores") or [0] * len(self.tokens)
        if len({scores[token] for token in pieces.values()}) == 1:
            # The converter had no scores to copy. But a vocabulary lists its best tokens first.
            scores = [-token for token in range(len(self.tokens))]

        lengths = sorted({len(name) for name in pieces})
        ranked = []
        for name, token in pieces.items():
            for cut in lengths:
                if cut >= len(name):
                    break
                left = name[:cut]
                right = name[cut:]
                if left in pieces and right in pieces:
                    # Among equals, such as runs of spaces, the piece on the left goes on growing.
                    rank = (-scores[token], -len(left), -len(right))
                    ranked.append((rank, left, right))
        return [(left, right) for _, left, right in sorted(ranked)]

    def _is_a_piece(self, token: int) -> bool:
        return self.types[token] in (TokenType.NORMAL, TokenType.USER_DEFINED)

    def _markers(self, ids: dict[str, int]) -> list[AddedToken]:
        """The tokens that are found whole in a text. Decoding can leave the special ones out."""
        markers = []
        for name, token in ids.items():
            is_special = self.types[token] in (TokenType.CONTROL, TokenType.UNKNOWN)
            if is_special or self.types[token] == TokenType.USER_DEFINED:
                markers.append(AddedToken(name, special=is_special, normalized=False))
        return markers

    def _frame(self, adds_bos: bool) -> TemplateProcessing:
        """What is put round a plain text. A chat template writes its own."""
        template = ["$A"]
        special = []
        bos = self.id_of("bos")
        if bos is not None and self.get("add_bos_token", adds_bos):
            template.insert(0, "bos")
            special.append(("bos", bos))
        eos = self.id_of("eos")
        if eos is not None and self.get("add_eos_token", False):
            template.append("eos")
            special.append(("eos", eos))
        return TemplateProcessing(single=" ".join(template), special_tokens=special)

    def _named_tokens(self) -> dict[str, str]:
        named = {}
        for argument, role in ROLES.items():
            token = self.id_of(role)
            # Naming a token makes it special, and some files pad with an ordinary one.
            if token is not None and self.types[token] not in (TokenType.NORMAL, TokenType.UNUSED):
                named[argument] = self.tokens[token]
        return named

    def _chat_template(self) -> str | dict[str, str] | None:
        """A model may have further templates by name, such as one for tools."""
        default = self.settings.get("tokenizer.chat_template")
        templates = {}
        for name in self.settings.get("tokenizer.chat_templates", []):
            templates[name] = self.settings[f"tokenizer.chat_template.{name}"]
        if templates and default:
            templates["default"] = default
        return templates or default
