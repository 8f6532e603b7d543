"""What a visitor to an experiment sees first: its description, and the view of its runs."""

import json
from collections.abc import Callable

from mlflow import MlflowClient
from mlflow.utils.mlflow_tags import MLFLOW_RUN_NOTE

from sweeper.record.snapshot import Header, Snapshot
from sweeper.spec.sweep import Sweep
from sweeper.tracking import description
from sweeper.tracking import mlflow_client as mlflow
from sweeper.tracking.description import Conclude
from sweeper.tracking.refusals import is_rejection, summarise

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
        text = description.without_verdict(header.sweep.name, why)
        self._describe(lambda room: text)

    def show_verdict(self, snapshot: Snapshot, conclude: Conclude) -> None:
        """Where there is none to show, or MLflow does not take it, it stays withdrawn."""
        try:
            headline = conclude(snapshot)
        except Exception as error:  # which must not pass for an outage
            return self._notify(f"Warning: MLflow shows no verdict. {summarise(error)}")
        page = f"#/experiments/{self._experiment_id}/runs"
        try:
            self._describe(lambda room: description.with_verdict(snapshot, headline, page, room))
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
            if (after := description.rewritten(before, own_part)) != before:
                set_tag(owner, MLFLOW_RUN_NOTE, after)


def _table_view(sweep: Sweep) -> dict[str, object]:
    """MLflow's runs table, best first, with the columns that matter to this sweep."""
    metrics = [*sweep.objectives, sweep.objective.replace("val/", "test/")]
    columns = [
        *(f"metrics.`{metric}`" for metric in metrics),
        *(f"tags.`{tag}`" for tag in (mlflow.WINNER, "arm", "stage", "state")),
        *(f"params.`{key}`" for options in sweep.varied.values() for key in options),
        *(f"params.`{key}`" for space in sweep.contestants.values() for key in space.searched),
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
