"""The user's code on its way to another process: a worker, or a job on a cluster's head node.

What a notebook or a script defines has no file to import, so it is pickled. A package is only ever
sent, by the user's own process; it is never stored with a sweep.
"""

import io
import linecache
import marshal
import os
import pickle
import sys
import tempfile
import types
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import cloudpickle

from sweeper.errors import InputError
from sweeper.user_code.importing import HELD, SESSION, import_reference, run_contained
from sweeper.user_code.scripts import is_script
from sweeper.user_code.stored_modules import pin


@dataclass(frozen=True)
class CodePackage:
    objects: dict[str, bytes] = field(default_factory=dict)
    """By reference."""
    modules: set[str] = field(default_factory=set)
    """The names of those that the references, or the pickled objects, need."""
    lines: dict[str, dict[int, str]] = field(default_factory=dict)
    """The pickled code's text, by file and line number, for tracebacks."""
    folders: list[str] = field(default_factory=list)
    """Where the sender imported the user's modules from."""
    sources: dict[Path, bytes] = field(default_factory=dict)
    """Their files, for a machine that lacks those folders."""
    kept: dict[str, bytes] = field(default_factory=dict)
    """By file, the texts to import in place of whatever those files hold by now."""
    scripts: dict[str, dict[str, bytes]] = field(default_factory=dict)
    """By reference, the files that commands run, as they were recorded."""
    working_folder: str = field(default_factory=os.getcwd)
    """The sender's."""

    @classmethod
    def of(cls, references: Iterable[str]) -> Self:
        package = cls(lines=defaultdict(dict))
        for reference in sorted(name for name in references if not is_script(name)):
            target, module = import_reference(reference), reference.partition(":")[0]
            package.modules.add(module)
            if module == SESSION:
                package.objects[reference] = _pickled(reference, target, package)
        return package

    def open(self) -> None:
        """Make `import_reference` find in this process what it found in the sender's."""
        sys.path += [folder for folder in self.folders if folder not in sys.path]
        if self.sources:
            sys.path.append(tempfile.mkdtemp(prefix="sweeper-code-"))
            for place, source in self.sources.items():
                Path(sys.path[-1], place).parent.mkdir(parents=True, exist_ok=True)
                Path(sys.path[-1], place).write_bytes(source)
        if self.kept:
            pin(self.kept)
        for file, lines in self.lines.items():
            if not Path(file).exists():
                text = [lines.get(number + 1, "\n") for number in range(max(lines))]
                linecache.cache[file] = (0, None, text, file)
        for reference, pickled in self.objects.items():
            HELD[reference] = run_contained(reference, "a file that it uses", pickle.loads, pickled)


def _pickled(reference: str, target: Any, package: CodePackage) -> bytes:
    class Noting(cloudpickle.Pickler):
        def reducer_override(self, part: Any) -> Any:
            if isinstance(part, types.ModuleType):
                package.modules.add(part.__name__)
            elif isinstance(part, type | types.FunctionType):
                package.modules.add(part.__module__ or SESSION)
            elif isinstance(part, types.CodeType):
                last = max(line or 0 for _, _, line in part.co_lines())
                for number in range(part.co_firstlineno, last + 1):
                    text = linecache.getline(part.co_filename, number)
                    package.lines[part.co_filename][number] = text
                return marshal.loads, (marshal.dumps(part),)  # cloudpickle drops the file's name
            return super().reducer_override(part)

    file = io.BytesIO()
    try:
        Noting(file).dump(target)
    except Exception as error:
        raise InputError(
            f"{reference} can't be sent to the workers: {error}. It uses a variable that holds "
            "such an object. Make that object inside it, or move it to a module."
        ) from None
    return file.getvalue()
