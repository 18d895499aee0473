"""EAGLE-3 heads in the engines' layouts: reading them, refusing them, and writing ours."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import specbook as sb
from specbook.cli import main
from specbook.heads.export import export_head
from specbook.heads.file import save_head
from support import byte_tokenizer, random_head, saved, tiny_module

THEIRS = Path(__file__).with_name("speculators")
RECORDED = load_file(THEIRS / "recorded.safetensors")
TOKENS = RECORDED["tokens"].tolist()
PUBLISHED = ["normed", "default", "windowed", "yarn"]


@pytest.fixture(scope="module")
def target():
    return sb.load(THEIRS / "target", device="cpu")


def logits_of(head, target):
    """[depth, anchors, draft_vocab], for three steps from each of the first ten positions."""
    taps = target.forward(TOKENS, taps=head.taps).taps[None, :-1]
    first, *deeper = head(taps, target.embed(torch.tensor([TOKENS[1:]])), torch.arange(10))
    return head.output_layer(target)(torch.cat([first[:, :10], *deeper[:2]]))


def edited(folder, settings=(), layer=(), tensors=(), flat=False):
    """A copy of the plain head with other settings and tensors. A None removes a tensor."""
    config = json.loads((THEIRS / "plain" / "config.json").read_bytes()) | dict(settings)
    config["transformer_layer_config"] |= dict(layer)
    weights = load_file(THEIRS / "plain" / "model.safetensors") | dict(tensors)
    weights = {name: tensor for name, tensor in weights.items() if tensor is not None}
    if flat:
        config = config["transformer_layer_config"] | {"draft_vocab_size": 20} | dict(settings)
        weights = {name.replace("layers.0", "midlayer"): each for name, each in weights.items()}
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8-sig")
    save_file(weights, folder / "model.safetensors")
    return folder


@pytest.mark.parametrize("name", ["plain", "normed", "default", "yarn"])
def test_the_logits_are_those_of_speculators_own_model(name, target):
    drafter = sb.Eagle3Drafter.load(target, THEIRS / name, width=[8, 2])
    assert drafter.head.vocabulary.tolist() == RECORDED[f"{name}.vocabulary"].tolist()
    wanted = RECORDED[f"{name}.logits"][:, :10]
    torch.testing.assert_close(logits_of(drafter.head, target), wanted, atol=1e-4, rtol=0)
    # In the loop, the first guesses are the best of its logits after the prompt.
    result = sb.generate(
        target, TOKENS[:6], drafter, eos_token_id=None, logits_processor=forcing(TOKENS[6])
    )
    best = drafter.head.vocabulary[wanted[0, 5].topk(8).indices]
    first = result.rounds[1]
    assert [
        g for g, p in zip(first.guesses, first.parents, strict=True) if p == sb.ROOT
    ] == best.tolist()


@pytest.mark.parametrize("kernel", ["tuned", "portable"])
def test_a_window_hides_what_it_does_in_speculators(kernel):
    """Only in the first step. Later, its trainer leaves a draft's own tokens out of the count."""
    target = sb.load(THEIRS / "target", device="cpu", kernel=kernel)
    drafter = sb.Eagle3Drafter.load(target, THEIRS / "windowed", width=[8])
    wanted = RECORDED["windowed.logits"][0]
    torch.testing.assert_close(logits_of(drafter.head, target)[0], wanted[:10], atol=1e-4, rtol=0)
    result = sb.generate(
        target, TOKENS[:6], drafter, eos_token_id=None, logits_processor=forcing(TOKENS[6])
    )
    best = drafter.head.vocabulary[wanted[5].topk(8).indices]
    assert list(result.rounds[1].guesses) == best.tolist()


