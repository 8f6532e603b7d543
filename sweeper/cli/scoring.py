"""The command `score`, on this machine or on the cluster that holds the sweep."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sweeper.cli.common import AsTrained, DataFolder, Home, Name, TrackingUri, TrustCode, note
from sweeper.cli.submission import follow_job, names_cluster
from sweeper.errors import InputError
from sweeper.record.locations import tracking_location, workspace_path

if TYPE_CHECKING:
    from sweeper.record.workspace import Workspace
    from sweeper.spec.sweep import Sweep


def score(
    name: Name,
    scored_set: Annotated[
        str,
        typer.Argument(metavar="SET", help="A set's name, or a mapping as in a spec's data.score."),
    ],
    address: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="The Ray dashboard of the cluster that holds the sweep. Default, unless the "
            "sweep is in the workspace here: $RAY_API_SERVER_ADDRESS.",
        ),
    ] = None,
    trust_code: TrustCode = False,
    as_trained: AsTrained = False,
    home: Home = None,
    data: DataFolder = None,
    tracking_uri: TrackingUri = None,
) -> None:
    """Score a sweep's kept models on a further set, without retraining."""
    from sweeper.record.workspace import open_stored
    from sweeper.spec.document import parse_yaml

    entry, uri = parse_yaml(scored_set.encode(), "SET"), tracking_location(tracking_uri, home)
    is_here = (workspace_path(home) / "sweeps" / name / "journal").exists()
    if not (address or (names_cluster() and not is_here)):
        with open_stored(workspace_path(home), name, note) as workspace:
            score_stored(workspace, entry, data, uri, trust_code=trust_code, as_trained=as_trained)
        return

    from sweeper.cluster.client import Cluster
    from sweeper.cluster.destination import check_queryable
    from sweeper.tracking.reader import read_sweep

    cluster = Cluster(address)
    cluster._check_ready_for(name)
    mark = check_queryable(uri, name)
    files = _files_for(read_sweep(name, uri).sweep, entry, trust_code)
    note("Waiting for the cluster to start scoring.")
    scoring = {"entry": entry, "trust_code": trust_code, "as_trained": as_trained}
    job = cluster._start({"name": name}, files, home, data, uri, mark, scoring=scoring)
    follow_job(cluster, job, address)


def score_stored(
    workspace: Workspace, entry: Any, data: Path | None, uri: str, **options: Any
) -> None:
    from sweeper.api import refresh_reports
    from sweeper.cli.leaderboard import print_further_scores
    from sweeper.tracking.sync import sync
    from sweeper.vision.training.rescoring import score_kept_models

    metrics = score_kept_models(workspace, entry, data, notify=note, **options)
    print_further_scores(workspace.snapshot({}), metrics)
    if missing := sync(workspace, uri, note, thorough=False):
        note(f"Warning: {missing}")
    refresh_reports(workspace.folder.name, workspace.folder.parents[1], uri)


def _files_for(sweep: Sweep, entry: Any, trust_code: bool) -> dict[Path, Path | bytes]:
    """The files that came with `submit` ended with its job, so they travel again."""
    from sweeper.cluster import uploads
    from sweeper.user_code.importing import import_reference
    from sweeper.user_code.references import check_trusted, references_in
    from sweeper.vision.data import DataOptions
    from sweeper.vision.data.score_list import read_added
    from sweeper.vision.problem import problem_of
    from sweeper.vision.suite import GROUP

    if not sweep.data:
        raise InputError(f"{sweep.name!r} has no kept models to score.")
    added = read_added(entry).model_dump(mode="json")
    earlier = problem_of(sweep).later_sets if added["set"] == GROUP else []
    needed = references_in([*sweep.data_blocks, *earlier])
    models = {space.target for space in sweep.contestants.values() if space.kind == "model"}
    check_trusted(needed | models, trust_code)
    for model in models:
        with suppress(InputError):  # Without its file, the head takes the code that the sweep kept.
            import_reference(model)
            needed.add(model)
    paths: dict[Path, str] = {}
    for block in sweep.data_blocks:
        known = [*block["score"], *earlier]
        scored = [*(each for each in known if each["name"] != added["name"]), added]
        options = DataOptions.parse(block | {"score": scored, "curves": []}, "data")
        paths |= dict.fromkeys(options.local_paths(), "data")
    return uploads.files_of(needed | references_in(added), paths)
