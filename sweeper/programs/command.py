"""The trainer of arms with a `command`, which runs as it stands and never meets a shell."""

import json
import re
import shlex
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import closing
from decimal import Decimal
from itertools import pairwise
from pathlib import Path
from typing import Any

from sweeper.errors import InputError, suggest
from sweeper.programs.function import close_idle_processes
from sweeper.programs.process import Program, scratch
from sweeper.programs.running import Run, cards_of, variables_for
from sweeper.programs.trainer import ProgramTrainer, read_options
from sweeper.spec.space import Space
from sweeper.text import wording
from sweeper.trainer import Assignment, Host, Report
from sweeper.user_code import scripts

_SUPPLIED = ("seed", "folder", "gpus")
_PLACEHOLDER = re.compile(r"\{(\{[\w./-]+\})\}|(?<!\$)\{([\w./-]+)\}")
"""Hydra's `${name}` is none, and `{{name}}` stands for the text `{name}`."""
_SHELL_SYNTAX = re.compile(r"\|\|?|&&?|;|<|[12&]?>>?(&[12])?")
_SHELLS = {"sh", "bash", "dash", "zsh"}


class CommandTrainer(ProgramTrainer):
    def read_arm(self, body: dict[str, Any], spec: Mapping[str, Any], path: str) -> Space:
        written = body["command"]
        text = shlex.join(map(str, written)) if isinstance(written, list) else written
        space = read_options("command", body | {"command": str(text)}, path, lambda _, v: v, {})
        for key in filter(space.axis, _SUPPLIED):
            raise InputError(
                f"{path}.{key}: {{{key}}} is Sweeper's own. Give this option another name, and "
                f"write `--{key} {{NAME}}` in the command."
            )
        if complaint := _complaint(space) if isinstance(text, str) else "write it as text.":
            raise InputError(f"{path}.command: {complaint}")
        return space

    def scripts(self, space: Space) -> set[str]:
        values = (value for key in space.as_written() for value in space.listed(key))
        return scripts.named_in([*_words(space.target), *(v for v in values if isinstance(v, str))])

    def local_paths(self, spec: Mapping[str, Any]) -> dict[Path, str]:
        """Nothing says which files a command reads, so its whole folder travels."""
        return dict.fromkeys(filter(_travels, Path().iterdir()), "command")

    def notes(self, arm: str, space: Space) -> Iterator[str]:
        values = space.values({key: axis.at(0) for key, axis in space.searched.items()})
        words = arguments(space.target, values, seed="SEED", folder="FOLDER", gpus="GPUS")
        yield f"A trial of {arm} runs, for example: {shlex.join(words)}"

    def warnings(self, path: str, space: Space) -> Iterator[str]:
        yield from super().warnings(path, space)
        sources = (text for name in self.scripts(space) for text in scripts.files_of(name).values())
        if "seed" not in _placeholders(space.target) and not any(b"sweeper" in s for s in sources):
            yield (
                f"{path}.command has no {{seed}}. If the program fixes its own seed, its "
                "confirmations will all be the same, and there can be no verdict."
            )

    def train(self, assignment: Assignment, host: Host) -> Iterator[Report]:
        return _CommandRun(assignment, host).reports()


class _CommandRun(Run):
    def attempt(self) -> Iterator[Report]:
        job, host = self.job, self.host
        space = job.space
        recorded = host.code.scripts if host.code else {}
        files = {k: v for name in space.user_code for k, v in recorded.get(name, {}).items()}
        folder = _working_folder(host, files)
        if edited := scripts.edited(files, folder):
            reason = (
                f"{wording.listed(edited)} changed while the sweep ran, so further trials would "
                "not be comparable. Undo the edit and run it again, or add `--retrain-changed`."
            )
            self.outcome = Report("interrupted", reason, stops_sweep=True)
            return
        supplied = {"seed": job.trial.seed, "folder": str(self.folder.path), "gpus": cards_of(host)}
        words = arguments(space.target, job.options, **supplied)
        print("$", shlex.join(words))
        if host.gpus:
            close_idle_processes()
        stdin = None if host.is_debugged else subprocess.DEVNULL
        try:
            program = Program(words, folder, variables_for(host) | self.variables, stdin)
        except OSError as error:
            reason = f"{words[0]!r} can't be run in {folder}: {error.strerror}."
            self.outcome = Report("failed", reason, stops_sweep=True)
            return
        with closing(program):
            yield from self.watch(program)


