"""Whatever the command's output is connected to, it gets the text or nothing, and no traceback."""

import io
import json
import logging
import os
import subprocess
import sys

import specbook as sb
from specbook.api.view import printable
from specbook.bench.recording import RECORDED
from specbook.cli import main


def test_a_closed_pipe_ends_it_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "specbook", "bench", "--show", RECORDED / "bench.json"]
    buffered = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, env=buffered)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_terminal_that_lacks_a_character_gets_it_spelled_out(tiny_pair, monkeypatch):
    monkeypatch.setattr(
        sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "ascii", newline="")
    )
    assert (
        main(
            [
                "generate",
                "hi",
                "--target",
                str(tiny_pair[0]),
                "--drafter",
                "none",
                "--max-new-tokens",
                "40",
            ]
        )
        == 0
    )
    text = printable(sb.generate(sb.load(tiny_pair[0]), "hi", max_new_tokens=40).text)
    assert not text.isascii()
    assert written.getvalue() == text.encode("ascii", "backslashreplace") + b"\n"


def test_escape_codes_in_a_notice_stay_text(caplog):
    logging.getLogger("specbook").warning("%s is 100%% slower.", "\x1b[2J")
    assert caplog.messages == ["\\x1b[2J is 100% slower."]


def test_escape_codes_in_a_report_or_an_error_stay_text(tmp_path, capsys):
    report = json.loads((RECORDED / "bench.json").read_bytes())
    report["settings"]["target"] = "\x1b[2J"
    (file := tmp_path / "report.json").write_text(json.dumps(report))
    assert main(["bench", "--show", str(file)]) == 0
    assert main(["advise", "--prompts", "\x1b[2J\n.pdf"]) == 2
    printed = capsys.readouterr()
    assert "\x1b" not in printed.out + printed.err
    assert "\\x1b[2J" in printed.out
    assert printed.err.count("\n") == 1
