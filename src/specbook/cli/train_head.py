"""Train a draft head for a target. Run the same command again to resume."""

import argparse
import os
import shlex
from dataclasses import fields
from pathlib import Path

import torch

from specbook.api.view import printable
from specbook.cli.chat_options import add_chat_arguments, chat_options
from specbook.cli.pair import add_placement_arguments, say
from specbook.core.arguments import real_number, whole_number
from specbook.drafters.kinds import KINDS
from specbook.heads.file import save_head
from specbook.models.load import load
from specbook.models.placement import choose_device
from specbook.profiles import SMALL
from specbook.prompts.entries import entries_in
from specbook.timing import machine
from specbook.training.corpus import Corpus
from specbook.training.objective import Agreement
from specbook.training.run import accelerator_for, train_to_the_end, write_missing
from specbook.training.trainer import Settings, Trainer, check_checkpoint, new_head


def add_arguments(parser: argparse.ArgumentParser) -> None:
    usual = Settings()
    add = parser.add_argument
    add("--target", default=SMALL.id, help="a Hub id or a folder (default: %(default)s)")
    add("--kind", choices=KINDS, default=usual.kind, help="(default: %(default)s)")
    add("--out", metavar="FILE", help="where the head goes (default: KIND.safetensors)")
    add("--save-every", type=float, default=30, help="seconds between checkpoints (default: 30)")

    add = parser.add_argument_group("texts").add_argument
    add("--tokens", type=int, default=200_000, help="how many to write (default: %(default)s)")
    add("--prompts", metavar="FILE", help="text, JSON or CSV (default: it writes its own)")
    add("--column", metavar="NAME", help="the prompts' field in that file, if it is not plain")
    add("--data", metavar="FOLDER", help="where texts are kept (default: head-data, beside --out)")
    add("--length", type=int, help="tokens in a text (default: 192, or what the prompts need)")
    add("--rows", type=int, help="texts written side by side (default: 12,288 tokens' worth)")

    add = parser.add_argument_group("training").add_argument
    for name, kind, meaning in [
        ("depth", int, "guesses in a row"),
        ("draft_vocab", int, "tokens that the head can guess"),
        ("epochs", float, "readings of the texts"),
        ("batch_tokens", int, "tokens in a step"),
        ("learning_rate", float, "a weight's change in a step"),
        ("seed", int, "for the texts and the training"),
    ]:
        add(
            _flag(name),
            type=kind,
            default=getattr(usual, name),
            help=f"{meaning} (default: %(default)s)",
        )
    add_chat_arguments(parser)
    add_placement_arguments(parser.add_argument_group("the target"))


def run(options: argparse.Namespace) -> int:
    chosen = {field.name: getattr(options, field.name) for field in fields(Settings)}
    settings = Settings(**chosen)
    for name in ("tokens", "length", "rows"):
        if getattr(options, name) is not None:
            whole_number(_flag(name), getattr(options, name), at_least=1)
    real_number("--save-every", options.save_every)
    out, checkpoint, data = places(options)
    keywords = chat_options(options)
    entries = None
    if options.prompts:
        entries = entries_in(options.prompts, options.column, **keywords)

    device = choose_device(options.device)
    accelerator = accelerator_for(device)
    if accelerator.num_processes > 1:
        device = accelerator.device

    def tell(message: str) -> None:
        if accelerator.is_main_process:
            say(message)

    tell(f"Loading {options.target} ...")
    target = load(options.target, device=device, dtype=options.dtype, kernel=options.kernel)

    prompts = None
    if entries:
        prompts = [entry.as_request(target) for entry in entries]
    corpus = Corpus(
        target,
        data,
        options.tokens,
        prompts,
        length=options.length,
        rows=options.rows,
        seed=options.seed,
        with_taps=settings.head_class.reads_taps,
        **keywords,
    )
    settings.check_length(corpus.recipe.length)
    settings.head_class.untrained(target, torch.arange(1), settings.depth)  # It may be refused.
    if checkpoint.exists():  # Before the writing, which may take hours.
        check_checkpoint(checkpoint, corpus, settings)
    write_missing(corpus, accelerator, tell)
    trainer = Trainer(new_head(corpus, settings), corpus, settings, accelerator)
    head = train_to_the_end(trainer, checkpoint, options.save_every, tell)

    if accelerator.is_main_process:
        head.record |= {"command": command_of(options), "hardware": machine.hardware(target.device)}
        save_head(head, out)
        checkpoint.unlink()
        score = Agreement(**head.record["held_out"])
        print(f"Held-out acceptance by depth: {score}, from {score.examined[0]:,} drafts")
        print(printable(f"Saved {out}: {head.parameter_count / 1e6:.1f}M parameters."))
        print(printable(f"The texts in {data} can be deleted, or kept for another head."))
    accelerator.end_training()
    return 0


def places(options: argparse.Namespace) -> tuple[Path, Path, Path]:
    """The head's file, its checkpoint and the folder of texts, checked before any long work."""
    out = Path(options.out or f"{options.kind}.safetensors").expanduser()
    if out.is_dir() or not _is_writable_folder(out.parent):
        raise ValueError(f"--out cannot write to {out}: name a file in a folder that exists")
    checkpoint = out.with_name(f"{out.name}.checkpoint")
    if out.exists():
        raise ValueError(f"--out {out} already exists: move it, or name another file")
    data = Path(options.data).expanduser() if options.data else out.with_name("head-data")
    if data.exists() and not _is_writable_folder(data):
        raise ValueError(f"--data {data} is not a folder that can be written to")
    return out, checkpoint, data


def _is_writable_folder(path: Path) -> bool:
    return path.is_dir() and os.access(path, os.W_OK)


def command_of(options: argparse.Namespace) -> str:
    """The command with every setting spelled out.

    Heads get shared, so it names no folder, and quotes none of the user's text.
    """
    words = ["specbook", "train-head"]
    for name, value in vars(options).items():
        if value is None or name in ("command", "out", "data", "save_every"):
            continue
        if name in ("prompts", "tools"):
            value = Path(value).name
        elif name == "target" and Path(value).expanduser().exists():  # A Hub id stays whole.
            value = Path(value).expanduser().resolve().name
        elif name == "chat_template_kwargs":
            value = "JSON"
        words += [_flag(name), str(value)]
    return shlex.join(words)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
