"""Race running `llama-server`s against the first of them, greedy, on the report prompts.

    python -m tools.race_servers FILE.json MODEL NAME=ADDRESS NAME=ADDRESS ...

`MODEL` lends its tokenizer and chat template. The servers take turns on each prompt.
"""

import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import torch

import specbook as sb
from specbook.bench.llama_server import LlamaServer
from specbook.bench.tables import table, times
from specbook.prompts.tasks import task_prompts
from specbook.timing.intervals import jackknife_ratio
from specbook.timing.racer import Lane, Lap, Step, race, rotated
from tools.record import save_record

NEW_TOKENS = 48

Race = dict[str, Lane]


def answering(server: LlamaServer, prompt: list[int], lap: Lap) -> Iterator[Step]:
    tokens = server.generate(*lap.shorten(prompt, NEW_TOKENS))
    yield Step(len(tokens))


def speed(name: str, races: Sequence[Race]) -> float:
    lanes = [each[name] for each in races]
    return sum(lane.progress for lane in lanes) / sum(sum(lane.seconds) for lane in lanes)


def speedup(name: str, baseline: str, races: Sequence[Race]) -> float:
    return speed(name, races) / speed(baseline, races)


def main(file: Path, model: str, addresses: dict[str, str]) -> None:
    target = sb.load(model, device="cpu")
    servers = {name: LlamaServer(address) for name, address in addresses.items()}
    names = list(servers)
    races = []
    for turn, task in enumerate(task_prompts("report")):
        prompt = sb.encode(target, sb.chat(task.text))
        order = rotated(names, turn)
        contenders = {name: partial(answering, servers[name], prompt) for name in order}
        races.append(race(contenders, torch.device("cpu"), whole_runs=True))

    rows = []
    runs = []
    for name in names:
        gain = jackknife_ratio(races, partial(speedup, name, names[0]))
        tokens_per_second = speed(name, races)
        rows.append([name, f"{tokens_per_second:.1f}", times(*gain)])
        run = {
            "server": name,
            "tokens_per_second": tokens_per_second,
            "speedup": gain._asdict(),
            "tokens": [each[name].progress for each in races],
            "seconds": [sum(each[name].seconds) for each in races],
        }
        runs.append(run)
    print(table(["server", "tokens/s", "over the first"], rows))
    save_record(file, "servers", {"max_new_tokens": NEW_TOKENS}, runs)


if __name__ == "__main__":
    named = (argument.partition("=") for argument in sys.argv[3:])
    main(Path(sys.argv[1]), sys.argv[2], {name: address for name, _, address in named})
