"""Training texts and their hidden states on disk, in shards, so that memory holds only a batch."""

import hashlib
import json
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from random import Random
from typing import Any

import torch
from torch import Tensor

from specbook.api.chat_template import tool_schemas, with_plain_content
from specbook.api.prompt import Prompt, Tools, is_chat
from specbook.core import Model
from specbook.core.arguments import whole_number
from specbook.core.prefix import shared_start
from specbook.heads.eagle3 import usual_taps
from specbook.heads.identity import Identity
from specbook.heads.storage import open_file, write_file
from specbook.heads.texts import Texts, joined
from specbook.prompts.entries import entries_in
from specbook.prompts.entry import Entry
from specbook.training.dialogues import REQUEST_TOKENS, DialogueWriter
from specbook.training.texts import write_texts

LENGTH = 192
ROOM_TO_ANSWER = 64
SHARD_TOKENS = 12_288
"""A shard's texts are written side by side, so the target's cache holds this many tokens."""
MOST_SHARD_TOKENS = 2**20
HELD_OUT = -1
"""The number of the shard that is never trained on. Its answers are all greedy."""


@dataclass(frozen=True)
class Recipe:
    """What decides the contents of a shard, besides the target. `prompts` is a digest, or None."""

    length: int
    rows: int
    seed: int
    prompts: str | None


