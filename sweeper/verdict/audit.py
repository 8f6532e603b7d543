"""The fairness audit: what, besides the thing compared, could explain a difference.

`RULES`, at the end, holds for every sweep. Each trainer adds its `audit_rules`.
"""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import combinations
from statistics import fmean
from typing import Any

from sweeper.record.code import describe_definitions, rewritten
from sweeper.record.compute import COMPILED, charged, hardware_of
from sweeper.record.selection import Candidate
from sweeper.record.snapshot import Snapshot
from sweeper.spec.contrasts import rival_pairs
from sweeper.spec.settings import said_once
from sweeper.spec.space import Choice, Range, Space, arm_of
from sweeper.spec.sweep import Sweep
from sweeper.text import wording
from sweeper.verdict.findings import (
    Finding,
    Found,
    Rule,
    among,
    by_arm,
    differing,
    most_severe_first,
    values_of,
)

EDGE = 0.05
"""The share of a continuous range, at each end, that counts as its edge."""
MANY_LOST = 0.25
"""The share of a contestant's trials that may not diverge or fail unremarked."""
MAX_SIZE_RATIO = 2
MAX_TIME_RATIO = 1.5
"""Under a budget in time. A search overruns that by a part of its last config."""
UNLESS_STUDIED = "Unless that is what you are studying, run the arms in one sweep."
GIVE_THE_SAME = "Give the arms the same values or, to study the option, use `vary`."

_FEWEST_FOR_AN_EDGE = 3
_ROLES = {
    "learning rate": re.compile(r"((base|init|initial|max|peak)_)?(lr|learning_?rate)(_init)?"),
    "epochs": re.compile(r"((n|num|max|total)_?)?(train_)?epochs"),
    "steps": re.compile(r"(n|num|max|total|train)_?(train_)?(steps|iters?|iterations)|steps"),
}
"""What an option is for, by the names that training programs commonly give it."""
_CURES = {
    "diverged": "Lower the learning rate, or the top of its range.",
    "failed": "Mend the cause, and run the sweep again with `--retry-failed`.",
}


def audit(subject: Sweep | Snapshot) -> list[Finding]:
    """The most severe first. A sweep alone gets the findings that need no results."""
    sweep, snapshot = (subject.sweep, subject) if isinstance(subject, Snapshot) else (subject, None)
    if sweep.settings:
        return _in_each_setting(snapshot.by_setting if snapshot else sweep.by_setting())
    rules = [*RULES, *(rule for trainer in sweep.trainers for rule in trainer.audit_rules())]
    found = [finding for rule in dict.fromkeys(rules) for finding in rule.findings(sweep, snapshot)]
    return most_severe_first(found)


def _in_each_setting(subjects: Mapping[str, Sweep | Snapshot]) -> list[Finding]:
    """So no rule ever sees the trials of two. What it finds in several is said once."""
    found = {name: audit(subject) for name, subject in subjects.items()}
    texts = said_once({name: [each.message for each in own] for name, own in found.items()})
    once = {f.message: replace(f, message=texts[f.message]) for own in found.values() for f in own}
    return most_severe_first(once.values())


def role_of(key: str) -> str | None:
    """`learning rate` for `lr`, `learning-rate` and `optim.lr` alike."""
    name = key.rpartition(".")[2].lower().replace("-", "_")
    return next((role for role, names in _ROLES.items() if names.fullmatch(name)), None)


def keys_for(space: Space, role: str) -> list[str]:
    return [key for key in (*space.searched, *space.fixed) if role_of(key) == role]


# The state of the sweep.


def unfinished(snapshot: Snapshot) -> Found:
    if (state := snapshot.header.state) != "finished":
        message = f"The sweep is not finished ({state}), so its winners may change."
        yield snapshot.sweep.contestants, message


def extended(snapshot: Snapshot) -> Found:
    if extensions := snapshot.header.extensions:
        times = {1: "once", 2: "twice"}.get(len(extensions), f"{len(extensions)} times")
        message = (
            f"The contest was extended {times} after it began ({'; '.join(extensions)}). "
            "No interval allows for that, so report it or, if test scores prompted it, run the "
            "final spec again under a new name and `search.seed`."
        )
        yield snapshot.sweep.contestants, message


