"""Score kept models on a set that the sweep did not name."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from sweeper.errors import InputError, SweeperError
from sweeper.record.snapshot import Snapshot
from sweeper.record.trained_code import as_it_trained
from sweeper.record.trials import WEIGHTS, Trial, predictions_file
from sweeper.record.workspace import Workspace
from sweeper.search.backlog import Backlog, Stage
from sweeper.spec.metrics import split_of
from sweeper.spec.settings import for_setting, naming
from sweeper.spec.sweep import Sweep
from sweeper.trainer import Assignment, Host, Report
from sweeper.user_code.references import check_trusted, references_in
from sweeper.user_code.stored_modules import kept_reference
from sweeper.vision import data as datasets
from sweeper.vision.data.loading import image_digests
from sweeper.vision.data.score_list import read_added
from sweeper.vision.data.shifts.own import shift_traces
from sweeper.vision.metrics import set_of
from sweeper.vision.problem import problem_of
from sweeper.vision.suite import Entry, Suite, refuse_flawed_attacks
from sweeper.vision.training.follow_ups import Transfer, transfers
from sweeper.vision.training.metric_checks import metric_traces
from sweeper.vision.training.process import device_of, local_device, place, switches_of
from sweeper.vision.training.scoring import (
    CLEAN,
    Diverged,
    check_attacks,
    check_transfer,
    figures,
    pack_predictions,
    score,
)
from sweeper.vision.training.sweep_data import load_for
from sweeper.vision.training.weights import load_model

_Sets = Mapping[str, datasets.ScoredSet]
_Runner = Callable[[Backlog, Sweep, _Sets], None]


@dataclass(frozen=True)
class _Rescoring(Assignment):
    work: Callable[[_Sets], Report]
    kept_code: list[dict[str, bytes]]
    """The modules of those models that are built from the sweep's copy of their code."""

    def reports(self, host: Host) -> Iterator[Report]:
        for sources in self.kept_code:
            kept_reference("", sources)
        device, moved = device_of(host), dict[int, Any]()
        host.data = {name: each.to(device, moved) for name, each in host.data.items()}
        try:
            with _models_switches(self.sweep, self.trial):
                report = self.work(host.data)
        except Diverged as error:
            report = Report("diverged", str(error))
        yield report


def _run_here(backlog: Backlog, sweep: Sweep, sets: _Sets) -> None:
    host = Host(cpus=1, gpus=local_device(sweep).type == "cuda", data=sets)
    while job := backlog.next_job():
        backlog.report(job, next(job.reports(host)))


def score_kept_models(
    workspace: Workspace,
    entry: Any,
    data_folder: Path | None,
    trust_code: bool,
    notify: Callable[[str], None],
    as_trained: bool = False,
    run: _Runner = _run_here,
) -> list[str]:
    """Returns the new metrics' names. Test is scored only where the sweep itself scored it."""
    for setting in workspace.header.sweep.by_setting():
        with naming(setting):
            metrics = _score_in(
                setting, workspace, entry, data_folder, trust_code, notify, as_trained, run
            )
    return metrics


