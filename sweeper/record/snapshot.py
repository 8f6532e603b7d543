"""A sweep at one moment: all that queries and reports work from."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import BaseModel

from sweeper import history
from sweeper.errors import SweeperError
from sweeper.record.selection import Candidate, candidates, first_of_each_search, ranked
from sweeper.record.trials import FORMAT, Trial
from sweeper.spec.sweep import Sweep

SweepState = Literal["running", "finished", "interrupted", "out of time", "failed"]


class Header(BaseModel, frozen=True):
    """What is stored of a sweep besides its trials."""

    format: int = FORMAT
    id: str
    """Tells this sweep from another of the same name."""
    sweep: Sweep
    fingerprint: str
    """Of the data."""
    state: SweepState = "running"
    reason: str = ""
    extra_sets: dict[str, dict] = {}
    """The options of each set that kept models were scored on afterwards."""
    extra_zero_shot: list[str] = []
    extensions: list[str] = []
    """What each later run added to the contest."""
    image_digests: dict[str, str] = {}
    """Of the images and labels behind each metric. Release 1 did not keep them."""
    written: dict[str, Any] = {}
    """The spec as it was last given. Release 1 did not keep it."""
    model_warnings: list[str] = []
    """About the user's own models, which queries may not import."""
    data_warnings: list[str] = []
    """What reading the images gave reason to doubt."""
    unchecked_sets: list[str] = []
    """Those that were first scored before copies were left out, and so keep their images."""

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """From any release up to this one."""
        extra_sets = {name: history.completed_set(s) for name, s in stored["extra_sets"].items()}
        sweep = history.completed(stored["sweep"])
        scored = ["clean", *(entry["name"] for entry in sweep["data"]["score"]), *extra_sets]
        return cls.model_validate(
            {"unchecked_sets": scored, **stored, "sweep": sweep, "extra_sets": extra_sets}
        )


@dataclass(frozen=True)
class Snapshot:
    header: Header
    trials: list[Trial]
    fetch: Callable[[Trial, str], bytes]
    run_ids: Mapping[str, str] = field(default_factory=dict)
    """By `Trial.key`."""
    synced_at: datetime | None = None
    """When MLflow was last written; None if this was read from the workspace instead."""
    tracking_uri: str | None = field(default=None, repr=False)
    """May hold credentials: never show it."""
    summary_run_id: str | None = None
    origins: Mapping[str, Sweep] = field(default_factory=dict)
    """Where several sweeps are put together, the one that each contestant ran in."""

    @cached_property
    def sweep(self) -> Sweep:
        sweep = self.header.sweep
        zero_shot = [*sweep.zero_shot, *self.header.extra_zero_shot]
        later_sets = list(self.header.extra_sets.values())
        return sweep.model_copy(update={"zero_shot": zero_shot, "later_sets": later_sets})

    @cached_property
    def candidates(self) -> list[Candidate]:
        return candidates(self.trials)

    def rules(self, arm: str) -> Sweep:
        """The sweep by whose objective and seeds a contestant was searched."""
        return self.origins.get(arm, self.sweep)

    def ranking(self, arm: str) -> list[Candidate]:
        """The arm's complete configs so far, best first by the sweep's objective."""
        own = (config for config in self.candidates if config.first.arm == arm)
        return ranked(own, self.rules(arm).objective, self.rules(arm).search.repeats)

    def winners(self, arm: str) -> list[Candidate]:
        """The best config of each of the arm's searches, best first."""
        return first_of_each_search(self.ranking(arm))

    def winner(self, arm: str) -> Candidate | None:
        return next(iter(self.ranking(arm)), None)

    def read(self, trial: Trial, name: str) -> bytes:
        """One of `trial.files`."""
        content = self.fetch(trial, name)
        if zlib.crc32(content) != trial.files[name]:
            raise SweeperError(
                f"{name} of trial {trial.key} is damaged. "
                f"`sweeper sync {self.sweep.name}` writes it again from the workspace."
            )
        return content
