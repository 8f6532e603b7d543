"""For each kind of arm, a tiny spec with the one arm `a`. The contract suite runs them all.

The arm must search an option that matters, and its result must depend on the seed.
"""

from tests.support import tiny_spec

_RATE = {"min": 0.01, "max": 0.1, "log": True}
_BOWL = 'BEGIN { print "loss 1"; print "loss", (ARGV[1] - 0.03) ^ 2 + ARGV[2] % 997 / 1e6 }'


def _plain(arm, pattern=None):
    metrics = {"val/loss": {"goal": "min", "pattern": pattern}}
    return {"name": "plain", "objective": "val/loss", "metrics": metrics, "arms": {"a": arm}}


EXAMPLES = {
    "model": tiny_spec(arms={"a": {"model": "cnn", "depth": 2, "width": 4}}),
    "function": _plain({"function": "tests.trainers.bowl:noisy_bowl", "lr": _RATE}),
    "command": _plain({"command": ["awk", _BOWL, "{lr}", "{seed}"], "lr": _RATE}, r"loss (\S+)"),
}