def rehearsal_warnings(snapshot: Snapshot) -> Found:
    """Each was stored with its arm in front, as `cnn: ...` or `arms.cnn.lr ...`."""
    for origin, contestants in snapshot.by_origin():
        prefix = f"{origin.sweep.name}/" if snapshot.origins else ""
        for arm in dict.fromkeys(map(arm_of, contestants)):
            own = arm.removeprefix(prefix)
            for warning in origin.header.model_warnings:
                if warning.startswith((f"{own}: ", f"arms.{own}.", f"arms.{own}: ")):
                    yield snapshot.sweep.contestants_of(arm), prefix + warning


def data_warnings(snapshot: Snapshot) -> Found:
    for origin, contestants in snapshot.by_origin():
        prefix = f"{origin.sweep.name}: " if snapshot.origins else ""
        for warning in origin.header.data_warnings:
            yield contestants, prefix + warning


# Options and tuning.


def unequal_options(sweep: Sweep) -> Found:
    """Between rivals of one trainer, which knows whether an option means the same in both."""
    spaces = sweep.contestants
    pairs = [(a, b) for a, b in rival_pairs(sweep) if spaces[a].kind == spaces[b].kind]
    for key in dict.fromkeys(key for s in spaces.values() for key in (*s.searched, *s.fixed)):
        axes = {name: axis for name, space in spaces.items() if (axis := space.axis(key))}
        unequal = [
            (a, b)
            for a, b in pairs
            if a in axes and b in axes and values_of(axes[a]) != values_of(axes[b])
            if spaces[a].trainer.compares_option(key, spaces[a], spaces[b])
        ]
        if unequal:
            is_budget = role_of(key) in ("epochs", "steps")
            lead = f"Unequal budgets: {key} is" if is_budget else f"{key} differs:"
            offered = {name: wording.axis_values(axes[name]) for name in among(sweep, unequal)}
            yield offered, f"{lead} {by_arm(offered)}. {GIVE_THE_SAME}"


def fixed_learning_rate(sweep: Sweep) -> Found:
    untuned, ablated = {}, []
    for name, space in sweep.contestants.items():
        rates = keys_for(space, "learning rate")
        is_tuned = any(key in space.searched for key in rates)
        is_studied = any(key in sweep.varied.get(arm_of(name), {}) for key in rates)
        trains = all(space.fixed.get(key) != 0 for key in keys_for(space, "epochs"))
        if rates and trains and not (is_tuned or is_studied):
            untuned[name] = wording.option_value(space.fixed[rates[0]])
        elif is_tuned and len(space.searched) > 1 and sweep.search.sampler == "ablation":
            ablated.append(name)
    compares_configs = sweep.search.runs_in_full and any(
        sweep.contestants[name].searched for name in untuned
    )
    if untuned and (len(sweep.contestants) > 1 or compares_configs):
        key = keys_for(sweep.contestants[next(iter(untuned))], "learning rate")[0]
        example = f"{key.removeprefix('training.')}: {{min: 1e-3, max: 1e-1, log: true}}"
        study = " Write the options to compare as `{vary: [...]}`." if compares_configs else ""
        message = (
            f"The learning rate is fixed ({by_arm(untuned)}), so a gap may only show which side "
            f"that rate suits. Search it, as in `{example}`.{study}"
        )
        yield untuned, message
    elif ablated:
        message = (
            "The ablation sampler tries each change at the base's learning rate, so a gap may only "
            "show which side that rate suits. Write the options to compare as `{vary: [...]}`, "
            "with `search.design: one_at_a_time`."
        )
        yield ablated, message


def unequal_first_configs(sweep: Sweep) -> Found:
    if unequal := differing(sweep, lambda space: "some" if space.first_points else "none"):
        message = (
            f"Only some arms begin with configs that you chose: {by_arm(unequal)}. Those hold "
            "tuning that their rivals lack, so give each arm an entry in `search.start_from`."
        )
        yield unequal, message


def unequal_budgets_planned(sweep: Sweep) -> Found:
    planned = {name: sweep.budget(name) for name in sweep.contestants}
    # Only the run can tell whether a space has enough configs to fill the time.
    if not sweep.search.training_time or 1 in planned.values():
        yield from _unequal_budgets(planned, "will try up to")


