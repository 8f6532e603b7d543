"""How the study went: what was changed on the way, what was lost, and what it all ran on."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator

from sweeper.record.compute import Compute, compute_of, hardware_of
from sweeper.record.locations import redact
from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import Trial
from sweeper.spec.search import SAMPLERS
from sweeper.spec.sweep import Sweep
from sweeper.text import prose, wording
from sweeper.text.prose import code
from sweeper.verdict.judge import Judge

_UNFINISHED = {
    "running": "The study is still running",
    "interrupted": "The study was interrupted before its end",
    "failed": "An error stopped the study before its end",
    "out of time": "A limit on wall-clock time ended the search early",
}
_MOST_VARIANTS = 3
"""An arm with more gets the range of their times."""
_PRODUCTS = {"sweeper": "Sweeper", "python": "Python", "optuna": "Optuna", "torch": "PyTorch"}


def changes(snapshot: Snapshot) -> Iterator[str]:
    header = snapshot.header
    if header.state in _UNFINISHED:
        yield f"{_UNFINISHED[header.state]}, and all counts are of the trials that had run by then."
    if extensions := header.extensions:
        times = {1: "once", 2: "twice"}.get(len(extensions)) or prose.counted(
            len(extensions), "time"
        )
        yield (
            f"The study was extended {times} after it had begun "
            f"({'; '.join(code(redact(each)) for each in extensions)}), and no interval is "
            "adjusted for that."
        )


def outcomes(judge: Judge) -> Iterator[str]:
    snapshot, trials = judge.snapshot, judge.snapshot.trials
    states = Counter(trial.state if trial.is_over else "unfinished" for trial in trials)
    total = prose.counted(len(trials), "trial")
    if states.keys() == {"complete"}:
        whole = {1: "The only trial", 2: "Both trials"}.get(len(trials), f"All {total}")
        yield f"{whole} ran to completion."
    else:
        endings = {
            "complete": "ran to completion",
            "pruned": f"{_was(states['pruned'])} pruned",
            "diverged": "diverged" + _whose(snapshot, "diverged"),
            "failed": "failed" + _whose(snapshot, "failed"),
            "unfinished": f"{_was(states['unfinished'])} unfinished",
        }
        parts = (f"{states[state]:,} {text}" for state, text in endings.items() if states[state])
        yield f"Of {wording.counted(len(trials), 'trial')}, {wording.listed(parts)}."
    if slow := sum("search.trial_timeout" in t.reason for t in trials if t.state == "failed"):
        yield f"Of the failures, {prose.number(slow)} exceeded a time limit on single trials."
    standing = {t.key for each in snapshot.candidates for t in (*each.search, *each.confirmations)}
    if again := sum(trial.key not in standing for trial in trials):
        yield f"We ran {prose.counted(again, 'failed trial')} again with the same seed."
    settings, contestants = snapshot.by_setting.values(), snapshot.sweep.contestants
    winners = [each for s in settings for name in contestants for each in s.all_winners(name)]
    confirmed = sum(len(each.confirmations) for each in snapshot.candidates)
    if unused := confirmed - sum(len(each.confirmations) for each in winners):
        yield (
            f"The trials include {prose.counted(unused, 'fresh seed')} of configurations that were "
            "selected at an earlier stage, which play no part in the scores."
        )
    if replaced := sum(len(within.replaced) for within in settings):
        yield (
            f"A further {prose.counted(replaced, 'trial')} {_was(replaced)} discarded after a "
            "change to the code or its set-up."
        )


def _was(count: int) -> str:
    return "was" if count == 1 else "were"


def _whose(snapshot: Snapshot, state: str) -> str:
    counts = Counter(trial.contestant for trial in snapshot.trials if trial.state == state)
    if len(snapshot.sweep.contestants) == 1:
        return ""
    return f" ({', '.join(f'{count:,} of {code(name)}' for name, count in counts.items())})"


def compute(snapshot: Snapshot) -> Iterator[str]:
    sweep, spent = snapshot.sweep, compute_of(snapshot)
    if not (total := sum(each.total_seconds for each in spent.values())):
        return
    shares = []
    for arm in sweep.arm_names:
        own = {name: spent[name] for name in sweep.contestants_of(arm) if spent[name].total_seconds}
        if len(own) > _MOST_VARIANTS:
            variants = f"each of {prose.counted(len(own), 'variant')} of {code(arm)}"
            groups = {variants: list(own.values())}
        else:
            groups = {code(name): [each] for name, each in own.items()}
        for who, group in groups.items():
            time = _span(each.total_seconds for each in group)
            shares.append(f"{time} for {who}{_stages(sweep, arm, group)}")
    split = f": {wording.listed(shares)}"
    if len(sweep.contestants) == 1:
        split = _stages(sweep, sweep.arm_names[0], spent.values())
    untimed = sum(each.untimed for each in spent.values())
    took = "at least " * bool(untimed) + _span([total])
    yield f"Summed over all trials, training took {took}{split}."
    if untimed:
        yield f"The time of {prose.counted(untimed, 'trial')} was not recorded."
    if scoring := sum(each.scoring_seconds for each in spent.values()):
        yield f"Evaluation, where timed apart, took another {_span([scoring])}."


def _stages(sweep: Sweep, arm: str, spent: Collection[Compute]) -> str:
    is_tuned = any(sweep.contestants[name].searched for name in sweep.contestants_of(arm))
    stages = {
        "searching" if is_tuned else "in first runs": [each.search_seconds for each in spent],
        "on fresh seeds": [each.confirm_seconds for each in spent],
        "in discarded trials": [each.replaced_seconds for each in spent],
    }
    parts = [f"{_span(times)} {stage}" for stage, times in stages.items() if any(times)]
    return f" ({', '.join(parts)})" * (len(parts) > 1)


def _span(seconds: Iterable[float]) -> str:
    times = sorted(seconds)
    return " to ".join(dict.fromkeys(map(wording.total_duration, (times[0], times[-1]))))


def hardware(snapshot: Snapshot) -> Iterator[str]:
    trials = snapshot.trials
    kinds = Counter(_hardware(trial) for trial in trials if "device" in trial.environment)
    is_known = all("device" in t.environment for t in trials if t.state in ("complete", "pruned"))
    if len(kinds) == 1 and is_known:
        yield f"Trials ran on {next(iter(kinds))}."
    elif kinds:
        parts = (f"{wording.counted(n, 'trial')} on {kind}" for kind, n in kinds.most_common())
        yield f"We ran {wording.listed(parts)}."


def _hardware(trial: Trial) -> str:
    is_gpu, threads = trial.environment["device"] != "cpu", trial.environment.get("threads")
    details = [hardware_of(trial)]
    if threads and not is_gpu:
        details.append(f"{prose.counted(int(threads), 'thread')} per trial")
    told = ", ".join(filter(None, details))
    return ("a GPU" if is_gpu else "a CPU") + f" ({told})" * bool(told)


def software(snapshot: Snapshot) -> Iterator[str]:
    sweep, versions = snapshot.sweep, defaultdict(set)
    for trial in snapshot.trials:
        for key, version in trial.environment.items():
            if key.startswith("version."):
                versions[key.removeprefix("version.")].add(version)
    is_tuned = any(space.searched for space in sweep.contestants.values())
    if not (is_tuned and SAMPLERS[sweep.search.sampler].drawing):
        versions.pop("optuna", None)
    ran = {trial.code for trial in snapshot.trials}
    codes = [each for name, each in snapshot.header.code.items() if name in ran]
    on_workers = set(versions)
    for package, version in (item for each in codes for item in each.packages.items()):
        if package not in on_workers:
            versions[package].add(version)
    order = [*_PRODUCTS, *sorted(versions)]
    used = [
        f"{_PRODUCTS.get(name, name)} {first}"
        + (f" (in some trials {wording.listed(others, 'or')})" if others else "")
        for name in sorted(versions, key=order.index)
        for first, *others in [sorted(versions[name])]
    ]
    if used:
        yield f"We used {wording.listed(used)}."
    if commits := dict.fromkeys(each.commit for each in codes if each.commit):
        shown = (re.sub(r"(\w{12})\w*", r"\1", each.removesuffix("-dirty")) for each in commits)
        hashes = list(dict.fromkeys(shown))
        changed = ", with uncommitted changes" * any(each.endswith("-dirty") for each in commits)
        yield f"Our code was at git commit{'s' * (len(hashes) > 1)} {prose.codes(hashes)}{changed}."
