"""Reports of real sweeps, as Chromium shows them."""

import csv
import io
from contextlib import redirect_stdout
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient

import sweeper
from sweeper.cli import main
from sweeper.report.page import write_report
from tests.browser import Visit
from tests.data.test_smallnorb import turntable  # noqa: F401
from tests.support import opened, run_in_process, tiny_spec, toy_arm, trial_runs

SCRIPT = '</pre><script>document.title="ran"</script><img src=x.png>'
FORMULA = r"=1+1|$\input{x}$ & 5%_" + "\n#"


def show(browser, page):
    assert browser.open(page.as_uri()) == Visit(requests=[], complaints=[])
    assert all(browser.each("img", "e.naturalWidth"))
    assert browser.evaluate("document.documentElement.scrollWidth <= innerWidth")


def report_of(home, spec, stop_after=None):
    with opened(home, spec) as workspace:
        run_in_process(workspace, stop_after)
        return write_report(workspace.snapshot({}), home)


@pytest.fixture(scope="module")
def page(trained_home):
    with redirect_stdout(io.StringIO()) as printed, pytest.raises(SystemExit, match=r"^0$"):
        main(["report", "tiny", "--home", str(trained_home)])
    return Path(printed.getvalue().strip())


def test_the_browser_notices_what_a_page_must_not_do(browser, tmp_path):
    (bad := tmp_path / "bad.html").write_text("<img src=gone.png><script>oops</script>")
    visit = browser.open(bad.as_uri())
    assert visit.requests == [(tmp_path / "gone.png").as_uri()]
    assert "oops is not defined" in str(visit.complaints)


def test_the_page_stands_alone_with_the_verdict_first(browser, page, trained_home, tmp_path):
    (copy := tmp_path / "alone.html").write_bytes(page.read_bytes())
    show(browser, copy)
    comparison = sweeper.load("tiny", home=trained_home).compare()
    with_backticks = "e.innerHTML.replaceAll(/<.?code>/g, '`')"
    shown = browser.each("main > :first-child .verdict :is(p, li)", with_backticks)
    assert shown == comparison.sentences
    assert browser.each(".audit li", with_backticks) == comparison.warnings
    assert browser.each(".verdict", "e.getBoundingClientRect().bottom < innerHeight") == [True]
    assert all(browser.each("nav a", "document.querySelector(e.hash) != null"))
    assert browser.each("#record li")[0].startswith(
        "2 trials of own failed (own-2 and own-3): ValueError: the model tripped"
    )


def test_every_finding_is_drawn(browser, page):
    show(browser, page)
    assert set(browser.each("h3")) >= {
        *("Each arm's winner", "Differences", "val/affnist against val/clean", "Changes to cnn"),
        *("Rotation", "Shift", "Scale", "Shear", "Overlap (zero-shot)", "Part-whole test"),
        *("Rotation × scale: own", "test/affnist", "Most often missed", "Polarisation of routing"),
        *("Reconstructions: capsules", "Nudged dimensions: capsules"),
    }
    assert browser.each("nav a") == [
        *("Verdict", "Winners", "Matched accuracy", "Effective robustness", "Calibration"),
        *(
            "What mattered",
            "Where it breaks",
            "Confusions",
            "Image by image",
            "Ensemble",
            "Inside the winners",
        ),
        *("Learning curves", "Record"),
    ]
    assert "Of 6 kept models" in browser.each("#ensemble .lead")[0]
    assert browser.each("#inside-the-winners td")[0] == "capsules"


def test_the_page_fits_a_phone(browser, page):
    browser.open(page.as_uri(), width=400)
    assert browser.evaluate("document.documentElement.scrollWidth") <= 400


def test_charts_keep_their_size_on_a_phone_and_follow_dark_mode(browser, page):
    dark = [{"name": "prefers-color-scheme", "value": "dark"}]
    browser.send("Emulation.setEmulatedMedia", features=dark)
    browser.open(page.as_uri(), width=400)
    background = browser.each("body", "getComputedStyle(e).backgroundColor")
    browser.send("Emulation.setEmulatedMedia", features=[])
    assert background == ["rgb(20, 24, 29)"]
    assert (
        min(browser.each(".chart", "e.width / parseInt(e.style.getPropertyValue('--width'))")) >= 1
    )
    assert all(browser.each(".chart", "atob(e.src.split(',')[1]).includes('color-scheme: dark')"))


