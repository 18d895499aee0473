"""Each chapter alone, on Colab's versions. `make test-colab` names this file; pytest skips it."""

import json
import os
from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from nbclient import NotebookClient

from checkout import OUTSIDE, commit_package, run, runtime_on_top_of, site_packages
from tools.repository import Repository
from tools.stamp import VERSION, stamped

COLAB_PYTHON = Path(os.environ["COLAB_ENV"], "bin/python").absolute()
FILES = [Path(name) for name in os.environ["CHAPTERS"].split()]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return Repository(commit_package(tmp_path_factory.mktemp("repository")).as_uri(), "main")


@pytest.fixture
def python(tmp_path):
    """A fresh runtime. It sees Colab's packages, and whatever pip installs lands on top of them."""
    assert run(COLAB_PYTHON, "--version").startswith("Python 3.13.")
    return runtime_on_top_of(COLAB_PYTHON, tmp_path / "runtime")


def versions(python):
    listed = json.loads(run(python, "-m", "pip", "list", "--format=json"))
    return {package["name"]: package["version"] for package in listed}


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_it_installs_the_package_changes_no_other_and_runs(file, repository, python, tmp_path):
    before = versions(python)
    assert "specbook" not in before
    assert {"torch", "numpy", "ipywidgets"} <= before.keys()

    notebook = stamped(nbformat.read(file, 4), file.stem, repository)
    kernel = AsyncKernelManager()
    kernel.kernel_spec.argv[0] = str(python)
    (empty := tmp_path / "content").mkdir()
    NotebookClient(notebook, kernel).execute(cwd=empty, env=OUTSIDE, cleanup_kc=True)

    install, setup, *_ = (cell for cell in notebook.cells if cell.cell_type == "code")
    assert install.outputs[0].text == f"Installing specbook from git+{repository.url}@v{VERSION}\n"
    assert "Profile: quick" in "".join(output.get("text", "") for output in setup.outputs)
    assert (site_packages(python) / "specbook").is_dir()
    assert before.items() <= versions(python).items()
