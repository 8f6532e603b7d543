"""A sweep at one moment: all that queries and reports work from."""

import hashlib
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from itertools import product
from typing import Any, Literal, Self

from sweeper.errors import SweeperError
from sweeper.record import migrations
from sweeper.record.code import Code, Replacement, code_path
from sweeper.record.evidence import Evidence, gather
from sweeper.record.selection import Candidate, candidates, ranked, winners_by
from sweeper.record.trials import Trial
from sweeper.spec.metrics import Metric, in_split, split_of
from sweeper.spec.options import Frozen
from sweeper.spec.settings import of_setting
from sweeper.spec.sweep import Sweep
from sweeper.text import wording

SweepState = Literal["running", "finished", "interrupted", "out of time", "failed"]
FINGERPRINT = "fingerprint"
"""Among a setting's `traces`, that of its data."""


class Header(Frozen):
    """What is stored of a sweep besides its trials."""

    format: int = migrations.FORMAT
    id: str
    """Tells this sweep from another of the same name."""
    sweep: Sweep
    fingerprint: str
    """Of the data. Where there are settings it is empty, and each has its own."""
    state: SweepState = "running"
    reason: str = ""
    extensions: list[str] = []
    """What each later run added to the contest."""
    digests: dict[str, str] = {}
    """These and `traces` are those of the sweep's `Inputs`."""
    written: dict[str, Any] = {}
    """The spec as it was last given. It may be empty."""
    model_warnings: list[str] = []
    """About the user's own models, which queries may not import."""
    data_warnings: list[str] = []
    """Of anything that looked wrong as the data was read."""
    traces: dict[str, str] = {}
    sizes: dict[str, int] = {}
    """Those of the `Inputs` too. They are empty where no run recorded them."""
    code: dict[str, Code] = {}
    """Each version of the user's code, by its id and oldest first."""
    code_id: str = ""
    """That of the latest run."""
    replaced: list[Replacement] = []
    names: list[str] = []
    """If it was ever renamed, all that it has been called."""
    dropped_weights: list[str] = []
    """The keys of the trials whose weights `prune` dropped."""
    has_leftovers: bool = False
    """Whether its folder still holds files of a sweep whose place it has taken."""

    def renamed(self, name: str) -> Self:
        sweep = self.sweep.model_copy(update={"name": name})
        written = self.written and self.written | {"name": name}
        return self.model_copy(update={"sweep": sweep, "written": written})

    def within(self, setting: str) -> Self:
        """As if the sweep had only the data of that setting."""
        if not self.sweep.settings:
            return self
        traces = of_setting(setting, self.traces)
        own = {
            "sweep": self.sweep.within(setting),
            "fingerprint": traces.pop(FINGERPRINT, "").removeprefix("="),
            "digests": of_setting(setting, self.digests),
            "traces": traces,
            "sizes": of_setting(setting, self.sizes),
        }
        return self.model_copy(update=own)

    def code_of(self, trial: Trial, reference: str) -> Code | None:
        """For a trial that names none, it is the oldest that the sweep has."""
        versions = [self.code[trial.code]] if trial.code else self.code.values()
        return next((code for code in versions if reference in code.definitions), None)

    def changed_data(self, digests: Mapping[str, str], traces: Mapping[str, str]) -> list[str]:
        """The metrics whose data is known to differ from these."""
        pairs = (self.digests, digests), (self.traces, traces)
        return [m for old, new in pairs for m in new if old.get(m, new[m]) != new[m]]

    def marked(self, trials: Iterable[Trial]) -> list[Trial]:
        """With `replaced` as this header has it."""
        keys = {key for each in self.replaced for key in each.keys}
        return [
            trial
            if trial.replaced == (trial.key in keys)
            else replace(trial, replaced=not trial.replaced)
            for trial in trials
        ]

    def as_it_was_for(self, trial: Trial) -> Self:
        for each in self.replaced:
            if trial.key in each.keys:
                sweep = self.sweep.model_copy(
                    update={"contestants": {trial.contestant: each.space}}
                )
                then = {"sweep": sweep, "fingerprint": each.fingerprint, "traces": each.traces}
                return self.model_copy(update=then).within(trial.setting)
        return self.within(trial.setting)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls.model_validate(migrations.header(stored))


