from html.parser import HTMLParser

import pytest

import specbook as sb
from specbook.api.view import ansi_span, spans
from support import saying

HOSTILE = "<script>alert(1)</script> $x$ `code` </div> &amp;"


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_roles_in_reading_order():
    (target, count), (draft, _) = saying("abcdef"), saying("abXdef")
    result = sb.generate(target, [0], sb.ModelDrafter(draft, 3), max_new_tokens=count)
    assert [span for record in result.rounds for span in spans(record, target.tokenizer)] == [
        ("own", "a"),
        ("kept", "b"),
        ("rejected", "X"),
        ("own", "c"),
        ("kept", "d"),
        ("kept", "e"),
        ("own", "f"),
    ]


@pytest.mark.parametrize("as_one_token", [False, True])
def test_generated_markup_stays_text(as_one_token):
    target, count = saying(HOSTILE)
    result = sb.generate(target, [0], sb.ModelDrafter(target, 3), max_new_tokens=count)
    assert result.accepted > 0
    if as_one_token:
        result = sb.Result([sb.Round((), (), (), (0,), (HOSTILE,), "length")], target.tokenizer)
    page = Page(result._repr_html_())
    assert page.tags == {"div", "span"}
    assert page.text.startswith(HOSTILE)
    assert "mathjax_ignore" in result._repr_html_()


def test_generated_escape_codes_cannot_reach_a_terminal():
    assert ansi_span("kept", "a\x1b[2J\r\x9b\n") == "\x1b[32ma\\x1b[2J\\x0d\\x9b\n\x1b[0m"


def test_a_result_without_a_tokenizer_shows_its_ids():
    result = sb.generate(sb.TableModel([0.2, 0.8]), [0], max_new_tokens=2)
    assert Page(result._repr_html_()).text.startswith(" 1 1")
