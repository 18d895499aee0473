"""The frame of every benchmark's report: its runs and their conditions, its file and its page.

A kind of benchmark adds only the arithmetic on its own runs, and its tables.
"""

import html
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

import torch

from specbook.api.view import printable
from specbook.files import last_name
from specbook.timing import machine
from specbook.verify.divergence import Divergence

R = TypeVar("R")

FORMAT_VERSION = 1
REPORT = "a benchmark report"
RECORDED = Path(__file__).with_name("recorded")
"""The runs behind the results page. They ship with the package, because chapters plot them."""
SAMPLING_SETTINGS = ("temperature", "top_k", "top_p", "min_p", "repetition_penalty")

# A path ends at the next setting, at the next drafter, or at a closing remark in brackets.
_PATH_SETTING = re.compile(r"(?P<key>path\s*=\s*)(?P<path>.+?)(?=[,+]| \([^()]*\)$|$)", re.I)


@dataclass(frozen=True, repr=False)
class Recording(ABC, Generic[R]):
    """All that one benchmark measured. `kinds` are the names that its file may give it."""

    kinds: ClassVar[tuple[str, ...]]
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
            if content["kind"] not in cls.kinds:
                raise ValueError(f"it measures {content['kind']}, not {cls.kinds[0]}")
            facts = {name: content[name] for name in ("date", "settings", "hardware", "versions")}
            runs = [cls.read_run(stored) for stored in content["runs"]]
            recording = cls(**facts, runs=runs)
            # Anything that is missing shows now, and not in a later chart.
            recording.shareable().as_text()
        return recording

    @property
    def kind(self) -> str:
        return self.kinds[0]

    @staticmethod
    @abstractmethod
    def read_run(stored: dict[str, Any], /) -> R: ...

    @staticmethod
    def store_run(run: Any, /) -> dict[str, Any]:
        return asdict(run)

    @abstractmethod
    def figures(self) -> dict[str, Any]:
        """The headline figures, for programs that read the file."""

    @abstractmethod
    def sections(self) -> list[str]:
        """Its paragraphs and tables. An empty one is left out."""

    def as_text(self) -> str:
        """Tables that read well in a terminal and are also Markdown."""
        sections = [section for section in self.sections() if section]
        return printable("\n\n".join(sections)) + "\n"

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        text = html.escape(self.as_text())
        return f'<pre class="mathjax_ignore tex2jax_ignore" style="overflow-x:auto">{text}</pre>'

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
        content = {"format_version": FORMAT_VERSION, "kind": self.kind, "summary": report.figures()}
        content |= vars(report)
        content["runs"] = [self.store_run(run) for run in report.runs]
        # A setting may be one of NumPy's numbers.
        return json.dumps(content, indent=1, default=lambda number: number.item()) + "\n"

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


def sampling_in_words(settings: Mapping[str, Any]) -> str:
    """Such as "temperature 0.7, top-p 0.9". Greedy decoding has no use for the cuts of the tail."""
    words = ["greedy"]
    if settings.get("temperature"):
        words = [f"temperature {settings['temperature']:g}"]
        for cut in ("top_k", "top_p", "min_p"):
            if settings.get(cut):
                words.append(f"{cut.replace('_', '-')} {settings[cut]:g}")
    if settings.get("repetition_penalty", 1) != 1:
        words.append(f"repetition penalty {settings['repetition_penalty']:g}")
    return ", ".join(words)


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
