"""The files that we write: each is whole or absent, and can be shared without naming a folder.

It needs only the standard library, because `tools/` uses it where the package is not installed.
"""

import os
import re
import shutil
from pathlib import Path, PureWindowsPath

DESCRIPTORS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/")
"""Names for a file that is already open, which a new file in its place would not reach."""

_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")
_FOLDERS = re.compile(
    r"""
    (?<![\w/\\.)]) (?!(?<=:)//)           # Not within a word, a ratio or a web address.
    (?: [A-Za-z]: | ~\w* | \.\.? )?       # A drive, a home folder, or this folder.
    [\\/]+ (?=\S)
    (?: [^\\/:"\n]* [^\\/:"'\s] [\\/]+ )*  # Folders, whose names may hold spaces.
    (?: [\w-]+ (?![\w-]|\.\w) )?          # A last name with no suffix may be a folder too.
    """,
    re.VERBOSE,
)


def write_whole(path: Path, content: bytes) -> None:
    """Write all of `content` or none, so that a crash or a full disk cannot damage an older file.

    A link is followed. A pipe or a device cannot be replaced, so it is written to as it is.
    """
    if is_stream(path):
        with path.open("ab") as stream:
            stream.write(content)
        return
    path = path.resolve()
    unfinished = path.with_name(f"{path.name}.{os.getpid()}.unfinished")
    try:
        with unfinished.open("wb") as file:
            if path.exists():
                shutil.copymode(path, unfinished)  # A private file stays private.
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def is_stream(path: Path) -> bool:
    """Whether `path` is a pipe, a device or an open descriptor, and so keeps no older content."""
    if not path.exists() or path.is_dir():
        return False
    return not path.is_file() or str(path).startswith(DESCRIPTORS)


def can_write(path: Path) -> bool:
    """Whether `write_whole` is allowed to write `path`."""
    if is_stream(path):
        return os.access(path, os.W_OK)
    if path.is_dir() or (path.exists() and not os.access(path, os.W_OK)):
        return False
    folder = Path(os.path.realpath(path)).parent
    return folder.is_dir() and os.access(folder, os.W_OK)


def last_name(source: str) -> str:
    """What to call a model or a head in public: a Hub id as it is, and a path by its last name."""
    path = Path(source)
    is_local = path.suffix == ".safetensors" or os.path.exists(path)  # noqa: PTH110 (never raises)
    if _HUB_ID.fullmatch(source) and not is_local:
        return source
    return PureWindowsPath(source).name or source  # It splits at either kind of slash.


def without_folders(message: str) -> str:
    """An error's `message`, with each path in it cut down to the name of its file."""
    return _FOLDERS.sub(".../", message)
