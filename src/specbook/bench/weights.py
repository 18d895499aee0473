"""How many bytes of weights a pass of the target has to read."""

from specbook.core import Model
from specbook.models.placement import Placement


def weight_bytes(target: Model) -> int | None:
    """None if that is not known, as for a toy model. The report then leaves out its bandwidth."""
    if target.source is None:
        return None

    from specbook.models.checkpoint import Checkpoint  # Late, because it imports `transformers`.

    try:
        files = Checkpoint(target.source)
        parameters = files.parameters
    except (OSError, ValueError):  # Its folder may have gone since it was loaded.
        return None
    placement = Placement(target.device, target.dtype, target.kernel, files.stored_dtype.itemsize)
    return parameters * placement.bytes_per_weight
