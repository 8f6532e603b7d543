"""Objects in a spec from Python: their names, and their way to another process."""

import functools
import os
import pickle
import subprocess
import sys
import threading

import pytest
import torch

from sweeper import InputError
from sweeper.spec.document import read_spec
from sweeper.spec.resolve import resolve
from sweeper.user_code import describe_error, import_reference
from sweeper.user_code.packaging import CodePackage
from sweeper.user_code.references import reference_to, references_in
from tests.support import ROOT, tiny_spec
from tests.toy_models import Linear

NOTEBOOK = """
import functools, pickle, sys
from sweeper.user_code.references import reference_to
from sweeper.user_code.packaging import CodePackage
from sweeper.user_code.references import user_modules

class Blur:
    def __init__(self, kinds): self.kinds = kinds
def scaled(by): return lambda x: x * by
sys.path.append("lib")
from far_helper import shifted
def shift(x, by=1): return shifted(x) + by

objects = [shift, functools.partial(shift, by=2), scaled(3), Blur({"a", "b", "c"})]
names = [reference_to(each) for each in objects]
print(*names)
if sys.argv[1] == "send":
    import dataclasses
    package = CodePackage.of(names)
    sources = {p.name: p.read_bytes() for p in user_modules(package.modules)}
    open("package", "wb").write(pickle.dumps(dataclasses.replace(package, sources=sources)))
"""


def test_a_notebooks_objects_keep_their_names_and_reach_another_process(tmp_path, monkeypatch):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/far_helper.py").write_text("OFFSET = 10\ndef shifted(x): return x + OFFSET")

    (tmp_path / "cell.py").write_text(NOTEBOOK)

    def session(seed, task):
        environment = os.environ | {"PYTHONHASHSEED": seed, "PYTHONPATH": str(ROOT)}
        command = [sys.executable, "cell.py", task]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()

    names = session("1", "send")
    assert names == session("2", "name") and names[0] == "__main__:shift"
    (tmp_path / "cell.py").unlink()
    with pytest.raises(InputError, match="belongs to a notebook"):
        import_reference(names[0])
    monkeypatch.setattr(sys, "path", list(sys.path))
    pickle.loads((tmp_path / "package").read_bytes()).open()
    assert [import_reference(name)(1) for name in names[:3]] == [12, 13, 3]
    with pytest.raises(TypeError) as raised:
        import_reference(names[2])(None)
    assert describe_error(raised.value).endswith("line 9: def scaled(by): return lambda x: x * by)")


def test_objects_that_differ_get_different_names():
    def make(width):
        class Local:
            def size(self):
                return width

        return Local

    makers = [
        make,
        lambda n: functools.partial(make, n),
        lambda n: lambda: n,
        lambda n: torch.utils.data.TensorDataset(torch.full((3,), n)),
        lambda n: torch.nn.CrossEntropyLoss(torch.tensor([1.0, n])),
    ]
    names = [[reference_to(maker(n)) for n in (1, 1, 2)] for maker in makers]
    assert all(one == same != other for one, same, other in names)


def test_an_object_stands_wherever_its_name_may():
    images = torch.utils.data.TensorDataset(torch.zeros(2))
    model = import_reference("tests.toy_models:Linear")  # An earlier sweep may have reloaded it.
    spec = read_spec(
        {
            "data": {"train": {"set": {"train": images, "test": images}}, "score": [torch.flip]},
            "training": {"optimizer": {"use": {"vary": [torch.optim.RMSprop, "sgd"]}}},
            "arms": {"model": {"model": model, "dropout": torch.tensor([0.5])}},
        }
    )
    assert spec["arms"]["model"] == {"model": "tests.toy_models:Linear", "dropout": [0.5]}
    assert spec["training"]["optimizer"]["use"]["vary"] == ["torch.optim:RMSprop", "sgd"]
    assert import_reference(spec["data"]["train"]["set"])["test"] is images
    assert import_reference(spec["data"]["score"][0]) is torch.flip
    assert len(references_in(spec)) == 4


@pytest.mark.parametrize(
    ("arm", "complaint"),
    [
        ({"model": Linear(4, 2)}, "already built"),
        ({"model": Linear, "note": torch.nn.GELU}, "numbers, text, lists and dicts"),
        ({"model": functools.partial(Linear, note=threading.Lock())}, "can't be copied"),
    ],
)
def test_an_object_that_cannot_serve_is_refused(arm, complaint):
    with pytest.raises(InputError, match=complaint):
        resolve(read_spec(tiny_spec(arms={"a": arm})))


def test_code_in_a_module_is_not_pickled():
    assert CodePackage.of(["tests.toy_models:Linear"]).objects == {}
