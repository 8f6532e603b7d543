"""The trainer of arms with a `model`. Queries use it too, so torch is imported only on demand."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from pydantic_core import to_jsonable_python

from sweeper.errors import InputError, UnbuildableError
from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import WEIGHTS, Trial
from sweeper.record.workspace import Workspace
from sweeper.spec.limits import check_limits
from sweeper.spec.metrics import Metric
from sweeper.spec.options import Options
from sweeper.spec.space import Point, Space
from sweeper.spec.sweep import Sweep
from sweeper.trainer import Assignment, Guessing, Host, Inputs, Rehearsal, Report, Trainer, Workers
from sweeper.vision.metrics import BALANCED, CLEAN, OF_TRAINING, SIZES, UNSEEN
from sweeper.vision.problem import problem_of
from sweeper.vision.spec import COMPONENTS, split_training
from sweeper.vision.suite import refuse_flawed_attacks

if TYPE_CHECKING:
    from sweeper.report.blocks import Section
    from sweeper.verdict.findings import Rule
    from sweeper.verdict.intervals import Interval
    from sweeper.verdict.judge import Judge

# Near its peak, at 30% of training, the rates that will win are often behind.
_PRUNE_ONE_CYCLE_AFTER = 0.5


class ImageTrainer(Trainer):
    blocks = ("data", "training")
    components = COMPONENTS
    code_keys = ("train", "score", "set", "path", "val_path", "metrics")
    libraries = ("torch", "torch._dynamo", "scipy.optimize")
    inert_options = ("training.capture", "training.compile", "training.eval_every")
    lasting_facts = (
        "fast_kernels",
        "precision",
        "later_sets",
        "later_zero_shot",
        "unchecked_sets",
        "old_reading",
    )
    step_label = "images"
    sets_every_seed = True
    sampled_examples = "images"
    option_words = MappingProxyType(
        {
            "training.lr": "the learning rate",
            "training.epochs": "the number of epochs",
            "training.batch_size": "the batch size",
            "training.weight_decay": "the weight decay",
            "training.optimizer": "the optimiser",
        }
    )

    def read_arm(self, body: dict[str, Any], spec: Mapping[str, Any], path: str) -> Space:
        from sweeper.vision.spec.arms import resolve_arm, training_of

        return resolve_arm(body, training_of(spec), path)

    def read_blocks(self, spec: Mapping[str, Any]) -> dict[str, Any]:
        from sweeper.vision import data
        from sweeper.vision.data.loading import class_names, has_majority_class, has_uneven_classes
        from sweeper.vision.layers import kernels
        from sweeper.vision.spec.arms import LIMITS
        from sweeper.vision.training.metric_checks import own_declarations

        check_limits(spec.get("data"), LIMITS, "data", named_by="set")
        options = data.DataOptions.parse(spec.get("data"), "data")
        facts = {
            "task": to_jsonable_python(data.describe(options)),
            "class_names": class_names(options),
            "accuracies": options.accuracies(),
            "has_uneven_classes": has_uneven_classes(options),
            "has_majority_class": has_majority_class(options),
            "own_metrics": own_declarations(options.metrics, spec.get("metrics") or {}),
            "zero_shot": options.zero_shot(),
            "fast_kernels": kernels.are_wanted(),
            "old_reading": False,
        }
        return {"data": options.model_dump(mode="json"), "facts": facts}

    def domains(self, data: dict[str, Any]) -> Sequence[str]:
        from sweeper.vision.data import DataOptions

        return DataOptions.parse({"train": data.get("train", "mnist")}, "data").train.domain_names()

    def metrics(self, sweep: Sweep) -> Iterable[Metric]:
        problem = problem_of(sweep)
        return *problem.scores(), *SIZES, *problem.figures()

    def further_metrics(self, sweep: Sweep) -> Iterable[Metric]:
        return *problem_of(sweep).further_metrics(), *OF_TRAINING

    def default_objective(self, sweep: Sweep) -> str:
        problem = problem_of(sweep)
        accuracy = "val/affnist" if "val/affnist" in problem.accuracies else CLEAN
        is_uneven = any(problem_of(each).has_uneven_classes for each in sweep.by_setting().values())
        is_misleading = is_uneven and accuracy not in sweep.declared
        return f"{accuracy}/{BALANCED}" if is_misleading else accuracy

    def score(self, sweep: Sweep) -> str | None:
        return None if sweep.objective in sweep.declared else problem_of(sweep).score

    def tested(self, sweep: Sweep, metric: Metric) -> str | None:
        if not sweep.data.get("hold_out"):
            return None
        problem = problem_of(sweep)
        if metric in sweep.declared and problem.suite.figure_of(metric) not in problem.measured:
            return None  # A program measures it.
        alike = metric.replace(CLEAN, UNSEEN)
        # Results on held-out domains are reported as plain accuracy, unless one class would win it.
        if not any(problem_of(each).has_majority_class for each in sweep.by_setting().values()):
            alike = alike.removesuffix(f"/{BALANCED}")
        return alike if alike.startswith(UNSEEN) and alike in sweep.metrics else UNSEEN

    def pruning_defaults(self, sweep: Sweep) -> dict[str, Any]:
        schedules = (space.listed("training.schedule") for space in sweep.contestants.values())
        has_one_cycle = any(re.search("one_cycle|OneCycleLR", str(each)) for each in schedules)
        return {"prune_after": _PRUNE_ONE_CYCLE_AFTER} if has_one_cycle else {}

    def defaults(self, space: Space) -> dict[str, Any]:
        if not space.is_users_own:
            return self.read_arm({"model": space.target}, {}, "").fixed
        of_any_model = self.read_arm({"model": "cnn"}, {}, "").fixed.items()
        return {k: value for k, value in of_any_model if k.startswith(("training.", "priors."))}

    def identity(self, sweep: Sweep, contestant: str, point: Point) -> Any:
        """Defaults are left out of it, so that it outlives the addition of new options."""
        from sweeper.vision.spec.training_options import TrainingOptions

        space, options = sweep.contestants[contestant], sweep.derived(_model_options, contestant)
        model, training = split_training(space.values(point))
        try:
            groups = options.parse(model), TrainingOptions.parse(training)
        except InputError as error:
            raise UnbuildableError(str(error)) from None
        dumps = (each.canonical().model_dump(mode="json", exclude_defaults=True) for each in groups)
        return [space.family, *dumps]

    def costs(self, sweep: Sweep, contestant: str, point: Point) -> dict[str, float]:
        from sweeper.vision.models.costs import measure

        space, task = sweep.contestants[contestant], problem_of(sweep).task
        options, limit = split_training(space.values(point))[0], sweep.search.max_params
        costs = measure(space.target, options, task, limit)
        return {str(size): getattr(costs, size.removeprefix("cost/")) for size in SIZES}

    def checked(self, sweep: Sweep) -> Sweep:
        from sweeper.vision.spec.training_checks import with_training_checked

        problem = problem_of(sweep)
        refuse_flawed_attacks(problem.suite, sweep.name)
        if problem.data["metrics"] and problem.task.labels_per_image > 1:
            raise InputError(
                "data.metrics: these need one label for each image, and pairs have two."
            )
        has_models = any(space.trainer is self for space in sweep.contestants.values())
        if has_models and isinstance(gpu := sweep.resources.gpu, float) and gpu > 1:
            raise InputError("resources.gpu: an arm with a `model` trains on one card at most.")
        own = with_training_checked(self._own_arms(sweep))
        return sweep.with_facts(**own.facts)

    def local_paths(self, spec: Mapping[str, Any]) -> dict[Path, str]:
        from sweeper.spec.resolve import kind_of, settings_in
        from sweeper.vision.data import DataOptions

        blocks: list[Any] = [each.data for each in settings_in(spec).values()] or [spec.get("data")]
        options = (DataOptions.parse(block, "data") for block in blocks)
        paths = {path: "data" for each in options for path in each.local_paths()}
        for name, body in arms.items() if isinstance(arms := spec.get("arms"), dict) else ():
            if kind_of(body) == "model":
                files = self.read_arm(body, spec, f"arms.{name}").listed("training.weights")
                paths |= {Path(file).expanduser(): "training.weights" for file in files if file}
        return paths

    @contextmanager
    def reading(self) -> Iterator[None]:
        from sweeper.vision.data import reading_once
        from sweeper.vision.models.costs import measuring_once

        with reading_once(), measuring_once():
            yield

    def load(self, sweep: Sweep, stored: Snapshot | None, folder: Path | None) -> Inputs:
        from sweeper.vision.data.loading import image_digests
        from sweeper.vision.data.shifts.own import shift_traces
        from sweeper.vision.training.metric_checks import metric_traces, try_metrics
        from sweeper.vision.training.rescoring import check_unrecorded_models
        from sweeper.vision.training.sweep_data import load_for

        data = load_for(sweep, stored.header if stored else None, folder)
        warnings = [*data.warnings, *try_metrics(problem_of(sweep), data)]
        if stored and data.fingerprint == stored.header.fingerprint:
            check_unrecorded_models(stored, data.scored[CLEAN])
        if stored and problem_of(stored.sweep).later_sets:
            warnings = list(dict.fromkeys([*stored.header.data_warnings, *warnings]))
        digests, traces = image_digests(data), shift_traces(data.scored)
        traces |= metric_traces(problem_of(sweep))
        sizes = {"train": len(data.train)} | {name: len(each) for name, each in data.scored.items()}
        return Inputs(data, data.fingerprint, digests, traces, warnings, sizes)

    def by_setting(self, loaded: Iterable[tuple[str, Any]]) -> Mapping[str, Any]:
        from sweeper.vision.data.sharing import SharedImages

        return SharedImages(loaded)

    def can_load(self, sweep: Sweep, folder: Path | None) -> bool:
        from sweeper.vision.data import DataOptions, downloads

        options, folder = DataOptions.parse(sweep.data, "data"), downloads.data_folder(folder)
        for path in options.local_paths():
            if not path.exists():
                raise InputError(f"data: {path.absolute()} does not exist.")
        for files in options.published():
            files.check_obtainable(folder)
        return all(files.is_ready(folder) for files in options.published())

    def check_resumable(self, stored: Snapshot, sweep: Sweep) -> Iterator[str]:
        from sweeper.vision.spec.weight_files import check_unchanged

        check_unchanged(stored.sweep, problem_of(sweep).weight_files)
        if (was_on := problem_of(stored.sweep).fast_kernels) != problem_of(sweep).fast_kernels:
            yield f"{sweep.name!r} keeps the fast kernels {'on' if was_on else 'off'}, as it began."

    def rehearse(self, sweep: Sweep, begun: Iterable[str], thorough: bool) -> Rehearsal:
        from sweeper.vision.training.rehearsal import rehearse

        return rehearse(self._own_arms(sweep), set(begun), thorough)

    def describe(self, sweep: Sweep, folder: Path | None) -> Rehearsal:
        from sweeper.vision.data_summary import describe_data

        return describe_data(sweep, folder)

    def why_unprunable(self, sweep: Sweep, space: Space) -> str | None:
        if max(space.listed("training.epochs")) > 1:
            return None
        batch, size = min(space.listed("training.batch_size")), sweep.data["train_size"]
        gaps = (steps * batch for steps in space.listed("training.eval_every") if steps)
        if any(isinstance(size, str) or images < size for images in gaps):
            return None
        return (
            "a trial of one epoch is scored only at its end. Set training.eval_every to a part of "
            "an epoch's steps, or write `pruner: none`."
        )

    def is_untrained(self, space: Space, point: Point) -> bool:
        values = space.values(point)
        return values.get("training.epochs") == 0 and bool(values.get("training.weights"))

    def attachments(self, sweep: Sweep, trial: Trial) -> dict[str, bytes]:
        from sweeper.vision.spec.weight_files import starting_weights

        weights = starting_weights(sweep, trial.contestant, trial.point)
        return {} if weights is None else {WEIGHTS: weights}

    def follow_ups(self, workspace: Workspace, contestant: str | None) -> Iterable[Assignment]:
        from sweeper.vision.training.follow_ups import probings, transfers

        sweep, problem = workspace.header.sweep, problem_of(workspace.header.sweep)
        if contestant is None:
            attacks = list(filter(problem.suite.is_attack, problem.accuracies))
            return [
                job for name in sweep.by_setting() for job in transfers(workspace, attacks, name)
            ]
        is_due = sweep.probes and sweep.contestants[contestant].trainer is self
        return probings(workspace, contestant) if is_due else ()

    def can_use_gpu(self) -> bool:
        from sweeper.vision.training.process import has_usable_gpu

        return has_usable_gpu()

    def fitted_to(self, workers: Workers, sweep: Sweep, trials: Iterable[Trial]) -> Sweep:
        from sweeper.vision.training.precision import choose

        precision = problem_of(sweep).precision or choose(sweep, trials, workers)
        return sweep.with_facts(precision=precision)

    def start(self, host: Host) -> None:
        from sweeper.vision.training.process import configure

        configure(max(1, int(host.cpus)))

    def train(self, assignment: Assignment, host: Host) -> Iterator[Report]:
        from sweeper.vision.training.loop import train

        return train(assignment, host)

    def release(self, host: Host) -> None:
        from sweeper.vision.training.process import device_of, free_memory

        free_memory(device_of(host))

    def audit_rules(self) -> Sequence[Rule]:
        from sweeper.vision.audit import RULES

        return RULES

    def compares_option(self, key: str, one: Space, other: Space) -> bool:
        from sweeper.vision.audit.training import compares_option

        return compares_option(key, one, other)

    def is_least(self, space: Space, key: str, value: Any) -> bool:
        """By a rule that a test holds the options to, since reading their bounds imports torch."""
        group = key.rpartition(".")[0]
        is_ours = group == "training" or not (group or space.is_users_own)
        counts_from_one = type(value) is int and key not in ("strided_layers", "training.epochs")
        return is_ours and value == int(counts_from_one)

    def guessing(self, snapshot: Snapshot, seeds: list[Trial], metric: Metric) -> Guessing | None:
        from sweeper.vision.analysis import verdict

        return verdict.guessing(snapshot, seeds, metric)

    def sampling_errors(
        self, judge: Judge, pairs: list[tuple[str, str]]
    ) -> dict[tuple[str, str], Interval]:
        from sweeper.vision.analysis import verdict

        return verdict.sampling_errors(judge, pairs)

    def selection_note(self, sweep: Sweep, objective: Metric) -> str:
        from sweeper.vision.analysis import verdict

        return verdict.selection_note(sweep, objective)

    def verdict_notes(self, judge: Judge) -> Iterable[str]:
        from sweeper.vision.analysis import verdict

        return verdict.notes(judge)

    def methods(self, snapshot: Snapshot) -> Iterable[str]:
        from sweeper.vision.analysis.methods import sentences

        return sentences(snapshot)

    def combine(self, snapshots: Sequence[Snapshot], metric: Metric) -> dict[str, Any]:
        from sweeper.vision.analysis import verdict

        return verdict.combine(snapshots, metric)

    def sections(self, snapshot: Snapshot, metric: Metric) -> Iterable[Section]:
        from sweeper.vision.sections import image_sections

        return image_sections(snapshot, metric)

    def tags(self, sweep: Sweep) -> dict[str, str]:
        problem = problem_of(sweep)
        sets = {"zero_shot": problem.zero_shot_sets, "flawed_attacks": problem.suite.flawed_sets()}
        return {tag: ", ".join(names) for tag, names in sets.items() if names}

    def _own_arms(self, sweep: Sweep) -> Sweep:
        own = {name: space for name, space in sweep.contestants.items() if space.trainer is self}
        return sweep.model_copy(update={"contestants": own})


def _model_options(sweep: Sweep, contestant: str) -> type[Options]:
    from sweeper.vision.models import registry
    from sweeper.vision.models.registry import options_with_priors

    space = sweep.contestants[contestant]
    return options_with_priors(registry.resolve(space.target)[0], space.body())
