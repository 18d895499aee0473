"""Runs the advisor's llama.cpp settings in a real `llama-server`. CI has none, so run it yourself:

    LLAMA_SERVER=path/to/llama-server LLAMA_CONVERT=path/to/convert_hf_to_gguf.py \\
        pytest -s tests/advisor/on_llama_cpp.py

With RECORD=FILE, it also saves the exported head's run, which chapter 17 shows.
"""

import contextlib
import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
from urllib.request import urlopen

import pytest
import torch
from huggingface_hub import snapshot_download

import specbook as sb
from chapters import ROOT
from specbook.advisor.handoff import EXPORTED, engine_settings
from specbook.cli import main
from specbook.profiles import SMALL
from specbook.prompts.tasks import task_prompts
from specbook.verify.divergence import first_divergence
from tools.record import save_record

K, TOKENS = 3, 96


def convert(*arguments):
    command = [sys.executable, os.environ["LLAMA_CONVERT"], "--outtype", "f16", *arguments]
    subprocess.run(command, check=True, capture_output=True)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The target's folder. The tests run in another, which holds it as target.gguf."""
    folder = snapshot_download(
        SMALL.id, allow_patterns=["*.json", "model.safetensors", "merges.txt"]
    )
    with contextlib.chdir(tmp_path_factory.mktemp("gguf")):
        convert(folder, "--outfile", "target.gguf")
        yield folder


def advised(method, temperature=0.0):
    """The commands that the advisor prints for llama.cpp, each as its words."""
    settings = engine_settings(method, K, SMALL.id, SMALL.id, temperature=temperature)[-1].settings
    return [shlex.split(line) for line in settings.replace("\\\n", "").splitlines()]


def answers(command, prompts, temperature=0.0, tokens=TOKENS):
    """Each prompt's tokens from a server started by `command`, and its counts of guesses."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [os.environ["LLAMA_SERVER"], *command[1:], "--port", str(port), "--parallel", "1"]
    options = {"n_predict": tokens, "temperature": temperature, "seed": 0, "return_tokens": True}
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            while True:
                assert server.poll() is None, "the server refused its settings"
                with contextlib.suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health"):
                    break
                time.sleep(0.2)
            replies = []
            for prompt in prompts:
                request = json.dumps(options | {"prompt": prompt, "cache_prompt": False}).encode()
                with urlopen(f"http://127.0.0.1:{port}/completion", request) as reply:
                    replies.append(json.load(reply))
        finally:
            server.terminate()
    counts = [
        {"accepted": times.get("draft_n_accepted", 0), "drafted": times.get("draft_n", 0)}
        for times in (reply["timings"] for reply in replies)
    ]
    return [reply["tokens"] for reply in replies], counts


def totals(counts):
    return [sum(each[name] for each in counts) for name in ("accepted", "drafted")]


def prompts_for(model, **choice):
    return [sb.encode(model, sb.chat(each.text)) for each in task_prompts("report", **choice)]


def count_identical(model, prompts, ours, theirs):
    """Fails on any difference that llama.cpp's 16-bit cache does not explain."""
    parted = [
        first_divergence(model, *each, torch.float16)
        for each in zip(prompts, ours, theirs, strict=True)
    ]
    assert all(each.verdict == "rounding" for each in parted if each), parted
    return parted.count(None)


@pytest.mark.parametrize("method", ["model", "ngram"])
@pytest.mark.parametrize("temperature", [0.0, 0.7])
def test_a_draft_model_and_lookup(method, temperature, source, smol):
    shutil.copy("target.gguf", "draft.gguf")
    prompts = prompts_for(smol, tasks=["editing"])
    texts, counts = answers(advised(method, temperature)[0], prompts, temperature, 32)
    accepted, drafted = totals(counts)
    print(f"\n{method} at temperature {temperature}: {accepted} of {drafted} guesses kept")
    assert accepted > (0.9 * drafted if method == "model" else 0)  # It drafts for itself.
    if temperature == 0:
        ours = [each.tokens for each in sb.generate_batch(smol, prompts, max_new_tokens=32)]
        count_identical(smol, prompts, ours, texts)


def test_the_exported_head(source, smol):
    export, serve = advised("eagle3")
    assert main(export[1:]) == 0
    convert(EXPORTED, "--target-model-dir", source, "--outfile", "draft.gguf")
    prompts = prompts_for(smol)
    texts, counts = answers(serve, prompts)
    accepted, drafted = totals(counts)
    ours = sb.generate_batch(smol, prompts, sb.Eagle3Drafter.load(smol, k=K), max_new_tokens=TOKENS)
    our_yield = sum(each.accepted for each in ours) / sum(each.drafted for each in ours)
    print(f"\nguesses kept: {accepted / drafted:.1%} of {drafted} there, and {our_yield:.1%} here")
    print(
        f"identical texts: {count_identical(smol, prompts, [each.tokens for each in ours], texts)}"
    )
    assert accepted / drafted == pytest.approx(our_yield, abs=0.05)
    if "RECORD" in os.environ:
        runs = [
            {
                "task": prompt.task,
                "same_text": text == result.tokens,
                "llama.cpp": theirs,
                "specbook": {"accepted": result.accepted, "drafted": result.drafted},
            }
            for prompt, text, theirs, result in zip(
                task_prompts("report"), texts, counts, ours, strict=True
            )
        ]
        settings = {"target": SMALL.id, "k": K, "max_new_tokens": TOKENS, "command": serve}
        save_record(ROOT / os.environ["RECORD"], "exported head", settings, runs)
