"""From a spec as written to a validated sweep."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from sweeper.errors import InputError, suggest
from sweeper.spec.configs import Configs
from sweeper.spec.contestants import expand_all, varied_axes
from sweeper.spec.limits import check_sweep_limits
from sweeper.spec.metrics import Declaration, split_of
from sweeper.spec.options import Options
from sweeper.spec.search import MOST_TIMED_TRIALS, SAMPLERS, Search, default_parallel
from sweeper.spec.settings import Setting, as_one_block, expand_data, naming
from sweeper.spec.space import Space
from sweeper.spec.start_from import with_first_points
from sweeper.spec.sweep import Resources, Sweep, check_name, trainers_of
from sweeper.text import wording
from sweeper.trainer import TRAINERS, Trainer, trainer_for

MAX_FULL_RUN = 100_000


class _Spec(Options):
    """The keys that every sweep has. Its trainers read the others."""

    name: Any
    objective: Any = None
    metrics: dict[str, Declaration] | None = None
    search: Search = Search()
    resources: Resources = Resources()
    probes: bool = True
    arms: Any


def resolve(written: Mapping[str, Any]) -> Sweep:
    """Validate everything that needs no data files; raises InputError."""
    spec = _Spec.parse(_without_blocks(written))
    name = check_name(spec.name, "name")
    check_sweep_limits(written)
    trainers = trainers_in(written)
    blocks = _read_data(written, trainers)
    arms = _read_arms(written)
    for key in _blocks() - {key for trainer in trainers for key in trainer.blocks}:
        if written.get(key):
            raise InputError(f"{key}: no arm of this sweep reads it. Move its keys into the arms.")
    varied = {arm: axes for arm in arms if (axes := varied_axes(arms[arm]))}
    sweep = Sweep(
        name=name,
        declared=spec.metrics or {},
        objectives=[],
        search=spec.search,
        resources=spec.resources,
        probes=spec.probes,
        contestants=expand_all(arms, spec.search.design),
        varied=varied,
        **blocks,
    )
    _check_declared(sweep)
    _check_same_metrics(sweep)
    sweep = sweep.model_copy(update={"objectives": _objectives(spec.objective, sweep)})
    search = settle_search(sweep)
    contestants = with_first_points(sweep.contestants, search.start_from)
    sweep = sweep.model_copy(update={"search": search, "contestants": contestants})
    for setting, within in sweep.by_setting().items():
        with naming(setting):
            checked = _checked(within, trainers)
    return sweep.with_facts(**_differing(checked.facts, within.facts))


def _checked(sweep: Sweep, trainers: list[Trainer]) -> Sweep:
    for contestant, space in sweep.contestants.items():
        if sweep.search.runs_in_full:
            _check_finite(space, sweep.search.sampler, f"arms.{contestant}")
        configs = Configs(sweep, contestant)
        configs.check_not_empty()
        configs.check_first_points()
    for trainer in trainers:
        sweep = trainer.checked(sweep)
    return sweep


def settings_in(written: Mapping[str, Any]) -> dict[str, Setting]:
    """Of a spec that is yet to be validated."""
    return expand_data(written.get("data"), lambda data: trainers_in(written)[0].domains(data))


def _read_data(written: Mapping[str, Any], trainers: list[Trainer]) -> dict[str, Any]:
    """The sweep's fields that come from its trainers' blocks."""

    def read(spec: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for each in trainers for key, value in each.read_blocks(spec).items()}

    settings, first = settings_in(written), dict[str, Any]()
    if not settings:
        return read(written)
    for name, setting in settings.items():
        with naming(name):
            own = read({**written, "data": setting.data})
        first = first or own
        facts = _differing(own["facts"], first["facts"])
        settings[name] = Setting(values=setting.values, data=own["data"], facts=facts)
    block = as_one_block(written["data"], settings.values())
    return first | {"settings": settings, "varied_data": block}


def _differing(facts: Mapping[str, Any], known: Mapping[str, Any]) -> dict[str, Any]:
    return {key: fact for key, fact in facts.items() if key not in known or known[key] != fact}


def _check_same_metrics(sweep: Sweep) -> None:
    for name, within in sweep.by_setting().items():
        if unshared := sorted(within.metrics.keys() ^ sweep.metrics.keys()):
            raise InputError(
                f"data: only one of {next(iter(sweep.settings))} and {name} is scored on "
                f"{unshared[0]}. List the same sets for all under `data.score`, each with a `name`."
            )


def kind_of(body: Any) -> str | None:
    """The first of an arm's keys that names a trainer. A later one is just an option."""
    return next((key for key in body if key in TRAINERS), None) if isinstance(body, dict) else None


def trainers_in(written: Mapping[str, Any]) -> list[Trainer]:
    """Of a spec that is yet to be validated."""
    bodies = arms.values() if isinstance(arms := written.get("arms"), dict) else ()
    return trainers_of(filter(None, map(kind_of, bodies)), written.get("data") is not None)


@contextmanager
def reading(written: Mapping[str, Any]) -> Iterator[None]:
    """Around one command's work on a spec."""
    with ExitStack() as stack:
        for trainer in trainers_in(written):
            stack.enter_context(trainer.reading())
        yield


def _blocks() -> set[str]:
    return {key for kind in TRAINERS for key in trainer_for(kind).blocks}


