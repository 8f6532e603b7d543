"""A table's declaration, and the cells that it stands for. For example:

    kind: winners
    sweep: kernel-size-small
    heading: Head
    rows: {capsules: capsules kernel_size=9, CNN: cnn kernel_size=9}
    columns: {Learning rate: training.lr, affNIST: test/affnist, Change: change test/affnist}
    extra: {capsules: {Published: 79.12}}

`rows` gives each label its subject. Without it, a table has all the rows of its kind:

    winners      Contestants, each written `[SWEEP/]ARM [OPTION=VALUE ...]`. A varied option that
                 is left out is at its base. A row may also be `CONTESTANT minus CONTESTANT`.
    differences  The same, but by default the rows are the pairs that `sweeper compare` judges.
    effects      Varied values, written `ARM OPTION=VALUE`, against their option's base.
    changes      The configs of a grid or an ablation, written `base` or `OPTION=VALUE`.
    options      Searched values, written `ARM OPTION=VALUE`, against their option's first.

`columns` gives each heading what it shows. Every kind takes a metric, such as `test/affnist`, which
is shown as mean ± sd, or as a difference with its interval. `changes` also takes `change METRIC`,
and a contestant takes all that `contest.py` lists.

`sweep` may be a list. `where: {OPTION: VALUE}` narrows the sweeps as `sweeper compare --where`
does. `by: OPTION` makes a grid, by repeating each column at every value of that varied option; the
value goes where the heading has `{}`. `chosen_by: [OBJECTIVE, ...]` likewise repeats the rows for
the winners by each, whose name goes into the label.

`extra` holds typed cells, such as published figures, by row and heading. A new label adds a row and
a new heading a column, and a cell that is already full gets the text in brackets. A table without a
`sweep` has only these. In them, `[[NAME; LABEL; HEADING]]` quotes a cell of the table that has that
`name`.
"""

from collections.abc import Callable
from typing import Literal

from pydantic import Field

from scripts.findings.contest import MINUS, Contest, difference_text
from scripts.findings.options import worth_of_values
from sweeper.errors import InputError, suggest
from sweeper.record.snapshot import Snapshot
from sweeper.spec.contrasts import rival_pairs
from sweeper.spec.document import parse_assignment
from sweeper.spec.options import Options
from sweeper.spec.space import arm_of
from sweeper.text import wording
from sweeper.verdict.effects import changes_from_base, effects
from sweeper.verdict.intervals import Interval
from sweeper.verdict.judge import Judge
from sweeper.verdict.query import by_criterion, choose_metric, narrow

Cells = list[dict[str, str]]
"""For each row, the text under each heading."""
Column = dict[str, str]
"""The text for each subject."""


class Declaration(Options):
    kind: Literal["winners", "differences", "effects", "changes", "options"] = "winners"
    name: str = ""
    sweep: str | list[str] = Field(default_factory=list)
    heading: str = "Model"
    rows: dict[str, str] = Field(default_factory=dict)
    columns: dict[str, str] = Field(default_factory=dict)
    where: dict[str, str] = Field(default_factory=dict)
    by: str = ""
    chosen_by: list[str] = Field(default_factory=list)
    extra: dict[str, dict[str, str]] = Field(default_factory=dict)


def cells_of(table: Declaration, read: Callable[[str], Snapshot]) -> Cells:
    where = dict(parse_assignment(f"{key}={text}", "where") for key, text in table.where.items())
    names = [table.sweep] if isinstance(table.sweep, str) else table.sweep
    if bool(names) != bool(table.columns):
        raise InputError("`sweep` and `columns` go together.")
    snapshots = [narrow(read(name), where) if where else read(name) for name in names]
    rows = _measured(table, snapshots) if snapshots and not table.chosen_by else {}
    for criterion in table.chosen_by:
        own = _measured(table, [by_criterion(each, criterion) for each in snapshots])
        if not all("{}" in label for label in own):
            raise InputError("chosen_by: each label must have a `{}`.")
        rows |= {label.replace("{}", f"`{criterion}`"): row for label, row in own.items()}
    for label, typed in table.extra.items():
        row = rows.setdefault(label, {})
        for heading, text in typed.items():
            row[heading] = f"{row[heading]} [{text}]" if row.get(heading) else text
    return [{table.heading: label, **row} for label, row in rows.items()]


