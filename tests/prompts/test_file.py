"""A user's prompts, in the many ways that a file gets saved."""

import csv
import gzip
import io
import json

import pytest

import specbook as sb
from specbook.prompts.entry import Entry
from specbook.prompts.file import MAX_BYTES, read_prompt_file
from support import byte_tokenizer, encode_prompts, tiny_module

TEMPLATE = """{% for m in messages %}
{%- if m.role == "system" %}{{ raise_exception("no system role") }}{% endif -%}
<u>{{ m.content }}</u>{% endfor %}<a>"""

TEXTS = ["Café?", "Two words"]
ROWS = [{"id": number, "prompt": text} for number, text in enumerate(TEXTS)]
JSON_FORMS = {
    "a list of texts": json.dumps(TEXTS),
    "a list of objects": json.dumps(ROWS, indent=2),
    "lines of texts": '"Café?"\n"Two words"',
    "lines of objects": "\n".join(map(json.dumps, ROWS)),
    "mixed lines": '"Café?"\n\n{"prompt": "Two words"}',
    "upper-case keys": '{"PROMPT": "Café?"}\n{"Messages":[{"Role":"USER","Content":"Two words"}]}',
    "turns": '{"turns": ["Café?", "Why?"]}\n{"prompt": null, "turns": ["Two words"]}',
    "turns with roles": json.dumps([{"turns": sb.chat(text) + sb.chat("Why?")} for text in TEXTS]),
    "a final answer": json.dumps(["Café?", [*sb.chat("Two words"), {"role": "assistant"}]]),
    "a column of roles": json.dumps([row | {"role": "cook"} for row in ROWS]),
    "GSM8K": "\n".join(json.dumps({"question": text, "answer": "Six."}) for text in TEXTS),
    "Alpaca": json.dumps([{"instruction": text, "input": "", "output": "Six."} for text in TEXTS]),
    "ShareGPT": json.dumps(
        [
            {
                "conversations": [
                    {"from": "human", "value": text},
                    {"from": "gpt", "value": "Six."},
                ]
                * 2
            }
            for text in TEXTS
        ]
    ),
    "a batch with content parts": "\n".join(
        json.dumps(
            {"custom_id": "a", "body": {"messages": sb.chat([{"type": "text", "text": text}])}}
        )
        for text in TEXTS
    ),
    "a log": json.dumps([{"request": {"input": text}, "response": "Six."} for text in TEXTS]),
    "texts under one key": json.dumps({"version": 1, "prompts": TEXTS}),
    "rows under one key": json.dumps({"tags": ["a"], "data": ROWS}, indent=1),
    "a name like prompt": json.dumps([{"negative_prompt": "No.", "User Prompt": t} for t in TEXTS]),
    "a log with its answers": json.dumps(
        [{"messages": sb.chat(text), "choices": [{"message": "Six."}]} for text in TEXTS]
    ),
    "empty extras": json.dumps(
        [row | {"tools": [], "system": "", "context": None} for row in ROWS]
    ),
    "joined files": '"Café?"\n\ufeff"Two words"',
}


@pytest.fixture(scope="module")
def chatting():
    tokenizer = byte_tokenizer()
    tokenizer.chat_template = TEMPLATE
    module = tiny_module(vocab_size=256, max_position_embeddings=256)
    return sb.load(module, device="cpu", tokenizer=tokenizer)


@pytest.fixture
def read(tmp_path):
    def save_and_read(name, content, column=None):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_prompt_file(tmp_path / name, column)

    return save_and_read


