"""A file or a list of prompts, as entries."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from specbook.api.prompt import Prompt, Tools
from specbook.prompts.entry import Entry
from specbook.prompts.file import read_prompt_file

Prompts = str | Path | Iterable[Prompt | Entry]
"""A file's name, or a list."""


def entries_in(
    prompts: Prompts,
    column: str | None = None,
    tools: Tools | None = None,
    chat_template_kwargs: Mapping[str, Any] | None = None,
) -> list[Entry]:
    """Each prompt with these settings. It needs no model, so a mistake shows before one loads."""
    if isinstance(prompts, str | Path):
        by_place = read_prompt_file(Path(prompts).expanduser(), column)
    elif not isinstance(prompts, Iterable) or isinstance(prompts, Mapping):
        raise ValueError(f"prompts must be a file or a list, not {type(prompts).__name__}")
    elif column is not None:
        raise ValueError("column names a field of a file, but prompts is a list")
    else:
        by_place = {f"prompts[{number}]": prompt for number, prompt in enumerate(prompts)}
    if not by_place:
        raise ValueError("prompts is empty")

    entries = []
    for place, prompt in by_place.items():
        entry = prompt if isinstance(prompt, Entry) else Entry(prompt)
        entry = entry._replace(place=entry.place or place)
        entries.append(entry.with_settings(tools, chat_template_kwargs))
    return entries
