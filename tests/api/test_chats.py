"""All of a chat reaches the model as `transformers` would send it, or the chat is refused."""

import copy
import json

import pytest

import specbook as sb
from support import byte_tokenizer, tiny_module

FULL = """{% for tool in tools or [] %}{{ tool | tojson }}{% endfor %}
{%- for m in messages %}<{{ m.role }}>{{ (m.content or "").split("</think>")[-1] | trim }}
{%- for call in m.tool_calls or [] %}{{ call.function | tojson }}{% endfor %}</>{% endfor %}
{%- if add_generation_prompt %}<assistant>{% if brief %}Briefly:{% endif %}{% endif %}"""
"""It trims, and cuts earlier reasoning, as many real templates do."""

FUNCTION = {"name": "findBus", "arguments": {"stopId": "A1"}}
TOOLS = [{"type": "function", "function": {"name": "findBus", "parameters": {"type": "object"}}}]
QUESTION = {"role": "user", "content": "When?"}
RESULT = {"role": "tool", "content": "Noon."}
PARTS = [{"type": "text", "text": "One"}, {"type": "text", "text": "Two"}]


def calling(function=FUNCTION, content=None):
    call = {"type": "function", "function": function}
    return {"role": "assistant", "content": content, "tool_calls": [call]}


def each_message(body):
    return "{% for m in messages %}" + body + "{% endfor %}"


@pytest.fixture(scope="module")
def model():
    module = tiny_module(vocab_size=256, max_position_embeddings=1024)
    return sb.load(module, device="cpu", tokenizer=byte_tokenizer())


@pytest.fixture
def sent(model):
    def text_for(chat, template=FULL, **keywords):
        model.tokenizer.chat_template = template
        return model.tokenizer.decode(sb.encode(model, chat, **keywords))

    return text_for


@pytest.mark.parametrize(
    "chat",
    [
        [{"role": "developer", "content": "  Be brief. "}, QUESTION],
        [QUESTION, {"role": "assistant", "content": "<think>Hm.</think>Noon."}, QUESTION],
        [QUESTION, {"role": "assistant", "content": "<think>Hm.</think>"}, QUESTION],
        [{"role": "system", "content": ""}, QUESTION],
        [QUESTION, calling(), RESULT],
    ],
)
def test_a_chat_is_sent_as_transformers_sends_it(chat, sent, model):
    text = sent(chat, tools=TOOLS, chat_template_kwargs={"brief": True})
    assert text == model.tokenizer.apply_chat_template(
        chat, tools=TOOLS, brief=True, add_generation_prompt=True, tokenize=False
    )
    assert text.endswith("Briefly:")


def test_logged_arguments_are_sent_as_an_object_and_the_log_is_not_changed(sent):
    logged = [QUESTION, calling({"name": "findBus", "arguments": '{"stopId":"A1"}'}), RESULT]
    before = copy.deepcopy(logged)
    assert json.dumps(FUNCTION) in sent(logged)
    assert logged == before


def test_a_function_can_be_a_tool(sent):
    def find_bus(stop: str):
        """Find the next bus.

        Args:
            stop: Where it leaves from.
        """

    assert "Where it leaves from." in sent([QUESTION], tools=[find_bus])


def test_a_begun_answer_is_left_open(sent):
    chat = [QUESTION, {"role": "assistant", "content": "It is at"}]
    assert sent(chat) == "<user>When?</><assistant>It is at"


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        ("{% for part in m.content %}[{{ part.text }}]{% endfor %}", "[One][Two]"),
        ("{{ m.content }}", "One\nTwo"),
        ("{{ '>' + m.content }}", ">One\nTwo"),
        ("{% if m.content is string %}{{ m.content }}{% endif %}", "One\nTwo"),
    ],
)
def test_parts_are_joined_only_for_a_template_that_cannot_read_them(body, wanted, sent):
    assert sent([{"role": "user", "content": PARTS}], each_message(body)) == wanted


def test_null_content_suits_a_template_that_adds_strings(sent):
    body = "{{ '>' + m.content }}{% for c in m.tool_calls or [] %}{{ c.function.name }}{% endfor %}"
    assert sent([QUESTION, calling(), RESULT], each_message(body)) == ">When?>findBus>Noon."


def test_a_template_may_leave_out_the_words_beside_a_call(sent):
    body = "{{ m.tool_calls[0].function.name if m.tool_calls else m.content }}"
    assert (
        sent([QUESTION, calling(content="Hm."), RESULT], each_message(body)) == "When?findBusNoon."
    )


@pytest.mark.parametrize(
    ("template", "chat", "tools", "dropped"),
    [
        (each_message("{{ m.content }}"), [QUESTION], TOOLS, r"tools\[0\], 'findBus'"),
        (
            each_message("{{ '>' + m.content }}"),
            [QUESTION, calling(), RESULT],
            None,
            r"the tool call in messages\[1\], 'findBus'",
        ),
        (
            each_message("{% if m.role == 'user' %}{{ m.content }}{% endif %}"),
            [QUESTION, {"role": "tool", "content": "When?"}],
            None,
            r"messages\[1\], whose role is 'tool'",
        ),
        ("{{ messages[-1].content }}", [QUESTION, QUESTION], None, r"messages\[0\]"),
        ("{{ tools[0] }}{{ messages[0].content }}", [QUESTION], TOOLS * 2, r"tools\[1\]"),
    ],
)
def test_what_a_template_drops_is_named(template, chat, tools, dropped, sent):
    with pytest.raises(ValueError, match=f"drops {dropped}"):
        sent(chat, template, tools=tools)


@pytest.mark.parametrize(
    ("prompt", "keywords", "cause"),
    [
        ("When?", {"tools": TOOLS}, "leave out tools"),
        ([1, 2], {"chat_template_kwargs": {"brief": True}}, "leave out chat_template_kwargs"),
        ([QUESTION], {"tools": TOOLS[0]}, "tools must be a list"),
        ([QUESTION], {"tools": [{"type": "web"}]}, r"tools\[0\].*'name'"),
        ([QUESTION], {"tools": [lambda: None]}, "cannot be described"),
        ([QUESTION], {"chat_template_kwargs": "brief"}, "must be a dict"),
        ([QUESTION], {"chat_template_kwargs": {"breif": True}}, "never reads 'breif'"),
        ([QUESTION], {"chat_template_kwargs": {"tools": TOOLS}}, "cannot set 'tools'"),
        ([QUESTION, calling()], {}, "ends with a tool call"),
        ([calling({"name": "f", "arguments": "{"}), RESULT], {}, "'arguments' that are not JSON"),
        ([{"role": "assistant", "function_call": FUNCTION}, RESULT], {}, "'function_call'"),
        ([QUESTION | {"images": ["a.png"]}], {}, "'images'"),
        ([{"role": "user", "content": [{"image_url": "a.png"}]}], {}, "only text"),
        ([{"role": "user", "content": None}], {}, r"messages\[0\] needs text"),
        ([QUESTION, "When?"], {}, r"messages\[1\] needs text"),
    ],
)
def test_what_cannot_be_sent_is_refused(prompt, keywords, cause, sent):
    with pytest.raises(ValueError, match=cause):
        sent(prompt, **keywords)
