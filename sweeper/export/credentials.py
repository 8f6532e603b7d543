"""Finding the credentials in a sweep's record and code, so that they are not handed on."""

import os
import re
from collections.abc import Iterable

from sweeper.record.locations import redact

_CHARACTER = r"[\w+/.=!@#%-]"
_MIXED = rf"(?![./])(?={_CHARACTER}*\d)(?={_CHARACTER}*[a-z]){_CHARACTER}{{8,}}"
_RANDOM = rf"(?![./])(?={_CHARACTER}*[a-z\d]{{20}}){_CHARACTER}+"
_NAMED = [
    ("(?:password|passwd|secret|(?:api|access|secret)[_-]?key)", _MIXED),
    ("(?:password|passwd|secret|key|token)", _RANDOM),  # A model has keys and tokens too.
]
_QUOTED = [re.compile(rf"""(?i){n}["']?\]?\s*[:=,]\s*["']({value})["']""") for n, value in _NAMED]
_BARE = [re.compile(rf"(?i)(?:--[\w-]*{n} +|{n}(?:=|: +))({value})") for n, value in _NAMED]
_OF_SERVICES = re.compile(r"\b(?:hf_|gh[pousr]_|AKIA)[A-Za-z\d]{16,}")
_IN_URI = re.compile(r"""://[^/\s:@'"]*:(?![{$%<])([^\s@/'"]+)(?=@)""")
_HIDDEN = "***"


class Credentials:
    """Those in a URI, those given to a name such as `api_key`, and those in this environment."""

    def __init__(self, texts: Iterable[str], python: Iterable[str]) -> None:
        """In `python`, only a quoted value counts, since any other is an expression."""
        texts = [*texts, *(f"{name}={value}" for name, value in os.environ.items())]
        everything = [*texts, *python]
        known = {each for text in texts for rule in _BARE for each in rule.findall(text)}
        for rule in (*_QUOTED, _OF_SERVICES):
            known.update(*map(rule.findall, everything))
        # A password that is an ordinary word is removed from its URI, and not from all else.
        passwords = (each for text in everything for each in _IN_URI.findall(text))
        known |= {each for each in passwords if re.fullmatch(_MIXED, each, re.IGNORECASE)}
        self._known = sorted(known, key=len, reverse=True)

    def are_in(self, content: bytes) -> bool:
        return any(secret.encode() in content for secret in self._known)

    def out_of_text(self, text: str) -> str:
        return self.out_of_code(redact(text))

    def out_of_code(self, text: str) -> str:
        """A URI whose password the code fills in stays as it is."""
        for secret in self._known:
            text = text.replace(secret, _HIDDEN)
        return _IN_URI.sub(lambda found: found[0].removesuffix(found[1]) + _HIDDEN, text)
