"""When a text ends, and which of its characters are safe to show so far.

Tokens arrive one at a time, however many a round produced. That is why speculative decoding
stops exactly where plain decoding does.
"""

import copy
import re
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase as Tokenizer

FinishReason = Literal["stop", "length"]

HALF_A_CHARACTER = "\N{REPLACEMENT CHARACTER}"
MARK = re.compile("[\ud800-\udbff]")
"""Stand-ins for special tokens. No decoded text has these, since they are not whole characters."""


class Stopper:
    """Watches one text for an end token, a stop string or the limit on its length.

    `continues` is the tokens that the text runs on from, if it is not a new message.
    """

    def __init__(
        self,
        limit: int,
        end_tokens: Collection[int],
        stop_strings: Sequence[str],
        tokenizer: "Tokenizer | None",
        continues: Sequence[int] = (),
    ) -> None:
        self.remaining = limit
        self.end_tokens = end_tokens
        self.tokenizer = tokenizer
        self.marks, self.stop_strings = _with_marks(stop_strings, tokenizer)
        self.finish_reason: FinishReason | None = None if limit else "length"

        self.previous = list(continues)  # The last tokens whose text was whole.
        if self._decode(self.previous).endswith(HALF_A_CHARACTER):
            self.previous = []
        self.waiting: list[int] = []  # An emoji spans several tokens, so some must wait.
        self.unreleased = ""  # Text that may turn out to be the start of a stop string.

    def would_stop(self, guesses: Sequence[int]) -> bool:
        """Whether the text would end within `guesses`. Nothing changes."""
        trial = copy.copy(self)
        trial.waiting = list(self.waiting)
        for token in guesses:
            trial.push(token)
            if trial.finish_reason:
                return True
        return False

    def push(self, token: int) -> str:
        """Take the next token, and return the text that can now be shown."""
        self.remaining -= 1
        if token in self.end_tokens:
            self.finish_reason = "stop"
        elif self.remaining == 0:
            self.finish_reason = "length"

        text = self.unreleased + self._text_of(token) + self.marks.get(token, "")
        found = [text.index(stop) for stop in self.stop_strings if stop in text]
        if found:
            self.finish_reason = "stop"
            return MARK.sub("", text[: min(found)])

        safe = len(text)
        if self.stop_strings and not self.finish_reason:
            safe = self._first_possible_stop(text)
        self.unreleased = text[safe:]
        return MARK.sub("", text[:safe])

    def _text_of(self, token: int) -> str:
        """The characters that `token` completes."""
        self.waiting.append(token)
        # Some tokenizers drop a space that starts a text, so decode after the previous tokens.
        before = self._decode(self.previous)
        after = self._decode(self.previous + self.waiting)
        new = after[len(before) :]
        may_be_completed = new.endswith(HALF_A_CHARACTER) and not self.finish_reason
        if not new or may_be_completed:
            return ""
        self.previous = self.waiting
        self.waiting = []
        return new

    def _decode(self, tokens: list[int]) -> str:
        return "" if self.tokenizer is None else plain_text(self.tokenizer, tokens)

    def _first_possible_stop(self, text: str) -> int:
        """Where the end of `text` could be the start of a stop string."""
        for start in range(len(text)):
            if any(stop.startswith(text[start:]) for stop in self.stop_strings):
                return start
        return len(text)


def plain_text(tokenizer: "Tokenizer", tokens: Sequence[int]) -> str:
    """The text of `tokens`, without special tokens, and with its spaces as they were written."""
    return tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)


def _with_marks(
    stops: Sequence[str], tokenizer: "Tokenizer | None"
) -> tuple[dict[int, str], list[str]]:
    """A mark for each special token that `stops` name, and `stops` spelled both ways.

    Decoding leaves special tokens out, so without a mark they could never match.
    """
    if not stops:
        return {}, []
    marks: dict[int, str] = {}
    marked = list(stops)
    for token, name in special_tokens(tokenizer).items():
        if any(name in stop for stop in marked):
            marks[token] = chr(0xD800 + len(marks))
            marked = [stop.replace(name, marks[token]) for stop in marked]
    return marks, list(dict.fromkeys([*stops, *marked]))


def special_tokens(tokenizer: "Tokenizer | None") -> dict[int, str]:
    """The name of each token that decoding leaves out. A home-made tokenizer may list none."""
    added = getattr(tokenizer, "added_tokens_decoder", {})
    return {token: each.content for token, each in added.items() if each.special}
