"""`run --debug`: a few trials in this process, and the debugger where one of them fails."""

import bdb
import pdb
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import FrameType
from typing import Any

import typer

from sweeper import api
from sweeper.cli.common import note
from sweeper.errors import SweeperError
from sweeper.user_code.tracebacks import is_users_file


def run_with_debugger(spec: str, overrides: Iterable[str], data: Path | None) -> None:
    try:
        api.debug(spec, overrides=overrides, data=data)
    except SweeperError:
        raise
    except bdb.BdbQuit:
        raise typer.Exit(1) from None
    except (Exception, SystemExit) as error:
        traceback.print_exception(error)
        note("The debugger is at the failure. Type `p NAME` to see a variable, or `q` to leave.")
        debugger = _AtUsersFrame()
        debugger.reset()
        debugger.interaction(None, error.__traceback__)
        raise typer.Exit(1) from None


class _AtUsersFrame(pdb.Pdb):
    """Starts at the user's last line, and not deep inside torch."""

    def get_stack(self, *arguments: Any) -> tuple[list[tuple[FrameType, int]], int]:
        stack, last = super().get_stack(*arguments)
        own = [at for at, (frame, _) in enumerate(stack) if is_users_file(frame.f_code.co_filename)]
        return stack, max(own, default=last)
