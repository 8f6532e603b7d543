"""Warnings about contestants that were measured on different devices, or with other arithmetic."""

from collections.abc import Iterator

from sweeper.record.evidence import gather
from sweeper.record.snapshot import Snapshot
from sweeper.record.trials import Trial
from sweeper.spec.space import arm_of
from sweeper.spec.sweep import Sweep
from sweeper.text import wording
from sweeper.verdict.audit.spaces import by_arm

_PRECISION = "training.precision"


def unequal_hardware(snapshot: Snapshot) -> Iterator[str]:
    sweep, devices, precisions, switches = snapshot.sweep, {}, {}, {}
    for each in gather(snapshot):
        if noted := {trial.environment.get("switches", "none") for trial in each.complete()}:
            switches[each.contestant] = wording.listed(sorted(noted))
        if seeds := [trial for trial in each.complete() if "device" in trial.environment]:
            devices[each.contestant] = wording.listed(
                sorted({t.environment["device"] for t in seeds})
            )
            if _PRECISION not in sweep.varied.get(arm_of(each.contestant), {}):
                precisions[each.contestant] = wording.listed(
                    sorted({_precision(sweep, t) for t in seeds})
                )
    if len(set(devices.values())) > 1:
        yield (
            f"The contestants ran on different devices: {by_arm(devices)}. Devices round "
            "differently, and their times can't be compared. Run the sweep on one kind of node."
        )
    if len(set(precisions.values())) > 1:
        yield (
            f"The contestants trained at different precisions: {by_arm(precisions)}. Set one "
            "`training.precision` for all arms."
        )
    if len(set(switches.values())) > 1:
        yield (
            f"The contestants' own code set different switches of torch: {by_arm(switches)}. "
            "Unless that is what you compare, remove those lines from your files."
        )


def _precision(sweep: Sweep, trial: Trial) -> str:
    asked = sweep.contestants[trial.contestant].values(trial.point).get(_PRECISION, "auto")
    usual = "float32" if trial.environment["device"] == "cpu" else "bfloat16"
    return trial.environment.get("auto_precision", usual) if asked == "auto" else asked