@pytest.fixture
def sent(tmp_path, chatting):
    """The texts that the model would read."""

    def save_and_encode(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        encoded = encode_prompts(chatting, tmp_path / name)
        return [chatting.tokenizer.decode(each.ids) for each in encoded]

    return save_and_encode


SENT = ["<u>Café?</u><a>", "<u>Two words</u><a>"]


@pytest.mark.parametrize("name", ["a.txt", "A.TXT", "a"])
@pytest.mark.parametrize(
    "content",
    [
        "Café?\nTwo words\n",
        "\ufeffCafé?\r\n \r\nTwo words",
        "Café?\rTwo words\r",
        "Café? \t\n  Two words\u00a0\n",
    ],
)
def test_text_reads_the_same_however_it_was_saved(name, content, sent):
    assert sent(name, content) == SENT


@pytest.mark.parametrize("form", JSON_FORMS)
def test_json_reads_the_same_however_it_was_saved(form, sent):
    clean = JSON_FORMS[form]
    for content in (clean, "\ufeff" + f"\n{clean}\n\n".replace("\n", "\r\n")):
        for name in ("a.json", "A.JSONL", "a.ndjson"):
            assert sent(name, content) == SENT


@pytest.mark.parametrize("form", JSON_FORMS)
def test_json_in_a_text_file_is_asked_about(form, read):
    with pytest.raises(ValueError, match=r"looks like JSON.*rename it to \.jsonl"):
        read("a.txt", JSON_FORMS[form])


@pytest.mark.parametrize("prompt", ["Two\nlines", sb.chat("a") + sb.chat("b"), [1, 2, 3]])
def test_a_file_may_hold_one_prompt(prompt, read):
    for value in (prompt, [prompt], {"prompt": prompt}):
        assert list(read("a.jsonl", json.dumps(value)).values()) == [prompt]


@pytest.mark.parametrize(
    "line",
    [
        "[INST] Hello [/INST]",
        "[1] is a footnote",
        "[ ] is a box to tick",
        "{name} is a placeholder",
        '"Hello," she said',
        'Mend this: {"prompt": 1',
        "Prompt, please, a story",
        "Good question",
        "Quick question, what is it?\nIf it rains, why?",
        "One\nText, email or call: which is best?",
        'One\n{"query": "y"} is this JSON?',
        '"Quoted, and whole"',
        "Name a fruit.\nid,prompt\nRed, or green?",
        "Name a fruit.\nprompt",
        'One\n{"prompt": "a line among others"}',
        "A\ttab and a\u2028separator",
    ],
)
def test_text_that_only_resembles_another_format_stays_text(line, read):
    assert list(read("a.txt", f"{line}\nTwo words").values()) == [*line.split("\n"), "Two words"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", "Café".encode("utf-16"), "UTF-8"),
        ("a.txt", "Cafe".encode("utf-16-le"), "UTF-8"),
        ("a.txt", "Tea\nCafé".encode("cp1252"), "line 2 is not UTF-8"),
        ("a.txt", " \n\n", "no prompts"),
        ("a.json", "[]", "no prompts"),
        ("a.txt", "short\n" + "long " * 99, "line 2.*no room"),
        ("a.jsonl", '"one"\ntwo', "line 2 is not JSON"),
        ("a.jsonl", '{"prompt": "one"}\n\n{"prompt": "tw', "line 3 is not JSON"),
        ("a.jsonl", '"one"\n{"prompt": "two"\n"three"', "line 2 is not JSON"),
        (
            "a.jsonl",
            '{"prompt": "one"},\n{"prompt": "two"}',
            "line 1 is not JSON.*one value a line",
        ),
        ("a.json", '{\n"prompt": "one"\n}\n{\n"prompt": "two"\n}', "one value a line"),
        ("a.json", "{'prompt': 'one'}", "line 1 is not JSON"),
        ("a.txt", 'My prompts\n{"prompt": "one"}\n{"prompt": "two"}', "looks like JSON"),
        ("a.json", '[\n"one"\n"two"\n]', "line 3 is not JSON"),
        ("a.jsonl", '{"ask": "one", "text": "two"}', 'line 1.*--column.*"ask", "text"'),
        ("a.json", '{"train": [{"prompt": "a"}], "test": [{"prompt": "b"}]}', '"train", "test"'),
        ("a.jsonl", '[{"role": "user", "content": [{"image_url": "a.png"}]}]', "only text"),
        ("a.jsonl", '{"question": "one"}\n{"answer": "two"}', 'line 2.*from \\["answer"'),
        ("a.jsonl", '{"text": "### Human: one ### Assistant: two"}', "--column"),
        ("a.json", '{"inputs": "one", "targets": ["two", "three"]}', "--column"),
        ("a.json", '{"input": "one", "user_prompt": "two"}', "'input' would not reach"),
        ("a.csv", "type,content\nquestion,one\nquestion,two", "line 2 could be a header"),
        ("a.csv", "Support prompts\n\nprompt\nOne", "line 3 could be a header"),
        ("a.csv", "messages\n\"[{'role': 'user'}]\"", "line 2.*not JSON"),
        ("a.txt", "id, prompt\n1, one", r"looks like a table.*\.csv"),
        ("a.txt", "prompt\none", "looks like a table"),
        ("a.txt", '"Say ""hi"""\nTwo', "looks like a table"),
        ("a.csv", "One\nTwo\ninput,output\nThree, four", "line 3 could be a header"),
        ("a.csv", "One\nprompt\nTwo", "line 2 could be a header"),
        ("a.txt", '"One,\ntwo."\nThree', "looks like a table"),
        ("a.csv", "one\ntwo", "add a line that names the columns"),
        ("a.csv", "Export\nid,ask\n1,one", "--column.*id,ask"),
        ("a.txt", "1\tone\n2\ttwo", "looks like a table"),
        ("a.csv", "id,prompt\n1,one\n2,two, three", "line 3 has 3 cells"),
        ("a.csv", 'id,prompt\n1,"one\n2,two', "line 2 is not a row.*quotation"),
        ("a.csv", "id,prompt\n1,one\n2,", "line 3.*empty"),
        ("a.csv", "prompt,prompt\none,two", "'prompt' comes twice"),
        ("a.csv", "id,prompt\n", "no prompts"),
        ("a.yml", "- one", r"\.yml file.*text, JSON or CSV"),
        ("a.xlsx", b"PK\x03\x04", r"\.xlsx file"),
        ("a.txt", b"PK\x03\x04\x14\0", "text, JSON or CSV"),
        ("a.txt.gz", gzip.compress(b"one\ntwo", mtime=0)[:-9], "not a whole gzip"),
        ("a.txt.gz", b"one", "not a whole gzip"),
        ("a.jsonl", '{"prompt": "one", "Prompt": "two"}', "two different values"),
        ("a.jsonl", '"a"\n{"prompt": "one", "prompt": "two"}', "line 2.*two different values"),
        ("a.jsonl", '{"prompt": "one", "question": "two"}', 'several.*"prompt", "question"'),
        ("a.json", '{"system": "Be brief.", "prompts": ["one"]}', "each record must hold one"),
        ("a.json", '{"system": "Be brief.", "data": [{"prompt": "a"}]}', '"system", "data"'),
        ("a.jsonl", '{"prompt": [1, 2], "system": "Be brief."}', "no place for a system prompt"),
        ("a.jsonl", '{"prompt": "one", "tools": "web"}', "'tools' is not JSON"),
        ("a.jsonl", '{"prompt": "one", "tools": [{"name": "web"}]}', "line 1.*drops tools"),
        ("a.json", '```json\n["one"]\n```', "line 1 is not JSON.*at '```json"),
        ("a.csv", "", "no prompts"),
        ("a.jsonl", '{"prompt": null}', "line 1.*missing or empty"),
        ("a.jsonl", '[{"role": "cook", "content": "one"}]', "line 1.*role must be.*'cook'"),
        ("a.jsonl", '{"turns": []}', "line 1.*missing or empty"),
        ("a.jsonl", '{"prompt": ["one", "two"]}', "line 1.*one text or one chat"),
        ("a.json", '["one", " "]', "prompt 2.*empty"),
        ("a.json", '["one", 2]', "prompt 2.*one text or one chat"),
        ("a.jsonl", '"cut \\ud83d"', "line 1.*not a character"),
        ("a.jsonl", '[{"role": "user", "content": null}]', "line 1.*needs text"),
        ("a.jsonl", '[{"role": "assistant", "content": "one"}]', "line 1.*only an answer"),
        ("a.jsonl", '[{"role": "system", "content": "one"}]', "line 1.*no system role"),
    ],
)
def test_a_bad_file_is_refused_with_the_place(name, content, cause, sent):
    with pytest.raises(ValueError, match=cause):
        sent(name, content)