def unequal_budgets_spent(snapshot: Snapshot) -> Found:
    ended = (each for each in snapshot.candidates if any(trial.is_over for trial in each.search))
    by_search: dict[tuple[str, int], list[Candidate]] = defaultdict(list)
    for config in ended:
        by_search[config.first.contestant, config.first.search].append(config)
    tried = dict.fromkeys(snapshot.sweep.contestants, 0)
    seconds = dict.fromkeys(tried, 0.0)
    for (name, _), configs in by_search.items():
        if name in tried:
            tried[name] = max(tried[name], len(configs))
            seconds[name] = max(seconds[name], charged(configs))
    allowed = {name: snapshot.rules(name).search.training_time or math.inf for name in tried}
    is_timed = max(allowed.values()) < math.inf
    has_spent = any(seconds[name] >= allowed[name] for name in tried)
    if not is_timed or (len(set(tried.values())) == 1 and not has_spent):
        yield from _unequal_budgets(tried, "tried")
    elif max(seconds.values()) > MAX_TIME_RATIO * min(seconds.values()):
        times = {
            name: f"{wording.duration(seconds[name])} ({wording.counted(count, 'config')})"
            for name, count in tried.items()
        }
        message = (
            f"Unequal budgets: the search trained for {by_arm(times)}. The arm that is tuned "
            "longer has an advantage, so make `search.training_time` several times as long as a "
            "trial, let each space and `search.trials` allow enough configs, and run them all."
        )
        yield times, message


def _unequal_budgets(configs: Mapping[str, int], verb: str) -> Found:
    if len(set(configs.values())) > 1:
        counts = {name: wording.counted(count, "config") for name, count in configs.items()}
        message = (
            f"Unequal budgets: the search {verb} {by_arm(counts)}. The arm that is tuned more has "
            "an advantage, so give each at least `search.trials` configs to try, and run them all."
        )
        yield counts, message


def winners_on_edges(snapshot: Snapshot) -> Found:
    """The verdict is on the winners of all searches, so it takes half of them to show an edge."""
    found: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for name, evidence in snapshot.evidence.items():
        trials, searches = [each.first for each in snapshot.configs_of(name)], len(evidence.winners)
        space = snapshot.sweep.contestants[name]
        for key, axis in space.searched.items():
            by_end = defaultdict(list)
            for winner in (each.first for each in evidence.winners):
                if space.trainer.is_least(space, key, winner.point[key]):
                    continue
                tried = [trial.point[key] for trial in trials if trial.search == winner.search]
                if at := _edge(axis, winner.point[key], tried):
                    by_end[at[0]].append((wording.option_value(winner.point[key]), at[1]))
            for end, on_it in by_end.items():
                if 2 * len(on_it) >= searches:
                    values, spans = map(dict.fromkeys, zip(*on_it, strict=True))
                    span = "the values that each tried" if len(spans) > 1 else next(iter(spans))
                    share = f" in {len(on_it)} of {searches} searches" * (searches > 1)
                    shown = wording.listed(values, "or") + share
                    found[key, shown, f"{end} edge of {span}"].append(name)
    for (key, value, edge), names in found.items():
        winners = (
            f"winners of {wording.listed(names)} have" if names[1:] else f"winner of {names[0]} has"
        )
        is_timed = any(snapshot.evidence[name].training_time for name in names)
        message = (
            f"The {winners} {key}={value}, at the {edge}. If the option goes further, a better "
            "value may lie beyond: widen its range, raise "
            f"`search.{'training_time' if is_timed else 'trials'}` and run the sweep again."
        )
        yield names, message


def _edge(axis: Choice | Range, value: Any, tried: list[Any]) -> tuple[str, str] | None:
    """Which end it lies at, and of what."""
    if end := _end_of_axis(axis, value):
        return end, f"its range ({wording.axis_values(axis)})"
    # A few draws from a range seldom reach its ends, and the best may still be the outermost.
    if axis.count == math.inf and (end := _end_of(tried, value)):
        ends = " to ".join(wording.option_value(pick(tried)) for pick in (min, max))
        return end, f"the values tried ({ends})"
    return None