def _measured(table: Declaration, snapshots: list[Snapshot]) -> dict[str, dict[str, str]]:
    if table.kind in ("winners", "differences"):
        return _contestant_rows(table, snapshots)
    if len(snapshots) > 1 or table.by:
        raise InputError(f"a table of {table.kind} takes one sweep, and no `by`.")
    column = {"effects": _effects, "changes": _changes, "options": worth_of_values}[table.kind]
    return _looked_up(table, snapshots[0], column)


def _contestant_rows(table: Declaration, snapshots: list[Snapshot]) -> dict[str, dict[str, str]]:
    contest = Contest(snapshots)
    subjects = table.rows or {subject: subject for subject in _all_subjects(table, snapshots)}
    settings = {"": ""}
    if table.by:
        axes = [
            axes[table.by]
            for s in snapshots
            for axes in s.sweep.varied.values()
            if table.by in axes
        ]
        if not axes or not all("{}" in heading for heading in table.columns):
            raise InputError(f"by: {table.by} must be varied, and each heading must have a `{{}}`.")
        values = (wording.option_value(value) for axis in axes for value in axis.values)
        settings = {value: f" {table.by}={value}" for value in values}
    asked = {}
    for value, setting in settings.items():
        sides = {
            label: [contest.find(side + setting) for side in subject.split(MINUS, 1)]
            for label, subject in subjects.items()
        }
        for heading, what in table.columns.items():
            for label, contestants in sides.items():
                cell = contest.ask(what, contestants, first=next(iter(sides.values()))[0])
                asked[label, heading.replace("{}", value)] = cell
    rows: dict[str, dict[str, str]] = {label: {} for label in subjects}
    for (label, heading), cell in asked.items():
        rows[label][heading] = cell()
    return rows


def _all_subjects(table: Declaration, snapshots: list[Snapshot]) -> list[str]:
    """Each contestant by the values in which it differs from its arm's base."""
    subjects: list[str] = []
    for sweep in (snapshot.sweep for snapshot in snapshots):
        written = {}
        for name, arm in sweep.contestants.items():
            changes = [
                f"{key}={wording.option_value(arm.fixed[key])}"
                for key, axis in sweep.varied.get(arm_of(name), {}).items()
                if key != table.by and arm.fixed[key] != axis.values[0]
            ]
            prefix = f"{sweep.name}/" if len(snapshots) > 1 else ""
            written[name] = " ".join([prefix + arm_of(name), *changes])
        pairs = [written[a] + MINUS + written[b] for a, b in rival_pairs(sweep)]
        subjects += pairs if table.kind == "differences" else written.values()
    return subjects


def _looked_up(
    table: Declaration, snapshot: Snapshot, column: Callable[[Snapshot, str], Column]
) -> dict[str, dict[str, str]]:
    columns = {heading: column(snapshot, what) for heading, what in table.columns.items() if what}
    known = list(next(iter(columns.values()), ()))
    if not known:
        raise InputError(f"{snapshot.sweep.name!r} has no {table.kind}.")
    for subject in {*table.rows.values()} - {*known}:
        raise InputError(f"rows: there is no {subject!r}. {suggest(subject, known)}")
    return {
        label: {heading: columns.get(heading, {}).get(subject, "") for heading in table.columns}
        for label, subject in (table.rows or dict(zip(known, known, strict=True))).items()
    }


def _effects(snapshot: Snapshot, metric: str) -> Column:
    column = {}
    for row in effects(Judge(snapshot, choose_metric(snapshot, metric))).itertuples():
        text = difference_text(
            Interval(row.difference, row.low, row.high), snapshot.sweep.metric(metric)
        )
        # Such an average misleads, so it never stands alone.
        caveat = f", depends on `{'`, `'.join(row.depends_on)}`" if row.depends_on else ""
        column[f"{row.arm} {row.option}={wording.option_value(row.value)}"] = text + caveat
    return column


def _changes(snapshot: Snapshot, what: str) -> Column:
    metric = choose_metric(snapshot, what.removeprefix("change "))
    found = changes_from_base(snapshot, metric)
    if len(found) != 1 or found[0].metric != metric:
        raise InputError(f"`changes` needs one arm whose every config was scored on {metric}.")
    column = {}
    for row in found[0].frame.to_dict("records"):
        change = Interval(row["change"], row["low"], row["high"])
        level = wording.mean_and_sd(row[f"{metric} mean"], row[f"{metric} sd"], metric)
        is_base = row["config"].startswith("base:")
        changed = "" if is_base else difference_text(change, metric)
        column["base" if is_base else row["config"]] = level if what == metric else changed
    return column
