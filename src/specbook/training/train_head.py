"""`train_head`: from a target to a head's file. The command `specbook train-head` calls it."""

import os
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch

from specbook.api.prompt import Tools
from specbook.core import Model, require_model
from specbook.core.arguments import real_number, whole_number
from specbook.drafters.kinds import load_head
from specbook.heads.file import BITS, save_head
from specbook.heads.head import Head
from specbook.models.load import load
from specbook.models.placement import choose_device
from specbook.prompts.entries import Prompts, entries_in
from specbook.timing import machine
from specbook.training.corpus import Corpus
from specbook.training.objective import TokenLoss
from specbook.training.run import accelerator_for, train_to_the_end, write_missing
from specbook.training.settings import Settings
from specbook.training.trainer import Trainer, check_checkpoint, new_head
from specbook.training.trial import try_out

USUAL_TOKENS = 200_000
SAVE_EVERY = 30
LOADING = ("device", "dtype", "kernel", "weights")
"""The options that go to `load`, if the target is given by its name."""


@torch.enable_grad()
def train_head(
    target: Model | str | Path,
    out: str | Path,
    kind: str | type[Head] = "mtp",
    loss: TokenLoss | None = None,
    *,
    tokens: int = USUAL_TOKENS,
    prompts: Prompts | None = None,
    column: str | None = None,
    data: str | Path | None = None,
    length: int | None = None,
    rows: int | None = None,
    tools: Tools | None = None,
    chat_template_kwargs: Mapping[str, Any] | None = None,
    bits: int = 16,
    save_every: float = SAVE_EVERY,
    progress: Callable[[str], object] | None = None,
    notes: Mapping[str, str] | None = None,
    **options: Any,
) -> Head:
    """Train a draft head for `target`, save it as `out`, and return it.

    If the run is interrupted, the same call resumes it.

    Args:
        target: A model from `load`, or its Hub id, folder or GGUF file.
        kind: "mtp", "medusa", "block" or "eagle3", or a subclass of one of those heads.
        loss: From the draft's logits and the target's, both [examples, tokens], to one number.
        tokens: How much text the target writes for the head to learn from.
        prompts, column: A list or a file of prompts to answer. With None it writes its own.
        data: The folder for those texts. None is "head-data", beside `out`.
        length, rows: The tokens in a text, and how many texts are written side by side.
        tools, chat_template_kwargs: What the chat template gets with every request.
        bits: 16 or 8, for each weight in the file.
        save_every: The seconds between checkpoints.
        progress: Called with a line of text now and then, as `print` can be.
        notes: Anything else to keep in the head's `record`.
        options: The fields of `Settings`, and for a target's name those in `LOADING`.
    """
    # Writing the texts may take hours, so whatever can be checked is checked first.
    loading = {name: options.pop(name) for name in LOADING if name in options}
    settings = _settings(kind, loss, options)
    for name, count in {"tokens": tokens, "length": length, "rows": rows}.items():
        if count is not None:
            whole_number(name, count, at_least=1)
    real_number("save_every", save_every)
    if bits not in BITS:
        raise ValueError(f"bits must be 16 or 8, not {bits!r}")
    notes = {str(name): str(note) for name, note in (notes or {}).items()}
    out, checkpoint, data = _places(out, data)
    entries = None if prompts is None else entries_in(prompts, column, tools, chat_template_kwargs)

    if isinstance(target, str | Path):
        device = choose_device(loading.pop("device", None))
    else:
        require_model("target", target)
        if loading:
            raise ValueError(f"target is loaded already, so give {min(loading)} to sb.load")
        device = target.device
    accelerator = accelerator_for(device, may_skip_weights=not settings.head_class.is_ours())
    is_shared = accelerator.num_processes > 1
    if is_shared and isinstance(target, Model) and device != accelerator.device:
        raise ValueError("each process needs the target on its own GPU, so give target as a name")

    def tell(message: str) -> None:
        if progress and accelerator.is_main_process:
            progress(message)

    if isinstance(target, str | Path):
        tell(f"Loading {target} ...")
        target = load(target, device=accelerator.device if is_shared else device, **loading)
    corpus = Corpus(
        target,
        data,
        tokens,
        None if entries is None else [entry.as_request(target) for entry in entries],
        length=length,
        rows=rows,
        seed=settings.seed,
        with_taps=settings.head_class.reads_taps,
        tools=tools,
        chat_template_kwargs=chat_template_kwargs,
    )
    settings.check_length(corpus.recipe.length)
    trial_loss = try_out(target, settings)
    if checkpoint.exists():
        check_checkpoint(checkpoint, corpus, settings, trial_loss)

    write_missing(corpus, accelerator, tell)
    if checkpoint.exists():  # It will replace the first weights, so they need no warm start.
        head = settings.untrained_head(target, corpus.commonest_tokens(settings.draft_vocab))
    else:
        tell("Working out the first weights ...")
        head = new_head(corpus, settings)
    trainer = Trainer(head, corpus, settings, accelerator, trial_loss)
    head = train_to_the_end(trainer, checkpoint, save_every, tell)
    if accelerator.is_main_process:
        head.record |= notes | {"hardware": machine.hardware(target.device)}
        save_head(head, out, bits)
        checkpoint.unlink()
        tell(f"The texts in {data} can be deleted, or kept for another head.")
    accelerator.wait_for_everyone()
    head.register()  # Another class may have taken its name since it was defined.
    return load_head(out)


def _settings(kind: Any, loss: Any, options: dict[str, Any]) -> Settings:
    unknown = options.keys() - {field.name for field in fields(Settings)}
    if unknown:
        raise ValueError(f"train_head has no option {min(unknown)}")
    return Settings(kind, loss=loss, **options)


def _places(out: str | Path, data: str | Path | None) -> tuple[Path, Path, Path]:
    """The head's file, its checkpoint and the folder of texts, if they can be written."""
    out = Path(out).expanduser()
    if out.is_dir() or not _is_writable_folder(out.parent):
        raise ValueError(f"cannot write the head to {out}: name a file in a folder that exists")
    checkpoint = out.with_name(f"{out.name}.checkpoint")
    if out.exists():
        raise ValueError(f"{out} already exists: move it, or name another file")
    data = Path(data).expanduser() if data else out.with_name("head-data")
    if data.exists() and not _is_writable_folder(data):
        raise ValueError(f"cannot write the texts to {data}: name a folder that can be written to")
    return out, checkpoint, data


def _is_writable_folder(path: Path) -> bool:
    return path.is_dir() and os.access(path, os.W_OK)
