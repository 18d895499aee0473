"""The book's figures. Each function draws the data that it is given, and shows the picture."""

from specbook.teach.figures.acceptance import (
    hundred_draws,
    margins,
    match_strips,
    overlap,
    rule_outputs,
)
from specbook.teach.figures.attention import (
    cached_attention,
    grouped_queries,
    rope_angles,
    rope_clocks,
)
from specbook.teach.figures.charts import bars, lines, rates, survival
from specbook.teach.figures.copies import copy_map, lookup
from specbook.teach.figures.distributions import (
    compare_distributions,
    distributions,
    number_line,
    top_tokens,
)
from specbook.teach.figures.engine import engine_map, writing_loop
from specbook.teach.figures.flows import (
    eagle3_inside,
    early_exit,
    engine_step,
    head_inside,
    shortlist,
)
from specbook.teach.figures.heads import head_wiring
from specbook.teach.figures.kernels import bfloat16_word, rounded_block, tiles
from specbook.teach.figures.memory import fetch_and_compute, memory_hierarchy, roofline
from specbook.teach.figures.network import cache_slots, grids, layer_diagram
from specbook.teach.figures.reports import crossover, prediction_errors
from specbook.teach.figures.rounds import one_round, round_by_round
from specbook.teach.figures.rows import jacobi, splits, token_rows
from specbook.teach.figures.schedules import lanes
from specbook.teach.figures.times import round_times, time_curves, tokens_over_time
from specbook.teach.figures.trees import tree

__all__ = [
    "bars",
    "bfloat16_word",
    "cache_slots",
    "cached_attention",
    "compare_distributions",
    "copy_map",
    "crossover",
    "distributions",
    "eagle3_inside",
    "early_exit",
    "engine_map",
    "engine_step",
    "fetch_and_compute",
    "grids",
    "grouped_queries",
    "head_inside",
    "head_wiring",
    "hundred_draws",
    "jacobi",
    "lanes",
    "layer_diagram",
    "lines",
    "lookup",
    "margins",
    "match_strips",
    "memory_hierarchy",
    "number_line",
    "one_round",
    "overlap",
    "prediction_errors",
    "rates",
    "roofline",
    "rope_angles",
    "rope_clocks",
    "round_by_round",
    "round_times",
    "rounded_block",
    "rule_outputs",
    "shortlist",
    "splits",
    "survival",
    "tiles",
    "time_curves",
    "token_rows",
    "tokens_over_time",
    "top_tokens",
    "tree",
    "writing_loop",
]
