"""What a visitor to an experiment sees first: the verdict above its runs, and their view.

The verdict is written as HTML, in which MLflow finds no Markdown, so users' text stays text.
"""

import html
import json
import re
from collections.abc import Callable
from dataclasses import dataclass

from mlflow import MlflowClient
from mlflow.utils.mlflow_tags import MLFLOW_RUN_NOTE

from sweeper.record.snapshot import Header, Snapshot
from sweeper.spec.sweep import Sweep
from sweeper.text import wording
from sweeper.tracking import mlflow_client as mlflow
from sweeper.tracking import runs
from sweeper.tracking.refusals import is_rejection, summarise

LIMIT = 5000
"""The longest tag that every MLflow server keeps whole."""
_OWN = '<p id="sweeper">'
"""Marks each paragraph, so that an edit to one leaves no other behind to go stale."""
_OWN_PART = re.compile(
    rf"{_OWN}(?:(?!\n\n|</p>).)*(?:</p>)?\s*"
    "|<!-- Sweeper rewrites the text from here -->.*?(?:<!-- to here. -->|$)",  # from format 2
    re.DOTALL,
)
_MOST_LISTED = 12


@dataclass(frozen=True)
class Headline:
    """A verdict in words."""

    sentences: list[str]
    warnings: list[str]
    scores: dict[str, str]
    """What each contestant's winner scored, if it was measured."""


def headline(snapshot: Snapshot) -> Headline:
    # Imported only now, so that a sweep does not wait for SciPy and pandas in order to start.
    from sweeper.verdict.verdict import compare

    found = compare(snapshot)
    arms = found.by_setting if snapshot.sweep.settings else found.arms.assign(setting="")
    scores = {
        wording.in_setting(
            row["contestant"], row["setting"]
        ): f"It scores {wording.level(row['mean'], found.metric)} on "
        f"{found.label} ({wording.counted(row['seeds'] + row['diverged'], 'seed')})."
        for row in arms.to_dict("records")
        if row["seeds"]
    }
    return Headline([f"{found.headline}.", *found.sentences], found.warnings, scores)


def without_verdict(name: str, why: str) -> str:
    return _paragraph(_text(f"{why} `sweeper compare {name}` gives the verdict.".lstrip()))


def with_verdict(snapshot: Snapshot, headline: Headline, runs_page: str, room: int) -> str:
    """To fit the room, sentences and winners may be left out, but never a warning."""
    name, warnings = snapshot.sweep.name, headline.warnings
    # Until it is unfolded MLflow shows only the first line, so that line tells of the warnings.
    lead = f"Verdict, with {wording.counted(len(warnings), 'warning')} below" if warnings else ""
    first, *others = map(_text, headline.sentences)
    winners = [
        f"<b>Winner of {_text(who := wording.in_setting(contestant, setting))}:</b> "
        f'<a href="{runs_page}/{snapshot.run_ids[winner.shown.key]}">{_text(winner.shown.key)}</a>'
        + _text(f" with {wording.settings(winner.first.point)}" if winner.first.point else "")
        + _text(f". {headline.scores.get(who, '')}")
        for setting, within in snapshot.by_setting.items()
        for contestant in snapshot.sweep.contestants
        if (winner := within.winner(contestant))
    ]
    source = (
        f"This is from {wording.counted(len(snapshot.trials), 'trial')}. "
        f"`sweeper compare {name}` gives it in full, and says how it was reached."
    )
    for most in range(_MOST_LISTED, -1, -1):
        text = "".join(
            [
                _paragraph(f"<b>{lead or 'Verdict'}:</b> {first}"),
                *map(_paragraph, _first(others, most)),
                *(_paragraph(f"<b>Warning:</b> {_text(warning)}") for warning in warnings),
                *map(_paragraph, _first(winners, most)),
                _paragraph(_text(source)),
            ]
        )
        if len(text) <= room:
            return text
    return without_verdict(name, "The verdict and its warnings are too long to show here.")


