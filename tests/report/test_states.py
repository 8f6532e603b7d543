"""What the report says of sweeps in each state, without a browser."""

import math
import re
from pathlib import Path

import matplotlib
import pandas as pd
import pytest

from sweeper.errors import InputError
from sweeper.report import charts
from sweeper.report.page import write_report
from sweeper.report.theme import fitted
from sweeper.results import Results
from sweeper.verdict.verdict import compare
from tests.analysis.builders import Study, arm, confirmed, sweep, vary, varying

HIGH, LOW = [0.90, 0.91, 0.92], [0.70, 0.72, 0.71]


@pytest.mark.parametrize("sampler", ["tpe", "grid"])
@pytest.mark.parametrize("states", [(), ("running",), ("diverged", "failed", "interrupted")])
def test_a_sweep_with_nothing_complete(states, sampler, tmp_path):
    study = Study(sweep({"a": arm(k=[1, 2, 3])}, sampler=sampler))
    for k, state in enumerate(states, 1):
        study.add("a", math.nan, {"k": k}, state=state)
    assert "a has no complete config." in write_report(study.snapshot(), tmp_path).read_text()


def test_an_adaptive_search_is_called_an_association(tmp_path):
    study = Study(sweep({"a": arm(k=[0, 1], width={"min": 0, "max": 23})}))
    for width in range(24):
        study.add("a", width / 30, {"k": width % 2, "width": width})
    settings = dict(matplotlib.rcParams)
    page = write_report(study.snapshot("running"), tmp_path).read_text()
    assert all(words in page for words in ("Options of a", "An association", "against budget"))
    assert dict(matplotlib.rcParams) == settings


def test_accuracies_near_100_get_room_and_stay_on_the_chart():
    axes = charts.new()
    axes.plot([0, 50, 98, 99, 100], [10, 20, 30, 40, 50])
    charts.spread_out_the_top(axes)
    axes.autoscale_view()
    x = axes.transData.transform(axes.lines[0].get_xydata())[:, 0]
    assert axes.bbox.x0 < x[0] < x[-1] < axes.bbox.x1
    assert x[3] - x[2] > 0.04 * axes.bbox.width
    assert axes.get_yscale() == "linear"
    assert ("logit" in axes.get_xlabel(), "logit" in axes.get_ylabel()) == (True, False)


def test_a_small_search_shows_what_it_tried_and_no_importance(tmp_path):
    space = arm(k=[3, 5], training__lr={"min": 1e-3, "max": 1e-1, "log": True})
    study = Study(sweep({"a": space, "b": space}))
    for name in "ab":
        for k, lr, state in ((3, 0.002, "complete"), (5, 0.02, "complete"), (5, 0.09, "diverged")):
            study.add(name, k / 10, {"k": k, "training.lr": lr}, state=state)
    page = write_report(study.snapshot(), tmp_path).read_text()
    for words in ("Score against k", "Parallel coordinates of b", "Importance is not shown"):
        assert words in page
    drawn = pd.read_csv(tmp_path / "report-figures/what-mattered-score-against-training-lr.csv")
    drawn = drawn.sort_values(["arm", "training.lr"])
    assert drawn["training.lr"].tolist() == [0.002, 0.02, 0.09] * 2
    assert drawn["val/affnist"].tolist() == pytest.approx([0.3, 0.5, math.nan] * 2, nan_ok=True)


def test_a_gap_has_one_sign_all_over_the_page(tmp_path):
    page = write_report(confirmed(a=LOW, b=HIGH), tmp_path).read_text()
    assert "b − a" in page
    assert "+20.00" in page
    assert "−20.00" not in page
    assert "−20.00" not in str(compare(confirmed(a=LOW, b=HIGH)))


def test_long_names_stay_distinct_in_a_chart():
    names = [f"capsules[{'routing=dynamic,' * 30}{at}{',squash=on' * 30}]" for at in (1, 2)]
    names += [f"capsules[routing=dynamic,transforms={kind}]" for kind in ("shared", "unshared")]
    labels = fitted(names, 29)
    assert len(set(labels)) == 4
    assert labels[3].replace("\n", "") == names[3]


@pytest.mark.parametrize("name", ["x.pdf", "x.PNG", "x.tex"])
def test_another_format_is_refused_and_makes_no_folder(name, tmp_path):
    with pytest.raises(InputError, match="the report is an HTML page"):
        write_report(Study(sweep()).snapshot(), tmp_path / name)
    assert list(tmp_path.iterdir()) == []


def test_credentials_stay_out_of_the_page(tmp_path):
    study, uri = Study(sweep()), "postgresql://me:hunter2@db/mlflow"
    study.add("a", 0.1, state="failed", reason=f"lost {uri}", environment={"store": uri})
    page = write_report(study.snapshot(tracking_uri=uri), tmp_path).read_text()
    assert "lost postgresql://***@db" in page
    assert "hunter2" not in page


