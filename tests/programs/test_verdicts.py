"""Verdicts on scripts that really ran."""

import pytest

from sweeper.cli import conclusions
from sweeper.verdict.verdict import compare
from tests.programs.support import run, spec_of, stored, write

pytestmark = pytest.mark.usefixtures("own_folder")

SCRIPT = """
import random, sys, time
level, seed = float(sys.argv[1]), sys.argv[2]
print(f"took {time.time()} s")
print(f"loss: {level + random.Random(seed).random() / 100}")
"""


def test_a_script_that_fixes_its_seed_gets_no_verdict_and_its_rivals_do():
    write("train.py", SCRIPT)
    arguments = {"fixed": "0.1 7", "good": "0.3 {seed}", "bad": "0.5 {seed}"}
    arms = {name: {"command": f"python train.py {own}"} for name, own in arguments.items()}
    run(spec_of({}, r"loss: (\S+)", confirm=3) | {"arms": arms})
    comparison = compare(stored())
    assert comparison.pairs["low"].notna().tolist() == [False, False, True]
    assert comparison.sentences[0].startswith("good is better than bad on val/loss")
    found = [(each.code, each.contestants) for each in comparison.findings]
    assert found == [("ignored-seed", ["fixed"])]


def test_export_does_not_send_a_program_to_retrain_for_weights(monkeypatch, capsys):
    write("train.py", SCRIPT)
    run(spec_of({"command": "python train.py 0.3 {seed}"}, r"loss: (\S+)"))
    monkeypatch.setattr(conclusions, "load_snapshot", lambda *_: stored())
    conclusions.export("own")
    printed = capsys.readouterr()
    assert "retrain: own-export/retrain.yaml" in printed.out
    assert "as specs alone" in printed.err and "not kept" not in printed.err