class Corpus:
    """At least `tokens` tokens of `target`'s text in `folder`, once `missing` is all written.

    Args:
        prompts: What the target answers. A tenth of them are held out. With None it writes its own.
        length: Tokens in a text. None is 192, or more if a prompt needs it.
        rows: Texts in a shard. More are quicker on a GPU, and need more memory.
        with_taps: Keep the states that an EAGLE-3 head reads too, which takes four times the disk.
        tools, chat_template_kwargs: What the chat template gets with every request.
    """

    def __init__(
        self,
        target: Model,
        folder: str | Path,
        tokens: int,
        prompts: Sequence[Prompt | Entry] | None = None,
        *,
        length: int | None = None,
        rows: int | None = None,
        seed: int = 0,
        with_taps: bool = False,
        tools: Tools | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        self.taps = usual_taps(target) if with_taps else ()
        self.target = target
        self.folder = Path(folder).expanduser()
        self.identity = Identity.of(target)
        if isinstance(prompts, str):
            raise ValueError("prompts must be a list of prompts, not one text")
        if prompts is None:
            ids = None
            has_settings = bool(tools or chat_template_kwargs)
            digest = _digest([Entry("", tools, chat_template_kwargs)]) if has_settings else None
        else:
            entries = entries_in(prompts, None, tools, chat_template_kwargs)
            ids = _distinct_ids(target, entries)
            digest = _digest(entries)
        seed = whole_number("seed", seed, at_least=0)
        training, held_out = _split(ids, seed)
        settings: dict[str, Any] = {"tools": tools, "chat_template_kwargs": chat_template_kwargs}
        self.training_writer = DialogueWriter(target, training, greedy=False, **settings)
        self.held_out_writer = DialogueWriter(target, held_out, greedy=True, **settings)

        longest = max(map(len, ids or []), default=0)
        if prompts is None and has_settings:  # Tools alone can fill a text of the usual length.
            longest = len(self.training_writer.before) + REQUEST_TOKENS
        length = _text_length(target, longest, length)
        tokens = whole_number("tokens", tokens, at_least=1)
        texts = (tokens + length - 1) // length  # Rounded up.
        if rows is None:
            rows = max(SHARD_TOKENS // length, 1)
        most_rows = max(MOST_SHARD_TOKENS // length, 1)
        rows = whole_number("rows", rows, at_least=1, at_most=most_rows)
        self.recipe = Recipe(length, rows, seed, digest)
        self.shards = (texts + rows - 1) // rows
        self._check_room()

    def _check_room(self) -> None:
        """Refuse texts that the disk cannot hold, counting those that it holds already."""
        nearest = self.folder.absolute()
        while not nearest.exists() and nearest.parents:
            nearest = nearest.parent
        room = shutil.disk_usage(nearest).free
        room += sum(file.stat().st_size for file in self.folder.glob("*.safetensors"))
        bytes_per_token = 2 * self.identity.width * (1 + len(self.taps))  # States, in 16 bits.
        most = room // bytes_per_token
        tokens = self.shards * self.recipe.rows * self.recipe.length
        if tokens > most:
            raise ValueError(f"{tokens:,} tokens are too many: {self.folder} has room for {most:,}")

    def __len__(self) -> int:
        """How many texts there are to train on."""
        return self.shards * self.recipe.rows

    def missing(self) -> list[int]:
        """The shards still to write. Raises if one in the folder was made in another way."""
        numbers = range(HELD_OUT, self.shards)
        for number in numbers:
            if self._path(number).exists():
                self.check(self._path(number), "shard", asdict(self.recipe), "--data folder")
                self._check_taps(self._path(number))
        return [number for number in numbers if not self._path(number).exists()]

    def _check_taps(self, path: Path) -> None:
        with open_file(path, "shard") as (_, facts):
            if self.taps and facts.get("taps") != list(self.taps):
                raise ValueError(
                    f"{path} lacks the states that an EAGLE-3 head reads. "
                    "To start afresh, name another --data folder"
                )

    def write(self, number: int) -> None:
        """Have the target write one shard. It depends on no other, so processes can share them."""
        recipe = self.recipe
        writer = self.held_out_writer if number == HELD_OUT else self.training_writer
        numbers = range(number * recipe.rows, (number + 1) * recipe.rows)
        dialogues = [writer.dialogue(text, Random(f"{recipe.seed}/{text}")) for text in numbers]
        began = time.perf_counter()
        texts = write_texts(self.target, dialogues, recipe.length, self.taps)
        seconds = time.perf_counter() - began
        tensors, facts = self.identity.stored()
        self.folder.mkdir(parents=True, exist_ok=True)
        facts |= {"recipe": asdict(self.recipe), "taps": self.taps, "seconds": seconds}
        write_file(self._path(number), "shard", tensors | texts.tensors(), facts)

    def read(self, numbers: Sequence[int]) -> Texts:
        """Some texts, by number. The held-out ones have negative numbers."""
        names = [name for name in Texts._fields if self.taps or name != "taps"]
        parts = []
        for number in numbers:
            shard, row = divmod(number, self.recipe.rows)
            with open_file(self._path(shard), "shard") as (file, _):
                tensors = {name: file.get_slice(name)[row : row + 1] for name in names}
            parts.append(Texts(**tensors))
        return joined(parts)

    def held_out(self, at_a_time: int = 8) -> Iterator[Texts]:
        for first in range(-self.recipe.rows, 0, at_a_time):
            yield self.read(range(first, min(first + at_a_time, 0)))

    def writing_seconds(self) -> float | None:
        """How long the shards took to write, added up. None if one of them does not say."""
        total = 0.0
        for shard in range(HELD_OUT, self.shards):
            with open_file(self._path(shard), "shard") as (_, facts):
                if "seconds" not in facts:
                    return None
                total += facts["seconds"]
        return round(total, 1)

    def commonest_tokens(self, count: int) -> Tensor:
        """The ids [count] that the texts use most, and then the lowest, which tend to be common."""
        uses = torch.zeros(self.target.vocab_size, dtype=torch.long)
        for shard in range(self.shards):
            with open_file(self._path(shard), "shard") as (file, _):
                uses += file.get_tensor("tokens").flatten().bincount(minlength=len(uses))
        commonest_first = uses.argsort(descending=True, stable=True)
        return commonest_first[:count].sort().values

    def preamble(self) -> int:
        """How many tokens open every text before any answer, such as a system prompt."""
        texts = self.read(range(self.recipe.rows))
        first_answer = int(texts.in_answer.any(0).int().argmax())
        return min(shared_start(texts.tokens.tolist()), first_answer)

    def _path(self, number: int) -> Path:
        name = "held-out" if number == HELD_OUT else f"texts-{number:05}"
        return self.folder / f"{name}.safetensors"

    def check(self, path: Path, kind: str, settings: dict[str, object], flag: str) -> None:
        """Refuse a file that was made for another target, or with other `settings`."""
        with open_file(path, kind) as (file, facts):
            identity = Identity.read(file, facts)
            stored = {name: facts["recipe"].get(name) for name in settings}
        try:
            identity.require(self.identity, str(path))
            for name, value in settings.items():
                if stored[name] != value:
                    raise ValueError(f"{path} was made with {name} {stored[name]}, not {value}")
        except ValueError as error:
            raise ValueError(f"{error}. To start afresh, name another {flag}") from None


def _distinct_ids(target: Model, entries: list[Entry]) -> list[list[int]]:
    distinct = dict.fromkeys(tuple(entry.encode(target)) for entry in entries)
    return [list(ids) for ids in distinct]


def _digest(entries: list[Entry]) -> str:
    """Of the prompts as given, because some chat templates put today's date into the ids.

    Stored texts are found again by this digest, so the form of what it covers must stay as it is.
    """
    requests = []
    for entry in entries:
        request: Any = entry.prompt
        if is_chat(request):
            request = [with_plain_content(message) for message in request]
        if entry.tools or entry.chat_template_kwargs:
            request = [request, tool_schemas(entry.tools), entry.chat_template_kwargs]
        requests.append(request)
    text = json.dumps(requests, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _split(
    ids: list[list[int]] | None, seed: int
) -> tuple[list[list[int]] | None, list[list[int]] | None]:
    """The prompts to train on, and those to hold out."""
    if ids is None:
        return None, None
    if len(ids) < 2:
        raise ValueError("prompts needs two or more different prompts, because some are held out")
    shuffled = Random(seed).sample(ids, len(ids))
    kept_back = max(len(ids) // 10, 1)
    return shuffled[kept_back:], shuffled[:kept_back]


def _text_length(target: Model, longest: int, length: int | None) -> int:
    if length is None:
        wanted = max(LENGTH, longest + ROOM_TO_ANSWER)
        length = min(wanted, target.context_length)
    length = whole_number("length", length, at_least=2)
    if not longest < length <= target.context_length:
        raise ValueError(
            f"length must be above the longest prompt's {longest} tokens and at most the context "
            f"of {target.context_length}, not {length}"
        )
    return length
