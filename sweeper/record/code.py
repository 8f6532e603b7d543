"""What a sweep keeps of the user's code, and of the trials that an edit to it put out of date."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Self

from pydantic import BaseModel

from sweeper.spec.space import Space
from sweeper.text import wording
from sweeper.user_code.provenance import PresentCode
from sweeper.user_code.session_code import SESSION_FILE
from sweeper.user_code.syntax import digest_of

_NAMES_SHOWN = 3


class Code(BaseModel, frozen=True):
    """The user's code as one run found it."""

    files: dict[str, str]
    """The SHA-256 of each file that is kept."""
    definitions: dict[str, dict[str, str]]
    """For each reference, a digest of each `FILE:NAME` that it runs."""
    imports: dict[str, list[str]]
    """For each reference, the files that it imports."""
    commit: str
    packages: dict[str, str]
    """The versions of those that the code imports."""

    @classmethod
    def of(cls, present: PresentCode) -> Self:
        return cls(
            files={file: hashlib.sha256(text).hexdigest() for file, text in present.files.items()},
            definitions=present.definitions,
            imports=present.imports,
            commit=present.commit(),
            packages=present.packages(),
        )

    @property
    def id(self) -> str:
        return digest_of((self.files, self.definitions, self.commit))


class Replacement(BaseModel, frozen=True):
    """A contestant's trials from before an edit, with what they were trained under."""

    contestant: str
    keys: list[str]
    space: Space
    fingerprint: str
    traces: dict[str, str]


def code_path(code_id: str, file: str = "") -> str:
    """Within the sweep's folder, and within the artifacts of its summary run."""
    return f"code/{code_id}/{file}"


def differences(before: Mapping[str, str], after: Mapping[str, str]) -> set[str]:
    """The definitions that were edited or, failing those, the ones that came or went."""
    return rewritten(before, after) or before.keys() ^ after.keys()


def rewritten(before: Mapping[str, str], after: Mapping[str, str]) -> set[str]:
    return {key for key in before if after.get(key, before[key]) != before[key]}


def describe_definitions(keys: Iterable[str]) -> str:
    """As in `mine.py (Block, Net)`."""
    by_file: dict[str, list[str]] = defaultdict(list)
    for file, _, name in (key.rpartition(":") for key in sorted(keys)):
        place = "your notebook or script" if file == SESSION_FILE else file
        by_file[place] += [name] if name[:1].isidentifier() else []
    parts = [
        f"{f} ({', '.join(names[:_NAMES_SHOWN])})" if names else f for f, names in by_file.items()
    ]
    return wording.listed(parts[:_NAMES_SHOWN] + ["other files"] * (len(parts) > _NAMES_SHOWN))
