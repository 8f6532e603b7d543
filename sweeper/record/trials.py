"""What is known of a trial. The workspace and MLflow hold these same records."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

from sweeper.record import migrations
from sweeper.spec.space import arm_of

WEIGHTS = "weights.safetensors"
PREDICTIONS = "predictions.npz"
PROBES = "probes.npz"
TRACEBACK, OUTPUT = "traceback.txt", "output.txt"
FOLDER = "folder.tar"
"""What a program left in its trial's folder. It is kept for as long as weights would be."""
MODEL_FILES = (WEIGHTS, FOLDER)
"""The large ones, which are written once and never changed."""
PRINTED = "printed_metrics"
"""In a trial's environment, those that patterns read from its output."""
RESTARTS = "train/restarts"
"""Marks the reports of a program that resumed and gives no steps, so can't say how far it is."""

State = Literal["running", "complete", "pruned", "diverged", "failed", "interrupted"]
UNFINISHED = ("running", "interrupted")
Stage = Literal["search", "confirm"]


class Evaluation(NamedTuple):
    """One point of a trial's curves."""

    step: int
    """How far training has come, in the trainer's own count."""
    percent: int | None
    """Of the planned training, if its length is known."""
    time: float
    """As `time.time()` gives it."""
    metrics: dict[str, float]

    @property
    def place(self) -> str:
        """How far training had come, for a message."""
        return f"step {self.step:,}" if self.percent is None else f"{self.percent}%"


@dataclass(frozen=True)
class Trial:
    """One config with one seed."""

    contestant: str
    number: int
    """Unique among the trials of all the arm's contestants."""
    stage: Stage
    config_id: str
    point: dict[str, Any]
    """The searched options' values; its contestant's `Space` has the rest."""
    repeat: int
    seed: int
    state: State = "running"
    reason: str = ""
    metrics: dict[str, float] = field(default_factory=dict)
    """Of the latest weights."""
    curve: tuple[Evaluation, ...] = ()
    files: dict[str, int] = field(default_factory=dict)
    """The CRC-32 of each stored file."""
    checkpoint: str | None = None
    """The name, among `files`, of what training resumes from."""
    environment: dict[str, str] = field(default_factory=dict)
    started: float = 0.0
    ended: float | None = None
    search: int = 0
    """Which of its contestant's independent searches it belongs to."""
    setting: str = ""
    """The name of the version of the data that it trains on, if the sweep has several."""
    code: str = ""
    """The id of the user's code that it ran, if the sweep has any and kept it."""
    replaced: bool = False
    """Whether that code has been edited since, so that the trial no longer counts."""

    @property
    def key(self) -> str:
        return f"{arm_of(self.contestant)}-{self.number}"

    @property
    def is_over(self) -> bool:
        return self.state not in UNFINISHED

    @property
    def has_weights(self) -> bool:
        return WEIGHTS in self.files

    @property
    def is_tested(self) -> bool:
        return any(name.startswith("test/") for name in self.metrics)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"format": migrations.FORMAT}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        fields = migrations.trial(stored)
        fields["curve"] = tuple(Evaluation(*each) for each in fields["curve"])
        return cls(**fields)


def predictions_file(scored_set: str) -> str:
    """Where the predictions go for a set that was scored after training."""
    return f"predictions-{scored_set}.npz"
