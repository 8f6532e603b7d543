"""The metrics of image classifiers: how they are named, and what is declared of each.

`val/noise` is the accuracy on a scored set, and `val/noise/3` on one of its levels.
`val/noise/worst` is its lowest part, and `val/noise/log_loss` or `val/noise/f1` a figure of it.
"""

import math

from sweeper.spec.metrics import PARAMS, SCORING_SECONDS, Metric, is_scored

CLEAN = "val/clean"
UNSEEN = "test/unseen"
"""The accuracy on a held-out domain."""
WORST = "worst"
CALIBRATION = {"log_loss": -math.log(1e-12), "calibration_error": 1.0}
"""With the worst that each can be. Scoring gives no label a probability below 1e-12."""
BALANCED = "balanced_accuracy"
OVER_CLASSES = (BALANCED, "f1", "auroc")
"""The figures that are measured only if the spec names them, as the user's own are."""
GRADIENTS = "gradients"
"""The first word of the metrics that check an attack, such as `gradients/pgd/unmoved`."""
GRADIENT_CHECKS = ("unmoved", "noise_lead", "transfer_lead")
MOST_BRANCHES = 3

SIZES = (PARAMS, *(Metric(f"cost/{n}", "min", "count") for n in ("inference_params", "flops")))
OF_TRAINING = (
    SCORING_SECONDS,
    Metric("train/loss", "min"),
    Metric("train/clipped", "min"),
    Metric("train/kept_epoch", unit="count"),
    Metric("train/reached_stop_at", "max"),
    Metric("probe/reconstruction_error", "min"),
    Metric("probe/pose_error", "min"),
    Metric("probe/pose_correlation", "max"),
    Metric("probe/largest_coupling", "max"),
    *(Metric(f"probe/branch_weight_{n + 1}", "max") for n in range(MOST_BRANCHES)),
)


def is_calibration(metric: str) -> bool:
    return is_scored(metric) and metric.split("/", 2)[2:] in ([name] for name in CALIBRATION)


def figure_name(entry: str) -> str:
    """Of an entry of `data.metrics`: `recall` for `mine:recall`."""
    return entry.rpartition(":")[2].rpartition(".")[2]


def is_worst(metric: str) -> bool:
    return is_scored(metric) and metric.split("/", 2)[2:] == [WORST]


def set_of(metric: str) -> str:
    """`noise` for all the names above; nothing for a metric of no scored set."""
    return metric.split("/")[1] if is_scored(metric) else ""
