"""A crowded page on a phone and on paper, and its links where it stands alone."""

import base64
import re

import pytest

from sweeper.report.page import write_report
from tests.analysis.builders import Study, program, programs, vary
from tests.support import wait_until

A4 = 717
"""Pixels between the margins."""


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """24 contestants with long names, 55 differences, and a lost trial each."""
    arms = {f"script_{at}": program() for at in range(10)}
    arms["sam"] = program(augmentation=vary("none", "randaugment_strong"), rho=vary(*range(7)))
    study = Study(programs(arms))
    for at, name in enumerate(study.sweep.contestants):
        study.confirm(name, [at + 1, at + 1.01, at + 1.02])
        study.add(
            name, 0, stage="confirm", repeat=3, state="failed", reason=f"/deep{'/er' * 40} {at}"
        )
    return write_report(study.snapshot(), tmp_path_factory.mktemp("crowded"))


def test_many_contestants_make_tall_tables_and_a_short_chart_of_differences(browser, page):
    browser.open(page.as_uri())
    assert max(browser.each("table", "e.rows[0].cells.length")) <= 8
    assert "These are 10 of the table's 55 differences." in browser.each("#verdict figcaption")[1]
    assert browser.each("nav", "e.offsetHeight < 80") == [True]


def test_every_lost_trial_is_named(browser, page):
    browser.open(page.as_uri())
    assert browser.each(".lost li")[-1] == "The table has 16 more reasons."
    lost = (page.parent / "report-tables/lost.csv").read_text().splitlines()
    assert len(lost) == 1 + 24
    assert f"script_3-4,script_3,confirm,,failed,/deep{'/er' * 40} 3" in lost


def test_on_a_phone_no_chart_is_cut_and_a_name_leaves_room_for_its_score(browser, page):
    browser.open(page.as_uri(), width=360)
    assert browser.evaluate("document.documentElement.scrollWidth") <= 360
    assert all(browser.each(".frame", "e.scrollWidth <= e.clientWidth"))
    assert browser.each("#verdict td:nth-child(2)", "e.getBoundingClientRect().right")[0] < 360


def test_on_paper_nothing_is_cut_off_or_folded_away(browser, page):
    browser.open(page.as_uri(), width=A4)
    browser.send("Emulation.setEmulatedMedia", media="print")
    browser.evaluate("dispatchEvent(new Event('beforeprint'))")
    cut = browser.each(".scroll, .frame, pre, nav", "e.scrollWidth > e.clientWidth + 1")
    hidden = browser.each("table, .verdict li", "!e.checkVisibility()")
    links = browser.each(".files", "e.checkVisibility()")
    browser.send("Emulation.setEmulatedMedia", media="")
    assert cut and hidden and links and not any(cut + hidden + links)


def test_a_page_that_was_mailed_still_gives_every_file(browser, page, tmp_path):
    (alone := tmp_path / "alone.html").write_bytes(page.read_bytes())
    browser.open(alone.as_uri())
    links = dict(browser.each(".files a", "[e.download, e.href.split(',')[1]]"))
    beside = {path.name: path.read_bytes() for path in page.parent.glob("report-*/*")}
    assert {name: base64.b64decode(content) for name, content in links.items()} == beside
    browser.send("Page.setDownloadBehavior", behavior="allow", downloadPath=str(tmp_path))
    browser.send("Runtime.evaluate", expression="document.querySelector('.files a').click()")
    pdf = tmp_path / "verdict-each-arms-winner.pdf"
    wait_until(lambda: pdf.exists() and pdf.read_bytes() == beside[pdf.name], "it is saved")


def test_a_viewer_that_blocks_downloads_shows_no_link(browser, page, tmp_path):
    """MLflow's is a sandboxed frame that shows a blob."""
    browser.open(page.as_uri())
    assert browser.each(".for-viewer", "e.checkVisibility()") == [False]
    content = base64.b64encode(page.read_bytes()).decode()
    (viewer := tmp_path / "viewer.html").write_text(
        '<iframe sandbox="allow-scripts"></iframe><script>'
        f'const bytes = Uint8Array.from(atob("{content}"), c => c.charCodeAt(0));'
        'document.querySelector("iframe").src = '
        'URL.createObjectURL(new Blob([bytes], {type: "text/html"}))</script>'
    )
    browser.open(viewer.as_uri())
    with browser.in_frame():
        browser.wait_for("This viewer blocks downloads")
        assert not any(browser.each(".files", "e.checkVisibility()"))


def test_the_record_has_the_methods_and_each_contestants_compute(browser, page):
    browser.open(page.as_uri())
    assert re.search(r"\b120 trials", browser.each(".methods p")[0])
    assert browser.each("#record table", "e.rows[1].innerText.split('\\t')")[1][-1] == "45 s"
