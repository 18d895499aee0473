"""How far a long piece of work has come. It is a whole line, which reads well in a log too."""

from tqdm import tqdm


def progress_line(label: str, done: int, total: int, seconds: float) -> str:
    """Such as "step 3 of 10, 01:10 left", if those that are `done` took so many `seconds`."""
    layout = "{desc} {n} of {total}, {remaining} left"
    return tqdm.format_meter(done, total, seconds, prefix=label, bar_format=layout)
