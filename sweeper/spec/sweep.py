"""A sweep with nothing left to defaults: what a workspace and MLflow store."""

import copy
import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, PositiveFloat

from sweeper.errors import InputError, suggest
from sweeper.spec.metrics import in_split, is_calibration, set_of
from sweeper.spec.metrics import is_accuracy as is_accuracy
from sweeper.spec.metrics import is_minimised as is_minimised
from sweeper.spec.options import Options
from sweeper.spec.search_options import Search
from sweeper.spec.space import Space, Varied, arm_of
from sweeper.user_code.references import references_in
from sweeper.vision.layers import kernels
from sweeper.vision.suite import Suite
from sweeper.vision.task import Task

COSTS = ("cost/params", "cost/inference_params", "cost/flops", "cost/seconds")
_NAME = re.compile(r"[^\W_][\w.-]{0,63}")


def check_name(name: object, path: str) -> str:
    """Names become folders, MLflow names and arguments, so they hold nothing special to those."""
    if isinstance(name, bool) or not isinstance(name, str | int) or not _NAME.fullmatch(str(name)):
        raise InputError(
            f"{path}: {name!r:.80} can't be a name. Use up to 64 letters, digits, '-', '_' "
            "and '.', starting with a letter or digit."
        )
    return str(name)


def check_selectable(metric: object, available: list[str], path: str) -> str:
    """Refuse a metric that configs may not be chosen by."""
    choices = [name for name in available if not name.startswith("test/")]
    if str(metric).startswith("test/"):
        hint = suggest(str(metric).replace("test/", "val/"), choices)
        raise InputError(f"{path}: choosing by {metric!r} would spoil the test score. {hint}")
    if metric not in choices:
        raise InputError(f"{path}: no metric {metric!r:.80}. {suggest(metric, choices)}")
    return str(metric)


class Resources(Options):
    cpu: PositiveFloat = 1
    gpu: Annotated[float, Field(ge=0, le=1)] | Literal["auto", "none"] = "auto"
    wait: bool = False
    """Wait for an autoscaler to bring nodes that fit."""


