"""Submit sweeps to a Ray cluster, watch them and stop them."""

from __future__ import annotations

import json
import re
import tempfile
import time
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast

from sweeper.cluster.connection import Connection
from sweeper.cluster.request import (
    ENTRYPOINT,
    ERROR,
    REFUSED,
    REQUEST_FILE,
    SCORING,
    STARTED,
    Request,
)
from sweeper.errors import InputError, SweeperError, suggest
from sweeper.record.locations import PathLike, redact, tracking_location
from sweeper.tracking.environment import silenced

if TYPE_CHECKING:
    from ray.job_submission import JobDetails

    from sweeper.spec.document import Source

JobState = Literal["pending", "running", "succeeded", "stopped", "failed"]

_NAME_KEY, _TASK_KEY = "sweeper.name", "sweeper.task"
_POLL_S, _STOP_POLL_S = 1.0, 0.2
_STOP_GRACE_S = 8
"""From SIGTERM to SIGKILL. Ray's own 3 s can end the driver before it has told MLflow."""
_STOP_LIMIT_S = 60
_REASON_LINES = 20
_CHATTY_LOGGERS = ("ray", "ray.dashboard.modules.dashboard_sdk")


@dataclass(frozen=True)
class Job:
    """One submission of a sweep, as it stood when the cluster was asked."""

    name: str
    """The sweep's."""
    id: str
    """Ray's submission ID."""
    state: JobState
    submitted: datetime
    ended: datetime | None
    reason: str
    """Why it failed."""
    task: Literal["run", "score"] = "run"

    @property
    def is_over(self) -> bool:
        return self.state not in ("pending", "running")


