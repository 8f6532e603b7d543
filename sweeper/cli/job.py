"""What a submitted job runs on the head node. Its output is the job's log.

A submitter of any release runs this module by name, so it must never move.
"""

import os
import sys
import traceback
from collections.abc import Callable
from typing import Any

from sweeper.cli.common import note
from sweeper.cluster.head import Places, read_request, run_request
from sweeper.cluster.request import ERROR, REFUSED, SCORING, STARTED
from sweeper.errors import InputError, SweeperError


def main() -> int:
    started = False

    def announce() -> None:
        nonlocal started
        if not started:
            note(SCORING if request.scoring else STARTED)
        started = True

    try:
        request, places = read_request(note)
        if request.scoring:
            _score(request.spec["name"], request.scoring, places, announce)
            return 0
        snapshot = run_request(request, places, announce)

        from sweeper.cli.leaderboard import print_conclusion
        from sweeper.results import Results

        results = Results(snapshot, places.home)
        print_conclusion(results, with_report=False, location_flags="")
        results._refresh_reports()
    except KeyboardInterrupt:
        # The record is on disk, and `sweeper stop` would wait seconds for torch to unload.
        os._exit(1)
    except SweeperError as error:
        note(f"{ERROR}{error}")
        return REFUSED if isinstance(error, InputError) and not started else 1
    except Exception:
        note(traceback.format_exc())  # left to Python, it would show a URI's credentials
        return 1
    return 0


def _score(name: str, scoring: dict[str, Any], places: Places, started: Callable[[], None]) -> None:
    from sweeper.cli.scoring import score_stored
    from sweeper.record.workspace import open_stored
    from sweeper.runtime.ray.rework import on_workers

    with (
        open_stored(places.home, name, note) as workspace,
        on_workers(workspace, note, started) as run,
    ):
        score_stored(workspace, data=places.data, uri=places.tracking_uri, run=run, **scoring)


if __name__ == "__main__":
    sys.exit(main())
