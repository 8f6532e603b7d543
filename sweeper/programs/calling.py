"""Calling the user's function, in the process that is kept for it."""

import gc
import importlib.util
import numbers
import os
import pickle
import pkgutil
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from sweeper.programs.current import Stopped, as_number, current
from sweeper.user_code import Keywords
from sweeper.user_code.importing import HELD, search_current_folder
from sweeper.user_code.isolation import seed_generators

SUPPLIED = ("trial", "seed")


def serve() -> None:
    """The worker sends the code and then each trial, in place of the standard input."""
    requests = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    code, reference = pickle.load(requests)
    sys.meta_path.insert(0, _SeedingTorch())
    function, folder = None, Path.cwd()
    with suppress(EOFError):
        while True:
            variables, has_data = pickle.load(requests)
            os.environ.update(variables)
            os.chdir(folder)
            result: Any = {}
            try:
                function = function or _imported(code, reference)
                current().ask("began")
                result = call(function, has_data)
            except Stopped:
                pass
            except (Exception, SystemExit) as error:
                from sweeper.runtime.running import failure

                if not (isinstance(error, SystemExit) and error.code in (0, None)):
                    result = failure(error)
            _tidy_up()
            current().ask("ended", result)


def call(function: Callable[..., Any], has_data: bool) -> dict[str, float] | float:
    """Returns its metrics, or just its objective. A module that it returns is scored."""
    trial, keywords = current(), Keywords(function, supplied=SUPPLIED)
    supplied = {"trial": trial, "seed": trial.seed}
    arguments = keywords.arguments(_nested(trial.config))
    _seed(trial.seed)
    result = function(**arguments, **{k: v for k, v in supplied.items() if k in keywords.names})
    if isinstance(result, Mapping):
        return {str(name): as_number(name, value) for name, value in result.items()}
    if isinstance(result, numbers.Real) or getattr(result, "ndim", None) == 0:
        return as_number("that it returned", result)
    if has_data and (torch := sys.modules.get("torch")) and isinstance(result, torch.nn.Module):
        from sweeper.programs.images import keep_weights

        trial.score(result)
        keep_weights(result, trial.folder)
    return {}


def _imported(code: Any, reference: str) -> Callable[..., Any]:
    """What a file draws as it is imported is the same in every process."""
    _seed(0)
    code.open()
    search_current_folder()
    return HELD.get(reference) or pkgutil.resolve_name(reference)


def _nested(options: Mapping[str, Any]) -> dict[str, Any]:
    """`optimizer.lr` is the item `lr` of the keyword `optimizer`."""
    nested: dict[str, Any] = {}
    for key, value in options.items():
        *groups, name = key.split(".")
        place = nested
        for group in groups:
            place = place.setdefault(group, {})
        place[name] = value
    return nested


def _seed(seed: int) -> None:
    seed_generators(seed)
    _SeedingTorch.seed = seed


class _SeedingTorch:
    """For a function that imports torch only once it is called. Others needn't wait for torch."""

    seed = 0

    def find_spec(self, name: str, *rest: Any) -> ModuleSpec | None:
        if name != "torch":
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        sys.meta_path.insert(0, self)
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_seed(module: ModuleType) -> None:
                load(module)
                module.manual_seed(self.seed)

            spec.loader.exec_module = load_and_seed  # type: ignore[method-assign]
        return spec


def _tidy_up() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(ValueError):  # The function closed it.
            stream.flush()
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()
