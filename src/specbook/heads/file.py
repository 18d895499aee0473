"""A trained head as a file: its weights, its target's identity, and how it was made."""

from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from specbook.core import Model
from specbook.heads.head import OWN_CLASSES, Head
from specbook.heads.identity import Identity
from specbook.heads.storage import open_file, prefixed, tensors_under, write_file

H = TypeVar("H", bound=Head)

BITS = (16, 8)
SHIPPED = Path(__file__).with_name("shipped")
"""The heads that come with the package: a folder for each target, and a file for each kind."""


def save_head(head: Head, path: str | Path, bits: int = 16) -> None:
    """With 8 `bits`, each row of a matrix is stored as whole numbers and one scale."""
    weights = head.state_dict()
    scales = {}
    for name, parameter in head.named_parameters(remove_duplicate=False):
        if bits == 8 and parameter.ndim == 2:
            weights[name], scales[name] = _in_8_bits(parameter.detach())
        else:
            weights[name] = parameter.half()
    tensors, facts = head.identity.stored()
    tensors |= prefixed("head.", weights) | prefixed("scale.", scales)
    write_file(Path(path).expanduser(), "head", tensors, facts | head.facts())


def _in_8_bits(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Whole numbers [rows, columns] and scales [rows, 1], whose product is close to `matrix`."""
    scales = matrix.abs().amax(dim=1, keepdim=True).float() / 127
    whole_numbers = (matrix / scales.clamp(min=1e-30)).round()
    return whole_numbers.to(torch.int8), scales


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
        for name, scales in tensors_under(file, "scale.").items():
            if scales.shape != (len(weights[name]), 1):
                raise ValueError(f"{path} is damaged: the scales of {name} are misshapen")
            weights[name] = weights[name] * scales
        if "class" in facts:
            head_class = _own_class(facts["class"], facts["kind"], path)
        with torch.random.fork_rng(devices=[]):  # Its first weights are random.
            head = head_class.from_facts(identity, weights["vocabulary"], facts)
        head.record = facts["record"]
    try:
        head.load_state_dict(weights)
    except RuntimeError as error:
        if "class" in facts:
            raise ValueError(
                f"the weights in {path} do not fit the class {facts['class']}: it has changed "
                "since that head was trained"
            ) from error
        raise ValueError(f"{path} is damaged: it has missing or misshapen weights") from error
    if not all(weight.isfinite().all() for weight in weights.values()):
        raise ValueError(f"{path} is damaged: some of its weights are not finite")
    return head.float().requires_grad_(False).eval()


def _own_class(name: str, kind: str, path: Path) -> Any:
    if name not in OWN_CLASSES or OWN_CLASSES[name].package_kind() != kind:
        raise ValueError(
            f"{path} holds a {name}, which is its author's own class of {kind} head. Load it from "
            "Python, after you define or import that class"
        )
    return OWN_CLASSES[name]


def shipped_paths(kind: str) -> list[Path]:
    """Every head of this `kind` that comes with the package, the smallest first."""
    return sorted(SHIPPED.glob(f"*/{kind}.safetensors"), key=lambda path: path.stat().st_size)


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