class Sweep(BaseModel, frozen=True):
    name: str
    data: dict[str, Any]
    later_sets: list[dict[str, Any]] = Field([], exclude=True)
    """Those that kept models were scored on afterwards. A snapshot fills them in."""
    definitions: dict[str, dict[str, str]] = Field({}, exclude=True)
    """What each name of the user's code ran, as `Code` has it. A snapshot fills these in too."""
    objectives: list[str]
    search: Search
    resources: Resources
    probes: bool
    contestants: dict[str, Space]
    """By name: `cnn`, or `capsules[routing=uniform]` in an arm that varies."""
    varied: dict[str, dict[str, Varied]] = {}
    """For each arm that varies options, those options."""
    earlier_contestants: list[dict[str, Space]] = []
    """What `contestants` was before each rerun that changed it, oldest first."""

    task: Task
    metrics: list[str]
    """The accuracies that trials are scored on."""
    zero_shot: list[str]
    """Scored sets of overlapping pairs, where training saw single objects only."""
    weight_files: dict[str, str] = {}
    """The SHA-256 of each file that `training.weights` names."""
    loss_requests: dict[str, list[str]] = {}
    """For each of the user's losses, which of `own_loss` and `to_logits` it asks for."""
    fast_kernels: bool = Field(default_factory=kernels.are_wanted)
    """Whether its trials use them, on every worker and in every later run."""

    @property
    def objective(self) -> str:
        """The metric that picks each arm's winner."""
        return self.objectives[0]

    @property
    def validation_metric(self) -> str:
        """The accuracy that the search looks at, or the clean one if it looks at none."""
        return next(filter(is_accuracy, self.objectives), "val/clean")

    @property
    def verdict_metric(self) -> str:
        """What `compare` judges by, unless it is told otherwise."""
        if is_calibration(self.objective):
            return in_split(self.objective, "test")
        return self.tested_accuracy

    @property
    def tested_accuracy(self) -> str:
        """The search's accuracy on test data, if its set has any."""
        tested = self.validation_metric.replace("val/", "test/", 1)
        return tested if tested in self.metrics else self.validation_metric

    @property
    def training_set(self) -> str:
        train = self.data["train"]
        return train if isinstance(train, str) else train["set"]

    @property
    def user_code(self) -> set[str]:
        """Every `package.module:Name` that running the sweep would import."""
        return references_in(self.data).union(
            *(space.user_code for space in self.contestants.values())
        )

    @property
    def arm_names(self) -> list[str]:
        """As the spec has them."""
        return list(dict.fromkeys(map(arm_of, self.contestants)))

    def contestants_of(self, name: str | None) -> list[str]:
        """Those of an arm, base first, or of all arms. A contestant's name stands for itself."""
        found = [each for each in self.contestants if name in (None, each, arm_of(each))]
        if not found:
            hint = suggest(name, {*self.arm_names, *self.contestants})
            raise InputError(f"arm: {self.name!r} has no arm {name!r}. {hint}")
        return found

    def arm(self, arm: str) -> Space:
        """An arm as the spec has it, with its varied options among the searched ones."""
        base, varied = self.contestants[self.contestants_of(arm)[0]], self.varied.get(arm, {})

        def unvaried(options: dict[str, Any]) -> dict[str, Any]:
            """A varied part takes its keywords with it."""
            return {k: v for k, v in options.items() if not {k, k.rpartition(".")[0]} & {*varied}}

        searched = varied | unvaried(base.searched)
        return base.model_copy(update={"fixed": unvaried(base.fixed), "searched": searched})

    def continuing(self, stored: "Sweep") -> "Sweep":
        """This sweep as it goes on from a stored one."""
        replaced = [stored.contestants] if stored.contestants != self.contestants else []
        earlier = [*stored.earlier_contestants, *replaced]
        return self.model_copy(
            update={"earlier_contestants": earlier, "fast_kernels": stored.fast_kernels}
        )

    def budget(self, contestant: str) -> int:
        """The most configs that the arm can have."""
        space = self.contestants[contestant]
        if self.search.sampler == "ablation":
            return 1 + sum(int(axis.count) - 1 for axis in space.searched.values())
        return int(space.size if self.search.runs_in_full else min(space.size, self.search.trials))

    @property
    def suite(self) -> Suite:
        return Suite([*self.data["score"], *self.later_sets])

    @property
    def curves(self) -> list[str]:
        """The shifted accuracies that `data.curves` asks for at every evaluation."""
        suite, curves = self.suite, self.data.get("curves", "all")
        if curves not in ("auto", "all"):
            return [f"val/{name}" for name in curves]
        shifted = [m for m in self.metrics if m.startswith("val/") and m != "val/clean"]
        if curves == "all":
            return shifted
        # Matched accuracy needs one shifted curve, and only a plain set is always cheap.
        plain = [m for m in suite.overview(shifted) if suite.behind(m) == [set_of(m)]]
        is_needed = all(set_of(metric) in ("", "clean") for metric in self.objectives)
        return [metric for metric in plain if not suite.is_attack(metric)][:is_needed]

    @property
    def followed(self) -> list[str]:
        """The accuracies of the single sets that are scored at every evaluation."""
        suite, metrics = self.suite, ("val/clean", *self.objectives, *self.curves)
        return list(dict.fromkeys(f"val/{name}" for m in metrics for name in suite.behind(m)))

    def label(self, metric: str) -> str:
        """A metric's name as people should see it."""
        if self.suite.is_flawed(metric):
            return f"{metric} (flawed attack)"
        return f"{metric} (zero-shot)" if set_of(metric) in self.zero_shot else metric

    def as_spec(self) -> dict[str, Any]:
        """A spec that resolves to this sweep."""
        return {
            "name": self.name,
            "data": copy.deepcopy(self.data),
            "objective": self.objectives if len(self.objectives) > 1 else self.objective,
            "search": self.search.model_dump(mode="json"),
            "resources": self.resources.model_dump(),
            "probes": self.probes,
            "arms": {name: self.arm(name).body() for name in self.arm_names},
        }