def _end_of_axis(axis: Choice | Range, value: Any) -> str | None:
    if isinstance(axis, Choice):
        return _end_of(axis.values, value)
    if axis.count < math.inf:
        last = int(axis.count) - 1
        return _end_of([axis.at(position) for position in (0, last // 2, last)], value)
    scale = math.log if axis.log else float
    place = (scale(value) - scale(axis.min)) / (scale(axis.max) - scale(axis.min))
    return "lower" if place <= EDGE else "upper" if place >= 1 - EDGE else None


def _end_of(values: list[Any], value: Any) -> str | None:
    numbers = {each for each in values if type(each) in (int, float)}
    if len(numbers) < _FEWEST_FOR_AN_EDGE or type(value) not in (int, float):
        return None
    return {min(numbers): "lower", max(numbers): "upper"}.get(value)


# The winners and their seeds.


def ignored_seeds(snapshot: Snapshot) -> Found:
    if names := [name for name, each in snapshot.evidence.items() if each.ignores_seed]:
        message = (
            f"In {wording.listed(names)}, every seed gave the same scores, so the program seems to "
            "ignore its seed, and no verdict rests on it. Pass the seed on, as `{seed}` in a "
            "command or `trial.seed` in a function, and remove any seed that the program fixes. If "
            "nothing in it is random, let the seed choose the split of the data."
        )
        yield names, message


def lost_trials(snapshot: Snapshot) -> Found:
    for name in snapshot.sweep.contestants:
        searched = (trial for config in snapshot.configs_of(name) for trial in config.search)
        states = [trial.state for trial in searched if trial.is_over]
        lost = [state for state in states if state in _CURES]
        if lost and len(lost) >= MANY_LOST * len(states):
            kinds = sorted(set(lost))
            message = (
                f"{len(lost)} of {len(states)} search trials of {name} {' or '.join(kinds)}, so it "
                f"was tuned less than its budget says. {' '.join(_CURES[k] for k in kinds)}"
            )
            yield [name], message


def lost_seeds(snapshot: Snapshot, state: str) -> Found:
    if state == "failed":
        counted = "Its figures are of the others only, which may flatter it."
    elif snapshot.verdict_metric.worst is None:
        counted = "Its figures are of the others only and flatter it, so no verdict favours it."
    else:
        counted = "In its scores, each counts as a model that gets nothing right."
    for name, evidence in snapshot.evidence.items():
        if lost := evidence.count(state):
            seeds = f"{lost} of {len(evidence.seeds)} seeds of the winner of {name}"
            yield [name], f"{seeds} {state}. {counted} {_CURES[state]}"


def unequal_sizes(snapshot: Snapshot) -> Found:
    """Between arms only: within one, a change of size is part of what the varied option does."""
    for metric, what in (("cost/params", ""), ("cost/inference_params", " at inference")):
        costs = {
            name: [winner.first.metrics.get(metric, 0) for winner in each.winners]
            for name, each in snapshot.evidence.items()
        }
        sizes = {name: fmean(own) for name, own in costs.items() if own and all(own)}
        ratios = {
            (large, small): sizes[large] / sizes[small]
            for pair in rival_pairs(snapshot.sweep)
            for large, small in (pair, pair[::-1])
            if large in sizes and small in sizes
        }
        if (ratio := max(ratios.values(), default=1)) > MAX_SIZE_RATIO:
            large, small = max(ratios, key=ratios.__getitem__)
            what += ", on average over the searches" * (len(costs[large]) > 1)
            message = (
                f"The winners differ {ratio:.1f}× in size{what}: {wording.size(sizes[large])} "
                f"parameters in {large}, {wording.size(sizes[small])} in {small}. "
                "To give all arms the same size limit, set `search.max_params`."
            )
            yield (large, small), message
            return


def unequal_speeds(snapshot: Snapshot) -> Found:
    """Under a budget in time, a faster machine buys more configs."""
    used: dict[str, set[str]] = defaultdict(set)
    searching = (trial for trial in snapshot.trials if trial.stage == "search")
    timed = [trial for trial in searching if snapshot.rules(trial.contestant).search.training_time]
    some_compiled = any(trial.environment.get(COMPILED) == "on" for trial in timed)
    for trial in filter(hardware_of, timed):
        lacks = some_compiled and trial.environment.get(COMPILED, "on") != "on"
        used[trial.contestant].add(hardware_of(trial) + " without compiled kernels" * lacks)
    if len(set().union(*used.values())) > 1:
        kinds = {name: wording.listed(sorted(own)) for name, own in used.items() if own}
        message = (
            f"The budget is in time, and the searches ran on different hardware: {by_arm(kinds)}. "
            "A faster machine buys more configs, so run the sweep on one kind of node."
        )
        yield kinds, message


def unequal_devices(snapshot: Snapshot) -> Found:
    used = {
        name: {trial.environment.get("device", "") for trial in evidence.complete()} - {""}
        for name, evidence in snapshot.evidence.items()
    }
    # Not every trainer knows which card it had, and `cuda` may well be `cuda (H100)`.
    unnamed = {device for own in used.values() for device in own if "(" not in device}
    devices = {
        name: wording.listed(sorted({_kind_if_unnamed(device, unnamed) for device in own}))
        for name, own in used.items()
        if own
    }
    if len(set(devices.values())) > 1:
        message = (
            f"The contestants ran on different devices: {by_arm(devices)}. Devices round "
            "differently, and their times can't be compared. Run the sweep on one kind of node."
        )
        yield devices, message


def _kind_if_unnamed(device: str, unnamed: set[str]) -> str:
    kind = device.partition(" (")[0]
    return kind if kind in unnamed else device


# The user's code, and sweeps that are compared with each other.


def upgraded_packages(snapshot: Snapshot) -> Found:
    code = {k: v for origin, _ in snapshot.by_origin() for k, v in origin.header.code.items()}
    versions = defaultdict(set)
    for name in {trial.code for trial in snapshot.trials} & code.keys():
        for package, version in code[name].packages.items():
            versions[package].add(version)
    for package, found in sorted(versions.items()):
        if len(found) > 1:
            message = (
                f"Your code imports {package}, and trials ran with its versions "
                f"{wording.listed(sorted(found))}. If they train differently, start a new sweep."
            )
            yield snapshot.sweep.contestants, message


def edits_between_sweeps(snapshot: Snapshot) -> Found:
    """Within one sweep there are none, since an edit replaces every trial that it touches."""
    ran = []
    for origin, contestants in snapshot.by_origin():
        definitions: dict[str, str] = {}
        for name in contestants:
            for reference in snapshot.sweep.contestants[name].user_code:
                definitions |= origin.sweep.definitions.get(reference, {})
        ran.append((origin.sweep.name, contestants, definitions))
    for (one, its, before), (other, others, after) in combinations(ran, 2):
        if edited := rewritten(before, after):
            message = (
                f"{describe_definitions(edited)} was edited between {one} and {other}, so a "
                "difference between their arms may come from that edit. Unless that is what you "
                "are studying, run one of them again with `--retrain-changed`."
            )
            yield [*its, *others], message


def unequal_rules(snapshot: Snapshot) -> Found:
    sweeps = [origin.sweep for origin, _ in snapshot.by_origin()]
    yield from unequal_setting(snapshot, "objective", {s.name: s.objective for s in sweeps})
    # Not `searches`: each has the same budget, so more of them only narrow an interval.
    for key in ("sampler", "pruner", "repeats", "max_params", "training_time"):
        values = {sweep.name: getattr(sweep.search, key) for sweep in sweeps}
        yield from unequal_setting(snapshot, f"search.{key}", values)


def unequal_setting(snapshot: Snapshot, key: str, by_sweep: Mapping[str, Any]) -> Found:
    values = {name: wording.option_value(value) for name, value in by_sweep.items()}
    if len(set(values.values())) > 1:
        message = f"{key} differs between the sweeps: {by_arm(values)}. {UNLESS_STUDIED}"
        yield snapshot.sweep.contestants, message


RULES = (
    Rule("unfinished", "high", of_results=unfinished),
    Rule("ignored-seed", "high", of_results=ignored_seeds),
    Rule("extended", "medium", of_results=extended),
    Rule("unequal-options", "medium", of_spec=unequal_options),
    Rule("fixed-learning-rate", "medium", of_spec=fixed_learning_rate),
    Rule("unequal-first-configs", "medium", of_spec=unequal_first_configs),
    Rule("unequal-rules", "medium", of_results=unequal_rules),
    Rule("edited-code", "medium", of_results=edits_between_sweeps),
    Rule("upgraded-package", "medium", of_results=upgraded_packages),
    Rule("rehearsal", "medium", of_results=rehearsal_warnings),
    Rule("unequal-budgets", "medium", unequal_budgets_planned, unequal_budgets_spent),
    Rule("data", "medium", of_results=data_warnings),
    Rule("unequal-sizes", "medium", of_results=unequal_sizes),
    Rule("unequal-devices", "medium", of_results=unequal_devices),
    Rule("unequal-speeds", "medium", of_results=unequal_speeds),
    Rule("winner-on-edge", "medium", of_results=winners_on_edges),
    Rule("lost-trials", "medium", of_results=lost_trials),
    Rule("diverged-seeds", "medium", of_results=partial(lost_seeds, state="diverged")),
    Rule("failed-seeds", "medium", of_results=partial(lost_seeds, state="failed")),
)
