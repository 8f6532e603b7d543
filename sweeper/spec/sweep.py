"""A sweep with nothing left to defaults: what a workspace and MLflow store."""

import copy
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import Field, PositiveFloat, PrivateAttr, field_validator

from sweeper.errors import InputError, suggest
from sweeper.spec.metrics import SECONDS, Declaration, Metric, in_split, split_of
from sweeper.spec.options import Frozen, Options
from sweeper.spec.search import Search
from sweeper.spec.settings import Setting
from sweeper.spec.space import Space, Varied, arm_of
from sweeper.trainer import TRAINERS, Trainer, trainer_for
from sweeper.user_code.references import references_in

_T = TypeVar("_T")
_NAME = re.compile(r"[^\W_][\w.-]{0,63}")


def check_name(name: object, path: str) -> str:
    """Names become folders, MLflow names and arguments, so they hold nothing special to those."""
    if isinstance(name, bool) or not isinstance(name, str | int) or not _NAME.fullmatch(str(name)):
        raise InputError(
            f"{path}: {name!r:.80} can't be a name. Use up to 64 letters, digits, '-', '_' "
            "and '.', starting with a letter or digit."
        )
    return str(name)


def trainers_of(kinds: Iterable[str], has_data: bool) -> list[Trainer]:
    """Those of a sweep's arms, and first the one that reads its data, even if it has no arm."""
    readers = [kind for kind in TRAINERS if has_data and "data" in trainer_for(kind).blocks]
    return list(map(trainer_for, dict.fromkeys([*readers, *kinds])))


class Resources(Options):
    cpu: PositiveFloat = 1
    gpu: Annotated[float, Field(ge=0)] | Literal["auto", "none"] = "auto"
    wait: bool = False
    """Wait for an autoscaler to bring nodes that fit."""

    @field_validator("gpu")
    @classmethod
    def _a_share_of_one_or_whole_cards(cls, gpu: float | str) -> float | str:
        if isinstance(gpu, float) and gpu > 1 and not gpu.is_integer():
            raise ValueError("above 1, give a whole number of cards.")
        return gpu


class _Memo(dict[Any, Any]):
    """It is no part of its owner's value, so it is never compared or sent along."""

    def __eq__(self, other: object) -> bool:
        return True

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Memo, ()