def test_the_configuration_that_model_optimizer_writes_is_read(target, tmp_path):
    """It adds YaRN under the older name, and leaves a null wherever it knows no value."""
    nested = json.loads((THEIRS / "yarn" / "config.json").read_bytes())["transformer_layer_config"]
    rope = nested.pop("rope_parameters")
    config = nested | {
        "architectures": ["LlamaForCausalLMEagle3"],
        "draft_vocab_size": 20,
        "rope_theta": rope.pop("rope_theta"),
        "rope_scaling": rope,
        "pretraining_tp": None,
        "mlp_bias": None,
        "fc_norm": True,
        "eagle_config": {
            "eagle_aux_hidden_state_layer_ids": [1, 2, 3],
            "use_aux_hidden_state": True,
            "use_input_layernorm_in_first_layer": True,
            "use_last_layernorm": True,
            "use_mtp_layernorm": False,
            "next_layer_regular": True,
            "parallel_draft_step": 1,
        },
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    shutil.copy(THEIRS / "yarn" / "model.safetensors", tmp_path)
    head = sb.Eagle3Drafter.load(target, tmp_path).head
    wanted = RECORDED["yarn.logits"][:, :10]
    torch.testing.assert_close(logits_of(head, target), wanted, atol=1e-4, rtol=0)


def test_the_adapter_gives_the_taps_that_our_own_pass_does(target):
    module = transformers.AutoModelForCausalLM.from_pretrained(THEIRS / "target")
    adapted = sb.load(module, device="cpu")
    head = sb.Eagle3Drafter.load(adapted, THEIRS / "normed").head
    wanted = RECORDED["normed.logits"][:, :10]
    torch.testing.assert_close(logits_of(head, adapted), wanted, atol=1e-4, rtol=0)
    rounds = []
    for model in (target, adapted):
        drafter = sb.Eagle3Drafter(head, width=[9, 2])
        result = sb.generate(model, TOKENS, drafter, max_new_tokens=12, eos_token_id=None)
        rounds.append([(each.guesses, each.path) for each in result.rounds])
    assert rounds[0] == rounds[1]
    with pytest.raises(ValueError, match="no tap at 7"):
        adapted.forward(TOKENS, taps=[7])


def test_a_head_for_gemma_is_known_by_its_embeddings_though_gemma_scales_them(tmp_path):
    sizes = {"hidden_size": 16, "num_hidden_layers": 7, "head_dim": 4}
    module = tiny_module("gemma3_text", **sizes)
    embedding = module.get_input_embeddings().weight.detach().clone()
    gemma = sb.load(module, device="cpu")
    drafter = sb.Eagle3Drafter.load(
        gemma, edited(tmp_path, tensors={"embed_tokens.weight": embedding})
    )
    result = sb.generate(gemma, TOKENS, drafter, max_new_tokens=8)
    assert result.drafted > 0
    assert result.tokens == sb.generate(gemma, TOKENS, max_new_tokens=8).tokens


def forcing(token):
    return lambda ids, scores: scores + 99.0 * (ids.shape[1] == 6) * (torch.arange(32) == token)


@pytest.mark.parametrize("pickled", [False, True])
def test_the_flat_layout_is_the_same_head(pickled, target, tmp_path):
    older = {"rope_parameters": None, "rope_theta": 10000.0, "rope_scaling": None}
    edited(tmp_path, layer=older, tensors={"embed_tokens.weight": None}, flat=True)
    if pickled:
        torch.save(load_file(tmp_path / "model.safetensors"), tmp_path / "pytorch_model.bin")
        (tmp_path / "model.safetensors").unlink()
    head = sb.Eagle3Drafter.load(target, tmp_path).head
    torch.testing.assert_close(
        logits_of(head, target), RECORDED["plain.logits"][:, :10], atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"eagle_aux_hidden_state_layer_ids": [1, 3, 5]},
        {"aux_hidden_state_layer_ids": [1, 3, 5]},
        {"eagle_config": {"layer_ids": [1, 3, 5]}},
        {"eagle_config": {"eagle_aux_hidden_state_layer_ids": [0, 2, 4]}},
        {"target_layer_ids": [0, 2, 4]},
    ],
)
def test_the_taps_are_found_under_each_of_their_names(settings, target, tmp_path):
    edited(tmp_path, settings, flat=True)
    assert sb.Eagle3Drafter.load(target, tmp_path).head.wiring.taps == [1, 3, 5]


