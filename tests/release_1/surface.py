"""What programs may rely on, read off the installed Sweeper."""

import inspect
import json
from pathlib import Path

import typer.main

import sweeper
from sweeper.cli import build_app
from sweeper.spec.search_options import Search
from sweeper.spec.sweep import Resources
from sweeper.vision.data import Augment, DataOptions
from sweeper.vision.data.catalog import SCORED_SETS, TRAINING_SETS
from sweeper.vision.models import registry
from sweeper.vision.spec.training_options import TrainingOptions

RELEASED = json.loads(Path(__file__).with_name("surface.json").read_text(encoding="utf-8"))
"""What the functions below gave in release 1. The file is never remade."""


def flags():
    """For each command, its arguments in order and its flags."""
    commands = typer.main.get_command(build_app()).commands
    return {
        name: {
            "arguments": [p.name for p in command.params if p.param_type_name == "argument"],
            "flags": sorted(
                flag
                for p in command.params
                if p.param_type_name == "option"
                for flag in (*p.opts, *p.secondary_opts)
            ),
        }
        for name, command in commands.items()
    }


def signatures():
    """For each exported function and method: the name, kind and default of each parameter."""
    found = {}
    for name in sweeper.__all__:
        exported = getattr(sweeper, name)
        members = vars(exported) if inspect.isclass(exported) else {}
        public = {f"{name}.{key}": m for key, m in members.items() if not key.startswith("_")}
        for path, member in ({name: exported} | public).items():
            is_called = inspect.isfunction(member) or member is sweeper.Cluster
            parameters = inspect.signature(member).parameters.values() if is_called else ()
            found[path] = [f"{p.kind.name} {p.replace(annotation=p.empty)}" for p in parameters]
    return found


def result_names(results, folder):
    """The columns, attributes and JSON keys of what queries return."""
    comparison, vote = results.compare("val/affnist"), results.ensemble("val/affnist")
    return {
        "table": list(results.table()),
        "pareto": list(results.pareto("val/affnist", "cost/params")),
        "best": _attributes(results.best()),
        "comparison": _attributes(comparison),
        "comparison.arms": list(comparison.arms),
        "comparison.pairs": list(comparison.pairs),
        "comparison.changes": list(comparison.changes["capsules"]),
        "comparison.to_json": list(comparison.to_json()),
        "ensemble": _attributes(vote),
        "ensemble.agreement": _attributes(vote.agreement),
        "ensemble.to_json": list(vote.to_json()),
        "export": _attributes(results.export(folder)),
        "job": list(sweeper.Job.__dataclass_fields__),
    }


def options():
    """The keys of each part of a spec."""
    groups = {"search": Search, "resources": Resources, "data": DataOptions}
    groups |= {"training": TrainingOptions, "training.augment": Augment}
    groups |= {f"model.{family.name}": family.options for family in registry.FAMILIES}
    groups |= {f"train.{name}": source for name, source in TRAINING_SETS.items()}
    groups |= {f"score.{name}": shift for name, shift in SCORED_SETS.items()}
    return {name: list(group.model_fields) for name, group in groups.items()}


def presets():
    return {family.name: list(family.presets) for family in registry.FAMILIES}


def _attributes(value):
    return [name for name in dir(value) if not name.startswith("_")]
