"""How a metric's name is read.

`val/noise` is the accuracy on a scored set, and `val/noise/3` on one of its levels.
`val/noise/worst` is its lowest part, and `val/noise/log_loss` a figure of its calibration.
"""

SPLITS = ("val", "test")
WORST = "worst"
CALIBRATION = ("log_loss", "calibration_error")
GRADIENTS = "gradients"
"""The first word of the metrics that check an attack, such as `gradients/pgd/unmoved`."""


def is_scored(metric: str) -> bool:
    """Whether it is measured on a scored set."""
    return metric.startswith(("val/", "test/"))


def is_calibration(metric: str) -> bool:
    return is_scored(metric) and metric.split("/", 2)[2:] in ([name] for name in CALIBRATION)


def is_accuracy(metric: str) -> bool:
    return is_scored(metric) and not is_calibration(metric)


def is_worst(metric: str) -> bool:
    return is_scored(metric) and metric.split("/", 2)[2:] == [WORST]


def is_minimised(metric: str) -> bool:
    is_error = metric.startswith("probe/") and metric.endswith("_error")
    is_loss = metric == "train/loss" or is_calibration(metric)
    return metric.startswith(("cost/", f"{GRADIENTS}/")) or is_loss or is_error


def split_of(metric: str) -> str:
    return metric.partition("/")[0]


def in_split(metric: str, split: str) -> str:
    return f"{split}/{metric.partition('/')[2]}"


def set_of(metric: str) -> str:
    """`noise` for all the names above; nothing for a metric of no scored set."""
    return metric.split("/")[1] if is_scored(metric) else ""


def subject_of(metric: str) -> str:
    """Like `set_of`, but `noise/3` for a level."""
    is_whole = not is_scored(metric) or is_worst(metric) or is_calibration(metric)
    return set_of(metric) if is_whole else metric.partition("/")[2]
