"""Reports of sweeps whose arms are the user's own programs."""

import math
import re
from xml.etree import ElementTree

import pandas as pd
import pytest

from sweeper.record.trials import Evaluation
from sweeper.report.page import write_report
from tests.analysis.builders import Study, arm, program, programs, sweep, vary
from tests.browser import Visit
from tests.programs.support import run, stored, write
from tests.support import tiny_spec

RATE = {"min": 1e-4, "max": 1e-1, "log": True}
# Intervals and importance are the only figures that are in per cent.
OF_IMAGES = re.compile(
    r".{,30}(?:trained on|image|accuracy|points|parameters|flops|fingerprint|\bnan\b|mathdefault"
    r"|(?<!95)(?<!importance \()%)",
    re.IGNORECASE,
)


def texts_in_charts(folder):
    return {
        path.stem: " ".join(each.text for each in ElementTree.parse(path).iterfind(".//{*}text"))
        for path in folder.glob("*-figures/*.svg")
    }


def show(browser, snapshot, folder):
    """Returns the titles of the sections, each of which must have something in every column."""
    assert browser.open(write_report(snapshot, folder).as_uri()) == Visit([], [])
    assert browser.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert all(browser.each("section", "!!e.querySelector('figure, td')"))
    cells = "[...e.tBodies[0].rows].map(row => [...row.cells].map(cell => cell.textContent))"
    for rows in browser.each("table", cells):
        assert all(set(column) - {"", "–"} for column in zip(*rows, strict=True)), rows
    return browser.each("nav a")


def assert_speaks_of_no_images(browser, folder):
    for text in (*browser.each("body"), *texts_in_charts(folder).values()):
        assert OF_IMAGES.findall(text) == []


def falling(to, **others):
    return tuple(
        Evaluation(step, None, 0, {"val/loss": to * 10 / step} | others) for step in range(1, 11)
    )


@pytest.mark.parametrize("scale", [1e-14, -1e5])
def test_a_loss_is_shown_as_a_loss_at_any_scale(scale, browser, tmp_path):
    study = Study(programs({name: program(lr=RATE, k=[1, 2]) for name in "ab"}, sampler="qmc"))
    for name, best in (("a", 2), ("b", 3)):
        for at, worse in enumerate([1, 1.5, 4, 900]):
            loss = scale * best * (worse if scale > 0 else 1 / worse)
            study.add(name, loss, {"lr": 0.001 * 3**at, "k": 1 + at % 2})
        for repeat in range(3):
            loss, point = scale * (best + repeat / 100), {"lr": 0.001, "k": 1}
            study.add(name, loss, point, stage="confirm", repeat=repeat, curve=falling(loss))
    sections = show(browser, study.snapshot(), tmp_path)
    assert sections == ["Verdict", "Winners", "What mattered", "Learning curves", "Record"]
    assert_speaks_of_no_images(browser, tmp_path)
    assert browser.each("h2")[0].endswith(" on val/loss")
    assert browser.each("#winners td")[1].startswith("2.01e−14 ± " if scale > 0 else "−201,000 ± ")
    assert browser.each("#record th")[1] == "Command"
    drawn = texts_in_charts(tmp_path)
    assert ("val/loss, log scale" in drawn["what-mattered-score-against-k"]) == (scale > 0)
    curves = pd.read_csv(tmp_path / "report-figures/learning-curves-val-loss-against-steps.csv")
    assert curves["steps"].tolist() == [*range(1, 11)] * 6


def test_one_report_for_each_trial_makes_no_curve(browser, tmp_path):
    study = Study(programs({"a": program(k=vary(1, 2))}))
    for name, loss in zip(study.sweep.contestants, (0.2, 0.3), strict=True):
        study.confirm(name, [loss, loss + 0.01], curve=falling(loss)[:1])
    assert show(browser, study.snapshot(), tmp_path) == ["Verdict", "Winners", "Record"]
    assert_speaks_of_no_images(browser, tmp_path)


