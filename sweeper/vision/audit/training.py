"""What in the training of image classifiers can favour an arm."""

from collections.abc import Callable
from functools import partial
from statistics import fmean

from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import Trial
from sweeper.spec.components import component_of
from sweeper.spec.contrasts import rival_pairs
from sweeper.spec.space import Choice, Range, Space, arm_of
from sweeper.spec.sweep import Sweep
from sweeper.text import wording
from sweeper.verdict.audit import GIVE_THE_SAME
from sweeper.verdict.findings import Found, by_arm, differing
from sweeper.vision.models.priors import Priors
from sweeper.vision.problem import auto_precision_of, problem_of
from sweeper.vision.spec import COMPONENTS, PART_LR

AUGMENT = "training.augment."
SCORED_BY_LENGTH = ("capsnet", "efficient_capsnet", "matrix_capsnet")
_STOP_AT, _PRECISION = "training.stop_at", "training.precision"
_WITH_OWN_RULES = (AUGMENT, PART_LR, "priors.", "training.weights", _STOP_AT, *COMPONENTS)
_OF_THE_FAMILY = {"loss", "class_dim"}
"""Each family has its own loss and output."""
_MOST_LISTED = 20
_FROM_SCRATCH = "random weights"
_PRETRAINING_KEYS = ("training.weights", "pretrained", "weights")
"""The last two are the keywords by which timm and torchvision load weights."""
_CLIPPED, _REACHED_STOP = "train/clipped", "train/reached_stop_at"
_UNEQUAL_CLIPPING = 0.5
_REACH_IT = "Lower `stop_at`, or raise `epochs`."


def compares_option(key: str, one: Space, other: Space) -> bool:
    if key in one.trainer.inert_options or key.startswith(_WITH_OWN_RULES):
        return False
    return key not in _OF_THE_FAMILY or one.family == other.family


def models_of(sweep: Sweep) -> dict[str, Space]:
    """The contestants that are not programs."""
    return {name: space for name, space in sweep.contestants.items() if space.kind == "model"}


def _differing(sweep: Sweep, describe: Callable[[Space], str]) -> dict[str, str]:
    return differing(sweep, lambda space: describe(space) if space.kind == "model" else None)


def _model_arms(sweep: Sweep) -> dict[str, Space]:
    return {arm: sweep.arm(arm) for arm in dict.fromkeys(map(arm_of, models_of(sweep)))}


def _offered(space: Space, key: str) -> str:
    axis = space.axis(key)
    return wording.axis_values(_in_order(axis)) if axis else ""


def _in_order(axis: Choice | Range) -> Choice | Range:
    """Alike for axes that offer the same values, however they were written."""
    if isinstance(axis, Range) and axis.count > _MOST_LISTED:
        return axis
    values = map(axis.at, range(int(axis.count)))
    return Choice(values=sorted(values, key=lambda value: (value is not None, value)))


def unequal_stops(sweep: Sweep) -> Found:
    if stops := _differing(sweep, partial(_offered, key=_STOP_AT)):
        yield stops, f"Unequal budgets: {_STOP_AT} is {by_arm(stops)}. {GIVE_THE_SAME}"


def unequal_augmentation(sweep: Sweep) -> Found:
    if described := _differing(sweep, _augmentation):
        cure = "Set it once, in the sweep's `training`."
        yield described, f"Unequal augmentation: {by_arm(described)}. {cure}"


def _augmentation(space: Space) -> str:
    idle = f"{AUGMENT}severity" if space.fixed.get(f"{AUGMENT}corruption", "") is None else ""
    settings = [
        key if value == 1 and "severity" not in key else f"{key} ({wording.option_value(value)})"
        for key, value in space.fixed.items()
        if key.startswith(AUGMENT) and value and key != idle
    ]
    settings += [
        f"{key} ({wording.axis_values(axis)})"
        for key, axis in space.searched.items()
        if key.startswith(AUGMENT)
    ]
    return ", ".join(sorted(text.removeprefix(AUGMENT) for text in settings)) or "none"


def autoencoders(sweep: Sweep) -> Found:
    for arm, space in _model_arms(sweep).items():
        if space.family == "transforming_autoencoder":
            message = (
                f"{arm} is a transforming auto-encoder: it sees transformed images in training, "
                "so a shifted set is less new to it. Give its rivals the same augmentation."
            )
            yield sweep.contestants_of(arm), message


def unequal_priors(sweep: Sweep) -> Found:
    if described := _differing(sweep, _priors):
        message = (
            f"Unequal priors: {by_arm(described)}. A gap may come from the priors and not from "
            "the models. Give the arms the same `priors` or, to study one, use `vary`."
        )
        yield described, message


