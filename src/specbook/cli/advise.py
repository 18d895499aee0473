"""Say whether speculation pays for your model, your prompts and this machine."""

import argparse

from specbook.advisor.advise import advise
from specbook.cli.chat_options import add_chat_arguments, chat_options
from specbook.cli.output import add_json_argument, deliver, json_file
from specbook.cli.pair import SOURCES, add_model_arguments, load_draft, load_target, say
from specbook.cli.sampling_options import add_sampling_arguments, sampling_options
from specbook.core.arguments import whole_number
from specbook.drafters.kinds import load_head
from specbook.heads.published import is_published
from specbook.profiles import choose_profile
from specbook.prompts.entries import entries_in


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--prompts", metavar="FILE", required=True, help="text, JSON or CSV")
    add("--column", metavar="NAME", help="the prompts' field in that file, if it is not plain")
    add("--sample", type=int, default=12, help="the most prompts to measure (default: 12)")
    add("--max-new-tokens", type=int, default=96, help="the most in an answer (default: 96)")
    add_json_argument(parser)
    add_sampling_arguments(parser)
    add_chat_arguments(parser)
    models = parser.add_argument_group("models")
    models.add_argument("--target", help=f"{SOURCES} (default: the book's pair)")
    models.add_argument("--draft", help=f"a draft model to consider: {SOURCES}")
    models.add_argument(
        "--head", metavar="FILE", help="a head to consider, from train-head, or a published one"
    )
    add_model_arguments(models)


def run(options: argparse.Namespace) -> int:
    """Exits with 1 if the confirming run changed the text by more than rounding explains."""
    file = json_file(options)
    whole_number("--sample", options.sample, at_least=1)
    whole_number("--max-new-tokens", options.max_new_tokens, at_least=2)
    sampling = sampling_options(options)
    # Loading takes a while, so open the files first, to find any mistake in them.
    entries = entries_in(options.prompts, options.column, **chat_options(options))
    if options.head and not is_published(options.head):
        load_head(options.head)
    if options.target is None:
        profile = choose_profile()
        if profile.notice:
            say(profile.notice)
        options.target = profile.target.id
        options.draft = options.draft or profile.draft.id

    draft = load_draft(options) if options.draft else None
    target = load_target(options)
    advice = advise(
        target,
        entries,
        draft,
        options.head,
        max_new_tokens=options.max_new_tokens,
        sample=options.sample,
        progress=say,
        **sampling,
    )
    deliver(advice, options, file)
    return int(advice.changed_the_text)
