"""The kinds of trained head. The commands, the advisor and the trainer all go by this one list."""

import logging
from pathlib import Path
from typing import Any

from specbook.core import Model
from specbook.drafters.block import BlockDrafter
from specbook.drafters.eagle3 import Eagle3Drafter
from specbook.drafters.head import HeadDrafter
from specbook.drafters.medusa import MedusaDrafter
from specbook.drafters.mtp import MTPDrafter, native_head
from specbook.heads.file import kind_in, read_head, shipped_for
from specbook.heads.head import Head
from specbook.heads.published import is_published, read_published

KINDS: dict[str, type[HeadDrafter[Any]]] = {
    drafter.head_class.kind: drafter
    for drafter in (Eagle3Drafter, MTPDrafter, BlockDrafter, MedusaDrafter)
}
"""Each kind's drafter, the one that guesses best first. A drafter names its `head_class`."""

notices = logging.getLogger("specbook")


def load_head(path: str | Path) -> Head:
    """The head in a file of ours, of whatever kind."""
    kind = kind_in(path)
    if kind not in KINDS:
        raise ValueError(f"{path} holds a {kind} head, which this specbook lacks: upgrade it")
    return read_head(path, KINDS[kind].head_class)


def read_any_head(source: str | Path, target: Model) -> Head:
    """The head in a file of ours, or else in a published folder or Hub repository."""
    if is_published(source):
        return read_published(source, target)
    return load_head(source)


def drafter_for(head: Head) -> HeadDrafter[Any]:
    """A drafter with its usual settings, for a head of any kind."""
    return KINDS[str(head.package_kind())](head)


def shipped_drafter(kind: str, target: Model) -> HeadDrafter[Any] | None:
    """A drafter with the head of this `kind` that ships for `target`, if one can serve it."""
    drafter = KINDS[kind]
    try:
        return drafter.load(target, shipped_for(target, kind))
    except ValueError:
        return None


def best_head_drafter(target: Model) -> HeadDrafter[Any] | None:
    """A drafter with the target's own MTP layer, or else with the best head that ships for it."""
    try:
        native = native_head(target)
    except ValueError as error:
        notices.warning("Drafting goes on without a head: %s", error)
        return None
    if native:
        return drafter_for(native)
    for kind in KINDS:
        drafter = shipped_drafter(kind, target)
        if drafter:
            return drafter
    return None