@pytest.mark.parametrize(
    "changes",
    [
        {"layer": {"sliding_window": 2, "use_sliding_window": False}},
        {"layer": {"sliding_window": 2, "layer_types": ["full_attention"]}},
        {"layer": {"sliding_window": 2, "model_type": "qwen2"}},
        {"layer": {"model_type": "mistral"}},
        {"tensors": {"d2t": None}},  # Its t2d says the same.
    ],
)
def test_another_way_to_write_the_same_head(changes, target, tmp_path):
    head = sb.Eagle3Drafter.load(target, edited(tmp_path, **changes)).head
    assert head.vocabulary.tolist() == RECORDED["plain.vocabulary"].tolist()
    wanted = RECORDED["plain.logits"][:, :10]
    torch.testing.assert_close(logits_of(head, target), wanted, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"settings": {"fc_norm": True}}, "no 'fc_norm.0.weight'"),
        ({"settings": {"eagle_config": {"parallel_draft_step": 2}}}, "parallel_draft_step"),
        ({"settings": {"target_hidden_size": 64}}, "target_hidden_size"),
        ({"settings": {"speculators_model_type": "dflash"}}, "dflash"),
        ({"settings": {"eagle_aux_hidden_state_layer_ids": [2, 16, 29]}}, "no tap at 16"),
        ({"settings": {"eagle_aux_hidden_state_layer_ids": [-1, 2, 3]}}, "no tap at -1"),
        ({"layer": {"num_hidden_layers": 2}}, "num_hidden_layers"),
        ({"layer": {"intermediate_size": "24"}}, "intermediate_size"),
        ({"layer": {"model_type": "qwen3"}}, "qwen3"),
        ({"layer": {"attention_bias": True}}, "attention_bias"),
        ({"layer": {"sliding_window": 0}}, "sliding_window"),
        ({"layer": {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}}, "dynamic"),
        ({"layer": {"hidden_size": 64}}, "another target, with a width of 64"),
        ({"tensors": {"embed_tokens.weight": torch.ones(32, 16)}}, "tiny/target"),
        ({"tensors": {"fc.bias": torch.ones(16)}}, "fc.bias"),
        ({"tensors": {"fc.weight": None}}, "no 'fc.weight'"),
        ({"tensors": {"fc.weight": torch.ones(16, 32)}}, "size mismatch"),
        ({"tensors": {"norm.weight": torch.full([16], torch.nan)}}, "not finite"),
        ({"tensors": {"d2t": torch.full([20], 20)}}, "d2t"),
        ({"tensors": {"d2t": None, "t2d": None}}, "20 tokens to the target's 32, and no d2t"),
        ({"tensors": {"d2t": None, "t2d": torch.ones(32, dtype=torch.bool)}}, "no d2t"),
        ({"tensors": {"fc.weight": torch.ones(16, 48, dtype=torch.int8)}}, "quantised"),
        ({"settings": {"tapped_layer_ids": [1, 2, 3]}, "flat": True}, "tapped_layer_ids"),
    ],
)
def test_what_cannot_be_served_is_refused_by_name(changes, named, target, tmp_path):
    with pytest.raises(ValueError, match=named):
        sb.Eagle3Drafter.load(target, edited(tmp_path, **changes))


def test_a_head_without_embeddings_is_known_by_its_targets_name(target, tmp_path):
    edited(tmp_path, tensors={"embed_tokens.weight": None})
    sb.Eagle3Drafter.load(replace(target, name="mirror/Target"), tmp_path)
    with pytest.raises(ValueError, match="another target, tiny/target"):
        sb.Eagle3Drafter.load(replace(target, name="tiny/other"), tmp_path)


@pytest.mark.parametrize("damaged", ["config.json", "model.safetensors"])
def test_a_truncated_file_is_named(damaged, target, tmp_path):
    file = edited(tmp_path) / damaged
    file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(ValueError, match=tmp_path.name):
        sb.Eagle3Drafter.load(target, tmp_path)