def _score_in(
    setting: str,
    workspace: Workspace,
    entry: Any,
    data_folder: Path | None,
    trust_code: bool,
    notify: Callable[[str], None],
    as_trained: bool,
    run: _Runner,
) -> list[str]:
    whole, snapshot = workspace.header, workspace.snapshot({}).by_setting[setting]
    header, sweep = snapshot.header, snapshot.sweep
    added = read_added(entry).model_dump(mode="json")
    name = added["name"]
    _check_name_is_free(sweep, added)
    if added in sweep.data["score"]:
        return [metric for metric in problem_of(sweep).accuracies if set_of(metric) == name]
    kept = [trial for trial in snapshot.trials if trial.has_weights]
    if not kept:
        raise InputError(f"{sweep.name!r} has no kept models to score.")
    needed = _with_members(problem_of(sweep).suite, added)
    stored = references_in([sweep.data, *(each for each in needed if each != added)])
    check_trusted(
        stored | {sweep.contestants[trial.contestant].target for trial in kept}, trust_code
    )
    trained = as_it_trained(snapshot, kept, trust_code, as_trained)
    options = datasets.DataOptions.parse(sweep.data | {"score": needed, "curves": []}, "data")
    refuse_flawed_attacks(options.suite(), sweep.name)
    later = [e for e in options.model_dump(mode="json")["score"] if e not in sweep.data["score"]]
    for each in later:
        _check_name_is_free(sweep, each)
    loaded = load_for(sweep, header, data_folder, later)
    if loaded.fingerprint != header.fingerprint:
        raise InputError(f"data: the files differ from those that {sweep.name!r} was trained on.")
    names = {"clean", *options.singles()}
    loaded = replace(
        loaded, scored={m: s for m, s in loaded.scored.items() if m.partition("/")[2] in names}
    )

    digests, sets = image_digests(loaded), loaded.scored
    check_unrecorded_models(snapshot, sets[CLEAN])
    traces = shift_traces(loaded.scored)
    for metric in header.changed_data(digests, traces):
        raise InputError(
            f"The images of {metric} have changed since models were scored on them. "
            "Give the set a new name."
        )
    for metric in header.changed_data({}, metric_traces(problem_of(sweep))):
        raise InputError(
            f"data.{metric.replace('/', ': ')} was edited since {sweep.name!r} ran. Undo the edit."
        )
    warnings = [w for w in loaded.warnings if not any(w in said for said in header.data_warnings)]
    for warning in warnings:
        notify(f"Warning: {warning}")
    known = problem_of(sweep)
    workspace.update_header(
        digests=whole.digests | for_setting(setting, digests),
        traces=whole.traces | for_setting(setting, traces),
        data_warnings=[*header.data_warnings, *warnings],
        code=workspace.keep_code(references_in(later, "score")).get("code", header.code),
        sweep=whole.sweep.with_facts(
            later_sets=[*known.later_sets, *(s for s in later if s not in known.later_sets)],
            later_zero_shot=sorted({*known.later_zero_shot, *options.zero_shot()}),
        ),
    )
    suite = Suite(options.model_dump(mode="json")["score"], known.measured)

    def keep(job: Assignment, report: Report) -> None:
        trial = workspace.trials[job.trial.key]
        if report.state == "diverged":
            notify(f"{trial.key} is left unscored: {report.reason}.")
            return
        workspace.save(replace(trial, metrics=trial.metrics | report.metrics), report.files)
        if report.files:
            notify(f"Scored {trial.key}.")

    run(Backlog(_stages(workspace, snapshot, trained, suite, sets), keep), trained, sets)
    accuracies = [metric for metric in options.accuracies() if set_of(metric) == name]
    asked = (f"{metric}/{figure}" for metric in accuracies for figure in known.measured)
    measured = {metric for trial in workspace.trials.values() for metric in trial.metrics}
    return [*accuracies, *filter(measured.__contains__, asked)]


def check_unrecorded_models(stored: Snapshot, clean: datasets.ScoredSet) -> None:
    """A trial whose code was not kept has only its scores to tell of an edit to a model."""
    for name, space in stored.sweep.contestants.items():
        if not (space.is_users_own and (winner := stored.winner(name))):
            continue
        trial = winner.shown
        is_due = trial.has_weights and not stored.header.code_of(trial, space.target)
        if not is_due:
            continue
        try:
            weights = stored.read(trial, WEIGHTS)
        except (SweeperError, FileNotFoundError):
            continue
        now = 0.0
        with _models_switches(stored.sweep, trial), suppress(Diverged):
            model = place(load_model(stored.sweep, trial, weights), clean.images.device)
            now = score(model, {CLEAN: clean}, "val")[CLEAN].accuracy
        # This leaves room for another machine, and for a model whose scores are random.
        if abs(now - trial.metrics[CLEAN]) > 0.02 + len(clean) ** -0.5:
            raise InputError(
                f"arms.{name}.model: {space.target} is not the network that {trial.key} trained. "
                f"Its weights now score {now:.1%} on {CLEAN} and not {trial.metrics[CLEAN]:.1%}. "
                "Undo the edit, or start a new sweep with `--set name=NEW`."
            )


