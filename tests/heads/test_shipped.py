"""The heads that come with the package, on the real model."""

import shlex
from argparse import Namespace

import pytest
import torch

import specbook as sb
from specbook.cli import main
from specbook.cli.drafters import Choice
from specbook.cli.pair import fill_in_defaults
from specbook.drafters.kinds import load_head
from specbook.heads.file import SHIPPED, save_head, shipped_paths
from specbook.heads.texts import Texts
from specbook.models.toy_llama import toy_llama
from specbook.profiles import LARGE, SMALL
from specbook.prompts.tasks import task_prompts
from specbook.training.objective import agreement
from support import HEAD_DRAFTERS, every_head, random_head

RIGHT_BY_DEPTH = {
    "eagle3": [126, 74, 43, 30],
    "mtp": [98, 57, 33, 20],
    "medusa": [73, 24, 12, 7],
    "block": [87, 33, 16, 6],
}


@pytest.fixture(scope="module")
def answers(smol):
    prompts = [sb.encode(smol, sb.chat(each.text)) for each in task_prompts("tune", per_task=1)]
    return [(prompt, sb.generate(smol, prompt, max_new_tokens=32).tokens) for prompt in prompts]


@torch.no_grad()
def answered(target, prompt, answer, taps):
    """One text that is already written, for scoring a head on."""
    tokens = torch.tensor([prompt + answer])
    output = target.forward(prompt + answer, scored=1, taps=taps)
    in_answer = torch.arange(tokens.shape[1])[None] >= len(prompt)
    tapped = None if output.taps is None else output.taps[None]
    return Texts(tokens, output.hidden[None], in_answer, tapped)


def test_together_they_fit_in_45_megabytes():
    assert sum(file.stat().st_size for file in SHIPPED.glob("*/*")) <= 45e6


@pytest.mark.parametrize(
    ("drafters", "profile", "target"),
    [
        (["eagle3"], "default", LARGE),
        (["eagle3"], "quick", SMALL),
        (["eagle3", "mtp"], "default", SMALL),
        (["ngram+eagle3+block"], "default", SMALL),
    ],
)
def test_a_command_takes_a_target_that_all_its_heads_serve(drafters, profile, target, monkeypatch):
    monkeypatch.setenv("SPECBOOK_PROFILE", profile)
    options = Namespace(k=None, target=None, draft=None, max_new_tokens=None)
    fill_in_defaults(options, {name: Choice.parse(name) for name in drafters}, fewest_tokens=1)
    assert options.target == target.id


@pytest.mark.parametrize("file", sorted(SHIPPED.glob("*/*")), ids=lambda file: file.stem)
def test_each_records_a_command_for_its_own_target_and_what_it_cost(file):
    head = load_head(file)
    words = shlex.split(head.record["command"])
    flags = dict(zip(words[2::2], words[3::2], strict=True))
    assert flags["--target"].endswith(file.parent.name)
    assert (flags["--kind"], flags["--bits"]) == (head.kind, "8")
    assert int(flags["--draft-vocab"]) == len(head.vocabulary)
    assert head.record["training_seconds"] > 0


def test_the_chapters_three_were_trained_alike_by_the_command_that_they_record():
    records = {
        kind: load_head(shipped_paths(kind)[0]).record for kind in ("mtp", "medusa", "block")
    }
    commands = {record["command"].replace(f"--kind {kind}", "") for kind, record in records.items()}
    assert len(commands) == 1
    assert SMALL.id in commands.pop()


@pytest.mark.real_model
@every_head
def test_it_guesses_as_it_did_when_it_was_shipped(kind, smol, answers):
    """A change of wiring would leave the text right, and show only here."""
    drafter = HEAD_DRAFTERS[kind].load(smol)
    taps = drafter.head.taps if drafter.head.reads_taps else ()
    score = agreement(drafter.head, smol, [answered(smol, *each, taps) for each in answers])
    assert score.right == pytest.approx(RIGHT_BY_DEPTH[kind], abs=4)  # Room for near-ties.
    prompt, tokens = answers[1]
    result = sb.generate(smol, prompt, drafter, max_new_tokens=32)
    assert result.tokens == tokens
    assert result.tokens_per_round > 1.2


@pytest.mark.real_model
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_its_target_is_recognised_in_16_bits(dtype):
    target = sb.load(SMALL.id, device="cpu", dtype=dtype, kernel="portable")
    result = sb.generate(target, [1, 2], sb.MTPDrafter.load(target), max_new_tokens=3)
    assert result.drafted > 0


@pytest.mark.real_model
def test_with_no_draft_model_the_advisor_considers_the_heads_tree(smol):
    advice = sb.advise(smol, ["Count to ten.", "Name a river."], max_new_tokens=12)
    (auto,) = [each for each in advice.predictions if each.method == "auto"]
    assert auto.tokens_per_round > 1.2


@pytest.mark.real_model
def test_the_command_line_finds_its_target(capsys):
    assert main(["generate", "Hello", "--drafter", "mtp", "--max-new-tokens", "6"]) == 0
    assert SMALL.id in capsys.readouterr().err


@every_head
def test_a_target_with_no_shipped_head_is_told_how_to_get_one(kind, tiny_llama):
    with pytest.raises(ValueError, match=r"another target.*135M.*train-head"):
        HEAD_DRAFTERS[kind].load(sb.load(tiny_llama[0], device="cpu"))


def test_each_target_finds_its_own_shipped_head(tmp_path, monkeypatch):
    targets = [toy_llama(5, layers=1, seed=seed) for seed in (0, 1)]
    for number, target in enumerate(targets):
        (tmp_path / str(number)).mkdir()
        save_head(random_head("mtp", target, [number]), tmp_path / str(number) / "mtp.safetensors")
    monkeypatch.setattr("specbook.heads.file.SHIPPED", tmp_path)
    found = [sb.MTPDrafter.load(target).head.vocabulary.tolist() for target in targets]
    assert found == [[0], [1]]