CELLS = ['Say "hi", then; stop | now.', "Mend this:\n    print(1", "Café?"]


def table(rows, separator=","):
    csv.writer(saved := io.StringIO(), delimiter=separator).writerows(rows)
    return saved.getvalue()


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("name", ["a.csv", "A.TSV", "a.csv.gz"])
@pytest.mark.parametrize("above", [[], [["Support prompts", "", ""], []], [["sep=;"]]])
@pytest.mark.parametrize("header", [["id", "prompt", "answer"], ["", "User_Prompt", "Kind"]])
def test_a_table_reads_the_same_however_it_was_saved(separator, name, above, header, read):
    rows = [[number, cell, "question"] for number, cell in enumerate(CELLS)]
    content = table([*above, header, *rows[:2], ["", "", ""], header, rows[2]], separator)
    data = content.encode("utf-8-sig")
    assert list(read(name, gzip.compress(data) if name.endswith("gz") else data).values()) == CELLS


@pytest.mark.parametrize(
    ("name", "content", "column", "wanted"),
    [
        ("a.csv", table([["Prompt"], *zip(CELLS)]), None, CELLS),
        ("a.csv", "prompt\nOne, two\nThree", None, ["One, two", "Three"]),
        pytest.param("a.csv", "prompt\n" + "a" * 200_000, None, ["a" * 200_000], id="long"),
        ("a.csv", 'prompt ,id\n One  ,1\n" Two ",2 ', None, ["One", "Two"]),
        ("a.csv", 'id, prompt\n1, "one, two"', None, ["one, two"]),
        ("a.csv", "prompt,answer\nOne,a\nTwo,", None, ["One", "Two"]),
        ("a.tsv", "prompt\tanswer\nOne\tcode, input, output\nTwo\ta, b, c", None, ["One", "Two"]),
        (
            "a.csv",
            'prompt\n"Quick question, why?"\nSo, why?',
            None,
            ["Quick question, why?", "So, why?"],
        ),
        ("a.csv", "Details,,Values\nid,prompt,score\n1,One,2", None, ["One"]),
        ("a.json", '{"user_prompt": "One", "answers": ["a", "b"]}', None, ["One"]),
        ("a.json", '{"instruction": "Add.", "input": [1, 2]}', None, ["Add.\n\n[1, 2]"]),
        (
            "a.csv",
            table([["messages"], [json.dumps([*sb.chat("One"), {"role": "assistant"}])]]),
            None,
            [sb.chat("One")],
        ),
        ("a.csv", "instruction,input,output\nSort these.,b a,a b", None, ["Sort these.\n\nb a"]),
        ("a.csv", "Export\n\nid;Ask;prompt\n1;one;two", "ask", ["one"]),
        ("a.jsonl", '{"ask": "one", "prompt": "two"}', " ASK", ["one"]),
        ("a.jsonl", '{"body": {"ask": "one", "n": 2}}', "ask", ["one"]),
    ],
)
def test_one_column_is_found_or_can_be_named(name, content, column, wanted, read):
    assert list(read(name, content, column).values()) == wanted