def trains_on_poses(space: Space) -> bool:
    """Whether any of its configs shows the model rotated images in training."""
    return "poses" not in _idle_priors(space) and any(space.listed("priors.pool_in_training"))


def _priors(space: Space) -> str:
    idle = _idle_priors(space)
    settings = [
        f"{name} ({_offered(space, f'priors.{name}')})"
        for name, field in Priors.model_fields.items()
        if name not in idle
        if space.axis(f"priors.{name}") not in (None, Choice(values=[field.default]))
    ]
    return ", ".join(settings) or "none"


def _idle_priors(space: Space) -> list[str]:
    """Those that have no effect in any of its configs."""
    offered = space.listed("priors.normalise")
    most = {
        "normalise": next((kind for kind in ("moments", "position") if kind in offered), "none"),
        "poses": max(space.listed("priors.poses"), default=1),
        "degrees": max(space.listed("priors.degrees"), default=0),
    }
    return Priors.parse(most).idle()


def unequal_components(sweep: Sweep) -> Found:
    for key in COMPONENTS:
        if described := _differing(sweep, partial(_component, key=key)):
            yield described, f"{key} differs: {by_arm(described)}. {GIVE_THE_SAME}"


def _component(space: Space, key: str) -> str:
    if key in space.searched:
        return wording.axis_values(Choice(values=sorted(space.listed(key), key=repr)))
    keywords = sorted(
        f"{name.removeprefix(f'{key}.')}={wording.axis_values(axis)}"
        for name in (*space.fixed, *space.searched)
        if name.startswith(f"{key}.") and (axis := space.axis(name))
    )
    name = wording.option_value(component_of(space.fixed.get(key))[0])
    return f"{name}({', '.join(keywords)})" if keywords else name


def unequal_part_rates(sweep: Sweep) -> Found:
    if described := _differing(sweep, _part_rates):
        message = (
            f"Parts of the models get unequal learning rates: {by_arm(described)}. A gap may come "
            "from that freezing or tuning. Give the arms the same `part_lr`: any model has a "
            "`head` and a `body`."
        )
        yield described, message


def _part_rates(space: Space) -> str:
    rates = [
        f"{key.removeprefix(PART_LR)} ({_offered(space, key)})"
        for key in (*space.fixed, *space.searched)
        if key.startswith(PART_LR) and space.listed(key) != [None]
    ]
    return ", ".join(sorted(rates)) or "none"


def unequal_starts(sweep: Sweep) -> Found:
    described = _differing(sweep, _start)
    if _FROM_SCRATCH in described.values():
        message = (
            f"Only some arms are pretrained: they start from {by_arm(described)}. A gap may come "
            "from the data of that pretraining. Start all arms alike or, to study pretraining, "
            "write `weights: {vary: [none, FILE]}`."
        )
        yield described, message
    elif described:
        message = (
            f"The arms start from different weights: {by_arm(described)}. Sweeper can't see how "
            "those were trained, so make sure that they had the same data and no scored image."
        )
        yield described, message


def _start(space: Space) -> str:
    for key in _PRETRAINING_KEYS:
        for spelling in (key, f"options.{key}"):
            if any(space.listed(spelling)) and (axis := space.axis(spelling)):
                values = wording.axis_values(axis)
                return values if key == "training.weights" else f"{key}={values}"
    return _FROM_SCRATCH


def untrained(sweep: Sweep) -> Found:
    for name, space in models_of(sweep).items():
        has_weights = space.is_users_own or all(space.listed("training.weights"))
        if 0 in space.listed("training.epochs") and not has_weights:
            message = (
                f"{name} has `epochs: 0` and no weights, so it is scored with random ones. "
                "Name a file in training.weights."
            )
            yield [name], message


def losses_of_lengths(sweep: Sweep) -> Found:
    for loss, requests in problem_of(sweep).loss_requests.items():
        arms = [
            arm
            for arm, space in _model_arms(sweep).items()
            if ("loss", loss) in space.components
            if space.family in SCORED_BY_LENGTH or "lengths" in space.listed("scores_are")
        ]
        if arms and not {"own_loss", "to_logits"} & set(requests):
            message = (
                f"In {wording.listed(arms)}, {loss} gets scores from 0 to 1, and a loss that was "
                "written for logits learns little from those. Give it a parameter `to_logits`, and "
                "use `to_logits(model(images))`."
            )
            yield [name for arm in arms for name in sweep.contestants_of(arm)], message


