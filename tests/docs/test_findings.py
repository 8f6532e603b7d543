"""docs/findings.md is held to its stored results, and its script gives what `compare` gives."""

import random
import re
from dataclasses import replace
from itertools import product
from math import log10

import pandas as pd
import pytest

from scripts.findings import stored
from scripts.findings.__main__ import PAGE, main
from scripts.findings.page import with_fresh_tables
from sweeper.errors import InputError
from sweeper.record.workspace import open_workspace
from sweeper.verdict.across_sweeps import combine
from sweeper.verdict.judge import Judge
from sweeper.verdict.verdict import compare
from tests.analysis.builders import Study, arm, vary, varying

ENVIRONMENT = {"device": "cuda (A card)", "host": "a-private-name"}
RATES = [0.01, 0.1]
RANGE = {"min": 1e-3, "max": 0.1, "log": True}


def study(name="study", lift=0.0):
    """Kernel 9 is worth 5 points to the capsules, and routing is worth nothing."""
    shared = {"kernel_size": vary(3, 9), "training__lr": RATES}
    arms = {"capsules": arm("capsnet", routing=vary("off", "on"), **shared), "cnn": arm(**shared)}
    sweep = varying(arms, sampler="qmc").model_copy(update={"name": name})
    made, rng = Study(sweep), random.Random(name)
    for contestant, body in sweep.contestants.items():
        mean = 0.8 + lift + 0.05 * (body.fixed["kernel_size"] == 9)
        made.add(contestant, 0.5, {"training.lr": RATES[0]})
        scores = [round(rng.gauss(mean, 0.003), 4) for _ in range(3)]
        made.confirm(contestant, scores, {"training.lr": RATES[1]}, environment=ENVIRONMENT)
    return made.snapshot()


@pytest.fixture
def folder(tmp_path):
    for snapshot in (study(), study("lifted", lift=0.1)):
        stored.write(snapshot, tmp_path / "findings")
    return tmp_path / "findings"


def declared(*lines):
    return "\n".join(["Prose.", "", "<!-- table", *lines, "-->", "<!-- end -->", ""])


def cells(folder, *lines):
    """By row and heading."""
    text = with_fresh_tables(declared(*lines), folder)
    assert with_fresh_tables(text, folder) == text
    table = [line[1:-1].split("|") for line in text.splitlines() if line.startswith("|")]
    head, _, *rows = ([cell.strip() for cell in row] for row in table)
    return {row[0]: dict(zip(head[1:], row[1:], strict=True)) for row in rows}


def shown(difference, low, high):
    estimate, low_end, high_end = (f"{100 * each:+.2f}" for each in (difference, low, high))
    estimate = estimate if low < 0 < high else f"**{estimate}**"
    return f"{estimate} ({low_end} to {high_end})".replace("-", "−")


def test_every_table_of_the_findings_is_made_from_the_stored_results():
    main(["tables", "--check"])


def test_the_verdict_on_each_published_gap_follows_from_its_interval():
    signed = r"([+-][\d.]+)"
    row = rf"^\| (.+) \| {signed} \| \S+ \({signed} to {signed}\) \| ([a-z ]+) \|$"
    claims = re.findall(row, PAGE.read_text().replace("−", "-"), re.MULTILINE)
    assert len(claims) >= 10
    for claim, published, *ends, verdict in claims:
        least, most = sorted(float(end) / float(published) for end in ends)
        due = "holds" if least > 0 else "does not hold" if most < 0.5 else "undecided"
        assert verdict == due, claim


def test_a_journal_alone_is_stored_with_its_verdict_and_device_but_not_its_host(tmp_path):
    original = study()
    with open_workspace(tmp_path / "home", "study", print) as workspace:
        workspace.save_header(original.header)
        for trial in original.trials:
            workspace.save(replace(trial, files={"predictions.npz": 0}))
    main(["--page", str(tmp_path / "page.md"), "store", str(tmp_path / "home"), "study"])
    before, after = compare(original), compare(stored.read(tmp_path / "page", "study"))
    for frame in ("arms", "pairs", "effects"):
        pd.testing.assert_frame_equal(getattr(after, frame), getattr(before, frame))
    text = "".join(path.read_text() for path in (tmp_path / "page").iterdir())
    assert ENVIRONMENT["device"] in text
    assert ENVIRONMENT["host"] not in text


