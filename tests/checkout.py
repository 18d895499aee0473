"""The working tree as a git repository of its own, for the tests that install from one."""

import os
import shutil
import subprocess
from pathlib import Path

from chapters import ROOT
from tools.stamp import VERSION

# Without these, nothing but an installed copy can supply the package.
OUTSIDE = {k: v for k, v in os.environ.items() if k != "PYTHONPATH" and not k.startswith("GIT_")}


def run(*command, **options):
    """The standard output of a command that must succeed."""
    done = subprocess.run(command, capture_output=True, text=True, **{"env": OUTSIDE} | options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def site_packages(python):
    return Path(run(python, "-c", "import site; print(site.getsitepackages()[0])").strip())


def runtime_on_top_of(base_python, folder):
    """A new Python that sees the packages of `base_python`, but no link to the checkout."""
    run(base_python, "-m", "venv", "--without-pip", folder)
    python = folder / "bin/python"
    (site_packages(python) / "base.pth").write_text(str(site_packages(base_python)))
    return python


def commit_package(folder):
    """Commit what a build reads, edits included, to a new repository in `folder`."""
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    shutil.copytree(ROOT / "src", folder / "src")
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    run(*git, "init")
    run(*git, "-c", "core.compression=0", "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--message=The package")
    run(*git, "tag", "--no-sign", f"v{VERSION}")
    run(*git, "clean", "-dfX")  # A stale egg-info would hide a file that the build leaves out.
    return folder
