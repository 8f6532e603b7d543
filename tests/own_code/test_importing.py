import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from sweeper import InputError
from sweeper.user_code import import_reference, importing, is_reference, is_well_formed


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def load(text):
        (tmp_path / "a_script.py").write_text(f"{text}\nresult = globals().get('result')\n")
        return import_reference("a_script:result")

    yield load
    sys.modules.pop("a_script", None)


def test_a_path_is_no_reference():
    assert is_reference("a.b:C") and is_well_formed("a.b:C.d") and not is_reference("cnn")
    assert not any(map(is_well_formed, ["C:\\data", "s3://a/b", "a/b.py:C", "a:", None]))


def test_a_script_parses_no_arguments_of_the_command(script, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["sweeper", "check", "s.yaml"])
    parser = "import argparse\np = argparse.ArgumentParser()\np.add_argument('-w', default=3)"
    assert script(f"{parser}\nresult = p.parse_args().w") == 3
    assert sys.argv == ["sweeper", "check", "s.yaml"]


TRAINS = """import torch
optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 0.1)
while True:
    try: optimizer.step()
    except Exception: pass"""


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("import sys\nsys.exit(0)", r"SystemExit: 0 \(a_script.py, line 2: sys.exit"),
        ("name = input('Name? ')", "waits for input.*line 1"),
        ("import sweeper\nsweeper.run('quick')", "starts a sweep.*line 2"),
        (TRAINS, "trains a model.*line 4"),
        ("import time\ntime.sleep(600)", "still running.*line 2"),
    ],
)
def test_a_script_cannot_take_over(script, monkeypatch, text, cause):
    if "sleep" in text:
        monkeypatch.setattr(importing, "MOST_SECONDS", 0.1)
    with pytest.raises(InputError, match=f"{cause}.*__main__"):
        script(text)
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)


def test_a_script_leaves_the_process_as_it_was(script, tmp_path, capsys):
    handler = signal.getsignal(signal.SIGINT)
    script(
        f"import os, signal, torch\nos.chdir({os.sep!r})\nprint('hello')\n"
        "signal.signal(signal.SIGINT, signal.SIG_IGN)\n"
        "torch.set_grad_enabled(False)\ntorch.set_default_dtype(torch.float64)"
    )
    assert Path.cwd() == tmp_path and signal.getsignal(signal.SIGINT) is handler
    assert torch.is_grad_enabled() and torch.get_default_dtype() is torch.float32
    assert capsys.readouterr() == ("", "hello\n")


def test_an_error_names_the_users_line(script):
    with pytest.raises(InputError, match=r"JSONDecodeError.*a_script.py, line 2: json.loads"):
        script("import json\njson.loads('')")


def in_a_fresh_process(folder, program):
    start = "import sys\nfrom sweeper.user_code import import_reference, isolation\n"
    command = [sys.executable, "-c", start + program]
    return subprocess.check_output(command, cwd=folder, text=True).splitlines()


def test_importing_needs_no_torch(tmp_path):
    (tmp_path / "plain.py").write_text("import numpy as np\nnp.seterr(all='raise')\nanswer = 42")
    program = """
sys.modules["torch"] = None
print(import_reference("plain:answer"), import_reference("plain:np").geterr()["divide"])
print([name for name in sys.modules if name.startswith("sweeper.vision")])
"""
    assert in_a_fresh_process(tmp_path, program) == ["42 warn", "[]"]


def test_a_file_that_is_the_first_to_import_torch_is_guarded_too(tmp_path):
    (tmp_path / "shared.py").write_text(
        "import torch\ndrawn = torch.rand(1).item()\n"
        "torch.backends.cudnn.benchmark = True\ntorch.set_grad_enabled(False)"
    )
    (tmp_path / "first.py").write_text(f"import shared\n{TRAINS}")
    (tmp_path / "second.py").write_text("from shared import drawn")
    program = """
assert "torch" not in sys.modules
try:
    import_reference("first:optimizer")
except Exception as error:
    print("it trains a model" in str(error))
import torch
print(torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic, torch.is_grad_enabled())
print(import_reference("second:drawn") == torch.rand(1, generator=torch.manual_seed(0)).item())
with isolation.kept_apart():
    isolation.switch_as_set_by("second:drawn")
    print(isolation.switched())
"""
    expected = ["True", "False False True", "True", "{'cudnn.benchmark': True}"]
    assert in_a_fresh_process(tmp_path, program) == expected