def rewritten(description: str, own_part: Callable[[int], str]) -> str:
    """With Sweeper's part, made for the room that is left, among what people wrote themselves."""
    before, *others = _OWN_PART.split(description)
    before, after = (before, "".join(others)) if others else ("", before)
    before = before and f"{before.rstrip()}\n\n"
    text = before + own_part(LIMIT - len(before + after)) + after
    return text if len(text) <= LIMIT else before + after


def _first(lines: list[str], most: int) -> list[str]:
    more = [f"({len(lines) - most:,} more not shown.)"] if lines[most:] else []
    return lines[:most] + more


def _paragraph(content: str) -> str:
    return f"{_OWN}{content}</p>\n\n"


def _text(words: str) -> str:
    escaped = html.escape(re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", words), quote=False)
    return re.sub("`([^`]+)`", r"<code>\1</code>", escaped)


_MAX_COLUMNS = 30


class FrontPage:
    def __init__(
        self,
        client: MlflowClient,
        experiment_id: str,
        summary_id: str,
        notify: Callable[[str], None],
    ) -> None:
        self._client, self._notify = client, notify
        self._experiment_id, self._summary_id = experiment_id, summary_id

    def withdraw_verdict(self, header: Header) -> None:
        why = "" if header.state == "finished" else f"The sweep is not finished ({header.state})."
        text = without_verdict(header.sweep.name, why)
        self._describe(lambda room: text)

    def show_verdict(self, snapshot: Snapshot) -> None:
        """Where there is none to show, or MLflow does not take it, it stays withdrawn."""
        try:
            found = headline(snapshot)
        except Exception as error:  # which must not pass for an outage
            return self._notify(f"Warning: MLflow shows no verdict. {summarise(error)}")
        page = f"#/experiments/{self._experiment_id}/runs"
        try:
            self._describe(lambda room: with_verdict(snapshot, found, page, room))
        except Exception as error:
            if not is_rejection(error):
                raise
            self._notify(f"Warning: MLflow did not take the verdict. {summarise(error)}")

    def save_view(self, header: Header) -> None:
        state = _table_view(header.sweep) | {"runsPinned": [self._summary_id]}
        if header.replaced:
            state["searchFilter"] = "tags.replaced = 'false'"
        view = {"name": mlflow.VIEW_NAME, "createdAt": 0, "state": json.dumps(state)}
        self._client.set_experiment_tag(self._experiment_id, mlflow.VIEW_TAG, json.dumps(view))

    def _describe(self, own_part: Callable[[int], str]) -> None:
        """Both descriptions are read afresh, since people may have added to them."""
        experiment = self._client.get_experiment(self._experiment_id)
        summary = self._client.get_run(self._summary_id)
        for owner, tags, set_tag in (
            (self._experiment_id, experiment.tags, self._client.set_experiment_tag),
            (self._summary_id, summary.data.tags, self._client.set_tag),
        ):
            before = tags.get(MLFLOW_RUN_NOTE, "")
            if (after := rewritten(before, own_part)) != before:
                set_tag(owner, MLFLOW_RUN_NOTE, after)


def _option_column(sweep: Sweep, key: str) -> str:
    values = [value for space in sweep.contestants.values() for value in space.listed(key)]
    is_numeric = values and all(map(runs.is_number, values))
    return f"metrics.`{runs.option_metric(key)}`" if is_numeric else f"params.`{key}`"


def _table_view(sweep: Sweep) -> dict[str, object]:
    """MLflow's runs table, best first, with the columns that matter to this sweep."""
    metrics = [*sweep.objectives, sweep.objective.replace("val/", "test/")]
    columns = [
        *(f"metrics.`{metric}`" for metric in metrics),
        *(f"tags.`{tag}`" for tag in (mlflow.WINNER, "arm", "stage", "state")),
        *(["tags.`setting`"] if sweep.settings else []),
        *(_option_column(sweep, key) for key in runs.open_options(sweep)),
    ]
    columns = [
        *list(dict.fromkeys(columns))[:_MAX_COLUMNS],
        "attributes.`Dataset`",
        "attributes.`Models`",
    ]
    return {
        "orderByKey": columns[0],
        "orderByAsc": sweep.objective.is_minimised,
        "selectedColumns": columns,
        "columnOrder": columns,
    }