def arguments(command: str, options: Mapping[str, Any], **supplied: Any) -> list[str]:
    """The command is split before any value goes in, so a value stays one argument."""
    values, words = {**options, **supplied}, list[str]()
    for word in _words(command):
        if (whole := _PLACEHOLDER.fullmatch(word)) and isinstance(values.get(whole[2]), list):
            words += map(_as_text, values[whole[2]])
        else:
            words.append(_PLACEHOLDER.sub(lambda m: m[1] or _as_text(values[m[2]]), word))
    named = _placeholders(command)
    for key, value in options.items():
        if key not in named:
            words += _as_flag(key if key.startswith("-") else f"--{key}", value)
    return words


def _as_flag(flag: str, value: Any) -> list[str]:
    if value is None or isinstance(value, bool):
        return [flag] if value else []
    if isinstance(value, str) and value.startswith("-"):
        return [f"{flag}={value}"]  # On its own, it would be taken for another flag.
    return [flag, *map(_as_text, value if isinstance(value, list) else [value])]


def _as_text(value: Any) -> str:
    if isinstance(value, float):
        # Never as 1e-05, which is text to most YAML readers and, if negative, a flag to argparse.
        return format(Decimal(repr(value)), "f")
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def _words(command: str) -> list[str]:
    """A backslash at the end of a line continues it, even where YAML has folded that line."""
    return shlex.split(re.sub(r"(?<=\s)\\\s", "", command))


def _placeholders(text: str) -> list[str]:
    return [match[2] for match in _PLACEHOLDER.finditer(text) if match[2]]


def _complaint(space: Space) -> str | None:
    try:
        words = _words(space.target)
    except ValueError as error:
        return f"{str(error).lower()}."
    if not words:
        return "give a program to run, as in `python train.py --seed {seed}`."
    if re.match(r"\w+=", words[0]):
        return f"no shell runs it, so set a variable with `env {words[0]} ...`."
    for word in filter(_SHELL_SYNTAX.fullmatch, shlex.split(space.target, posix=False)):
        return f"no shell runs it, so `{word}` has no meaning. Put the steps in a script."
    known = [*space.as_written(), *_SUPPLIED]
    for name in _placeholders(space.target):
        if name not in known:
            return f"{{{name}}} is no option of the arm. {suggest(name, known)}"
    for (program, flag), text in zip(pairwise(words), words[2:], strict=False):
        if Path(program).name in _SHELLS and re.fullmatch(r"-\w*c", flag):
            values = (_as_text(v) for name in _placeholders(text) for v in space.listed(name))
            for value in (value for value in values if shlex.quote(value) != value):
                return (
                    f"{program} would run the value {value!r:.80} as code. Pass it as an argument: "
                    f"""{program} -c '... "$1"' {program} {{NAME}}."""
                )
    return None


def _working_folder(host: Host, files: Mapping[str, bytes]) -> Path:
    """Where the sweep began, or a job's copy of it. A node with neither gets the code alone."""
    began = Path(host.code.working_folder) if host.code else Path.cwd()
    for folder in filter(Path.is_dir, (began, Path.cwd())):
        if not files or any(scripts.path_of(file, folder).exists() for file in files):
            return folder
    return scripts.unpack(files, scratch()[0] / "code")


def _travels(path: Path) -> bool:
    """Not hidden files, which hold secrets, nor environments and workspaces."""
    markers = ("pyvenv.cfg", "conda-meta", "sweeps/*/journal")
    is_bulk = path.is_dir() and any(any(path.glob(marker)) for marker in markers)
    return path.exists() and not (is_bulk or path.name.startswith((".", "__pycache__")))
