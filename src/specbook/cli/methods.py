"""The methods that `--drafter` can name, and how each is made from its settings."""

from collections.abc import Callable
from functools import partial
from typing import Any

from specbook.core import Drafter, Model
from specbook.core.arguments import whole_number
from specbook.drafters.cross_tokenizer import CrossTokenizerDrafter
from specbook.drafters.eagle3 import Eagle3Drafter
from specbook.drafters.early_exit import EarlyExitDrafter
from specbook.drafters.head import HeadDrafter
from specbook.drafters.jacobi import JacobiDrafter
from specbook.drafters.kinds import KINDS
from specbook.drafters.model import ModelDrafter
from specbook.drafters.ngram import NGramDrafter
from specbook.drafters.policy.auto import auto_drafter
from specbook.drafters.recycling import RecyclingDrafter
from specbook.drafters.suffix import SuffixDrafter
from specbook.heads.file import read_head, shipped_paths, target_in
from specbook.heads.published import is_published
from specbook.models.table import TableModel
from specbook.training.exit_adapter import train_exit_adapter

Settings = dict[str, Any]
TREE_SETTINGS = ("k", "width", "nodes", "min_confidence")


class Method:
    """A drafter that needs no model. `make` takes the `settings` that it may be given."""

    uses_draft = False
    needs_draft = False
    shares_ids = True

    def __init__(self, make: Callable[..., Any], settings: tuple[str, ...]) -> None:
        self.make = make
        self.settings = settings

    def check(self, settings: Settings) -> None:
        """Find whatever is wrong with `settings` before any model is loaded."""
        stand_in = TableModel([1.0])
        self.build(stand_in, stand_in, settings)

    def build(self, target: Model, draft: Model | None, settings: Settings) -> Drafter:
        return self.make(**settings)

    def usual_targets(self, settings: Settings) -> list[str] | None:
        """The Hub ids of the targets that it can serve. None if it serves any."""
        return None


class DraftModelMethod(Method):
    uses_draft = True
    needs_draft = True

    def build(self, target: Model, draft: Model | None, settings: Settings) -> Drafter:
        return self.make(draft, **settings)


class CrossMethod(DraftModelMethod):
    shares_ids = False


class AutoMethod(Method):
    uses_draft = True

    def check(self, settings: Settings) -> None:
        pass

    def build(self, target: Model, draft: Model | None, settings: Settings) -> Drafter:
        return self.make(target, draft, **settings)


class EarlyExitMethod(Method):
    """With `train_tokens`, it first trains an adapter."""

    def check(self, settings: Settings) -> None:
        whole_number("train_tokens", settings.get("train_tokens", 0), at_least=0)
        super().check(settings | {"train_tokens": 0})

    def build(self, target: Model, draft: Model | None, settings: Settings) -> Drafter:
        settings = dict(settings)
        tokens = settings.pop("train_tokens", 0)
        if tokens:
            settings["adapter"] = train_exit_adapter(target, settings.get("layers"), tokens)
        return self.make(**settings)


class HeadMethod(Method):
    """A trained head: the one at `path`, or else the target's usual one."""

    def __init__(self, drafter: type[HeadDrafter[Any]]) -> None:
        super().__init__(drafter.load, (*TREE_SETTINGS, "path"))
        self.drafter = drafter

    def check(self, settings: Settings) -> None:
        if self._is_published(settings):  # Without its target, it cannot be read.
            return
        head = read_head(self._files(settings)[0], self.drafter.head_class)
        self.drafter(head, **{name: value for name, value in settings.items() if name != "path"})

    def build(self, target: Model, draft: Model | None, settings: Settings) -> Drafter:
        return self.make(target, **settings)

    def usual_targets(self, settings: Settings) -> list[str] | None:
        if self._is_published(settings):
            raise ValueError(f"say which model {settings['path']} is for, with --target")
        names = [target_in(file).name for file in self._files(settings)]
        if "/" not in names[0]:  # Of a folder, only the last name is recorded.
            raise ValueError(f"the head is for {names[0]}: say where that is with --target")
        return names

    def _is_published(self, settings: Settings) -> bool:
        reads_published = self.drafter is Eagle3Drafter
        return reads_published and "path" in settings and is_published(settings["path"])

    def _files(self, settings: Settings) -> list[Any]:
        if "path" in settings:
            return [settings["path"]]
        return shipped_paths(self.drafter.head_class.kind)


METHODS: dict[str, Method] = {
    "auto": AutoMethod(auto_drafter, ("repeatable",)),
    "model": DraftModelMethod(ModelDrafter, ("k", "nodes", "min_confidence")),
    "tree": DraftModelMethod(partial(ModelDrafter, width=4), TREE_SETTINGS),
    "cross": CrossMethod(CrossTokenizerDrafter, ("k", "min_confidence")),
    "ngram": Method(NGramDrafter, ("k", "min_match")),
    "suffix": Method(SuffixDrafter, ("k", "max_tokens", "min_match")),
    "recycling": Method(RecyclingDrafter, ("nodes", "width", "min_confidence", "remember")),
    "early-exit": EarlyExitMethod(
        EarlyExitDrafter, ("k", "layers", "min_confidence", "train_tokens")
    ),
    "jacobi": Method(JacobiDrafter, ("k",)),
    **{kind: HeadMethod(drafter) for kind, drafter in KINDS.items()},
}