def replaced_losses(sweep: Sweep) -> Found:
    for arm, space in _model_arms(sweep).items():
        is_built_in = not space.is_users_own
        lost = {
            "its decoder": is_built_in and set(space.listed("reconstruction")) - {"none"},
            "its generator": space.family == "transforming_autoencoder",
            "its label_smoothing": is_built_in and any(space.listed("label_smoothing")),
            "its choice of loss": "loss" in space.searched,
        }
        unused = [what for what, is_lost in lost.items() if is_lost]
        for loss, requests in problem_of(sweep).loss_requests.items():
            if unused and ("loss", loss) in space.components and "own_loss" not in requests:
                message = (
                    f"{loss} replaces the whole loss of {arm}, which leaves "
                    f"{wording.listed(unused)} without effect. Give it a parameter `own_loss`, "
                    "and use `own_loss(images, labels)`."
                )
                yield sweep.contestants_of(arm), message


def unequal_precision(snapshot: Snapshot) -> Found:
    sweep, precisions = snapshot.sweep, {}
    for name, space in models_of(sweep).items():
        seeds = [t for t in snapshot.evidence[name].complete() if "device" in t.environment]
        if seeds and _PRECISION not in sweep.varied.get(arm_of(name), {}):
            precisions[name] = wording.listed(sorted({_precision(space, t) for t in seeds}))
    if len(set(precisions.values())) > 1:
        message = (
            f"The contestants trained at different precisions: {by_arm(precisions)}. Set one "
            "`training.precision` for all arms."
        )
        yield precisions, message


def _precision(space: Space, trial: Trial) -> str:
    asked = space.values(trial.point).get(_PRECISION, "auto")
    return str(auto_precision_of(trial) if asked == "auto" else asked)


def unequal_switches(snapshot: Snapshot) -> Found:
    switches = {}
    for name in models_of(snapshot.sweep):
        seeds = snapshot.evidence[name].complete()
        if noted := {trial.environment.get("switches", "none") for trial in seeds}:
            switches[name] = wording.listed(sorted(noted))
    if len(set(switches.values())) > 1:
        message = (
            f"The contestants' own code set different switches of torch: {by_arm(switches)}. "
            "Unless that is what you compare, remove those lines from your files."
        )
        yield switches, message


def _clipped_shares(snapshot: Snapshot) -> dict[str, float]:
    clipped = snapshot.sweep.metric(_CLIPPED)
    scores = {name: snapshot.evidence[name].scores(clipped) for name in models_of(snapshot.sweep)}
    return {name: fmean(own) for name, own in scores.items() if own}


def idle_clipping(snapshot: Snapshot) -> Found:
    if (shares := _clipped_shares(snapshot)) and not any(shares.values()):
        cure = "Lower it, or leave it out."
        yield shares, f"training.max_grad_norm never clipped a winner's gradient. {cure}"


def unequal_clipping(snapshot: Snapshot) -> Found:
    """Each family's loss has its own scale, so one limit can bind one arm and not another."""
    shares = _clipped_shares(snapshot)
    unequal = {
        name: f"{shares[name]:.0%}"
        for a, b in rival_pairs(snapshot.sweep)
        if a in shares and b in shares and abs(shares[a] - shares[b]) >= _UNEQUAL_CLIPPING
        for name in (a, b)
        if "training.max_grad_norm" in snapshot.sweep.contestants[name].fixed
    }
    if unequal:
        message = (
            f"training.max_grad_norm clipped unequal shares of the steps: {by_arm(unequal)}. "
            "Each loss has gradients of its own size, so search the limit."
        )
        yield unequal, message


def unmatched_accuracy(snapshot: Snapshot) -> Found:
    for name in models_of(snapshot.sweep):
        evidence = snapshot.evidence[name]
        reached = evidence.scores(snapshot.sweep.metric(_REACHED_STOP))
        if not all(reached):
            message = (
                f"{reached.count(0)} of {len(reached)} seeds of the winner of {name} never reached "
                f"stop_at, so the arms are not matched in clean accuracy. {_REACH_IT}"
            )
            yield [name], message
        # In a grid the losers are results too: each is shown as a change from the base.
        shown = snapshot.configs_of(name) if snapshot.rules(name).search.runs_in_full else []
        short = [
            wording.settings(config.first.point)
            for config in shown
            if not (evidence.winner and config.first.config_id == evidence.winner.first.config_id)
            if any(trial.metrics.get(_REACHED_STOP) == 0 for trial in config.search)
        ]
        if short:
            message = (
                f"Seeds of {wording.counted(len(short), 'losing config')} of {name} never reached "
                "stop_at, so its configs are not matched in clean accuracy. The first is "
                f"{short[0]}. {_REACH_IT}"
            )
            yield [name], message