def test_a_model_is_not_taken_for_a_head(target):
    with pytest.raises(ValueError, match="not an EAGLE-3 head"):
        sb.Eagle3Drafter.load(target, THEIRS / "target")


@pytest.mark.parametrize("source", ["ours", "ours, whole vocabulary", *PUBLISHED])
def test_an_exported_head_gives_the_same_logits(source, target, tmp_path):
    if source in PUBLISHED:
        head = sb.Eagle3Drafter.load(target, THEIRS / source).head
    else:
        head = random_head("eagle3", target, [1, 4, 5, 30] if source == "ours" else None)
        head.tap_scale.uniform_(0.5, 2)
    export_head(head, target, tmp_path / "new" / "head", torch.float32)
    again = sb.Eagle3Drafter.load(target, tmp_path / "new" / "head").head
    assert torch.equal(again.vocabulary, head.vocabulary)
    torch.testing.assert_close(logits_of(again, target), logits_of(head, target), atol=1e-4, rtol=0)
    config = json.loads((tmp_path / "new" / "head" / "config.json").read_bytes())
    assert ("eagle_config" in config) == (source == "normed")


def test_the_commands_export_a_head_and_draft_with_the_folder(tiny_pair, tmp_path, capsys):
    ours, other = str(tiny_pair[0]), str(tmp_path / "other")
    saved(tiny_module(vocab_size=256, seed=1), other)
    byte_tokenizer().save_pretrained(other)
    model, file, folder = (
        sb.load(ours, device="cpu"),
        tmp_path / "head.safetensors",
        tmp_path / "out",
    )
    save_head(random_head("eagle3", model, range(9, 99)), file)
    export = ["export-head", str(file), "--out", str(folder), "--target"]
    generate = ["generate", "Hi", "--max-new-tokens", "5", "--drafter", f"eagle3:path={folder}"]

    def fails(arguments, cause):
        return main(arguments) == 2 and cause in capsys.readouterr().err

    assert fails([*export, other], "another target")
    assert not folder.exists()
    assert main([*export, ours]) == 0
    theirs = load_file(THEIRS / "plain" / "model.safetensors").keys() - {"embed_tokens.weight"}
    assert load_file(folder / "model.safetensors").keys() == {
        n.replace("layers.0", "midlayer") for n in theirs
    }
    assert fails([*export, ours], "already exists")
    assert main([*generate, "--target", ours]) == 0
    assert fails([*generate, "--target", other], "another target")
    assert fails(generate, "--target")
    shutil.rmtree(folder)
    save_head(random_head("mtp", model), file)
    assert fails([*export, ours], "--kind eagle3")


@pytest.mark.parametrize("cache", [None, sb.PrefixCache()])
def test_it_drafts_the_same_inside_a_wrapper_that_knows_no_before_prefill(cache, target):
    inner = sb.Eagle3Drafter(random_head("eagle3", target), width=[9, 2])

    class Wrapper(sb.Drafter):
        check, start, propose, observe = inner.check, inner.start, inner.propose, inner.observe

    options = {"eos_token_id": None, "temperature": 2.0, "seed": 0, "max_new_tokens": 20}
    wanted = sb.generate(target, TOKENS, inner, **options).rounds
    for _ in range(2):
        assert sb.generate(target, TOKENS, Wrapper(), cache=cache, **options).rounds == wanted


def test_beside_early_exit_it_still_gets_its_taps(target):
    seen = []

    class Noting(sb.Eagle3Drafter):
        def observe(self, row, verification):
            seen.append(len(row.taps) == len(row.tokens) - 1)

    drafter = sb.FallbackDrafter(sb.EarlyExitDrafter(3, 2), Noting(random_head("eagle3", target)))
    sb.generate(target, TOKENS, drafter, max_new_tokens=9, eos_token_id=None)
    assert set(seen) == {True}
