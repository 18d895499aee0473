"""Whether a model's name means a GGUF file, and where that file lies."""

import logging
import re
from pathlib import Path

from specbook.models.hub import HUB_ID, Snapshot, has_gguf_suffix

MAGIC = b"GGUF"
ON_THE_HUB = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)/(?P<file>.+)")
PART = re.compile(r"(?P<stem>.*)-\d{5}-of-(?P<count>\d{5})\.gguf")
"""How llama.cpp names the parts of a model that is split."""

notices = logging.getLogger("specbook")


def starts_as_gguf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def means_one_file(source: str | Path) -> bool:
    """Whether `source` is one file, which must be GGUF, and not a folder or a whole repository."""
    path = Path(source).expanduser()
    if path.is_dir():
        return False
    if not path.is_file():
        return has_gguf_suffix(path.name)
    # A stray file that is called "gpt2" must not hide the model of that name.
    may_be_hub_id = isinstance(source, str) and HUB_ID.fullmatch(source) and not path.suffix
    return not may_be_hub_id or starts_as_gguf(path)


def part_names(name: str) -> list[str]:
    """The names of all the parts of a model, given any one. Most models have only that one."""
    part = PART.fullmatch(name)
    if part is None or int(part["count"]) < 2:
        return [name]
    numbers = range(1, int(part["count"]) + 1)
    return [f"{part['stem']}-{number:05}-of-{part['count']}.gguf" for number in numbers]


def locate(source: str | Path) -> list[Path]:
    """The file `source`, or each of its parts. "owner/repository/file.gguf" is downloaded."""
    path = Path(source).expanduser()
    if not path.is_file():
        on_the_hub = ON_THE_HUB.fullmatch(source) if isinstance(source, str) else None
        if on_the_hub is None or path.parent.is_dir():
            raise ValueError(f"there is no file {str(source)!r}")
        path = _download(on_the_hub["repository"], on_the_hub["file"])

    parts = [path.with_name(name) for name in part_names(path.name)]
    for part in parts:
        if not part.is_file():
            raise ValueError(f"{path.name} is one part of a model, and {part.name} is missing")
    return parts


def _download(repository: str, file: str) -> Path:
    snapshot = Snapshot(repository)
    is_at_hand = (snapshot.path / file).is_file()
    if not is_at_hand and file not in snapshot.names:
        offered = snapshot.gguf_files() or "none"
        raise ValueError(f"{repository} has no {file}. Its GGUF files are: {offered}")
    if not is_at_hand and not snapshot.outage:
        notices.warning("Downloading %s from %s, once.", file, repository)
    snapshot.fetch(part_names(file))
    return snapshot.path / file
