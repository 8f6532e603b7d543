"""Which of the user's definitions a reference runs, so that an edit elsewhere is no change to it.

The digests are stored with sweeps. Whatever alters them makes every stored sweep look edited.
"""

import ast
import functools
import gc
import json
import os
import pkgutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from sweeper.user_code.syntax import (
    EFFECTS,
    Chain,
    ParsedFile,
    Statement,
    absolute,
    chains_in,
    digest_of,
    parse_file,
)
from sweeper.user_code.tracebacks import is_users_file

CONTENTS = "*"
"""In place of a name, for a file of settings that the code reads."""

_NEVER_THE_USERS = {"sweeper", "torch", "torchvision", "numpy", *sys.builtin_module_names}
_LOOK_UP_BY_NAME = {("globals",), ("eval",), ("exec",), ("sys", "modules")}
_SETTINGS = (".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".py")
_WRITING_MODES, _WRITERS = {"w", "wb"}, {"dump", "safe_dump", "write_text"}
_ALL_NAMES = ("*", "__dict__")


@dataclass(frozen=True)
class LocalModule:
    name: str
    path: Path | None
    """None for a folder without an `__init__.py`."""
    folders: tuple[str, ...]
    """Of its submodules."""

    @functools.cached_property
    def source(self) -> bytes:
        return self.path.read_bytes() if self.path else b""

    @property
    def file(self) -> str:
        """Relative to the folder that it is imported from."""
        return self.name.replace(".", "/") + ("/__init__.py" if self.folders else ".py")

    @property
    def root(self) -> Path:
        """The folder that it is imported from."""
        assert self.path
        return self.path.parents[self.file.count("/")]

    @property
    def package(self) -> str:
        return self.name if self.folders else self.name.rpartition(".")[0]

    @functools.cached_property
    def parsed(self) -> ParsedFile:
        return parse_file(self.source, self.package)


class Reach:
    """It errs on the side of too much: a class counts whole, and so does a look-up by name."""

    def __init__(self) -> None:
        self.definitions: dict[str, str] = {}
        """A digest for each `FILE:NAME`."""
        self.modules: dict[str, LocalModule] = {}
        """Those that get imported, each after the ones that it imports."""
        self.libraries: set[str] = set()
        self._found: dict[str, LocalModule | None] = {}
        self._due: list[tuple[LocalModule, Chain]] = []
        self._seen: set[tuple[str, Chain]] = set()
        self._expanded: set[tuple[str, Statement]] = set()
        self._whole: set[str] = set()
        self._texts: set[str] = set()
        self._variables: set[str] = set()
        self._has_watchers = self._watches_subclasses = False
        """Whether anything that is imported, or that is run, keeps track of subclasses."""
        self._hooks: dict[tuple[str, Chain], Reach] = {}

    def add(self, target: Chain) -> None:
        """`target` is a module's dotted name, and then any attributes."""
        with _collector_paused():
            self._follow(target)
            self._work()
            while self._add_unnamed():
                self._work()

    def _work(self) -> None:
        while self._due:
            module, chain = self._due.pop()
            if (module.name, chain) not in self._seen:
                self._seen.add((module.name, chain))
                self._visit(module, chain)

    def _follow(self, target: Chain, attributes: Chain = (), is_imported: bool = False) -> None:
        """An import statement finds its module among files, whatever names the packages bind.

        Following those too would never end, where a package has `from .net import net`.
        """
        whole = (*target, *attributes)
        for depth, module in enumerate(self._import(whole), start=1):
            if is_imported and depth < len(target) - 1:
                self._count(module, whole[depth])
            elif rest := whole[depth:]:
                self._due.append((module, rest))
            else:
                self._take_whole(module)

    def _take_whole(self, module: LocalModule) -> None:
        if module.name not in self._whole:
            self._whole.add(module.name)
            for each in self.modules.values():
                if f"{each.name}.".startswith(f"{module.name}."):
                    self._due += [(each, (name,)) for name in (*each.parsed.by_name, "*")]

    def _import(self, target: Chain) -> list[LocalModule]:
        """The user's modules along a dotted name."""
        along: list[LocalModule] = []
        for depth in range(1, len(target) + 1):
            name = ".".join(target[:depth])
            if name not in self._found:
                self._found[name] = module = _find(name, along[-1] if along else None)
                if module:
                    self._enter(module)
            if (module := self._found[name]) is None:
                break
            along.append(module)
        if not along:
            self.libraries.add(target[0])
        return along

    def _enter(self, module: LocalModule) -> None:
        for statement in module.parsed.statements:
            for loaded in statement.loaded_at_once:
                self._import(loaded)
        self.modules[module.name] = module
        self._has_watchers |= any(each.watches_subclasses for each in module.parsed.statements)
        self._due.append((module, (EFFECTS,)))
        # Or what counts would depend on which of the two was met first.
        if any(module.name.startswith(f"{package}.") for package in self._whole):
            self._take_whole(module)

    def _visit(self, module: LocalModule, chain: Chain) -> None:
        name, by_name = chain[0], module.parsed.by_name
        if name in _ALL_NAMES:
            self._take_whole(module)
        for statement in [*by_name.get(name, []), *by_name.get(EFFECTS, [])]:
            for alias, target, _ in statement.imports:
                if alias == name:
                    self._follow(target, chain[1:], is_imported=True)
                elif alias == "*" and name != EFFECTS:
                    self._follow((*target[:-1], name), chain[1:], is_imported=True)
        self._count(module, name)

    def _count(self, module: LocalModule, name: str) -> None:
        statements, key = module.parsed.by_name.get(name), f"{module.file}:{name}"
        if not statements or key in self.definitions:
            return
        self.definitions[key] = _digest(statements)
        if name in module.parsed.variables:
            self._variables.add(key)
        for statement in statements:
            if (module.name, statement) not in self._expanded:
                self._expanded.add((module.name, statement))
                self._expand(module, statement)

    def _expand(self, module: LocalModule, statement: Statement) -> None:
        for alias, target, loaded in statement.imports:
            self._import(loaded)
            for chain in statement.chains:
                if chain[0] == alias:
                    self._follow(target, chain[1:], is_imported=True)
        self._due += [
            (module, chain)
            for chain in statement.chains
            if module.parsed.may_have(chain[0]) and statement.is_global(chain[0])
        ]
        self._texts |= statement.texts
        self._watches_subclasses |= statement.watches_subclasses
        if any(chain[:2] in _LOOK_UP_BY_NAME for chain in statement.chains):
            self._take_whole(module)
        for name in _imported_by_name(module, statement):
            self._follow(absolute(name, module.package))
        for name, path in _settings_read(module, statement):
            self.definitions[f"{name}:{CONTENTS}"] = settings_digest(path.read_bytes())

    def _add_unnamed(self) -> bool:
        """Definitions that a decorator or a base class enters in a table, or that a text names."""
        for module in list(self.modules.values()):
            for name, statements in module.parsed.by_name.items():
                if (module.name, (name,)) not in self._seen and any(
                    self._is_registered(module, name, each.node) for each in statements
                ):
                    self._due.append((module, (name,)))
        return bool(self._due)

    def _is_registered(self, module: LocalModule, name: str, node: ast.stmt) -> bool:
        if not isinstance(node, ast.FunctionDef | ast.ClassDef):
            return False
        if node.decorator_list and name in self._texts:  # as in `timm.create_model("mine")`
            return True
        if any(h._variables & self._variables for h in self._behind(module, node.decorator_list)):
            return True
        bases = node.bases if isinstance(node, ast.ClassDef) and self._has_watchers else []
        return any(
            base.definitions.keys() & self.definitions
            for base in self._behind(module, bases)
            if base._watches_subclasses or self._watches_subclasses
        )

    def _behind(self, module: LocalModule, expressions: list[ast.expr]) -> Iterator["Reach"]:
        for chain in set().union(*map(chains_in, expressions)):
            if (module.name, chain) not in self._hooks:
                self._hooks[module.name, chain] = hook = Reach()
                hook._found, hook._due = dict(self._found), [(module, chain)]
                hook._work()
            yield self._hooks[module.name, chain]


def settings_digest(text: bytes) -> str:
    lines = (line.rstrip() for line in text.splitlines())
    return digest_of([line for line in lines if line and not line.lstrip().startswith(b"#")])


@contextmanager
def _collector_paused() -> Iterator[None]:
    """It would search the growing syntax trees again and again, and they hold no cycles."""
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()


def _digest(statements: list[Statement]) -> str:
    """An import counts by what the name stands for, however often it is made."""
    imports = [each for each in statements if isinstance(each.node, ast.Import | ast.ImportFrom)]
    targets = {target for each in imports for _, target, _ in each.imports}
    return digest_of((sorted(targets), [each.digest for each in statements if each not in imports]))


def _find(name: str, parent: LocalModule | None) -> LocalModule | None:
    """Where `import` would find it, if it is the user's. Nothing is run."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    if parent:
        # By its last part, or a folder without `__init__.py` would need its parent imported.
        spec = spec or PathFinder.find_spec(name.rpartition(".")[2], list(parent.folders))
    elif name in _NEVER_THE_USERS or not name.isidentifier() or name.startswith("__"):
        return None
    elif name not in sys.modules:
        spec = find_spec(name)
    if spec is None:
        return None
    places = spec.submodule_search_locations
    folders = tuple(getattr(places, "_path", places) or ())
    path = Path(spec.origin) if spec.origin and spec.has_location else None
    if not (path.suffix == ".py" and path.is_file() if path else folders):
        return None
    is_users = parent or is_users_file(str(path or folders[0])) or name in _built_here()
    return LocalModule(name, path, folders) if is_users else None


@functools.cache
def _built_here() -> set[str]:
    """What pip installed from a folder, since that changes while its version stays."""
    return {
        file.parts[0].removesuffix(".py")
        for each in metadata.distributions()
        if "dir_info" in json.loads(each.read_text("direct_url.json") or "{}")
        if "conda" not in (each.read_text("INSTALLER") or "")
        for file in each.files or ()
    }


def _imported_by_name(module: LocalModule, statement: Statement) -> Iterator[str]:
    """What `import_module` may be given: a name that is worked out could be any in its folder."""
    if module.path is None:
        return
    for given in statement.imported_by_name:
        start = given
        while isinstance(start, ast.JoinedStr | ast.BinOp):
            start = start.left if isinstance(start, ast.BinOp) else start.values[0]
        known = str(start.value) if isinstance(start, ast.Constant) else ""
        if known and start is given:
            yield known
            continue
        package = known.rpartition(".")[0].lstrip(".") or module.package
        for found in pkgutil.iter_modules([str(module.root.joinpath(*package.split(".")))]):
            yield f"{package}.{found.name}".lstrip(".")


def _settings_read(module: LocalModule, statement: Statement) -> Iterator[tuple[str, Path]]:
    names = [text for text in statement.texts if text.endswith(_SETTINGS)]
    if not (names and module.path):
        return
    if statement.texts & _WRITING_MODES or {chain[-1] for chain in statement.chains} & _WRITERS:
        return
    bases = (module.path.parent, Path(), module.root)
    # A path may be written in pieces, as in `HERE / "configs" / "net.yaml"`.
    folders = [text for text in module.parsed.texts if _found_in(bases, text, os.path.isdir)]
    for name in names:
        joined = [f"{folder.rstrip('/')}/{name}" for folder in folders]
        for each in [name] if _found_in(bases, name, os.path.isfile) else joined:
            if path := _found_in(bases, each, os.path.isfile):
                yield each, path


def _found_in(bases: Iterable[Path], name: str, is_there: Callable[[Path], bool]) -> Path | None:
    return next(filter(is_there, (base / name for base in bases)), None) if name else None
