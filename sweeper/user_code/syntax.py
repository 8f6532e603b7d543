"""A Python file as the statements behind each of its names, read without running it."""

import ast
import functools
import hashlib
import importlib.util
import symtable
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

Chain = tuple[str, ...]
"""A name with its attributes, as in `layers.Block`."""
EFFECTS = ""
"""Stands for the statements that may act on anything, and so count wherever the file is used."""

_FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef
_IMPORTS = ast.Import | ast.ImportFrom
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")
_IMPORT_BY_NAME = ("import_module", "__import__")
_SCRIPT_TESTS = ("__name__ == '__main__'", "'__main__' == __name__")
_IDLE_CALLS = ("print", "sys.path.append", "sys.path.insert")


class Statement:
    """One at the top level of a file."""

    def __init__(self, node: ast.stmt, package: str) -> None:
        self.node, self._package = node, package

    @functools.cached_property
    def digest(self) -> str:
        return _digest_of_text(_canonical(self.node))

    @functools.cached_property
    def imports(self) -> list[tuple[str, Chain, Chain]]:
        """Each name that it imports at any depth, what that stands for, and what gets loaded."""
        return self._imports_in(self.nodes(ast.Import, ast.ImportFrom))

    @functools.cached_property
    def loaded_at_once(self) -> list[Chain]:
        nodes = _run_at_once(self.node) if self.imports else ()
        return [loaded for _, _, loaded in self._imports_in(nodes)]

    @functools.cached_property
    def imported_by_name(self) -> list[ast.expr]:
        """The argument of each `import_module`."""
        return [
            call.args[0]
            for call in self.nodes(ast.Call)
            if call.args
            and getattr(call.func, "attr", getattr(call.func, "id", "")) in _IMPORT_BY_NAME
        ]

    @functools.cached_property
    def chains(self) -> set[Chain]:
        attributes = self.nodes(ast.Attribute)
        inner = {attribute.value for attribute in attributes}
        ends = (node for node in [*attributes, *self.nodes(ast.Name)] if node not in inner)
        return {chain for chain in map(_chain_of, ends) if chain}

    @functools.cached_property
    def texts(self) -> set[str]:
        return {node.value for node in self.nodes(ast.Constant) if isinstance(node.value, str)}

    @functools.cached_property
    def watches_subclasses(self) -> bool:
        names = {node.attr for node in self.nodes(ast.Attribute)}
        names |= {node.name for node in self.nodes(ast.FunctionDef)}
        return not names.isdisjoint({"__init_subclass__", "__subclasses__"})

    def is_global(self, name: str) -> bool:
        """Whether it takes this name from its module. A parameter of that name is another thing."""
        return name not in self._local_names or name in self._global_names

    def nodes(self, *kinds: type[ast.AST]) -> list[Any]:
        """Its nodes of these kinds, at any depth."""
        return [node for kind in kinds for node in self._by_kind.get(kind, ())]

    @functools.cached_property
    def _by_kind(self) -> dict[type, list[ast.AST]]:
        found, due = defaultdict(list), list[Any]([self.node])
        for node in due:
            if type(node) is list:
                due += node
            elif fields := getattr(node, "_fields", None):
                found[type(node)].append(node)
                due += [getattr(node, name, None) for name in fields]
        return found

    @functools.cached_property
    def _local_names(self) -> set[str]:
        """Those that may be, for which it is worth asking the compiler."""
        named = self.nodes(ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.ExceptHandler)
        return (
            {node.id for node in self.nodes(ast.Name) if not isinstance(node.ctx, ast.Load)}
            | {node.arg for node in self.nodes(ast.arg)}
            | {node.name for node in [*named, *self.nodes(ast.MatchAs, ast.MatchStar)]}
            | {alias for alias, _, _ in self.imports}
        )

    @functools.cached_property
    def _global_names(self) -> set[str]:
        return set(_global_names(symtable.symtable(ast.unparse(self.node), "", "exec")))

    def _imports_in(self, nodes: Iterable[ast.AST]) -> list[tuple[str, Chain, Chain]]:
        found = []
        for node in nodes:
            for alias in node.names if isinstance(node, _IMPORTS) else ():
                whole = tuple(alias.name.split("."))
                if isinstance(node, ast.ImportFrom):
                    whole = (
                        *absolute("." * node.level + (node.module or ""), self._package),
                        *whole,
                    )
                is_whole = alias.asname or isinstance(node, ast.ImportFrom)
                target = whole if is_whole else whole[:1]
                found.append((alias.asname or target[-1], target, whole))
        return found


