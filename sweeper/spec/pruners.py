"""What a pruner needs before it can stop a trial."""

GRACE_PERCENT = 25
"""No trial is pruned before this much of its training."""
GRACE_CONFIGS = 4
"""A contestant's first configs are never pruned: there is too little to compare them with."""