class Sweep(Frozen):
    name: str
    data: dict[str, Any] = {}
    """As the trainer that reads it wrote it out. Where there are settings, it is the first's."""
    settings: dict[str, Setting] = {}
    """By name, such as `fold=0`. Whatever trains or ranks works on a sweep `within` one."""
    varied_data: dict[str, Any] = {}
    """The `data` block that gives those settings."""
    setting: str = Field("", exclude=True)
    """Which one this is, if it came from `within`."""
    facts: dict[str, Any] = {}
    """What the trainers found out about the sweep, for their own use."""
    declared: dict[str, Declaration] = {}
    """The spec's `metrics`."""
    definitions: dict[str, dict[str, str]] = Field({}, exclude=True)
    """What each name of the user's code ran, as `Code` has it. A snapshot fills these in."""
    objectives: list[str]
    chosen_by: str = Field("", exclude=True)
    """Another of its `criteria` than the first, if a query asks for the winners by that."""
    search: Search
    resources: Resources
    probes: bool
    contestants: dict[str, Space]
    """By name: `cnn`, or `capsules[routing=uniform]` in an arm that varies."""
    varied: dict[str, dict[str, Varied]] = {}
    """For each arm that varies options, those options."""
    earlier_contestants: list[dict[str, Space]] = []
    """What `contestants` was before each rerun that changed it, oldest first."""

    _memo: _Memo = PrivateAttr(default_factory=_Memo)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        changed = super().model_copy(update=update, deep=deep)
        changed._memo = _Memo()
        return changed

    def derived(self, work: Callable[..., _T], *arguments: Any) -> _T:
        """`work(self, *arguments)`, worked out once."""
        memo, key = self._memo, (work, *arguments)
        if key not in memo:
            memo[key] = work(self, *arguments)
        return memo[key]

    def with_facts(self, **facts: Any) -> Self:
        return self.model_copy(update={"facts": self.facts | facts})

    def within(self, setting: str) -> "Sweep":
        """The plain sweep that this one is in a setting. Without settings, it is itself."""
        return self.derived(_within, setting) if self.settings else self

    def by_setting(self) -> dict[str, "Sweep"]:
        """A sweep without settings has one entry, whose name is empty."""
        return {name: self.within(name) for name in self.settings or [""]}

    def find_setting(self, wanted: object) -> str:
        """By its name or, where one thing varies, by that value alone."""
        for name in self.settings:
            if str(wanted).removeprefix("data.") in (name, name.partition("=")[2]):
                return name
        hint = f"Choose from: {' '.join(self.settings)}" if self.settings else "Its data is plain."
        raise InputError(f"setting: {self.name!r} has no setting {wanted!r:.80}. {hint}")

    def require_one_setting(self) -> None:
        if self.settings:
            first = next(iter(self.settings))
            raise InputError(
                f"{self.name!r} has a winner in each setting, and scores from different data can't "
                f"be ranked together. Choose one, as in `--setting {first}` or "
                f"`results.within({first!r})`. Its settings are: {' '.join(self.settings)}"
            )

    @property
    def data_blocks(self) -> list[dict[str, Any]]:
        return [each.data for each in self.settings.values()] or [self.data]

    @property
    def trainers(self) -> list[Trainer]:
        return trainers_of((space.kind for space in self.contestants.values()), bool(self.data))

    @property
    def metrics(self) -> dict[str, Metric]:
        """Those that its trials are expected to report."""
        return self.derived(_expected_metrics)

    def metric(self, name: str) -> Metric:
        """A test metric is declared with its validation twin. An undeclared one has no goal."""
        known = self.derived(_known_metrics)
        if name in known:
            return known[name]
        twin = known.get(in_split(name, "val")) if split_of(name) == "test" else None
        return twin.renamed(name) if twin else Metric(name)

    @property
    def objective(self) -> Metric:
        """The metric that picks each contestant's winner."""
        return self.metric(self.chosen_by or self.objectives[0])

    @property
    def criteria(self) -> list[Metric]:
        """The objectives by each of which a search has a winner to confirm."""
        first, *others = self.objectives
        return list(map(self.metric, [first, *(m for m in others if split_of(m) == "val")]))

    @property
    def most_confirmations(self) -> int:
        """Of one search, before a margin adds any. One config may win by several criteria."""
        return self.search.confirm * len(self.criteria)

    @property
    def score(self) -> Metric:
        """The validation metric that margins and charts are about: usually the objective."""
        named = (trainer.score(self) for trainer in self.trainers)
        return self.metric(next(filter(None, named), self.objectives[0]))

    def selectable(self, name: object, path: str, measured: Iterable[str] = ()) -> Metric:
        """Refuses a metric that configs may not be chosen by."""
        choices = [each for each in (*self.metrics, *measured) if split_of(each) != "test"]
        if split_of(str(name)) == "test":
            hint = suggest(in_split(str(name), "val"), set(choices))
            raise InputError(f"{path}: choosing by {name!r} would spoil the test score. {hint}")
        example = f"Declare it, as in `metrics: {{{name!s:.80}: {{goal: min}}}}`."
        if name not in choices:
            hint = suggest(name, set(choices)) + f" {example}" * (not self.data)
            raise InputError(f"{path}: no metric {name!r:.80}. {hint}")
        if (metric := self.metric(str(name))).goal is None:
            raise InputError(f"{path}: nothing says whether more {name} is better. {example}")
        return metric

    @property
    def training_set(self) -> str:
        """Its name, if the sweep has data."""
        trains = (data.get("train", "") for data in self.data_blocks)
        return " or ".join(dict.fromkeys(t if isinstance(t, str) else t["set"] for t in trains))

    @property
    def user_code(self) -> set[str]:
        """Every `package.module:Name` that running the sweep would import."""
        return references_in(self.data_blocks).union(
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
        lasting = [name for trainer in self.trainers for name in trainer.lasting_facts]
        facts = self.facts | {name: stored.facts[name] for name in lasting if name in stored.facts}
        return self.model_copy(update={"earlier_contestants": earlier, "facts": facts})

    def budget(self, contestant: str) -> int:
        """The most configs that one of its searches can have."""
        space = self.contestants[contestant]
        if self.search.sampler == "ablation":
            return 1 + sum(int(axis.count) - 1 for axis in space.searched.values())
        return int(space.size if self.search.runs_in_full else min(space.size, self.search.trials))

    def as_spec(self) -> dict[str, Any]:
        """A spec that resolves to this sweep."""
        declared = {name: each.model_dump() for name, each in self.declared.items()}
        blocks = {"data": copy.deepcopy(self.varied_data or self.data), "metrics": declared}
        return {
            "name": self.name,
            **{key: block for key, block in blocks.items() if block},
            "objective": self.objectives if len(self.objectives) > 1 else self.objectives[0],
            "search": self.search.model_dump(mode="json"),
            "resources": self.resources.model_dump(),
            "probes": self.probes,
            "arms": {name: self.arm(name).body() for name in self.arm_names},
        }


def _within(sweep: Sweep, name: str) -> Sweep:
    setting = sweep.settings[name]
    own = {"data": setting.data, "facts": sweep.facts | setting.facts, "setting": name}
    return sweep.model_copy(update=own | {"settings": {}, "varied_data": {}})


def _expected_metrics(sweep: Sweep) -> dict[str, Metric]:
    declared = (
        Metric(n, each.goal, each.unit, is_brief=True) for n, each in sweep.declared.items()
    )
    own = (metric for trainer in sweep.trainers for metric in trainer.metrics(sweep))
    return {str(metric): metric for metric in (*declared, *own, SECONDS)}


def _known_metrics(sweep: Sweep) -> dict[str, Metric]:
    further = (metric for trainer in sweep.trainers for metric in trainer.further_metrics(sweep))
    return {str(metric): metric for metric in further} | sweep.metrics
