from sweeper.runtime.progress import Progress
from sweeper.search.scheduler import Scheduler
from tests.search.test_scheduler import peaked, reports
from tests.support import opened, tiny_spec, toy_arm


def test_a_winners_probes_ask_for_a_worker_while_a_rival_still_trains(tmp_path):
    search = {"trials": 1, "confirm": 0, "pruner": "none"}
    spec = tiny_spec(search=search, probes=True, arms={"a": toy_arm(), "b": toy_arm()})
    with opened(tmp_path, spec) as workspace:
        scheduler = Scheduler(workspace, Progress())
        first, _ = scheduler.next_job(), scheduler.next_job()
        for report in reports(first, peaked):
            scheduler.report(first, report)
        assert not scheduler.is_finished()
        assert scheduler.demand == 2
        probing = scheduler.next_job().trial
        assert (probing.key, probing.is_over) == (first.trial.key, True)
