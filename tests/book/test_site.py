from functools import cache
from urllib.parse import unquote, urldefrag, urljoin
from urllib.request import urlopen

import pytest
from bs4 import BeautifulSoup

from chapters import CHAPTERS, ROOT
from specbook.api.view import html_block
from tools.repository import read_repository

PAGES = [f"notebooks/{name}" for name in CHAPTERS]
PAGES += [f"book/{path.stem}" for path in sorted(ROOT.glob("book/*.md"))]


@pytest.mark.parametrize("name", PAGES)
def test_a_page_fits_a_phone_with_its_maths_typeset_and_its_figures_described(name, site, page):
    page.goto(f"{site}/{name}.html")
    page.evaluate("window.MathJax?.startup?.promise")
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    assert page.locator("article .math:not(:has(mjx-container)), mjx-merror").count() == 0
    for image in page.locator("article img").all():
        assert " " in image.get_attribute("alt")  # With no description, this is the file's name.


@pytest.mark.parametrize("width", [1200, 1280, 1366, 1536, 1920])
def test_no_line_of_code_is_cut_off_on_a_laptop(width, site, page):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(f"{site}/notebooks/14_turn_it_on.html")
    hidden = "cells => cells.map(cell => cell.scrollWidth - cell.clientWidth)"
    assert max(page.locator(".cell_input pre").evaluate_all(hidden)) == 0


def test_dollar_signs_in_generated_text_are_not_typeset(site, page):
    page.goto(f"{site}/notebooks/01_generating_tokens.html")
    page.evaluate("MathJax.startup.promise")
    text = r"$x$ \(y\) $$z$$"
    markup = f"<div id='generated'>{html_block(text)}</div>"
    page.evaluate("html => document.querySelector('article section').innerHTML += html", markup)
    page.evaluate("MathJax.typesetPromise()")
    assert page.locator("#generated").inner_text() == text


@cache
def fetch(url):
    """Raises if there is no such file."""
    with urlopen(url) as reply:
        return reply.read()


@cache
def parsed(url):
    return BeautifulSoup(fetch(url), "html.parser")


@pytest.mark.parametrize("name", [*PAGES, "search", "genindex"])
def test_every_internal_link_reaches_its_file_and_anchor(name, site):
    here = f"{site}/{name}.html"
    tags = parsed(here).select("[href], [src]")
    links = {urljoin(here, tag.get("href") or tag.get("src")) for tag in tags}
    internal = [urldefrag(link) for link in links if link.startswith(site)]
    assert len(internal) >= len(PAGES)  # The menu alone has that many.
    for url, anchor in internal:
        assert fetch(url), url
        assert not anchor or parsed(url).find(id=unquote(anchor)), f"{url}#{anchor}"


@pytest.mark.parametrize("chapter", CHAPTERS)
def test_a_chapter_has_a_colab_button_only_with_an_address_and_no_install_cell(chapter, site):
    repository = read_repository(ROOT / "_config.yml")
    article = parsed(f"{site}/notebooks/{chapter}.html").select_one("article")
    buttons = [link["href"] for link in article.find_all("a", string="Open in Colab")]
    assert buttons == ([repository.colab_link(chapter)] if repository.url else [])
    assert "REPOSITORY" not in article.text
