"""Fast forms of some layers. `SWEEPER_FAST_KERNELS=off` switches them all off."""

import os


def are_wanted() -> bool:
    """By this process. A sweep keeps the answer that it began with."""
    return os.environ.get("SWEEPER_FAST_KERNELS", "").lower() not in ("off", "0", "false", "no")
