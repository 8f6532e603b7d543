"""Which seeds gave the scores, and how their intervals were made."""

from collections.abc import Iterator

from sweeper.record.evidence import SearchResult, left_out
from sweeper.record.precision import measure_average
from sweeper.stats.spread import NO_SPREAD
from sweeper.text import prose, wording
from sweeper.text.prose import code
from sweeper.verdict.judge import Judge
from sweeper.verdict.methods.design import for_each, named
from sweeper.verdict.methods.search import has_selected


def scores(judge: Judge) -> Iterator[str]:
    sweep, metric = judge.sweep, judge.metric
    scored = {name: each for name, each in judge.evidence.items() if judge.scores[name]}
    if lacking := [name for name in judge.evidence if name not in scored]:
        of = f" for {named(sweep, lacking)}" * bool(scored)
        yield f"No final score on {code(metric)} was obtained{of}."
    if given := [name for name, each in scored.items() if each.is_checkpoint]:
        yield f"For {named(sweep, given)} we trained nothing, and scored one existing checkpoint."
    if not (trained := {name: each for name, each in scored.items() if not each.is_checkpoint}):
        return
    counts = {name: [*filter(None, map(_seeds, e.searches))] for name, e in trained.items()}
    is_tuned = has_selected(judge)
    is_fresh = all(trial.stage == "confirm" for each in trained.values() for trial in each.seeds)
    seeds = for_each(sweep, counts, "fresh seed" if is_fresh and is_tuned else "seed")
    over = ["seeds"] * (max(map(max, counts.values())) > 1)
    over += ["searches"] * any(judge.measured[name].searches > 1 for name in trained)
    over += ["settings"] * bool(sweep.settings)
    report = f"the mean {code(metric)} over {wording.listed(over)}" if over else code(metric)
    winners = "each" if sum(len(each.searches) for each in trained.values()) > 1 else "the"
    if is_fresh and is_tuned:
        yield f"We retrained {winners} selected configuration on {seeds}, and report {report}."
    elif is_tuned:
        yield (
            f"We report {report}, from the same trials that selected {winners} configuration "
            f"({seeds}), so the scores may be optimistic."
        )
    else:
        first = ", after a first run that is not counted" * is_fresh
        yield f"We trained {named(sweep, trained)} on {seeds}{first}, and report {report}."
    if is_tuned and metric == sweep.objective:
        yield "That metric also chose the configurations, so it is not a held-out test score."
    yield from _margin(judge)
    own = [trial for each in trained.values() for trial in each.seeds]
    if metric.worst is not None and (lost := sum(trial.state == "diverged" for trial in own)):
        worst = wording.level(metric.worst, metric)
        yield f"Of these seeds, {prose.number(lost)} diverged and counted as {worst}."
    elif lost := left_out(own, metric):
        yield f"Of these seeds, {prose.number(lost)} gave no finite score and had to be left out."
    if alike := [name for name, each in trained.items() if each.ignores_seed]:
        yield f"For {named(sweep, alike)} all seeds gave the same scores, so we give no interval."


def _seeds(search: SearchResult) -> int:
    return sum(trial.state in ("complete", "diverged") for trial in search.seeds)


def _margin(judge: Judge) -> Iterator[str]:
    search, measured = judge.sweep.search, judge.snapshot.margin_metric
    if not (search.margin and judge.asked):
        return
    added = {
        "seeds": any(
            t.stage == "confirm" and t.repeat >= search.confirm for t in judge.snapshot.trials
        ),
        "searches": any(trial.search >= search.searches for trial in judge.snapshot.trials),
    }
    margin = f"{100 * search.margin:g} points" if measured.is_share else f"{search.margin:g}"
    yield (
        f"We set an equivalence margin of {margin} on {code(measured)}, and call two scores equal "
        "if the interval of their difference lies within it."
    )
    if more := [what for what, was_added in added.items() if was_added]:
        yield (
            f"The study began with {prose.counted(search.confirm, 'fresh seed')} per selected "
            f"configuration and {prose.counted(search.searches, 'search', 'searches')}; further "
            f"{wording.listed(more)} were added by Stein's two-stage procedure, which uses the "
            "spread of the first scores and not their differences."
        )


def intervals(judge: Judge) -> Iterator[str]:
    known = [name for name, level in judge.levels.items() if level.is_known]
    if not known:
        yield from ["These trials do not allow a confidence interval."] * bool(judge.measured)
        return
    lucky = [judge.measured[name] for name in known if judge.measured[name].luck != NO_SPREAD]
    covered = "the variance between seeds" + " and that of the search's outcome" * bool(lucky)
    yield (
        "Confidence intervals are 95% Student's t intervals with Satterthwaite's degrees of "
        f"freedom, and cover {covered}."
    )
    if lucky:
        resampled = "by resampling the configurations that were tried"
        between = "from the spread between the independent searches"
        ways = [between, resampled][all(each.searches == 1 for each in lucky) :]
        yield f"The latter was estimated {wording.listed(ways)}."
    evidence = {setting: own.evidence for setting, own in judge.by_setting.items()}
    if judge.measured != measure_average(
        evidence or {"": judge.evidence}, judge.sweep, judge.metric
    ):
        noun = "variants" if judge.sweep.varied else "methods"
        yield f"Variance estimates were moderated across the {noun} (Smyth, 2004)."
    if judge.has_folds:
        yield (
            "The intervals also cover the variance between folds, corrected for their overlapping "
            "training sets (Nadeau and Bengio, 2003)."
        )
    if judge.comparisons > 1 and any(judge.interval(each).is_known for each in judge.asked):
        picks = ", which count every configuration that could have been selected"
        yield (
            f"Intervals of differences were adjusted by Holm's method for "
            f"{prose.counted(judge.comparisons, 'comparison')}"
            f"{picks * (judge.comparisons > len(judge.asked))}."
        )
