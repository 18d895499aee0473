"""Train a draft head for a target. Run the same command again to resume."""

import argparse
import shlex
from pathlib import Path

from torch import distributed

from specbook.api.view import printable
from specbook.backends.quantised import ROUNDINGS
from specbook.cli.chat_options import CHAT_OPTIONS, add_chat_arguments, chat_options
from specbook.cli.pair import add_placement_arguments, say
from specbook.drafters.kinds import KINDS
from specbook.heads.file import BITS
from specbook.profiles import SMALL
from specbook.training.objective import Agreement
from specbook.training.settings import Settings
from specbook.training.train_head import SAVE_EVERY, USUAL_TOKENS, train_head


def add_arguments(parser: argparse.ArgumentParser) -> None:
    usual = Settings()
    add = parser.add_argument
    add("--target", default=SMALL.id, help="a Hub id or a folder (default: %(default)s)")
    add("--kind", choices=KINDS, default=usual.kind, help="(default: %(default)s)")
    add("--out", metavar="FILE", help="where the head goes (default: KIND.safetensors)")
    add("--bits", type=int, choices=BITS, default=16, help="for a stored weight (default: 16)")
    between = "seconds between checkpoints (default: %(default)s)"
    add("--save-every", type=float, default=SAVE_EVERY, help=between)

    add = parser.add_argument_group("texts").add_argument
    add("--tokens", type=int, default=USUAL_TOKENS, help="to write (default: %(default)s)")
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
    add("--attention-heads", type=int, help="in its layer (default: they fill the target's width)")
    add("--mlp-width", type=int, help="in its layer (default: 8 / 3 of the target's width)")
    add("--state-weight", type=float, help="of the loss on states (default: 3)")
    add_chat_arguments(parser)

    target = parser.add_argument_group("the target")
    add_placement_arguments(target)
    target.add_argument("--weights", choices=ROUNDINGS, help="round them, to write texts sooner")


def run(options: argparse.Namespace) -> int:
    not_as_given = ("command", "out", *CHAT_OPTIONS)
    keywords = {name: value for name, value in vars(options).items() if name not in not_as_given}
    keywords |= chat_options(options)
    out = options.out or f"{options.kind}.safetensors"
    head = train_head(out=out, progress=say, notes={"command": command_of(options)}, **keywords)

    is_shared = distributed.is_available() and distributed.is_initialized()
    if not is_shared or distributed.get_rank() == 0:
        score = Agreement(**head.record["held_out"])
        print(f"Held-out acceptance by depth: {score}, from {score.examined[0]:,} drafts")
        print(printable(f"Saved {out}: {head.parameter_count / 1e6:.1f}M parameters."))
    if is_shared:
        distributed.destroy_process_group()
    return 0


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
