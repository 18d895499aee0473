"""What every kind of benchmark stores: its runs, where and how they were made, and a JSON file."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

import torch

from specbook.files import last_name
from specbook.timing import machine
from specbook.verify.divergence import Divergence

R = TypeVar("R")

FORMAT_VERSION = 1
REPORT = "a benchmark report"
RECORDED = Path(__file__).with_name("recorded")
"""The runs behind the results page. They ship with the package, because chapters plot them."""

# A path ends at the next setting, at the next drafter, or at a closing remark in brackets.
_PATH_SETTING = re.compile(r"(?P<key>path\s*=\s*)(?P<path>.+?)(?=[,+]| \([^()]*\)$|$)", re.I)


@dataclass(frozen=True)
class Recording(ABC, Generic[R]):
    """All that one benchmark measured. `kind` names the benchmark in its file."""

    kind: ClassVar[str]
    date: str
    settings: dict[str, Any]
    hardware: dict[str, Any]
    versions: dict[str, str]
    runs: list[R]

    @classmethod
    def made_here(cls, device: torch.device, settings: dict[str, Any], runs: list[R]) -> Self:
        today = date.today().isoformat()
        return cls(today, settings, machine.hardware(device), machine.versions(), runs)

    @classmethod
    def read(cls, path: str | Path) -> Self:
        """Open a file that `specbook bench --json` wrote."""
        content = stored_in(path)
        with named_faults(path):
            if content["kind"] != cls.kind:
                raise ValueError(f"it measures {content['kind']}, not {cls.kind}")
            facts = {name: content[name] for name in ("date", "settings", "hardware", "versions")}
            recording = cls(**facts, runs=[cls.read_run(**run) for run in content["runs"]])
            # Anything that is missing shows now, and not in a later chart.
            recording.shareable().as_text()
        return recording

    @staticmethod
    @abstractmethod
    def read_run(**fields: Any) -> R: ...

    @abstractmethod
    def figures(self) -> dict[str, Any]:
        """The headline figures, for programs that read the file."""

    @abstractmethod
    def as_text(self) -> str:
        """Tables that read well in a terminal and are also Markdown."""

    def shareable(self) -> Self:
        """A copy with no text of the user's prompts, and none of the folders of their files."""
        settings = dict(self.settings)
        for model in ("target", "draft"):
            if settings.get(model):
                settings[model] = last_name(settings[model])
        if settings.get("drafter"):
            settings["drafter"] = shareable_drafter(settings["drafter"])
        return replace(self, settings=settings)

    def to_json(self, include_private: bool = False) -> str:
        """The report's file. It is `shareable` unless `include_private` is true."""
        report = self if include_private else self.shareable()
        header = {"format_version": FORMAT_VERSION, "kind": self.kind, "summary": report.figures()}
        return json.dumps(header | asdict(report), indent=1) + "\n"

    @property
    def divergences(self) -> list[Divergence]:
        """Where a method of ours left plain decoding's text."""
        return []

    @property
    def processor(self) -> str:
        cpu = "{cpu} ({instructions}), {threads} threads".format(**self.hardware)
        return self.hardware["gpu"] or cpu

    def conditions(self, *lines: str) -> str:
        """`lines` as a list, followed by the machine and the versions."""
        machine_line = f"Machine: {self.processor}, {self.hardware['system']}, {self.date}"
        versions = ", ".join(f"{name} {number}" for name, number in self.versions.items())
        return "\n".join(f"- {line}" for line in (*lines, machine_line, f"Versions: {versions}"))


def shareable_drafter(name: str) -> str:
    """A `--drafter` such as "mtp:path=/home/ann/mine.safetensors,k=2", without the folders."""

    def shorten(setting: re.Match[str]) -> str:
        return setting["key"] + last_name(setting["path"])

    return _PATH_SETTING.sub(shorten, name)


def stored_in(path: str | Path, what: str = REPORT) -> dict[str, Any]:
    """The content of a report's file, of any kind, if its format is one that we read."""
    with named_faults(path, what):
        content = json.loads(Path(path).expanduser().read_bytes())
        version = float(content["format_version"])
    if version != FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version:g}, and this specbook reads {FORMAT_VERSION}: "
            "upgrade specbook"
        )
    return {"kind": "methods"} | content


@contextmanager
def named_faults(path: str | Path, what: str = REPORT) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise ValueError(f"{path} is not {what}: it has no {error}") from error
    except (TypeError, ValueError, ZeroDivisionError, IndexError, AttributeError) as error:
        raise ValueError(f"{path} is not {what}: {error}") from error
