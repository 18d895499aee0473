"""A trained head as a file: float16 weights, its target's identity, and how it was made."""

from pathlib import Path
from typing import TypeVar

import torch

from specbook.core import Model
from specbook.heads.head import Head
from specbook.heads.identity import Identity
from specbook.heads.storage import open_file, prefixed, tensors_under, write_file

H = TypeVar("H", bound=Head)

SHIPPED = Path(__file__).with_name("shipped")
"""The heads that come with the package: a folder for each target, and a file for each kind."""


def save_head(head: Head, path: str | Path) -> None:
    tensors, facts = head.identity.stored()
    weights = {name: parameter.half() for name, parameter in head.named_parameters()}
    tensors |= prefixed("head.", head.state_dict() | weights)
    write_file(Path(path).expanduser(), "head", tensors, facts | head.facts())


def kind_in(path: str | Path) -> str:
    """The kind of the head in the file at `path`."""
    with open_file(Path(path).expanduser(), "head") as (_, facts):
        return facts["kind"]


def target_in(path: str | Path) -> Identity:
    """The target of the head in the file at `path`."""
    with open_file(Path(path).expanduser(), "head") as (file, facts):
        return Identity.read(file, facts)


def read_head(path: str | Path, head_class: type[H]) -> H:
    """The head in the file at `path`, in float32 on the CPU."""
    path = Path(path).expanduser()
    with open_file(path, "head") as (file, facts):
        if facts["kind"] != head_class.kind:
            raise ValueError(f"{path} holds a {facts['kind']} head, not a {head_class.kind} head")
        identity = Identity.read(file, facts)
        weights = tensors_under(file, "head.")
        with torch.device("meta"):  # Random first weights would disturb the global generator.
            head = head_class.from_facts(identity, weights["vocabulary"], facts)
        head.record = facts["record"]
    try:
        head.load_state_dict(weights, assign=True)
    except RuntimeError as error:
        raise ValueError(f"{path} is damaged: it has missing or misshapen weights") from error
    if not all(weight.isfinite().all() for weight in weights.values()):
        raise ValueError(f"{path} is damaged: some of its weights are not finite")
    return head.float().requires_grad_(False)


def shipped_paths(kind: str) -> list[Path]:
    """Every head of this `kind` that comes with the package."""
    return sorted(SHIPPED.glob(f"*/{kind}.safetensors"))


def shipped_for(target: Model, kind: str) -> Path:
    """The head of this `kind` that comes with the package for `target`, whatever it is called."""
    identity = Identity.of(target)
    others = []
    for path in shipped_paths(kind):
        made_for = target_in(path)
        if made_for.difference_from(identity) is None:
            return path
        others.append(made_for.name)
    raise ValueError(
        f"the shipped {kind} head was made for another target, {' or '.join(others)}, and not for "
        f"{target.name}: train one with specbook train-head"
    )
