"""Queries on a sweep's results."""

from __future__ import annotations

import copy
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from sweeper.errors import InputError, SweeperError
from sweeper.export.winner import Export, export
from sweeper.record.locations import PathLike, as_suffix, location_flags, workspace_path
from sweeper.record.selection import Candidate, each_once, pareto_front, ranked
from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import Trial
from sweeper.spec.metrics import PARAMS
from sweeper.spec.space import arm_of
from sweeper.text import wording
from sweeper.text.tables import html_paragraphs, in_notebook
from sweeper.verdict.comparison import Comparison
from sweeper.verdict.effects import effects
from sweeper.verdict.judge import Judge
from sweeper.verdict.methods import methods
from sweeper.verdict.query import check_options, choose_metric, meets, only_settings, option_names
from sweeper.verdict.verdict import compare
from sweeper.vision import queries
from sweeper.vision.analysis.ensemble import Ensemble, ensemble

if TYPE_CHECKING:
    import optuna
    from torch import Tensor, nn


_COLUMNS = ["arm", "number", "config_id", "stage", "seed", "state", "run_id", "has_weights"]
_OTHER_COLUMNS = ["model", "data", "reason", "contestant", "search"]


@dataclass(frozen=True)
class Best:
    """A config, and what its trials measured."""

    arm: str
    contestant: str
    """The arm's name with the varied values, as in `capsules[routing=uniform]`."""
    config_id: str
    config: dict[str, Any]
    """A valid arm body."""
    metrics: dict[str, float]
    """Means over the search's repeats; `test/` figures are from the confirmations."""
    run_id: str | None
    """The run whose weights `load_model` loads."""
    run_ids: list[str]
    """The search's runs, then the confirmations'."""
    confirmed: bool
    diverged: int
    """How many of its confirmations diverged. In its `test/` accuracies they count as zero."""
    _snapshot: Snapshot = field(repr=False, compare=False)
    _trial: Trial = field(repr=False, compare=False)

    def load_model(self, run_id: str | None = None, *, trust_code: bool = False) -> nn.Module:
        """The trained model, on the CPU and in eval mode. `run_id` picks one of `run_ids`.

        A model of your own takes `trust_code=True`. If you have edited its file since, it is built
        from the code that the sweep kept.
        """
        if run_id is None:
            return queries.load_model(self._snapshot, self._trial, trust_code)
        if run_id not in self.run_ids:
            raise InputError(
                f"run_id: {run_id!r:.80} is no run of config {self.config_id}, whose runs are "
                f"{', '.join(self.run_ids)}."
            )
        return queries.load_model(self._snapshot, _trial_of(self._snapshot, run_id), trust_code)


