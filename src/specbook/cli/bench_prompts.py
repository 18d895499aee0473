"""The prompts of a benchmark: the book's own or a file's, chosen before any model is loaded."""

import argparse
from collections import Counter
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

from specbook.bench.methods import Request, task_of
from specbook.cli.chat_options import chat_options
from specbook.core import Model
from specbook.core.arguments import whole_number
from specbook.prompts.entries import entries_in
from specbook.prompts.entry import Entry
from specbook.prompts.tasks import task_prompts


@dataclass(frozen=True)
class Selection:
    """Some `entries` from `source`, to stand behind `context` other tokens."""

    source: str
    entries: list[Entry]
    context: int

    @classmethod
    def of(cls, options: argparse.Namespace) -> "Selection":
        context = whole_number("--context", options.context, at_least=0)
        keywords = chat_options(options)
        if options.prompts is None:
            split = options.split or "report"
            prompts = task_prompts(split, options.per_task, options.task)
            entries = [Entry(prompt.text, category=prompt.task) for prompt in prompts]
            return cls(f"the {split} split", entries_in(entries, **keywords), context)
        if options.split or options.task:
            raise ValueError("--split and --task choose the book's prompts: drop them or --prompts")
        entries = entries_in(options.prompts, options.column, **keywords)
        if options.per_task is not None:
            per_task = whole_number("--per-task", options.per_task, at_least=1)
            entries = _first_of_each_task(entries, per_task)
        return cls(Path(options.prompts).name, entries, context)

    def requests(self, target: Model) -> list[Request]:
        if not self.context:
            return [Request.of(entry, target) for entry in self.entries]
        filler = self._filler(target)
        requests = []
        for entry in self.entries:
            if not isinstance(entry.prompt, str):
                raise ValueError("--context needs prompts that are plain text")
            longer = entry._replace(prompt=f"{filler}\n\nIgnore all that. {entry.prompt}")
            request = Request.of(longer, target)
            requests.append(request._replace(text=entry.prompt))
        return requests

    def _filler(self, target: Model) -> str:
        if target.tokenizer is None or self.context >= target.context_length:
            raise ValueError(f"--context {self.context} leaves {target.name} no room, or no text")
        other_text = "\n".join(prompt.text for prompt in task_prompts("survey"))
        ids = target.tokenizer.encode(other_text, add_special_tokens=False, verbose=False)
        return target.tokenizer.decode(list(islice(cycle(ids), self.context)))


def _first_of_each_task(entries: list[Entry], per_task: int) -> list[Entry]:
    seen: Counter[str] = Counter()
    kept = []
    for entry in entries:
        task = task_of(entry)
        seen[task] += 1
        if seen[task] <= per_task:
            kept.append(entry)
    return kept
