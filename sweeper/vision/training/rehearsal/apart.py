"""The warnings about the user's models, found without letting a model end the driver.

A model that crashes or hangs in training must cost only its own trials. So where a warning can
only be settled by training, a process of its own does that.
"""

import pickle
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from sweeper.runtime.workers_code import code_for_workers
from sweeper.spec.sweep import Sweep
from sweeper.vision.training.rehearsal import model_warnings

_MOST_SECONDS = 90


def review_models(sweep: Sweep) -> list[str]:
    unsettled: list[str] = []
    warnings = model_warnings(sweep, unsettled)
    if not unsettled:
        return warnings
    with TemporaryDirectory() as folder:
        answer = Path(folder, "warnings.txt")
        try:
            subprocess.run(
                [sys.executable, "-m", __name__, answer],
                input=pickle.dumps((code_for_workers(sweep), sweep)),
                capture_output=True,
                timeout=_MOST_SECONDS,
            )
            return answer.read_text(encoding="utf-8").splitlines()
        except (subprocess.TimeoutExpired, FileNotFoundError):
            return warnings  # The trials will show what went wrong.


if __name__ == "__main__":
    code, sweep = pickle.load(sys.stdin.buffer)
    code.open()
    Path(sys.argv[1]).write_text("\n".join(model_warnings(sweep)), encoding="utf-8")
