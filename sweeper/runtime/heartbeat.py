"""Signs of life from the job in this process, which tell a slow job from one that hangs.

Every loop that may run long beats once for each step or batch.
"""

from dataclasses import dataclass


@dataclass
class _Activity:
    beats: int = 0
    doing: str = "starting"


latest = _Activity()


def beat(doing: str = "") -> None:
    latest.beats += 1
    latest.doing = doing or latest.doing
