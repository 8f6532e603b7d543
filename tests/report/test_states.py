"""What the report says of sweeps in each state, without a browser."""

import math

import matplotlib
import pytest

from sweeper.analysis.verdict import compare
from sweeper.errors import InputError
from sweeper.report import charts
from sweeper.report.page import write_report
from sweeper.report.sections.headline import headline
from sweeper.results import Results
from tests.analysis.builders import Study, arm, confirmed, sweep

HIGH, LOW = [0.90, 0.91, 0.92], [0.70, 0.72, 0.71]


@pytest.mark.parametrize(
    ("scores", "wanted"),
    [
        ({"a": LOW, "b": HIGH, "c": LOW}, "b beats a and c on test/affnist"),
        ({"a": HIGH, "b": HIGH, "c": LOW}, "No single winner"),
        ({"a": HIGH, "b": HIGH}, "No difference detected"),
        ({"a": [0.9], "b": [0.1]}, "No verdict"),
        ({"a": HIGH, "b": LOW, "c": [0.1]}, "No single winner"),
        ({"a": HIGH, "b": []}, "a scores 91.00%"),
    ],
)
def test_the_headline_claims_no_more_than_the_pairs(scores, wanted):
    assert headline(compare(confirmed(**scores))).startswith(wanted)


@pytest.mark.parametrize("sampler", ["tpe", "grid"])
@pytest.mark.parametrize("states", [(), ("running",), ("diverged", "failed", "interrupted")])
def test_a_sweep_with_nothing_complete(states, sampler, tmp_path):
    study = Study(sweep({"a": arm(k=[1, 2, 3])}, sampler=sampler))
    for k, state in enumerate(states, 1):
        study.add("a", math.nan, {"k": k}, state=state)
    assert "a has no complete config." in write_report(study.snapshot(), tmp_path).read_text()


def test_an_adaptive_search_is_called_an_association(tmp_path):
    study = Study(sweep({"a": arm(k=[0, 1], width={"min": 0, "max": 7})}))
    for width in range(8):
        study.add("a", width / 10, {"k": width % 2, "width": width})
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