def test_each_metric_keeps_its_own_unit_and_may_be_missing_or_infinite(browser, tmp_path):
    declared = {"val/loss": {"goal": "min"}, "val/right": {"goal": "max", "unit": "share"}}
    study = Study(programs(metrics=declared))
    many = {f"train/norm{at:02}": math.inf if at else 1.0 for at in range(14)}
    study.confirm("a", [0.2, 0.3], metrics={"val/unasked": math.inf}, curve=falling(0.2, **many))
    study.confirm("b", [0.4, 0.5], metrics={"val/other": 7.0})
    study.add("b", 0, {"k": 1}, state="failed", reason="It ended with:\n  `first`\n  <b>last")
    show(browser, study.snapshot(), tmp_path)
    rows = browser.each("#winners tbody tr", "[...e.cells].map(cell => cell.innerText)")
    assert rows == [
        ["val/loss", "0.25 ± 0.0707", "0.45 ± 0.0707"],
        ["val/right (%)", "25.00 ± 7.07", "45.00 ± 7.07"],
        ["val/other", "–", "7 ± 0"],
    ]
    assert browser.each("#learning-curves h3")[0] == "val/loss against steps"
    assert browser.each("#record li") == [
        "1 trial of b failed (b-3): It ended with:\n  `first`\n  <b>last"
    ]


def test_an_arm_without_options_has_no_empty_column_among_the_winners(browser, tmp_path):
    study = Study(programs({"a": program(k=[1, 2]), "b": program()}))
    study.confirm("a", [0.2, 0.3], {"k": 1}).confirm("b", [0.4, 0.5])
    show(browser, study.snapshot(), tmp_path)
    assert browser.each("#winners th") == ["Metric", "a", "b", "Option", "a"]
    assert browser.each("#verdict figcaption")[0] == "Lower is better."


def test_a_program_that_has_only_failed(tmp_path):
    study = Study(programs({"a": program(lr=RATE)}))
    study.add("a", math.nan, {"lr": 0.01}, state="failed", reason="exit status 1")
    assert "a has no complete config." in write_report(study.snapshot(), tmp_path).read_text()


def test_a_program_without_a_size_is_left_out_of_the_chart_of_sizes(tmp_path):
    study = Study(sweep({"cnn": arm(k=[1, 2]), "loop": program(k=[1, 2])}))
    for name in study.sweep.contestants:
        study.confirm(name, [0.7, 0.8], {"k": 1})
    for trial in study.trials[3:]:
        del trial.metrics["cost/params"]
    write_report(study.snapshot(), tmp_path)
    drawn = pd.read_csv(tmp_path / "report-figures/what-mattered-score-against-size.csv")
    assert drawn["arm"].tolist() == ["cnn"]


SCRIPT = """
    import random, sys

    rate, seed = float(sys.argv[1]), int(sys.argv[2])
    random.seed(seed)
    for step in range(1, 9):
        print("loss:", (1 + random.random() / 10) * (1 - rate) ** (50 * step))
"""


def test_a_real_sweep_of_a_script(browser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("train.py", SCRIPT)
    script = {"command": "python train.py {lr} {seed}"}
    run(
        {
            "name": "own",
            "objective": "val/loss",
            "metrics": {"val/loss": {"goal": "min", "pattern": r"loss: (\S+)"}},
            "search": {"trials": 4, "confirm": 3},
            "arms": {"tuned": script | {"lr": RATE}, "fixed": script | {"lr": 0.001}},
        }
    )
    sections = show(browser, stored(), tmp_path)
    assert sections == ["Verdict", "Winners", "What mattered", "Learning curves", "Record"]
    assert_speaks_of_no_images(browser, tmp_path)


LOOP = """
    import torch


    def train(trial, lr):
        images, labels = map(torch.utils.data.default_collate, zip(*trial.dataset("train")))
        model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(images[0].numel(), 10))
        optimizer = torch.optim.SGD(model.parameters(), lr)
        for step in range(1, 6):
            optimizer.zero_grad()
            (loss := torch.nn.functional.cross_entropy(model(images), labels)).backward()
            optimizer.step()
            trial.log({"train/loss": loss.item()}, step)
        return model
"""


def test_a_real_contest_between_a_model_and_a_function(browser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    write("reported_loop.py", LOOP)
    spec = tiny_spec("own", probes=True)
    spec["search"]["confirm"] = 2
    spec["arms"]["loop"] = {"function": "reported_loop:train", "lr": [0.1, 0.3]}
    run(spec)
    assert {"Calibration", "Where it breaks"} <= set(show(browser, stored(), tmp_path))
    assert browser.each("#winners th")[:3] == ["Metric", "cnn", "loop"]
    assert "leaves out loop" in browser.each("#where-it-breaks .notes")[0]
    curves = browser.each("#learning-curves h3")
    assert curves == ["val/affnist", "train/loss", "train/loss against steps"]
    missed = pd.read_csv(next(tmp_path.glob("report-figures/*-miss-the-same-images.csv")))
    assert missed.columns.tolist() == ["image", "cnn", "loop"]
    assert browser.each("#record th")[1] == "Model or function"