def test_the_page_is_written_even_if_mlflow_is_gone(tmp_path, capsys):
    gone = {"tracking_uri": f"sqlite:///{tmp_path}/gone.db", "summary_run_id": "0"}
    page = Results(Study(sweep()).snapshot(**gone)).report(tmp_path / "mine.html")
    assert page == tmp_path / "mine.html"
    assert page.exists()
    assert "written but not attached" in capsys.readouterr().err


def test_a_place_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="can't write the report"):
        write_report(Study(sweep()).snapshot(), tmp_path / "file")


def test_an_undecided_verdict_shows_its_command_whole(tmp_path):
    snapshot = confirmed(a=HIGH, b=[0.89, 0.90, 0.91])
    page = Results(snapshot).report(tmp_path / "page.html").read_text(encoding="utf-8")
    assert f"<pre>{compare(snapshot).command}</pre>" in page


def test_a_warning_shows_its_code_as_code(tmp_path):
    study = Study(sweep({name: arm(training__lr=0.1) for name in "ab"}))
    snapshot = study.confirm("a", HIGH).confirm("b", LOW).snapshot()
    comparison = compare(snapshot)
    code = re.search("`(.+?)`", " ".join(comparison.warnings))[1]
    for html in (write_report(snapshot, tmp_path).read_text(), comparison._repr_html_()):
        assert f"<code>{code}</code>" in html
        assert "`" not in html


def test_whole_numbers_have_no_decimal_point(tmp_path):
    space = arm(k=vary(1, 3), rate=vary(0.5, 0.25), scale={"min": 1.0, "max": 3.0})
    study = Study(varying({"a": space, "b": arm(depth=[2, 3])}, design="one_at_a_time"))
    for name in study.sweep.contestants:
        study.confirm(name, HIGH, {"depth": 3} if name == "b" else {"scale": 3.0})
    page = write_report(study.snapshot(), tmp_path).read_text()
    shown = page[page.index("<main>") : page.index("The spec, with every default")]
    assert "k: 3 − 1" in (tmp_path / "report-figures/verdict-effects.csv").read_text()
    assert re.findall(r".{30}\b[123]\.0\b", shown) == []
    tables = {path.stem: path.read_text() for path in tmp_path.glob("*-tables/*.csv")}
    assert "\ndepth,,,,3\n" in tables["winners"]
    assert ",k,3,1," in tables["effects"]
    assert ",50000," in tables["arms"]


def test_a_reused_folder_loses_the_earlier_reports_files_and_keeps_the_users(tmp_path):
    def files(folder):
        return {path.relative_to(folder) for path in folder.glob("*/*")}

    write_report(confirmed(a=HIGH, b=LOW), reused := tmp_path / "reused")
    before = files(reused)
    own = {Path("report-tables/notes.md"), Path("report-figures/verdict-differences-mine.pdf")}
    for path in own:
        (reused / path).touch()
    for folder in (reused, tmp_path / "new"):
        write_report(confirmed(a=HIGH), folder)
    assert files(reused) == files(tmp_path / "new") | own
    assert {"pairs.tex", "verdict-differences.pdf"} <= {p.name for p in before - files(reused)}


def test_a_varied_path_makes_no_folder_among_the_tables(tmp_path):
    space = arm(file=vary("in/a", "in/" + "b" * 300), k=[1, 2])
    study = Study(varying({"a": space}, sampler="grid", confirm=0))
    for name in study.sweep.contestants:
        for k in (1, 2):
            study.add(name, k / 10, {"k": k})
    write_report(study.snapshot(), tmp_path)
    assert len(list(tmp_path.glob("report-tables/changes-a-file-in-*.tex"))) == 2


def test_a_report_for_another_metric_is_a_page_of_its_own(tmp_path):
    study = Study(sweep())
    for name, scores, size in (("a", HIGH, 9e4), ("b", LOW, 1e4)):
        study.add(name, 0.99)
        for at, score in enumerate(scores):
            other = {"test/clean": 1.5 - score, "cost/params": size}
            study.add(name, score, stage="confirm", repeat=at, metrics=other)
    results = Results(study.snapshot(), tmp_path)
    own, other = results.report(metric="test/affnist"), results.report(metric="test/clean")
    assert (own.name, other.name) == ("study.html", "study-test-clean.html")
    assert "<h2>a beats b on test/affnist</h2>" in own.read_text()
    assert "<h2>b beats a on test/clean</h2>" in other.read_text()
    assert ["was made for" in page.read_text() for page in (own, other)] == [False, True]
    assert "made for cost/params" in results.report(metric="cost/params").read_text()
    with pytest.raises(InputError, match="Did you mean 'test/clean'"):
        results.report(metric="clean")
