"""A finished sweep as two text files: NAME.json has what was asked, and NAME.csv a row a trial."""

import csv
import io
import json
import re
from pathlib import Path
from typing import Any

from sweeper.errors import InputError, suggest
from sweeper.record.snapshot import Header, Snapshot
from sweeper.record.trials import Trial

_FIELDS = ("number", "stage", "config_id", "repeat", "seed", "state", "search")
_HARDWARE = ("device", "auto_precision")
_ABSOLUTE_PATH = re.compile(r"""["' ](~?/[\w.-]+/[^"' ]*)""")


def write(snapshot: Snapshot, folder: Path) -> None:
    name, header = snapshot.sweep.name, snapshot.header
    if header.state != "finished":
        raise InputError(f"{name!r} is {header.state}. Only a finished sweep is a finding.")
    asked = header.model_dump(mode="json", exclude={"written", "reason"})
    files = {f"{name}.json": _json(asked) + "\n", f"{name}.csv": _csv(snapshot.trials)}
    if path := _ABSOLUTE_PATH.search("".join(files.values())):
        raise InputError(f"{name!r} names {path[1]}. Run it with paths that are relative.")
    folder.mkdir(exist_ok=True)
    for file, text in files.items():
        (folder / file).write_text(text, encoding="utf-8")


def read(folder: Path, name: str) -> Snapshot:
    """All that the analysis needs, but for learning curves and each image's prediction."""
    names = [path.stem for path in folder.glob("*.json")]
    if name not in names:
        raise InputError(f"no sweep {name!r} is stored in {folder.name}/. {suggest(name, names)}")
    header = Header.from_json(json.loads((folder / f"{name}.json").read_text(encoding="utf-8")))
    with (folder / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        trials = [_trial(row) for row in csv.DictReader(file)]
    return Snapshot(header, trials, fetch=lambda trial, file: b"")


def _json(value: Any, depth: int = 0) -> str:
    """A line for each key down to the contestants, which keeps the file short and its diffs too."""
    is_nested = isinstance(value, dict) and any(isinstance(each, dict) for each in value.values())
    if depth == 3 or not is_nested:
        return json.dumps(value, ensure_ascii=False)
    indent = "\n" + " " * depth
    lines = (f"{indent} {json.dumps(k)}: {_json(each, depth + 1)}" for k, each in value.items())
    return f"{{{','.join(lines)}{indent}}}"


def _csv(trials: list[Trial]) -> str:
    options = dict.fromkeys(key for trial in trials for key in trial.point)
    metrics = sorted({name for trial in trials for name in trial.metrics})
    text = io.StringIO()
    columns = ["arm", *_FIELDS, *_HARDWARE, *options, *metrics]
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows(map(_row, sorted(trials, key=lambda trial: (trial.contestant, trial.number))))
    return text.getvalue()


def _row(trial: Trial) -> dict[str, Any]:
    return {
        "arm": trial.contestant,
        **{field: getattr(trial, field) for field in _FIELDS},
        **{key: trial.environment.get(key) for key in _HARDWARE},
        **{key: json.dumps(value) for key, value in trial.point.items()},
        **{name: f"{value:.12g}" for name, value in trial.metrics.items()},
    }


def _trial(row: dict[str, str]) -> Trial:
    fields: dict[str, Any] = {field: row.pop(field) for field in _FIELDS if field in row}
    fields |= {
        key: int(fields[key]) for key in fields.keys() & {"number", "repeat", "seed", "search"}
    }
    fields["contestant"] = row.pop("arm")
    cells = {key: text for key, text in row.items() if text}
    hardware = {key: cells.pop(key) for key in _HARDWARE if key in cells}
    # Every metric has a slash in its name, and no option has.
    return Trial(
        **fields,
        point={key: json.loads(text) for key, text in cells.items() if "/" not in key},
        metrics={name: float(text) for name, text in cells.items() if "/" in name},
        environment=hardware,
    )
