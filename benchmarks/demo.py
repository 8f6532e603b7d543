"""The demo from its start to its report, against another checkout of Sweeper.

Run as `python -m benchmarks.demo PATH`. Both run that checkout's `quick.yaml`, each in a new
folder with nothing cached, and must train the same trials for the same number of images.
"""

import argparse
import subprocess
from functools import partial
from pathlib import Path

from benchmarks.sweeps import ROOT, Run, in_turns, python_of, settings_for, timed

_WORK = """
from collections import Counter
from mlflow import MlflowClient
client = MlflowClient("sqlite:///sweeper-runs/mlflow.db")
experiment = client.get_experiment_by_name("quick").experiment_id
work = Counter()
for run in client.search_runs([experiment], "tags.`sweeper.role` = 'trial'"):
    steps = sorted(p.step for p in client.get_metric_history(run.info.run_id, "train/loss"))
    work[(*(run.data.tags[key] for key in ("arm", "stage", "state")), *steps)] += 1
print(sorted(work.items()))
"""


def demo(checkout: Path, arguments: list[str], work: set[str], folder: Path) -> Run:
    run = timed(folder, "-m", "sweeper", "run", *arguments, "--report", checkout=checkout)
    assert (folder / "sweeper-runs" / "reports" / "quick.html").exists()
    asking = [python_of(checkout), "-c", _WORK]
    work.add(subprocess.check_output(asking, cwd=folder, env=settings_for(folder), text=True))
    return run


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--set", action="append", default=[], help="to cut both demos down")
    options = parser.parse_args()
    other, work = options.checkout.resolve(), set[str]()
    spec = other / "sweeper" / "search_spaces" / "quick.yaml"
    arguments = [str(spec), *(f"--set={change}" for change in options.set)]
    ours, theirs = (partial(demo, checkout, arguments, work) for checkout in (ROOT, other))
    in_turns({"the demo": ours}, str(other), theirs, options.rounds)
    print("Trials by arm, stage, state and the images seen at each epoch:", *work, sep="\n")
    assert len(work) == 1, "The two did different work, so the ratio doesn't count."
