"""How scored sets, their levels and their groups fit together, read from `data.score` as stored."""

from collections.abc import Callable, Iterable, Mapping
from statistics import fmean
from typing import Any

from sweeper.errors import InputError
from sweeper.spec.metrics import SPLITS, is_scored
from sweeper.vision.metrics import CALIBRATION, WORST, is_worst, set_of

Entry = Mapping[str, Any]

GROUP, SHIPPED_GROUP = "group", "corruptions"
ATTACKS = ("fgsm", "bim", "pgd")
FLAWED = "training_loss"
"""As an attack's `climbs`, it marks stored scores that are too high. It is never run."""


def listed_options(entry: Entry) -> list[str]:
    """The options of a set that hold a list, and so make levels."""
    return [key for key, value in entry.items() if isinstance(value, list | tuple)]


def level_name(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "_".join(map(level_name, value))
    if isinstance(value, float):
        return repr(float(f"{value:.10g}")).replace("+", "")
    return value if isinstance(value, str) else str(value).lower()


class Suite:
    """A single set has images of its own: it is a plain set, or one level such as `noise/3`."""

    def __init__(self, entries: Iterable[Entry], figures: Iterable[str] = ()) -> None:
        self.figures = (*CALIBRATION, *figures)
        """The last words of the metrics that are no accuracies."""
        self.entries: dict[str, Entry] = {}
        """Every set and group by name, with `clean` and the members of the shipped group."""
        self.singles: dict[str, Entry] = {}
        self.members: dict[str, list[str]] = {}
        """The levels of each set that has any, and the members of each group."""
        self.listed_as: dict[str, str] = {}
        """For each of `entries`, the name of the entry of `data.score` that it comes from."""
        self.repeated: list[str] = []
        for entry in ({"set": "clean", "name": "clean"}, *entries):
            self._add(entry, entry["name"])

    def _add(self, entry: Entry, listed_as: str) -> None:
        name = entry["name"]
        # Names become file names, which some systems compare without case.
        if name.lower() in map(str.lower, self.entries):
            self.repeated.append(name.lower())
        self.entries[name], self.listed_as[name] = entry, listed_as
        if entry["set"] == GROUP:
            self.members[name] = list(entry["of"])
        elif entry["set"] == SHIPPED_GROUP:
            prefix = "" if name == SHIPPED_GROUP else f"{name}."
            self.members[name] = [prefix + kind for kind in entry["of"]]
            for kind, member in zip(entry["of"], self.members[name], strict=True):
                self._add({"set": kind, "name": member, "severity": entry["severity"]}, listed_as)
        elif option := self.level_option(name):
            levels = {f"{name}/{level_name(v)}": {**entry, option: v} for v in entry[option]}
            self.members[name] = list(levels)
            self.singles |= levels
        else:
            self.singles[name] = entry

    def level_option(self, name: str) -> str | None:
        """The option whose values are the set's levels."""
        entry = self.entries[name]
        return None if self.is_group(name) else next(iter(listed_options(entry)), None)

    def is_group(self, name: str) -> bool:
        return self.entries[name]["set"] in (GROUP, SHIPPED_GROUP)

    def singles_of(self, name: str) -> list[str]:
        """Of a group, a set or a level."""
        if name not in self.members:
            return [name] if name else []
        return list(
            dict.fromkeys(s for member in self.members[name] for s in self.singles_of(member))
        )

    def figure_of(self, metric: str) -> str:
        """`f1` for `val/noise/f1`, and nothing for an accuracy."""
        ending = "".join(metric.split("/", 2)[2:])
        return ending if is_scored(metric) and ending in self.figures else ""

    def is_accuracy(self, metric: str) -> bool:
        return is_scored(metric) and not self.figure_of(metric)

    def accuracy_of(self, metric: str) -> str:
        """That on the same images."""
        return metric.rpartition("/")[0] if self.figure_of(metric) else metric

    def subject_of(self, metric: str) -> str:
        """Like `set_of`, but `noise/3` for a level."""
        is_whole = is_worst(metric) or not self.is_accuracy(metric)
        return set_of(metric) if is_whole else metric.partition("/")[2]

    def behind(self, metric: str) -> list[str]:
        """The single sets that a metric is measured on."""
        return self.singles_of(self.subject_of(metric))

    def is_attack(self, metric: str) -> bool:
        """Whether any of its images are made for the model that is scored."""
        return bool(self._attacks(metric))

    def is_flawed(self, metric: str) -> bool:
        """Whether it comes from an attack that leaves confident predictions alone."""
        return any(entry.get("climbs") == FLAWED for entry in self._attacks(metric))

    def _attacks(self, metric: str) -> list[Entry]:
        entries = (self.singles.get(name, {}) for name in self.behind(metric))
        return [entry for entry in entries if entry.get("set") in ATTACKS]

    def flawed_sets(self) -> list[str]:
        return [name for name in self.entries if self.is_flawed(f"val/{name}")]

    def accuracies(self, name: str, split: str) -> list[str]:
        """The metrics of a set or group: its own, its worst member's, and its levels'."""
        worst = [f"{name}/{WORST}"] if name in self.members else []
        levels = self.members[name] if self.level_option(name) else []
        return [f"{split}/{each}" for each in (name, *worst, *levels)]

    def combine(self, metric: str, of_single: Callable[[str], Any], lowest: Callable = min) -> Any:
        """A metric's value from those of its single sets, which may be numbers or arrays."""

        def mean(name: str) -> Any:
            if name not in self.members:
                return of_single(name)
            return sum(map(mean, self.members[name])) / len(self.members[name])

        name = self.subject_of(metric)
        return (
            lowest([mean(member) for member in self.members[name]])
            if is_worst(metric)
            else mean(name)
        )

    def summaries(self, figures: Mapping[str, float]) -> dict[str, float]:
        """The figures of every set with levels, and every group, whose members are in `figures`."""
        found: dict[str, float] = {}

        def mean(name: str, written: str) -> float | None:
            if (key := written.format(name)) in figures or name not in self.members:
                return figures.get(key)
            values = [mean(member, written) for member in self.members[name]]
            if len(known := [value for value in values if value is not None]) < len(values):
                return None
            found[key] = fmean(known)
            if key.count("/") == 1:
                found[f"{key}/{WORST}"] = min(known)
            return found[key]

        for name in self.members:
            for split in SPLITS:
                for ending in ("", *(f"/{figure}" for figure in self.figures)):
                    mean(name, f"{split}/{{}}{ending}")
        return found

    def overview(self, metrics: Iterable[str]) -> list[str]:
        """Those that fit in a short table: no level, figure or member of the shipped group."""

        def is_shown(metric: str) -> bool:
            name = set_of(metric)
            is_whole = metric.count("/") == 1 or is_worst(metric)
            return is_whole and self.listed_as.get(name, name) == name

        return [metric for metric in metrics if is_scored(metric) and is_shown(metric)]


def refuse_flawed_attacks(suite: Suite, sweep: str) -> None:
    for name in suite.flawed_sets():
        raise flawed_attack_error(name, sweep)


def flawed_attack_error(name: str, sweep: str = "NAME") -> InputError:
    return InputError(
        f"data.score: {name} is the flawed attack (`climbs: {FLAWED}`), which can't be run. Its "
        "stored scores still open. To attack the kept models properly, run "
        f"`sweeper score {sweep} '{{set: pgd, epsilon: 0.1}}'`. To train further, start a new "
        "sweep with `--set name=NEW`, from a spec without `climbs`."
    )
