"""Python's garbage collector, in the processes that are Sweeper's alone."""

import atexit
import gc

_YOUNG_PASSES_FOR_A_FULL_ONE = 100


def defer_full_collections() -> None:
    """The libraries make a million lasting objects, and each full collection walks them all.

    By default that happens a dozen times during the imports, and several more at exit.
    """
    gc.set_threshold(*gc.get_threshold()[:2], _YOUNG_PASSES_FOR_A_FULL_ONE)
    atexit.register(gc.freeze)