def test_every_chart_lies_beside_the_page_with_its_title_and_data(browser, page):
    show(browser, page)
    folder, titles = page.with_name("tiny-figures"), browser.each(".chart", "[e.title, e.alt]")
    assert len(list(folder.iterdir())) == 3 * len(titles) > 40
    for name, title in titles:
        pdf = folder / name
        assert pdf.read_bytes().startswith(b"%PDF")
        words = " ".join(ElementTree.parse(pdf.with_suffix(".svg")).getroot().itertext()).split()
        assert title.removeprefix("Chart: ") in " ".join(words)
        assert len(pd.read_csv(pdf.with_suffix(".csv")))


def test_the_page_is_attached_to_the_summary_run(page, trained_home, tmp_path):
    uri = f"sqlite:///{trained_home}/mlflow.db"
    run_id = trial_runs(uri, "tiny")[1].info.run_id
    attached = MlflowClient(uri).download_artifacts(run_id, "report.html", str(tmp_path))
    assert page == trained_home / "reports" / "tiny.html"
    assert Path(attached).read_bytes().partition(b"\n<!-- sweeper-stamp ")[0] == page.read_bytes()


def test_tables_lie_beside_the_page_with_their_numbers_in_full(page, trained_home):
    tables, comparison = (
        page.with_name("tiny-tables"),
        sweeper.load("tiny", home=trained_home).compare(),
    )
    assert (tables / "arms.tex").read_text() in comparison.to_latex()
    assert (tables / "pairs.md").read_text() in comparison.to_markdown()
    written = pd.read_csv(tables / "pairs.csv")
    assert written["high"].tolist() == pytest.approx(comparison.pairs["high"].tolist(), nan_ok=True)
    assert len(pd.read_csv(tables / "agreement.csv")) == 32
    assert pd.read_csv(tables / "compactness.csv")["d"].tolist() == [4]


def test_a_half_finished_sweep_claims_nothing(browser, tmp_path):
    spec = tiny_spec(arms={"a": toy_arm(), "b": toy_arm()})
    show(browser, report_of(tmp_path, spec, stop_after=5))
    assert browser.each("h2")[0] == "No verdict: no winner has been measured"
    assert "not finished" in browser.each(".audit li")[0]
    assert browser.each("#record tbody tr", "e.innerText.split(/\\s+/).slice(2, 4)")[:2] == [
        *(["1", "1"], ["0", "1"])
    ]


def test_names_from_a_spec_and_from_data_stay_text(browser, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (60, 8, 8), np.uint8)
    np.savez(tmp_path / "own.npz", images=images, labels=["<b>cat", "&amp;"] * 30)
    spec = tiny_spec(
        data={"train": {"set": "own", "path": str(tmp_path / "own.npz"), "size": 8}},
        search={"sampler": "ablation"},
        probes=True,
        training={"epochs": 1},
        arms={"a_1": toy_arm(note=[SCRIPT, FORMULA]), "b": toy_arm(note=FORMULA)},
    )
    show(browser, report_of(tmp_path, spec))
    assert browser.each("main script, figure b, img:not([src^='data:'])") == []
    assert browser.evaluate("document.title") != "ran"
    assert f"base: note={SCRIPT}" in browser.each("td")
    assert any("<b>cat" in text and "&amp;" in text for text in browser.each(".pictures span"))

    tables = tmp_path / "report-tables"
    latex, markdown = ((tables / f"changes-a_1.{end}").read_text() for end in ("tex", "md"))
    assert r"\$\textbackslash{}input\{x\}\$ \& 5\%\_ \# & " in latex
    assert r"=1+1\|\$\\input{x}\$ &amp; 5%\_ # | " in markdown
    assert "<" not in latex + markdown
    with (tables / "winners.csv").open(newline="") as file:
        assert list(csv.reader(file))[1][2] == f"'{FORMULA}"


def test_viewpoints_and_branch_weights(browser, turntable, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setenv("SWEEPER_DATA", str(turntable))
    spec = tiny_spec(
        data={"train": {"set": "smallnorb", "size": 32, "crop": 12, "viewpoints": "azimuths"}},
        search={"sampler": "grid"},
        training={"epochs": 2, "batch_size": 32},
        arms={"hvc": {"model": "hvc", "depth": 3, "width": 2, "merge": "learned_ones"}},
    )
    show(browser, report_of(tmp_path, spec))
    charts = dict(browser.each(".chart", "[e.alt, atob(e.src.split(',')[1])]"))
    assert all(f">branch {n}<" in charts["Chart: Branch weights of hvc"] for n in (1, 2, 3))
    cells, labels, colour_bar, legend = 18 * 9, 18 + 9 + 2, 4, 1
    assert (
        charts["Chart: Azimuth × elevation: hvc"].count("</text>")
        == cells + labels + colour_bar + legend
    )