def _without_blocks(written: Mapping[str, Any]) -> dict[str, Any]:
    known = {*_Spec.model_fields, *_blocks()}
    for key in written.keys() - known:
        raise InputError(f"{key}: unknown key. {suggest(key, known)}")
    return {key: value for key, value in written.items() if key in _Spec.model_fields}


def _read_arms(written: Mapping[str, Any]) -> dict[str, Space]:
    bodies, arms = written["arms"], {}
    if not isinstance(bodies, dict) or not bodies:
        raise InputError("arms: name at least one, as in `arms: {cnn: {model: cnn}}`.")
    if len({arm.casefold() for arm in bodies}) < len(bodies):
        raise InputError("arms: two names differ only in case, which some file systems ignore.")
    for arm, body in bodies.items():
        name = check_name(arm, "arms")
        if (kind := kind_of(body)) is None:
            kinds = wording.listed((f"a `{kind}`" for kind in TRAINERS), "or")
            raise InputError(f"arms.{arm}.model: give the arm {kinds}, as in `model: capsnet`.")
        arms[name] = trainer_for(kind).read_arm(body, written, f"arms.{arm}")
    return arms


def _check_declared(sweep: Sweep) -> None:
    for name, declared in sweep.declared.items():
        known = sweep.metric(name)
        if (known.goal, known.unit) != (declared.goal, declared.unit):
            raise InputError(
                f"metrics.{name}: Sweeper measures this itself, with the goal {known.goal} and "
                f"the unit {known.unit}. Declare it so, or give yours another name."
            )


def _objectives(written: Any, sweep: Sweep) -> list[str]:
    if written is None:
        defaults = (trainer.default_objective(sweep) for trainer in sweep.trainers)
        written = next(filter(None, defaults), [])
    listed = written if isinstance(written, list) else [written]
    if not listed:
        raise InputError("objective: name at least one metric.")
    return list(dict.fromkeys(str(sweep.selectable(metric, "objective")) for metric in listed))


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
            "Search fewer values, or use `sampler: gp`."
        )


# One search by a sampler that learns shows little of its own luck, so its intervals are wide.
_WITH_RIVALS = {"sampler": "qmc"}
# Contestants try the same points to the end, so that luck in tuning isn't taken for an effect.
_WHEN_VARYING = {"pruner": "none"}
# A proposal takes time in proportion to the configs considered, or more.
_LEARN_FROM = 500
_MAX_MARGIN = 0.2


def settle_search(sweep: Sweep) -> Search:
    """Fill in the defaults that follow other settings, and refuse settings that clash."""
    search, varies = sweep.search, bool(sweep.varied)
    written = search.model_fields_set.copy()

    def by_default(**values: Any) -> Search:
        return search.model_copy(update={k: v for k, v in values.items() if k not in written})

    if varies or len(sweep.contestants) > 1:
        search = by_default(**_WITH_RIVALS)
    if varies:
        search = by_default(**_WHEN_VARYING)
    elif search.runs_in_full and search.margin is None and search.searches == 1:
        search = by_default(confirm=0)
    if search.searches > 1 and not search.confirm:
        raise InputError(
            "search.confirm: several searches are compared by their winners' fresh seeds. "
            "Set it to 1 or more."
        )
    if obstacle := _obstacle_to_pruning(search, sweep):
        search = by_default(pruner="none")
        if search.pruner != "none":
            raise InputError(f"search.pruner: can't prune with {obstacle}. Write `pruner: none`.")
    for trainer in sweep.trainers if search.pruner != "none" else ():
        search = by_default(**trainer.pruning_defaults(sweep))
    configs_at_once = default_parallel(search.sampler, search.trials)
    search = by_default(parallel=configs_at_once and configs_at_once * search.repeats)
    if search.training_time:
        search = by_default(trials=MOST_TIMED_TRIALS)
    sampler = SAMPLERS[search.sampler]
    if sampler.learns and not sampler.recalls and search.trials > _LEARN_FROM:
        search = by_default(learn_from=_LEARN_FROM)
    _check_margin(search, sweep)
    for key in ("start_from", "training_time"):
        if getattr(search, key) and search.runs_in_full:
            raise InputError(
                f"search.{key}: the {search.sampler} sampler tries every config in any case. "
                "Remove it, or choose another sampler."
            )
    return search


def _obstacle_to_pruning(search: Search, sweep: Sweep) -> str | None:
    obstacles = {
        f"the {search.sampler} sampler": search.runs_in_full,
        "several objectives": len(sweep.objectives) > 1,
        "a cost as the objective": split_of(sweep.objective) == "cost",
        "repeats above 1": search.repeats > 1,
    }
    return next((what for what, applies in obstacles.items() if applies), None)


def _check_margin(search: Search, sweep: Sweep) -> None:
    if search.margin is None:
        return
    if sweep.score.is_share and search.margin > _MAX_MARGIN:
        raise InputError(
            f"search.margin: {sweep.score} runs from 0 to 1 here, so write "
            f"{search.margin / 100:g} for {search.margin:g} points."
        )
    if search.confirm < 3:
        raise InputError(
            "search.confirm: a margin needs 3 or more, since the spread of these first seeds "
            "decides how many more to train."
        )
    if search.max_confirm < search.confirm:
        raise InputError(
            f"search.max_confirm: {search.max_confirm} is below search.confirm "
            f"({search.confirm}). Raise it."
        )