@pytest.mark.parametrize(
    ("change", "complaint"),
    [({"state": "interrupted"}, "interrupted"), ({"data_warnings": ["In /home/a/b"]}, "/home/a")],
)
def test_an_unfinished_sweep_or_one_that_names_a_path_is_not_stored(tmp_path, change, complaint):
    snapshot = replace(study(), header=study().header.model_copy(update=change))
    with pytest.raises(InputError, match=complaint):
        stored.write(snapshot, tmp_path)
    assert not list(tmp_path.iterdir())


def test_winners_are_measured_on_their_fresh_seeds(folder):
    columns = "{Rate: training.lr, N: seeds, On: device, Size: cost/params, S: test/affnist}"
    extra = "{cnn: {Published: 99.750, S: 66}, paper: {S: 79}}"
    rows = cells(folder, "sweep: study", f"columns: {columns}", f"extra: {extra}")
    cnn = compare(study()).arms.set_index("contestant").loc["cnn[kernel_size=3]"]
    assert len(rows) == len(study().sweep.contestants) + 1
    assert rows["cnn"] == {
        **{"Rate": "0.1", "N": "3", "On": "cuda (A card)", "Size": "50,000"},
        **{"S": f"{100 * cnn['mean']:.2f} ± {100 * cnn['sd']:.2f} [66]", "Published": "99.750"},
    }
    assert rows["paper"]["S"] == "79"


@pytest.mark.parametrize(("kind", "frame"), [("effects", "effects"), ("differences", "pairs")])
def test_effects_and_differences_are_those_of_compare(folder, kind, frame):
    rows = cells(folder, f"kind: {kind}", "sweep: study", "columns: {Gap: test/affnist}")
    expected = getattr(compare(study()), frame)[["difference", "low", "high"]]
    assert [row["Gap"] for row in rows.values()] == [shown(*row) for row in expected.to_numpy()]


def test_a_grid_has_a_column_for_each_value_and_a_reversed_pair_counts_once(folder):
    rows = cells(
        folder,
        *("sweep: study", "by: kernel_size", "columns: {'Kernel {}': test/affnist}"),
        "rows: {CNN: cnn, gap: cnn minus capsules}",
    )
    assert [round(float(rows["CNN"][f"Kernel {k}"].split()[0]) / 5) for k in (3, 9)] == [16, 17]
    gaps = [shown(-p.difference, -p.high, -p.low) for p in compare(study()).pairs.itertuples()]
    assert list(rows["gap"].values()) == gaps


def test_a_comparison_that_the_sweep_did_not_ask_for_widens_the_intervals(folder):
    rows = "rows: {a: capsules, b: cnn kernel_size=9}"
    found = cells(folder, "sweep: study", rows, "columns: {Gap: change test/affnist}")
    judge = Judge(study(), study().sweep.metric("test/affnist"))
    unasked = {"cnn[kernel_size=9]": 1, "capsules[kernel_size=3,routing=off]": -1}
    expected, alone = judge.together([*judge.asked, unasked])[-1], judge.together([unasked])[0]
    assert expected.low < alone.low
    assert found == {"a": {"Gap": ""}, "b": {"Gap": shown(*expected)}}


def test_a_difference_between_sweeps_is_that_of_compare(folder):
    rows = "rows: {gap: study/cnn minus lifted/cnn}"
    found = cells(folder, "sweep: [study, lifted]", rows, "columns: {Gap: test/affnist}")
    pairs = compare(*combine([study(), study("lifted", 0.1)], None)).pairs.set_index(["a", "b"])
    pair = pairs.loc["study/cnn[kernel_size=3]", "lifted/cnn[kernel_size=3]"]
    assert found["gap"]["Gap"] == shown(pair.difference, pair.low, pair.high)


def searched():
    """In two searches of 48 configs, a kernel of 9 adds 5 points on affNIST and costs 5 clean."""
    options = {"kernel_size": [3, 9], "pooling": ["max", "avg"], "training__lr": RANGE}
    both = {"name": "searched", "objectives": ["val/affnist", "val/clean"]}
    made = Study(
        varying({"cnn": arm(**options)}, sampler="qmc", pruner="none").model_copy(update=both)
    )
    rng = random.Random(0)
    for search, _ in product(range(2), range(48)):
        kernel, rate = rng.choice([3, 9]), 10 ** rng.uniform(-3, -1)
        point = {"kernel_size": kernel, "pooling": rng.choice(["max", "avg"]), "training.lr": rate}
        level, lift = rng.gauss(0.8 - 0.02 * (log10(rate) + 2) ** 2, 0.002), 0.05 * (kernel == 9)
        made.add("cnn", level + lift, point, metrics={"val/clean": level - lift}, search=search)
    for first in (winner.first for winner in made.snapshot().all_winners("cnn")):
        score = first.metrics["val/affnist"]
        made.add("cnn", score, first.point, stage="confirm", search=first.search)
    return made.snapshot()


