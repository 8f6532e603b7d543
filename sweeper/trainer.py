"""What a kind of arm provides. The core meets models, data and training only through this.

Start at `Trainer`. The classes above it are what passes between a trainer and the core.
"""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sweeper.record.snapshot import Snapshot
    from sweeper.record.trials import Evaluation, State, Trial
    from sweeper.record.workspace import Workspace
    from sweeper.report.blocks import Section
    from sweeper.spec.metrics import Metric
    from sweeper.spec.space import Point, Space
    from sweeper.spec.sweep import Sweep
    from sweeper.user_code.packaging import CodePackage
    from sweeper.verdict.findings import Rule
    from sweeper.verdict.intervals import Interval
    from sweeper.verdict.judge import Judge

TRAINERS = {
    "model": "sweeper.vision.trainer:ImageTrainer",
    "function": "sweeper.programs.function:FunctionTrainer",
    "command": "sweeper.programs.command:CommandTrainer",
}
"""By the key that marks an arm as theirs."""


@cache
def trainer_for(kind: str) -> Trainer:
    return resolve_name(TRAINERS[kind])()


def all_trainers() -> list[Trainer]:
    return [trainer_for(kind) for kind in TRAINERS]


@dataclass(frozen=True)
class Inputs:
    """A sweep's data, which the driver reads once and sends to every worker."""

    data: Any = None
    fingerprint: str = ""
    """A sweep goes on only with data that has the fingerprint that it began with."""
    digests: dict[str, str] = field(default_factory=dict)
    """By metric, of what it is measured on. Sweeps are compared only where these agree."""
    traces: dict[str, str] = field(default_factory=dict)
    """The same, as `REFERENCE=DIGEST`, of what the user's code makes while scoring."""
    warnings: Sequence[str] = ()
    sizes: dict[str, int] = field(default_factory=dict)
    """How many examples there are to `train` on, and behind each metric."""


@dataclass(eq=False)
class Host:
    """The process that runs assignments one after another: a worker, or the user's own."""

    cpus: float
    gpus: float
    data: Any = None
    """That of the sweep's `Inputs`."""
    is_debugged: bool = False
    """Whether prints, breakpoints and errors must reach the user's terminal."""
    code: CodePackage | None = None
    """The user's code as the sweep recorded it, for any process that a worker starts."""
    _setting: str = ""
    _by_setting: Any = None

    def turn_to(self, setting: str) -> None:
        """From now on `data` is that setting's alone."""
        if setting != self._setting:
            # The last setting's data is let go first.
            self._by_setting, self.data, self._setting = self._by_setting or self.data, None, ""
            self.data, self._setting = self._by_setting[setting], setting


@dataclass(frozen=True)
class Workers:
    """What a driver can learn of the machines that its trials will run on."""

    have_gpus: bool
    all_have: Callable[[Callable[[], bool]], bool]
    """Whether a function returns true on each of them."""


@dataclass(frozen=True)
class Report:
    """What an assignment tells the driver. The last one has a state other than `running`.

    A trial that reports `interrupted` was killed from outside, and is tried again.
    """

    state: State = "running"
    reason: str = ""
    evaluation: Evaluation | None = None
    # Ray Tune formats every report for its debug log, which is slow for a large model's bytes.
    checkpoint: bytes | None = field(default=None, repr=False)
    """From which training goes on after the evaluations so far."""
    files: dict[str, bytes] = field(default_factory=dict, repr=False)
    """To keep with the trial."""
    metrics: dict[str, float] = field(default_factory=dict)
    """To add to the trial's, without a point on a curve. One that is not finite is removed."""
    environment: dict[str, str] = field(default_factory=dict)
    notice: str = ""
    """To tell the user once, however many reports carry it."""
    stops_sweep: bool = False
    """Whether the fault lies in the spec. A failure doesn't stop an arm that has had a success."""


@dataclass(frozen=True)
class Assignment:
    """One trial to train. A subclass is some further work on a trial that is over."""

    sweep: Sweep
    """As it is within the trial's setting."""
    trial: Trial
    checkpoint: bytes | None = field(default=None, kw_only=True)
    scores_test: bool = field(default=False, kw_only=True)
    """Whether the verdict may rest on this trial, so that it is to be scored on test data."""
    files: Mapping[str, bytes] = field(default_factory=dict, kw_only=True)
    """The trainer's `attachments`, and what the trial has printed so far."""

    @property
    def space(self) -> Space:
        return self.sweep.contestants[self.trial.contestant]

    @property
    def options(self) -> dict[str, Any]:
        """Every option's value, under flat keys such as `training.lr`."""
        return self.space.values(self.trial.point)

    def reports(self, host: Host) -> Iterator[Report]:
        return self.space.trainer.train(self, host)