def _models_switches(sweep: Sweep, trial: Trial) -> AbstractContextManager[None]:
    """Without the loss, optimiser and transform, which scoring has no leave to import."""
    arms = {trial.contestant: sweep.contestants[trial.contestant].model_copy(update={"fixed": {}})}
    return switches_of(sweep.model_copy(update={"contestants": arms}), trial.contestant, {})


def _stages(
    workspace: Workspace, snapshot: Snapshot, trained: Sweep, suite: Suite, sets: _Sets
) -> Iterator[Stage]:
    """Each model on the sets that it lacks, and then each winner on its rivals' attacks."""
    kept, sweep = [trial for trial in snapshot.trials if trial.has_weights], snapshot.sweep
    copies = [
        snapshot.sources(code, [target])
        for name, trial in {trial.contestant: trial for trial in kept}.items()
        if (target := sweep.contestants[name].target) != trained.contestants[name].target
        if (code := snapshot.header.code_of(trial, target))
    ]

    def scoring(trial: Trial, due: list[str]) -> Assignment:
        if (weights := workspace.read(trial, WEIGHTS)) is None:
            raise SweeperError(f"{workspace.path(trial, WEIGHTS)} is damaged or missing.")
        work = partial(_score_one, trained, trial, weights, suite, due)
        return _Rescoring(trained, trial, work, copies)

    jobs = []
    for trial in kept:
        lacking = (metric for metric in sets if metric not in trial.metrics)
        if due := [metric for metric in lacking if trial.is_tested or split_of(metric) == "val"]:
            jobs.append(partial(scoring, trial, due))
        elif of_groups := figures({}, suite, trial.metrics):
            workspace.save(replace(trial, metrics=trial.metrics | of_groups))
    yield jobs
    yield [
        partial(
            _Rescoring, trained, job.trial, partial(_transfer, replace(job, sweep=trained)), copies
        )
        for job in transfers(workspace, list(filter(suite.is_attack, sets)), sweep.setting)
    ]


def _score_one(
    sweep: Sweep, trial: Trial, weights: bytes, suite: Suite, metrics: list[str], sets: _Sets
) -> Report:
    model = place(load_model(sweep, trial, weights), sets[CLEAN].images.device)
    due, problem, files = {metric: sets[metric] for metric in metrics}, problem_of(sweep), {}
    results = score(model, {CLEAN: sets[CLEAN], **due}, "val", problem=problem)
    results = score(model, due, "test", results, problem=problem)
    results = {metric: scored for metric, scored in results.items() if metric in due}
    found = figures(results, suite, trial.metrics) | check_attacks(model, results)
    listed_as = {metric: suite.listed_as[set_of(metric)] for metric in results}
    for name in set(listed_as.values()):
        own = {metric: each for metric, each in results.items() if listed_as[metric] == name}
        files[predictions_file(name)] = pack_predictions(own, problem)
    return Report("complete", metrics=found, files=files)


def _transfer(job: Transfer, sets: _Sets) -> Report:
    models = job.models(sets[CLEAN].images.device)
    return Report("complete", metrics=check_transfer(*models, {n: sets[n] for n in job.attacks}))


def _check_name_is_free(sweep: Sweep, entry: Entry) -> None:
    suite = problem_of(sweep).suite
    if entry in (*sweep.data["score"], *problem_of(sweep).later_sets):
        return
    for name in Suite([*sweep.data["score"], *problem_of(sweep).later_sets, entry]).repeated:
        is_flawed = name in map(str.lower, suite.flawed_sets())
        why = " It holds scores from the flawed attack." if is_flawed else ""
        raise InputError(
            f"{sweep.name!r} has another set called {name!r}.{why} Give this its own name, as in "
            f"'{{set: {entry['set']}, name: NEW}}'."
        )


def _with_members(suite: Suite, entry: Entry) -> list[Entry]:
    """The entry, after those of the sweep that it groups."""
    needed: list[Entry] = []
    for name in Suite([entry]).members[entry["name"]] if entry["set"] == "group" else ():
        if name in suite.entries and name != "clean":
            members = _with_members(suite, suite.entries[suite.listed_as[name]])
            needed += [each for each in members if each not in needed]
    return [*needed, entry]