@pytest.mark.parametrize(
    ("name", "content"), [("a.csv", "id,prompt\n1,a"), ("a.json", '{"id": 1, "prompt": "a"}')]
)
def test_a_column_that_is_not_there_gets_the_choices(name, content, read):
    with pytest.raises(ValueError, match=r"--column.*id.*prompt"):
        read(name, content, "ask")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", "One,a\nTwo,b", r"no columns.*rename a table to \.csv"),
        ("a.csv", "Hello, you\nHi", "add a line that names the columns"),
    ],
)
def test_a_file_with_no_header_is_never_cut_into_columns(name, content, cause, read):
    with pytest.raises(ValueError, match=cause):
        read(name, content, "1")


SYSTEM = {"role": "system", "content": "Be brief."}
BEGUN = {"role": "assistant", "content": "It is"}
FUNCTION = {"name": "findBus", "parameters": {"properties": {"stopId": {"type": "string"}}}}
TOOLS = [{"type": "function", "function": FUNCTION}]
CALL = {"function": {"name": "findBus", "arguments": {"stopId": " A1 "}}}
AFTER_A_CALL = [
    *sb.chat("When?"),
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "content": "Noon."},
]


@pytest.mark.parametrize(
    ("record", "wanted"),
    [
        ({"prompt": "When?", "system": "Be brief."}, [SYSTEM, *sb.chat("When?")]),
        ({"question": "When?", "systemPrompt": "Be brief."}, [SYSTEM, *sb.chat("When?")]),
        ({"body": {"input": "When?", "instructions": "Be brief."}}, [SYSTEM, *sb.chat("When?")]),
        ({"messages": [SYSTEM, *sb.chat("a")], "system": "Be brief."}, [SYSTEM, *sb.chat("a")]),
        ({"input": "Who?", "context": "Ann did."}, "Who?\n\nAnn did."),
        ({"instruction": "Add.", "input": 0, "context": "Sums"}, "Add.\n\n0\n\nSums"),
        ({"messages": AFTER_A_CALL, "tools": TOOLS}, Entry(AFTER_A_CALL, TOOLS)),
        ({"prompt": "When?", "tools": json.dumps(TOOLS)}, Entry("When?", TOOLS)),
        ({"tools": TOOLS, "request": {"prompt": "When?"}}, Entry("When?", TOOLS)),
        (
            {"prompt": "When?", "extra_body": {"chat_template_kwargs": {"inWelsh": False}}},
            Entry("When?", chat_template_kwargs={"inWelsh": False}),
        ),
        ({"turns": ["When?"], "category": "qa"}, Entry("When?", category="qa")),
        ({"messages": [*sb.chat("a"), BEGUN]}, sb.chat("a")),
        ({"body": {"messages": [*sb.chat("a"), BEGUN]}}, [*sb.chat("a"), BEGUN]),
        (
            {"messages": [*sb.chat("a"), BEGUN], "continue_final_message": True},
            [*sb.chat("a"), BEGUN],
        ),
    ],
)
def test_what_the_model_should_see_is_kept_as_written(record, wanted, read):
    assert list(read("a.jsonl", json.dumps(record)).values()) == [wanted]


