"""The results as Markdown, and their place in the manual.

Eager: the baselines have torch's defaults, TF32 convolutions included. Sweeper's step also
assembles its batch, and its epoch is a whole trial, capturing included. They take turns in one
process, a time is the median of three rounds, and memory is how far the device's reserve grew.

Compiled: the baseline's loss and forward pass are compiled, from one empty cache for all rows.
The first calls are six steps or one epoch. A trial of 10,000 steps or 20 epochs is worked out
from those and the median.

Sharing: trials of three epochs run one at a time with capture off and on, and with it on in several
processes at once. The processes' start-up is not counted.

Streams: several trials' graphs are replayed in one process, each on its own stream, and must end
with the weights that they reach alone.
"""

from collections.abc import Callable
from statistics import median

START, END = "<!-- gpu results -->", "<!-- end of gpu results -->"


def has_place(page: str) -> bool:
    return END in page.partition(START)[2]


def placed(text: str, page: str) -> str:
    before, _, rest = page.partition(START)
    return f"{before}{START}\n\n{text}\n\n{END}{rest.partition(END)[2]}"


def results(found: dict[str, dict]) -> str:
    left_out = [name for name in found["eager"] if name not in found["compiled"]]
    parts = [
        f"These figures are from one run: {found['machine']['name']}.",
        _table(["Tests", "Outcome"], found["tests"], lambda outcome: [outcome]),
        _table(_EAGER, found["eager"], _against_eager),
        'In the next table, the baseline runs through `torch.compile(mode="reduce-overhead")`.',
        _table(_COMPILED, found["compiled"], _against_compiled),
        left_out and f"The time ran out before these were compiled: {'; '.join(left_out)}.",
        _table(_SHARING, found["sharing"], _sharing),
        _table(_STREAMS, found["streams"], _on_streams),
    ]
    return "\n\n".join(filter(None, parts))


_EAGER = ["Work", "Baseline", "Sweeper", "Speed-up (range)", "Speed-up with `capture: false`"]
_EAGER += ["MiB: baseline, Sweeper, without capture"]
_COMPILED = ["Work", "Compiled", "Sweeper", "Speed-up (range)"]
_COMPILED += ["First calls: compiled, Sweeper", "Speed-up of a trial"]
_SHARING = ["Trials an hour on one card", "Alone, eagerly", "Alone, graph", "Together, graphs"]
_STREAMS = ["On streams of one process", "Steps a second, against one at a time", "Same weights"]


def _against_eager(row: dict) -> list[str]:
    three = [row["usual"], row["on"], row["off"]]
    memory = ", ".join(f"{each['bytes'] / 2**20:,.0f}" for each in three)
    times = [_time(row["usual"]), _captured(row["on"])]
    return [*times, _speed_up(row), _speed_up(row, "off"), memory]


def _against_compiled(row: dict) -> list[str]:
    later_calls, both = row["calls_in_a_trial"] - row["first_calls"], (row["usual"], row["on"])
    usual, ours = (each["first"] + later_calls * median(each["rounds"]) for each in both)
    first = ", ".join(f"{each['first']:.2f} s" for each in both)
    times = [_time(row["usual"]), _captured(row["on"])]
    return [*times, _speed_up(row), first, f"{usual / ours:.1f}×"]


def _sharing(row: dict) -> list[str]:
    gains = (f"{row[way]:,.0f} ({row[way] / row['eager']:.1f}×)" for way in ("alone", "together"))
    return [f"{row['eager']:,.0f}", *gains]


def _on_streams(row: dict) -> list[str]:
    return [f"{row['ratio']:.1f}×", "yes" if row["is_same"] else "no"]


def _time(contender: dict) -> str:
    return f"{1000 * median(contender['rounds']):,.2f} ms"


def _captured(contender: dict) -> str:
    return _time(contender) + ("" if contender["path"] == "graph" else f" ({contender['path']})")


def _speed_up(row: dict, capture: str = "on") -> str:
    ratios = [a / b for a, b in zip(row["usual"]["rounds"], row[capture]["rounds"], strict=True)]
    return f"{median(ratios):.1f}× ({min(ratios):.1f}–{max(ratios):.1f})"


def _table(header: list[str], rows: dict, cells: Callable) -> str:
    lines = [header, ["---"] + ["--:"] * (len(header) - 1)]
    for name, row in rows.items():
        has_failed = isinstance(row, dict) and "error" in row
        lines.append([name, *([f"failed with {row['error']}"] if has_failed else cells(row))])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
