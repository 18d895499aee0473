"""Write an EAGLE-3 head as a folder for vLLM, SGLang and llama.cpp."""

import argparse
from pathlib import Path

from specbook.api.view import printable
from specbook.cli.pair import say
from specbook.drafters.kinds import load_head, read_any_head
from specbook.heads.export import check_exportable, check_folder, export_head
from specbook.heads.file import shipped_for
from specbook.heads.published import is_published
from specbook.models.load import load, open_checkpoint


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("head", metavar="HEAD", help='a file from train-head, "shipped", or a published head')
    add(
        "--target",
        metavar="NAME",
        required=True,
        help="its target: a Hub id, a folder or a GGUF file",
    )
    add("--out", metavar="FOLDER", required=True, help="a folder that is new or empty")


def run(options: argparse.Namespace) -> int:
    folder = Path(options.out).expanduser().resolve()
    check_folder(folder)
    is_shipped = options.head == "shipped"
    if not is_shipped and not is_published(options.head):
        check_exportable(load_head(options.head))  # Before the target, which takes a while to load.
    say(f"Loading {options.target} ...")
    target = load(options.target, device="cpu")
    source = shipped_for(target, "eagle3") if is_shipped else options.head
    head = read_any_head(source, target)
    export_head(head, target, folder, open_checkpoint(options.target).stored_dtype)
    print(printable(f"Wrote {options.out}: an EAGLE-3 head for {target.name}."))
    return 0
