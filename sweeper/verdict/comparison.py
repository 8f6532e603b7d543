"""What `compare` returns, as frames, text, Markdown, LaTeX and JSON."""

import json
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from sweeper.text import terminal, wording
from sweeper.text.tables import Table, html_paragraphs, in_notebook
from sweeper.verdict.answer import answer
from sweeper.verdict.changes import Changes
from sweeper.vision.metrics import is_accuracy, is_minimised

_MOST_SENTENCES, _MOST_ROWS = 6, 16


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    metric: str
    label: str
    """The metric as it is shown."""
    training_set: str
    where: dict[str, Any]
    """The values that the compared configs were held to."""
    arms: pd.DataFrame
    """A row for each contestant: its arm, mean, interval, seeds, costs and winning config."""
    pairs: pd.DataFrame
    """`difference` is a minus b; `significant` is whether `low` to `high` excludes zero, and
    `equal` whether it lies within the margin. That interval covers the seeds and the luck of the
    search, and the one from `configs_low` to `configs_high` the seeds alone.
    `sampling_low` and `sampling_high` give the error from the choice of scored images."""
    effects: pd.DataFrame
    """A row for each varied value against its option's base."""
    margin: float | None
    extensions: int
    """How often the sweep was given more to try after it began."""
    sentences: list[str]
    """The verdict on each pair and effect, significant ones first, and on what has no score.
    If anything is undecided, the last says what would decide it, and ends with `command`."""
    command: str | None
    warnings: list[str]
    notes: list[str]
    """How the winners were chosen and measured, and what the intervals leave out."""
    _changes: list[Changes] = field(default_factory=list)

    def __repr__(self) -> str:
        """A terminal gets what fits a screen or two. No warning is ever left out."""
        is_brief = terminal.width() is not None
        blocks = [self._verdict(is_brief)]
        for name, table in self.tables().items():
            if is_brief and name != "arms" and len(table.rows) > _MOST_ROWS:
                left_out = f"Its {len(table.rows):,} rows are printed to a pipe or a file."
                blocks.append(terminal.paragraphs([f"{table.caption} {left_out}"], indent=""))
            else:
                blocks.append(str(table))
        blocks += [terminal.paragraphs(self.warnings, "Warning: "), terminal.paragraphs(self.notes)]
        return "\n\n".join(filter(None, blocks))

    def _repr_html_(self) -> str:
        return in_notebook(
            html_paragraphs([answer(self)], "h4"),
            html_paragraphs(self._lead(is_brief=False)),
            html_paragraphs([self.command] if self.command else [], "pre"),
            html_paragraphs([f"Warning: {warning}" for warning in self.warnings], "blockquote"),
            *(table.to_html() for table in self.tables().values()),
            f"<details><summary>Method</summary>{html_paragraphs(self.notes)}</details>",
        )

    def _verdict(self, is_brief: bool, indent: str = "") -> str:
        """The command is never wrapped, so that it can be pasted."""
        text = terminal.paragraphs(self._lead(is_brief), indent, f"{indent}  ")
        return f"{text}\n{indent}  {terminal.printable(self.command)}" if self.command else text

    def _lead(self, is_brief: bool) -> list[str]:
        """The sentences, up to the command."""
        scope = [f"Among the configs{self._scope}:"] if self.where else []
        findings, step = self._findings, [self._step] if self.command else []
        if not is_brief or len(findings) <= _MOST_SENTENCES:
            return [*scope, *findings, *step]
        more = len(findings) - _MOST_SENTENCES
        left_out = f"`sweeper compare` prints {wording.counted(more, 'more verdict')} to a pipe."
        return [*scope, f"{answer(self)}.", *findings[:_MOST_SENTENCES], left_out, *step]

    @property
    def _findings(self) -> list[str]:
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
        return {"arms": self._arm_table(), **pairs, **effects, **changes}

    def to_markdown(self) -> str:
        return "\n".join(table.to_markdown() for table in self.tables().values())

    def to_latex(self) -> str:
        return "\n".join(table.to_latex() for table in self.tables().values())

    def to_json(self) -> dict[str, Any]:
        """Plain data, with None for what is unknown."""
        return {name: value for name, value in vars(self).items() if name != "_changes"} | {
            "arms": _records(self.arms),
            "pairs": _records(self.pairs),
            "effects": _records(self.effects),
            "changes": {arm: _records(frame) for arm, frame in self.changes.items()},
        }

    @property
    def _scope(self) -> str:
        return f" with {wording.settings(self.where)}" if self.where else ""

    def _arm_table(self) -> Table:
        rows = [
            [
                row["contestant"],
                wording.score(row["mean"], self.metric),
                wording.span(row["low"], row["high"], self.metric),
                wording.seeds(row["seeds"], row["diverged"]),
                wording.size(row["params"]),
                wording.size(row["flops"]),
                wording.duration(row["seconds"]),
            ]
            for row in self.arms.to_dict("records")
        ]
        mean = wording.heading(self.label, self.metric)
        columns = ["Arm", mean, "95% interval", "Seeds", "Parameters", "FLOPs", "Training"]
        caption = f"Each arm's winner{self._scope}, trained on {self.training_set}."
        return Table(caption, columns, rows)

    def _pair_table(self) -> Table:
        rows = [
            [
                f"{pair.a} − {pair.b}",
                wording.score(pair.difference, self.metric, "+"),
                wording.span(pair.low, pair.high, self.metric, "+"),
                wording.span(pair.sampling_low, pair.sampling_high, self.metric, "+"),
                _answer(pair.significant, pair.equal),
            ]
            for pair in leader_first(self.pairs, self.metric).itertuples()
        ]
        unit = ", in points" if is_accuracy(self.metric) else ""
        columns = ["Pair", "Difference", "95% interval", "95% over images", "Significant"]
        caption = f"Differences in {self.label}{self._scope}{unit}, trained on {self.training_set}."
        return Table(caption, columns, rows)

    def _effect_table(self) -> Table:
        rows = [
            [
                *(row.arm, row.option),
                f"{wording.option_value(row.value)} − {wording.option_value(row.base)}",
                wording.score(row.difference, self.metric, "+"),
                wording.span(row.low, row.high, self.metric, "+"),
                _answer(row.significant, row.equal),
                ", ".join(row.depends_on) or wording.MISSING,
            ]
            for row in self.effects.itertuples()
        ]
        unit = ", in points" if is_accuracy(self.metric) else ""
        columns = ["Arm", "Option", "Values", "Effect", "95% interval", "Significant", "Depends on"]
        caption = (
            f"Effects of the varied options on {self.label}{self._scope}{unit}, trained on "
            f"{self.training_set}."
        )
        return Table(caption, columns, rows, text_columns=3)


def leader_first(pairs: pd.DataFrame, metric: str) -> pd.DataFrame:
    """As the sentences have them, so that a gap has the same sign wherever it is shown."""
    turned = pairs.assign(a=pairs["b"], b=pairs["a"], difference=-pairs["difference"])
    for low, high in ((f"{of}low", f"{of}high") for of in ("", "sampling_", "configs_")):
        turned[low], turned[high] = -pairs[high], -pairs[low]
    return pairs.mask((pairs["difference"] < 0) != is_minimised(metric), turned, axis=0)


def _answer(significant: bool, equal: bool) -> str:
    return ("yes" if significant else "no") + (", within the margin" if equal else "")


def _records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    return json.loads(frame.to_json(orient="records", double_precision=15))
