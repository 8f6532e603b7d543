"""Components: the things that a spec picks by name, and gives keywords to.

A name is that of something built in, or the `package.module:Name` of the user's own code.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from sweeper.errors import InputError, suggest
from sweeper.spec.options import means_nothing
from sweeper.user_code import is_reference

Entry = TypeVar("Entry")


class Component(NamedTuple):
    name: Any
    keywords: dict[str, Any]

    def as_written(self) -> Any:
        return {"use": self.name, **self.keywords} if self.keywords else self.name


def component_of(written: Any) -> Component:
    """From `{use: NAME, KEYWORD: ...}`, or from a name alone."""
    if not isinstance(written, dict):
        return Component(written, {})
    return Component(written.get("use"), {k: value for k, value in written.items() if k != "use"})


class Registry(dict[str, Entry]):
    """The built-in components of one kind, by name, and the way to the user's own."""

    def __init__(
        self,
        noun: str,
        built_in: Mapping[str, Entry],
        own: Callable[[str], Entry] | None = None,
        is_optional: bool = False,
        hints: Mapping[str, str] | None = None,
    ) -> None:
        """`own` makes an entry from a reference. `hints` answer names that belong elsewhere."""
        super().__init__(built_in)
        self.noun, self.is_optional = noun, is_optional
        self._own, self._hints = own, hints or {}

    def find(self, written: Any, path: str = "") -> tuple[str, Entry]:
        """The name in its one spelling, and its entry. Raises an InputError that names `path`."""
        try:
            if self._own and is_reference(written):
                return written, self._own(written)
            if isinstance(written, str) and written.lower() in self:
                return written.lower(), self[written.lower()]
            raise InputError(f"unknown {self.noun} {written!r:.80}. {self._advice(written)}")
        except InputError as error:
            raise InputError(f"{path}: {error}" if path else str(error)) from error.__cause__

    def is_left_out(self, written: Any) -> bool:
        """Whether it is a word such as `none`, where there may be no component at all."""
        return self.is_optional and means_nothing(written)

    def _advice(self, written: Any) -> str:
        if hint := self._hints.get(str(written).lower()):
            return hint
        known = suggest(written, self) if self else ""
        if self._own is None or known.endswith("?"):
            return known
        return f"{known} Name your own as package.module:Name.".lstrip()
