import inspect
import itertools

import matplotlib.pyplot as plt
import pytest

import specbook as sb
from specbook import teach
from specbook.teach import views
from specbook.teach.explorers import embed
from specbook.timing import racer
from support import saying

HOSTILE = "<script>$x$ `code`"


@pytest.fixture
def shown(monkeypatch):
    """Every state of every output, as MIME bundles."""
    bundles = []

    class Handle:
        def update(self, bundle, **_):
            bundles.append(bundle)

    def display(bundle, **_):
        bundles.append(bundle)
        return Handle()

    monkeypatch.setattr(views, "display", display)
    return bundles


class Hostile:
    def decode(self, tokens):
        return HOSTILE


@pytest.mark.parametrize(
    "view",
    [
        lambda: teach.show_tokens([1], Hostile()),
        lambda: teach.show_table([{HOSTILE: HOSTILE}]),
        lambda: list(teach.progress([1], HOSTILE)),
    ],
)
def test_text_stays_text_in_every_view(view, shown):
    view()
    markup = shown[-1]["text/html"]
    assert "<script>" not in markup
    assert "&lt;script&gt;$x$" in markup
    assert "mathjax_ignore" in markup


@pytest.mark.parametrize("control", ["\x1b[2J", "\x9b2J", "\r", "\x08", "\x07"])
def test_a_control_character_is_spelled_out_in_every_form_of_every_view(control, shown):
    class Tokenizer:
        def decode(self, tokens, **_):
            return control * len(tokens)

    teach.watch(sb.TableModel([1.0], tokenizer=Tokenizer()), [0], max_new_tokens=2)
    teach.show_tokens([0], Tokenizer())
    teach.show_table([{control: control}])
    list(teach.progress([1], control))
    drawn = [bundle for bundle in shown if bundle["text/plain"]]
    assert len(drawn) == 6
    for form in (form for bundle in drawn for form in bundle.values()):
        assert control[0] not in form
        assert f"\\x{ord(control[0]):02x}" in form


def test_a_control_character_is_spelled_out_in_a_pictures_description(monkeypatch):
    outputs = []
    monkeypatch.setattr(teach.figures.style, "display", outputs.append)
    monkeypatch.setattr(embed, "display", lambda bundle, **_: outputs.append(bundle))
    teach.figures.style.show(plt.figure(), "a\x1b[2J")
    embed.show_explorer("tree", {}, plt.figure(), "a\x1b[2J")
    image, explorer = outputs
    assert image.metadata["alt"] == explorer["text/plain"] == "a\\x1b[2J"
    assert "\x1b" not in explorer["text/html"]


def test_text_stays_text_in_figures(monkeypatch):
    images = []
    monkeypatch.setattr(teach.figures.style, "display", images.append)
    teach.figures.style.use_style()
    teach.figures.one_round(["a"], [r"$\nosuchcommand$"], ["b", "c"])  # As maths this would raise.
    assert r"$\nosuchcommand$" in images[0].alt


def test_watch_redraws_after_every_round(shown):
    target, count = saying("abcde")
    run = teach.watch(target, [0], sb.ModelDrafter(target, 1), max_new_tokens=count)
    assert [bundle["text/plain"].split("\n")[0] for bundle in shown] == ["", "a", "abc", "abcde"]
    assert len(run.round_seconds) == len(run.result.rounds) == 3


def test_a_warm_up_on_a_cpu_is_short_and_teaches_a_drafter_nothing():
    target = saying("abcdefghijklmnop")[0]
    lengths = []
    drafter = sb.SuffixDrafter()
    drafter.propose = lambda row, budget: lengths.append(len(row.tokens)) or sb.Draft()
    teach.warm_up(target, [0] * 9, drafter, max_new_tokens=40)
    assert lengths == [5, 6, 7]
    assert len(drafter.memory) == 0


def test_a_race_is_fair_on_a_machine_that_keeps_slowing_down(monkeypatch):
    target, count = saying("abcdefghijklmnopqrstuvwxy")
    slower_and_slower = itertools.count(1)
    monkeypatch.setattr(racer, "timed", lambda work, device: (work(), next(slower_and_slower)))
    drafters = {"perfect": sb.ModelDrafter(target, 1), "idle": sb.ModelDrafter(target, 0)}
    runs = teach.race(target, [0], drafters, count)
    assert {run.result.text for run in runs.values()} == {"abcdefghijklmnopqrstuvwxy"}
    wanted = {"plain decoding": 1, "perfect": 25 / 13, "idle": 1}
    totals = teach.totals([runs])
    assert totals["tokens a round"] == wanted
    assert totals["speed-up"] == pytest.approx(wanted, rel=0.1)


def test_totals_weigh_a_race_by_its_length():
    target = saying("abcde")[0]
    races = [teach.race(target, [0], {"ours": sb.ModelDrafter(target, 3)}, n) for n in (1, 5)]
    for each in races:
        for run in each.values():
            run.round_seconds[:] = [1.0] * len(run.round_seconds)
    wanted = {"plain decoding": 1, "ours": 6 / 3}
    assert teach.totals(races) == {"tokens a round": wanted, "speed-up": wanted}


def test_show_source_outlasts_backticks_in_the_source(shown):
    def fenced():
        return "```"

    teach.show_source(fenced)
    assert shown[0]["text/markdown"].startswith("````python\n")
    teach.show_source(sb.chat)
    assert inspect.getsource(sb.chat) in shown[1]["text/markdown"]


def test_a_changed_text_is_not_confirmed():
    (target, _), (other, _) = saying("abc"), saying("abd")
    plain, changed = (sb.generate(model, [0], max_new_tokens=3) for model in (target, other))
    assert teach.confirm_same_text(target, [0], plain, plain) == "all 3 tokens identical"
    with pytest.raises(AssertionError, match="differ at token 2"):
        teach.confirm_same_text(target, [0], plain, changed)
