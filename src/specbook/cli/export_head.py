"""Write an EAGLE-3 head as a folder for vLLM, SGLang and llama.cpp."""

import argparse
from pathlib import Path

from specbook.api.view import printable
from specbook.cli.pair import say
from specbook.heads.export import check_exportable, check_folder, export_head
from specbook.heads.file import load_head, shipped_path
from specbook.heads.published import is_published, read_published
from specbook.models.load import load


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("head", metavar="HEAD", help='a file from train-head, "shipped", or a published head')
    add("--target", metavar="NAME", required=True, help="its target: a Hub id or a folder")
    add("--out", metavar="FOLDER", required=True, help="a folder that is new or empty")


def run(options: argparse.Namespace) -> int:
    from specbook.models.checkpoint import Checkpoint  # Late, because it imports transformers.

    check_folder(folder := Path(options.out).expanduser().resolve())
    source = shipped_path("eagle3") if options.head == "shipped" else options.head
    ours = None if is_published(source) else check_exportable(load_head(source))
    say(f"Loading {options.target} ...")
    target = load(options.target, device="cpu")
    head = ours or read_published(source, target)
    export_head(head, target, folder, Checkpoint(options.target).stored_dtype)
    print(printable(f"Wrote {options.out}: an EAGLE-3 head for {target.name}."))
    return 0