class Cluster:
    """A Ray cluster, by its dashboard's URL; by default RAY_API_SERVER_ADDRESS or RAY_ADDRESS.

    A sweep's name stands for its running job, or else the latest that ran it.
    """

    def __init__(self, address: str | None = None) -> None:
        self._ray = Connection(address)

    def __repr__(self) -> str:
        return f"<Cluster {self._ray.name}>"

    def submit(
        self,
        spec: Source,
        *,
        overrides: Iterable[str] = (),
        home: PathLike | None = None,
        data: PathLike | None = None,
        tracking_uri: str | None = None,
        check_tracking: bool = True,
        retry_failed: bool = False,
        retrain_changed: bool = False,
    ) -> Job:
        """Start a sweep or resume it. Returns once it is under way, or raises why it is not.

        `home` and `data` are folders on the head node; `tracking_uri` is where you will query.
        """
        from sweeper.spec.document import read_written
        from sweeper.spec.sweep import check_name

        written = read_written(spec, overrides)
        name = check_name(written.spec.get("name"), "name")
        self._check_ready_for(name)

        from sweeper.cluster import destination, uploads
        from sweeper.user_code.provenance import PresentCode
        from sweeper.user_code.references import references_in

        files = uploads.gather(written.spec)
        commit = PresentCode(references_in(written.spec)).commit()
        uri = tracking_location(tracking_uri)
        mark = destination.check_queryable(uri, name) if check_tracking else None
        return self._start(
            *(written.spec, files, home, data, uri, mark, commit),
            overrides=written.overrides,
            shipped=written.shipped,
            retry_failed=retry_failed,
            retrain_changed=retrain_changed,
        )

    def _start(
        self,
        spec: dict[str, Any],
        files: dict[Path, Path | bytes],
        home: PathLike | None,
        data: PathLike | None,
        uri: str,
        server_mark: str | None,
        commit: str = "",
        **task: Any,
    ) -> Job:
        """`task` has the further fields of the request."""
        from sweeper.cluster import destination, uploads
        from sweeper.user_code.provenance import SUBMITTED_COMMIT

        request = Request(
            version=version("robustness-sweeper"),
            spec=spec,
            home=str(home) if home else None,
            data=str(data) if data else None,
            tracking_uri=destination.without_credentials(uri),
            server_mark=server_mark,
            **task,
        )
        with tempfile.TemporaryDirectory() as folder, silenced(*_CHATTY_LOGGERS):
            uploads.pack(files, Path(folder))
            Path(folder, REQUEST_FILE).write_text(json.dumps(asdict(request)))
            job_id = self._ray.submit_job(
                entrypoint=ENTRYPOINT,
                submission_id=f"sweeper-{uuid.uuid4().hex[:12]}",
                metadata={
                    _NAME_KEY: str(spec["name"]),
                    _TASK_KEY: "score" if request.scoring else "run",
                },
                runtime_env={
                    "working_dir": folder,
                    "env_vars": {
                        "RAY_JOB_STOP_WAIT_TIME_S": str(_STOP_GRACE_S),
                        SUBMITTED_COMMIT: commit,
                    },
                },
            )
        return self._await_start(job_id)

    def jobs(self) -> list[Job]:
        """A job for each sweep that the cluster knows of, by name."""
        ours = [found for found in self._ray.list_jobs() if _NAME_KEY in (found.metadata or {})]
        jobs = {job.name: job for job in map(_job, sorted(ours, key=_relevance))}
        return [jobs[name] for name in sorted(jobs)]

    def status(self, name: str) -> Job:
        jobs = {job.name: job for job in self.jobs()}
        if name not in jobs:
            raise InputError(
                f"The cluster at {self._ray.name} has had no sweep {name!r} since it started. "
                f"{suggest(name, jobs)}"
            )
        return jobs[name]

    def logs(self, name: str) -> str:
        return self._log(self.status(name).id)

    def follow(self, name: str) -> Iterator[str]:
        """The log's lines from its start, until the job ends."""
        return self._follow(self.status(name).id)

    def wait(self, name: str, timeout: float | None = None) -> Job:
        """The job once it has ended, or as it stands after `timeout` seconds."""
        began, job = time.monotonic(), self.status(name)
        while not job.is_over and (timeout is None or time.monotonic() - began < timeout):
            time.sleep(_POLL_S)
            job = self._now(job)
        return job

    def stop(self, name: str) -> Job:
        """Interrupt the sweep, and return once it has ended. Submitting it again resumes it."""
        deadline, job = time.monotonic() + _STOP_LIMIT_S, self.status(name)
        asked = False
        while not job.is_over:
            if time.monotonic() > deadline:
                raise SweeperError(f"Ray has not stopped job {job.id} in {_STOP_LIMIT_S} s.")
            # Ray drops the request while the job is still being placed.
            asked = asked or self._ray.stop_job(job.id)
            time.sleep(_STOP_POLL_S)
            job = self._now(job)
        return job

    def _now(self, job: Job) -> Job:
        return _job(self._ray.get_job_info(job.id))

    def _check_ready_for(self, name: str) -> None:
        self._check_ray_version()
        self._check_not_running(name)

    def _check_ray_version(self) -> None:
        ours, theirs = version("ray"), self._ray.ray_version
        if ours.split(".")[:2] != theirs.split(".")[:2]:
            raise InputError(
                f"The cluster at {self._ray.name} runs Ray {theirs}, and this Sweeper is installed "
                f"with Ray {ours}. Install the same Sweeper, with its own Ray, here and there."
            )

    def _check_not_running(self, name: str) -> None:
        """Only a courtesy: of two jobs that race past this, the workspace's lock refuses one."""
        for job in self.jobs():
            if job.name == name and not job.is_over:
                raise InputError(
                    f"{name!r} is already running on this cluster, as job {job.id}, and a sweep "
                    f"has one writer. Wait for it, or end it with `sweeper stop {name}`."
                )

    def _await_start(self, job_id: str) -> Job:
        started = any(line.endswith((STARTED, SCORING)) for line in self._follow(job_id))
        details = self._ray.get_job_info(job_id)
        job = _job(details)
        if started or job.state != "failed":
            return job
        reason = _reason(self._log(job_id)) if details.driver_exit_code else job.reason
        if re.search(r"No module named '?sweeper\b", reason):
            raise InputError(
                "The `python` of the cluster's head node does not have this Sweeper. Install it "
                "on every node, and start Ray with its environment activated."
            )
        raise (InputError if details.driver_exit_code == REFUSED else SweeperError)(reason)

    def _follow(self, job_id: str) -> Iterator[str]:
        shown = 0
        while True:
            is_over = self._ray.get_job_status(job_id).is_terminal()
            *lines, unfinished = self._log(job_id).split("\n")
            yield from lines[shown:]
            shown = max(shown, len(lines))
            if is_over:
                yield from filter(None, [unfinished])
                return
            time.sleep(_POLL_S)

    def _log(self, job_id: str) -> str:
        return redact(self._ray.get_job_logs(job_id))


def _job(details: JobDetails) -> Job:
    assert details.metadata and details.submission_id and details.start_time
    state = cast(JobState, details.status.value.lower())
    return Job(
        name=details.metadata[_NAME_KEY],
        id=details.submission_id,
        state=state,
        submitted=_moment(details.start_time),
        ended=_moment(details.end_time) if details.end_time else None,
        reason=_reason(details.message or "") if state == "failed" else "",
        task="score" if details.metadata.get(_TASK_KEY) == "score" else "run",
    )


def _relevance(details: JobDetails) -> tuple[bool, bool, bool, int]:
    """A job that was refused, or has scored, must not hide the status and log of the last run."""
    is_live, is_run = not details.status.is_terminal(), _job(details).task == "run"
    return is_live, details.driver_exit_code != REFUSED, is_run, details.start_time or 0


def _moment(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)


def _reason(log: str) -> str:
    """Sweeper's own error or else the last lines, of a log or of Ray's message that quotes one."""
    _, found, error = log.rpartition(f"\n{ERROR}")
    return redact(error.strip() if found else "\n".join(log.splitlines()[-_REASON_LINES:]))
