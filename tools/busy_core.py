"""The speed of the default threads and of one thread, while another program holds a core.

python -m tools.busy_core MODEL
"""

import subprocess
import sys
from functools import partial

import torch

import specbook as sb
from specbook.timing.intervals import ratio_of_totals
from specbook.timing.racer import compare

PROMPT = "The history of printing"
TOKENS = 48
REPEATS = 10


def write(model: sb.Model, threads: int) -> None:
    torch.set_num_threads(threads)
    sb.generate(model, PROMPT, max_new_tokens=TOKENS, eos_token_id=[])


def main(source: str) -> None:
    model = sb.load(source, device="cpu")
    works = {
        "default": partial(write, model, torch.get_num_threads()),
        "one": partial(write, model, 1),
    }
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            seconds = compare(works, model.device, REPEATS)
        finally:
            busy.kill()
    ratio = ratio_of_totals(list(zip(seconds["one"], seconds["default"], strict=True)))
    print(f"default over one thread: {ratio.value:.2f}× ({ratio.low:.2f} to {ratio.high:.2f})")


if __name__ == "__main__":
    main(sys.argv[1])