@dataclass(frozen=True)
class Snapshot:
    header: Header
    trials: list[Trial]
    """Those that count."""
    fetch: Callable[[Trial, str], bytes]
    run_ids: Mapping[str, str] = field(default_factory=dict)
    """By `Trial.key`."""
    synced_at: datetime | None = None
    """When MLflow was last written; None if this was read from the workspace instead."""
    tracking_uri: str | None = field(default=None, repr=False)
    """May hold credentials: never show it."""
    summary_run_id: str | None = None
    origins: Mapping[str, "Snapshot"] = field(default_factory=dict)
    """Where several sweeps are put together, the one that each contestant ran in."""
    replaced: Sequence[Trial] = ()
    """The trials from before an edit to their code."""
    fetch_code: Callable[[str], bytes] | None = None
    """By `code_path`."""

    @property
    def has_begun(self) -> bool:
        return bool(self.trials or self.replaced)

    def under(self, header: Header) -> Self:
        """With the trials that count by that header."""
        trials = header.marked([*self.trials, *self.replaced])
        counted, replaced = [t for t in trials if not t.replaced], [t for t in trials if t.replaced]
        return replace(self, header=header, trials=counted, replaced=replaced)

    @property
    def by_setting(self) -> dict[str, "Snapshot"]:
        """Each is that of a plain sweep. One without settings is its own only entry."""
        return self._by_setting or {"": self}

    @cached_property
    def _by_setting(self) -> dict[str, "Snapshot"]:
        return {
            name: replace(
                self,
                header=self.header.within(name),
                trials=[trial for trial in self.trials if trial.setting == name],
                replaced=[trial for trial in self.replaced if trial.setting == name],
            )
            for name in self.header.sweep.settings
        }

    def within(self, setting: object) -> "Snapshot":
        """The setting is one that a user names. None leaves the snapshot whole."""
        return self if setting is None else self.by_setting[self.sweep.find_setting(setting)]

    @cached_property
    def sweep(self) -> Sweep:
        code = self.header.code.get(self.header.code_id)
        return self.header.sweep.model_copy(
            update={"definitions": code.definitions} if code else {}
        )

    @property
    def verdict_metric(self) -> Metric:
        """What `compare` judges by, unless it is told otherwise."""
        first = self.sweep.criteria[0]
        return self.tested(self.sweep.score if split_of(first) == "cost" else first)

    @property
    def margin_metric(self) -> Metric:
        return self.tested(self.sweep.score)

    def tested(self, metric: Metric) -> Metric:
        """Its twin on test data, if the sweep has one."""
        named = (trainer.tested(self.sweep, metric) for trainer in self.sweep.trainers)
        twin = next(filter(None, named), in_split(metric, "test"))
        exists = twin in self.sweep.metrics or any(twin in trial.metrics for trial in self.trials)
        return self.sweep.metric(twin) if split_of(metric) == "val" and exists else metric

    @cached_property
    def candidates(self) -> list[Candidate]:
        return candidates(self.trials)

    @cached_property
    def evidence(self) -> dict[str, Evidence]:
        """By contestant, in the spec's order."""
        return {name: gather(self, name) for name in self.sweep.contestants}

    @cached_property
    def metrics(self) -> list[Metric]:
        """Those that were expected, and then any others that a trial has."""
        measured = sorted({name for trial in self.trials for name in trial.metrics})
        return list(map(self.sweep.metric, dict.fromkeys([*self.sweep.metrics, *measured])))

    def rules(self, contestant: str) -> Sweep:
        """The sweep by whose objective and seeds it was searched."""
        return self.origins.get(contestant, self).sweep

    def by_origin(self) -> list[tuple["Snapshot", list[str]]]:
        """Each of the sweeps that were put together, or else this one, with its contestants."""
        found: dict[str, tuple[Snapshot, list[str]]] = {}
        for name in self.sweep.contestants:
            origin = self.origins.get(name, self)
            found.setdefault(origin.sweep.name, (origin, []))[1].append(name)
        return list(found.values())

    def configs_of(self, contestant: str) -> list[Candidate]:
        self.sweep.require_one_setting()
        return [config for config in self.candidates if config.first.contestant == contestant]

    def ranking(self, contestant: str) -> list[Candidate]:
        """Its complete configs so far, best first by the sweep's objective."""
        rules = self.rules(contestant)
        return ranked(self.configs_of(contestant), rules.objective, rules.search.repeats)

    def winners(self, contestant: str) -> list[Candidate]:
        """The best config of each of the contestant's searches, best first."""
        rules = self.rules(contestant)
        return winners_by(self.configs_of(contestant), [rules.objective], rules.search.repeats)

    def all_winners(self, contestant: str) -> list[Candidate]:
        """With those by the sweep's other criteria, which are confirmed too."""
        rules = self.rules(contestant)
        return winners_by(self.configs_of(contestant), rules.criteria, rules.search.repeats)

    def winner(self, contestant: str) -> Candidate | None:
        return next(iter(self.ranking(contestant)), None)

    def read(self, trial: Trial, name: str) -> bytes:
        """One of `trial.files`."""
        content = self.fetch(trial, name)
        if zlib.crc32(content) != trial.files[name]:
            raise SweeperError(
                f"{name} of trial {trial.key} is damaged. If the workspace has it whole, "
                f"`sweeper sync {self.sweep.name}` writes it again."
            )
        return content

    def sources(self, code: Code, references: Iterable[str]) -> dict[str, bytes]:
        """The kept modules that these references import, by file."""
        files = {file for reference in references for file in code.imports[reference]}
        return {file: self.read_code(code, file) for file in sorted(files)}

    def read_code(self, code: Code, file: str) -> bytes:
        """One of `code.files`."""
        assert self.fetch_code
        path, content = code_path(code.id, file), b""
        with suppress(FileNotFoundError):
            content = self.fetch_code(path)
        if hashlib.sha256(content).hexdigest() != code.files[file]:
            raise SweeperError(
                f"{path}, which {self.sweep.name!r} kept, is damaged or missing. If the workspace "
                f"has it whole, `sweeper sync {self.sweep.name}` writes it again."
            )
        return content


def failed_arms(snapshot: Snapshot) -> dict[str, str]:
    """A sentence for each contestant whose every trial went wrong, with the last reason."""
    sentences = {}
    for contestant, setting in product(snapshot.sweep.contestants, snapshot.by_setting):
        trials = [t for t in snapshot.trials if (t.contestant, t.setting) == (contestant, setting)]
        states = sorted({trial.state for trial in trials})
        if trials and set(states) <= {"failed", "diverged"}:
            who = wording.in_setting(contestant, setting)
            sentences[contestant] = (
                f"Every trial of {who} {' or '.join(states)}, so it is missing from the "
                f"comparison. The last was {trials[-1].key}: {trials[-1].reason}"
            )
    return sentences
