"""A sweep as one zip file, which holds a workspace of its own, the code to rerun it, and tables."""

import hashlib
import os
import shlex
import shutil
import tempfile
import uuid
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from sweeper.errors import InputError
from sweeper.export.credentials import Credentials
from sweeper.export.project import lacking, mapped, project_files, relative_data, working_folder
from sweeper.record.code import code_path
from sweeper.record.snapshot import Header, Snapshot
from sweeper.record.trials import FOLDER, MODEL_FILES, OUTPUT, PROBES, TRACEBACK, Trial
from sweeper.record.workspace import Workspace
from sweeper.report.page import write_report
from sweeper.spec.document import to_yaml
from sweeper.tracking.runs import winner_marks

HOME, SPEC, README, TRIALS, REPORT = (
    "sweeper-runs",
    "spec.yaml",
    "README.md",
    "trials.csv",
    "report",
)
_LOGS = (OUTPUT, TRACEBACK)
"""They stay behind, since a program may print anything."""

_README = """\
# {name}

This is the sweep `{name}`, as Sweeper {version} packed it. `report.html` has the results,
`report-tables` and `trials.csv` have the tables, and `spec.yaml` is the spec with every default
written out.

## Read it

If you did not open it with `sweeper unpack`, first run `sweeper sync {name}` in this folder.
These commands run none of the sweep's code:

```sh
sweeper compare {name}
sweeper report {name}
```

## Run it

These commands do run the code in `project`, so read that first. The first starts from scratch, in a
new workspace. The second goes on from the packed trials, once you raise `search.trials` or
`search.confirm` in the spec.

```sh
cd {folder}
sweeper run {up}/spec.yaml
sweeper run {up}/spec.yaml --home {up}/sweeper-runs
```

If `SWEEPER_HOME` or `MLFLOW_TRACKING_URI` is set, unset it first.

## What is not here

{lacking}
"""


def pack(snapshot: Snapshot, out: Path, table: Callable[[Snapshot], str]) -> list[str]:
    """Returns what the bundle lacks, in sentences. `table` gives a sweep's trials as CSV."""
    if out.exists():
        raise InputError(f"{out} exists already. Remove it, or give another --out.")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".packing-", dir=out.parent.resolve()) as scratch:
            name = snapshot.sweep.name
            notes = _fill(Path(scratch, "contents", name), snapshot, table)
            made = shutil.make_archive(f"{scratch}/bundle", "zip", f"{scratch}/contents", name)
            Path(made).replace(out)
    except OSError as error:
        raise InputError(f"{out}: can't write the bundle here: {error.strerror}.") from None
    return notes


def _fill(root: Path, snapshot: Snapshot, table: Callable[[Snapshot], str]) -> list[str]:
    packed, credentials, notes = _copy_record(snapshot, root / HOME / "sweeps" / root.name)
    files = project_files(packed)
    folder = working_folder(files)
    for place, content in files.items():
        path = _write(Path(os.path.normpath(root / folder / place)), _cleaned(content, credentials))
        path.chmod(0o755 if content.startswith((b"#!", b"\x7fELF")) else 0o644)
    (root / folder).mkdir(parents=True, exist_ok=True)
    _write(root / SPEC, to_yaml(packed.sweep.as_spec()).encode())
    _write(root / TRIALS, table(packed).encode())
    write_report(packed, root / f"{REPORT}.html")
    notes = [*lacking(packed, files), *notes]
    always = "No data set is in it, nor the weights of configs that lost, nor what trials printed."
    readme = _README.format(
        name=root.name,
        version=version("robustness-sweeper"),
        folder=shlex.quote(str(folder)),
        up="/".join(".." for _ in folder.parts),
        lacking="\n".join(f"- {note}" for note in (always, *notes)),
    )
    _write(root / README, readme.encode())
    return [always, *notes]


