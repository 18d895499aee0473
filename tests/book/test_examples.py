"""What the user docs show is a promise, so their examples are run and their names are looked up."""

import ast
import inspect
import re
from functools import cache, reduce

import pytest
import torch

import specbook as sb
from chapters import ROOT
from specbook.heads.export import export_head
from specbook.profiles import SMALL
from support import byte_tokenizer, random_head, saved, tiny_module

PATHS = [ROOT / "README.md", *sorted(ROOT.glob("book/*.md"))]
PAGES = {path.name: path.read_text(encoding="utf-8") for path in PATHS}
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
SHIPPED_HEAD = re.compile(r"Drafter\.load\(target(\)|, \w+=)")
TEMPLATE = """{% for tool in tools or [] %}{{ tool | tojson }}{% endfor %}
{%- for m in messages %}<{{ m.role }}>{{ m.content }}{{ m.tool_calls or "" }}{% endfor %}
{%- if add_generation_prompt %}<assistant>{{ enable_thinking or "" }}{% endif %}"""


def examples_in(page):
    return [block for block in BLOCK.findall(PAGES[page]) if "google.colab" not in block]


def needs_the_real_model(page):
    """A shipped head refuses any other target."""
    return any(SHIPPED_HEAD.search(block) for block in examples_in(page))


def pages_with_examples():
    for page in filter(examples_in, PAGES):
        marks = [pytest.mark.real_model] if needs_the_real_model(page) else []
        yield pytest.param(page, marks=marks)


class MyDrafter(sb.Drafter):
    def propose(self, row, budget):
        return sb.Draft.chain(row.tokens[-2:])


def left_to_the_reader():
    return {
        "sb": sb,
        "MyDrafter": MyDrafter,
        "drafter": MyDrafter(),
        "my_rule": sb.accept_block,
        "prompts": ["Name a river.", "Count to ten.", "Say hello twice.", "What is rain?"],
    }


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    """The folder of a tiny chat model. It is sure of itself, as a chi-square test needs."""
    folder = tmp_path_factory.mktemp("stand-in")
    module = tiny_module(vocab_size=256, max_position_embeddings=2048)
    with torch.no_grad():
        module.lm_head.weight *= 4
    saved(module, folder)
    tokenizer = byte_tokenizer()
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture
def calls(monkeypatch):
    """Each call of `sb.generate` that an example makes: its arguments and its result."""
    made = []
    generate = sb.generate

    def recorded(target, prompt, drafter=None, **settings):
        result = generate(target, prompt, drafter, **settings)
        made.append(
            (target, list(prompt) if isinstance(prompt, list) else prompt, settings, result)
        )
        return result

    monkeypatch.setattr(sb, "generate", recorded)
    return made


@pytest.mark.parametrize("page", list(pages_with_examples()))
def test_a_pages_examples_run_and_write_what_plain_decoding_does(
    page, stand_in, calls, monkeypatch, tmp_path
):
    load = sb.load
    source = SMALL.id if needs_the_real_model(page) else stand_in

    @cache
    def load_stand_in(name, **options):
        kernel = "tuned" if options.get("weights") else "portable"
        return load(source, **options | {"device": "cpu", "kernel": kernel})

    monkeypatch.setattr(sb, "load", load_stand_in)
    monkeypatch.chdir(tmp_path)
    scope = left_to_the_reader()
    for number, block in enumerate(examples_in(page), start=1):
        if "path/or/hub-id" in block:
            head = random_head("eagle3", scope["target"], range(64))
            export_head(head, scope["target"], tmp_path / "path/or/hub-id", torch.float32)
        exec(compile(block, f"{page}, example {number}", "exec"), scope)

    assert calls or not any("sb.generate(" in block for block in examples_in(page))
    for target, prompt, settings, result in list(calls):
        assert result.tokens
        # A processor may have state, and a sampled text depends on its drafter.
        if not settings.keys() & {"logits_processor", "temperature"}:
            settings.pop("cache", None)
            assert result.tokens == sb.generate(target, prompt, **settings).tokens


def member(dotted_name):
    return reduce(getattr, dotted_name.split("."), sb)


@pytest.mark.parametrize("page", [page for page in PAGES if "sb." in PAGES[page]])
def test_every_name_that_a_page_mentions_is_exported(page):
    for name in re.findall(r"\bsb\.(\w+(?:\.\w+)*)", PAGES[page]):
        assert name.split(".")[0] in [*sb.__all__, "__version__"], f"sb.{name}"
        member(name)


def test_every_exported_name_is_in_the_manual():
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", PAGES["package.md"], re.DOTALL))
    mentioned = set(re.findall(r"\w+", code))
    only_handed_to_the_user = {"Chance", "Row", "Verification"}
    assert sorted(set(sb.__all__) - mentioned - only_handed_to_the_user) == []


NOT_SIGNATURES = {"MTPDrafter.load(target, k=7)"}
"""Calls in package.md that show a use, so their values are not the defaults."""


def shown_calls():
    """Each call in backticks in package.md whose function is the package's."""
    prose = BLOCK.sub("", PAGES["package.md"])
    for text in re.findall(r"`((?:\w+\.)*\w+\([^`]*\))`", prose):
        dotted_name, _, arguments = text.removeprefix("sb.").partition("(")
        first = dotted_name.split(".")[0]
        if first in sb.theory.__all__:
            dotted_name = f"theory.{dotted_name}"
        elif hasattr(sb.GrowingDrafter, first):
            dotted_name = f"GrowingDrafter.{dotted_name}"
        elif first not in sb.__all__:
            continue
        yield pytest.param(dotted_name, arguments, text in NOT_SIGNATURES, id=text)


@pytest.mark.parametrize(("name", "arguments", "is_a_use"), list(shown_calls()))
def test_a_signature_names_real_parameters_with_their_defaults(name, arguments, is_a_use):
    as_python = re.sub(r"(, )?(\.\.\.|\*(?=,))", "", arguments)
    call = ast.parse(f"f({as_python}", mode="eval").body
    parameters = dict(inspect.signature(member(name)).parameters)
    parameters.pop("self", None)
    takes_any_keyword = any(each.kind == each.VAR_KEYWORD for each in parameters.values())

    for place, argument in enumerate(call.args):
        parameter = list(parameters.values())[place]
        if parameter.kind == parameter.VAR_POSITIONAL:
            break
        if isinstance(argument, ast.Name) and not is_a_use:
            assert argument.id == parameter.name
    for keyword in call.keywords:
        if keyword.arg not in parameters:
            assert takes_any_keyword, keyword.arg
        elif not is_a_use:
            shown = eval(ast.unparse(keyword.value), {"sb": sb})
            assert shown == parameters[keyword.arg].default, keyword.arg
