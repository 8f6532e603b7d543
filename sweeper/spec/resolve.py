"""From a spec as written to a validated sweep."""

from collections.abc import Mapping
from typing import Any

from sweeper.errors import InputError
from sweeper.spec.configs import Configs
from sweeper.spec.contestants import expand_all, varied_axes
from sweeper.spec.limits import check_limits
from sweeper.spec.options import Options
from sweeper.spec.search_defaults import settle_search
from sweeper.spec.search_options import Search
from sweeper.spec.space import Space
from sweeper.spec.start_from import with_first_points
from sweeper.spec.sweep import COSTS, Resources, Sweep, check_name, check_selectable
from sweeper.vision import data
from sweeper.vision.spec.arms import check_training, resolve_arm
from sweeper.vision.spec.training_checks import with_training_checked

MAX_FULL_RUN = 100_000


class _Spec(Options):
    name: Any
    data: Any = None
    objective: Any = None
    search: Search = Search()
    resources: Resources = Resources()
    probes: bool = True
    training: Any = None
    arms: Any


def resolve(written: Mapping[str, Any]) -> Sweep:
    """Validate everything that needs no data files; raises InputError."""
    spec = _Spec.parse(written)
    name = check_name(spec.name, "name")
    check_limits(written)
    data_options = data.DataOptions.parse(spec.data, "data")
    metrics = data_options.metrics()
    objectives = _objectives(spec.objective, [*metrics, *data_options.calibrations()])
    if not isinstance(spec.arms, dict) or not spec.arms:
        raise InputError("arms: name at least one, as in `arms: {cnn: {model: cnn}}`.")
    if len({space.casefold() for space in spec.arms}) < len(spec.arms):
        raise InputError("arms: two names differ only in case, which some file systems ignore.")
    shared_training = check_training(spec.training)
    arms = {
        check_name(space, "arms"): resolve_arm(body, shared_training, f"arms.{space}")
        for space, body in spec.arms.items()
    }
    varied = {space: axes for space in arms if (axes := varied_axes(arms[space]))}
    search = settle_search(spec.search, objectives, arms.values(), varies=bool(varied))
    contestants = expand_all(arms, search.design)
    sweep = Sweep(
        name=name,
        data=data_options.model_dump(mode="json"),
        objectives=objectives,
        search=search,
        resources=spec.resources,
        probes=spec.probes,
        contestants=with_first_points(contestants, search.start_from),
        varied=varied,
        task=data.describe(data_options),
        metrics=metrics,
        zero_shot=data_options.zero_shot(),
    )
    for arm_name, space in sweep.contestants.items():
        if search.runs_in_full:
            _check_finite(space, search.sampler, f"arms.{arm_name}")
        configs = Configs(sweep, arm_name)
        configs.check_not_empty()
        configs.check_first_points()
    return with_training_checked(sweep)


def _objectives(written: Any, metrics: list[str]) -> list[str]:
    if written is None:
        return ["val/affnist" if "val/affnist" in metrics else "val/clean"]
    listed = written if isinstance(written, list) else [written]
    if not listed:
        raise InputError("objective: name at least one metric.")
    checked = [check_selectable(metric, [*metrics, *COSTS], "objective") for metric in listed]
    return list(dict.fromkeys(checked))


def _check_finite(space: Space, sampler: str, path: str) -> None:
    for key, axis in space.searched.items():
        if axis.count > MAX_FULL_RUN:
            raise InputError(
                f"{path}.{key}: the {sampler} sampler tries every value. "
                "List the values, or give the range a step."
            )
    if sampler == "grid" and space.size > MAX_FULL_RUN:
        raise InputError(
            f"{path}: a grid of {space.size:,} configs is over the limit of {MAX_FULL_RUN:,}. "
            "Search fewer values, or use `sampler: tpe`."
        )
