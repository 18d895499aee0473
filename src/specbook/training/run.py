"""A whole training run that can be stopped and started again: write the texts, then learn them."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch

from specbook.heads.head import Head
from specbook.timing.progress import progress_line
from specbook.training.corpus import Corpus
from specbook.training.objective import agreement
from specbook.training.trainer import Trainer

REPORT_SECONDS = 15

Say = Callable[[str], None]


def accelerator_for(device: torch.device, may_skip_weights: bool = False) -> Any:
    """Hugging Face's `Accelerator`, in 16 bits on CUDA. With float16 it scales the loss.

    Processes must be told if a step `may_skip_weights`, or they wait for those gradients.
    """
    import accelerate  # Late, because it takes a second.

    precision = "no"
    if device.type == "cuda":
        precision = "bf16" if torch.cuda.get_device_capability(device)[0] >= 8 else "fp16"
    # One process may wait for a whole shard of another's, which can outlast the usual limit.
    patience = accelerate.InitProcessGroupKwargs(timeout=timedelta(hours=6))
    sharing = accelerate.DistributedDataParallelKwargs(find_unused_parameters=may_skip_weights)
    try:
        return accelerate.Accelerator(
            cpu=device.type == "cpu",
            mixed_precision=precision,
            device_placement=False,
            kwargs_handlers=[patience, sharing],
        )
    except ValueError as error:
        if "already been initialized" not in str(error):
            raise
        raise ValueError(
            "Accelerate has already trained on another device or in another precision here, and "
            "cannot change: restart Python, or the notebook"
        ) from error


def write_missing(corpus: Corpus, accelerator: Any, say: Say) -> None:
    """Write this process's share of the shards that are not on disk, and wait for the others."""
    share = accelerator.process_index
    mine = [number for number in corpus.missing() if number % accelerator.num_processes == share]
    if mine:
        say(f"The target is writing {len(corpus):,} texts of {corpus.recipe.length} tokens ...")
    began = time.perf_counter()
    for done, number in enumerate(mine, start=1):
        corpus.write(number)
        say(progress_line("writing: shard", done, len(mine), time.perf_counter() - began))
    accelerator.wait_for_everyone()


def train_to_the_end(trainer: Trainer, checkpoint: Path, save_every: float, say: Say) -> Head:
    """Go on from `checkpoint` if there is one, and renew it every `save_every` seconds.

    Ctrl-C lets the step finish, and saves before it stops.
    """
    accelerator = trainer.accelerator
    losses = []
    if checkpoint.exists():
        trainer.resume(checkpoint)
        say(f"Resuming after step {trainer.steps_done} of {trainer.steps}.")
    reported = time.perf_counter()
    saved = reported
    with _deferred_interrupts(accelerator.set_trigger):
        while trainer.steps_done < trainer.steps:
            losses.append(trainer.step())
            interrupted = accelerator.check_trigger()
            now = time.perf_counter()
            is_last = interrupted or trainer.steps_done == trainer.steps
            if is_last or now - reported > REPORT_SECONDS:
                say(_progress(trainer, losses))
                reported = now
                losses = []
            if accelerator.is_main_process and (is_last or now - saved >= save_every):
                trainer.save(checkpoint)
                saved = time.perf_counter()
            if interrupted:
                accelerator.wait_for_everyone()
                raise KeyboardInterrupt
    trainer.head.record = _record(trainer)
    return trainer.head


def _progress(trainer: Trainer, losses: list[float]) -> str:
    so_far = progress_line("training: step", trainer.steps_done, trainer.steps, trainer.seconds)
    loss = sum(losses) / len(losses)
    return f"{so_far}, loss {loss:.3f}"


def _record(trainer: Trainer) -> dict[str, Any]:
    corpus = trainer.corpus
    return {
        "settings": trainer.settings.as_facts(),
        "tokens": len(corpus) * corpus.recipe.length,
        "steps": trainer.steps,
        "writing_seconds": corpus.writing_seconds(),
        "training_seconds": round(trainer.seconds, 1),
        "processes": trainer.accelerator.num_processes,
        "held_out": agreement(trainer.head, trainer.target, corpus.held_out())._asdict(),
    }


@contextmanager
def _deferred_interrupts(note: Callable[[], None]) -> Iterator[None]:
    """Inside, Ctrl-C and a request to end only call `note`, so no step is left half done."""
    if threading.current_thread() is not threading.main_thread():  # Only that one gets signals.
        yield
        return
    signals = signal.SIGINT, signal.SIGTERM
    usual = [signal.signal(each, lambda *_: note()) for each in signals]
    try:
        yield
    finally:
        for each, handler in zip(signals, usual, strict=True):
            signal.signal(each, handler)
