"""The book's figures. Each function draws the data that it is given, and shows the picture."""

from specbook.teach.figures.acceptance import margins, match_strips, overlap, rule_outputs
from specbook.teach.figures.charts import bars, lines, rates, survival
from specbook.teach.figures.copies import copy_map
from specbook.teach.figures.distributions import compare_distributions, number_line, top_tokens
from specbook.teach.figures.heads import head_wiring
from specbook.teach.figures.memory import fetch_and_compute, roofline
from specbook.teach.figures.network import block_diagram, cache_slots, grids
from specbook.teach.figures.reports import crossover, frontier, methods
from specbook.teach.figures.rounds import one_round, round_by_round
from specbook.teach.figures.schedules import lanes, round_parts
from specbook.teach.figures.times import time_curves, time_spent, tokens_over_time
from specbook.teach.figures.trees import tree

__all__ = [
    "bars",
    "block_diagram",
    "cache_slots",
    "compare_distributions",
    "copy_map",
    "crossover",
    "fetch_and_compute",
    "frontier",
    "grids",
    "head_wiring",
    "lanes",
    "lines",
    "margins",
    "match_strips",
    "methods",
    "number_line",
    "one_round",
    "overlap",
    "rates",
    "roofline",
    "round_by_round",
    "round_parts",
    "rule_outputs",
    "survival",
    "time_curves",
    "time_spent",
    "tokens_over_time",
    "top_tokens",
    "tree",
]