class Trainer(ABC):
    """A new trainer needs the first two methods, and `metrics` unless specs are to declare them.

    The rest have defaults that suit a plain one, and follow in the order of a sweep's life. One
    instance serves every sweep of a process, and queries too, so it keeps nothing of a sweep, and
    imports heavy libraries inside the methods that need them.
    """

    @abstractmethod
    def read_arm(self, body: dict[str, Any], spec: Mapping[str, Any], path: str) -> Space:
        """The arm's options, each checked, and with every default written out.

        `body` is the arm as written, at `path` in the whole `spec`.
        """

    @abstractmethod
    def train(self, assignment: Assignment, host: Host) -> Iterator[Report]:
        """On a worker: a report for each evaluation, of which the last is `complete`.

        All randomness derives from `assignment.trial.seed`. Raise `Diverged` where a score is not
        finite; any other error fails the trial. If the trial is pruned, the generator is closed.
        """

    # What the core must know of its specs and options.

    blocks: tuple[str, ...] = ()
    """The top-level keys of a spec that it reads. A sweep has at most one that reads `data`."""
    components: Mapping[str, str] = MappingProxyType({})
    """Options that take `{use: NAME, KEYWORD: ...}`, each with its registry as `module:NAME`."""
    code_keys: tuple[str, ...] = ()
    """Any other keys, at any depth, that may name the user's code."""
    libraries: tuple[str, ...] = ()
    """Slow imports, which workers may begin before their first trial."""
    inert_options: tuple[str, ...] = ()
    """Those that change how fast a trial runs or how often it reports, and not its result."""
    lasting_facts: tuple[str, ...] = ()
    """The `facts` that a sweep keeps when it runs again."""
    step_label = "steps"
    """What `Evaluation.step` counts."""

    # Reading a spec. Whatever is wrong with it is an InputError that names the key's path.

    def read_blocks(self, spec: Mapping[str, Any]) -> dict[str, Any]:
        """The sweep's fields that come from its `blocks`: `data`, and `facts`.

        Facts are JSON that is stored with the sweep, such as the number of classes.
        """
        return {}

    def domains(self, data: dict[str, Any]) -> Sequence[str]:
        """Those of a `data` block, for `hold_out: each`."""
        return ()

    def metrics(self, sweep: Sweep) -> Iterable[Metric]:
        """Those that it gives every trial. A spec declares any others under `metrics`."""
        return ()

    def further_metrics(self, sweep: Sweep) -> Iterable[Metric]:
        """Those that only some trials have, and that can't be the objective."""
        return ()

    def default_objective(self, sweep: Sweep) -> str | None:
        """For a spec that names none."""
        return None

    def score(self, sweep: Sweep) -> str | None:
        """The metric that margins and charts are about, where that is not the objective."""
        return None

    def tested(self, sweep: Sweep, metric: Metric) -> str | None:
        """What judges winners that were chosen by this metric, where that is not its test twin."""
        return None

    def pruning_defaults(self, sweep: Sweep) -> dict[str, Any]:
        """Values for keys of `search` that a spec with a pruner leaves out."""
        return {}

    def defaults(self, space: Space) -> dict[str, Any]:
        """As far as they are known, the values that the arm's options would have if left out."""
        return {}

    def identity(self, sweep: Sweep, contestant: str, point: Point) -> Any:
        """JSON that is equal for points that train alike. Raises UnbuildableError for a clash."""
        space = sweep.contestants[contestant]
        return [space.target, space.values(point)]

    def costs(self, sweep: Sweep, contestant: str, point: Point) -> dict[str, float]:
        """The metrics that are known before training. Raises UnbuildableError."""
        return {}

    def checked(self, sweep: Sweep) -> Sweep:
        """Makes the checks that need the whole sweep. Returns it with any further `facts`."""
        return sweep

    def scripts(self, space: Space) -> set[str]:
        """Files that the arm runs without importing them, as `./train.py`. They count as code."""
        return set()

    def local_paths(self, spec: Mapping[str, Any]) -> dict[Path, str]:
        """Files that a submitted job needs besides imported code, with the key that names each."""
        return {}

    # Before any trial, in the driver.

    def reading(self) -> AbstractContextManager[object]:
        """Around one command's work on a spec, for what is to be read only once."""
        return nullcontext()

    def load(self, sweep: Sweep, stored: Snapshot | None, folder: Path | None) -> Inputs | None:
        """Reads `sweep.data` from the data folder. `stored` is the record, if it has trials."""
        return None

    def by_setting(self, loaded: Iterable[tuple[str, Any]]) -> Mapping[str, Any]:
        """The data of all settings, each loaded as it is asked for. It may keep less than each."""
        return dict(loaded)

    def can_load(self, sweep: Sweep, folder: Path | None) -> bool:
        """Without a download. Raises if even a download would not do."""
        return True

    def check_resumable(self, stored: Snapshot, sweep: Sweep) -> Iterable[str]:
        """Raises if new trials would not be comparable, for a reason that the spec can't show.

        Returns what the user should know of how the sweep goes on.
        """
        return ()

    def rehearse(self, sweep: Sweep, begun: Iterable[str], thorough: bool) -> Rehearsal:
        """Tries the user's code briefly. Raises for an arm whose results would be wrong.

        Arms that have `begun` go on as they began. `thorough` is for `check`, which may take long.
        """
        return Rehearsal()

    def describe(self, sweep: Sweep, folder: Path | None) -> Rehearsal:
        """What `check` says of the data. The first note heads the page."""
        return Rehearsal()

    def why_unprunable(self, sweep: Sweep, space: Space) -> str | None:
        """Where no trial reports before its end: the reason and the cure, to follow `since`."""
        return None

    def is_untrained(self, space: Space, point: Point) -> bool:
        """Whether the config only scores a given model, so that seeds have nothing to vary."""
        return False

    # Around the trials, in the driver.

    def attachments(self, sweep: Sweep, trial: Trial) -> dict[str, bytes]:
        """Files of the driver's that a trial starts from. Workers share no file system with it."""
        return {}

    def follow_ups(self, workspace: Workspace, contestant: str | None) -> Iterable[Assignment]:
        """Work on a contestant whose trials are over or, given None, on all once they are."""
        return ()

    # On a worker.

    def can_use_gpu(self) -> bool:
        """Asked on a node where Ray counts one, as it does on a Mac."""
        return sys.platform != "darwin"

    def fitted_to(self, workers: Workers, sweep: Sweep, trials: Iterable[Trial]) -> Sweep:
        """With the facts that depend on the hardware, but must be the same for every trial."""
        return sweep

    def start(self, host: Host) -> None:  # noqa: B027
        """Once in each process, before the user's code is imported."""

    def release(self, host: Host) -> None:  # noqa: B027
        """Between assignments. If this raises, the worker is replaced."""

    # Concluding, from the record alone.

    sets_every_seed = False
    """Whether training is sure to use the seed. If not, identical seeds give no verdict."""
    sampled_examples = ""
    """What `sampling_errors` are over, such as `images`."""
    option_words: Mapping[str, str] = MappingProxyType({})
    """What a paper calls some of its options, such as `the learning rate`."""

    def audit_rules(self) -> Sequence[Rule]:
        """What else can make a contest unfair. Each rule sees the arms of other trainers too."""
        return ()

    def compares_option(self, key: str, one: Space, other: Space) -> bool:
        """Whether the audit expects two rivals of this trainer to have the same values of it."""
        return one.family == other.family and key not in self.inert_options

    def is_least(self, space: Space, key: str, value: Any) -> bool:
        """Whether the option is known to go no lower, so that a winner may lie at this value."""
        return False

    def guessing(self, snapshot: Snapshot, seeds: list[Trial], metric: Metric) -> Guessing | None:
        """What a model that has learned nothing would score where these were scored."""
        return None

    def sampling_errors(
        self, judge: Judge, pairs: list[tuple[str, str]]
    ) -> dict[tuple[str, str], Interval]:
        """How far the gap between two winners depends on which examples were scored."""
        return {}

    def selection_note(self, sweep: Sweep, objective: Metric) -> str:
        """How the sentence `Winners were chosen by OBJECTIVE` goes on."""
        return ""

    def verdict_notes(self, judge: Judge) -> Iterable[str]:
        """What else must be read with the verdict."""
        return ()

    def methods(self, snapshot: Snapshot) -> Iterable[str]:
        """Sentences for a paper on its data and its training. They say only what the record holds.

        Mark the user's own words with `sweeper.text.prose.code`.
        """
        return ()

    def combine(self, snapshots: Sequence[Snapshot], metric: Metric) -> dict[str, Any]:
        """The `data` and `facts` of several sweeps as one. Raises if they can't be compared."""
        return {}

    def sections(self, snapshot: Snapshot, metric: Metric) -> Iterable[Section]:
        """What it adds to the report, whose verdict is on `metric`. Empty ones are left out.

        One with the title `Learning curves` replaces the usual curves of this trainer's arms.
        A snapshot with settings has no winners of its own, so look into `by_setting`.
        """
        return ()

    def tags(self, sweep: Sweep) -> dict[str, str]:
        """For every MLflow run of the sweep."""
        return {}


@dataclass(frozen=True)
class Rehearsal:
    """What a check before training has to tell the user."""

    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class Guessing:
    """The score of a model that has learned nothing. No verdict rests on winners at that level."""

    score: float
    with_luck: float
    """What it may reach on one sample of examples."""
    manner: str
    """Such as `chance`."""
