"""A new model and a new drafter, written with the exported names alone."""

import torch

import specbook as sb
from support import greedy

TABLE = torch.tensor([[0.1, 0.6, 0.3], [0.2, 0.3, 0.5], [0.7, 0.2, 0.1]], dtype=torch.float64)


class Bigram(sb.Model):
    def __init__(self):
        cpu = torch.device("cpu")
        facts = {"vocab_size": 3, "context_length": 64, "device": cpu, "dtype": torch.float64}
        super().__init__(name="bigram", kernel="my own", **facts)

    def compute(self, tokens, layout, cache, scored):
        assert isinstance(layout, sb.Layout)
        return TABLE[tokens].log()[:, -scored:], TABLE[tokens]


class LastToken(sb.GrowingDrafter):
    def scorer(self, depths):
        def score(levels):
            assert all(isinstance(level, sb.Level) for level in levels.values())
            return {
                row: TABLE[list(level.tokens) or row.tokens[-1:]].log()
                for row, level in levels.items()
            }

        return score


def test_a_new_model_serves_trees_and_batches():
    outputs = Bigram().forward_rows({1: sb.Feed([0, 2], [sb.ROOT] * 2)}, sb.Cache(4, rows=2))
    assert isinstance(outputs[1], sb.Output)
    for drafter in (LastToken(width=2), sb.auto_drafter(Bigram(), Bigram(), repeatable=True)):
        results = sb.generate_batch(Bigram(), [[0], [1, 2]], drafter, max_new_tokens=9)
        assert [each.tokens for each in results] == [
            greedy(sb.TableModel(TABLE), p, 9) for p in ([0], [1, 2])
        ]
        assert {each.acceptance_rate for each in results} == {1}


def test_a_drafter_made_from_a_scorer_is_exact_on_both_paths():
    assert sb.check_exact(LastToken(width=[2]), tokens=3)