def _copy_record(snapshot: Snapshot, folder: Path) -> tuple[Snapshot, Credentials, list[str]]:
    check_names(snapshot)
    header, notes = snapshot.header, list[str]()
    trials = sorted([*snapshot.trials, *snapshot.replaced], key=lambda trial: trial.started)
    kept = {
        name: {file: snapshot.read_code(code, file) for file in code.files}
        for name, code in header.code.items()
    }
    sources = [*(each for files in kept.values() for each in files.items())]
    sources += [(str(place), text) for place, text in project_files(snapshot).items()]
    given = [header.sweep.as_spec(), header.written, header.sweep.facts]
    credentials = Credentials(
        [repr(given), snapshot.tracking_uri or "", *(trial.reason for trial in trials)]
        + [text.decode(errors="replace") for file, text in sources if not file.endswith(".py")],
        [text.decode(errors="replace") for file, text in sources if file.endswith(".py")],
    )
    holders = sorted({file for file, text in sources if _cleaned(text, credentials) != text})
    spec = snapshot.sweep.as_spec()
    holders += [SPEC] * (mapped(spec, str) != credentials.out_of_json(spec))
    if holders:
        notes.append(
            f"Credentials were replaced by *** in {', '.join(holders)}. Put in your own to run it. "
            "That is an edit, so it runs from scratch, and confirmations may get other seeds."
        )

    # A version of the code is named by its contents, so one that was cleaned gets a new name.
    versions, ids = {}, {"": ""}
    for name, code in header.code.items():
        files = {file: _cleaned(text, credentials) for file, text in kept[name].items()}
        digests = {file: hashlib.sha256(text).hexdigest() for file, text in files.items()}
        code = code.model_copy(update={"files": digests})
        versions[code.id], ids[name] = code, code.id
        for file, text in files.items():
            _write(folder / code_path(code.id, file), text)

    if header.state == "running":
        notes.append("The sweep had not ended, so the bundle has the trials so far.")
    if any(PROBES in trial.files for trial in trials):
        notes.append("The report and the probes do show a few of the data's images.")
    winners = winner_marks(snapshot)
    losers = {trial.key for trial in trials if trial.has_weights and trial.key not in winners}
    changes = {
        # As another sweep, it can't write into the sender's MLflow experiment, which has more.
        "id": uuid.uuid4().hex,
        "state": "interrupted" if header.state == "running" else header.state,
        "dropped_weights": sorted(losers.union(header.dropped_weights)),
        "code": versions,
        "code_id": ids[header.code_id],
    }
    folder.mkdir(parents=True, exist_ok=True)
    workspace = Workspace(folder, notify=None)
    stored = credentials.out_of_json(relative_data(header.model_dump(mode="json")))
    workspace.save_header(Header.from_json(stored).model_copy(update=changes))
    for trial in trials:
        gone = _LOGS if trial.key in winners else (*_LOGS, *MODEL_FILES)
        names = [name for name in trial.files if trial.is_over and name not in gone]
        files = {name: snapshot.read(trial, name) for name in names}
        if credentials.are_in(files.get(FOLDER, b"")):
            del files[FOLDER]
            notes.append(f"What {trial.key} saved is left out, since it holds a credential.")
        clean = Trial.from_json(credentials.out_of_json(trial.to_json()))
        clean.environment.pop("host", None)  # which may give away who wrote a paper
        clean = replace(clean, files={}, checkpoint=None, code=ids[trial.code])
        if not trial.is_over:  # Without its checkpoint, it starts over.
            reported = {name for point in trial.curve for name in point.metrics}
            costs = {name: cost for name, cost in trial.metrics.items() if name not in reported}
            clean = replace(clean, state="interrupted", curve=(), metrics=costs)
        workspace.save(clean, files, durable=False)
    return workspace.snapshot({}), credentials, notes


def check_names(snapshot: Snapshot) -> None:
    """A record may come from anywhere, and its names become paths."""
    trials, versions = [*snapshot.trials, *snapshot.replaced], snapshot.header.code
    names = [snapshot.sweep.name, *versions, *(n for t in trials for n in (t.key, *t.files))]
    paths = [file for code in versions.values() for file in code.files]
    for name in (*names, *paths):
        if not is_inside(name) or ("/" in name and name not in paths):
            raise InputError(f"The sweep's record names {name!r:.80}, which is outside its folder.")


def is_inside(path: str) -> bool:
    return not ({"", ".", ".."} & set(path.split("/")) or {"\\", "\0"} & set(path))


def _cleaned(content: bytes, credentials: Credentials) -> bytes:
    text = content.decode(errors="surrogateescape")
    return credentials.out_of_code(text).encode(errors="surrogateescape")


def _write(path: Path, content: bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path
