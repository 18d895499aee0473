"""The code of the book *Speculative Decoding from Scratch*.

The names exported here are the stable interface. The modules behind them are there to be read.
"""

from specbook import theory
from specbook.advisor.advice import Advice
from specbook.advisor.advise import advise
from specbook.api.generate import generate, generate_batch, stream
from specbook.api.prompt import chat, encode
from specbook.api.result import Result
from specbook.bench.race import race
from specbook.bench.report import Report
from specbook.core.acceptance import Verdict, accept_block, accept_greedy, accept_sampled
from specbook.core.cache import Cache
from specbook.core.chance import Chance
from specbook.core.draft import ROOT, Draft
from specbook.core.drafter import Drafter, Verification
from specbook.core.feed import Feed, Output
from specbook.core.layout import Layout
from specbook.core.model import Model
from specbook.core.plan import Level
from specbook.core.prefix import PrefixCache
from specbook.core.processors import Stateless
from specbook.core.round import Round
from specbook.core.row import Row
from specbook.core.sampling import Sampling
from specbook.drafters.block import BlockDrafter
from specbook.drafters.cross_tokenizer import CrossTokenizerDrafter
from specbook.drafters.eagle3 import Eagle3Drafter
from specbook.drafters.early_exit import EarlyExitDrafter
from specbook.drafters.growing import GrowingDrafter
from specbook.drafters.jacobi import JacobiDrafter
from specbook.drafters.medusa import MedusaDrafter
from specbook.drafters.model import ModelDrafter
from specbook.drafters.mtp import MTPDrafter
from specbook.drafters.ngram import NGramDrafter
from specbook.drafters.policy.auto import auto_drafter
from specbook.drafters.policy.by_load import DepthByLoad
from specbook.drafters.policy.fallback import FallbackDrafter
from specbook.drafters.recycling import RecyclingDrafter
from specbook.drafters.suffix import SuffixDrafter
from specbook.heads.block import BlockHead
from specbook.heads.eagle3 import Eagle3Head
from specbook.heads.medusa import MedusaHead
from specbook.heads.mtp import MTPHead
from specbook.models.load import load
from specbook.models.table import TableModel
from specbook.training.exit_adapter import train_exit_adapter
from specbook.training.train_head import train_head
from specbook.verify.chi_square import chi_square_test
from specbook.verify.exactness import check_exact
from specbook.version import __version__ as __version__

__all__ = [
    "ROOT",
    "Advice",
    "BlockDrafter",
    "BlockHead",
    "Cache",
    "Chance",
    "CrossTokenizerDrafter",
    "DepthByLoad",
    "Draft",
    "Drafter",
    "Eagle3Drafter",
    "Eagle3Head",
    "EarlyExitDrafter",
    "FallbackDrafter",
    "Feed",
    "GrowingDrafter",
    "JacobiDrafter",
    "Layout",
    "Level",
    "MTPDrafter",
    "MTPHead",
    "MedusaDrafter",
    "MedusaHead",
    "Model",
    "ModelDrafter",
    "NGramDrafter",
    "Output",
    "PrefixCache",
    "RecyclingDrafter",
    "Report",
    "Result",
    "Round",
    "Row",
    "Sampling",
    "Stateless",
    "SuffixDrafter",
    "TableModel",
    "Verdict",
    "Verification",
    "accept_block",
    "accept_greedy",
    "accept_sampled",
    "advise",
    "auto_drafter",
    "chat",
    "check_exact",
    "chi_square_test",
    "encode",
    "generate",
    "generate_batch",
    "load",
    "race",
    "stream",
    "theory",
    "train_exit_adapter",
    "train_head",
]
