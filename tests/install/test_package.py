"""The package as a reader installs it, away from the checkout."""

import re
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

import specbook as sb
from chapters import ROOT
from checkout import OUTSIDE, commit_package, run
from models.gguf_writing import write_model
from specbook.api.view import printable
from specbook.profiles import SMALL

PIP = (sys.executable, "-m", "pip")


def files_in(folder):
    files = (f for f in folder.rglob("*") if f.is_file() and "__pycache__" not in f.parts)
    return {file.relative_to(folder).as_posix() for file in files}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return commit_package(tmp_path_factory.mktemp("repository"))


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, repository, tmp_path_factory):
    """A folder with the package alone. Its dependencies come from this environment."""
    folder, source = (
        tmp_path_factory.mktemp(request.param),
        f"git+{repository.as_uri()}@v{sb.__version__}",
    )
    if request.param == "wheel":
        run(*PIP, "wheel", "--no-deps", "--wheel-dir", folder, repository)
        [source] = folder.glob("specbook-*.whl")
    run(*PIP, "install", "--no-deps", "--no-compile", "--target", folder / "packages", source)
    return folder / "packages"


def test_every_file_is_installed(installed, repository):
    files = files_in(installed / "specbook")
    assert files == files_in(repository / "src/specbook")
    small_head = "heads/shipped/SmolLM2-135M-Instruct/mtp.safetensors"
    large_head = "heads/shipped/SmolLM2-1.7B-Instruct/eagle3.safetensors"
    data = {small_head, large_head, "prompts/tasks.json", "teach/explorers/tree.js"}
    assert data <= files


def test_the_installed_command_generates(installed, tiny_pair, tmp_path):
    target, draft = tiny_pair
    options = ["--target", target, "--draft", draft, "--device", "cpu", "--max-new-tokens", "12"]
    env = OUTSIDE | {"PYTHONPATH": str(installed), "PYTHONDONTWRITEBYTECODE": ""}
    text = run(installed / "bin/specbook", "generate", "Hello", *options, cwd=tmp_path, env=env)
    expected = sb.generate(sb.load(target, device="cpu"), "Hello", max_new_tokens=12)
    assert text == printable(expected.text) + "\n"
    assert (installed / "specbook/cli/__pycache__").is_dir()  # So it was this copy that ran.


def test_the_installed_command_reads_a_gguf_file(installed, tmp_path):
    file = tmp_path / "model.gguf"
    write_model(file, kind="Q4_0")
    options = ["--target", file, "--device", "cpu", "--kernel", "portable"]
    command = [installed / "bin/specbook", "generate", "Hello", "--max-new-tokens", "12"]
    text = run(*command, *options, cwd=tmp_path, env=OUTSIDE | {"PYTHONPATH": str(installed)})
    target = sb.load(file, device="cpu", kernel="portable")
    assert text == printable(sb.generate(target, "Hello", max_new_tokens=12).text) + "\n"


@pytest.mark.real_model
def test_the_installed_command_drafts_with_the_shipped_heads_on_the_tuned_kernel(
    installed, smol, tmp_path
):
    options = ["--drafter", "eagle3+mtp+block+medusa", "--target", SMALL.id, "--device", "cpu"]
    command = [installed / "bin/specbook", "generate", "Count to ten.", "--max-new-tokens", "24"]
    env = OUTSIDE | {"PYTHONPATH": str(installed)}
    done = subprocess.run(
        [*command, *options, "--kernel", "tuned"],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env=env,
    )
    expected = sb.generate(smol, sb.chat("Count to ten."), max_new_tokens=24)
    assert (done.returncode, done.stdout) == (0, expected.text + "\n")
    assert float(re.search(r"([\d.]+) tokens a round", done.stderr)[1]) > 1.2
    assert list((installed / "specbook/backends/cpu/__pycache__").glob("fused.*.nbi"))


def test_offline_with_no_model_the_command_says_what_to_do(tmp_path):
    empty = {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    env = OUTSIDE | empty | {"HF_HUB_OFFLINE": "1", "PYTHONPATH": str(ROOT / "src")}
    command = [sys.executable, "-m", "specbook", "generate", "Hello"]
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    assert (done.returncode, done.stdout) == (2, "")
    assert "Unset HF_HUB_OFFLINE" in done.stderr
    assert "Traceback" not in done.stderr


def test_the_floors_admit_colabs_versions_so_that_pip_leaves_them_alone():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    lines = (ROOT / "requirements-colab.txt").read_text(encoding="utf-8").splitlines()
    colab = dict(line.split("==") for line in lines if "==" in line)
    floors = {need.name: need.specifier for need in map(Requirement, project["dependencies"])}
    assert [name for name in floors if colab[name] not in floors[name]] == []
