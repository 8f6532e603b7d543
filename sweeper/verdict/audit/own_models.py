"""Warnings about the user's own code: its habits, and changes to what the arms have in common."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

from sweeper.record.code import describe_definitions, rewritten
from sweeper.record.snapshot import Snapshot
from sweeper.text import wording


def habits_of_models(snapshot: Snapshot) -> list[str]:
    """Each warning starts with its arm's name."""
    compared = tuple(f"{arm}: " for arm in snapshot.sweep.arm_names)
    return [warning for warning in snapshot.header.model_warnings if warning.startswith(compared)]


def edits_between_sweeps(snapshot: Snapshot) -> Iterator[str]:
    """Within one sweep there are none, since an edit replaces every trial that it touches."""
    ran: dict[str, dict[str, str]] = defaultdict(dict)
    for name, sweep in snapshot.origins.items():
        for reference in (
            snapshot.sweep.contestants[name].user_code if name in snapshot.sweep.contestants else ()
        ):
            ran[sweep.name] |= sweep.definitions.get(reference, {})
    for one, other in combinations(ran, 2):
        if edited := rewritten(ran[one], ran[other]):
            yield (
                f"{describe_definitions(edited)} was edited between {one} and {other}, so a "
                "difference between their arms may come from that edit. Unless that is what you "
                "are studying, run one of them again with `--retrain-changed`."
            )


def upgraded_packages(snapshot: Snapshot) -> Iterator[str]:
    header, versions = snapshot.header, defaultdict(set)
    for name in {trial.code for trial in snapshot.trials} & header.code.keys():
        for package, version in header.code[name].packages.items():
            versions[package].add(version)
    for package, found in sorted(versions.items()):
        if len(found) > 1:
            yield (
                f"Your code imports {package}, and trials ran with its versions "
                f"{wording.listed(sorted(found))}. If they train differently, start a new sweep."
            )
