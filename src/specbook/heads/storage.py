"""The files that training leaves behind: safetensors, with a kind, a version and some JSON."""

import glob
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from specbook.files import last_name, write_whole

FORMAT_VERSIONS = {"head": 2, "checkpoint": 2, "shard": 1}
"""The versions that we write. Each only adds to the one before, so one reader serves them all."""


def write_file(
    path: Path, kind: str, tensors: Mapping[str, Tensor], facts: Mapping[str, Any]
) -> None:
    """Write all of the file or none of it, so that an interruption cannot damage an older one."""
    header = {"specbook": kind, "format_version": FORMAT_VERSIONS[kind], **facts}
    if "target" in header:  # A model object is named after the whole path that it was read from.
        header["target"] = last_name(str(header["target"]))
    stored = {}
    for name, tensor in tensors.items():  # Copies, because safetensors refuses shared memory.
        stored[name] = tensor.detach().to("cpu", copy=True).contiguous()
    _remove_abandoned(path.resolve())
    write_whole(path, save(stored, metadata={"facts": json.dumps(header)}))


def _remove_abandoned(path: Path) -> None:
    """Remove what `write_whole` left of `path` if it was killed, since that can be gigabytes."""
    for left in path.parent.glob(f"{glob.escape(path.name)}.*.unfinished"):
        writer = left.suffixes[-2][1:]
        if writer.isdecimal() and not psutil.pid_exists(int(writer)):
            left.unlink(missing_ok=True)


@contextmanager
def open_file(path: Path, kind: str) -> Iterator[tuple[Any, dict[str, Any]]]:
    """An open safetensors file and its facts, or an error that says what is wrong with it."""
    if not path.is_file():
        raise ValueError(f"there is no {kind} file at {path}")
    try:
        with safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            facts = json.loads(metadata.get("facts", "{}"))
            found = facts.pop("specbook", None)
            version = facts.pop("format_version", None)
            if found != kind:
                what = f"a training {found}" if found in ("checkpoint", "shard") else "another file"
                raise ValueError(f"{path} is not a specbook {kind}, but {what}")
            if version not in range(1, FORMAT_VERSIONS[kind] + 1):
                raise ValueError(
                    f"{path} has format version {version}, and this specbook reads up to "
                    f"{FORMAT_VERSIONS[kind]}: upgrade specbook"
                )
            yield file, facts
    except (SafetensorError, json.JSONDecodeError, KeyError) as error:
        raise ValueError(
            f"{path} is truncated, damaged or not a safetensors file ({error})"
        ) from error


def tensors_under(file: Any, prefix: str) -> dict[str, Tensor]:
    """Copies of the tensors of an open `file` whose names start with `prefix`, without it."""
    names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118
    return {name.removeprefix(prefix): file.get_tensor(name).clone() for name in names}


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {prefix + name: tensor for name, tensor in tensors.items()}
