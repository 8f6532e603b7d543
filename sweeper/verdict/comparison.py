"""What `compare` returns, as frames, text, Markdown, LaTeX and JSON."""

import json
import math
from dataclasses import asdict, dataclass, field
from typing import Any

import pandas as pd

from sweeper.spec.metrics import Metric
from sweeper.spec.settings import ALL
from sweeper.text import terminal, wording
from sweeper.text.tables import Table, html_paragraphs, in_notebook
from sweeper.verdict.compute import compute_table
from sweeper.verdict.effects import Changes
from sweeper.verdict.findings import Finding

_MOST_SENTENCES, _MOST_ROWS = 6, 16


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    metric: Metric
    label: str
    """The metric as it is shown."""
    training_set: str
    """Empty for a sweep without `data`."""
    where: dict[str, Any]
    """The values that the compared configs were held to."""
    chosen_by: str | None
    """The objective that picked the winners, if the query named one."""
    arms: pd.DataFrame
    """A row for each contestant: its arm, mean, interval, seeds, costs and winning config.
    With settings it is the average, and `by_setting` has these rows for each."""
    pairs: pd.DataFrame
    """`difference` is a minus b; `significant` is whether `low` to `high` excludes zero, and
    `equal` whether it lies within the margin. That interval covers the seeds and the luck of the
    search, and the one from `configs_low` to `configs_high` the seeds alone.
    `sampling_low` and `sampling_high` give the error from the choice of scored examples.
    With settings, this and `effects` have a column `setting`, and begin with the average, `all`."""
    effects: pd.DataFrame
    """A row for each varied value against its option's base."""
    compute: pd.DataFrame
    """A row for each contestant: what all its trials took, whichever configs are compared."""
    margin: float | None
    extensions: int
    """How often the sweep was given more to try after it began."""
    headline: str
    """The whole verdict in one sentence, without its full stop."""
    sentences: list[str]
    """The verdict on each pair and effect, significant ones first, and on what has no score.
    If anything is undecided, the last says what would decide it, and ends with `command`."""
    command: str | None
    findings: list[Finding]
    """What the audit found, the most severe first."""
    notes: list[str]
    """How the winners were chosen and measured, and what the intervals leave out."""
    _changes: list[Changes] = field(default_factory=list)
    _examples: str = ""
    """What the sampling error is over, such as `images`."""
    _by_setting: dict[str, pd.DataFrame] = field(default_factory=dict)
    _averaged_over: str = ""

    @property
    def by_setting(self) -> pd.DataFrame:
        """The rows of `arms` for each setting, and first for their average, `all`."""
        frames = {ALL: self.arms, **self._by_setting}.items()
        rows = [{"setting": name} | row for name, own in frames for row in own.to_dict("records")]
        return pd.DataFrame(rows)

    @property
    def warnings(self) -> list[str]:
        return [finding.message for finding in self.findings]

    def __repr__(self) -> str:
        """A terminal gets what fits a screen or two. No warning is ever left out."""
        is_brief = terminal.width() is not None
        blocks = [self._verdict(is_brief)]
        for name, table in self.tables().items():
            if is_brief and name not in ("arms", "settings") and len(table.rows) > _MOST_ROWS:
                left_out = f"Its {len(table.rows):,} rows are printed to a pipe or a file."
                blocks.append(terminal.paragraphs([f"{table.caption} {left_out}"], indent=""))
            else:
                blocks.append(str(table))
        blocks += [terminal.paragraphs(self.warnings, "Warning: "), terminal.paragraphs(self.notes)]
        return "\n\n".join(filter(None, blocks))

    def _repr_html_(self) -> str:
        return in_notebook(
            html_paragraphs([self.headline], "h4"),
            html_paragraphs(self._lead(is_brief=False, is_headed=False)),
            html_paragraphs([self.command] if self.command else [], "pre"),
            html_paragraphs([f"Warning: {warning}" for warning in self.warnings], "blockquote"),
            *(table.to_html() for table in self.tables().values()),
            f"<details><summary>Method</summary>{html_paragraphs(self.notes)}</details>",
        )

    def _verdict(self, is_brief: bool, indent: str = "") -> str:
        """The command is never wrapped, so that it can be pasted."""
        text = terminal.paragraphs(self._lead(is_brief), indent, f"{indent}  ")
        return f"{text}\n{indent}  {terminal.printable(self.command)}" if self.command else text

    def _lead(self, is_brief: bool, is_headed: bool = True) -> list[str]:
        """The sentences, up to the command."""
        scope = [f"Among the configs with {wording.settings(self.where)}:"] if self.where else []
        verdicts, step = self._verdicts, [self._step] if self.command else []
        # A single comparison is its own headline.
        is_headed = is_headed and len(self.pairs) + len(self.effects) > 1
        top = [*[f"{self.headline}."] * is_headed, *scope]
        if not is_brief or len(verdicts) <= _MOST_SENTENCES:
            return [*top, *verdicts, *step]
        more = len(verdicts) - _MOST_SENTENCES
        left_out = f"`sweeper compare` prints {wording.counted(more, 'more verdict')} to a pipe."
        return [*top, *verdicts[:_MOST_SENTENCES], left_out, *step]

    @property
    def _verdicts(self) -> list[str]:
        return self.sentences[:-1] if self.command else self.sentences

    @property
    def _step(self) -> str:
        return self.sentences[-1].removesuffix(f" `{self.command}`")

    @property
    def changes(self) -> dict[str, pd.DataFrame]:
        """In a grid or an ablation: for each arm, every config beside the arm's base."""
        return {each.arm: each.frame for each in self._changes}

    def tables(self) -> dict[str, Table]:
        pairs = {"pairs": self._pair_table()} if len(self.pairs) else {}
        changes = {f"changes-{each.arm}": each.table for each in self._changes}
        effects = {"effects": self._effect_table()} if len(self.effects) else {}
        settings = {"settings": self._setting_table()} if self._by_setting else {}
        is_timed = self.compute["total_seconds"].any()
        compute = {"compute": compute_table(self.compute)} if is_timed else {}
        return {"arms": self._arm_table(), **settings, **pairs, **effects, **changes, **compute}

    def to_markdown(self) -> str:
        return "\n".join(table.to_markdown() for table in self.tables().values())

    def to_latex(self) -> str:
        return "\n".join(table.to_latex() for table in self.tables().values())

    def to_json(self) -> dict[str, Any]:
        """Plain data, with None for what is unknown."""
        return {name: value for name, value in vars(self).items() if name[0] != "_"} | {
            "metric": str(self.metric),
            "warnings": self.warnings,
            "findings": list(map(asdict, self.findings)),
            "arms": _records(self.arms),
            "pairs": _records(self.pairs),
            "effects": _records(self.effects),
            "compute": _records(self.compute),
            "changes": {arm: _records(frame) for arm, frame in self.changes.items()},
            **({"by_setting": _records(self.by_setting)} if self._by_setting else {}),
        }

    @property
    def _scope(self) -> str:
        values = f" with {wording.settings(self.where)}" if self.where else ""
        return values + f", as chosen by {self.chosen_by}" * bool(self.chosen_by)

    @property
    def _caption_end(self) -> str:
        """Of a table of differences."""
        unit = ", in points" if self.metric.is_share else ""
        return f"{self.label}{self._scope}{unit}{wording.trained_on(self.training_set)}."

    def _arm_table(self) -> Table:
        metric = self.metric
        sizes = {"Parameters": "params", "FLOPs": "flops"}
        sizes = {title: key for title, key in sizes.items() if self.arms[key].notna().any()}
        # A mean gets the digits of its interval or, if it has none, enough to tell the arms apart.
        means, widths = self.arms["mean"], self.arms["high"] - self.arms["low"]
        arms = self.arms.assign(spread=widths.fillna(means.max() - means.min()))
        rows = [
            [
                row["contestant"],
                wording.score(row["mean"], metric, spread=row["spread"]),
                wording.span(row["low"], row["high"], metric),
                wording.seeds(row["seeds"], row["diverged"]),
                *(wording.size(row[key]) for key in sizes.values()),
                wording.duration(row["seconds"]),
            ]
            for row in arms.to_dict("records")
        ]
        columns = ["Arm", wording.heading(metric), "95% interval", "Seeds", *sizes, "Training"]
        subject = f"winners, on average over {over}" if (over := self._averaged_over) else "winner"
        caption = f"Each arm's {subject}{self._scope}{wording.trained_on(self.training_set)}."
        return Table(caption, columns, rows)

    def _setting_table(self) -> Table:
        metric, rows = self.metric, []
        for name, arms in {**self._by_setting, ALL: self.arms}.items():
            levels = zip(arms["mean"], arms["sd"], strict=True)
            rows.append([name, *(wording.mean_and_sd(mean, sd, metric) for mean, sd in levels)])
        caption = f"{wording.heading(metric)} in each setting{self._scope}, mean ± sd over seeds."
        return Table(caption, ["Setting", *self.arms["contestant"]], rows)

    def _pair_table(self) -> Table:
        spans = {"95% interval": ("low", "high")}
        if self.pairs["sampling_low"].notna().any():
            spans[f"95% over {self._examples}"] = "sampling_low", "sampling_high"
        rows = [
            [
                f"{pair['a']} − {pair['b']}",
                wording.score(pair["difference"], self.metric, "+"),
                *(
                    wording.span(pair[low], pair[high], self.metric, "+")
                    for low, high in spans.values()
                ),
                _yes_or_no(pair["low"], pair["significant"], pair["equal"]),
            ]
            for pair in leader_first(self.pairs, self.metric).to_dict("records")
        ]
        columns = ["Pair", "Difference", *spans, "Significant"]
        return _with_settings(
            Table(f"Differences in {self._caption_end}", columns, rows), self.pairs
        )

    def _effect_table(self) -> Table:
        rows = [
            [
                *(row.arm, row.option),
                f"{wording.option_value(row.value)} − {wording.option_value(row.base)}",
                wording.score(row.difference, self.metric, "+"),
                wording.span(row.low, row.high, self.metric, "+"),
                _yes_or_no(row.low, row.significant, row.equal),
                ", ".join(row.depends_on) or wording.MISSING,
            ]
            for row in self.effects.itertuples()
        ]
        columns = ["Arm", "Option", "Values", "Effect", "95% interval", "Significant", "Depends on"]
        if not any(self.effects["depends_on"]):
            columns, rows = columns[:-1], [row[:-1] for row in rows]
        caption = f"Effects of the varied options on {self._caption_end}"
        return _with_settings(Table(caption, columns, rows, text_columns=3), self.effects)


def _with_settings(table: Table, frame: pd.DataFrame) -> Table:
    if "setting" not in frame:
        return table
    rows = [[name, *row] for name, row in zip(frame["setting"], table.rows, strict=True)]
    return Table(table.caption, ["Setting", *table.columns], rows, table.text_columns + 1)


def leader_first(pairs: pd.DataFrame, metric: Metric) -> pd.DataFrame:
    """As the sentences have them, so that a gap has the same sign wherever it is shown."""
    turned = pairs.assign(a=pairs["b"], b=pairs["a"], difference=-pairs["difference"])
    for low, high in ((f"{of}low", f"{of}high") for of in ("", "sampling_", "configs_")):
        turned[low], turned[high] = -pairs[high], -pairs[low]
    # In every setting a pair stands as it does on average.
    gaps = pairs.groupby(["a", "b"])["difference"].transform("first")
    return pairs.mask((gaps < 0) != metric.is_minimised, turned, axis=0)


def _yes_or_no(low: float, significant: bool, equal: bool) -> str:
    if math.isnan(low):
        return "no verdict"
    return ("yes" if significant else "no") + (", within the margin" if equal else "")


def _records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    return json.loads(frame.to_json(orient="records", double_precision=15))