def test_a_searched_value_is_worth_what_was_planted(folder):
    stored.write(searched(), folder)
    rows = cells(folder, "kind: options", "sweep: searched", "columns: {Worth: val/affnist}")
    figures = {
        label: [float(each) for each in re.findall(r"-?[\d.]+", row["Worth"].replace("−", "-"))]
        for label, row in rows.items()
    }
    assert list(figures) == ["cnn kernel_size=9", "cnn pooling=avg"]
    for (_, low, high), planted in zip(figures.values(), (5, 0), strict=True):
        assert low < planted < high < low + 0.3


def test_no_value_gets_a_worth_that_lost_or_missing_configs_would_distort(folder):
    whole, table = searched(), ("kind: options", "sweep: searched", "columns: {W: val/affnist}")
    stored.write(whole, folder)
    with pytest.raises(InputError, match="too seldom"):
        cells(folder, *table, "where: {kernel_size: 9}")
    first, *others = whole.trials
    stored.write(replace(whole, trials=[replace(first, state="diverged"), *others]), folder)
    with pytest.raises(InputError, match="lost configs"):
        cells(folder, *table)


def test_the_winners_by_each_objective_have_rows_of_their_own(folder):
    stored.write(searched(), folder)
    rows = cells(
        folder,
        *("sweep: searched", "chosen_by: [val/affnist, val/clean]", "rows: {'by {}': cnn}"),
        "columns: {Kernel: kernel_size, Trials: trials, Search: search_seconds}",
    )
    spent = {"Trials": "100", "Search": "14.4 min"}
    assert rows == {
        "by `val/affnist`": {"Kernel": "9 (2)"} | spent,
        "by `val/clean`": {"Kernel": "3 (2)"} | spent,
    }


def test_a_cell_may_quote_one_from_further_down(folder):
    claim = declared("extra: {Claim: {Ours: 'on [[sizes; cnn; N]] seeds'}}")
    text = with_fresh_tables(
        claim + declared("name: sizes", "sweep: study", "columns: {N: seeds}"), folder
    )
    assert "| Claim | on 3 seeds |" in text
    assert with_fresh_tables(text, folder) == text
    with pytest.raises(InputError, match=r"no cell \[\[sizes; cnn; N"):
        with_fresh_tables(claim, folder)


def test_the_check_fails_once_a_figure_is_edited(folder):
    page = folder.with_suffix(".md")
    page.write_text(declared("sweep: study", "columns: {Seeds: seeds}"))
    for arguments in (["tables"], ["tables", "--check"]):
        main(["--page", str(page), *arguments])
    page.write_text(page.read_text().replace("| 3 |", "| 4 |", 1))
    with pytest.raises(SystemExit, match="differs from the stored results"):
        main(["--page", str(page), "tables", "--check"])


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("Prose.\n\n| a | b |\n| --- | --: |\n| 1 | 2 |\n", "line 4 is outside markers"),
        ("a | b\n:-- | --\n", "outside markers"),
        ("<table></table>", "outside markers"),
        (declared("sweep: study").replace("<!-- end -->", "Prose.") + declared("a: b"), "marker"),
        (declared("sweep: studdy", "columns: {a: seeds}"), "line 3.*Did you mean 'study'"),
        (declared("sweep: study", "colums: {a: seeds}"), "Did you mean 'columns'"),
        (declared("sweep: study", "columns: {a: seeds, a: device}"), "duplicate"),
        (declared("sweep: study", "columns: {a: test/afnist}"), "Did you mean 'test/affnist'"),
        (declared("sweep: study", "columns: {a: lr}"), "no option 'lr'"),
        (declared("sweep: study", "columns: {a: seeds}", "rows: {a: cnn routing=on}"), "vary"),
        (declared("sweep: study", "columns: {a: seeds}", "rows: {a: cnn kernel_size=5}"), "has no"),
    ],
)
def test_a_stray_table_or_a_mistaken_declaration_is_refused(folder, text, complaint):
    with pytest.raises(InputError, match=complaint):
        with_fresh_tables(text, folder)