class Results:
    """A sweep's trials, as they stood when it was loaded."""

    def __init__(self, snapshot: Snapshot, home: PathLike | None = None) -> None:
        self._snapshot = snapshot
        self._home = workspace_path(home)
        self._flags = location_flags(home, snapshot.tracking_uri)
        self._sweep = snapshot.sweep
        self._fresh_report: Path | None = None
        for warning in queries.warnings(self._sweep):
            print(f"Warning: {warning}", file=sys.stderr)

    def __repr__(self) -> str:
        data = f" on {self._sweep.training_set}" if self._sweep.data else ""
        trials = f"{len(self._snapshot.trials)} trials{data}"
        return f"<Results {self.name!r}: {self.state}, {trials}>"

    def _repr_html_(self) -> str:
        heading = html_paragraphs([repr(self)[1:-1]])
        return in_notebook(heading, self.compare()._repr_html_())

    @property
    def name(self) -> str:
        return self._sweep.name

    @property
    def state(self) -> str:
        """running, finished, interrupted, out of time or failed."""
        return self._snapshot.header.state

    @property
    def synced_at(self) -> datetime | None:
        """When MLflow was last written; None if `run` could not reach it."""
        return self._snapshot.synced_at

    @property
    def spec(self) -> dict[str, Any]:
        """The sweep's spec, with every default written out."""
        return self._sweep.as_spec()

    @property
    def settings(self) -> list[str]:
        """The names of its folds, held-out domains or varied values of `data`, such as `fold=0`."""
        return list(self._sweep.settings)

    def within(self, setting: object) -> Results:
        """The results of one setting, by its name or its value. Winners are chosen within one."""
        return self._of(self._snapshot.within(setting))

    def _of(self, snapshot: Snapshot) -> Results:
        results = copy.copy(self)
        results._snapshot, results._sweep = snapshot, snapshot.sweep
        return results

    def _of_each_setting(self, frame_of: Callable[[Results], pd.DataFrame]) -> pd.DataFrame:
        frames = [
            frame_of(self.within(name)).assign(setting=name, **_cells(setting.values))
            for name, setting in self._sweep.settings.items()
        ]
        return pd.concat([each for each in frames if len(each)] or frames[:1], ignore_index=True)

    def table(self) -> pd.DataFrame:
        """A row a trial: who it is, its options, its metrics."""
        if self.settings:
            return self._of_each_setting(Results.table)
        order = self._sweep.arm_names
        trials = sorted(
            self._snapshot.trials, key=lambda t: (order.index(arm_of(t.contestant)), t.number)
        )
        rows = [self._row(trial) for trial in trials]
        options = [_column(key) for key in option_names(self._sweep)]
        metrics = map(str, self._snapshot.metrics)
        return pd.DataFrame(rows, columns=[*_COLUMNS, *options, *metrics, *_OTHER_COLUMNS])

    def best(
        self,
        metric: str | None = None,
        *,
        arm: str | None = None,
        max_params: float | None = None,
        where: Mapping[str, Any] | None = None,
    ) -> Best:
        """The config with the best search-stage mean of `metric`, by default the objective."""
        snapshot, others = only_settings(self._snapshot, where or {})
        if snapshot is not self._snapshot:
            return self._of(snapshot).best(metric, arm=arm, max_params=max_params, where=others)
        metric = self._sweep.selectable(
            metric or self._sweep.objective, "metric", self._snapshot.metrics
        )
        configs = ranked(self._select(arm, max_params, where), metric, self._sweep.search.repeats)
        if not configs:
            filtered = max_params is not None or where
            raise (InputError if filtered else SweeperError)(
                f"{self.name!r} has no complete config{f' in arm {arm!r}' if arm else ''}"
                f"{' that meets these conditions' if filtered else ''}. "
                f"`sweeper trials {self.name}` shows what it has."
            )
        return self._describe(each_once(configs[:1], configs)[0])

    def pareto(self, *metrics: str, arm: str | None = None) -> pd.DataFrame:
        """A row for each config on the front of `metrics`, by default the objectives."""
        if self.settings:
            return self._of_each_setting(lambda within: within.pareto(*metrics, arm=arm))
        chosen = [
            self._sweep.selectable(metric, "metric", self._snapshot.metrics)
            for metric in metrics or self._sweep.objectives
        ]
        rows = []
        configs = self._select(arm)
        for config in each_once(pareto_front(configs, chosen, self._sweep.search.repeats), configs):
            best = self._describe(config)
            rows.append(self._row(best._trial) | best.metrics)
        per_trial = ["number", "stage", "seed", "state", "reason"]
        return pd.DataFrame(rows, columns=self.table().columns.drop(per_trial))

    def compare(
        self,
        metric: str | None = None,
        *,
        where: Mapping[str, Any] | None = None,
        arms: Sequence[str] = (),
        chosen_by: str | None = None,
    ) -> Comparison:
        """Whether the arms' winners differ on `metric`, by default the objective on test data.

        `where` picks each winner among the configs with these values, in arms that have the option.
        `arms` leaves out all but those arms or contestants. `chosen_by` takes the winners by
        another of the objectives than the first.
        """
        arms = [arms] if isinstance(arms, str) else arms
        return compare(self._snapshot, metric, where, arms, self._flags, chosen_by)

    def methods(self, metric: str | None = None, *, latex: bool = False) -> str:
        """A paragraph for a paper that reports `metric`. It says only what the record holds."""
        return methods(self._snapshot, metric, latex)

    def effects(self, metric: str | None = None) -> pd.DataFrame:
        """A row for each varied value: how much it changes `metric` from the option's base."""
        return effects(Judge(self._snapshot, choose_metric(self._snapshot, metric)))

    def ensemble(
        self, metric: str | None = None, *, arm: str | None = None, size: int | None = None
    ) -> Ensemble:
        """A vote of the `size` best kept models; by default, as many as do best on validation."""
        self._sweep.require_one_setting()
        return ensemble(self._snapshot, metric, arm=arm, size=size)

    def predictions(
        self, metric: str | None = None, *, probabilities: bool = False
    ) -> pd.DataFrame:
        """A row for each image of `metric` and each run that kept its answers.

        With `probabilities`, only of the runs that kept those, with a column for each class.
        """
        if self.settings:
            return self._of_each_setting(
                lambda within: within.predictions(metric, probabilities=probabilities)
            )
        return queries.predictions(self._snapshot, metric, probabilities)

    def confusion(self, metric: str | None = None, *, names: bool = False) -> pd.DataFrame:
        """How often each contestant gave each answer for each label, over its confirmations.

        Classes go by number, or with `names` by name. What never happened has no row.
        """
        if self.settings:
            frame = self._of_each_setting(lambda r: queries.confusion(r._snapshot, metric, names))
        else:
            frame = queries.confusion(self._snapshot, metric, names)
        if frame.empty:
            raise SweeperError(
                f"No winner of {self.name!r} has a confirmation that kept predictions"
                f"{f' for {metric}' if metric else ''} yet."
            )
        return frame

    def images(
        self,
        metric: str | None = None,
        *,
        run_id: str | None = None,
        data: PathLike | None = None,
        trust_code: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """The images that `metric` was scored on, and their labels, as `predictions` numbers them.

        An attack makes other images for each model, so it needs a `run_id`.
        """
        self._sweep.require_one_setting()
        trial = None if run_id is None else _trial_of(self._snapshot, run_id)
        return queries.images(
            self._snapshot, metric, trial, Path(data) if data else None, trust_code
        )

    def to_optuna(
        self, arm: str | None = None, *, where: Mapping[str, Any] | None = None
    ) -> optuna.Study:
        """One arm's search as a study in memory, with a trial for each config that has ended."""
        from sweeper.export.optuna_study import to_study

        names = self._sweep.arm_names
        if arm is None and len(names) > 1:
            raise InputError(f"arm: a study holds one arm. Name {wording.listed(names, 'or')}.")
        return to_study(self._snapshot, arm or names[0], self._select(arm, where=where))

    def report(self, out: PathLike | None = None, *, metric: str | None = None) -> Path:
        """Write the HTML page and attach it in MLflow. Returns the page's path.

        `out` is an `.html` file or a folder; by default, `reports/NAME.html` in the workspace.
        With `metric` the verdict is on that, and by default the page is one of its own.
        """
        from sweeper.report.publishing import publish

        return publish(self._snapshot, self._home, out, metric)

    def _refresh_reports(self) -> None:
        from sweeper.report.publishing import refresh

        self._fresh_report = refresh(self._snapshot, self._home)

    def export(
        self,
        out: PathLike | None = None,
        *,
        arm: str | None = None,
        register: str | None = None,
        trust_code: bool = False,
        as_trained: bool = False,
    ) -> Export:
        """Write the best config as a spec, as an ablation around it and as an MLflow model.

        `out` is a folder, by default `NAME-export`. `register` names the model in MLflow.
        Once you have edited the model, `as_trained` exports it with the code that the sweep kept.
        """
        trial = self.best(arm=arm)._trial
        folder = Path(out or f"{self.name}{as_suffix(self._sweep.setting)}-export").expanduser()
        return export(
            self._snapshot,
            trial,
            folder,
            register=register,
            trust_code=trust_code,
            as_trained=as_trained,
        )

    def _select(
        self,
        arm: str | None,
        max_params: float | None = None,
        where: Mapping[str, Any] | None = None,
    ) -> list[Candidate]:
        self._sweep.require_one_setting()
        contestants = self._sweep.contestants_of(arm)
        check_options(self._sweep, where or {})

        def fits(trial: Trial) -> bool:
            return (
                trial.contestant in contestants
                and (max_params is None or trial.metrics.get(PARAMS, math.inf) <= max_params)
                and meets(self._sweep, trial, where or {})
            )

        return [config for config in self._snapshot.candidates if fits(config.first)]

    def _describe(self, config: Candidate) -> Best:
        confirmed = [trial for trial in config.confirmations if trial.state == "complete"]
        metrics = {}
        for name in self._snapshot.metrics:
            if (mean := config.reported(name)) is not None:
                metrics[str(name)] = mean
        shown = config.shown
        run_ids = self._snapshot.run_ids
        return Best(
            arm=arm_of(shown.contestant),
            contestant=shown.contestant,
            config_id=shown.config_id,
            config=self._sweep.contestants[shown.contestant].body(shown.point),
            metrics=metrics,
            run_id=run_ids.get(shown.key),
            run_ids=[run_ids[t.key] for t in (*config.search, *confirmed) if t.key in run_ids],
            confirmed=bool(confirmed),
            diverged=config.diverged,
            _snapshot=self._snapshot,
            _trial=shown,
        )

    def _row(self, trial: Trial) -> dict[str, Any]:
        space = self._sweep.contestants[trial.contestant]
        known = {"run_id": self._snapshot.run_ids.get(trial.key), "model": space.target}
        known |= {"arm": arm_of(trial.contestant), "contestant": trial.contestant}
        known["data"] = self._sweep.training_set or None
        identity = {
            name: known[name] if name in known else getattr(trial, name)
            for name in (*_COLUMNS, *_OTHER_COLUMNS)
        }
        options = {_column(key): value for key, value in space.values(trial.point).items()}
        return identity | options | trial.metrics


def _trial_of(snapshot: Snapshot, run_id: str) -> Trial:
    for trial in snapshot.trials:
        if snapshot.run_ids.get(trial.key) == run_id:
            return trial
    raise InputError(f"run_id: {snapshot.sweep.name!r} has no run {run_id!r:.80}.")


def _cells(values: Mapping[str, Any]) -> dict[str, Any]:
    """pandas would spread a list over the rows."""
    return {
        k: wording.option_value(v) if isinstance(v, list | dict) else v for k, v in values.items()
    }


def _column(option: str) -> str:
    """A user's model may have an option called `seed` or `state`."""
    return f"options.{option}" if option in (*_COLUMNS, *_OTHER_COLUMNS) else option
