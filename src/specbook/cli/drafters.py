"""What `--drafter` accepts: a name, its settings, and `+` for falling back.

For example `ngram`, `tree:nodes=16,width=4`, `tree:width=3x2x1` or `ngram:min_match=3+model`.
A head of your own is `mtp:path=FILE`.
"""

from dataclasses import dataclass
from typing import Any

from specbook.cli.methods import METHODS, AutoMethod, Method, Settings
from specbook.core import Drafter, Model
from specbook.core.arguments import whole_number
from specbook.drafters.kinds import KINDS
from specbook.drafters.policy.fallback import FallbackDrafter

EVERY_METHOD = (
    "auto",
    "model",
    "tree",
    "ngram",
    "suffix",
    "recycling",
    "ngram:min_match=3+model",
    "early-exit",
    "jacobi",
    *reversed(KINDS),
)
HELP = f"{', '.join(METHODS)}; with settings, as tree:nodes=16,width=4; or in turn, as ngram+model"


@dataclass(frozen=True)
class Choice:
    """One `--drafter`, checked as far as it can be before any model is loaded.

    An `optional` one came from `all`, and is left out if it cannot serve the target.
    """

    parts: list[tuple[Method, Settings]]
    optional: bool = False

    @classmethod
    def parse(cls, text: str, k: int | None = None, optional: bool = False) -> "Choice":
        """`k` is the depth of each part that has one and does not set its own."""
        if k is not None:
            whole_number("--k", k, at_least=0)
        try:
            parts = [_parse_part(part, k) for part in text.split("+")]
            if not optional:
                for method, settings in parts:
                    if k is not None and isinstance(method, AutoMethod):
                        raise ValueError("it chooses its own depth, so leave out --k")
                    method.check(settings)
        except ValueError as error:
            raise ValueError(f"--drafter {text}: {error}") from error
        return cls(parts, optional)

    @property
    def uses_draft(self) -> bool:
        return any(method.uses_draft for method, _ in self.parts)

    @property
    def needs_draft(self) -> bool:
        return any(method.needs_draft for method, _ in self.parts)

    @property
    def shares_ids(self) -> bool:
        """Whether its draft model, if it has one, must have the target's tokenizer."""
        return any(method.uses_draft and method.shares_ids for method, _ in self.parts)

    def head_targets(self) -> list[list[str]]:
        """For each head that it has to have, the Hub ids of the targets that the head serves."""
        if self.optional:
            return []
        targets = [method.usual_targets(settings) for method, settings in self.parts]
        return [names for names in targets if names]

    def build(self, target: Model, draft: Model | None) -> Drafter:
        drafters = [method.build(target, draft, settings) for method, settings in self.parts]
        return drafters[0] if len(drafters) == 1 else FallbackDrafter(*drafters)


def _parse_part(text: str, k: int | None) -> tuple[Method, Settings]:
    name, _, listed = text.partition(":")
    name = name.strip().lower()
    if name not in METHODS:
        raise ValueError(f"there is no drafter {name!r}. Choose from {', '.join(METHODS)}")
    method = METHODS[name]

    settings: Settings = {}
    if k is not None and "k" in method.settings:
        settings["k"] = k
    for entry in filter(str.strip, listed.split(",")):
        key, _, value = entry.partition("=")
        key = key.strip().lower().replace("-", "_")
        if key not in method.settings:
            raise ValueError(f"{name} has no setting {key!r}. It has {', '.join(method.settings)}")
        settings[key] = _parse_value(key, value.strip())
    return method, settings


def _parse_value(key: str, text: str) -> Any:
    if key == "path":
        return text
    text = text.lower()
    if text in ("true", "false"):
        return text == "true"
    try:
        if "x" in text:
            return [int(count) for count in text.split("x")]
        return float(text) if key == "min_confidence" else int(text)
    except ValueError:
        raise ValueError(f"{key} cannot be {text!r}") from None
