"""Where a model's files lie: a folder, or a snapshot of a repository on the Hugging Face Hub.

A snapshot is a folder in `huggingface_hub`'s cache that fills as files are asked for. What the
repository holds is told by its list of files, so a failed download never looks like an absent file.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub import constants, errors
from huggingface_hub.utils import filter_repo_objects, tqdm

HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
MOST_LISTED = 30
ALWAYS_SOUGHT = (
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
)
"""Loading a model with `transformers` leaves each of these in the cache, or a note that it is
absent."""


class Folder:
    """Files that are all on this machine."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.names = {file.name for file in path.glob("*")}

    def first_of(self, names: Sequence[str]) -> str | None:
        """The first of `names` that the model has."""
        return next((name for name in names if name in self.names), None)

    def gguf_files(self) -> str:
        """The names of its GGUF files, for a message. Empty if it has none."""
        names = sorted(name for name in self.names if has_gguf_suffix(name))
        if len(names) > MOST_LISTED:
            names[MOST_LISTED:] = ["and more"]
        return ", ".join(names)

    def fetch(self, patterns: Sequence[str]) -> None:
        """See that every file that matches one of `patterns` is in `path`."""


class Snapshot(Folder):
    """The newest commit of `repository`, or the cached one if the Hub does not answer."""

    def __init__(self, repository: str) -> None:
        self.repository = repository
        self.outage: Exception | None = None
        try:
            # Asked first, because `snapshot_download` would wait for ever on a silent network.
            hub.model_info(repository, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        except Exception as error:
            self.outage = error
        super().__init__(self._download(["config.json"], tqdm_class=NoProgressBar))
        try:
            listed = hub.get_cached_repo_tree(repository, revision=self.path.name)
            self.names = {file.path for file in listed}
        except errors.CachedRepoTreeNotFoundError:
            self.names |= self._unaccounted_for()
            self.outage = self.outage or ConnectionError("it sent no list of files")

    def _unaccounted_for(self) -> set[str]:
        """A cache that was filled file by file has no list, only notes of what is absent."""
        notes = self.path.parents[1] / ".no_exist" / self.path.name
        if self.outage and not notes.exists():
            return set()  # Some mirrors leave no notes. Then the files are all there is to go by.
        return {name for name in ALWAYS_SOUGHT if not (notes / name).exists()}

    def first_of(self, names: Sequence[str]) -> str | None:
        at_hand = [name for name in names if (self.path / name).is_file()]
        if self.outage and at_hand:
            return at_hand[0]
        return super().first_of(names)

    def fetch(self, patterns: Sequence[str]) -> None:
        wanted = filter_repo_objects(sorted(self.names), allow_patterns=list(patterns))
        missing = [name for name in wanted if not (self.path / name).is_file()]
        if missing and self.outage:
            raise ValueError(
                f"{self.repository} is only partly downloaded: {missing[0]} is missing, "
                f"and {explain(self.outage)}"
            )
        if missing:
            self._download(missing, revision=self.path.name)

    def _download(self, names: list[str], **options: Any) -> Path:
        try:
            path = hub.snapshot_download(
                self.repository, allow_patterns=names, local_files_only=bool(self.outage), **options
            )
        except Exception as error:
            if self.outage:
                problem = f"the model {self.repository!r} was not found on this machine"
                raise ValueError(f"{problem}, and {explain(self.outage)}") from self.outage
            problem = f"{self.repository} could not be downloaded"
            raise ValueError(f"{problem}: {explain(error)}") from error
        return Path(path)


class NoProgressBar(tqdm):
    """A model that is cached should load in silence."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        options["disable"] = True
        super().__init__(*arguments, **options)


def has_gguf_suffix(name: str) -> bool:
    return name.lower().endswith(".gguf")


def explain(error: Exception) -> str:
    """Why the Hub supplied nothing, and what to do about it."""
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "offline mode is on. Unset HF_HUB_OFFLINE and connect once to download it"
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return (
            "the Hugging Face Hub does not offer it. Check the name, and run `hf auth login` "
            "if the model is private or gated"
        )
    cause = in_one_line(error)
    if isinstance(error, errors.HfHubHTTPError):
        cause = f"HTTP {error.response.status_code}"
    return f"the transfer from the Hugging Face Hub failed ({cause}). Try again"


def in_one_line(error: Exception) -> str:
    """The start of a library's message, which may run to pages."""
    message = " ".join(str(error).split())
    return message[:200] or type(error).__name__
