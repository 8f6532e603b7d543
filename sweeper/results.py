"""Queries on a sweep's results."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import pandas as pd

from sweeper.analysis.audit.weak_attacks import flawed_attacks
from sweeper.analysis.comparison import Comparison
from sweeper.analysis.conditions import check_options, meets, option_names
from sweeper.analysis.effects import effects
from sweeper.analysis.ensemble import Ensemble, ensemble
from sweeper.analysis.evidence import choose_metric
from sweeper.analysis.judge import Judge
from sweeper.analysis.verdict import compare
from sweeper.errors import InputError, SweeperError
from sweeper.export.winner import Export, export
from sweeper.record.locations import PathLike, workspace_path
from sweeper.record.selection import Candidate, pareto_front, ranked
from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import WEIGHTS, Trial
from sweeper.spec.space import arm_of
from sweeper.spec.sweep import COSTS, check_selectable
from sweeper.spec.user_code import check_trusted

if TYPE_CHECKING:
    from torch import nn

_COLUMNS = ["arm", "number", "config_id", "stage", "seed", "state", "run_id", "has_weights"]
_OTHER_COLUMNS = ["model", "data", "reason", "contestant"]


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
    _snapshot: Snapshot = field(repr=False, compare=False)
    _trial: Trial = field(repr=False, compare=False)

    def load_model(self, *, trust_code: bool = False) -> nn.Module:
        """The trained model, on the CPU and in eval mode.

        A model from `package.module:Name` imports that module, which takes `trust_code=True`.
        """
        from sweeper.trial.weights import load_model

        sweep = self._snapshot.sweep
        if not self._trial.has_weights:
            raise SweeperError(
                f"The weights of config {self.config_id} were not kept (search.keep is "
                f"{sweep.search.keep}). To retrain it, run a sweep whose arm is its `config`: "
                f"sweeper.run({{'name': 'retrain', 'data': {sweep.data}, "
                "'arms': {best.arm: best.config}})"
            )
        check_trusted([sweep.arms[self.contestant].model], trust_code)
        return load_model(sweep, self._trial, self._snapshot.read(self._trial, WEIGHTS))


class Results:
    """A sweep's trials, as they stood when it was loaded."""

    def __init__(self, snapshot: Snapshot, home: PathLike | None = None) -> None:
        self._snapshot = snapshot
        self._home = workspace_path(home)
        self._sweep = snapshot.sweep
        # Frames and dictionaries keep their names, so they can't carry the label themselves.
        for warning in flawed_attacks(self._sweep):
            print(f"Warning: {warning}", file=sys.stderr)

    def __repr__(self) -> str:
        trials = f"{len(self._snapshot.trials)} trials on {self._sweep.training_set}"
        return f"<Results {self.name!r}: {self.state}, {trials}>"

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

    def table(self) -> pd.DataFrame:
        """A row a trial: who it is, its options, its metrics."""
        order = self._sweep.arm_names
        trials = sorted(self._snapshot.trials, key=lambda t: (order.index(arm_of(t.arm)), t.number))
        rows = [self._row(trial) for trial in trials]
        options = [_column(key) for key in option_names(self._sweep)]
        metrics = self._metric_names()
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
        metric = check_selectable(metric or self._sweep.objective, self._metric_names(), "metric")
        configs = ranked(self._select(arm, max_params, where), metric, self._sweep.search.repeats)
        if not configs:
            filtered = max_params is not None or where
            raise (InputError if filtered else SweeperError)(
                f"{self.name!r} has no complete config{f' in arm {arm!r}' if arm else ''}"
                f"{' that meets these conditions' if filtered else ''}. "
                f"`sweeper trials {self.name}` shows what it has."
            )
        return self._describe(configs[0])

    def pareto(self, *metrics: str, arm: str | None = None) -> pd.DataFrame:
        """A row for each config on the front of `metrics`, by default the objectives."""
        chosen = [
            check_selectable(metric, self._metric_names(), "metric")
            for metric in metrics or self._sweep.objectives
        ]
        rows = []
        for config in pareto_front(self._select(arm), chosen, self._sweep.search.repeats):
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
    ) -> Comparison:
        """Whether the arms' winners differ on `metric`, by default the objective on test data.

        `where` picks each winner among the configs with these values, in arms that have the option.
        `arms` leaves out all but those arms or contestants.
        """
        return compare(self._snapshot, metric, where, [arms] if isinstance(arms, str) else arms)

    def effects(self, metric: str | None = None) -> pd.DataFrame:
        """A row for each varied value: how much it changes `metric` from the option's base."""
        return effects(Judge(self._snapshot, choose_metric(self._snapshot, metric)))

    def ensemble(
        self, metric: str | None = None, *, arm: str | None = None, size: int | None = None
    ) -> Ensemble:
        """A vote of the `size` best kept models; by default, as many as do best on validation."""
        return ensemble(self._snapshot, metric, arm=arm, size=size)

    def report(self, out: PathLike | None = None) -> Path:
        """Write the HTML page and attach it in MLflow. Returns the page's path.

        `out` is an `.html` file or a folder; by default, `reports/NAME.html` in the workspace.
        """
        from sweeper.report.page import write_report
        from sweeper.tracking.reader import attach

        page = write_report(self._snapshot, out or self._home / "reports" / f"{self.name}.html")
        try:
            attach(self._snapshot, "report.html", page.read_bytes())
        except SweeperError as error:
            print(f"Warning: the report was written but not attached. {error}", file=sys.stderr)
        return page

    def export(
        self,
        out: PathLike | None = None,
        *,
        arm: str | None = None,
        register: str | None = None,
        trust_code: bool = False,
    ) -> Export:
        """Write the best config as a spec, as an ablation around it and as an MLflow model.

        `out` is a folder, by default `NAME-export`. `register` names the model in MLflow.
        """
        trial, folder = self.best(arm=arm)._trial, Path(out or f"{self.name}-export").expanduser()
        return export(self._snapshot, trial, folder, register=register, trust_code=trust_code)

    def _select(
        self,
        arm: str | None,
        max_params: float | None = None,
        where: Mapping[str, Any] | None = None,
    ) -> list[Candidate]:
        contestants = self._sweep.contestants(arm)
        check_options(self._sweep, where or {})

        def fits(trial: Trial) -> bool:
            return (
                trial.arm in contestants
                and (max_params is None or trial.metrics["cost/params"] <= max_params)
                and meets(self._sweep, trial, where or {})
            )

        return [config for config in self._snapshot.candidates if fits(config.first)]

    def _describe(self, config: Candidate) -> Best:
        confirmed = [trial for trial in config.confirmations if trial.state == "complete"]
        metrics = {}
        for name in self._metric_names():
            trials = config.tested if name.startswith("test/") else config.search
            if trials and all(name in trial.metrics for trial in trials):
                metrics[name] = fmean(trial.metrics[name] for trial in trials)
        shown = next((t for t in (*config.search, *confirmed) if t.has_weights), config.first)
        run_ids = self._snapshot.run_ids
        return Best(
            arm=arm_of(shown.arm),
            contestant=shown.arm,
            config_id=shown.config_id,
            config=self._sweep.arms[shown.arm].body(shown.point),
            metrics=metrics,
            run_id=run_ids.get(shown.key),
            run_ids=[run_ids[t.key] for t in (*config.search, *confirmed) if t.key in run_ids],
            confirmed=bool(confirmed),
            _snapshot=self._snapshot,
            _trial=shown,
        )

    def _row(self, trial: Trial) -> dict[str, Any]:
        arm = self._sweep.arms[trial.arm]
        known = {"run_id": self._snapshot.run_ids.get(trial.key), "model": arm.model}
        known |= {"arm": arm_of(trial.arm), "contestant": trial.arm}
        known["data"] = self._sweep.training_set
        identity = {
            name: known[name] if name in known else getattr(trial, name)
            for name in (*_COLUMNS, *_OTHER_COLUMNS)
        }
        options = {_column(key): value for key, value in arm.values(trial.point).items()}
        return identity | options | trial.metrics

    def _metric_names(self) -> list[str]:
        measured = {name for trial in self._snapshot.trials for name in trial.metrics}
        return list(dict.fromkeys([*self._sweep.metrics, *COSTS, *sorted(measured)]))


def _column(option: str) -> str:
    """A user's model may have an option called `seed` or `state`."""
    return f"options.{option}" if option in (*_COLUMNS, *_OTHER_COLUMNS) else option
