"""What `check` prints."""

import math
from itertools import islice
from pathlib import Path

from sweeper.cli.common import print_table, say
from sweeper.errors import InputError, UnbuildableError
from sweeper.spec.configs import Configs
from sweeper.spec.notes import search_notes
from sweeper.spec.search import MOST_TIMED_TRIALS
from sweeper.spec.settings import describe_settings, said_once
from sweeper.spec.space import Point, Varied, arm_of
from sweeper.spec.sweep import Sweep
from sweeper.stats.measurement import Effort
from sweeper.text import wording
from sweeper.trainer import Rehearsal, Trainer
from sweeper.verdict.audit import audit

_SAMPLED, _FEWEST_SAMPLED = 200, 10


def print_preview(sweep: Sweep, rehearsal: Rehearsal, data_folder: Path | None = None) -> None:
    search = sweep.search
    data = [_describe_data(sweep, trainer, data_folder) for trainer in sweep.trainers]
    heading, *about_data = [note for each in data for note in each.notes] or [f"{sweep.name}:"]
    say(heading)
    say(
        f"Objective {', '.join(sweep.objectives)}; sampler {search.sampler}; pruner "
        f"{search.pruner}; searches {search.searches}; repeats {search.repeats}; "
        f"confirmations {search.confirm}."
    )
    if sweep.settings:
        say(f"Every contestant is tuned in each of {describe_settings(sweep.settings)}.")
    for note in search_notes(sweep):
        say(note)
    if search.margin:
        margin = wording.gap(search.margin, sweep.score)
        most = Effort(max(search.searches, search.max_searches), search.max_confirm)
        say(f"To decide gaps of {margin}, each contestant may get up to {most}.")
    for note in about_data:
        say(note)
    for name in sweep.arm_names:
        _print_arm(sweep, name)
    if rehearsal.notes:
        say("\n".join(["", *rehearsal.notes]))
    warnings = [
        *(w for each in (*data, rehearsal) for w in each.warnings),
        *(finding.message for finding in audit(sweep)),
    ]
    say("\nFairness:" if warnings else "\nFairness: nothing to warn of.")
    for warning in warnings:
        say(f"  warning: {warning}")


def _describe_data(sweep: Sweep, trainer: Trainer, folder: Path | None) -> Rehearsal:
    found = {name: trainer.describe(within, folder) for name, within in sweep.by_setting().items()}
    # A table keeps its own lines.
    notes = said_once({name: each.notes for name, each in found.items()})
    warnings = said_once({name: each.warnings for name, each in found.items()})
    shown = [
        note if said == note else f"\n{said.removesuffix(note).strip()}\n{note.lstrip(chr(10))}"
        for note, said in notes.items()
    ]
    return Rehearsal(shown, list(warnings.values()))


def _print_arm(sweep: Sweep, name: str) -> None:
    space, contestants = sweep.arm(name), sweep.contestants_of(name)
    most = max(map(sweep.budget, contestants))
    budget = f"up to {wording.counted(most, 'config')}"
    if (allowed := sweep.search.training_time) and most > 1:
        cap = f" or {most:,} configs, whichever ends first" * (most != MOST_TIMED_TRIALS)
        budget = f"{wording.exact_duration(allowed)} of training{cap}"
    if len(contestants) > 1:
        budget = f"{len(contestants)} contestants, each with {budget}"
    rows = [
        (key, wording.axis_values(axis) + (" (varied)" if isinstance(axis, Varied) else ""))
        for key, axis in space.searched.items()
    ]
    say(f"\n{name} ({space.target}): {budget}")
    if rows:
        print_table(["option", "values"], rows)
    say(_describe_sizes(sweep, contestants))


def print_duration(sweep: Sweep, data_folder: Path | None) -> None:
    if any(space.kind != "model" for space in sweep.contestants.values()):
        raise InputError("--time: only arms with a `model` can be timed without running them.")
    from sweeper.vision.training.estimate import estimate

    say()
    total = 0.0
    for setting, within in sweep.by_setting().items():
        samples = {name: _buildable(within, name)[0].values() for name in sweep.contestants}
        found = estimate(within, {n: [p for p, _ in s] for n, s in samples.items()}, data_folder)
        total += found.total_seconds
        for name, seconds in found.trial_seconds.items():
            say(f"{wording.in_setting(name, setting)}: about {wording.duration(seconds)} a trial.")
    say(
        f"Estimated duration: {wording.duration(total)} on this machine "
        f"({found.device}, {found.slots} at a time), before pruning and early stops."
    )


def _buildable(
    sweep: Sweep, contestant: str
) -> tuple[dict[str, tuple[Point, dict[str, float]]], list[str], int]:
    """From a sample of the space: its distinct configs, why others fail, and its size."""
    configs, found, reasons = Configs(sweep, contestant), {}, []
    share = max(_FEWEST_SAMPLED, _SAMPLED // len(sweep.contestants_of(arm_of(contestant))))
    points = list(islice(configs.points(), share))
    for point in points:
        try:
            found[configs.identify(point)] = point, configs.costs(point)
        except UnbuildableError as error:
            reasons.append(str(error))
    return found, reasons, len(points)


def _describe_sizes(sweep: Sweep, contestants: list[str]) -> str:
    samples = [_buildable(sweep, name) for name in contestants]
    found = [config for sample in samples for config in sample[0].values()]
    reasons = [reason for sample in samples for reason in sample[1]]
    tried = sum(sample[2] for sample in samples)
    size = sum(sweep.contestants[name].size for name in contestants)
    space = "is continuous" if size == math.inf else f"has {wording.counted(int(size), 'point')}"
    lines = [f"The space {space}. Distinct, buildable configs: {len(found)} of {tried} checked."]
    for label, metric in (("Parameters", "cost/params"), ("FLOPs an image", "cost/flops")):
        if values := sorted(costs[metric] for _, costs in found if metric in costs):
            ends = dict.fromkeys(f"{value:,}" for value in (values[0], values[-1]))
            lines.append(f"{label}: {' to '.join(ends)}.")
    if found and sweep.contestants[contestants[0]].kind == "model":
        from sweeper.vision.models.costs import lacking_memory

        if complaint := lacking_memory(max(costs["cost/params"] for _, costs in found)):
            advice = "Set search.max_params, unless the workers have more."
            lines.append(f"Warning: {complaint} {advice}")
    if reasons:
        lines.append(f"{len(reasons)} can't be built and cost no budget. One reason: {reasons[0]}")
    return "\n".join(lines)
