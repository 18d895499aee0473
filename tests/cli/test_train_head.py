"""`specbook train-head`, from the command to a head that drafts."""

import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from specbook.cli import main
from specbook.drafters.kinds import load_head
from specbook.training.corpus import Corpus
from specbook.training.trainer import Trainer
from support import every_head

SMALL_RUN = "--tokens 512 --length 32 --rows 4 --batch-tokens 128 --epochs 2 --device cpu"


@pytest.fixture(scope="module")
def command(tiny_pair, tmp_path_factory):
    prompts = tmp_path_factory.mktemp("prompts") / "prompts.txt"
    prompts.write_text("\n".join(f"Say {number}" for number in range(12)))
    return [
        "train-head",
        "--target",
        str(tiny_pair[0]),
        "--prompts",
        str(prompts),
        *SMALL_RUN.split(),
    ]


@pytest.fixture(scope="module")
def unbroken(command, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken") / "head.safetensors"
    assert main([*command, "--out", str(out)]) == 0
    return load_head(out)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def calls_to(monkeypatch, owner, name, on_call=lambda number: None):
    calls, original = [], getattr(owner, name)

    def counted(*arguments):
        calls.append(arguments)
        on_call(len(calls))
        return original(*arguments)

    monkeypatch.setattr(owner, name, counted)
    return calls


def assert_same_head(path, wanted, atol=0):
    torch.testing.assert_close(load_head(path).state_dict(), wanted.state_dict(), atol=atol, rtol=0)


@every_head
def test_a_head_trained_on_its_own_prompts_drafts_the_same_text(kind, tiny_pair, capsys):
    target = ["--target", str(tiny_pair[0]), "--device", "cpu"]
    sizes = ["--tokens", "400", "--rows", "3", "--kind", kind, "--draft-vocab", "100"]
    assert main(["train-head", *target, *sizes, "--out", "Mine.safetensors"]) == 0
    printed = capsys.readouterr()
    assert "Held-out acceptance by depth" in printed.out
    assert "training: step" in printed.err

    generate = ["generate", "Hello", "--device", "cpu", "--max-new-tokens", "12", "--drafter"]
    main([*generate, "none", *target])
    plain = capsys.readouterr().out
    assert main([*generate, f"{kind}:path=Mine.safetensors"]) == 2
    assert "--target" in capsys.readouterr().err
    assert main([*generate, f"{kind}:path=Mine.safetensors,k=2", *target]) == 0
    assert capsys.readouterr().out == plain
    assert main([*generate, kind, *target]) == 2
    assert "another target" in capsys.readouterr().err


def test_the_recorded_command_makes_the_same_head(command, unbroken):
    # It names no folder, so bring both here.
    target = Path(command[command.index("--target") + 1])
    shutil.copytree(target, target.name)
    shutil.copy(command[command.index("--prompts") + 1], ".")
    assert main(shlex.split(unbroken.record["command"])[1:]) == 0
    assert_same_head("mtp.safetensors", unbroken)


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_loses_no_step(interruption, command, unbroken, monkeypatch):
    def interrupt(number):
        if number == 3:
            signal.raise_signal(interruption)

    steps = calls_to(monkeypatch, Trainer, "step", interrupt)
    shards = calls_to(monkeypatch, Corpus, "write")
    assert main(command) == 130
    assert main(command) == 0
    assert (len(steps), len(shards)) == (unbroken.record["steps"], 5)
    assert_same_head("mtp.safetensors", unbroken)


@pytest.mark.parametrize(("owner", "name"), [(Corpus, "write"), (Trainer, "step")])
def test_a_crashed_run_repeats_only_what_was_unfinished(
    owner, name, command, unbroken, monkeypatch
):
    def crash(number):
        if number == 3:
            raise SystemError

    calls = calls_to(monkeypatch, owner, name, crash)
    with pytest.raises(SystemError):
        main([*command, "--save-every", "0"])
    assert main(command) == 0
    assert len(calls) == 1 + (5 if owner is Corpus else unbroken.record["steps"])
    assert_same_head("mtp.safetensors", unbroken)


@pytest.mark.skipif(sys.platform == "win32", reason="PyTorch's launcher lacks libuv there")
def test_two_processes_train_the_head_that_one_would(command, unbroken):
    # `--multi_gpu` starts several processes, and `--device cpu` keeps them on the CPU.
    launch = "-m accelerate.commands.launch --multi_gpu --num_processes 2 --main_process_port 0"
    done = subprocess.run(
        [sys.executable, *launch.split(), "-m", "specbook", *command],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Saved") == 1
    assert load_head("mtp.safetensors").record["processes"] == 2
    assert_same_head("mtp.safetensors", unbroken, atol=1e-3)


def test_other_settings_are_refused_before_any_writing(command, monkeypatch, capsys):
    calls_to(monkeypatch, Trainer, "step", lambda number: signal.raise_signal(signal.SIGINT))
    assert main(command) == 130
    shards = calls_to(monkeypatch, Corpus, "write")
    assert main([*command, "--tokens", "5000"]) == 2
    assert "texts 16, not 160" in capsys.readouterr().err
    assert shards == []


def test_an_existing_file_is_never_replaced(command, tmp_path, capsys):
    (tmp_path / "mtp.safetensors").write_text("precious")
    assert main(command) == 2
    assert "already exists" in capsys.readouterr().err
    assert (tmp_path / "mtp.safetensors").read_text() == "precious"


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--tokens 0", "tokens"),
        ("--depth 0", "depth"),
        ("--epochs nan", "epochs"),
        ("--draft-vocab -1", "draft_vocab"),
        ("--rows 0", "rows"),
        ("--out nowhere/head", "cannot write the head to nowhere"),
        ("--prompts nothing.txt", "nothing.txt"),
    ],
)
def test_a_bad_option_is_named_before_the_model_loads(flags, named, capsys):
    assert main(["train-head", "--target", "nowhere/nothing", *flags.split()]) == 2
    assert named in capsys.readouterr().err


def test_an_eagle3_run_resumes_and_needs_texts_with_taps(command, monkeypatch, capsys):
    eagle3 = [*command, "--kind", "eagle3"]
    assert main([*command, "--data", "untapped"]) == 0
    assert main([*eagle3, "--data", "untapped"]) == 2
    assert "lacks the states" in capsys.readouterr().err
    assert main([*eagle3, "--out", "unbroken.safetensors"]) == 0
    calls_to(monkeypatch, Trainer, "step", lambda n: n == 3 and signal.raise_signal(signal.SIGINT))
    assert (main(eagle3), main(eagle3)) == (130, 0)
    assert_same_head("eagle3.safetensors", load_head("unbroken.safetensors"))
