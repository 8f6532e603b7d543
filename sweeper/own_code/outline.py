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
_IDLE_CALLS = ("print", "sys.path.append", "sys.path.insert")


class Statement:
    """One at the top level of a file."""

    def __init__(self, node: ast.stmt, package: str) -> None:
        self.node, self._package = node, package

    @functools.cached_property
    def digest(self) -> str:
        return digest_of(_canonical(self.node))

    @functools.cached_property
    def imports(self) -> list[tuple[str, Chain, Chain]]:
        """Each name that it imports at any depth, what that stands for, and what gets loaded."""
        return self._imports_in(ast.walk(self.node))

    @functools.cached_property
    def loaded_at_once(self) -> list[Chain]:
        return [loaded for _, _, loaded in self._imports_in(_run_at_once(self.node))]

    @functools.cached_property
    def chains(self) -> set[Chain]:
        return chains_in(self.node)

    @functools.cached_property
    def global_names(self) -> set[str]:
        """Those that it takes from its module. A parameter of the same name is not one."""
        return set(_global_names(symtable.symtable(ast.unparse(self.node), "", "exec")))

    @functools.cached_property
    def texts(self) -> set[str]:
        constants = (node.value for node in ast.walk(self.node) if isinstance(node, ast.Constant))
        return {value for value in constants if isinstance(value, str)}

    @functools.cached_property
    def watches_subclasses(self) -> bool:
        names = (getattr(node, "name", getattr(node, "attr", "")) for node in ast.walk(self.node))
        return not {"__init_subclass__", "__subclasses__"}.isdisjoint(names)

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


class Outline:
    def __init__(self, source: bytes, package: str) -> None:
        try:
            tree = ast.fix_missing_locations(_Plain().visit(ast.parse(source)))
        except (SyntaxError, ValueError):  # Whoever imports it reports that.
            tree = ast.parse(f"raise SyntaxError({digest_of(source)!r})")
        self.digest = digest_of(_canonical(tree))
        self.statements = [Statement(node, package) for node in _separate(tree.body)]
        self.behind: dict[str, list[Statement]] = defaultdict(list)
        """The statements that make or change each name."""
        self.variables: set[str] = set()
        """The names that hold something which running code could add to."""
        for statement in self.statements:
            for name in set(self._affected(statement.node)):
                self.behind[name].append(statement)
        self.behind = dict(self.behind)

    def _affected(self, node: ast.AST) -> Iterator[str]:
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                yield EFFECTS if node.name == "__getattr__" else node.name
                for inner in ast.walk(node):
                    yield from inner.names if isinstance(inner, ast.Global) else ()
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


outline_of = functools.lru_cache(maxsize=1024)(Outline)


def digest_of(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]


def absolute(name: str, package: str) -> Chain:
    with suppress(ImportError):
        name = importlib.util.resolve_name(name, package)
    return tuple(name.split("."))


def chains_in(node: ast.AST) -> set[Chain]:
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes.insert(0, node.attr)
        node = node.value
    if isinstance(node, ast.Name):
        return {(node.id, *attributes)}
    return set().union(*map(chains_in, ast.iter_child_nodes(node)))


class _Plain(ast.NodeTransformer):
    """Leaves out what can't change a result: docstrings, signatures' types, a script's part."""

    def visit_Expr(self, node: ast.Expr) -> Any:
        return None if isinstance(node.value, ast.Constant) else self.generic_visit(node)

    def visit_Pass(self, node: ast.Pass) -> Any:
        return None

    def visit_arg(self, node: ast.arg) -> Any:
        return ast.arg(node.arg)

    def visit_If(self, node: ast.If) -> Any:
        is_script = ast.unparse(node.test) in ("__name__ == '__main__'", "'__main__' == __name__")
        self.generic_visit(node)
        return node.orelse if is_script else node

    def generic_visit(self, node: ast.AST) -> Any:
        blocks = [name for name in ("body", "finalbody") if getattr(node, name, None)]
        super().generic_visit(node)
        for name in blocks:
            setattr(node, name, getattr(node, name) or [ast.Pass()])
        if isinstance(node, _FUNCTIONS):
            node.returns = None
        return node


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


def _canonical(node: Any) -> Any:
    """Without empty fields, of which each version of Python has others."""
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if isinstance(node, ast.AST):
        fields = ((name, _canonical(value)) for name, value in ast.iter_fields(node))
        return type(node).__name__, sorted((name, value) for name, value in fields if value)
    return list(map(_canonical, node)) if isinstance(node, list) else node
