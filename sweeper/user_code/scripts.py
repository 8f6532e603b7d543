"""The user's files that a command runs, found by reading them. A script is named by its path."""

import ast
import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

_SETTINGS = (".yaml", ".yml", ".toml", ".ini", ".cfg", ".gin")
_CODE = (".py", ".sh", ".bash", ".R", ".r", ".jl", ".js", ".lua", ".m", ".pl", ".rb", *_SETTINGS)
_NAMING_SETTINGS = ("config_path", "default")
"""Keywords, of Hydra and of argparse."""
_LARGEST_KEPT = 2**20
TOO_LARGE = b"Too large to keep. SHA-256: "
_STAND_INS = {"..": "_parent_", "/": "_root_"}


def is_script(reference: str) -> bool:
    return reference.startswith(("./", "/"))


def named_in(words: Iterable[str]) -> set[str]:
    """Those that a command's words may name. Not data, which a trial may well write."""
    found = set()
    for before, word in pairwise(["", *words]):
        word = f"{word.replace('.', '/')}.py" if before == "-m" else word.rpartition("=")[2]
        is_program = not before and word.startswith(("./", "../"))
        if (is_program or word.endswith(_CODE)) and re.fullmatch(r"[^{}\n\0]{1,200}", word):
            found.add(word if is_script(word) else f"./{word}")
    return found


def files_of(reference: str) -> dict[str, bytes]:
    """The script and the files that it imports or names, each under a name within any folder."""
    script, found = Path(reference), dict[Path, bytes]()
    due = [script, script.with_suffix("") / "__main__.py"] if script.name else []
    for path in due:
        path = Path(os.path.normpath(path))
        with suppress(OSError):
            if path not in found and path.is_file():
                found[path] = text = path.read_bytes()
                if len(text) > _LARGEST_KEPT:
                    found[path] = TOO_LARGE + _digest(text).encode()
                due += _named_by(path, found[path], [script.parent, Path()])
    return {"/".join(_STAND_INS.get(p, p) for p in path.parts): found[path] for path in found}


def digest(text: bytes) -> str:
    """Whatever its blank lines and its lines of comment."""
    lines = (line.rstrip() for line in text.splitlines())
    return _digest(b"\n".join(line for line in lines if line and line.lstrip()[:1] != b"#"))[:12]


def path_of(file: str, folder: Path) -> Path:
    meant = {stand_in: part for part, stand_in in _STAND_INS.items()}
    return folder.joinpath(*(meant.get(part, part) for part in file.split("/")))


def edited(files: Mapping[str, bytes], folder: Path) -> list[str]:
    paths = {file: path_of(file, folder) for file in files}
    return [
        path.name
        for file, path in paths.items()
        if not path.exists()
        or (
            path.stat().st_size <= _LARGEST_KEPT
            and digest(path.read_bytes()) != digest(files[file])
        )
    ]


def unpack(files: Mapping[str, bytes], folder: Path) -> Path:
    for file, text in files.items():
        if (path := path_of(file, folder)).resolve().is_relative_to(folder.resolve()):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text)
            path.chmod(0o755)
    folder.mkdir(exist_ok=True)
    return folder


def _digest(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()


def _named_by(path: Path, text: bytes, roots: list[Path]) -> Iterator[Path]:
    folders = list(dict.fromkeys([path.parent, *roots]))
    if path.suffix != ".py":
        words = re.findall(r"[\w./-]+", text.decode(errors="replace"))
        yield from (folder / name for name in named_in(["", *words]) for folder in folders)
        for target in re.findall(r"_target_:\W*([\w.]+)", text.decode(errors="replace")):
            yield from _modules(target, roots)
        return
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):
        return
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                yield from (file for each in names for file in _modules(each.name, folders))
            case ast.ImportFrom(module=module, names=names, level=level):
                bases = [path.parent.joinpath(*[".."] * (level - 1))] if level else folders
                for each in names:
                    yield from _modules(f"{module or ''}.{each.name}".lstrip("."), bases)
            case ast.keyword(arg=key, value=ast.Constant(str(name))) if key in _NAMING_SETTINGS:
                if name.endswith(_SETTINGS):
                    yield from (folder / name for folder in folders)
                elif key == "config_path":
                    # Beside the script, the folder also holds what Hydra itself writes.
                    pattern = "*.y*ml" if name in ("", ".") else "**/*.y*ml"
                    yield from sorted((path.parent / name).glob(pattern))


def _modules(name: str, folders: Iterable[Path]) -> Iterator[Path]:
    for place in folders:
        for part in filter(None, name.split(".")):
            place /= part
            yield from (place.with_suffix(".py"), place / "__init__.py")