class ParsedFile:
    def __init__(self, source: bytes, package: str) -> None:
        try:
            body = _plain(ast.parse(source).body)
        except (SyntaxError, ValueError):  # Whoever imports it reports that.
            body = ast.parse(f"raise SyntaxError({digest_of(source)!r})").body
        self.statements = [Statement(node, package) for node in _separate(body)]
        self.by_name: dict[str, list[Statement]] = defaultdict(list)
        """The statements that make or change each name."""
        self.variables: set[str] = set()
        """The names that hold something which running code could add to."""
        for statement in self.statements:
            declared = (name for node in statement.nodes(ast.Global) for name in node.names)
            for name in dict.fromkeys([*self._affected(statement.node), *declared]):
                self.by_name[name].append(statement)
        self.by_name = dict(self.by_name)
        self.imported_for_effects = {
            alias for each in self.by_name.get(EFFECTS, ()) for alias, _, _ in each.imports
        }
        """What the statements that may act on anything import, which may be `*`."""

    @functools.cached_property
    def texts(self) -> set[str]:
        return set().union(*(statement.texts for statement in self.statements))

    def is_like(self, other: "ParsedFile") -> bool:
        return self is other or self._digests() == other._digests()

    def may_have(self, name: str) -> bool:
        return (
            name in self.by_name
            or name in self.imported_for_effects
            or "*" in self.imported_for_effects
        )

    def _digests(self) -> list[str]:
        return [statement.digest for statement in self.statements]

    def _affected(self, node: ast.AST) -> Iterator[str]:
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                yield EFFECTS if node.name == "__getattr__" else node.name
            case ast.Import() | ast.ImportFrom():
                for alias in node.names:
                    yield (alias.asname or alias.name.partition(".")[0]).replace("*", EFFECTS)
            case ast.Name(ctx=ast.Store() | ast.Del()):
                yield node.id
            case (
                ast.Attribute(ctx=ast.Store() | ast.Del())
                | ast.Subscript(ctx=ast.Store() | ast.Del())
            ):
                yield self._owner(node)
            case ast.Expr(value=ast.Call(func=called)) if ast.unparse(called) in _IDLE_CALLS:
                return
            case ast.Expr(value=ast.Call(func=ast.Attribute() as method, args=arguments)):
                yield self._owner(method)
                yield from {a.id for a in arguments if isinstance(a, ast.Name)} & self.variables
            case ast.Expr() | ast.Raise():
                yield EFFECTS
            case _:
                for child in ast.iter_child_nodes(node):
                    yield from self._affected(child)
        if isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(
            node.value, ast.Call | ast.Dict | ast.List | ast.Set
        ):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            self.variables |= {target.id for target in targets if isinstance(target, ast.Name)}

    def _owner(self, node: ast.AST) -> str:
        """What is changed through this attribute or item, if the file itself made that."""
        while isinstance(node, ast.Attribute | ast.Subscript):
            node = node.value
        return node.id if isinstance(node, ast.Name) and node.id in self.variables else EFFECTS


parse_file = functools.lru_cache(maxsize=4096)(ParsedFile)


def digest_of(value: Any) -> str:
    return _digest_of_text(repr(value))


def _digest_of_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def absolute(name: str, package: str) -> Chain:
    with suppress(ImportError):
        name = importlib.util.resolve_name(name, package)
    return tuple(name.split("."))


def chains_in(node: ast.expr) -> set[Chain]:
    return Statement(ast.Expr(node), "").chains


def _chain_of(node: ast.AST) -> Chain:
    attributes: Chain = ()
    while isinstance(node, ast.Attribute):
        attributes, node = (node.attr, *attributes), node.value
    return (node.id, *attributes) if isinstance(node, ast.Name) else ()


def _plain(block: list[Any]) -> list[Any]:
    """Without what can't change a result: docstrings, signatures' types, a script's part."""
    kept = []
    for node in block:
        for name in _BLOCKS:
            if inner := getattr(node, name, None):
                setattr(node, name, _plain(inner) or ([] if name == "orelse" else [ast.Pass()]))
        match node:
            case ast.Pass() | ast.Expr(value=ast.Constant()):
                continue
            case ast.If(test=ast.Compare() as test) if ast.unparse(test) in _SCRIPT_TESTS:
                kept += node.orelse
                continue
            case ast.FunctionDef(args=given) | ast.AsyncFunctionDef(args=given):
                node.returns, starred = None, filter(None, [given.vararg, given.kwarg])
                for argument in (*given.posonlyargs, *given.args, *given.kwonlyargs, *starred):
                    argument.annotation = None
        kept.append(node)
    return kept


def _separate(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """With one name to an import."""
    for node in body:
        match node:
            case ast.Import():
                yield from (ast.Import([alias]) for alias in node.names)
            case ast.ImportFrom():
                yield from (ast.ImportFrom(node.module, [each], node.level) for each in node.names)
            case _:
                yield node


def _run_at_once(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    if not isinstance(node, _FUNCTIONS):
        for child in ast.iter_child_nodes(node):
            yield from _run_at_once(child)


def _global_names(table: symtable.SymbolTable) -> Iterator[str]:
    for symbol in table.get_symbols():
        # A class's body looks in the module for a name that it has not set yet.
        if symbol.is_global() or not isinstance(table, symtable.Function):
            yield symbol.get_name()
    for inner in table.get_children():
        yield from _global_names(inner)


def _canonical(node: Any) -> str:
    """Without empty fields, of which each version of Python has others."""
    kind = type(node)
    if kind is ast.Constant:
        return repr(repr(node.value))
    if kind is ast.Name:  # the commonest
        return f"('Name', [('ctx', ('{type(node.ctx).__name__}', [])), ('id', {node.id!r})])"
    if kind is list:
        return f"[{', '.join(map(_canonical, node))}]"
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = []
    for name in _in_order(node._fields):
        if value := getattr(node, name, None):
            fields.append(f"('{name}', {_canonical(value)})")
    return f"('{kind.__name__}', [{', '.join(fields)}])"


@functools.cache
def _in_order(fields: tuple[str, ...]) -> list[str]:
    return sorted(fields)
