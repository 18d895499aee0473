"""A visitor who has only the site can run a chapter."""

import sys
from pathlib import Path

import nbformat
import pytest

import specbook
from checkout import OUTSIDE, run, runtime_on_top_of


def download(page, label, folder):
    with page.expect_download() as event:
        page.get_by_role("link", name=label).first.click()
    file = folder / event.value.suggested_filename
    event.value.save_as(file)
    return file


@pytest.mark.parametrize(
    ("name", "label", "wanted"),
    [
        ("book/index", "Download chapter 0", "00_tour.ipynb"),
        ("book/setup", "Download chapter 0", "00_tour.ipynb"),
        ("notebooks/08_trees", "Download this chapter", "08_trees.ipynb"),
    ],
)
def test_a_downloaded_chapter_knows_where_the_wheel_is(name, label, wanted, site, page, tmp_path):
    page.goto(f"{site}/{name}.html")
    file = download(page, label, tmp_path)
    notebook = nbformat.read(file, 4)
    nbformat.validate(notebook)
    wheel = f"{site}/specbook-{specbook.__version__}-py3-none-any.whl"
    assert file.name == wanted
    assert any(f'WHEEL_URL = "{wheel}"' in cell.source for cell in notebook.cells)


def test_alone_in_a_folder_it_installs_the_package(site, page, tmp_path):
    python = runtime_on_top_of(sys.executable, tmp_path / "runtime")
    page.goto(f"{site}/book/index.html")
    (empty := tmp_path / "empty").mkdir()
    cells = nbformat.read(download(page, "Download chapter 0", empty), 4).cells
    install = next(cell.source for cell in cells if cell.cell_type == "code")
    script = f"{install}\nimport specbook\nprint(specbook.__file__)"
    # pip would take the checkout's record of this version for an installed copy.
    env = OUTSIDE | {"PIP_IGNORE_INSTALLED": "1", "PIP_NO_DEPS": "1"}
    output = run(python, "-c", script, cwd=empty, env=env)
    assert output.startswith(f"Installing specbook from {site}/")
    assert Path(output.splitlines()[-1]).is_relative_to(tmp_path / "runtime")
