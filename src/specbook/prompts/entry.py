"""One prompt, with all that comes with it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from specbook.api.prompt import Prompt, Tools, as_request, encode
from specbook.core import Model


class Entry(NamedTuple):
    """`place` says where the prompt came from, such as "chats.jsonl, line 3", for errors."""

    prompt: Prompt
    tools: Tools | None = None
    chat_template_kwargs: Mapping[str, Any] | None = None
    category: str | None = None
    place: str = ""

    def with_settings(self, tools: Tools | None, kwargs: Mapping[str, Any] | None) -> "Entry":
        """Add what was given for all the prompts, unless this one's own record disagrees."""
        if not isinstance(kwargs, Mapping | None):
            raise ValueError(f"chat_template_kwargs must be a dict, not {type(kwargs).__name__}")
        if tools and self.tools and tools != self.tools:
            raise ValueError(f"{self.place} has other tools than those given: keep one set")
        merged = dict(self.chat_template_kwargs or {})
        for name, value in (kwargs or {}).items():
            if merged.get(name, value) != value:
                raise ValueError(
                    f"{self.place} sets {name!r} in its own chat_template_kwargs: keep one value"
                )
            merged[name] = value
        return self._replace(tools=tools or self.tools, chat_template_kwargs=merged or None)

    def as_request(self, target: Model) -> "Entry":
        """With text made a chat message, if `target` can chat."""
        if isinstance(self.prompt, str):
            return self._replace(prompt=as_request(target, self.prompt))
        return self

    def encode(self, target: Model) -> list[int]:
        kwargs = self.chat_template_kwargs
        try:
            return encode(target, self.prompt, tools=self.tools, chat_template_kwargs=kwargs)
        except ValueError as error:
            raise ValueError(f"{self.place}: {error}") from error
