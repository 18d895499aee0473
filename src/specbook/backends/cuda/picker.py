"""The picker that keeps a round's tokens on the device, and when it can serve."""

from specbook.backends.cuda.acceptance import accept_on_device
from specbook.backends.cuda.growth import growth_on_device
from specbook.core import Model, Rule, Sampling
from specbook.core.acceptance import accept_greedy
from specbook.core.host import HOST
from specbook.core.row import Picker

DEVICE = Picker(growth_on_device, accept_on_device)


def picker_for(target: Model, sampling: Sampling, rule: Rule | None) -> Picker:
    # A given rule is Python, and penalties and processors read histories: all need the host.
    is_built_in = rule is None or (rule is accept_greedy and sampling.greedy)
    if target.stays_on_device and is_built_in and not sampling.reads_history:
        return DEVICE
    return HOST
