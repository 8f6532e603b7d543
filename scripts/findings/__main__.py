"""Stores sweeps' results in docs/findings/, and makes the tables of docs/findings.md from them."""

import argparse
import difflib
import sys
from pathlib import Path

from scripts.findings import page, stored
from sweeper.errors import InputError, SweeperError
from sweeper.record.workspace import read_stored
from sweeper.verdict.verdict import compare

PAGE = Path(__file__).parents[2] / "docs" / "findings.md"


def store(home: Path, name: str, folder: Path) -> None:
    snapshot = read_stored(home, name)
    if snapshot is None:
        raise InputError(f"There is no {home / 'sweeps' / name / 'journal'}.")
    stored.write(snapshot, folder)
    # The tables show no warnings, so whoever writes the prose has to see them here.
    print(compare(stored.read(folder, name)))


def tables(path: Path, check: bool) -> None:
    old = path.read_text(encoding="utf-8")
    new = page.with_fresh_tables(old, path.with_suffix(""))
    if not check:
        path.write_text(new, encoding="utf-8")
    elif new != old:
        lines = difflib.unified_diff(old.splitlines(), new.splitlines(), n=0, lineterm="")
        raise InputError(
            f"{path.name} differs from the stored results. Run `python -m scripts.findings "
            "tables`.\n" + "\n".join(list(lines)[2:])
        )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m scripts.findings", description=__doc__)
    parser.add_argument("--page", type=Path, default=PAGE, help="default: docs/findings.md")
    steps = parser.add_subparsers(dest="step", required=True)
    storing = steps.add_parser("store", help="keep a finished sweep's results beside the page")
    storing.add_argument("home", type=Path, help="the workspace; only the journal is read")
    storing.add_argument("name", help="the sweep")
    making = steps.add_parser("tables", help="rewrite the page's tables")
    making.add_argument("--check", action="store_true", help="fail if that would change the page")
    given = parser.parse_args(arguments)
    try:
        if given.step == "store":
            store(given.home, given.name, given.page.with_suffix(""))
        else:
            tables(given.page, given.check)
    except SweeperError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
