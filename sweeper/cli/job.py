"""What a submitted job runs on the head node. Its output is the job's log.

A submitter of any release runs this module by name, so it must never move.
"""

import os
import sys
import traceback

from sweeper.cli.common import note
from sweeper.cluster.head import run_request
from sweeper.cluster.request import ERROR, REFUSED, STARTED
from sweeper.errors import InputError, SweeperError


def main() -> int:
    started = False

    def announce() -> None:
        nonlocal started
        started = True
        note(STARTED)

    try:
        snapshot = run_request(note, announce)

        from sweeper.cli.leaderboard import print_conclusion
        from sweeper.results import Results

        print_conclusion(Results(snapshot), with_report=False, location_flags="")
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


if __name__ == "__main__":
    sys.exit(main())
