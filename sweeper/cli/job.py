"""What a submitted job runs on the head node. Its output is the job's log."""

import sys
import traceback

from sweeper.cli.common import note
from sweeper.cluster.head import run_request
from sweeper.cluster.request import ERROR
from sweeper.errors import InputError, SweeperError


def main() -> int:
    try:
        snapshot = run_request(note)

        from sweeper.analysis.results import Results
        from sweeper.cli.leaderboard import print_conclusion

        print_conclusion(Results(snapshot), with_report=False, location_flags="")
    except KeyboardInterrupt:
        return 1
    except SweeperError as error:
        note(f"{ERROR}{error}")
        return 2 if isinstance(error, InputError) else 1
    except Exception:
        note(traceback.format_exc())  # left to Python, it would show a URI's credentials
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
