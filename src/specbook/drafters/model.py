"""Drafting with a smaller model that shares the target's tokenizer. See chapters 4 and 8."""

from collections.abc import Mapping, Sequence

from specbook.core.growth import Plan, Scorer
from specbook.core.model import Model, Output
from specbook.core.row import Row
from specbook.drafters.growing import GrowingDrafter
from specbook.drafters.node_budget import measured_budget
from specbook.drafters.reader import Reader


class ModelDrafter(GrowingDrafter):
    """Lets a small model write a few tokens ahead, as a chain or as a tree.

    Args:
        draft: The small model. It may be the target itself.
        k: How deep each draft goes. None stops once the draft model doubts that any line of its
            guesses is still right.
        width: 1 is a chain. A larger number is a tree that grows where the draft model is most
            confident: at each level the best `width` nodes get `width` children each. A list is a
            tree of fixed shape: `[3, 2]` makes three guesses, and two after each of them.
        nodes: The most guesses in a draft. None is `k * width`. Without `k` it is five for a chain,
            and for a tree it follows the cost of a pass, which is timed on first use.
        min_confidence: With `k=None`, the doubt that stops it: the product of its top
            probabilities falling below this. None is 0.35, chosen on the tuning prompts.

    On a CUDA GPU, a drafter given none of these settings makes a fixed chain of three guesses.
    """

    usual_confidence = 0.35

    def __init__(
        self,
        draft: Model,
        k: int | None = None,
        width: int | Sequence[int] = 1,
        *,
        nodes: int | None = None,
        min_confidence: float | None = None,
    ) -> None:
        if not isinstance(draft, Model):
            raise ValueError(f"draft must be a model from sb.load(...), not {type(draft).__name__}")
        self.draft = draft
        left_to_us = (k, width, nodes, min_confidence) == (None, 1, None, None)
        super().__init__(k, width, nodes, min_confidence, left_to_us)

    def plan_for(self, target: Model) -> Plan:
        nodes = measured_budget(target, self.draft) if self.nodes is None else self.nodes
        return self.plan_with(target, nodes, self.width)

    def check(self, target: Model) -> None:
        refuse_other_tokenizer(self.draft, target)
        if self.width > 1:
            target.check_trees()
            self.draft.check_trees()
            self.plan_for(target)  # Any timing happens now, and not inside the first round.

    def start(self, row: Row, prompt_pass: Output) -> None:
        call = row.call
        if self not in call.state:
            plan, longest = self.plan_for(call.target), call.cache.capacity
            room_for_guesses = min(plan.width, plan.nodes) * min(len(plan.children), longest)
            call.state[self] = Reader(self.draft, call, room_for_guesses)
        call.state[self].forget(row)

    def deepest(self, row: Row) -> int:
        return self.draft.context_length - len(row.tokens) + 1

    def scorer(self, depths: Mapping[Row, int]) -> Scorer:
        return next(iter(depths)).call.state[self].score

    def __repr__(self) -> str:
        return f"ModelDrafter({self.draft.name}, {self._settings()})"


def refuse_other_tokenizer(draft: Model, target: Model) -> None:
    ours, theirs = draft.token_names, target.token_names
    if ours == theirs:
        return
    # Ids that only one side has are padding or added tokens, and do no harm.
    clashes = [token for token, name in ours.items() if theirs.get(token, name) != name]
    if clashes:
        token = min(clashes)
        raise ValueError(
            f"the draft and the target have different tokenizers: id {token} is "
            f"{ours[token]!r} in {draft.name} but {theirs[token]!r} in {target.name}"
        )
