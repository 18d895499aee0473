"""The book's public address: the `repository` setting of _config.yml."""

import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import yaml

from tools.package import write_whole

GITHUB = "https://github.com/"


class Repository(NamedTuple):
    """Where the book is published. `url` is empty while it is not."""

    url: str
    branch: str

    def colab_link(self, chapter: str) -> str:
        path = f"{self.url.removeprefix(GITHUB)}/blob/{self.branch}/notebooks/{chapter}.ipynb"
        return f"https://colab.research.google.com/github/{quote(path)}"


def checked(url: str) -> str:
    """`url` without a final slash or ".git". It goes into code and links, so it must be plain."""
    plain = url.removesuffix("/").removesuffix(".git")
    if url and not re.fullmatch(rf"{re.escape(GITHUB)}[\w-]+/(?!\.+$)[\w.-]+", plain, re.ASCII):
        raise ValueError(
            f"the address must look like {GITHUB}OWNER/NAME, since Colab opens notebooks from "
            f"GitHub. It is {url!r}"
        )
    return plain


def read_repository(config: Path) -> Repository:
    setting = yaml.safe_load(config.read_text(encoding="utf-8"))["repository"]
    return Repository(checked(str(setting["url"] or "")), str(setting["branch"]))


def write_url(config: Path, url: str) -> None:
    # One line is replaced, because dumping the YAML would drop its comments.
    line = r"(?m)^(repository:.*\n(?: .*\n)*? +url:).*"
    text, found = re.subn(line, rf'\1 "{checked(url)}"', config.read_text(encoding="utf-8"))
    if not found:
        raise ValueError(f"{config} has no `url:` line under `repository:`")
    write_whole(config, text.encode())
