"""The prompts of a benchmark: the book's own or a file's, chosen before any model is loaded."""

import argparse
import json
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

from specbook.api.prompt import encode
from specbook.bench.methods import Request
from specbook.core import Model
from specbook.core.arguments import whole_number
from specbook.prompts.file import Entries, prompts_for, read_prompt_file
from specbook.prompts.tasks import task_prompts


@dataclass(frozen=True)
class Selection:
    """Some `entries` with their `tasks`, from `source`, to stand behind `context` other tokens."""

    source: str
    tasks: list[str]
    entries: Entries
    context: int

    @classmethod
    def of(cls, options: argparse.Namespace) -> "Selection":
        context = whole_number("--context", options.context, at_least=0)
        if options.prompts is None:
            split = options.split or "report"
            prompts = task_prompts(split, options.per_task, options.task)
            entries = {f"prompt {n}": prompt.text for n, prompt in enumerate(prompts, start=1)}
            return cls(f"the {split} split", [prompt.task for prompt in prompts], entries, context)
        if options.split or options.task:
            raise ValueError("--split and --task choose the book's prompts: drop them or --prompts")
        if options.per_task is not None:
            whole_number("--per-task", options.per_task, at_least=1)
        path = Path(options.prompts).expanduser()
        entries = dict(islice(read_prompt_file(path, options.column).items(), options.per_task))
        return cls(path.name, ["yours"] * len(entries), entries, context)

    def requests(self, target: Model) -> list[Request]:
        entries = self.entries
        if self.context:
            if not all(isinstance(entry, str) for entry in entries.values()):
                raise ValueError("--context needs prompts that are plain text")
            filler = self._filler(target)
            entries = {
                place: f"{filler}\n\nIgnore all that. {text}" for place, text in entries.items()
            }
        ids = [encode(target, prompt) for prompt in prompts_for(target, entries)]
        shown = [
            text if isinstance(text, str) else json.dumps(text) for text in self.entries.values()
        ]
        return [Request(*each) for each in zip(self.tasks, shown, ids, strict=True)]

    def _filler(self, target: Model) -> str:
        if target.tokenizer is None or self.context >= target.context_length:
            raise ValueError(f"--context {self.context} leaves {target.name} no room, or no text")
        other_text = "\n".join(prompt.text for prompt in task_prompts("survey"))
        ids = target.tokenizer.encode(other_text, add_special_tokens=False, verbose=False)
        return target.tokenizer.decode(list(islice(cycle(ids), self.context)))
