"""Runs the GPU tests and benchmarks within ten minutes, and writes their results into the manual.

Each stage is a process with a time limit, so one that hangs or crashes costs only its own results.
Ray, Optuna and MLflow are not needed. `make carried` puts the small libraries beside the code.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from benchmarks.gpu import tables

ROOT = Path(__file__).parents[2]
RESUMING = "test_resuming_is_exact and matrix_capsnet"
TESTS = {
    "EM routing resumes exactly": ["tests/capture/test_replays.py", "-k", RESUMING],
    "Replays give the eager weights": ["tests/capture/test_replays.py", "-k", f"not ({RESUMING})"],
    "Code that a graph can't follow runs eagerly": ["tests/capture/test_refusals.py"],
    "The GPU computes what the CPU does": ["tests/trial/test_gpu.py"],
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--page", type=Path, help="by default docs/performance.md")
    parser.add_argument("--logs", type=Path, default=ROOT / "build" / "gpu")
    parser.add_argument(
        "--rehearse", action="store_true", help="a tiny run on the CPU, whose times mean nothing"
    )
    parser.add_argument("--seconds", type=float, default=570, help="the time for everything")
    arguments = parser.parse_args()
    page = arguments.page or (None if arguments.rehearse else ROOT / "docs" / "performance.md")
    if page and not (page.is_file() and tables.has_place(page.read_text(encoding="utf-8"))):
        parser.error(f"{page} should be a file with the lines {tables.START} and {tables.END}")
    with tempfile.TemporaryDirectory() as scratch:
        stages = Stages(
            arguments.logs.resolve(), Path(scratch), arguments.rehearse, arguments.seconds
        )
        if not stages.measure("machine", 60):
            print(stages.log("machine").read_text(encoding="utf-8"), file=sys.stderr)
            return 1
        stages.test(180)
        stages.measure("eager", 150)
        stages.measure("sharing", 90)
        stages.measure("streams", 40)
        stages.measure("compiled", arguments.seconds)
    text = tables.results(stages.results)
    print(text)
    if page:
        page.write_text(tables.placed(text, page.read_text(encoding="utf-8")), encoding="utf-8")
    for name in stages.failed:
        print(f"Failed: see {stages.log(name)}", file=sys.stderr)
    return 1 if stages.failed else 0


class Stages:
    def __init__(self, logs: Path, scratch: Path, rehearse: bool, seconds: float) -> None:
        self.results: dict[str, dict] = {"tests": {}}
        self.failed: list[str] = []
        self._running: set[subprocess.Popen] = set()
        self._logs, self._scratch, self._rehearse = logs, scratch, rehearse
        self._deadline = time.monotonic() + seconds
        logs.mkdir(parents=True, exist_ok=True)
        paths = [os.environ.get("PYTHONPATH"), str(ROOT), str(ROOT / ".carried")]
        self._environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
            # Empty, so that compiling takes what it takes on a new machine.
            "TORCHINDUCTOR_CACHE_DIR": str(scratch / "inductor"),
        }
        if rehearse:
            self._environment |= {"CUDA_VISIBLE_DEVICES": "", "SWEEPER_FAST_KERNELS": "off"}

    def log(self, name: str) -> Path:
        return self._logs / f"{name}.log"

    def measure(self, name: str, seconds: float) -> bool:
        """Keeps the rows that were finished in time. Compiling is expected to use up the time."""
        file = self._scratch / f"{name}.json"
        command = ["benchmarks.gpu.measuring", name, str(file), *["--rehearse"] * self._rehearse]
        status = self._run(name, command, seconds)
        self.results[name] = json.loads(file.read_bytes()) if file.exists() else {}
        if status != 0 and (name, status) != ("compiled", None):
            self.failed.append(name)
        return status == 0

    def test(self, seconds: float) -> None:
        """Side by side, since nothing is being timed yet."""
        claims = list(TESTS)[:1] if self._rehearse else list(TESTS)

        def outcome(number: int) -> str:
            name, report = f"tests-{number}", self._scratch / f"tests-{number}.xml"
            command = ["pytest", "-v", f"--junitxml={report}", *TESTS[claims[number]]]
            status = self._run(name, command, seconds)
            if status != 0:
                self.failed.append(name)
            if not report.exists():
                return "ran out of time" if status is None else "crashed"
            counts = {
                k: int(v) for k, v in ElementTree.parse(report).getroot()[0].items() if v.isdigit()
            }
            failed, skipped = counts["failures"] + counts["errors"], counts["skipped"]
            return (
                f"{counts['tests'] - failed - skipped} passed, {failed} failed, {skipped} skipped"
            )

        with ThreadPoolExecutor() as pool:
            try:
                outcomes = pool.map(outcome, range(len(claims)))
                self.results["tests"] = dict(zip(claims, outcomes, strict=True))
            finally:  # Ctrl-C reaches this thread alone
                for stage in list(self._running):
                    stage.kill()

    def _run(self, name: str, command: list[str], seconds: float) -> int | None:
        """The exit status, or None if the time ran out."""
        print(f"Running {name}", file=sys.stderr, flush=True)
        with self.log(name).open("wb") as log:
            stage = subprocess.Popen(
                [sys.executable, "-m", *command],
                cwd=ROOT,
                env=self._environment,
                stdout=log,
                stderr=log,
                process_group=0,
            )
        self._running.add(stage)
        try:
            return stage.wait(min(seconds, self._deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            return None
        finally:
            # With any processes of its own, which would otherwise keep their share of the card.
            with suppress(ProcessLookupError):
                os.killpg(stage.pid, signal.SIGKILL)
            stage.wait()
            self._running.remove(stage)


if __name__ == "__main__":
    sys.exit(main())
