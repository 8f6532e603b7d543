"""How long a sweep will take on this machine, from a few timed steps."""

import timeit
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean, median

import torch

from sweeper.errors import InputError
from sweeper.record.compute import configs_to_come
from sweeper.runtime.process import allowed_cores
from sweeper.spec.configs import Configs
from sweeper.spec.space import Point
from sweeper.spec.sweep import Sweep
from sweeper.vision import data as datasets
from sweeper.vision.metrics import set_of
from sweeper.vision.models import registry
from sweeper.vision.models.costs import lacking_memory
from sweeper.vision.problem import problem_of
from sweeper.vision.spec import split_training
from sweeper.vision.spec.training_options import SCHEDULES, TrainingOptions
from sweeper.vision.training import process
from sweeper.vision.training.capture.replaying import CALLS_TO_SETTLE
from sweeper.vision.training.capture.stepping import Stepper
from sweeper.vision.training.learner import Learner
from sweeper.vision.training.precision import with_precision
from sweeper.vision.training.scoring import score

_CONFIGS, _TIMED_STEPS, _SCORED_IMAGES = 6, 3, 256


@dataclass(frozen=True)
class Estimate:
    trial_seconds: dict[str, float]
    total_seconds: float
    device: str
    slots: int


def estimate(
    sweep: Sweep, samples: Mapping[str, Sequence[Point]], data_folder: Path | None
) -> Estimate:
    """`samples` are buildable points of each arm."""
    resources, search = sweep.resources, sweep.search
    device = process.local_device(sweep)
    on_gpu = device.type == "cuda"
    # Trials that share a GPU slow each other down, so each GPU counts once.
    slots = max(1, torch.cuda.device_count() if on_gpu else int(allowed_cores() / resources.cpu))
    process.configure(max(1, int(resources.cpu)))
    data = datasets.load(datasets.DataOptions.parse(sweep.data), data_folder).to(device)
    seconds, configs = {}, {}
    for contestant, points in samples.items():
        spread = points[:: max(1, len(points) // _CONFIGS)][:_CONFIGS]
        times = []
        for point in spread:
            with process.switches_of(sweep, contestant, point):
                times.append(_trial_seconds(sweep, contestant, point, data, device))
        seconds[contestant], configs[contestant] = fmean(map(sum, times)), sweep.budget(contestant)
        if search.training_time:
            training = search.repeats * fmean(training for training, _ in times)
            fitting = 1 + configs_to_come(search.training_time, 1, training)
            configs[contestant] = min(configs[contestant], fitting)
    trials = {
        name: search.searches * (configs[name] * search.repeats + sweep.most_confirmations)
        for name in seconds
    }
    work = sum(trials[contestant] * seconds[contestant] for contestant in seconds)
    return Estimate(seconds, work / min(slots, sum(trials.values())), device.type, slots)


def _trial_seconds(
    sweep: Sweep, contestant: str, point: Point, data: datasets.Data, device: torch.device
) -> tuple[float, float]:
    """Of training, and of scoring."""
    model_options, training = split_training(sweep.contestants[contestant].values(point))
    # A rate this small keeps the scores finite, and changes no timing.
    rates = {part: rate and 1e-9 for part, rate in training.get("part_lr", {}).items()}
    options = TrainingOptions.parse(training | {"lr": 1e-9, "part_lr": rates})
    options = with_precision(options, sweep, device)
    if options.schedule not in SCHEDULES:  # It may refuse to go on past a short training's end.
        options = options.reset("schedule")
    if complaint := lacking_memory(Configs(sweep, contestant).costs(point)["cost/params"]):
        raise InputError(f"arms.{contestant}: can't be timed here, as {complaint}")
    model = registry.build(
        sweep.contestants[contestant].target, model_options, problem_of(sweep).task
    )
    steps = data.train.steps(options.batch_size)
    stepper = Stepper(Learner(model, options, steps, device), data.train, options, device)
    plans = cycle(data.train.plans(options.batch_size, 0, options.augment, model.needs_other_view))
    if options.epochs and device.type == "cuda":
        for plan in islice(plans, CALLS_TO_SETTLE):
            stepper.step(plan)
    step = _time(lambda: stepper.step(next(plans)).item(), _TIMED_STEPS) if options.epochs else 0

    def scoring(name: str) -> float:
        sample = data.scored[name].take(slice(_SCORED_IMAGES))
        taken = timeit.timeit(partial(score, model, {name: sample}, "val"), number=1)
        return taken * len(data.scored[name]) / len(sample)

    scoring("val/clean")  # to warm up
    # The levels of a set cost about the same, so one is timed for all.
    validated = [name for name in data.scored if name.startswith("val/")]
    seconds = {kind: scoring(name) for kind, name in {set_of(n): n for n in validated}.items()}
    total_steps = steps * options.epochs
    evaluations = options.epochs + (total_steps // options.eval_every if options.eval_every else 0)
    followed = problem_of(sweep).followed
    return step * total_steps, sum(
        seconds[set_of(name)] * (max(1, evaluations) if name in followed else 1)
        for name in validated
    )


def _time(work: Callable[[], object], repeats: int) -> float:
    """The median, after a first call that warms up."""
    work()
    return median(timeit.repeat(work, number=1, repeat=repeats))
