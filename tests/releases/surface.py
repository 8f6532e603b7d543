"""What programs and stored sweeps rely on, read off the installed Sweeper.

Each format's `surface.json` holds what these functions gave in its release.
"""

import inspect

import typer.main
from pydantic_core import to_jsonable_python

import sweeper
from sweeper.cli import build_app
from sweeper.spec.metrics import Declaration
from sweeper.spec.options import Options
from sweeper.spec.search import Search
from sweeper.spec.space import Range
from sweeper.spec.sweep import Resources
from sweeper.vision.data import Augment, DataOptions
from sweeper.vision.data.catalog import SCORED_SETS, TRAINING_SETS
from sweeper.vision.data.own.folders import Folders
from sweeper.vision.data.own.table import Columns
from sweeper.vision.data.shifts.groups import Group
from sweeper.vision.models import registry
from sweeper.vision.models.own.options import CustomOptions
from sweeper.vision.models.priors import Priors
from sweeper.vision.spec.shipped_losses import SHIPPED_LOSSES
from sweeper.vision.spec.training_options import TrainingOptions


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


def study_names(results):
    """The same of a sweep that varies an option."""
    comparison, study = results.compare(), results.to_optuna(results.best().contestant)
    return {
        "results": _attributes(results),
        "table": list(results.table()),
        "effects": list(results.effects()),
        "predictions": list(results.predictions("val/clean")),
        "comparison.arms": list(comparison.arms),
        "comparison.effects": list(comparison.effects),
        "comparison.to_json": list(comparison.to_json()),
        "optuna": list(study.trials[0].user_attrs),
    }


def option_groups():
    """Every class of options that a sweep can store, under the name that migrations give it."""
    groups = {"search": Search, "resources": Resources, "data": DataOptions, "range": Range}
    groups |= {"training": TrainingOptions, "training.augment": Augment, "priors": Priors}
    groups |= {f"training.loss.{name}": loss for name, loss in SHIPPED_LOSSES.items()}
    groups |= {f"model.{family.name}": family.options for family in registry.FAMILIES}
    groups |= {f"train.{name}": source for name, source in TRAINING_SETS.items()}
    groups |= {f"score.{name}": shift for name, shift in SCORED_SETS.items()}
    groups |= {"train.own.table": Columns, "train.own.folders": Folders}
    return groups | {"model.own": CustomOptions, "score.group": Group, "metrics": Declaration}


def options():
    """The default of each key in each of those groups."""
    return {
        name: {key: _default(field) for key, field in group.model_fields.items()}
        for name, group in option_groups().items()
    }


def presets():
    return to_jsonable_python({family.name: family.presets for family in registry.FAMILIES})


def _default(field):
    if field.is_required():
        return "<required>"
    if field.default_factory or isinstance(field.default, Options):
        return "<derived>"
    return to_jsonable_python(field.default)


def _attributes(value):
    return [name for name in dir(value) if not name.startswith("_")]