@pytest.mark.parametrize("column", [None, "prompt"])
@pytest.mark.parametrize(
    "field",
    ["context", "input", "documents", "choices", "option_a", "chat_history", "image", "functions"],
)
def test_a_field_that_has_no_place_is_refused_by_name(field, column, read):
    cause = f"'{field}' would not reach the model.*rename"
    with pytest.raises(ValueError, match=cause):
        read("a.jsonl", json.dumps({"prompt": "Which?", field: ["Oak", "Elm"]}), column)
    with pytest.raises(ValueError, match=cause):
        read("a.csv", f"prompt,{field}\nWhich?,Oak", column)


def test_naming_the_column_keeps_what_goes_with_it(read):
    prompts = read("a.csv", "instruction,input,system\nSort.,b a,Be brief.", "instruction")
    assert list(prompts.values()) == [[SYSTEM, *sb.chat("Sort.\n\nb a")]]


def test_the_size_limit_is_the_last_size_read(read):
    assert list(read("a.txt", b"one\n".ljust(MAX_BYTES)).values()) == ["one"]
    with pytest.raises(ValueError, match="over the limit of 20 MB"):
        read("a.txt", b"one".ljust(MAX_BYTES + 1))


def test_the_size_limit_is_on_what_an_archive_unpacks_to(read):
    with pytest.raises(ValueError, match="over the limit of 20 MB"):
        read("a.txt.gz", gzip.compress(b"one".ljust(MAX_BYTES + 1)))
