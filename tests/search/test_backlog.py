from types import SimpleNamespace

import pytest

from sweeper.errors import SweeperError
from sweeper.search.backlog import Backlog
from sweeper.trainer import Report


def job(key):
    return lambda: SimpleNamespace(trial=SimpleNamespace(key=key))


def test_a_stage_waits_for_the_last_and_a_lost_job_is_done_again():
    kept = []
    backlog = Backlog([[job("a-0")], [], [job("a-1")]], lambda done, _: kept.append(done.trial.key))
    first = backlog.next_job()
    assert backlog.next_job() is None
    backlog.lost(first, "killed")
    while not backlog.is_finished():
        backlog.report(backlog.next_job(), Report("complete"))
    assert kept == ["a-0", "a-1"]


def test_a_job_that_hangs_ends_the_work_with_its_reason():
    backlog = Backlog([[job("a-0")]], print)
    with pytest.raises(SweeperError, match="a-0: it made no progress"):
        backlog.cut_off(backlog.next_job(), "it made no progress")
