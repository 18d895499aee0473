"""How many bytes of weights a pass of the target has to read."""

from specbook.core import Model
from specbook.models.llama import Llama
from specbook.models.placement import Placement, rounded_bytes


def weight_bytes(target: Model) -> int | None:
    """None if that is not known, as for a toy model. The report then leaves out its bandwidth."""
    if target.source is None:
        return None
    if isinstance(target, Llama):
        return target.weight_bytes

    from specbook.models.checkpoint import Checkpoint  # Late, because it imports `transformers`.

    try:
        files = Checkpoint(target.source)
        parameters = files.parameters
    except (OSError, ValueError):  # Its folder may have gone since it was loaded.
        return None
    stored: float = files.stored_dtype.itemsize
    if target.quantisation:
        stored = rounded_bytes(target.quantisation)
    placement = Placement(target.device, target.dtype, target.kernel, stored)
    return round(parameters * placement.bytes_per_weight)
