"""What `compare` returns, as frames, text, Markdown, LaTeX and JSON."""

import json
import textwrap
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from sweeper.analysis.changes import Changes
from sweeper.analysis.tables import Table
from sweeper.spec import wording
from sweeper.spec.sweep import is_accuracy


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    metric: str
    label: str
    """The metric as it is shown."""
    training_set: str
    where: dict[str, Any]
    """The values that the compared configs were held to."""
    arms: pd.DataFrame
    """arm, mean, low, high, sd, seeds, diverged, the four costs, config_id and config."""
    pairs: pd.DataFrame
    """`difference` is a less b; `significant` is whether `low` to `high` excludes zero.
    `sampling_low` and `sampling_high` give the error from the choice of scored images."""
    sentences: list[str]
    """The verdict on each pair, significant ones first, and on each arm that is in none."""
    warnings: list[str]
    notes: list[str]
    """How the winners were chosen and measured, and what the intervals leave out."""
    _changes: list[Changes] = field(default_factory=list)

    def __repr__(self) -> str:
        scope = [f"Among the configs{self._scope}:"] if self.where else []
        blocks = [_paragraphs([*scope, *self.sentences]), *map(str, self.tables().values())]
        blocks += [_paragraphs(self.warnings, "Warning: "), _paragraphs(self.notes)]
        return "\n\n".join(filter(None, blocks))

    @property
    def changes(self) -> dict[str, pd.DataFrame]:
        """In a grid or an ablation: for each arm, every config beside the arm's base."""
        return {each.arm: each.frame for each in self._changes}

    def tables(self) -> dict[str, Table]:
        pairs = {"pairs": self._pair_table()} if len(self.pairs) else {}
        changes = {f"changes-{each.arm}": each.table for each in self._changes}
        return {"arms": self._arm_table(), **pairs, **changes}

    def to_markdown(self) -> str:
        return "\n".join(table.to_markdown() for table in self.tables().values())

    def to_latex(self) -> str:
        return "\n".join(table.to_latex() for table in self.tables().values())

    def to_json(self) -> dict[str, Any]:
        """Plain data, with None for what is unknown."""
        return {name: value for name, value in vars(self).items() if name != "_changes"} | {
            "arms": _records(self.arms),
            "pairs": _records(self.pairs),
            "changes": {arm: _records(frame) for arm, frame in self.changes.items()},
        }

    @property
    def _scope(self) -> str:
        return f" with {wording.settings(self.where)}" if self.where else ""

    def _arm_table(self) -> Table:
        rows = [
            [
                row["arm"],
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
                "yes" if pair.significant else "no",
            ]
            for pair in self.pairs.itertuples()
        ]
        unit = ", in points" if is_accuracy(self.metric) else ""
        columns = ["Pair", "Difference", "95% over seeds", "95% over images", "Significant"]
        caption = f"Differences in {self.label}{self._scope}{unit}, trained on {self.training_set}."
        return Table(caption, columns, rows)


def _records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    return json.loads(frame.to_json(orient="records", double_precision=15))


def _paragraphs(texts: list[str], lead: str = "") -> str:
    wrapper = textwrap.TextWrapper(100, lead, "  ", break_long_words=False, break_on_hyphens=False)
    return "\n".join(map(wrapper.fill, texts))
