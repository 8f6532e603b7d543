"""Finding the credentials in a sweep's record and code, so that they are not handed on."""

import os
import re
from collections.abc import Iterable
from typing import Any

from sweeper.record.locations import redact

_SURE_NAME = "(?:password|passwd|secret|(?:api|access|secret)[_-]?key)"
_CHARACTER = r"[\w+/.=!@#%$*^~?-]"
_MIXED = rf"(?![./$])(?={_CHARACTER}*\d)(?={_CHARACTER}*[a-z]){_CHARACTER}{{8,}}"
_RANDOM = rf"(?![./$])(?={_CHARACTER}*[a-z\d]{{20}}){_CHARACTER}+"
_ANY = r"""(?!(?-i:[A-Z]+_[A-Z_]+)\b|(?:true|false|null|none)\b)\w[^\s"'\\]*"""
"""But for a switch, and the name of an environment variable."""
_NAMED = [
    (_SURE_NAME, _MIXED),
    ("(?:password|passwd|secret|key|token)", _RANDOM),  # A model has keys and tokens too.
]
_BEFORE_BARE = r"""(?:--[\w-]*{0} +|{0}(?: *= *|: +))["']?"""
_QUOTED = [re.compile(rf"""(?i){n}["']?\]?\s*[:=,]\s*["']({value})["']""") for n, value in _NAMED]
_BARE = [re.compile(rf"(?i){_BEFORE_BARE.format(n)}({value})") for n, value in _NAMED]
_QUOTED_WORD = re.compile(rf"""(?i)({_SURE_NAME}["']?\]?\s*[:=]\s*["'])({_ANY})(?=["'])""")
_BARE_WORD = re.compile(rf"(?i)({_BEFORE_BARE.format(_SURE_NAME)})(?![\w.]*\()({_ANY})")
_OF_SERVICES = re.compile(
    r"\b(?:hf_|gh[pousr]_|AKIA)[A-Za-z\d]{16,}|\bsk-[\w-]{32,}"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\S]*?-----END [A-Z ]*PRIVATE KEY-----"
)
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
        # A password that may be an ordinary word is removed beside its name or from its URI, and
        # not from all else.
        passwords = (each for text in everything for each in _IN_URI.findall(text))
        known |= {each for each in passwords if re.fullmatch(_MIXED, each, re.IGNORECASE)}
        words = [each for text in texts for each in _BARE_WORD.findall(text)]
        words += [each for text in everything for each in _QUOTED_WORD.findall(text)]
        cleaned = dict.fromkeys(known, _HIDDEN) | {n + word: n + _HIDDEN for n, word in words}
        self._cleaned = dict(sorted(cleaned.items(), key=lambda pair: -len(pair[0])))

    def are_in(self, content: bytes) -> bool:
        return any(each.encode(errors="surrogateescape") in content for each in self._cleaned)

    def out_of_json(self, value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {self.out_of_json(k): self.out_of_json(inner, k) for k, inner in value.items()}
        if isinstance(value, list | tuple):
            return [self.out_of_json(inner, key) for inner in value]
        if not isinstance(value, str):
            return value
        # A key with a slash is a metric's, as in `test/secret`.
        is_named = re.fullmatch(f"(?i)[^/]*{_SURE_NAME}", key) and re.match(f"(?i){_ANY}", value)
        return _HIDDEN if is_named else self.out_of_code(redact(value))

    def out_of_code(self, text: str) -> str:
        """A URI whose password the code fills in stays as it is."""
        text = _OF_SERVICES.sub(_HIDDEN, text)
        for secret, cleaned in self._cleaned.items():
            text = text.replace(secret, cleaned)
        return _IN_URI.sub(lambda found: found[0].removesuffix(found[1]) + _HIDDEN, text)
