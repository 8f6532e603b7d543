"""What the probes stored for each arm's winner."""

import io

import numpy as np

from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import PROBES

Probes = dict[str, dict[str, np.ndarray]]
"""The stored arrays, by arm."""


def read_probes(snapshot: Snapshot) -> Probes:
    found = {}
    for each in snapshot.evidence.values():
        trials = (*each.winner.confirmations, *each.winner.search) if each.winner else ()
        if probed := next((trial for trial in trials if PROBES in trial.files), None):
            with np.load(io.BytesIO(snapshot.read(probed, PROBES))) as stored:
                found[each.contestant] = dict(stored)
    return found


def having(probes: Probes, name: str) -> Probes:
    return {arm: arrays for arm, arrays in probes.items() if name in arrays}
